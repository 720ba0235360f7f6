package planner

import (
	"time"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// restartTimeout is for a droplet that was shut down: it must boot, and its software must catch up.
const restartTimeout = 4 * time.Minute

// newRestore returns the update that gives target the node's IP and volumes, powers it on, and then deletes deleted.
// previousVolumeIDs are the volumes that target had when the run started, if that is known.
func (d *draft) newRestore(
	n *state.Node, target *state.Droplet, deleted []*state.Droplet, previousVolumeIDs []string,
) *nodeUpdate {
	hasVolumes := len(n.Volumes()) > 0
	u := &nodeUpdate{
		node: n, droplet: target, deleteAfterReady: deleted, isRestore: true,
		powersOn:   target.IsOff || hasVolumes, // a shutdown may be in progress
		reasonCode: api.ReasonRestored, reason: "it returns to its previous droplet",
	}
	if hasVolumes {
		u.stopped = lists.Filter(lists.Without(n.State.Droplets, target), d.cluster.MayHaveVolume)
	}
	if d.cluster.HasIP(n.IP) && !d.cluster.IPs[n.IP].IsOnUnownedDroplet {
		u.ipAssignment = selectCutoverAssignment(n)
	}
	describeUpdate(u, 0)
	d.diffRestoredVolumes(u, previousVolumeIDs)
	d.describeIPAssignment(u)
	return u
}

// requireReadyBeforeDelete keeps restore u from deleting any droplet until the restored droplet is ready.
func (d *draft) requireReadyBeforeDelete(u *nodeUpdate) {
	u.readiness = d.newWaitReady(u, plan.BootIgnored, plan.AdviseFinish)
	if u.readiness != nil {
		u.readiness.Timeout = restartTimeout
	}
}

// planNodeRestore returns one node to an old droplet, once requestCount requests are left.
// assignment has the poll settings for the node's own IP.
func (d *draft) planNodeRestore(r *rollout, u *nodeUpdate, assignment plan.AssignIP, requestCount int) {
	steps := r.newSequence(u)
	r.beginUpdate(steps, u, requestCount)

	steps.SetPhase(plan.PhaseProvision, plan.Deadline{})
	d.planSharedIPEviction(steps, u, "first")
	if u.waitsForCreation() {
		steps.Add(newEnsureActive(u), u.change)
	}
	steps.Show(u.change)
	steps.After(r.lastDeleteRequest)
	if u.isDisruptedByCutover() {
		d.planQuorumCheck(steps, u, "")
	}
	if len(u.stopped) > 0 {
		d.planSharedIPEviction(steps, u, "before_stop")
	}

	// Move the IP and the volumes back, and wait until the old droplet is ready.
	steps.SetPhase(plan.PhaseCutover, plan.Deadline{})
	planStops(steps, u)
	planVolumeDetachment(steps, u)
	d.planIPMove(steps, u, assignment)
	planVolumeAttachment(steps, u)
	if u.powersOn {
		steps.Add(newStart(u), u.change)
	}
	steps.Join()
	if u.readiness != nil {
		steps.AddParallel(*u.readiness)
	}
	if u.movesVolumes { // a detach that was in progress has finished by the time that the droplet is powered on
		steps.AddParallel(plan.AttachVolumes{VolumeMove: newVolumeMove(u), Label: "again"}, u.volumeChange)
	}
	if !u.isDisruptedByCutover() {
		d.planQuorumCheck(steps, u, "")
	}

	// Delete the new droplets.
	steps.SetPhase(plan.PhaseCommit, plan.Deadline{})
	d.planForcedSharedIPEviction(steps, u)
	d.planDependentFileUpdates(steps, u)
	r.endCutover(steps, u)
	planDeletingMark(steps, u)
	d.planDeleteRequests(steps, u, u.deleteAfterReady)
	r.lastDeleteRequest = steps.Position()
	planDeleteWaits(steps, u, u.deleteAfterReady)

	if u.ipAssignment == assignAlways && len(u.deleteAfterReady) > 0 {
		assignment.Label = "again" // a move to the new droplet that had only just finished may not have been listed
		steps.Add(assignment, u.ipChange)
	}
	d.planSharedIPRecovery(steps, u, "last")
	r.endUpdate(steps, u)
}
