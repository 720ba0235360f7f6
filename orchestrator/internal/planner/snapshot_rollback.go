package planner

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// stuckCreationTimeout is how long a rollback waits for a new droplet to boot, so that it can be shut down.
const stuckCreationTimeout = 3 * time.Minute

// A restoreRollback returns all nodes of an unfinished restore to their old droplets, together.
type restoreRollback struct {
	probeMode plan.ProbeMode
	// requiresReady deletes nothing until the old droplets are ready.
	requiresReady bool
	// keepsRestore deletes nothing at all, since an earlier run's new droplets may have stored data.
	keepsRestore bool
	// poweredOffIDs were off before the restore, and stay off.
	poweredOffIDs []int
	// nodes and resume are set for a rollback that follows a failure in the same run.
	nodes           []string
	resume          diag.Suggestion
	isIndeterminate bool
}

// newRollback returns the rollback for a failure of the restore of nodes, which are those of observed.
func (r RestoreSnapshot) newRollback(observed *state.Resolved, nodes []*state.Node) *restoreRollback {
	rollback := &restoreRollback{
		probeMode: plan.ProbeReadyOrOptionalBoot, keepsRestore: len(observed.ListRestoringDroplets()) > 0,
		nodes: state.ListNames(nodes), resume: diag.SuggestRestore(r.Name, r.Nodes...),
	}
	if r.Unchecked {
		rollback.probeMode = plan.ProbeNone
	}
	for _, n := range listUnstartedNodes(observed, nodes) {
		if !n.IsMissing() && n.Droplet.IsOff {
			rollback.poweredOffIDs = append(rollback.poweredOffIDs, n.Droplet.ID)
		}
	}
	return rollback
}

// selectForOutcome returns nil if the restore is being committed, or no node has an old droplet to return to.
func (r *restoreRollback) selectForOutcome(outcome plan.Outcome, cluster *state.Resolved) Rollback {
	isCommit := func(step plan.Step) bool { return step.Phase == plan.PhaseCommit }
	hasOldDroplet := func(n *state.Node) bool { return len(n.State.ListOldDroplets()) > 0 }
	if slices.ContainsFunc(outcome.Failed, isCommit) ||
		!slices.ContainsFunc(listRestoringNodes(cluster), hasOldDroplet) {
		return nil
	}
	rollback := *r
	rollback.isIndeterminate = slices.ContainsFunc(outcome.Failed, func(step plan.Step) bool {
		switch step.Action.(type) {
		case plan.CreateVolume, plan.EnsureDropletActive:
			return true
		}
		return false
	})
	return &rollback
}

func listRestoringNodes(cluster *state.Resolved) []*state.Node {
	return lists.Filter(cluster.AllNodes(), func(n *state.Node) bool { return cluster.IsRestoring(n.Key()) })
}

// RestoredNodes implements [Rollback].
func (r *restoreRollback) RestoredNodes() string { return lists.JoinTruncated(r.nodes) }

// IsIndeterminate implements [Rollback].
func (r *restoreRollback) IsIndeterminate() bool { return r.isIndeterminate }

// Traits implements [Planner].
func (*restoreRollback) Traits() Traits {
	return Traits{Name: "rollback", AllowsUnfinishedRestore: true}
}

// RequestCatalog implements [Planner].
func (*restoreRollback) RequestCatalog(*state.Resolved) state.CatalogRequest {
	return state.CatalogRequest{}
}

// RequestProbes implements [Planner].
func (*restoreRollback) RequestProbes(*userdata.Renderer) ProbeRequest { return ProbeRequest{} }

