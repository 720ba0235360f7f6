package orchestrator

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/executor"
	"github.com/flotilla/flotilla/orchestrator/internal/lock"
)

// A session has the contexts and the lock of one call of Apply.
type session struct {
	// Both contexts guard their writes, and end when the caller's context is cancelled or the lock is lost.
	// stepContext also ends at the caller's deadline. rollbackContext does not, so that a rollback can follow.
	stepContext, rollbackContext context.Context
	cancelSteps, cancelRollback  context.CancelCauseFunc

	lock       *lock.Lock // nil before it is acquired and after it is released
	hasWritten atomic.Bool
}

// newSession returns a session that the caller must abort. Closing interrupt ends a rollback after the deadline of ctx.
func newSession(ctx context.Context, interrupt <-chan struct{}) *session {
	s := &session{}
	s.stepContext, s.cancelSteps = context.WithCancelCause(doapi.WithGuard(ctx, s.guardWrite))
	s.rollbackContext, s.cancelRollback = context.WithCancelCause(context.WithoutCancel(s.stepContext))
	go func() {
		<-s.stepContext.Done()
		if s.hasMissedDeadline() {
			select {
			case <-interrupt:
			case <-s.rollbackContext.Done():
			}
		}
		s.cancelRollback(context.Cause(s.stepContext))
	}()
	return s
}

// abort ends both contexts with cause.
func (s *session) abort(cause error) {
	s.cancelSteps(cause)
	s.cancelRollback(cause)
}

// guardWrite allows a write only from a step that is planned to write, and only while any lock is safely held.
func (s *session) guardWrite(ctx context.Context) error {
	if step := executor.GetRunningStep(ctx); !step.Effect.IsWrite() {
		return diag.Errorf(diag.Internal, "internal error: step %q is read-only but sent a write request", step.ID)
	}
	if s.lock != nil {
		if err := s.lock.Guard(ctx); err != nil {
			return err
		}
	}
	s.hasWritten.Store(true)
	return nil
}

// releaseLock does nothing if the lock is not held. No step that writes may be running.
// unconfirmedErr is set if the run has failed, so that its last writes may be unlisted.
func (s *session) releaseLock(unconfirmedErr error) error {
	held := s.lock
	if held == nil {
		return nil
	}
	s.lock = nil
	return held.Release(s.stepContext, unconfirmedErr)
}

func (s *session) hasMissedDeadline() bool {
	return errors.Is(context.Cause(s.stepContext), context.DeadlineExceeded)
}

// mayRollBack reports whether the run has stopped for a failure or a timeout, and not because it was cancelled.
func (s *session) mayRollBack() bool {
	if s.stepContext.Err() == nil {
		return true
	}
	return s.hasMissedDeadline() && s.rollbackContext.Err() == nil
}
