package state

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// GetNode returns the node with key from Nodes or RemovedNodes, or nil.
func (r *Resolved) GetNode(key store.NodeKey) *Node {
	return cmp.Or(r.NodesByKey[key], r.removedByKey[key])
}

// AllNodes returns Nodes and RemovedNodes.
func (r *Resolved) AllNodes() []*Node { return slices.Concat(r.Nodes, r.RemovedNodes) }

// GetNodeName returns a name for s. A removed node with no droplet is identified by its IP, or else by its key.
func (r *Resolved) GetNodeName(s *NodeState) string {
	if n := r.NodesByKey[s.Key]; n != nil {
		return n.Name
	}
	if d := r.FindServingDroplet(s); d != nil {
		return d.Name
	}
	if s.Claim.IP.IsValid() {
		return cmp.Or(r.PreviousNodes[s.Key].Name, s.Claim.IP.String())
	}
	return cmp.Or(r.PreviousNodes[s.Key].Name, string(s.Key))
}

// FindNode returns the spec's node with that name, in any letter case.
func (r *Resolved) FindNode(name string) (*Node, error) {
	if n := r.NodesByKey[store.NewNodeKey(name)]; n != nil {
		return n, nil
	}
	return nil, diag.Errorf(diag.UnknownNode, "cluster %s has no node %q", r.Name, name).
		WithClosestMatch(name, ListNames(r.Nodes))
}

// SelectNodes returns the nodes whose name or group is in names, in the spec's order. No names selects all nodes.
func (r *Resolved) SelectNodes(names []string) ([]*Node, error) {
	if len(names) == 0 {
		return r.Nodes, nil
	}
	groupNames := lists.Map(r.Spec.Groups, func(g api.Group) string { return g.Name })
	isSelected := map[*Node]bool{}
	var errs []error
	for _, name := range names {
		groupIndex := slices.IndexFunc(groupNames, func(group string) bool { return strings.EqualFold(group, name) })
		switch n := r.NodesByKey[store.NewNodeKey(name)]; {
		case n != nil:
			isSelected[n] = true
		case groupIndex >= 0:
			for _, member := range r.NodesByGroup[groupNames[groupIndex]] {
				isSelected[member] = true
			}
		default:
			errs = append(errs, diag.Errorf(diag.UnknownNode, "cluster %s has no node or group %q", r.Name, name).
				WithClosestMatch(name, append(ListNames(r.Nodes), groupNames...)))
		}
	}
	return lists.Filter(r.Nodes, func(n *Node) bool { return isSelected[n] }), errors.Join(errs...)
}

// ListPrunable returns the node states that a prune acts on: removed nodes, and nodes with an obsolete IP.
func (r *Resolved) ListPrunable() []*NodeState {
	prunable := slices.Clone(r.RemovedStates)
	for _, n := range lists.Filter(r.Nodes, (*Node).HasObsoleteIP) {
		prunable = append(prunable, n.State)
	}
	return prunable
}

// Key returns the key of the node's state.
func (n *Node) Key() store.NodeKey { return n.State.Key }

// IsRemoved reports whether the node is not in the spec.
func (n *Node) IsRemoved() bool { return n.Position < 0 }

// IsMissing reports whether the node has no droplet.
func (n *Node) IsMissing() bool { return n.Droplet == nil }

// IsCreated reports whether the node has a droplet whose creation has finished.
func (n *Node) IsCreated() bool { return n.Droplet != nil && !n.Droplet.IsCreating }

// IsImported reports whether the node's oldest droplet was imported.
func (n *Node) IsImported() bool { return !n.IsMissing() && n.State.Droplets[0].IsImported() }

// HasStaleSize reports whether droplet d of the node has another size than its group.
// An imported droplet has none until the group's size is changed.
func (n *Node) HasStaleSize(d *Droplet) bool {
	return !strings.EqualFold(d.Size, n.GroupSpec.Size) && !d.Import.HasGroupSize(n.GroupSpec.Size)
}

// ListNames returns the name of each of nodes.
func ListNames(nodes []*Node) []string {
	return lists.Map(nodes, func(n *Node) string { return n.Name })
}

// ListGroups returns the groups of nodes, which must be sorted by group.
func ListGroups(nodes []*Node) []*api.Group {
	return slices.Compact(lists.Map(nodes, func(n *Node) *api.Group { return n.GroupSpec }))
}