func (r *restoreRollback) addSteps(d *draft) {
	steps := d.steps
	d.probes.Mode = r.probeMode
	newDroplets := d.cluster.ListRestoringDroplets()
	r.selectUpdates(d, len(newDroplets) > 0)
	changes := map[*state.Droplet]*api.Change{}
	for _, droplet := range newDroplets {
		changes[droplet] = newChange(api.OpDelete, api.ReasonRestored, droplet.Name, -droplet.MonthlyCost,
			"its new %s is shut down first, and that disk is lost", dropletID(droplet.ID))
	}
	if !r.isIndeterminate { // a droplet may still appear, and must not be taken for a clone
		d.planMissingHighWaterMarks()
	}
	d.planPendingDeletes(func(droplet *state.Droplet) bool { return droplet.IsDeleting && !droplet.IsRestoring })
	r.planBootLogs(d, newDroplets)
	steps.Join()

	// No old droplet starts until all new droplets are off.
	for _, droplet := range newDroplets {
		stop := plan.StopDroplet{ID: droplet.ID}
		if droplet.IsCreating { // one that never boots must not prolong the outage
			stop.CreationTimeout = stuckCreationTimeout
		}
		steps.AddParallel(stop, changes[droplet])
	}
	steps.Join()
	for _, u := range d.updates {
		d.planOldDropletStart(steps.Fork(u.node.Name), u)
	}
	steps.Join()
	if !r.keepsRestore {
		d.planRestoreDeletion(newDroplets, changes)
	}
	for _, u := range d.updates {
		r.planNodeEnd(d, steps.Fork(u.node.Name), u)
	}
	d.updates = lists.Filter(d.updates, func(u *nodeUpdate) bool { return u.powersOn })
	steps.Join()
	d.planNodeCheck()
}

// selectUpdates sets d.updates to the nodes that have an old droplet.
func (r *restoreRollback) selectUpdates(d *draft, hasNewDroplets bool) {
	hasAssignment := map[netip.Addr]bool{}
	for _, n := range listRestoringNodes(d.cluster) {
		old := cmp.Or(n.State.ListOldDroplets()...)
		if old == nil {
			r.checkNodeIsNotServing(d, n)
			continue
		}
		u := &nodeUpdate{node: n, droplet: old, isRestore: true, isRollback: r.nodes != nil}
		u.powersOn = !slices.Contains(r.poweredOffIDs, old.ID)
		u.change = newChange(api.OpWait, api.ReasonRestored, n.Name, 0, "it returns to %s and its previous volumes",
			dropletID(old.ID))
		assigned := d.cluster.FindAssignedDroplet(n.IP)
		isSharedIPSettled := n.SharesIP() && assigned != nil && !assigned.IsRestoring
		isAssignable := d.cluster.HasIP(n.IP) && !d.cluster.IPs[n.IP].IsOnUnownedDroplet
		if isAssignable && !isSharedIPSettled && !hasAssignment[n.IP] {
			hasAssignment[n.IP] = true
			u.ipAssignment = assignAlways
		}
		if r.requiresReady && hasNewDroplets {
			u.readiness = d.newWaitReady(u, plan.BootIgnored, plan.AdviseLogs)
		}
		if u.readiness != nil {
			u.readiness.Timeout = restartTimeout
			u.readiness.MayReachOldDroplet = false // the other droplet is off
		}
		d.updates = append(d.updates, u)
	}
	d.extraTimeout += restartTimeout
}

// checkNodeIsNotServing rejects an abort that would delete the only droplet of n.
func (r *restoreRollback) checkNodeIsNotServing(d *draft, n *state.Node) {
	if r.requiresReady && r.probeMode != plan.ProbeNone && n.IsCreated() && !n.Droplet.IsOff {
		d.addError(newNodeError(diag.OldDropletDeleted, n, "%s has no old droplet to return to", n.Name).
			WithHint("finish the restore; or, to delete the node's new droplet regardless, add %s",
				diag.SuggestUnchecked))
	}
}

func (r *restoreRollback) planBootLogs(d *draft, newDroplets []*state.Droplet) {
	for _, droplet := range newDroplets {
		if n := d.cluster.GetNode(droplet.Record.Node); r.nodes != nil && !droplet.IsCreating && !droplet.IsOff {
			d.steps.AddParallel(plan.SaveBootLog{DropletRef: plan.DropletRef{NodeRef: newNodeRef(n), ID: droplet.ID}})
		}
	}
}

