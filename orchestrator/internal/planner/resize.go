package planner

import (
	"slices"
	"strings"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// Resize gives droplets their group's size in place, one node at a time and under the quorum rule.
type Resize struct {
	Nodes            []string // or groups
	Stale, Unchecked bool
}

// Traits implements [Planner].
func (Resize) Traits() Traits { return Traits{Name: "resize"} }

// RequestCatalog implements [Planner].
func (r Resize) RequestCatalog(cluster *state.Resolved) state.CatalogRequest {
	return requestTemplateCatalog(state.ListGroups(r.listTargets(cluster)))
}

// RequestProbes implements [Planner].
func (r Resize) RequestProbes(renderer *userdata.Renderer) ProbeRequest {
	if r.Unchecked {
		return ProbeRequest{}
	}
	groups := lists.Map(r.listTargets(renderer.Cluster), func(n *state.Node) string { return n.Group })
	return requestQuorumProbes(renderer.Cluster, plan.ProbeReadyOrBoot, groups)
}

// listTargets includes each node that an earlier resize may have left off.
func (r Resize) listTargets(cluster *state.Resolved) []*state.Node {
	return lists.Filter(cluster.Nodes, func(n *state.Node) bool {
		if !n.IsCreated() {
			return false
		}
		isStale := r.Stale && n.HasStaleSize(n.Droplet)
		isSelected := isStale || isNamed(cluster, r.Nodes, n)
		isRequested := isSelected && needsResize(n)
		return n.Droplet.IsResizing || isRequested
	})
}

func needsResize(n *state.Node) bool { return !strings.EqualFold(n.Droplet.Size, n.GroupSpec.Size) }

func (r Resize) addSteps(d *draft) {
	if r.Unchecked {
		d.probes.Mode = plan.ProbeNone
	}
	targets := r.listTargets(d.cluster)
	r.checkNames(d, targets)
	for _, n := range targets {
		d.checkResizable(n)
		d.updates = append(d.updates, d.newResize(n))
	}
	d.sortUpdates(d.updates)
	if !r.Unchecked && len(targets) > 0 {
		d.addError(d.cluster.CheckKey()) // a probe may need it
		d.checkProbes()
		d.checkBootProbes(state.ListGroups(targets), diag.Sprintf("%s skips this check", diag.SuggestUnchecked))
		d.checkQuorums(d.updates, nil)
	}

	d.planPendingDeletes(d.mayBeDeletedByRollout)
	d.steps.Join()
	d.planIPUnassignments()
	d.progress.TotalCount = len(d.updates)
	d.planRollout(d.updates, 0)
	d.planNodeCheck()
}

// planNodeResize resizes the droplet of one node, or only powers it on after an interrupted resize.
func (d *draft) planNodeResize(r *rollout, u *nodeUpdate) {
	id := u.droplet.ID
	steps := r.newSequence(u)
	r.beginUpdate(steps, u, d.estimateRequestCount(u))
	d.planSharedIPEviction(steps, u, "first")
	if needsResize(u.node) {
		d.planQuorumCheck(steps, u, "")
		d.planDrain(steps, u)
		d.planSharedIPEviction(steps, u, "before_stop")
		steps.Add(plan.StopDroplet{ID: id, IsTemporary: true}, u.change)
		steps.Add(plan.ResizeDroplet{ID: id, Size: d.findSize(u.node.GroupSpec).Slug}, u.change)
	}
	start := newStart(u)
	start.PersistsAfterFailure = true
	steps.Add(start, u.change)
	if u.readiness != nil {
		steps.Add(*u.readiness)
	}
	r.endCutover(steps, u)

	untag := store.TagChange{DropletID: id, Tag: d.cluster.Name.FlagTag(store.KindResizing), IsRemoval: true}
	steps.AddParallel(plan.UpdateDropletTags{Label: u.node.Name, Changes: []store.TagChange{untag}}, u.change)
	d.planSharedIPRecovery(steps, u, "last")
	r.endUpdate(steps, u)
}

func (r Resize) checkNames(d *draft, targets []*state.Node) {
	for _, n := range d.selectNamedNodes(r.Nodes) {
		switch {
		case !n.IsCreated():
			d.addError(newNodeError(diag.NodeMissing, n, "%s has no droplet to resize", n.Name).
				WithHint("run %s", diag.SuggestUp))
		case !slices.Contains(targets, n):
			d.addResultNote(diag.NodeUnchanged, "%s has size %s already; to change that, edit the group's size",
				n.Name, n.Droplet.Size)
		}
	}
}

func (d *draft) checkResizable(n *state.Node) {
	if len(n.State.Droplets) > 1 {
		d.addError(newNodeError(diag.ReplaceUnfinished, n, "%s has an unfinished replace", n.Name).
			WithHints(suggestFinishOrAbort(n)))
	} else if n.LacksIP() || n.LacksVolume(n.Droplet) {
		d.addError(newNodeError(diag.NodeIncomplete, n, "%s does not have its IP or its volume", n.Name).
			WithHint("run %s first", diag.SuggestUp))
	}
}

func (d *draft) newResize(n *state.Node) *nodeUpdate {
	u := newUpdate(n)
	u.isInRollout = true
	u.powersOn = true
	u.readiness = d.newWaitReady(u, plan.BootIgnored, plan.AdviseLogs)
	u.change = newChange(api.OpResize, api.ReasonResumed, n.Name, 0, "finishing an interrupted resize")
	if needsResize(n) {
		u.stopped = []*state.Droplet{n.Droplet}
		u.change = d.describeResize(n)
		d.extraTimeout += time.Duration(n.Droplet.DiskSize) * plan.ResizeTimeoutPerGB
	}
	if n.SharesIP() {
		u.ipAssignment = assignOnEviction
	}
	d.describeIPAssignment(u)
	return u
}

// describeResize also rejects a size that the droplet of n cannot have.
func (d *draft) describeResize(n *state.Node) *api.Change {
	droplet := n.Droplet
	size := d.findSize(n.GroupSpec)
	if err := d.checkSize(getPlacement(n)); err != nil {
		d.addError(&api.GroupError{Group: n.Group, Err: err})
	} else if size.Disk < droplet.DiskSize {
		d.addError(newNodeError(diag.DiskTooLarge, n, "%s has a disk of %d GB, and size %s has %d",
			n.Name, droplet.DiskSize, size.Slug, size.Disk).
			WithHint("a disk cannot shrink; %s gives the node a new disk", diag.SuggestReplace(n.Name)))
	}
	cost := size.PriceMonthly
	if droplet.HasOwnedBackups {
		cost = state.AddBackupCost(cost)
	}
	change := newChange(api.OpResize, api.ReasonStale, n.Name, cost-droplet.MonthlyCost,
		"it is off meanwhile, and keeps its disk")
	return addDifference(change, userdata.SettingSize, droplet.Size, strings.ToLower(n.GroupSpec.Size))
}
