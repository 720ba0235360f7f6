package planner

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// A droplet with no firewall accepts all traffic, and one with several accepts what any of them allows. So
// the group's firewall can only close ports on a droplet that had none, and only open ports on any other.

// listCurrentFirewalls returns the firewalls that apply to the droplet before the import.
func (t *importTarget) listCurrentFirewalls(listings state.Listings) []godo.Firewall {
	return listings.ListAppliedFirewalls(t.droplet.ID, t.droplet.Tags)
}

// listFirewallsOfTags returns the firewalls that select one of the tags in the group's settings.
func (t *importTarget) listFirewallsOfTags(listings state.Listings) []godo.Firewall {
	return listings.ListAppliedFirewalls(0, t.node.GroupSpec.Tags)
}

func (t *importTarget) getsFirstFirewall(cluster *state.Resolved) bool {
	getsFirewall := !t.node.GroupSpec.NoFirewall || len(t.listFirewallsOfTags(cluster.Listings)) > 0
	return getsFirewall && len(t.listCurrentFirewalls(cluster.Listings)) == 0
}

// diffFirewalls returns the steps that give the groups of targets their firewalls, and checks their effects.
func (i Import) diffFirewalls(d *draft, targets []*importTarget) firewallDiff {
	var diff firewallDiff
	requests := map[string]godo.FirewallRequest{}
	for _, g := range state.ListGroups(listTargetNodes(targets)) {
		if g.NoFirewall {
			continue
		}
		put := plan.PutFirewall{Group: g.Name, ExtraPeerIPs: d.listExtraPeerIPs(), OmitsMissingIPs: true}
		request, err := d.renderer.NewPartialFirewallRequest(g, put.ExtraPeerIPs)
		if err != nil {
			d.addError(err)
			return diff
		}
		requests[g.Name] = request
		d.diffDesiredFirewall(&diff, put, request)
	}
	check := portCheck{draft: d, dropletsByAddress: indexDropletsByAddress(d.cluster.Listings)}
	for _, target := range targets {
		request := requests[target.node.Group]
		for _, firewall := range target.listFirewallsOfTags(d.cluster.Listings) {
			other := state.NewUpdateRequest(firewall)
			request.InboundRules = slices.Concat(request.InboundRules, other.InboundRules)
			request.OutboundRules = slices.Concat(request.OutboundRules, other.OutboundRules)
		}
		var changes []string
		if target.getsFirstFirewall(d.cluster) {
			changes = check.describeClosedPorts(target, request)
		} else {
			changes = check.describeOpenedPorts(target, request)
		}
		for _, change := range changes {
			i.reportPortChange(d, target, change)
		}
	}
	return diff
}

func (i Import) reportPortChange(d *draft, target *importTarget, change string) {
	const format = "on droplet %s, the firewall of group %s %s"
	if i.Unchecked {
		d.addResultNote(diag.PortsChanged, format, target.droplet.Name, target.node.Group, change)
		return
	}
	d.addError(newNodeError(diag.PortsChanged, target.node, format, target.droplet.Name, target.node.Group, change).
		WithHint("change the group's allow blocks, or set firewall = false; %s imports it regardless",
			diag.SuggestUnchecked))
}

// A portCheck compares the traffic that droplets accept before and after their import.
type portCheck struct {
	*draft
	dropletsByAddress map[netip.Addr]godo.Droplet
}

func indexDropletsByAddress(listings state.Listings) map[netip.Addr]godo.Droplet {
	droplets := map[netip.Addr]godo.Droplet{}
	for _, droplet := range listings.Droplets {
		networks := cmp.Or(droplet.Networks, &godo.Networks{})
		for _, network := range networks.V4 {
			droplets[state.ParseAddress(network.IPAddress)] = droplet
		}
		for _, network := range networks.V6 {
			droplets[state.ParseAddress(network.IPAddress)] = droplet
		}
	}
	return droplets
}

