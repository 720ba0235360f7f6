package cli

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/flotilla/flotilla/cmd/flotilla/internal/ui"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator"
)

const defaultTimeout = 20 * time.Minute

// A session is a command's connection to the account.
type session struct {
	*orchestrator.Orchestrator
	app *app
	// detector is nil unless the API is on loopback.
	detector *simulatorDetector

	mu             sync.Mutex
	progress       ui.Progress
	extendDeadline func(rateLimitEnd time.Time) // nil if --timeout is set
}

// withSession connects to DigitalOcean or the simulator, and calls run with the session.
func (a *app) withSession(run func(*session) error) (err error) {
	s := &session{app: a, progress: a.stderr.NewLineProgress()}
	config := orchestrator.Config{OnEvent: s.handleEvent, Wording: ui.FormatHint}
	if a.verbose {
		config.Logger = slog.New(slog.NewTextHandler(s, nil))
	}
	if a.simulate {
		closeAccount, openErr := a.openSimulatedAccount(&config)
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, closeAccount()) }()
	} else if err := a.configureAPIAccess(&config); err != nil {
		return err
	}
	if !a.simulate {
		s.detector = installSimulatorDetector(&config)
	}
	s.Orchestrator, err = orchestrator.New(config)
	if err != nil {
		return err
	}
	return run(s)
}

// configureAPIAccess sets the token, the API URL, the SSH keys and the host key directory in config.
func (a *app) configureAPIAccess(config *orchestrator.Config) error {
	var err error
	config.Token, config.APIURL, err = a.readCredentials()
	if err != nil {
		return err
	}
	config.PublicKeys, config.IdentityFiles = readPublicKeys()
	// Without a cache directory, host keys are not stored.
	if path, err := prepareCachePath("host-keys", "any"); err == nil {
		config.HostKeys = filepath.Dir(path)
	}
	return nil
}

// hasHosts reports whether the droplets' addresses are real.
func (s *session) hasHosts() bool {
	isDetectedSimulator := s.detector != nil && s.detector.hasNoHosts.Load()
	return !s.app.simulate && !isDetectedSimulator
}

func (s *session) handleEvent(event orchestrator.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress.ShowEvent(event)
	if !event.Until.IsZero() && s.extendDeadline != nil {
		s.extendDeadline(event.Until)
	}
}

// setProgress closes the current progress display and sends later events to progress.
func (s *session) setProgress(progress ui.Progress) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress.Close()
	s.progress = progress
}

// Write writes a log line to stderr while holding s.mu, so that it does not interleave with events.
func (s *session) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.app.stderr.Write(line)
}

// withTimeout returns a context that is cancelled after --timeout. Without that flag it uses
// fallbackTimeout, and each rate-limit delay extends the deadline.
func (s *session) withTimeout(ctx context.Context, fallbackTimeout time.Duration) (context.Context, func()) {
	timeout := cmp.Or(s.app.timeout, fallbackTimeout)
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(timeout, func() { cancel(diag.TimeoutError(timeout)) })
	if s.app.timeout == 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.extendDeadline = func(rateLimitEnd time.Time) { timer.Reset(time.Until(rateLimitEnd) + timeout) }
	}
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

func (s *session) observeAccount(
	ctx context.Context, spec orchestrator.Spec, goal orchestrator.Goal,
) (*orchestrator.Snapshot, error) {
	ctx, cancel := s.withTimeout(ctx, defaultTimeout)
	defer cancel()
	return s.Observe(ctx, spec, goal)
}
