package planner

import (
	"slices"

	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// newSharedIPEviction returns the action that moves a shared IP off the droplets
// that u disrupts or that are pruned, if another droplet is ready.
func (d *draft) newSharedIPEviction(u *nodeUpdate, label string) plan.EnsureSharedIP {
	return plan.EnsureSharedIP{
		NodeRef: u.getNodeRef(), Label: label, Preferred: new(u.getDropletRef()), Probes: d.selectProbePolicy(u),
		ExcludedIDs: append(u.listDisruptedIDs(), state.ListDropletIDs(d.listPrunedDroplets())...),
	}
}

// newForcedSharedIPEviction also accepts a droplet that is not ready.
func (d *draft) newForcedSharedIPEviction(u *nodeUpdate, label string) plan.EnsureSharedIP {
	action := d.newSharedIPEviction(u, label)
	action.AcceptsUnready = true
	return action
}

// planSharedIPEviction does nothing unless u is a rollout's update of a node with a shared IP.
func (d *draft) planSharedIPEviction(steps *plan.Sequence, u *nodeUpdate, label string) {
	if u.ipAssignment == assignOnEviction {
		steps.Add(d.newSharedIPEviction(u, label), u.ipChange)
	}
}

// planForcedSharedIPEviction precedes the deletion of the old droplets, to which the IP may have moved meanwhile.
func (d *draft) planForcedSharedIPEviction(steps *plan.Sequence, u *nodeUpdate) {
	if u.ipAssignment == assignOnEviction {
		steps.Add(d.newForcedSharedIPEviction(u, "before_delete"), u.ipChange)
	}
}

// planSharedIPRecovery assigns a shared IP that is on no droplet of its group, as a branch of steps.
func (d *draft) planSharedIPRecovery(steps *plan.Sequence, u *nodeUpdate, label string) {
	if u.ipAssignment == assignOnEviction {
		action := d.newForcedSharedIPEviction(u, label)
		action.ExcludedIDs = nil
		steps.AddParallel(action, u.ipChange)
	}
}

// planSharedIPEvictions moves each shared IP off the pruned droplets of its group, as branches of d.steps.
func (d *draft) planSharedIPEvictions() {
	pruned := d.listPrunedDroplets()
	for _, n := range d.cluster.ListNodesWithIPRequest() {
		claimsIP := func(droplet *state.Droplet) bool { return droplet.Record.Claim.IP == n.IP }
		if n.SharesIP() && n.IP.IsValid() && slices.ContainsFunc(pruned, claimsIP) {
			d.steps.AddParallel(plan.EnsureSharedIP{
				NodeRef: newNodeRef(n), Label: "before_prune", ExcludedIDs: state.ListDropletIDs(pruned),
				AcceptsUnready: true, Probes: d.probes,
			})
		}
	}
}
