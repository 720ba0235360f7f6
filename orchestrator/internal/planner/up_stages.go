package planner

import (
	"slices"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
)

// A stage is a part of an up: concurrent startups, and then a rollout. An up has a further stage wherever a
// group with new nodes needs a group that is updated, since those nodes would be stale as soon as they exist.
type stage struct {
	startups, rollout []*nodeUpdate
	// fileUpdates run during the startups, and finalFileUpdates after the rollout.
	fileUpdates, finalFileUpdates []*nodeUpdate
	// precedesCommit is true for the startups of a restore, which is committed only once all are ready.
	precedesCommit bool
}

func isStartup(u *nodeUpdate) bool { return !u.isInRollout }

// newReplace returns the goal whose targets and safeguards the rollout of up has.
func (up Up) newReplace() Replace {
	return Replace{Stale: true, DeleteFirst: up.DeleteFirst, Unchecked: up.Unchecked, includesLargerDisks: true}
}

func (up Up) suggestRollout() diag.Suggestion {
	if up.Prune {
		return diag.SuggestPruneAndRollout
	}
	return diag.SuggestRollout
}

// selectStages sets d.updates to the startups and the replacements. A resized node has a startup too.
func (up Up) selectStages(d *draft) []stage {
	if !up.Rollout {
		d.updates = up.selectStartups(d, nil)
		return []stage{{startups: d.updates}}
	}
	d.addError(d.cluster.CheckKey())
	replace := up.newReplace()
	replacements := replace.selectUpdates(d)
	startups := up.selectStartups(d, listNodes(replacements))
	d.updates = slices.Concat(startups, replacements)
	stages := d.divideIntoStages(startups, slices.Concat(replacements, d.selectResizes(startups)))

	// The nodes that stay must be ready before a prune, and new droplets should not boot beside nodes that they omit.
	canPruneEarly := len(stages) == 1 && !slices.ContainsFunc(replacements, mustPrecedePrune)
	if len(d.prune.states) > 0 && !d.prune.isFirst {
		d.prune.followsRollout = !canPruneEarly || d.ApprovedOrder.PrunesAfterRollout
	}
	repaired := listNodes(lists.Filter(startups, changesService))
	if up.Prune && !d.prune.followsRollout {
		repaired = append(repaired, d.cluster.RemovedNodes...)
	}
	var updates []*nodeUpdate
	for _, s := range stages {
		replace.prepareRollout(d, s.rollout)
		updates = append(updates, s.rollout...)
	}
	replace.checkRollout(d, updates, repaired)
	d.progress.TotalCount = len(updates)
	return stages
}

// mustPrecedePrune reports whether the node of replacement u is out of service, or serves on an IP that a prune
// releases.
func mustPrecedePrune(u *nodeUpdate) bool {
	n := u.node
	return !n.IsInService() || len(n.State.Droplets) > 1 || n.HasObsoleteIP()
}

// changesService reports whether startup u puts its node in service, or verifies its boot.
func changesService(u *nodeUpdate) bool { return !u.node.IsInService() || needsVerification(u) }

// selectResizes returns a resize for each node of startups whose droplet has another size, or is being resized.
func (d *draft) selectResizes(startups []*nodeUpdate) []*nodeUpdate {
	var resizes []*nodeUpdate
	for _, n := range listNodes(startups) {
		if n.IsMissing() {
			continue
		}
		if n.HasStaleSize(n.Droplet) || n.Droplet.IsResizing {
			resizes = append(resizes, d.newResize(n))
		}
	}
	return resizes
}

