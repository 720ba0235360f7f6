package executor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/cache"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// shutdownTimeout is twice the time that systemd gives a service to stop. It starts when the API accepts a shutdown.
const shutdownTimeout = 3 * time.Minute

func isOff(d godo.Droplet) bool { return d.Status == "off" }

func isActive(d godo.Droplet) bool { return d.Status == "active" }

// discardAction returns the error of a godo call. The status of an action object is never read.
func discardAction(_ *godo.Action, _ *godo.Response, err error) error { return err }

// runDropletAction calls send, repeatedly if necessary, until isDone returns true or the droplet is deleted.
func (t *task) runDropletAction(ctx context.Context, id int, isDone func(godo.Droplet) bool, send func() error) error {
	return t.cache.Droplets.ApplyUntil(ctx, id, cache.Action[godo.Droplet]{
		Interval: t.cache.NewInterval(time.Second),
		IsDone: func(d godo.Droplet, _ bool) bool {
			if state.IsDeleted(d) {
				return true
			}
			return isDone(d) && !d.Locked
		},
		Send: func(d godo.Droplet) error {
			err := cache.ErrDeferred
			if !d.Locked && d.Status != "new" {
				err = send()
			}
			if doapi.HasStatus(err, http.StatusNotFound) || d.Status == "new" {
				t.removeIfDeleted(ctx, id)
			}
			return err
		},
	})
}

// removeIfDeleted reads the droplet itself, since a filtered listing never shows a deletion.
func (t *task) removeIfDeleted(ctx context.Context, id int) {
	if _, _, err := t.client.Droplets.Get(ctx, id); doapi.HasStatus(err, http.StatusNotFound) {
		t.cache.Droplets.Remove(id)
	}
}

func (t *task) stopDroplet(ctx context.Context, action plan.StopDroplet) error {
	if action.CreationTimeout > 0 {
		hasBooted := func(listing map[int]godo.Droplet) bool { return listing[action.ID].Status != "new" }
		interval := t.cache.NewInterval(2 * time.Second)
		if ok, err := t.cache.Droplets.WaitUntil(ctx, interval, action.CreationTimeout, hasBooted); !ok {
			return err
		}
	}
	if !action.IsTemporary {
		return t.powerOff(ctx, action.ID)
	}
	err := t.addFlagTag(ctx, action.ID, store.KindResizing)
	if err == nil {
		err = t.powerOff(ctx, action.ID)
	}
	return t.powerOnAfterFailure(ctx, action.ID, err)
}

// powerOff shuts the droplet down, and cuts its power if it is still running after shutdownTimeout.
func (t *task) powerOff(ctx context.Context, id int) error {
	if err := t.cache.Droplets.Refresh(ctx, t.cache.NewInterval(time.Second)); err != nil {
		return err
	}
	t.recorder.InvalidateResult(id)
	d := t.cache.Droplets.Get(id)
	if !isOff(d) {
		t.enterStage(api.StageStopping, "droplet %d", id)
	}
	// A droplet that is blocked at boot has written nothing, and does not handle a shutdown.
	isBlocked := t.planned.IsBlockedAtBoot(t.planned.Droplets[id]) && len(d.VolumeIDs) == 0
	if !isBlocked {
		if err := t.shutDown(ctx, id); err != nil {
			return doapi.WrapError(fmt.Sprint("shut down droplet ", id), err)
		}
		if d := t.cache.Droplets.Get(id); isOff(d) || state.IsDeleted(d) {
			return nil
		}
		t.addNote(diag.PowerCut, "droplet %d did not shut down, so its power was cut", id)
	}
	err := t.runDropletAction(ctx, id, isOff, func() error {
		return discardAction(t.client.DropletActions.PowerOff(ctx, id))
	})
	return doapi.WrapError(fmt.Sprint("power off droplet ", id), err)
}

// shutDown returns nil once the droplet is off, or has ignored an accepted shutdown for shutdownTimeout.
func (t *task) shutDown(ctx context.Context, id int) error {
	var acceptedAt time.Time
	isFinished := func(d godo.Droplet) bool {
		hasTimedOut := !acceptedAt.IsZero() && time.Since(acceptedAt) >= t.client.Scale(shutdownTimeout)
		return isOff(d) || hasTimedOut
	}
	sendRequest := func() error {
		err := discardAction(t.client.DropletActions.Shutdown(ctx, id))
		if err == nil && acceptedAt.IsZero() {
			acceptedAt = time.Now()
		}
		return err
	}
	for {
		err := t.runDropletAction(ctx, id, isFinished, sendRequest)
		if !errors.Is(err, doapi.ErrIndeterminate) && !errors.Is(err, cache.ErrNoEffect) {
			return err
		}
	}
}

// listActions returns the droplet's actions, oldest first. A deleted droplet has none.
func (t *task) listActions(ctx context.Context, id int) ([]godo.Action, error) {
	listPage := func(ctx context.Context, page *godo.ListOptions) ([]godo.Action, *godo.Response, error) {
		return t.client.Droplets.Actions(ctx, id, page)
	}
	actions, err := doapi.ListAll(ctx, listPage, func(action godo.Action) int { return action.ID })
	if doapi.HasStatus(err, http.StatusNotFound) {
		return nil, nil
	}
	return lists.SortedValues(actions), err
}

// getShutdownTimeLeft returns for how long an accepted shutdown may still turn the droplet off.
func (t *task) getShutdownTimeLeft(ctx context.Context, id int) (time.Duration, error) {
	actions, err := t.listActions(ctx, id)
	var timeLeft time.Duration
	for _, action := range actions {
		switch {
		case action.Type == "power_on" || action.Type == "resize":
			timeLeft = 0
		case action.Type == "shutdown" && action.StartedAt != nil:
			timeLeft = t.client.Scale(shutdownTimeout) - t.client.Now().Sub(action.StartedAt.Time)
		}
	}
	return max(timeLeft, 0), err
}

// waitForShutdown lets an earlier shutdown finish, which would otherwise turn the droplet off after its start.
func (t *task) waitForShutdown(ctx context.Context, id int) error {
	timeLeft, err := t.getShutdownTimeLeft(ctx, id)
	deadline := time.Now().Add(timeLeft)
	for err == nil && time.Now().Before(deadline) {
		if d := t.cache.Droplets.Get(id); isOff(d) || state.IsDeleted(d) {
			break
		}
		err = t.cache.Droplets.Refresh(ctx, t.cache.NewInterval(2*time.Second))
	}
	return err
}

func (t *task) startDroplet(ctx context.Context, action plan.StartDroplet) (err error) {
	id := t.getDroplet(action.DropletRef).ID
	if action.WaitsForShutdown {
		err = t.waitForShutdown(ctx, id)
	}
	if err == nil {
		err = t.powerOn(ctx, id)
	}
	if action.PersistsAfterFailure {
		return t.powerOnAfterFailure(ctx, id, err)
	}
	return err
}

func (t *task) powerOn(ctx context.Context, id int) error {
	if err := t.cache.Droplets.Refresh(ctx, cache.NoInterval); err != nil {
		return err
	}
	if !isActive(t.cache.Droplets.Get(id)) {
		t.enterStage(api.StageStarting, "droplet %d", id)
	}
	err := t.runDropletAction(ctx, id, isActive, func() error {
		return discardAction(t.client.DropletActions.PowerOn(ctx, id))
	})
	return doapi.WrapError(fmt.Sprint("power on droplet ", id), err)
}
