package planner

import (
	"slices"
	"strings"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// isNamed reports whether names has n or its group. A node's name takes precedence over a group's.
func isNamed(cluster *state.Resolved, names []string, n *state.Node) bool {
	if lists.ContainsFold(names, n.Name) {
		return true
	}
	return lists.ContainsFold(names, n.Group) && cluster.NodesByKey[store.NewNodeKey(n.Group)] == nil
}

// selectNamedNodes returns the nodes that names selects, and rejects a name that is neither a node's nor a group's.
func (d *draft) selectNamedNodes(names []string) []*state.Node {
	if len(names) == 0 {
		return nil
	}
	nodes, err := d.cluster.SelectNodes(names)
	d.addError(err)
	return nodes
}

// isTarget reports whether n is replaced. Stale selects a node that is stale, or is partially replaced by a
// current droplet, but not one that is only a stored rollout target. It skips a node that is imported, or may have the
// only copy of its data.
func (r Replace) isTarget(renderer *userdata.Renderer, n *state.Node) bool {
	lastOldGeneration, isStoredTarget := renderer.Cluster.RolloutTargets[n.Key()]
	switch {
	case isNamed(renderer.Cluster, r.Nodes, n):
		return n.State.HadDroplet()
	case !r.Stale:
		return false
	case n.IsMissing():
		return isStoredTarget // its old droplet was deleted first
	case n.IsReplacedOnlyByName():
		return false
	case n.HasOrphanedReplacement(), needsReplacement(renderer, n, n.State.Droplets[0]):
		return true
	case r.includesLargerDisks && hasLargerDisk(renderer.Cluster, n):
		return true
	}
	newest := n.State.NewestDroplet()
	isNewerThanTarget := isStoredTarget && newest.Record.Generation > lastOldGeneration
	hasStarted := len(n.State.Droplets) > 1 || isNewerThanTarget
	return hasStarted && !newest.IsOff && !renderer.ComputeDrift(n, newest).IsStale()
}

// needsReplacement reports whether droplet is stale in more than its size, which a resize can change.
func needsReplacement(renderer *userdata.Renderer, n *state.Node, droplet *state.Droplet) bool {
	return len(lists.Without(renderer.ComputeDrift(n, droplet).Settings, userdata.SettingSize)) > 0
}

// hasLargerDisk reports whether the disk of the oldest droplet of n prevents a resize to its group's size.
func hasLargerDisk(cluster *state.Resolved, n *state.Node) bool {
	size, exists := cluster.Listings.Catalog.Sizes[strings.ToLower(n.GroupSpec.Size)]
	droplet := n.State.Droplets[0]
	return exists && n.HasStaleSize(droplet) && size.Disk < droplet.DiskSize
}

func (r Replace) checkTargets(d *draft) {
	if err := d.cluster.CheckKey(); err != nil {
		d.addError(err)
		return
	}
	d.checkUserData(d.cluster.Nodes, (*state.Node).Arrival, func(*state.Node) bool { return false })
	for _, n := range d.selectNamedNodes(r.Nodes) {
		if !n.State.HadDroplet() {
			d.addError(newNodeError(diag.NodeMissing, n, "%s has no droplet to replace", n.Name).
				WithHint("run %s", diag.SuggestUp))
		}
	}
}

// selectUpdates returns the nodes to replace, each after the groups that it needs.
func (r Replace) selectUpdates(d *draft) []*nodeUpdate {
	var selected []*nodeUpdate
	cluster := d.cluster
	// The stored rollout targets belong to this replace only if it covers every node that they have left unfinished.
	isResumed := !slices.ContainsFunc(cluster.Nodes, func(n *state.Node) bool {
		return n.IsPartiallyReplaced() && !r.isTarget(d.renderer, n)
	})
	replacements := map[*state.Node]*state.Droplet{}
	var becomingStale []*state.Node
	groups, _ := cluster.Spec.GroupsInDependencyOrder() // the spec has been validated
	for _, g := range groups {
		// A group that uses other groups' droplets is compared with the addresses that those will have.
		future := d.renderer
		if len(g.UsesDroplets) > 0 && len(replacements) > 0 {
			future = d.renderer.WithReplacements(replacements)
		}
		var updates []*nodeUpdate
		for _, n := range cluster.NodesByGroup[g.Name] {
			if !r.isTarget(future, n) {
				if future != d.renderer && becomesStale(d.renderer, future, n) {
					becomingStale = append(becomingStale, n)
				}
				continue
			}
			usesStoredTargets := isResumed || !isNamed(cluster, r.Nodes, n)
			_, isStoredTarget := cluster.RolloutTargets[n.Key()]
			if d.isExcludedByApproval(n, usesStoredTargets && isStoredTarget) {
				continue
			}
			u := d.newReplacement(future, n, usesStoredTargets)
			isFinished := !u.waitsForCreation() && len(u.deleteAfterReady) == 0 && !cluster.NeedsIPAssignment(n, nil)
			if isResumed || !isFinished { // otherwise another replace has finished the node
				updates = append(updates, u)
			}
		}
		d.sortUpdates(updates)
		for _, u := range updates {
			replacements[u.node] = u.droplet
		}
		selected = append(selected, updates...)
	}
	if len(becomingStale) > 0 {
		d.addResultNote(diag.NodeStale, "%s will be stale, and still use the addresses of the replaced droplets; "+
			"%s replaces them", lists.JoinTruncated(state.ListNames(becomingStale)), diag.SuggestReplaceStale)
	}
	if r.Stale {
		d.checkNoPartialReplaceRemains(listNodes(selected))
		d.noteSkippedOnlyCopies(listNodes(selected))
	}
	return selected
}

func becomesStale(current, future *userdata.Renderer, n *state.Node) bool {
	if n.IsMissing() {
		return false
	}
	return future.ComputeDrift(n, n.Droplet).IsStale() && !current.ComputeDrift(n, n.Droplet).IsStale()
}

// newReplacement returns the update of n. future has the addresses that apply when the update starts.
// With usesStoredTargets, a droplet that is newer than the node's stored rollout target counts as its replacement.
func (d *draft) newReplacement(future *userdata.Renderer, n *state.Node, usesStoredTargets bool) *nodeUpdate {
	u := newUpdate(n)
	u.isInRollout = true
	u.unverifiedKind = store.KindUnverified
	u.ipAssignment = selectCutoverAssignment(n)
	if n.IsMissing() {
		return u
	}
	droplets := n.State.Droplets
	newest := n.State.NewestDroplet()
	lastOldGeneration, isStoredTarget := d.cluster.RolloutTargets[n.Key()]
	isOrphan := n.HasOrphanedReplacement()
	isNewerThanTarget := usesStoredTargets && isStoredTarget && newest.Record.Generation > lastOldGeneration
	hasStarted := len(droplets) > 1 || isOrphan || isNewerThanTarget
	var old []*state.Droplet
	// A replacement is unusable if it is off, or was created from a spec that has changed since.
	if hasStarted && !newest.IsOff && !future.ComputeDrift(n, newest).IsStale() {
		u.droplet = newest
		old = droplets[:len(droplets)-1]
		u.reasonCode = api.ReasonResumed
		u.reason = "finishing an interrupted replace"
		if len(old) == 0 {
			u.reason = "already replaced, by an interrupted run"
		}
	} else {
		u.droplet = nil
		old = append([]*state.Droplet{n.Droplet}, lists.Without(droplets, n.Droplet)...)
		u.reasonCode, u.reason = d.explainReplacement(future, n)
	}
	for _, droplet := range old {
		isIdle := d.cluster.IsBlockedAtBoot(droplet) && !d.cluster.MayHaveVolume(droplet)
		if isOrphan || isIdle {
			u.abandoned = append(u.abandoned, droplet)
		} else {
			u.deleteAfterReady = append(u.deleteAfterReady, droplet)
		}
	}
	return u
}

func (d *draft) explainReplacement(future *userdata.Renderer, n *state.Node) (api.ReasonCode, string) {
	oldest := n.State.Droplets[0]
	if drift := d.renderer.ComputeDrift(n, oldest); drift.IsStale() {
		return api.ReasonStale, "stale: " + strings.Join(drift.Settings, ", ")
	}
	if future.ComputeDrift(n, oldest).IsStale() {
		return api.ReasonStaleDependency, "stale once the droplets that it uses are replaced"
	}
	return api.ReasonRequested, "requested"
}

// checkNoPartialReplaceRemains keeps a run from succeeding beside an interrupted replace,
// which may have left a node off.
func (d *draft) checkNoPartialReplaceRemains(targets []*state.Node) {
	names := state.ListNames(lists.Filter(d.cluster.Nodes, func(n *state.Node) bool {
		return len(n.State.Droplets) > 1 && !slices.Contains(targets, n)
	}))
	if len(names) > 0 {
		d.addError(diag.Errorf(diag.ReplaceUnfinished,
			"an earlier replace of %s was interrupted, and is finished only "+
				"if the nodes are named", lists.JoinTruncated(names)).
			WithHint("run %s to keep the old droplets, or %s for new droplets", diag.SuggestAbort,
				diag.SuggestReplace(names...)))
	}
}

// prepareRollout sets the order and the safeguards of the replacements among updates, which are one rollout.
func (r Replace) prepareRollout(d *draft, updates []*nodeUpdate) {
	r.allocateDropletQuota(d, updates)
	d.scheduleSurges(updates)
	for _, u := range lists.Filter(updates, (*nodeUpdate).isReplacement) {
		if len(u.node.GroupSpec.Volumes)+len(u.node.Volumes()) > 0 {
			u.stopped = u.deleteAfterReady
		}
		if len(u.deleteAfterReady) > 0 && u.node.GatesReplacement() {
			u.unverifiedKind = store.KindGated
		}
		advice := plan.AdviseNothing
		if r.NoRollback || len(u.deleteAfterReady) == 0 {
			advice = plan.AdviseLogs
		}
		u.readiness = d.newWaitReady(u, d.selectBootPolicy(u), advice)
	}
}

// checkRollout rejects unsafe updates. The nodes in repaired are put in service, or pruned, before the first update.
func (r Replace) checkRollout(d *draft, updates []*nodeUpdate, repaired []*state.Node) {
	replacements := lists.Filter(updates, (*nodeUpdate).isReplacement)
	createsDroplet := map[*state.Node]bool{}
	for _, u := range replacements {
		createsDroplet[u.node] = u.droplet == nil
	}
	d.checkUserData(listNodes(replacements), func(*state.Node) api.Arrival { return api.Replacing },
		func(n *state.Node) bool { return createsDroplet[n] })
	d.checkOnlyCopies(replacements)
	if !r.Unchecked {
		d.checkBootProbes(state.ListGroups(listNodes(updates)),
			diag.Sprintf("with %s, each old droplet is deleted whether or not the new droplet works",
				diag.SuggestUnchecked))
		d.checkQuorums(updates, repaired)
		d.addError(state.CheckNodes(listNodes(replacements), d.checkMountPaths))
	} else if len(updates) > 1 {
		d.addNote(diag.QuorumAtRisk, "with %s no node is waited for, so all may be starting at once",
			diag.SuggestUnchecked)
	}
}

// checkAddresses rejects user_data for targets that would be rendered with a missing address.
func (d *draft) checkAddresses(targets []*state.Node) {
	missing := d.listMissingDependencies(targets)
	incomplete := lists.Filter(d.cluster.Nodes, func(n *state.Node) bool {
		return n.NeedsIP() || slices.Contains(missing, n)
	})
	if len(incomplete) > 0 {
		d.addError(state.NewAddressMissingError(state.ListNames(incomplete)))
	}
}

// listMissingDependencies returns the other nodes that have no droplet, although targets use its addresses.
func (d *draft) listMissingDependencies(targets []*state.Node) []*state.Node {
	isUsed := map[string]bool{}
	for _, g := range state.ListGroups(targets) {
		for _, name := range g.UsesDroplets {
			isUsed[name] = true
		}
	}
	return lists.Filter(d.cluster.Nodes, func(n *state.Node) bool {
		return isUsed[n.Group] && !n.IsCreated() && !slices.Contains(targets, n)
	})
}
