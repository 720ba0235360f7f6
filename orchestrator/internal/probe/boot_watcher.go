package probe

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// firstResponseTimeout is how long a droplet may refuse connections before an optional boot probe is unavailable.
const firstResponseTimeout = 3 * time.Minute

var errNoResponse = errors.New("no response over SSH within 3 minutes")

// A bootWatcher runs the boot probe of one droplet in the background. Until finish is called it logs
// in only when triggered, since its logins and the ready probe's together would exceed ufw's limit.
type bootWatcher struct {
	checker HealthChecker
	wait    ReadinessWait

	triggers  chan struct{}
	finishing chan struct{} // closed by finish
	done      chan struct{} // closed once the following fields are set
	result    error
	// isUnavailable is true if result is why the probe could not run, and not its outcome.
	isUnavailable bool
}

// startBootWatcher calls onFailure as soon as the boot is known to have failed.
func (h HealthChecker) startBootWatcher(ctx context.Context, wait ReadinessWait, onFailure func(error)) *bootWatcher {
	w := &bootWatcher{
		checker: h, wait: wait,
		triggers: make(chan struct{}, 1), finishing: make(chan struct{}), done: make(chan struct{}),
	}
	go w.watchBoot(ctx, onFailure)
	return w
}

func (w *bootWatcher) watchBoot(ctx context.Context, onFailure func(error)) {
	defer close(w.done)
	if reason := w.checker.Renderer.ExplainNoSSH(w.wait.Node.GroupSpec); reason != "" {
		w.result = errors.New(reason)
		w.isUnavailable = true
		return
	}
	w.result = w.pollBoot(ctx, w.checker.newBootCheck(w.wait.Node, w.wait.Droplet, bootWaitTimeout))
	w.isUnavailable = state.IsProbeUnavailable(w.result) || errors.Is(w.result, errNoResponse)
	if errors.Is(w.result, ErrBootFailed) {
		onFailure(w.result)
	}
}

func (w *bootWatcher) triggerAttempt() {
	select {
	case w.triggers <- struct{}{}:
	default:
	}
}

func (w *bootWatcher) waitForExit() { <-w.done }

// finish waits for the probe's result, and returns it unless the boot policy accepts it.
func (w *bootWatcher) finish() error {
	close(w.finishing)
	w.waitForExit()
	switch {
	case errors.Is(w.result, api.ErrNotProbed), w.isUnavailable && w.wait.Boot == plan.BootOptional:
		w.checker.Recorder.recordUnverifiedBoot(w.wait.Node.Name, w.result.Error())
		return nil
	case w.isUnavailable:
		return diag.Errorf(diag.BootUnverified, "its boot cannot be checked over SSH: %w", w.result).
			WithHint("omit %s", diag.SuggestWait)
	}
	return w.result
}

// pollBoot returns once the boot has finished, or the probe is known to be unavailable.
func (w *bootWatcher) pollBoot(ctx context.Context, check Check) error {
	client := w.checker.Client
	startTime := time.Now()
	responseDeadline := startTime.Add(client.scale(firstResponseTimeout))
	hasResponded := false
	var firstRejectionTime time.Time
	for {
		select {
		case <-w.triggers:
		case <-w.finishing:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		err := client.RunCheck(ctx, check, firstResponseTimeout)
		hasResponded = hasResponded || errors.Is(err, ErrBooting)
		switch {
		case errors.Is(err, ErrKeyRejected):
			if firstRejectionTime.IsZero() {
				firstRejectionTime = time.Now()
			}
			if time.Since(firstRejectionTime) >= client.scale(keyRejectionTimeout) {
				return ErrKeyRejected
			}
		case err == nil, state.IsProbeUnavailable(err), errors.Is(err, ErrBootFailed), errors.Is(err, api.ErrNotProbed):
			return err
		case !hasResponded && w.canTimeOut() && time.Now().After(responseDeadline):
			return errNoResponse
		}
		if sleepErr := doapi.Sleep(ctx, client.RetryInterval(check, startTime)); sleepErr != nil {
			return fmt.Errorf("%w; the boot probe's last result: %s", sleepErr, err.Error())
		}
	}
}

// canTimeOut reports whether the boot probe is optional, and is the only probe that has not passed.
func (w *bootWatcher) canTimeOut() bool {
	select {
	case <-w.finishing:
		return w.wait.Boot == plan.BootOptional
	default:
		return false
	}
}
