package executor

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/probe"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// reprobeInterval keeps repeated single attempts under the limit on SSH logins.
const reprobeInterval = 7 * time.Second

func (t *task) newHealthChecker(policy plan.ProbePolicy) probe.HealthChecker {
	return probe.HealthChecker{
		Client: t.config.Probes, Renderer: t.renderer, UserKeys: t.config.UserKeys, Policy: policy,
		Recorder: &t.recorder,
		GetView: func(g *api.Group) (userdata.View, bool) {
			complete, err := t.getCompleteView(g)
			return complete.view.View(), err == nil
		},
	}
}

func (t *task) waitReady(ctx context.Context, action plan.WaitReady) error {
	if action.Timeout > 0 {
		timeout := t.client.Scale(action.Timeout)
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, diag.TimeoutError(timeout))
		defer cancel()
	}
	err := t.newHealthChecker(action.Probes).WaitUntilReady(ctx, probe.ReadinessWait{
		Node: t.getNode(action.NodeRef), Droplet: t.getDroplet(action.DropletRef),
		Boot: action.Boot, MayReachOldDroplet: action.MayReachOldDroplet,
		OnProgress: func(detail string) { t.enterStage(api.StageProbing, "%s", detail) },
	})
	if err == nil {
		return nil
	}
	if action.Advice == plan.AdviseFinish {
		return diag.Errorf(diag.ProbeFailed, "old droplet %d is not ready, so the new droplet is kept: %w",
			t.getDroplet(action.DropletRef).ID, err).
			WithHint("%s finishes the replace; %s with %s restores the old droplet regardless",
				diag.SuggestReplace(action.Name), diag.SuggestAbort, diag.SuggestUnchecked)
	}
	return diag.Errorf(diag.ProbeFailed, "%w", err).WithHints(t.listProbeHints(action, err)...)
}

func (t *task) listProbeHints(action plan.WaitReady, probeErr error) []diag.Message {
	if action.Advice == plan.AdviseNothing || state.IsProbeUnavailable(probeErr) {
		return nil
	}
	hints := []diag.Message{diag.Sprintf("%s shows the output of its user_data", diag.SuggestLogs(action.Name))}
	if action.Advice != plan.AdviseRecreate {
		return hints
	}
	hasBootFailed := errors.Is(probeErr, probe.ErrBootFailed)
	isStale := action.ID != 0 &&
		t.renderer.ComputeDrift(t.getNode(action.NodeRef), t.getDroplet(action.DropletRef)).IsStale()
	if !hasBootFailed && !isStale {
		return hints
	}
	remedy := diag.Sprintf("run %s", diag.SuggestReplace(action.Name))
	if cluster := t.Cluster(); canReset(cluster, probeErr) {
		reset := diag.SuggestDownKeepIPs
		if len(cluster.Volumes) > 0 {
			reset = diag.SuggestDownKeepOnlyIPs
		}
		remedy = diag.Sprintf("%s and %s recreate the cluster; if it has data, %s", reset, diag.SuggestUp, remedy)
	}
	hints = append(hints, diag.Sprintf("a droplet runs its user_data only once: after fixing that, %s", remedy))
	if hasBootFailed && action.Boot != plan.BootIgnored {
		hints = append(hints,
			diag.Sprintf("if you repair the node manually, %s with %s accepts it",
				diag.SuggestUp, diag.SuggestUnchecked))
	}
	return hints
}

// canReset reports whether a hint may offer to recreate the cluster: none of its droplets has ever been
// verified, and it has volumes only if they belong to initial members and probeErr is a failed boot.
func canReset(cluster *state.Resolved, probeErr error) bool {
	for _, d := range cluster.Droplets {
		if d.UnverifiedTag == "" || d.Arrival() != api.Founding {
			return false
		}
	}
	for key := range cluster.Volumes {
		n := cluster.NodesByKey[key]
		if !errors.Is(probeErr, probe.ErrBootFailed) || n == nil || n.Arrival() != api.Founding {
			return false
		}
	}
	return true
}

func (t *task) checkQuorum(ctx context.Context, action plan.CheckQuorum) error {
	checker := t.newHealthChecker(action.Probes)
	deadline := time.Now().Add(t.client.Scale(action.Timeout))
	for {
		cluster := t.Cluster()
		members := cluster.ListQuorumMembers(t.getNode(action.NodeRef).Group)
		results := checker.ProbeAll(ctx, cluster, state.ListReachableDroplets(members...))
		var quorumErr error
		if n := cluster.GetNode(action.Key); n != nil { // a removed node's droplet may have been deleted meanwhile
			quorumErr = n.CheckQuorum(action.DisruptedIDs, members, results)
		}
		if ctx.Err() != nil || quorumErr == nil || time.Now().After(deadline) {
			return cmp.Or(context.Cause(ctx), quorumErr)
		}
		t.enterStage(api.StageWaiting, "for the rest of its group to be ready")
		if err := t.client.Wait(ctx, reprobeInterval); err != nil {
			return doapi.WrapRetryError(err, quorumErr)
		}
	}
}

func (t *task) probeDroplets(ctx context.Context, action plan.ProbeDroplets) error {
	results := t.newHealthChecker(action.Probes).ProbeAll(ctx, t.planned, lists.Map(action.Droplets, t.getDroplet))
	var failures state.NodeErrors
	for _, ref := range action.Droplets {
		failures.Add(t.getNode(ref.NodeRef).Node, results[ref.ID])
	}
	for _, failure := range diag.Split(failures.Err()) {
		t.addNote(diag.NodeNotReady, "not ready: %s", diag.Flatten(failure))
	}
	return context.Cause(ctx)
}

func (t *task) reportRestoredNode(ctx context.Context, action plan.ReportRestoredNode) {
	note := api.NewNote(diag.RolledBack, "%s; once the cause is fixed, %s continues",
		t.describeRestoredNode(ctx, action), action.Resume)
	note.Node = action.Name
	t.recorder.AddNote(note)
}

func (t *task) describeRestoredNode(ctx context.Context, action plan.ReportRestoredNode) diag.Message {
	restored := t.Cluster().Droplets[t.getDroplet(action.DropletRef).ID] // which may have been powered on
	if restored == nil {
		return diag.Sprintf("%s has no old droplet to restore", action.Name)
	}
	description := diag.Sprintf("%s is on its old droplet, %d", action.Name, restored.ID)
	checker := t.newHealthChecker(action.Probes)
	deadline := time.Now().Add(t.client.Scale(action.Timeout))
	err := checker.ProbeOnce(ctx, t.getNode(action.NodeRef), restored)
	for err != nil && !time.Now().After(deadline) && t.client.Wait(ctx, reprobeInterval) == nil {
		err = checker.ProbeOnce(ctx, t.getNode(action.NodeRef), restored)
	}
	switch {
	case err == nil:
		return description
	case action.OldestID != restored.ID:
		return diag.Sprintf("%s, but that is not ready (%s); %s returns it to droplet %d",
			description, err.Error(), diag.SuggestAbort, action.OldestID)
	}
	// As in etcd, the new droplet may have replaced it as a member.
	return diag.Sprintf("%s, but that is not ready (%s) and may no longer be a member, so replace this node again",
		description, err.Error())
}
