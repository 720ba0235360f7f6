package clusterfile

import (
	"net/netip"
	"slices"

	"github.com/zclconf/go-cty/cty"

	"github.com/flotilla/flotilla/orchestrator"
)

var (
	nodeType = cty.Object(map[string]cty.Type{
		"name": cty.String, "group": cty.String, "index": cty.Number, "region": cty.String, "ip": cty.String,
	})
	dropletType = cty.Object(map[string]cty.Type{
		"id": cty.Number, "name": cty.String, "public_ip": cty.String, "private_ip": cty.String,
	})
)

// computeBuiltin returns the value of the built-in variable name.
func (s *scope) computeBuiltin(name string) cty.Value {
	switch name {
	case "path":
		return cty.ObjectVal(map[string]cty.Value{"module": cty.StringVal("."), "root": cty.StringVal(".")})
	case "nodes":
		return s.convertNodes(s.cluster.Nodes)
	case "group":
		nodesByGroup := map[string]cty.Value{}
		for _, group := range s.file.ListGroupNames() {
			nodesByGroup[group] = s.convertNodes(s.cluster.Group(group))
		}
		return cty.ObjectVal(nodesByGroup)
	case "droplet":
		dropletsByGroup := map[string]cty.Value{}
		for _, group := range s.file.ListGroupNames() {
			dropletsByGroup[group] = s.convertDroplets(s.cluster.Droplets[group])
		}
		return cty.ObjectVal(dropletsByGroup)
	case "peers":
		return s.computePeers()
	case "count":
		return cty.ObjectVal(map[string]cty.Value{"index": cty.NumberIntVal(int64(s.self.Index))})
	}
	return s.computeSelf()
}

func (s *scope) computePeers() cty.Value {
	members := s.parent.getBuiltin("group").GetAttr(s.self.Group).AsValueSlice()
	isSelf := func(node cty.Value) bool { return node.GetAttr("name").AsString() == s.self.Name }
	if i := s.self.Index; i < len(members) && isSelf(members[i]) {
		return newList(nodeType, slices.Delete(members, i, i+1))
	}
	return newList(nodeType, slices.DeleteFunc(members, isSelf)) // a node to decommission has no index in members
}

func (s *scope) computeSelf() cty.Value {
	attributes := s.buildNodeAttributes(s.self.Node)
	attributes["arrival"] = cty.StringVal(string(s.self.Arrival))
	if droplet := s.self.Droplet; droplet.ID != 0 {
		attributes["public_ip"] = convertAddress(droplet.PublicIP)
		attributes["private_ip"] = convertAddress(droplet.PrivateIP)
	}
	return cty.ObjectVal(attributes)
}

func (s *scope) convertNodes(nodes []orchestrator.Node) cty.Value {
	values := make([]cty.Value, len(nodes))
	for i, node := range nodes {
		values[i] = cty.ObjectVal(s.buildNodeAttributes(node))
	}
	return newList(nodeType, values)
}

func (s *scope) buildNodeAttributes(node orchestrator.Node) map[string]cty.Value {
	ip := convertAddress(node.IP)
	if node.Placeholder && s.hasUnknownPlaceholders {
		ip = unknownAddress
	}
	return map[string]cty.Value{
		"name": cty.StringVal(node.Name), "group": cty.StringVal(node.Group),
		"index": cty.NumberIntVal(int64(node.Index)), "region": cty.StringVal(node.Region), "ip": ip,
	}
}

func (s *scope) convertDroplets(droplets []orchestrator.Droplet) cty.Value {
	values := make([]cty.Value, len(droplets))
	for i, droplet := range droplets {
		attributes := map[string]cty.Value{
			"id": cty.NumberIntVal(int64(droplet.ID)), "name": cty.StringVal(droplet.Name),
			"public_ip": convertAddress(droplet.PublicIP), "private_ip": convertAddress(droplet.PrivateIP),
		}
		if droplet.Placeholder && s.hasUnknownPlaceholders {
			attributes["id"] = cty.UnknownVal(cty.Number)
			attributes["public_ip"] = unknownAddress
			attributes["private_ip"] = unknownAddress
		}
		values[i] = cty.ObjectVal(attributes)
	}
	return newList(dropletType, values)
}

var unknownAddress = cty.UnknownVal(cty.String).RefineNotNull()

func convertAddress(ip netip.Addr) cty.Value {
	if !ip.IsValid() {
		return cty.NullVal(cty.String)
	}
	return cty.StringVal(ip.String())
}

func newList(elementType cty.Type, values []cty.Value) cty.Value {
	if len(values) == 0 {
		return cty.ListValEmpty(elementType)
	}
	return cty.ListVal(values)
}
