package executor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/cache"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/lock"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

const (
	// resizeRejectionTimeout is how long a 422 is retried while the droplet has no action in progress.
	resizeRejectionTimeout = 15 * time.Second
	// powerOnTimeout limits the attempt to power a droplet on after a failure, besides the resize's own time.
	powerOnTimeout = 10 * time.Minute
)

// resizeDroplet treats a 422 as final unless an action in progress explains it, since the node is off meanwhile.
func (t *task) resizeDroplet(ctx context.Context, action plan.ResizeDroplet) error {
	t.enterStage(api.StageResizing, "to %s", action.Size)
	deadline := time.Now().Add(t.client.Scale(resizeRejectionTimeout))
	isInProgress := func(a godo.Action) bool { return a.Status == godo.ActionInProgress }
	sendRequest := func() error {
		const resizesDisk = false
		sendErr := discardAction(t.client.DropletActions.Resize(ctx, action.ID, action.Size, resizesDisk))
		if !doapi.HasStatus(sendErr, http.StatusUnprocessableEntity) {
			return sendErr
		}
		actions, err := t.listActions(ctx, action.ID)
		switch {
		case err != nil:
			return err
		case slices.ContainsFunc(actions, isInProgress):
			deadline = time.Now().Add(t.client.Scale(resizeRejectionTimeout))
			return cache.ErrDeferred
		case time.Now().After(deadline):
			// sendErr is not wrapped, since a 422 would be retried.
			return diag.Errorf(diag.ResizeRejected, "the size is rejected: %s", sendErr.Error()).
				WithHint("choose another size, or restore the previous size; then run %s", diag.SuggestResizeStale)
		}
		return sendErr
	}
	hasSize := func(d godo.Droplet) bool { return d.SizeSlug == action.Size }
	err := doapi.WrapError("resize the droplet", t.runDropletAction(ctx, action.ID, hasSize, sendRequest))
	return t.powerOnAfterFailure(ctx, action.ID, err)
}

// powerOnAfterFailure powers the droplet on if failure is not nil, even if ctx has ended, and returns failure.
func (t *task) powerOnAfterFailure(ctx context.Context, id int, failure error) error {
	if failure == nil || errors.Is(context.Cause(ctx), lock.ErrLost) {
		return failure
	}
	timeout := powerOnTimeout + time.Duration(t.cache.Droplets.Get(id).Disk)*plan.ResizeTimeoutPerGB
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), t.client.Scale(timeout))
	defer cancel()
	t.config.OnEvent(api.Event{Detail: fmt.Sprintf("making sure that droplet %d of %s is powered on", id, t.node)})
	for {
		isRunning, err := t.tryPowerOn(ctx, id)
		if isRunning {
			return failure
		}
		if err == nil || errors.Is(err, doapi.ErrIndeterminate) ||
			doapi.HasStatus(err, http.StatusUnprocessableEntity) {
			err = t.client.Wait(ctx, 3*time.Second)
		}
		if err != nil {
			return errors.Join(failure, doapi.WrapError(fmt.Sprint("power on droplet ", id), err))
		}
	}
}

// tryPowerOn reads the droplet itself, since the cache's polls end when the run is interrupted.
func (t *task) tryPowerOn(ctx context.Context, id int) (isRunning bool, err error) {
	d, err := doapi.Unwrap(t.client.Droplets.Get(ctx, id))
	if err != nil {
		return false, err
	}
	t.cache.Droplets.Update(id, func(cached *godo.Droplet) { *cached = d })
	switch {
	case d.Locked:
		return false, nil
	case isOff(d):
		return false, discardAction(t.client.DropletActions.PowerOn(ctx, id))
	}
	timeLeft, err := t.getShutdownTimeLeft(ctx, id)
	return err == nil && timeLeft == 0, err
}

func (t *task) setBackups(ctx context.Context, action plan.SetBackups) error {
	sendAction := t.client.DropletActions.DisableBackups
	if action.IsEnabled {
		if err := t.addFlagTag(ctx, action.ID, store.KindBackups); err != nil {
			return err
		}
		sendAction = t.client.DropletActions.EnableBackups
	}
	isDone := func(d godo.Droplet) bool { return state.HasBackups(d) == action.IsEnabled }
	err := t.runDropletAction(ctx, action.ID, isDone, func() error { return discardAction(sendAction(ctx, action.ID)) })
	return doapi.WrapError("change backups", err)
}

func (t *task) moveToProject(ctx context.Context, action plan.MoveToProject) error {
	var urns []any // godo's signature
	for _, ref := range action.Droplets {
		urns = append(urns, godo.Droplet{ID: t.getDroplet(ref).ID}.URN())
	}
	sendRequest := func() error {
		// The response has status 200 whatever the result for each droplet.
		results, _, err := t.client.Projects.AssignResources(ctx, action.ProjectID, urns...)
		for _, result := range results {
			if result.Status == "not_found" || result.Status == "service_down" {
				return fmt.Errorf("%s is %w: %s", result.URN, doapi.ErrRetryable, result.Status)
			}
		}
		return err
	}
	return doapi.WrapError("move droplets to project "+action.ProjectName, t.client.Retry(ctx, sendRequest))
}
