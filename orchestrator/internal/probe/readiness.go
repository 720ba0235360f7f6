package probe

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

const (
	// keyRejectionTimeout ends a wait on rejected keys. A droplet's keys are installed before its sshd starts.
	keyRejectionTimeout = 40 * time.Second
	// bootWaitTimeout is how long one login waits on the droplet for its boot to finish.
	bootWaitTimeout = 2 * time.Minute
	// ipPropagationTimeout is how long a moved IP may continue to reach its old droplet.
	ipPropagationTimeout = time.Minute
	// loginDuration is the time after which an attempt over SSH is assumed to have logged in.
	loginDuration = 6 * time.Second
)

var errUnconfirmed = errors.New("probe passed; confirming that the IP no longer reaches the old droplet")

// A ReadinessWait describes the wait for one droplet.
type ReadinessWait struct {
	Node    *state.Node
	Droplet *state.Droplet
	Boot    plan.BootPolicy
	// MayReachOldDroplet is [plan.WaitReady.MayReachOldDroplet].
	MayReachOldDroplet bool
	// OnProgress is called at the start, and with each new result.
	OnProgress func(detail string)
}

// WaitUntilReady runs the droplet's probe until it passes or cannot pass. Beside a ready block it
// runs the boot probe, whose failure ends the wait at once, and whose success wait.Boot may require.
func (h HealthChecker) WaitUntilReady(ctx context.Context, wait ReadinessWait) error {
	if !h.Policy.Mode.AppliesTo(wait.Node.GroupSpec, h.Renderer) {
		wait.OnProgress("its boot")
		return h.startBootWatcher(ctx, wait, func(error) {}).finish()
	}
	check, err := h.newCheck(wait.Node, wait.Droplet, bootWaitTimeout)
	if err != nil {
		return err
	}
	if wait.Node.GroupSpec.Ready == nil {
		return h.pollUntilReady(ctx, wait, check, func() {})
	}

	ctx, cancel := context.WithCancelCause(ctx)
	watcher := h.startBootWatcher(ctx, wait, cancel)
	defer watcher.waitForExit()
	defer cancel(nil)
	err = h.pollUntilReady(ctx, wait, check, watcher.triggerAttempt)
	if err == nil && wait.Boot != plan.BootIgnored {
		err = watcher.finish()
	}
	if err == nil {
		return nil
	}
	h.Recorder.recordResult(wait.Droplet.ID, err)
	if cause := context.Cause(ctx); errors.Is(cause, ErrBootFailed) {
		return cause
	}
	return err
}

// PollReadyProbe runs only the ready probe of a droplet that has booted, until that passes or cannot pass.
func (h HealthChecker) PollReadyProbe(ctx context.Context, wait ReadinessWait) error {
	check, err := h.newCheck(wait.Node, wait.Droplet, 0)
	if err == nil {
		err = h.pollUntilReady(ctx, wait, check, func() {})
	}
	if err != nil {
		h.Recorder.recordResult(wait.Droplet.ID, err)
	}
	return err
}

// pollUntilReady calls triggerBootProbe whenever a login is likely to succeed. It does not
// while the logins of check fail, since both together would exceed ufw's limit.
func (h HealthChecker) pollUntilReady(
	ctx context.Context, wait ReadinessWait, check Check, triggerBootProbe func(),
) error {
	n := wait.Node
	wait.OnProgress("")
	lastResult := "none yet"
	startTime := time.Now()
	lastUnrejectedTime := startTime
	// Traffic may follow an IP later than the API reports. A new droplet is not ready at first, so
	// until its probe has failed once, a pass through that IP may come from the old droplet.
	var confirmationTime time.Time
	if wait.MayReachOldDroplet && !check.DialsDroplet() {
		confirmationTime = time.Now().Add(h.Client.scale(ipPropagationTimeout))
	}
	for {
		loginTimer := time.AfterFunc(loginDuration, triggerBootProbe)
		isSkipped, err := h.runAttempt(ctx, n, wait.Droplet, check, time.Hour)
		loginTimer.Stop()
		if err != nil {
			confirmationTime = time.Time{}
		} else if !isSkipped && time.Now().Before(confirmationTime) {
			err = errUnconfirmed
		}
		isKeyRejected := errors.Is(err, ErrKeyRejected)
		switch {
		case err == nil:
			if isSkipped && n.GroupSpec.Ready == nil && h.Policy.Mode == plan.ProbeReadyOrBoot {
				h.Recorder.recordUnverifiedBoot(n.Name, "the probe was not run")
			}
			h.Recorder.recordReadyTime(wait.Droplet.ID)
			return nil
		case errors.Is(err, ErrBootFailed), state.IsProbeUnavailable(err) && !isKeyRejected:
			return err
		case isKeyRejected && time.Since(lastUnrejectedTime) >= h.Client.scale(keyRejectionTimeout):
			return diag.Wrap(err).
				WithHint("if your key has a passphrase, add it to ssh-agent; otherwise add it to the group's ssh_keys")
		case !isKeyRejected:
			lastUnrejectedTime = time.Now()
		}
		if !errors.Is(err, ErrLoginFailed) && !isKeyRejected {
			triggerBootProbe()
		}
		if ctx.Err() == nil && err.Error() != lastResult {
			lastResult = err.Error()
			wait.OnProgress(lastResult)
		}
		if err := doapi.Sleep(ctx, h.Client.RetryInterval(check, startTime)); err != nil {
			return fmt.Errorf("%w; its last result: %s", err, lastResult)
		}
	}
}
