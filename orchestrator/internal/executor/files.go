package executor

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/parallel"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/probe"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// tagBatchSize is the number of nodes that get their new files tags at once, ahead of their updates.
const tagBatchSize = 10

// A fileRollout is a [plan.UpdateFiles] in progress. It selects the order of the nodes.
type fileRollout struct {
	*task
	action  plan.UpdateFiles
	checker probe.HealthChecker
	pending []*fileUpdate
	// tagDeletions overlap with the next node's update.
	tagDeletions errgroup.Group
}

func (t *task) updateFiles(ctx context.Context, action plan.UpdateFiles) error {
	if t.node != "" {
		t.enterStage(api.StageWaiting, "for the files of group %s", action.Group)
	}
	r := &fileRollout{task: t, action: action, checker: t.newHealthChecker(action.Probes)}
	if err := r.renderUpdates(); err != nil || len(r.pending) == 0 {
		return err
	}
	err := r.runUpdates(ctx)
	for _, u := range r.pending {
		if u.isTagged && ctx.Err() == nil {
			r.tagDeletions.Go(func() error { return u.removeNewTag(ctx) })
		}
	}
	return errors.Join(err, r.tagDeletions.Wait())
}

// renderUpdates sets r.pending to the droplets whose files differ, now that every address exists.
func (r *fileRollout) renderUpdates() error {
	cluster := r.Cluster()
	replacements := map[*state.Node]*state.Droplet{}
	for _, ref := range r.action.Replacements {
		replacements[cluster.GetNode(ref.Key)] = r.getDroplet(ref)
	}
	renderer := r.renderer.WithCluster(cluster).WithReplacements(replacements)
	complete, err := renderer.Views.ForGroup(r.action.Group).RequireComplete()
	if err != nil {
		return err
	}
	view := complete.View()
	r.checker.GetView = func(*api.Group) (userdata.View, bool) { return view, true }
	for _, ref := range r.action.Droplets {
		n := cluster.GetNode(ref.Key)
		d := cluster.Droplets[r.getDroplet(ref).ID]
		if d == nil {
			continue // an earlier step has replaced it
		}
		files, err := renderer.EvaluateFiles(n, view.NewSelf(n, d.Arrival()), view)
		if err != nil {
			return newNodeError(n, err)
		}
		if digest := userdata.NewFilesDigest(files); !renderer.HasOnlyFiles(d, digest) {
			tag := cluster.Name.FilesTag(d.Record, renderer.ComputeFilesInput(digest))
			r.pending = append(r.pending, &fileUpdate{rollout: r, node: n, droplet: d, files: files, tag: tag})
		}
	}
	return nil
}

func newNodeError(n *state.Node, err error) error {
	var errs state.NodeErrors
	errs.Add(n.Node, err)
	return errs.Err()
}

func (r *fileRollout) runUpdates(ctx context.Context) error {
	health, err := r.inspectNodes(ctx)
	if err != nil {
		return err
	}
	for {
		if err := r.runNextUpdate(ctx, health); err != nil || len(r.pending) == 0 {
			return err
		}
		health = r.probeGroup(ctx)
	}
}

// runNextUpdate only waits for the next node if that was unreachable, since its health must then be probed again.
func (r *fileRollout) runNextUpdate(ctx context.Context, health groupHealth) error {
	next, err := r.waitForNext(ctx, health)
	if err != nil {
		return err
	}
	if !next.isReachable {
		return next.runStage(ctx, api.StageWaiting, "for SSH and for cloud-init", next.waitUntilReachable)
	}
	if next == r.pending[0] && !next.isTagged {
		if err := r.tagNextDroplets(ctx); err != nil {
			return err
		}
	}
	r.pending = lists.Without(r.pending, next)
	return next.runStage(ctx, api.StageUpdating, "its files", next.deliverFiles)
}

