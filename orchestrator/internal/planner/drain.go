package planner

import (
	"slices"

	"github.com/flotilla/flotilla/orchestrator/internal/plan"
)

// planDrain runs the drain of the group of u, if u disrupts the node's serving droplet and that may be in service.
// A drain can take minutes, so the quorum is checked again afterwards.
func (d *draft) planDrain(steps *plan.Sequence, u *nodeUpdate) {
	n := u.node
	if n.GroupSpec.Drain == nil || n.IsMissing() {
		return
	}
	if !slices.Contains(u.listDisruptedIDs(), n.Droplet.ID) || !d.cluster.MayServe(n.Droplet) {
		return
	}
	appendReason(u.change, "; it is drained first")
	steps.Add(plan.RunDrain{
		DropletRef:     plan.DropletRef{NodeRef: u.getNodeRef(), ID: n.Droplet.ID},
		IgnoresFailure: d.probes.Mode == plan.ProbeNone,
	}, u.change)
	d.planQuorumCheck(steps, u, "after_drain")
}