func (d *draft) divideIntoStages(startups, rollout []*nodeUpdate) []stage {
	stages := []stage{{}}
	var updatedGroups []string // in the last stage
	isUpdated := func(group string) bool { return slices.Contains(updatedGroups, group) }
	groups, _ := d.cluster.Spec.GroupsInDependencyOrder() // the spec has been validated
	for _, g := range groups {
		isInGroup := func(u *nodeUpdate) bool { return u.node.GroupSpec == g }
		groupStartups := lists.Filter(startups, isInGroup)
		needsUpdatedGroup := slices.ContainsFunc(slices.Concat(g.UsesDroplets, g.DependsOn), isUpdated)
		if needsUpdatedGroup && slices.ContainsFunc(groupStartups, (*nodeUpdate).waitsForCreation) {
			stages = append(stages, stage{})
			updatedGroups = nil
		}
		groupRollout := lists.Filter(rollout, isInGroup)
		if len(groupRollout) > 0 {
			updatedGroups = append(updatedGroups, g.Name)
		}
		d.sortUpdates(groupRollout)
		last := &stages[len(stages)-1]
		last.startups = append(last.startups, groupStartups...)
		last.rollout = append(last.rollout, groupRollout...)
	}
	return stages
}

// planStages adds the steps of stages, and the prune unless that has preceded them.
func (up Up) planStages(d *draft, stages []stage, firewalls firewallDiff) {
	prunesBeforeRollout := !d.prune.isFirst && !d.prune.followsRollout
	if d.progress.TotalCount == 0 {
		d.planStartups(stages[0], firewalls.reattachments)
		d.planProjectMoves(stages[0].startups)
		if !d.prune.isFirst {
			d.planPrune(firewalls)
		}
		return
	}

	deferredProbes := d.deferProbes()
	for index, s := range stages {
		d.planStartups(s, nil)
		d.planProjectMoves(s.startups)
		if index == 0 && prunesBeforeRollout {
			d.planProbesBeforePrune(s.rollout)
			d.planPrune(firewalls)
		}
		d.planRollout(s.rollout, up.Timeout)
		d.planFileUpdates(d.steps, "replaced", s.finalFileUpdates)
	}
	addParallelSteps(d.steps, firewalls.reattachments)
	d.planProbes(deferredProbes)
	if d.prune.followsRollout {
		d.planPrune(firewalls)
	}

	// The order of d.updates is the approved order, and a resize has to be checked at the end.
	d.updates = lists.Filter(d.updates, isStartup)
	for _, s := range stages {
		d.updates = append(d.updates, s.rollout...)
	}
}

// deferProbes takes the probe from each startup that changes nothing, and returns updates that have only those probes.
// They follow the rollout, which may be what such a node needs to become ready. A probe stays if a step needs it.
func (d *draft) deferProbes() []*nodeUpdate {
	if len(d.prune.states) > 0 && !d.prune.isFirst && !d.prune.followsRollout {
		return nil
	}
	startups := lists.Filter(d.updates, isStartup)
	neededGroups := listNeededGroups(startups)
	var deferred []*nodeUpdate
	for _, u := range startups {
		if !changesService(u) && !slices.Contains(neededGroups, u.node.Group) {
			deferred = append(deferred, &nodeUpdate{node: u.node, droplet: u.droplet, readiness: u.readiness})
			u.readiness = nil
		}
	}
	return deferred
}

// planProbesBeforePrune waits for the serving droplet of each node that rollout replaces, since that has no startup.
func (d *draft) planProbesBeforePrune(rollout []*nodeUpdate) {
	if len(d.prune.states) == 0 {
		return
	}
	var probes []*nodeUpdate
	for _, n := range listNodes(lists.Filter(rollout, (*nodeUpdate).isReplacement)) {
		u := newUpdate(n)
		u.readiness = d.newWaitReady(u, plan.BootIgnored, plan.AdviseLogs)
		probes = append(probes, u)
	}
	d.planProbes(probes)
}

// planProbes waits until the droplet of each of updates is ready.
func (d *draft) planProbes(updates []*nodeUpdate) {
	for _, u := range updates {
		if u.readiness != nil {
			steps := d.steps.Fork(u.node.Name)
			steps.Add(*u.readiness)
			steps.Add(plan.FinishNode{DropletRef: u.getDropletRef()})
		}
	}
	d.steps.Join()
}