// inspectNodes finds which nodes are reachable, and which are ready. Unreachable nodes are updated last.
func (r *fileRollout) inspectNodes(ctx context.Context) (groupHealth, error) {
	_ = parallel.Each(r.pending, func(u *fileUpdate) error { // waitUntilReachable reports a failure
		u.isReachable = u.runOperation(ctx, cloudinit.FilesCheck) == nil
		return nil
	})
	isReachable := func(u *fileUpdate) bool { return u.isReachable }
	reachable := lists.Filter(r.pending, isReachable)
	r.pending = slices.Concat(reachable, slices.DeleteFunc(r.pending, isReachable))

	var health groupHealth
	probeGroup := func() error {
		health = r.probeGroup(ctx)
		return nil
	}
	err := parallel.Do(probeGroup, func() error { return r.tagNextDroplets(ctx) })
	for _, u := range r.pending {
		u.wasReady = health.mayBeReady(u)
	}
	return health, err
}

// tagNextDroplets saves each of the next updates two round trips.
func (r *fileRollout) tagNextDroplets(ctx context.Context) error {
	untagged := lists.Filter(r.pending, func(u *fileUpdate) bool { return u.isReachable && !u.isTagged })
	return parallel.Each(untagged[:min(len(untagged), tagBatchSize)], func(u *fileUpdate) error {
		return u.addTags(ctx)
	})
}

// A groupHealth has the probe results of a group's nodes.
type groupHealth struct {
	cluster *state.Resolved
	results state.ProbeResults
}

func (h groupHealth) mayBeReady(u *fileUpdate) bool {
	return h.cluster.GetNode(u.node.Key()).DisruptsReadyDroplet([]int{u.droplet.ID}, h.results)
}

func (r *fileRollout) probeGroup(ctx context.Context) groupHealth {
	cluster := r.Cluster()
	isPending := func(n *state.Node) bool {
		return slices.ContainsFunc(r.pending, func(u *fileUpdate) bool { return u.node.Key() == n.Key() })
	}
	nodes := lists.Filter(cluster.NodesByGroup[r.action.Group], func(n *state.Node) bool {
		return !r.isExempt(n) || isPending(n)
	})
	return groupHealth{cluster, r.checker.ProbeAll(ctx, cluster, state.ListReachableDroplets(nodes...))}
}

func (r *fileRollout) isExempt(n *state.Node) bool {
	return slices.ContainsFunc(r.action.Exempt, func(ref plan.NodeRef) bool { return ref.Key == n.Key() })
}

// waitForNext returns a node that has not been ready since the step started, or else one that its group can lose.
func (r *fileRollout) waitForNext(ctx context.Context, health groupHealth) (*fileUpdate, error) {
	deadline := time.Now().Add(r.client.Scale(r.action.Timeout))
	for {
		next, quorumErr := r.selectNext(health)
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case quorumErr == nil:
			return next, nil
		}
		nodeTask := r.newTask(next.node.Name)
		nodeTask.enterStage(api.StageWaiting, "for the rest of its group to be ready")
		if time.Now().After(deadline) {
			return nil, newNodeError(next.node, nodeTask.reportFailure(quorumErr))
		}
		if err := r.client.Wait(ctx, reprobeInterval); err != nil {
			return nil, newNodeError(next.node, nodeTask.reportFailure(doapi.WrapRetryError(err, quorumErr)))
		}
		health = r.probeGroup(ctx)
	}
}

func (r *fileRollout) selectNext(health groupHealth) (*fileUpdate, error) {
	next := r.pending[0]
	if r.action.Probes.Mode == plan.ProbeNone {
		return next, nil
	}
	for _, u := range r.pending {
		u.wasReady = u.wasReady || health.mayBeReady(u)
	}
	needsRepair := func(u *fileUpdate) bool { return u.isReachable && !u.wasReady }
	if index := slices.IndexFunc(r.pending, needsRepair); index >= 0 {
		return r.pending[index], nil
	}
	if !next.isReachable {
		return next, nil
	}
	// A node that has been ready may only be recovering from the previous update, so it still counts as ready.
	results := maps.Clone(health.results)
	delete(results, next.droplet.ID)
	members := slices.DeleteFunc(slices.Clone(health.cluster.NodesByGroup[r.action.Group]), r.isExempt)
	return next, health.cluster.GetNode(next.node.Key()).CheckQuorum([]int{next.droplet.ID}, members, results)
}

// noteSimulation reports an operation that the prober has skipped.
func (r *fileRollout) noteSimulation(err error) {
	r.addNote(diag.FilesSimulated, "the update of the files of group %s was recorded, and %s", r.action.Group, err)
}
