package executor

import (
	"context"
	"errors"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// runHook gives hook the nodes of the spec that are running.
func (t *task) runHook(ctx context.Context, hook userdata.Hook, n *state.Node) error {
	return t.newHealthChecker(plan.ProbePolicy{}).RunHook(ctx, hook, n, userdata.BuildRunningCluster(t.Cluster()))
}

func (t *task) runLeave(ctx context.Context, action plan.RunLeave) error {
	t.enterStage(api.StageLeaving, "")
	n := t.getNode(action.NodeRef)
	switch err := t.runHook(ctx, n.GroupSpec.Leave, n); {
	case err == nil:
	case errors.Is(err, api.ErrNotProbed):
		t.addNote(diag.LeaveSkipped, "the leave of group %s was %s", n.Group, err)
	case !action.IgnoresFailure || ctx.Err() != nil:
		return diag.Errorf(diag.LeaveFailed, "%w", err).
			WithHint("the node is kept; %s removes it regardless", diag.SuggestUnchecked)
	default:
		t.addNote(diag.LeaveFailed, "%s is removed although its leave failed: %s", n.Name, err.Error())
	}
	return nil
}

func (t *task) runDrain(ctx context.Context, action plan.RunDrain) error {
	t.enterStage(api.StageDraining, "")
	n := *t.getNode(action.NodeRef)
	n.IP = t.getNodeIP(&n)
	switch err := t.runHook(ctx, n.GroupSpec.Drain, &n); {
	case err == nil:
	case errors.Is(err, api.ErrNotProbed):
		t.addNote(diag.DrainSkipped, "the drain of group %s was %s", n.Group, err)
	case !action.IgnoresFailure || ctx.Err() != nil:
		return diag.Errorf(diag.DrainFailed, "%w", err).
			WithHint("the node keeps its running droplet; %s updates it regardless", diag.SuggestUnchecked)
	default:
		t.addNote(diag.DrainFailed, "%s is updated although its drain failed: %s", n.Name, err.Error())
	}
	return nil
}
