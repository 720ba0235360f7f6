package state

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

var releaseIPHint = diag.Sprintf("a node keeps its IP until it is removed: remove it from the cluster file, "+
	"run %s, and add it again; or give it a new name", diag.SuggestPrune)

// resolveGroupIPs gives the nodes of g the IPs that they claim, or that g.IPs lists.
func (r *Resolved) resolveGroupIPs(g *api.Group) {
	nodes := r.NodesByGroup[g.Name]
	switch g.ReservedIP {
	case api.NoIP:
	case api.EachIP:
		for i, n := range nodes {
			r.resolveIP([]*Node{n}, []*NodeState{n.State}, g.IPs[min(i, len(g.IPs)):])
		}
	case api.SharedIP:
		claimants := lists.Map(nodes, func(n *Node) *NodeState { return n.State })
		if !slices.ContainsFunc(claimants, func(s *NodeState) bool { return s.Claim.IP.IsValid() }) {
			// The IP belongs to the group, and survives the replacement of all its nodes.
			claimants = lists.Filter(r.RemovedStates, func(s *NodeState) bool {
				return len(s.Droplets) > 0 && strings.EqualFold(s.Droplets[0].Group, g.Name)
			})
		}
		r.resolveIP(nodes, claimants, g.IPs)
	}
}

// resolveIP gives nodes the one IP that claimants have, or else the first of externalIPs.
func (r *Resolved) resolveIP(nodes []*Node, claimants []*NodeState, externalIPs []netip.Addr) {
	first := nodes[0]
	var claim store.Claim
	var releasedIP netip.Addr
	for _, s := range claimants {
		switch address := s.Claim.IP; {
		case !address.IsValid() || address == claim.IP:
		case !r.HasIP(address):
			releasedIP = address
		case claim.IP.IsValid():
			r.addIPConflict(first, releaseIPHint, "it must share one IP, but its nodes have %s and %s",
				claim.IP, address)
			return
		default:
			claim = r.Claims[address]
		}
	}
	switch {
	case len(externalIPs) == 0:
	case claim.IP.IsValid() && claim.IP != externalIPs[0]:
		r.addIPConflict(first, diag.Sprintf("a node keeps its IP; list the addresses in node order"),
			"ips gives %s to %s, which has %s", externalIPs[0], first.Name, claim.IP)
	default:
		claim = store.Claim{IP: externalIPs[0], IsExternal: true}
	}
	for _, n := range nodes {
		n.IP = claim.IP
		n.HasExternalIP = claim.IsExternal
		if !claim.IP.IsValid() {
			n.ReleasedIP = releasedIP
		}
	}
}

func (r *Resolved) addIPConflict(n *Node, hint diag.Message, format string, args ...any) {
	err := NewGroupError(diag.IPConflict, n.GroupSpec, format, args...).WithHints(hint).WithNode(n.Name)
	r.IPConflicts = append(r.IPConflicts, err)
}

// checkIPs adds a conflict for each IP that its node cannot have.
func (r *Resolved) checkIPs() {
	nodeByIP := map[netip.Addr]*Node{}
	for _, n := range r.ListNodesWithIPRequest() {
		ip, exists := r.IPs[n.IP]
		switch {
		case !n.IP.IsValid():
			continue
		case !exists:
			r.addIPConflict(n, diag.Sprintf("correct ips, or remove it to reserve a new IP"),
				"%s is not a reserved IP of this account", n.IP)
		case nodeByIP[n.IP] != nil:
			r.addIPConflict(n, releaseIPHint, "%s and %s would both have %s", nodeByIP[n.IP].Name, n.Name, n.IP)
		case ip.Region != n.Region:
			r.addIPConflict(n, diag.Sprintf("restore the region, or release the address: %s", releaseIPHint),
				"%s must be in %s, but its IP %s is in %s and cannot move", n.Name, n.Region, n.IP, ip.Region)
		case ip.IsOnUnownedDroplet:
			r.IPConflicts = append(r.IPConflicts, r.NewUnownedAssignmentError(n))
		}
		nodeByIP[n.IP] = n
	}
	for _, s := range r.RemovedStates {
		n := nodeByIP[s.Claim.IP]
		if n != nil && n.HasUnrecordedExternalIP() && n.GroupSpec.ReservedIP == api.EachIP {
			r.addIPConflict(n, diag.Sprintf("remove %s too, run %s, and then add it", n.Name, diag.SuggestPrune),
				"%s still belongs to %s, which was removed from the cluster file", n.IP, r.GetNodeName(s))
		}
	}
}

// NewUnownedAssignmentError returns the error for a node whose IP is assigned to an unowned droplet.
func (r *Resolved) NewUnownedAssignmentError(n *Node) error {
	ip := r.IPs[n.IP]
	return NewGroupError(diag.IPOnUnownedDroplet, n.GroupSpec,
		"%s, the IP of %s, is assigned to droplet %s (%d), which does not belong to this cluster",
		n.IP, n.Name, ip.DropletName, ip.DropletID).
		WithHint("flotilla will not move it; unassign it from that droplet first").WithNode(n.Name)
}