// describeClosedPorts passes a port if the rules allow all of its current clients. One
// without a client must have a rule for sources outside the cluster.
func (c portCheck) describeClosedPorts(target *importTarget, request godo.FirewallRequest) []string {
	result, wasRead := c.Listeners[target.droplet.ID]
	switch {
	case !wasRead:
		c.addError(ErrSnapshotMismatch)
	case errors.Is(result.Err, api.ErrNotProbed):
		c.addNote(diag.ProbeSkipped, "the check of the listening ports of group %s was %s", target.node.Group,
			result.Err)
	case result.Err != nil:
		return []string{"may close ports, and those that it listens on cannot be read over SSH: " + result.Err.Error()}
	}
	entries := c.listAllowedEntries(request)
	var closed, restricted []string
	for _, listener := range result.Listeners {
		covering := listCoveringEntries(listener, entries)
		name := fmt.Sprint(listener.Protocol, " ", listener.Port)
		hasExternalRule := len(slices.DeleteFunc(slices.Clone(covering), c.isClusterPeer)) > 0
		switch blocked := c.listBlockedClients(listener, covering); {
		case len(blocked) > 0:
			closed = append(closed, name+" (in use by "+lists.JoinTruncated(lists.Map(blocked, netip.Addr.String))+")")
		case len(listener.Clients) == 0 && !hasExternalRule:
			closed = append(closed, name)
		case !slices.ContainsFunc(covering, allowsAnySource):
			restricted = append(restricted, name)
		}
	}
	if len(restricted) > 0 {
		c.addResultNote(diag.PortsChanged, "on droplet %s, %s will accept only the cluster's nodes and the sources "+
			"in allow blocks, which include all current clients", target.droplet.Name, strings.Join(restricted, ", "))
	}
	if len(closed) == 0 {
		return nil
	}
	return []string{"closes " + strings.Join(closed, ", ")}
}

// checkClientsOfRemainingNodes rejects an undo if one of leaving is a client of a port that only the cluster may use.
func (d *draft) checkClientsOfRemainingNodes(leaving []*state.Droplet) {
	c := portCheck{draft: d, dropletsByAddress: indexDropletsByAddress(d.cluster.Listings)}
	leavingIDs := state.ListDropletIDs(leaving)
	for _, n := range lists.Filter(d.cluster.Nodes, (*state.Node).IsCreated) {
		var entries []state.FirewallEntry
		for _, firewall := range d.cluster.Listings.ListAppliedFirewalls(n.Droplet.ID, n.Droplet.Tags) {
			entries = append(entries, c.listAllowedEntries(state.NewUpdateRequest(firewall))...)
		}
		entries = slices.DeleteFunc(entries, c.isClusterPeer)
		for _, listener := range d.Listeners[n.Droplet.ID].Listeners {
			for _, client := range c.listBlockedClients(listener, entries) {
				if droplet := c.dropletsByAddress[client]; slices.Contains(leavingIDs, droplet.ID) {
					d.addError(newNodeError(diag.PortsChanged, n,
						"the firewall of %s would close %s %d to droplet %s, which uses it",
						n.Name, listener.Protocol, listener.Port, droplet.Name).
						WithHint("undo the import of that node too; %s continues regardless", diag.SuggestUnchecked))
				}
			}
		}
	}
}

// listBlockedClients returns the clients of listener that none of entries allows.
func (c portCheck) listBlockedClients(listener state.Listener, entries []state.FirewallEntry) []netip.Addr {
	covering := listCoveringEntries(listener, entries)
	return lists.Filter(listener.Clients, func(client netip.Addr) bool {
		return !slices.ContainsFunc(covering, func(entry state.FirewallEntry) bool { return c.allows(entry, client) })
	})
}

func listCoveringEntries(listener state.Listener, entries []state.FirewallEntry) []state.FirewallEntry {
	return lists.Filter(entries, func(entry state.FirewallEntry) bool {
		return !entry.IsOutbound && coversPorts(entry, listener.Protocol, api.Port(listener.Port))
	})
}

