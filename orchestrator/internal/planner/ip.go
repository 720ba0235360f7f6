package planner

import (
	"errors"
	"slices"
	"sync"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// planIPReservations reserves the missing IPs, after all earlier steps. Every user_data depends on all of them.
func (d *draft) planIPReservations() {
	d.addError(errors.Join(d.cluster.IPConflicts...))
	d.steps.Join()
	_, updatesByNode := lists.GroupBy(d.updates, func(u *nodeUpdate) *state.Node { return u.node })
	isUpdated := func(n *state.Node) bool { return updatesByNode[n] != nil }
	nodesByRegion := map[string][]*state.Node{}
	for _, n := range d.cluster.ListNodesWithoutIP() {
		nodesByRegion[n.Region] = append(nodesByRegion[n.Region], n)
	}
	for _, region := range lists.SortedKeys(nodesByRegion) {
		nodes := nodesByRegion[region]
		var changes []*api.Change
		for _, n := range nodes {
			if !slices.ContainsFunc(d.cluster.ListNodesSharingIP(n), isUpdated) { // an update describes its node's IP
				changes = append(changes, describeReservation(n, state.UnassignedIPCost))
			}
		}
		d.steps.AddParallel(plan.ReserveIPs{Region: region, Nodes: lists.Map(nodes, newNodeRef)}, changes...)
	}
	d.steps.Join()
}

func describeReservation(n *state.Node, cost float64) *api.Change {
	if n.ReleasedIP.IsValid() {
		return newChange(api.OpReserve, api.ReasonLost, n.Name, cost, "its IP %s was released outside flotilla",
			n.ReleasedIP)
	}
	return newChange(api.OpReserve, api.ReasonMissing, n.Name, cost, "no IP yet")
}

// describeExternalIPs shows each IP that the spec newly lists in ips, and rejects one that belongs to another cluster.
func (d *draft) describeExternalIPs() {
	discoverClusters := sync.OnceValue(func() []*state.Current { return state.DiscoverAll(d.cluster.Listings) })
	for _, n := range d.cluster.ListNodesWithIPRequest() {
		if !n.HasExternalIP || n.State.Claim == n.DesiredClaim() {
			continue
		}
		d.steps.Show(newChange(api.OpReserve, api.ReasonExternalIP, n.Name, 0,
			"uses the existing %s, which will never be released", n.IP))
		for _, other := range discoverClusters() {
			hasIP := other.IsClaimed(n.IP) || other.IPs[n.IP].IsInProject
			belongsToOther := other.Name != d.cluster.Name && hasIP
			if n.HasUnrecordedExternalIP() && belongsToOther {
				d.addError(state.NewGroupError(diag.IPConflict, n.GroupSpec, "%s belongs to cluster %s", n.IP,
					other.Name).
					WithHint("choose another address"))
			}
		}
	}
}

// selectCutoverAssignment returns the assignment for a droplet that takes over from another droplet of n.
func selectCutoverAssignment(n *state.Node) ipAssignment {
	switch {
	case !n.IP.IsValid() && !n.NeedsIP():
		return assignNever
	case n.SharesIP():
		return assignOnEviction
	}
	return assignAlways
}

// describeIPAssignment sets u.ipChange.
func (d *draft) describeIPAssignment(u *nodeUpdate) {
	n := u.node
	ip := d.cluster.IPs[n.IP]
	switch {
	case u.ipAssignment == assignNever:
		return
	case u.isRestore && u.ipAssignment == assignAlways && ip.DropletID != u.droplet.ID:
		u.ipChange = newChange(api.OpAssign, api.ReasonRestored, n.Name, 0, "%s returns to %s", n.IP,
			dropletID(u.droplet.ID))
	case u.change != nil:
		u.ipChange = u.change
	case n.NeedsIP():
		u.ipChange = describeReservation(n, 0)
	case u.ipAssignment == assignPreferReady:
		u.ipChange = newChange(api.OpAssign, api.ReasonUnassigned, n.Name, 0,
			"%s moves here, or to another node of the group if only that is ready", n.IP)
	case ip.DropletID != 0:
		u.ipChange = newChange(api.OpAssign, api.ReasonUnassigned, n.Name, 0, "%s moves here from %s", n.IP,
			ip.DropletName)
		addDifference(u.ipChange, "assigned to", ip.DropletName, n.Name)
	default:
		u.ipChange = newChange(api.OpAssign, api.ReasonUnassigned, n.Name, 0, "%s is not assigned to it", n.IP)
	}
	if u.ipAssignment != assignOnEviction {
		u.ipChange.MonthlyCost -= d.cluster.ComputeIPCost(n.IP)
	} else if !u.isRestore && slices.Contains(u.listDisruptedIDs(), ip.DropletID) {
		appendReason(u.ipChange, "; %s moves to a node that is ready", n.IP)
	}
}

// planIPUnassignments takes any other IP off each existing droplet that is assigned one, as branches of d.steps.
// A droplet can have only one reserved IP.
func (d *draft) planIPUnassignments() {
	for _, u := range d.updates {
		if u.ipAssignment == assignNever || u.droplet == nil {
			continue
		}
		n := u.node
		switch other := d.cluster.IPByDroplet[u.droplet.ID]; {
		case !other.IsValid() || other == n.IP:
		case !d.cluster.IsClaimed(other):
			d.addError(newNodeError(diag.IPConflict, n,
				"%s has %s, which does not belong to this cluster, and a droplet can have only one reserved IP",
				n.Name, other).
				WithHint("unassign that address, or list it in the group's ips if the node has no other"))
		default:
			d.steps.AddParallel(plan.UnassignIP{IP: other, DropletID: u.droplet.ID, Label: "for_own_ip"},
				newChange(api.OpUnassign, api.ReasonDiffers, n.Name, 0,
					"%s is unassigned from it, so that it can get its own IP", other))
		}
		if n.NeedsIP() && u.droplet.Region != n.Region {
			d.addError(newNodeError(diag.IPConflict, n, "%s would get an IP in %s, but its droplet is in %s",
				n.Name, n.Region, u.droplet.Region).WithHint("change one setting at a time"))
		}
	}
}

// newConcurrentAssignment returns the assignment for an update that runs concurrently with others.
func (d *draft) newConcurrentAssignment(u *nodeUpdate) plan.AssignIP {
	action := plan.AssignIP{DropletRef: u.getDropletRef(), Refresh: plan.RefreshUnlessNew, Polling: plan.PollBackground}
	for _, g := range d.cluster.Spec.Groups {
		if slices.Contains(g.DependsOn, u.node.Group) {
			action.Polling = plan.PollBlocking
		}
	}
	return action
}

// newRolloutAssignment returns the assignment for an update whose node is down until the IP has moved.
func (d *draft) newRolloutAssignment(u *nodeUpdate) plan.AssignIP {
	action := plan.AssignIP{
		DropletRef: u.getDropletRef(), Refresh: plan.RefreshImmediately, Polling: plan.PollBlocking,
		PollsSingleIP: len(d.cluster.IPs) > state.ListingPageSize,
	}
	if len(d.updates) > sparsePollingThreshold {
		action.Polling = plan.PollSparse
	}
	return action
}

// planIPMove gives the droplet of u its node's own IP by assignment, or a shared IP that is unassigned.
// It adds a branch of steps.
func (d *draft) planIPMove(steps *plan.Sequence, u *nodeUpdate, assignment plan.AssignIP) {
	if u.ipAssignment == assignAlways {
		steps.AddParallel(assignment, u.ipChange)
	} else if d.cluster.FindAssignedDroplet(u.node.IP) == nil || len(u.deleteBeforeCreate) > 0 {
		d.planSharedIPRecovery(steps, u, "if_unassigned")
	}
}
