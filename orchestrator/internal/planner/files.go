package planner

import (
	"errors"
	"slices"
	"time"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

const (
	// fileUpdateTimeout is how long a node may fail its probe after an update, before its files are restored.
	fileUpdateTimeout = 2 * time.Minute
	// fileUpdateAllowance is what each updated node adds to the run's timeout.
	fileUpdateAllowance = 30 * time.Second
)

// selectFileUpdates adds each droplet whose managed files are outdated to its stage, or to d.prune.
func (d *draft) selectFileUpdates(stages []stage) {
	changesMembers := len(d.listPrunedDroplets()) > 0 ||
		slices.ContainsFunc(lists.Filter(d.updates, isStartup), needsVerification)
	for i := range stages {
		s := &stages[i]
		candidates := slices.Clone(s.startups)
		replacements := lists.Filter(s.rollout, (*nodeUpdate).isReplacement)
		needsRepair := map[string]bool{} // by group; the health rule allows no update until the rollout has run
		for _, n := range listNodes(replacements) {
			needsRepair[n.Group] = needsRepair[n.Group] || !n.IsInService() || n.CheckReady(d.Health) != nil
		}
		for _, u := range replacements {
			// New files may need the new droplet, so the old droplet is updated only if its peers change first.
			isUpdatable := changesMembers && !needsRepair[u.node.Group]
			if isUpdatable && len(d.cluster.Name.ListFilesTags(u.node.Droplet.Tags)) > 0 {
				candidates = append(candidates, newUpdate(u.node))
			}
			if d.hasOutdatedFiles(u) { // a replacement from an interrupted run
				s.finalFileUpdates = append(s.finalFileUpdates, u)
			}
		}
		for _, u := range lists.Filter(candidates, d.hasOutdatedFiles) {
			switch {
			case d.mustFollowRemoval(u.node.GroupSpec):
				d.prune.fileUpdates = append(d.prune.fileUpdates, u)
			case needsRepair[u.node.Group]:
				s.finalFileUpdates = append(s.finalFileUpdates, u)
			default:
				s.fileUpdates = append(s.fileUpdates, u)
			}
		}
	}
	if !d.prune.isEnabled && len(d.prune.fileUpdates) > 0 {
		d.addResultNote(diag.PruneRequired, "the files of %s are not updated before the leave of each removed node; "+
			"%s does both", lists.JoinTruncated(state.ListNames(listNodes(d.prune.fileUpdates))), diag.SuggestPrune)
		d.prune.fileUpdates = nil
	}
}

// hasOutdatedFiles rejects the plan if it cannot tell, since a change would be skipped silently.
func (d *draft) hasOutdatedFiles(u *nodeUpdate) bool {
	if u.droplet == nil {
		return false
	}
	d.addError(d.renderer.CheckFilesKey(u.node))
	return d.renderer.NeedsFileUpdate(u.node, u.droplet)
}

// mustFollowRemoval reports whether the files of g, which omit the removed nodes, must wait for their leave, and in a
// prune for the new nodes to be ready. They do not if new nodes of g may need the update to become ready.
func (d *draft) mustFollowRemoval(g *api.Group) bool {
	if len(d.cluster.RemovedNodes) == 0 || d.prune.isFirst {
		return false
	}
	isNewNode := func(n *state.Node) bool { return !n.IsCreated() || n.Droplet.UnverifiedTag != "" }
	isGrowing := slices.ContainsFunc(d.cluster.NodesByGroup[g.Name], isNewNode)
	isPruned := d.prune.isEnabled &&
		slices.ContainsFunc(d.cluster.RemovedNodes, func(n *state.Node) bool { return n.Group == g.Name })
	if isGrowing && !isPruned {
		return false
	}
	awaitsNewNodes := d.prune.isEnabled && slices.ContainsFunc(d.cluster.Nodes, isNewNode)
	return awaitsNewNodes || slices.ContainsFunc(listNodesToDecommission(d.cluster), hasPendingLeave)
}

// planStartupFileUpdates updates the files of s once its new droplets have their IPs, which is after lastWrites, by
// group. A group whose readiness a new droplet waits for is updated before that droplet is created.
func (d *draft) planStartupFileUpdates(steps *plan.Sequence, s stage, lastWrites map[string][]plan.StepID) {
	neededGroups := listNeededGroups(s.startups)
	groups, _ := d.cluster.Spec.GroupsInDependencyOrder() // the spec has been validated
	for _, g := range groups {
		steps.After(lastWrites[g.Name]...)
		if slices.Contains(neededGroups, g.Name) {
			isInGroup := func(u *nodeUpdate) bool { return u.node.GroupSpec == g }
			d.planFileUpdates(steps, "", lists.Filter(s.fileUpdates, isInGroup))
		}
	}
	d.planFileUpdates(steps, "", lists.Filter(s.fileUpdates, func(u *nodeUpdate) bool {
		return !slices.Contains(neededGroups, u.node.Group)
	}))
}

// planDependentFileUpdates updates the files that have an address of the node of u, which u gives another droplet.
func (d *draft) planDependentFileUpdates(steps *plan.Sequence, u *nodeUpdate) {
	d.hasPlannedDroplet[u.node] = true
	dependents := lists.Filter(d.cluster.Nodes, func(n *state.Node) bool {
		usesNode := n.GroupSpec.HasFiles() && slices.Contains(n.GroupSpec.UsesDroplets, u.node.Group)
		return usesNode && n.IsCreated() && !n.Droplet.IsRestoring
	})
	if len(dependents) == 0 {
		return
	}
	d.replacedDroplets[u.node.Name] = u.getDropletRef()
	address := userdata.NewDisplayPlaceholder(0)
	placeholder := &state.Droplet{PublicIP: address, PrivateIP: address}
	relocated := d.renderer.WithReplacements(map[*state.Node]*state.Droplet{u.node: placeholder})
	dependents = lists.Filter(dependents, func(n *state.Node) bool {
		return relocated.Render(n, n.Arrival()).Files != d.renderer.Render(n, n.Arrival()).Files
	})
	isSkipped := func(n *state.Node) bool { return n.Droplet.IsOff && !d.requiresDependentsInService(u) }
	if skipped := lists.Filter(dependents, isSkipped); len(skipped) > 0 {
		d.addResultNote(diag.FileUpdateFailed, "%s is powered off, so its files are not updated; %s updates them",
			lists.JoinTruncated(state.ListNames(skipped)), diag.SuggestUp)
	}
	dependents = slices.DeleteFunc(dependents, isSkipped)
	if len(dependents) == 0 || !d.checkDependents(u, dependents) {
		return
	}
	for _, n := range dependents {
		d.describeFileUpdate(n, api.ReasonStaleDependency, "its files use an address of a droplet that is replaced")
	}
	d.planFileUpdates(steps, u.node.Name, lists.Map(dependents, newUpdate))
}

// requiresDependentsInService is false for a recovery, since up may need that to finish before it can repair a node.
func (d *draft) requiresDependentsInService(u *nodeUpdate) bool {
	return !u.isRecovery() && d.probes.Mode != plan.ProbeNone
}

// checkDependents reports whether the files of dependents can be updated during u. If they cannot, it
// rejects the plan, except for a rollback, whose run has failed already, for a restore of
// a snapshot, whose old droplets are off already, and for an unchecked abort.
func (d *draft) checkDependents(u *nodeUpdate, dependents []*state.Node) bool {
	var usedGroups []string
	var members []*state.Node
	for _, g := range state.ListGroups(dependents) {
		usedGroups = append(usedGroups, g.UsesDroplets...)
		members = append(members, d.cluster.NodesByGroup[g.Name]...)
	}
	outOfService := lists.Filter(members, func(n *state.Node) bool {
		return n.State.HadDroplet() && !n.IsInService() && !d.hasPlannedDroplet[n]
	})
	incomplete := lists.Filter(d.cluster.Nodes, func(n *state.Node) bool {
		lacksDroplet := slices.Contains(usedGroups, n.Group) && !n.IsCreated() && !d.hasPlannedDroplet[n]
		lacksIP := u.isRestore && n.NeedsIP()
		return lacksDroplet || lacksIP
	})
	err := diag.JoinDistinct(lists.Map(dependents, d.renderer.CheckFilesKey)...)
	if len(outOfService) > 0 && d.requiresDependentsInService(u) {
		err = diag.Errorf(diag.QuorumAtRisk, "%s is out of service, and its group's files use an address of %s",
			lists.JoinTruncated(state.ListNames(outOfService)), u.node.Name).
			WithHint("fix that first; %s skips this check", diag.SuggestUnchecked)
	}
	if len(incomplete) > 0 {
		err = state.NewAddressMissingError(state.ListNames(incomplete))
	}
	switch {
	case err == nil:
	case u.isRollback, u.source != nil, u.isRestore && d.probes.Mode == plan.ProbeNone:
		d.addResultNote(diag.FileUpdateFailed, "the files of %s are not updated, since %s; %s updates them",
			lists.JoinTruncated(state.ListNames(dependents)), err.Error(), diag.SuggestUp)
	case u.isRestore:
		d.addError(diag.Wrap(err).
			WithHint("the files of %s may use the address of the droplet that the abort deletes; "+
				"%s leaves them unchanged", lists.JoinTruncated(state.ListNames(dependents)), diag.SuggestUnchecked))
	default:
		d.addError(err)
	}
	return err == nil
}

// planFileUpdates delivers the files of the droplets of updates, one group after another.
func (d *draft) planFileUpdates(steps *plan.Sequence, label string, updates []*nodeUpdate) {
	isRecovery := slices.ContainsFunc(d.updates, (*nodeUpdate).isRecovery)
	isExempt := func(n *state.Node) bool {
		cannotBeRepaired := isRecovery && !n.IsInService()
		return isJoining(n) || cannotBeRepaired
	}
	_, updatesByGroup := lists.GroupBy(updates, func(u *nodeUpdate) *api.Group { return u.node.GroupSpec })
	groups, _ := d.cluster.Spec.GroupsInDependencyOrder() // the spec has been validated
	for _, g := range lists.Filter(groups, func(g *api.Group) bool { return updatesByGroup[g] != nil }) {
		action := plan.UpdateFiles{
			Group: g.Name, Label: label, Droplets: lists.Map(updatesByGroup[g], (*nodeUpdate).getDropletRef),
			Exempt: lists.Map(lists.Filter(d.cluster.NodesByGroup[g.Name], isExempt), newNodeRef),
			Probes: plan.ProbePolicy{Mode: plan.ProbeReadyBlock}, Timeout: fileUpdateTimeout,
		}
		if d.probes.Mode == plan.ProbeNone {
			action.Probes.Mode = plan.ProbeNone
		}
		for _, name := range lists.SortedKeys(d.replacedDroplets) {
			if ref := d.replacedDroplets[name]; slices.Contains(g.UsesDroplets, d.cluster.GetNode(ref.Key).Group) {
				action.Replacements = append(action.Replacements, ref)
			}
		}
		d.checkFileUpdates(g, updatesByGroup[g])
		steps.Add(action, lists.Map(listNodes(updatesByGroup[g]), func(n *state.Node) *api.Change {
			return d.describeFileUpdate(n, api.ReasonDiffers, "its files differ from the cluster file")
		})...)
		d.extraTimeout += fileUpdateAllowance * time.Duration(len(action.Droplets))
	}
}

// isJoining reports whether n has not been a member yet, or returns at an IP that its peers do not know.
func isJoining(n *state.Node) bool {
	isUnverified := n.IsMissing() || n.Droplet.UnverifiedTag != ""
	isNew := n.Arrival() != api.Replacing || n.NeedsIP()
	return isUnverified && isNew
}

// describeFileUpdate returns the one change that all updates of the files of n share. The first reason is kept.
func (d *draft) describeFileUpdate(n *state.Node, code api.ReasonCode, reason string) *api.Change {
	if d.fileChanges[n] == nil {
		d.fileChanges[n] = newChange(api.OpUpdate, code, n.Name, 0, "%s", reason)
	}
	return d.fileChanges[n]
}

// checkFileUpdates rejects updates of g that cannot be delivered, or whose files a new droplet could not boot with.
func (d *draft) checkFileUpdates(g *api.Group, updates []*nodeUpdate) {
	if reason := d.renderer.ExplainNoSSH(g); reason != "" {
		d.addError(state.NewGroupError(diag.FileUpdateFailed, g, "its files cannot be updated over SSH: %s", reason).
			WithHint("allow SSH, or run %s", diag.SuggestReplace(g.Name)))
	}
	var errs state.NodeErrors
	for _, u := range updates {
		for _, err := range d.renderer.Render(u.node, u.droplet.Arrival()).CheckErrs {
			if errors.Is(err, cloudinit.ErrTooLarge) {
				errs.Add(u.node.Node, err)
			}
		}
	}
	d.addError(errs.Err())
}