// dropUnusableV1Orphans disowns the orphans that no node needs, if the project has format v1.
// That format does not record a reservation, so only a node without an IP indicates an interrupted run.
func (r *Resolved) dropUnusableV1Orphans() {
	if r.Shards[0].IsV1 {
		r.OrphanedIPs, _ = r.PartitionOrphanedIPs(r.ListNodesWithoutIP())
	}
}

// PartitionOrphanedIPs splits the free orphans into the IPs that nodes can use in their regions, and the rest.
func (r *Resolved) PartitionOrphanedIPs(nodes []*Node) (usable, excess []netip.Addr) {
	demand := map[string]int{}
	for _, n := range nodes {
		demand[n.Region]++
	}
	for _, address := range r.ListFreeOrphanedIPs() {
		if region := r.IPs[address].Region; demand[region] > 0 {
			demand[region]--
			usable = append(usable, address)
		} else {
			excess = append(excess, address)
		}
	}
	return usable, excess
}

// ListNodesWithIPRequest returns one node for each IP that the spec requests.
func (r *Resolved) ListNodesWithIPRequest() []*Node {
	return lists.Filter(r.Nodes, func(n *Node) bool {
		representsSharedIP := n.SharesIP() && n.Index == 0
		return n.GroupSpec.ReservedIP == api.EachIP || representsSharedIP
	})
}

// ListNodesWithoutIP returns one node for each IP that must still be reserved.
func (r *Resolved) ListNodesWithoutIP() []*Node {
	return lists.Filter(r.ListNodesWithIPRequest(), (*Node).NeedsIP)
}

// ListNodesSharingIP returns the nodes that have the same IP as n, including n.
func (r *Resolved) ListNodesSharingIP(n *Node) []*Node {
	if n.SharesIP() {
		return r.NodesByGroup[n.Group]
	}
	return []*Node{n}
}

// IsIPDesired reports whether a node of the spec has address.
func (r *Resolved) IsIPDesired(address netip.Addr) bool {
	return slices.ContainsFunc(r.Nodes, func(n *Node) bool { return n.IP == address })
}

// ListFreeOrphanedIPs returns the orphans that the spec does not list in ips.
func (r *Resolved) ListFreeOrphanedIPs() []netip.Addr {
	return lists.Filter(r.OrphanedIPs, func(address netip.Addr) bool { return !r.IsIPDesired(address) })
}

// ListUnownedProjectIPs returns the unassigned IPs that a user has put in the cluster's project.
func (r *Resolved) ListUnownedProjectIPs() []netip.Addr {
	return r.filterIPs(func(address netip.Addr) bool {
		ip := r.IPs[address]
		return ip.IsInProject && ip.DropletID == 0 && !r.OwnsIP(address) &&
			!slices.Contains(r.OrphanedIPs, address) && !r.IsIPDesired(address)
	})
}

// NeedsIPAssignment reports whether the IP of n must be assigned to it. A shared IP stays on
// any droplet of its group, unless that droplet's node is in pruned.
func (r *Resolved) NeedsIPAssignment(n *Node, pruned []*NodeState) bool {
	assigned := r.FindAssignedDroplet(n.IP)
	switch {
	case n.GroupSpec.ReservedIP == api.EachIP:
		return assigned == nil || assigned != n.Droplet
	case !n.SharesIP() || n.Index > 0:
		return false
	case assigned == nil:
		return true
	case r.NodesByKey[assigned.Record.Node] != nil:
		return r.NodesByKey[assigned.Record.Node].GroupSpec != n.GroupSpec
	}
	return assigned.Record.Claim.IP != n.IP || slices.Contains(pruned, r.NodeStates[assigned.Record.Node])
}

// SharesIP reports whether the node's IP belongs to its whole group.
func (n *Node) SharesIP() bool { return n.GroupSpec.ReservedIP == api.SharedIP }

// NeedsIP reports whether an IP must still be reserved for the node.
func (n *Node) NeedsIP() bool { return n.GroupSpec.ReservedIP != api.NoIP && !n.IP.IsValid() }

// HasObsoleteIP reports whether the node claims an IP although its group no longer has any.
func (n *Node) HasObsoleteIP() bool {
	return n.GroupSpec.ReservedIP == api.NoIP && n.State.Claim.IP.IsValid()
}

// HasUnrecordedExternalIP reports whether the node gets an external IP that it does not claim yet.
func (n *Node) HasUnrecordedExternalIP() bool { return n.HasExternalIP && n.State.Claim.IP != n.IP }

// DesiredClaim returns the claim to store for the node. An obsolete IP stays claimed until it is pruned.
func (n *Node) DesiredClaim() store.Claim {
	if n.IP.IsValid() {
		return store.Claim{IP: n.IP, IsExternal: n.HasExternalIP}
	}
	return n.State.Claim
}
