package planner

import (
	"slices"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// groupProgress has the steps after which all droplets of a group have addresses, and all of its nodes are ready.
type groupProgress struct{ active, ready plan.StepID }

// startupProgress has the steps after which a node's droplet is active, no write is left, and the node is ready.
type startupProgress struct{ active, written, ready plan.StepID }

// planStartups runs the startups of s concurrently. Each waits only for the groups that its own group needs.
// reattachments follow the creation of the droplets. The following steps wait for the nodes' writes,
// but for their probes only if a rollout or a prune follows.
func (d *draft) planStartups(s stage, reattachments []pendingStep) {
	isPruneNext := len(d.prune.states) > 0 && !d.prune.isFirst
	awaitsReadiness := isPruneNext || d.progress.TotalCount > 0 || s.precedesCommit
	start := d.steps.Position()
	updatesByGroup := map[string][]*nodeUpdate{}
	for _, u := range s.startups {
		updatesByGroup[u.node.Group] = append(updatesByGroup[u.node.Group], u)
	}
	progress := map[string]groupProgress{}
	allActive := []plan.StepID{start}
	var awaited []plan.StepID
	lastWrites := map[string][]plan.StepID{}
	groups, _ := d.cluster.Spec.GroupsInDependencyOrder() // the spec has been validated
	for _, g := range groups {
		var active, ready []plan.StepID
		for _, u := range updatesByGroup[g.Name] {
			node := d.planNodeStartup(u, start, progress)
			active = append(active, node.active)
			ready = append(ready, node.ready)
			lastWrites[g.Name] = append(lastWrites[g.Name], node.written)
		}
		awaited = append(awaited, lastWrites[g.Name]...)
		if awaitsReadiness {
			awaited = append(awaited, ready...)
		}
		progress[g.Name] = groupProgress{
			active: d.builder.NewSequence("", active...).Position(),
			ready:  d.builder.NewSequence("", ready...).Position(),
		}
		allActive = append(allActive, progress[g.Name].active)
	}

	afterCreation := d.builder.NewSequence("", allActive...)
	if slices.ContainsFunc(s.startups, (*nodeUpdate).waitsForCreation) {
		// Garbage collection would store these too, but only after the last assignment.
		afterCreation.AddParallel(d.newHighWaterMarkSave())
	}
	addParallelSteps(afterCreation, reattachments)
	if len(s.fileUpdates) > 0 {
		fileUpdates := d.builder.NewSequence("", start)
		d.planStartupFileUpdates(fileUpdates, s, lastWrites)
		awaited = append(awaited, fileUpdates.Position())
	}
	d.steps.After(append(awaited, afterCreation.Position())...)
}

// planNodeStartup puts one node in service, on a new droplet or on the droplet that it has.
func (d *draft) planNodeStartup(u *nodeUpdate, start plan.StepID, groups map[string]groupProgress) startupProgress {
	var progress startupProgress
	g := u.node.GroupSpec
	steps := d.builder.NewSequence(u.node.Name, start)

	if u.ipAssignment == assignPreferReady {
		steps.Add(d.newSharedIPEviction(u, "first"), u.ipChange)
	}
	addParallelSteps(steps, slices.Concat(u.volumeCreations, u.volumeGrowths))
	steps.Join()
	if u.waitsForCreation() {
		planGroupWait(steps, u, groups, g.DependsOn)
		steps.Add(newEnsureActive(u), u.change)
	}
	steps.Show(u.change, describeUnverifiedBoot(u))
	progress.active = steps.Position()
	d.hasPlannedDroplet[u.node] = true

	// A pruned droplet keeps a shared IP until the others have had their time to become ready.
	isIPMovedLast := u.ipAssignment == assignPreferReady && !d.prune.isFirst &&
		slices.Contains(d.listPrunedDroplets(), d.cluster.FindAssignedDroplet(u.node.IP))
	d.planBackups(steps, u)
	planVolumeDetachment(steps, u)
	switch {
	case u.ipAssignment == assignAlways:
		steps.AddParallel(d.newConcurrentAssignment(u), u.ipChange)
	case u.ipAssignment != assignNever && !isIPMovedLast:
		action := d.newForcedSharedIPEviction(u, "last")
		action.SkipsProbe = u.ipAssignment == assignImmediately
		steps.AddParallel(action, u.ipChange)
	}
	planVolumeAttachment(steps, u)
	if u.powersOn {
		steps.Add(newStart(u), u.change)
	}
	progress.written = steps.Position()

	if u.readiness != nil {
		if !u.waitsForCreation() {
			planGroupWait(steps, u, groups, nil)
		}
		steps.Add(*u.readiness)
	}
	if isIPMovedLast {
		progress.written = steps.Add(d.newForcedSharedIPEviction(u, "last"), u.ipChange)
	}
	progress.ready = steps.Add(plan.FinishNode{DropletRef: u.getDropletRef()})
	return progress
}

// listNeededGroups returns the groups whose readiness a new droplet of startups waits for.
func listNeededGroups(startups []*nodeUpdate) []string {
	var names []string
	for _, g := range state.ListGroups(listNodes(lists.Filter(startups, (*nodeUpdate).waitsForCreation))) {
		names = append(names, g.DependsOn...)
	}
	return names
}

// planGroupWait waits for the addresses of the groups that the node uses, and for the readiness of readyGroups.
func planGroupWait(steps *plan.Sequence, u *nodeUpdate, groups map[string]groupProgress, readyGroups []string) {
	usedGroups := u.node.GroupSpec.UsesDroplets
	names := lists.SortedUnique(slices.Concat(usedGroups, readyGroups))
	if len(names) == 0 {
		return
	}
	steps.Add(plan.ReportWaiting{NodeRef: u.getNodeRef(), Groups: names})
	for _, name := range usedGroups {
		steps.After(groups[name].active)
	}
	for _, name := range readyGroups {
		steps.After(groups[name].ready)
	}
	steps.Add(plan.WaitForGroups{NodeRef: u.getNodeRef()})
}

// needsVerification reports whether up deletes the unverified tag of the droplet of u.
// Only a replace accepts a replacement whose old droplet exists.
func needsVerification(u *nodeUpdate) bool {
	if len(u.node.State.Droplets) > 1 {
		return false
	}
	return u.waitsForCreation() || u.droplet.UnverifiedTag != ""
}

func describeUnverifiedBoot(u *nodeUpdate) *api.Change {
	if u.change != nil || !needsVerification(u) {
		return nil
	}
	return newChange(api.OpWait, api.ReasonResumed, u.node.Name, 0, "its boot is not verified yet")
}

// planVerification deletes the unverified tags after all probes have passed.
// Until then, a resumed run knows from those tags whose boot to check.
func (d *draft) planVerification(startups []*nodeUpdate) {
	droplets := lists.Map(lists.Filter(startups, needsVerification), (*nodeUpdate).getDropletRef)
	if len(droplets) > 0 {
		d.actionsAfterUnlock = append(d.actionsAfterUnlock, plan.MarkVerified{Label: "all", Droplets: droplets})
	}
}

// mayBeStoppedByRun reports whether an interrupted run, and not a user, may have shut down the node's only droplet.
func (d *draft) mayBeStoppedByRun(n *state.Node) bool {
	hasInterruptedRun := d.cluster.TeardownStarted || n.IsPartiallyReplaced()
	wasMovingVolumes := len(n.Volumes()) > 0 && hasInterruptedRun
	return n.Droplet.IsDeleting || n.Droplet.IsResizing || wasMovingVolumes || n.HasOrphanedReplacement()
}

// checkRepairable returns an error if up cannot put the node's serving droplet in service.
// It never finishes a cutover, which a replace must verify.
func (d *draft) checkRepairable(n *state.Node) error {
	serving := n.Droplet
	if n.HasOrphanedReplacement() {
		if drift := d.renderer.ComputeDrift(n, serving); drift.IsStale() || drift.IsUnknown {
			return newNodeError(diag.OrphanedReplacement, n, "the old droplet of %s is gone, and its replacement, "+
				"droplet %d, has never served and does not match the cluster file", n.Name, serving.ID).
				WithHint("run %s for a new droplet", diag.SuggestReplace(n.Name))
		}
	}
	if len(n.State.Droplets) == 1 {
		if serving.IsOff && !d.mayBeStoppedByRun(n) {
			return newNodeError(diag.NodePoweredOff, n, "%s is powered off", n.Name).
				WithHint("power on droplet %d in DigitalOcean's control panel; or, to leave it off, add %s",
					serving.ID, diag.SuggestUnchecked)
		}
		return nil
	}
	isReplacement := serving != n.State.Droplets[0]
	if isReplacement && d.hasObsoleteIP(n, serving) {
		return newNodeError(diag.ReplaceUnfinished, n,
			"the reserved IP of %s cannot change while its replace is unfinished",
			n.Name).WithHints(suggestFinishOrAbort(n))
	}
	isOnOtherDroplet := func(v *state.Volume) bool {
		return n.HasBlock(v) && v.DropletID != serving.ID && d.cluster.Droplets[v.DropletID] != nil
	}
	isIncomplete := isReplacement && !n.IsInService()
	if serving.IsOff || isIncomplete || slices.ContainsFunc(n.Volumes(), isOnOtherDroplet) {
		return newNodeError(diag.ReplaceUnfinished, n,
			"an unfinished replace has left %s powered off, or without its IP or its volume", n.Name).
			WithHints(suggestFinishOrAbort(n))
	}
	return nil
}

func suggestFinishOrAbort(n *state.Node) diag.Message {
	return diag.Sprintf("run %s or %s", diag.SuggestReplace(n.Name), diag.SuggestAbort)
}
