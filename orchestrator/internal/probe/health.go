package probe

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

const (
	// singleAttemptTimeout limits a probe that is not retried.
	singleAttemptTimeout = 10 * time.Second
	// inspectionTimeout limits a script that reads logs or directories.
	inspectionTimeout = 30 * time.Second
)

// A HealthChecker runs the readiness probes of a cluster's droplets.
type HealthChecker struct {
	Client   *Client
	Renderer *userdata.Renderer
	UserKeys []state.UserKey
	Policy   plan.ProbePolicy
	Recorder *Recorder
	// GetView, if set, returns a group's view with the addresses that the run has created. ok is false if any is
	// missing.
	GetView func(g *api.Group) (view userdata.View, ok bool)
}

func (h HealthChecker) getView(n *state.Node) userdata.View {
	if h.GetView != nil {
		if view, ok := h.GetView(n.GroupSpec); ok {
			return view
		}
	}
	return h.Renderer.Views.ForGroup(n.Group)
}

// NewTarget returns the parameters for reaching droplet d of n.
func (h HealthChecker) NewTarget(n *state.Node, d *state.Droplet) Target {
	target := Target{Droplet: d.Addresses(), User: n.GroupSpec.User(), HostKey: h.Renderer.GetHostKey(n, d)}
	if key := h.Renderer.Cluster.Key; key != nil {
		target.TLS = &TLSIdentity{Key: key, Node: n.Name, IP: h.getView(n).NewSelf(n, d.Arrival()).IP}
	}
	if n.SharesIP() {
		target.SharedIP = h.getView(n).NewSelf(n, d.Arrival()).IP
	}
	getRedactor := sync.OnceValue(func() func(string) string { return h.Renderer.NewRedactor(n, h.getView(n)) })
	target.Redact = func(text string) string { return getRedactor()(text) }
	for _, key := range h.UserKeys {
		mayBeAuthorized := len(d.SSHFingerprints) == 0 && !key.IsMissingFromAccount // a format v1 droplet
		isAuthorized := mayBeAuthorized || slices.Contains(d.SSHFingerprints, key.Fingerprint)
		if key.IdentityFile != "" && isAuthorized {
			target.IdentityFiles = append(target.IdentityFiles, key.IdentityFile)
		}
	}
	return target
}

// newCheck returns the group's probe for d, or else the boot probe, which waits on d for up to bootTimeout.
func (h HealthChecker) newCheck(n *state.Node, d *state.Droplet, bootTimeout time.Duration) (Check, error) {
	if n.GroupSpec.Ready == nil {
		return h.newBootCheck(n, d, bootTimeout), nil
	}
	ready, err := h.Renderer.EvaluateReady(n, d, h.getView(n))
	if err != nil {
		return Check{}, err
	}
	return NewCheck(ready, h.NewTarget(n, d)), nil
}

// newBootCheck only logs in to an imported droplet, whose boot did not run the spec's user_data.
func (h HealthChecker) newBootCheck(n *state.Node, d *state.Droplet, timeout time.Duration) Check {
	if d.IsImported() {
		return newSSHCheck(h.NewTarget(n, d), "true", wrapWithOutput)
	}
	return NewBootCheck(h.NewTarget(n, d), timeout)
}

// runAttempt runs check once, and records the result. A skipped check has no error.
func (h HealthChecker) runAttempt(
	ctx context.Context, n *state.Node, d *state.Droplet, check Check, timeout time.Duration,
) (isSkipped bool, err error) {
	err = h.Client.RunCheck(ctx, check, timeout)
	isBootProbe := n.GroupSpec.Ready == nil
	isOptional := isBootProbe && h.Policy.Mode == plan.ProbeReadyOrOptionalBoot
	isOptionalAndUnavailable := isOptional && state.IsBootProbeUnavailable(err)
	if errors.Is(err, api.ErrNotProbed) || isOptionalAndUnavailable {
		if !isBootProbe { // WaitUntilReady reports a skipped boot probe
			h.Recorder.AddNote(api.NewNote(diag.ProbeSkipped, "the ready probe of group %s was %s", n.Group, err))
		}
		return true, nil
	}
	isResultReported := !isBootProbe || h.Policy.ReportsBootResult
	if ctx.Err() == nil && isResultReported {
		h.Recorder.recordResult(d.ID, err)
	}
	return false, err
}