func (d *draft) planOldDropletStart(steps *plan.Sequence, u *nodeUpdate) {
	steps.Show(u.change)
	if u.waitsForCreation() {
		steps.Add(newEnsureActive(u), u.change)
	}
	if u.ipAssignment == assignAlways {
		steps.Add(d.newRolloutAssignment(u), u.change)
	}
	if u.powersOn {
		steps.Add(newStart(u), u.change)
	}
	if u.readiness != nil {
		steps.Add(*u.readiness)
	}
}

func (r *restoreRollback) planNodeEnd(d *draft, steps *plan.Sequence, u *nodeUpdate) {
	// A move to the new droplet that had only just finished may not have been listed.
	if u.ipAssignment == assignAlways {
		assignment := d.newRolloutAssignment(u)
		assignment.Label = "again"
		steps.Add(assignment, u.change)
	}
	steps.Add(plan.FinishNode{DropletRef: u.getDropletRef(), IsRolledBack: u.isRollback})
	if u.isRollback && u.powersOn {
		steps.Add(plan.ReportRestoredNode{
			DropletRef: u.getDropletRef(), Probes: d.probes, Timeout: restartTimeout, OldestID: u.droplet.ID,
			Resume: r.resume,
		})
	}
}

// planRestoreDeletion deletes the volumes last, since the restore is unfinished for as long as one exists.
func (d *draft) planRestoreDeletion(newDroplets []*state.Droplet, changes map[*state.Droplet]*api.Change) {
	steps := d.steps
	name := d.cluster.Name
	abortingTag := name.FlagTag(store.KindAborting)
	steps.Add(plan.CreateTags{Label: "aborting", Tags: []string{abortingTag}})
	if len(newDroplets) > 0 {
		steps.Add(plan.MarkDeleting{Label: "restoring", IDs: state.ListDropletIDs(newDroplets)})
	}
	var droplets removalSet
	var recordTags []string
	for _, droplet := range newDroplets {
		d.addDropletDeletion(droplets.ensureRemoval(droplet.Name+" (new)"), droplet, changes[droplet])
		recordTags = append(recordTags, name.RecordTag(droplet.Record))
	}
	d.planRemovals(droplets)
	planTagDeletion(steps, "restored_records", nil, d.cluster.ExcludeTagsUsedByOthers(recordTags))
	d.planHistoryReset()

	var volumes removalSet
	for _, v := range d.cluster.AllVolumes() {
		if !v.IsRestoring {
			continue
		}
		if d.isOnUnownedDroplet(v) {
			d.addError(diag.Errorf(diag.VolumeInUse, "volume %s is attached to droplet %d, which does not belong to "+
				"this cluster", v.Name, v.DropletID).WithHint("unmount and detach it there first"))
		}
		node := v.Name
		if n := d.cluster.GetNode(v.Node); n != nil {
			node = n.Name
		}
		r := volumes.ensureRemoval(v.Name)
		r.completions = append(r.completions, pendingStep{
			plan.DeleteVolume{ID: v.ID, Name: v.Name},
			newChange(api.OpDeleteVolume, api.ReasonRestored, node, -state.ComputeVolumeCost(v.Size),
				"the restored %s, and what was written to it since, are lost", v.Block),
		})
	}
	d.planRemovals(volumes)
	planTagDeletion(steps, "restoring", nil, []string{name.RestoringTag(d.cluster.Restore.Snapshot), abortingTag})
}

// planHistoryReset lets a node bootstrap again if it had neither a droplet nor data before the restore.
func (d *draft) planHistoryReset() {
	update := store.Update{Metadata: d.cluster.Metadata, WritesSegments: true}
	update.Histories = map[store.NodeKey]store.History{}
	for key := range d.cluster.Restore.Nodes {
		s := cmp.Or(d.cluster.NodeStates[key], &state.NodeState{})
		isPrevious := func(v *state.Volume) bool { return v.Node == key && !v.IsRestoring }
		if len(s.ListOldDroplets()) == 0 && !slices.ContainsFunc(d.cluster.AllVolumes(), isPrevious) {
			update.Histories[key] = store.HistoryNone
		}
	}
	if len(update.Histories) > 0 {
		d.steps.Add(plan.SaveRecords{Label: "histories", Update: update})
	}
}
