package planner

import (
	"slices"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// Abort returns each node of an unfinished replace to its oldest droplet, one
// node at a time and under the quorum rule. It renders no user_data.
// If a restore of a snapshot is unfinished, it rolls that back instead.
type Abort struct {
	HasNodes   bool // the caller has selected nodes, which an abort rejects
	Unchecked  bool
	NoRollback bool
}

// Traits implements [Planner].
func (Abort) Traits() Traits { return Traits{Name: "replace--abort", AllowsUnfinishedRestore: true} }

// RequestCatalog implements [Planner].
func (Abort) RequestCatalog(*state.Resolved) state.CatalogRequest { return state.CatalogRequest{} }

// RequestProbes implements [Planner].
func (a Abort) RequestProbes(renderer *userdata.Renderer) ProbeRequest {
	if a.Unchecked || renderer.Cluster.Restore != nil {
		return ProbeRequest{}
	}
	var groups []string
	for _, n := range renderer.Cluster.AllNodes() {
		if needsCutover(renderer.Cluster, n) {
			groups = append(groups, n.Group)
		}
	}
	return requestQuorumProbes(renderer.Cluster, plan.ProbeReadyOrOptionalBoot, groups)
}

func (a Abort) addSteps(d *draft) {
	if a.HasNodes {
		d.addError(diag.Errorf(diag.InvalidUsage, "an abort applies to the whole replace, so it accepts no nodes"))
	}
	d.probes = plan.ProbePolicy{Mode: plan.ProbeReadyOrOptionalBoot}
	if a.Unchecked {
		d.probes.Mode = plan.ProbeNone
	}
	if d.cluster.Restore != nil {
		(&restoreRollback{probeMode: d.probes.Mode, requiresReady: true}).addSteps(d)
		d.followUp = garbageCollection{}
		return
	}
	d.selectRestores()
	if !a.Unchecked {
		d.checkRestores()
	}

	d.planHighWaterMarks()
	d.planPendingDeletes(d.mayBeDeletedByRollout)
	d.planCleanup(nil)
	d.planIPUnassignments()
	d.progress.TotalCount = len(d.updates)
	rollout := d.newRollout()
	for _, u := range d.updates {
		requestCount := 0
		if u.droplet != u.node.Droplet {
			requestCount = d.estimateRequestCount(u)
		}
		d.planNodeRestore(rollout, u, d.newRolloutAssignment(u), requestCount)
	}
	d.steps.After(rollout.getEnd())
	var superseded []*state.Droplet
	for _, s := range d.cluster.NodeStates {
		superseded = append(superseded, s.SupersededDroplets...)
	}
	d.planRolloutDeletion(superseded)
	d.planNodeCheck()

	d.requiresOldDroplets = true
	d.followUp = garbageCollection{}
	if !a.NoRollback {
		d.rollback = &rollbackPolicy{}
	}
}

// needsCutover reports whether an abort changes which droplet of n serves.
func needsCutover(cluster *state.Resolved, n *state.Node) bool {
	if len(n.State.Droplets) < 2 {
		return false
	}
	oldest := n.State.Droplets[0]
	isRunningUngated := func(droplet *state.Droplet) bool { return !droplet.IsOff && !cluster.IsBlockedAtBoot(droplet) }
	if n.Droplet != oldest {
		return true
	}
	return oldest.IsOff && slices.ContainsFunc(n.State.Droplets[1:], isRunningUngated)
}

// needsRepair reports whether an interrupted replace may have left the serving droplet of n out of service.
func needsRepair(n *state.Node) bool { return n.IsCreated() && !n.IsInService() }

// hasObsoleteIP reports whether droplet has the IP that n had before its group was changed to have none.
func (d *draft) hasObsoleteIP(n *state.Node, droplet *state.Droplet) bool {
	address := d.cluster.IPByDroplet[droplet.ID]
	return address.IsValid() && address != n.IP && d.cluster.IsClaimed(address) && n.GroupSpec.ReservedIP == api.NoIP
}

// selectRestores sets d.updates.
func (d *draft) selectRestores() {
	var withoutDroplet, alreadyReplaced []string
	for _, n := range d.cluster.AllNodes() {
		droplets := n.State.Droplets
		_, isTarget := d.cluster.RolloutTargets[n.Key()]
		hasObsoleteIP := func(droplet *state.Droplet) bool { return d.hasObsoleteIP(n, droplet) }
		switch {
		case len(droplets) < 2 && !isTarget && !n.HasOrphanedReplacement():
		case len(droplets) == 0:
			withoutDroplet = append(withoutDroplet, n.Name)
		case n.HasOrphanedReplacement():
			d.addError(newOrphanError(n))
		case slices.ContainsFunc(droplets[1:], hasObsoleteIP):
			d.addError(newNodeError(diag.IPConflict, n,
				"the new droplet of %s has an IP that the cluster file no longer gives it", n.Name).
				WithHint("restore reserved_ip, so that the IP can return to the old droplet"))
		case droplets[0].IsCreating && len(droplets) > 1:
			d.addError(newNodeError(diag.NodeMissing, n, "the old droplet of %s is still being created", n.Name).
				WithHint("run %s again once it is active, or %s to finish the replace",
					diag.SuggestAbort, diag.SuggestReplace(n.Name)))
		case len(droplets) > 1 || needsRepair(n):
			u := d.newRestore(n, droplets[0], droplets[1:], nil)
			u.isSurge = true // its delete need not finish before the next update starts
			d.updates = append(d.updates, u)
		case !n.IsPartiallyReplaced():
			alreadyReplaced = append(alreadyReplaced, n.Name)
		}
	}
	d.sortUpdates(d.updates)
	if len(withoutDroplet) > 0 {
		d.addResultNote(diag.NodeMissing, "%s has no droplet to restore; %s creates one",
			lists.JoinTruncated(withoutDroplet), diag.SuggestUp)
	}
	if len(alreadyReplaced) > 0 {
		d.addResultNote(diag.OldDropletDeleted, "%s keeps its new droplet, since the old droplet has been deleted",
			lists.JoinTruncated(alreadyReplaced))
	}
}

func newOrphanError(n *state.Node) error {
	remedy := diag.SuggestReplace(n.Name)
	if n.IsRemoved() {
		remedy = diag.SuggestPrune
	}
	return newNodeError(diag.OrphanedReplacement, n,
		"%s has no old droplet to restore, and its replacement has never served", n.Name).WithHint("run %s", remedy)
}

// checkRestores applies the quorum rule to cutovers, and has each old droplet probed before the new one is deleted.
func (d *draft) checkRestores() {
	var cutovers []*nodeUpdate
	var repaired, probed []*state.Node
	for _, u := range d.updates {
		n := u.node
		if needsCutover(d.cluster, n) {
			cutovers = append(cutovers, u)
			d.extraTimeout += restartTimeout
		} else if needsRepair(n) {
			repaired = append(repaired, n)
		}
		// With no IP of its own to direct traffic, a node may be served by its new droplet too.
		mayServeTwice := n.GroupSpec.ReservedIP != api.EachIP && slices.ContainsFunc(u.deleteAfterReady,
			d.cluster.MayServe)
		if mayServeTwice || needsCutover(d.cluster, n) {
			probed = append(probed, n)
			d.requireReadyBeforeDelete(u)
		}
	}
	d.checkQuorums(cutovers, repaired)
	d.addError(state.CheckNodes(probed, d.checkProbeCanRun))
}

// verifyOldDropletsExist rejects an abort whose replace has deleted old droplets while the abort waited for the lock.
func verifyOldDropletsExist(current, approved *state.Resolved) error {
	var replaced []string
	for _, previous := range approved.AllNodes() {
		n := current.GetNode(previous.Key())
		if previous.IsMissing() || n == nil || n.IsMissing() {
			continue
		}
		if n.State.Droplets[0].Record.Generation > previous.State.Droplets[0].Record.Generation {
			replaced = append(replaced, previous.Name)
		}
	}
	if len(replaced) == 0 {
		return nil
	}
	return diag.Errorf(diag.OldDropletDeleted,
		"the replace of %s finished while the abort waited for the lock, and cannot be aborted",
		lists.JoinTruncated(replaced)).
		WithHint("run %s again for any other nodes; to undo the change, revert the cluster file and run %s",
			diag.SuggestAbort, diag.SuggestReplaceStale)
}