// ProbeOnce returns why droplet d of n is not ready, or nil if it is ready.
func (h HealthChecker) ProbeOnce(ctx context.Context, n *state.Node, d *state.Droplet) error {
	if err := n.CheckRunning(d); err != nil {
		return err
	}
	switch {
	case !h.Policy.Mode.AppliesTo(n.GroupSpec, h.Renderer):
		return nil
	case time.Since(h.Recorder.getReadyTime(d.ID)) < h.Client.scale(time.Second):
		return nil // another attempt would only use one of its few logins
	}
	check, err := h.newCheck(n, d, 0)
	if err != nil {
		h.Recorder.recordResult(d.ID, err)
		return err
	}
	_, err = h.runAttempt(ctx, n, d, check, singleAttemptTimeout)
	return err
}

// ProbeAll probes droplets of cluster once, concurrently.
func (h HealthChecker) ProbeAll(
	ctx context.Context, cluster *state.Resolved, droplets []*state.Droplet,
) state.ProbeResults {
	return collectResults(droplets, func(d *state.Droplet) error {
		return h.ProbeOnce(ctx, cluster.GetNode(d.Record.Node), d)
	})
}

// ProbeUntilFirstReady is [HealthChecker.ProbeAll], but cancels the other probes once one droplet is ready.
func (h HealthChecker) ProbeUntilFirstReady(
	ctx context.Context, cluster *state.Resolved, droplets []*state.Droplet,
) state.ProbeResults {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return collectResults(droplets, func(d *state.Droplet) error {
		err := h.ProbeOnce(ctx, cluster.GetNode(d.Record.Node), d)
		if err == nil {
			cancel()
		}
		return err
	})
}

// CheckMountPaths returns nil for each of droplets on which every mount path of its node is empty, or is its volume.
func (h HealthChecker) CheckMountPaths(ctx context.Context, droplets []*state.Droplet) state.ProbeResults {
	return collectResults(droplets, func(d *state.Droplet) error {
		if d.IsOff {
			return state.ErrPoweredOff
		}
		n := h.Renderer.Cluster.GetNode(d.Record.Node)
		return h.Client.RunCheck(ctx, NewMountPathCheck(h.NewTarget(n, d), h.Renderer.ListMounts(n)), inspectionTimeout)
	})
}

func collectResults[T any](droplets []*state.Droplet, probeDroplet func(*state.Droplet) T) map[int]T {
	var mu sync.Mutex
	var probes sync.WaitGroup
	results := map[int]T{}
	for _, d := range droplets {
		probes.Go(func() {
			result := probeDroplet(d)
			mu.Lock()
			defer mu.Unlock()
			results[d.ID] = result
		})
	}
	probes.Wait()
	return results
}

// SaveBootLog records the output of cloud-init and the boot step on droplet d of n, if that can be read.
func (h HealthChecker) SaveBootLog(ctx context.Context, n *state.Node, d *state.Droplet) {
	var log string
	_ = h.Client.RunCheck(ctx, NewBootLogCheck(h.NewTarget(n, d), &log), inspectionTimeout) // the log is optional
	if log != "" {
		h.Recorder.recordBootLog(n.Name, log)
	}
}

// RunHook runs hook once, for the serving droplet of n.
func (h HealthChecker) RunHook(ctx context.Context, hook userdata.Hook, n *state.Node, cluster *api.Cluster) error {
	evaluated, err := h.Renderer.EvaluateHook(hook, n, n.Droplet, cluster)
	if err != nil {
		return err
	}
	target := h.NewTarget(n, n.Droplet)
	target.SharedIP = netip.Addr{} // a hook may reach its group at that address
	return h.Client.RunCheck(ctx, NewCheck(evaluated, target), time.Hour)
}
