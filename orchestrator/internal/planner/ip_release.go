package planner

import (
	"net/netip"
	"slices"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// findReleasedIPs returns the IPs that d.prune releases, each with the node state that it is released with.
// It omits an IP that is external, still desired, or on an unowned droplet.
func (d *draft) findReleasedIPs() map[netip.Addr]*state.NodeState {
	cluster := d.cluster
	released := map[netip.Addr]*state.NodeState{}
	for _, s := range d.prune.states {
		address := s.Claim.IP
		isReleasable := !d.prune.keepsIPs && cluster.OwnsIP(address) && !cluster.IPs[address].IsOnUnownedDroplet &&
			!cluster.IsIPDesired(address)
		// A shared IP is released with the node that has it.
		isPreferred := released[address] == nil || slices.Contains(s.Droplets, cluster.FindAssignedDroplet(address))
		if isReleasable && isPreferred {
			released[address] = s
		}
	}
	return released
}

// addIPReleases releases the IPs of d.prune, and unassigns an external IP from a droplet that is kept.
func (d *draft) addIPReleases(removals *removalSet) {
	cluster := d.cluster
	released := d.findReleasedIPs()
	pruned := d.listPrunedDroplets()
	for _, s := range d.prune.states {
		address := s.Claim.IP
		name := cluster.GetNodeName(s)
		assigned := cluster.FindAssignedDroplet(address)
		isOnKeptDroplet := assigned != nil && !d.isTeardown() && !slices.Contains(pruned, assigned)
		switch {
		case released[address] == s:
			change := newChange(api.OpRelease, d.prune.reasonCode, name, -cluster.ComputeIPCost(address),
				"%s; a released IP cannot be recovered", address)
			r := removals.ensureRemoval(name)
			if isOnKeptDroplet {
				r.requests = append(r.requests, pendingStep{plan.UnassignIP{IP: address, DropletID: assigned.ID,
					Label: "for_release"}, change})
			}
			r.completions = append(r.completions, pendingStep{plan.ReleaseIP{IP: address,
				DropletID: cluster.IPs[address].DropletID}, change})
		case isOnKeptDroplet && released[address] == nil && !cluster.IsIPDesired(address) &&
			slices.Contains(s.Droplets, assigned):
			change := newChange(api.OpUnassign, d.prune.reasonCode, name, 0,
				"%s was not reserved by the cluster, and stays in "+
					"the account; while unassigned it costs $%.0f a month", address, state.UnassignedIPCost)
			r := removals.ensureRemoval(name)
			r.requests = append(r.requests, pendingStep{plan.UnassignIP{IP: address, DropletID: assigned.ID,
				Label: "external"}, change})
		}
		d.noteKeptIPs(s)
	}
}

// noteKeptIPs names the IPs that outlive s, so that nobody discovers them on the bill.
func (d *draft) noteKeptIPs(s *state.NodeState) {
	cluster := d.cluster
	if ip := cluster.IPs[s.Claim.IP]; ip.IsOnUnownedDroplet && cluster.OwnsIP(s.Claim.IP) {
		d.addResultNote(diag.ResourceKept,
			"%s is not released: it has been moved to droplet %s, which does not belong to this cluster", s.Claim.IP,
			ip.DropletName)
	}
	for _, droplet := range s.Droplets {
		address := cluster.IPByDroplet[droplet.ID]
		if address.IsValid() && !cluster.OwnsIP(address) && cluster.NodesByKey[s.Key] == nil &&
			!cluster.IsIPDesired(address) {
			d.addResultNote(diag.ResourceKept, "%s is not released, because the cluster did not reserve it; "+
				"while unassigned it costs $%.0f a month", address, state.UnassignedIPCost)
		}
	}
}

// addOrphanReleases releases the orphaned IPs that nodesWithoutIP cannot use.
func (d *draft) addOrphanReleases(removals *removalSet, nodesWithoutIP []*state.Node) {
	_, excess := d.cluster.PartitionOrphanedIPs(nodesWithoutIP)
	for _, address := range excess {
		r := removals.ensureRemoval(address.String())
		r.completions = append(r.completions, pendingStep{
			plan.ReleaseIP{IP: address},
			newChange(api.OpRelease, api.ReasonDuplicate, "", -state.UnassignedIPCost,
				"%s is orphaned: the response that reserved it was lost, and no node has used it", address),
		})
	}
}