// describeOpenedPorts names the traffic that request allows and no current firewall does. It names no source.
func (c portCheck) describeOpenedPorts(target *importTarget, request godo.FirewallRequest) []string {
	var current []state.FirewallEntry
	for _, firewall := range target.listCurrentFirewalls(c.cluster.Listings) {
		current = append(current, c.listAllowedEntries(state.NewUpdateRequest(firewall))...)
	}
	hasIPv6 := slices.Contains(c.cluster.Listings.Droplets[target.droplet.ID].Features, "ipv6")
	var inbound, outbound []string
	for _, entry := range c.listAllowedEntries(request) {
		isUnreachable := state.ParseSource(entry.Peer).Addr().Is6() && !hasIPv6
		isCovered := slices.ContainsFunc(current, func(other state.FirewallEntry) bool { return covers(other, entry) })
		switch {
		case isUnreachable || isCovered || c.isClusterPeer(entry):
		case entry.IsOutbound:
			outbound = append(outbound, entry.DescribeTraffic())
		default:
			inbound = append(inbound, entry.DescribeTraffic())
		}
	}
	var changes []string
	if len(inbound) > 0 {
		changes = append(changes, "opens "+strings.Join(slices.Compact(inbound), ", ")+" to further sources")
	}
	if len(outbound) > 0 {
		changes = append(changes, "opens outbound "+strings.Join(slices.Compact(outbound), ", "))
	}
	return changes
}

func (portCheck) listAllowedEntries(request godo.FirewallRequest) []state.FirewallEntry {
	entries, _ := state.DiffRules(godo.FirewallRequest{}, request)
	return lists.Filter(entries, func(entry state.FirewallEntry) bool { return !entry.IsDenied })
}

// isClusterPeer reports whether entry is for traffic from the cluster's own nodes.
func (c portCheck) isClusterPeer(entry state.FirewallEntry) bool {
	address := state.ParseAddress(entry.Peer)
	isNodeIP := c.cluster.IsClaimed(address) || c.cluster.IsIPDesired(address)
	hasNodeIP := address.IsValid() && isNodeIP
	return hasNodeIP || entry.Peer == "tag:"+c.cluster.Name.ClusterTag()
}

// allows reports whether the source of entry includes client. A load balancer has an unknown private address.
func (c portCheck) allows(entry state.FirewallEntry, client netip.Addr) bool {
	droplet := c.dropletsByAddress[client]
	switch kind, id, _ := strings.Cut(entry.Peer, ":"); kind {
	case "tag":
		return lists.ContainsFold(droplet.Tags, id)
	case "droplet":
		return id == strconv.Itoa(droplet.ID)
	case "load_balancer":
		return client.IsPrivate() && droplet.ID == 0
	}
	return state.ParseSource(entry.Peer).Contains(client)
}

func allowsAnySource(entry state.FirewallEntry) bool {
	return state.ParseSource(entry.Peer).Bits() == 0
}

// covers reports whether outer allows all the traffic that inner does.
func covers(outer, inner state.FirewallEntry) bool {
	outerPrefix := state.ParseSource(outer.Peer)
	innerPrefix := state.ParseSource(inner.Peer)
	hasPrefix := outerPrefix.Contains(innerPrefix.Addr()) && outerPrefix.Bits() <= innerPrefix.Bits()
	hasDroplets := !innerPrefix.IsValid() && outerPrefix == api.Anywhere()[0]
	hasPeer := outer.Peer == inner.Peer || hasPrefix || hasDroplets
	return hasPeer && outer.IsOutbound == inner.IsOutbound && coversPorts(outer, inner.Protocol, inner.PortRange())
}

func coversPorts(entry state.FirewallEntry, protocol api.Protocol, ports api.PortRange) bool {
	allowed := entry.PortRange()
	return entry.Protocol == protocol && allowed.First <= ports.First && ports.Last <= allowed.Last
}
