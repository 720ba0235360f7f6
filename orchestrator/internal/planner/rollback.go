package planner

import (
	"cmp"
	"slices"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// A rollbackPolicy is set by a goal whose failed rollout is rolled back.
type rollbackPolicy struct {
	// resume is the way to continue. If it is zero, that is a replace of the remaining nodes by name.
	resume diag.Suggestion
	// restore is set if the goal restores a snapshot.
	restore *restoreRollback
}

// A Rollback follows a failed rollout, or a failed restore of a snapshot.
type Rollback interface {
	Planner
	// RestoredNodes returns the names of the nodes that return to their previous droplets, or "" if there is none.
	RestoredNodes() string
	// IsIndeterminate reports whether the run has sent a create or a delete that no listing has confirmed.
	IsIndeterminate() bool
}

// A rolloutRollback returns the failed node to its previous droplet,
// and deletes the surge droplets that are still blocked.
type rolloutRollback struct {
	updates   []*nodeUpdate
	probeMode plan.ProbeMode
	// failed is the update to roll back, if any. Its node returns to fallback.
	failed   *nodeUpdate
	fallback *state.Droplet
	// failedDroplet is the droplet whose boot log is saved, if any.
	failedDroplet *state.Droplet
	resume        diag.Suggestion
	// isIndeterminate is true if a create or a delete has not been confirmed by a listing.
	isIndeterminate bool
}

// CanRollBack reports whether a failure of the plan may be followed by [Result.PlanRollback].
func (r *Result) CanRollBack() bool { return r.draft.rollback != nil }

// NewRollback returns the rollback for outcome, or nil if there is nothing to roll back in cluster.
func (r *Result) NewRollback(outcome plan.Outcome, cluster *state.Resolved) Rollback {
	if !r.CanRollBack() {
		return nil
	}
	if restore := r.draft.rollback.restore; restore != nil {
		return restore.selectForOutcome(outcome, cluster)
	}
	failedPhases := map[string]plan.Phase{}
	for _, step := range outcome.Failed {
		failedPhases[step.Node] = step.Phase
	}
	rollback := &rolloutRollback{updates: lists.Filter(r.draft.updates, isReversible)}
	failedIndex := -1
	for index, u := range rollback.updates {
		rollback.probeMode = r.draft.selectProbePolicy(u).Mode
		phase := failedPhases[u.node.Name]
		isUnconfirmed := u.waitsForCreation() && outcome.NewDroplets[u.node.Key()] == nil
		hasUnconfirmedCreate := phase != plan.PhaseNone && isUnconfirmed
		if phase == plan.PhaseCommit || hasUnconfirmedCreate {
			rollback.isIndeterminate = true
		}
		isInProgress := phase == plan.PhaseProvision || phase == plan.PhaseCutover
		if failedIndex < 0 && isInProgress {
			failedIndex = index
		}
	}
	if failedIndex >= 0 && len(rollback.updates[failedIndex].deleteAfterReady) > 0 {
		u := rollback.updates[failedIndex]
		rollback.selectFallback(u, failedPhases[u.node.Name])
		rollback.failedDroplet = cmp.Or(outcome.NewDroplets[u.node.Key()], u.droplet)
		rollback.resume = diag.SuggestReplace(state.ListNames(listNodes(rollback.updates[failedIndex:]))...)
		if resume := r.draft.rollback.resume; resume.Name != "" {
			rollback.resume = resume
		}
	}
	if rollback.failed == nil && len(rollback.listBlockedSurges(cluster)) == 0 {
		return nil
	}
	return rollback
}

func isReversible(u *nodeUpdate) bool { return u.isReplacement() || u.isRestore }

// selectFallback selects the droplet that served when the run started. If that is the
// failed replacement itself, from an interrupted run, it selects the droplet before that.
func (r *rolloutRollback) selectFallback(u *nodeUpdate, failedPhase plan.Phase) {
	r.failed = u
	r.fallback = u.node.Droplet
	if !u.isRestore && r.fallback == u.droplet && failedPhase == plan.PhaseCutover {
		r.fallback = slices.MaxFunc(u.deleteAfterReady, func(a, b *state.Droplet) int {
			return a.Record.Generation - b.Record.Generation
		})
	}
}

// PlanRollback returns the plan of rollback, for the state that this plan has left.
func (r *Result) PlanRollback(rollback Rollback, cluster *state.Resolved) *Result {
	return r.planNext(rollback, cluster)
}

// RestoredNodes implements [Rollback].
func (r *rolloutRollback) RestoredNodes() string {
	if r.failed == nil {
		return ""
	}
	return r.failed.node.Name
}

// IsIndeterminate implements [Rollback].
func (r *rolloutRollback) IsIndeterminate() bool { return r.isIndeterminate }

// listBlockedSurges returns the droplets that were created in advance for the other updates.
func (r *rolloutRollback) listBlockedSurges(cluster *state.Resolved) []*state.Droplet {
	var droplets []*state.Droplet
	for _, u := range r.updates {
		if n := cluster.GetNode(u.node.Key()); n != nil && u != r.failed {
			droplets = append(droplets, lists.Filter(n.State.Droplets, cluster.IsBlockedAtBoot)...)
		}
	}
	return droplets
}

// Traits implements [Planner].
func (*rolloutRollback) Traits() Traits { return Traits{Name: "rollback"} }

// RequestCatalog implements [Planner].
func (*rolloutRollback) RequestCatalog(*state.Resolved) state.CatalogRequest {
	return state.CatalogRequest{}
}

// RequestProbes implements [Planner].
func (*rolloutRollback) RequestProbes(*userdata.Renderer) ProbeRequest { return ProbeRequest{} }

func (r *rolloutRollback) addSteps(d *draft) {
	d.probes.Mode = r.probeMode
	surges := r.listBlockedSurges(d.cluster)
	var restore *nodeUpdate
	if r.failed != nil {
		restore = r.selectRestore(d)
	}
	undoesReplace := restore != nil && !r.failed.isRestore

	hasDropletsToDelete := len(surges) > 0 || d.deletesDroplets()
	// After an unconfirmed create, a droplet may still appear, and must not be taken for a clone.
	if !r.isIndeterminate && hasDropletsToDelete {
		d.planMissingHighWaterMarks()
	}
	d.planPendingDeletes(isMarkedDeleting)
	d.steps.Join()
	if undoesReplace {
		r.planBootLog(d)
	}
	d.planIPUnassignments()
	if restore != nil {
		rollout := d.newRollout()
		d.planNodeRestore(rollout, restore, d.newConcurrentAssignment(restore), 0)
		d.steps.After(rollout.getEnd())
	}
	var removals removalSet
	for _, droplet := range surges {
		d.addAbandonedDeletion(removals.ensureRemoval(droplet.Name), droplet)
	}
	d.planRemovals(removals)
	if undoesReplace {
		d.planRolloutDeletion(surges)
		d.steps.AddParallel(r.newReport(d, restore))
	}
	d.planNodeCheck()
}

// selectRestore sets d.updates to the restore of the failed node, and returns that. It returns nil if it rejects the
// plan.
func (r *rolloutRollback) selectRestore(d *draft) *nodeUpdate {
	n := d.cluster.GetNode(r.failed.node.Key())
	fallback := d.cluster.Droplets[r.fallback.ID]
	if n == nil || fallback == nil {
		d.addError(newNodeError(diag.OldDropletDeleted, r.failed.node,
			"%s has no old droplet to restore: droplet %d has been deleted", r.failed.node.Name, r.fallback.ID))
		return nil
	}
	deleted := lists.Filter(n.State.Droplets, func(droplet *state.Droplet) bool {
		return !r.failed.isRestore && droplet.Record.Generation > fallback.Record.Generation
	})
	restore := d.newRestore(n, fallback, deleted, r.fallback.VolumeIDs)
	if r.fallback != r.failed.node.Droplet { // a droplet that was serving is deleted only once another is ready
		d.requireReadyBeforeDelete(restore)
	}
	restore.isRollback = true
	d.updates = []*nodeUpdate{restore}
	return restore
}

func (r *rolloutRollback) planBootLog(d *draft) {
	if r.failedDroplet == nil || r.failedDroplet.IsCreating {
		return
	}
	if droplet := d.cluster.Droplets[r.failedDroplet.ID]; droplet != nil && !d.cluster.IsBlockedAtBoot(droplet) {
		d.steps.Add(plan.SaveBootLog{DropletRef: plan.DropletRef{NodeRef: r.failed.getNodeRef(), ID: droplet.ID}})
	}
}

func (r *rolloutRollback) newReport(d *draft, restore *nodeUpdate) plan.ReportRestoredNode {
	report := plan.ReportRestoredNode{
		DropletRef: restore.getDropletRef(), Probes: d.probes, Timeout: recoveryTimeout,
		OldestID: restore.node.State.Droplets[0].ID, Resume: r.resume,
	}
	if restore.powersOn {
		report.Timeout = restartTimeout
	}
	return report
}
