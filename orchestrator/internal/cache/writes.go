package cache

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/parallel"
)

// maxAttempts limits how often one create request or action is sent without effect.
const maxAttempts = 6

// A Creation describes resources to create exactly once. The API has no idempotency keys,
// so each resource must carry an ownership label by which Matches recognizes it.
type Creation[T any] struct {
	Count   int // the number of equal resources; 0 means 1
	Matches func(T) bool
	Send    func() (T, error)
	// OnIndeterminate, if set, is called when a request may or may not have taken effect.
	OnIndeterminate func()
	// IsTransient, if set, reports whether a rejection has a temporary cause, such as the
	// run's other creates. Such a rejection does not count as an attempt.
	IsTransient func() bool
}

var errUnexpectedResource = diag.Errorf(diag.APIError, "DigitalOcean created a resource that differs from the request")

// CreateOnce returns the matching items once there are enough. After an indeterminate
// outcome, it polls for them before it sends the request again.
func (p *Poller[ID, T]) CreateOnce(ctx context.Context, creation Creation[T]) ([]T, error) {
	count := max(creation.Count, 1)
	hasEnough := func(map[ID]T) bool { return len(p.FindAll(creation.Matches)) >= count }
	var lastErr error
	failureCount := 0
	for attempt := 0; ; attempt++ {
		existing := p.FindAll(creation.Matches)
		if len(existing) >= count {
			return existing, nil
		}
		if failureCount == maxAttempts {
			return nil, lastErr
		}
		if errors.Is(lastErr, doapi.ErrIndeterminate) {
			p.cache.hasResentCreate.Store(true)
		}
		lastErr = p.sendCreates(count-len(existing), creation.Send)

		timeout := ConsistencyTimeout
		switch {
		case lastErr == nil:
			failureCount++ // has an effect only if the created resource does not match
			lastErr = errUnexpectedResource
			continue
		case errors.Is(lastErr, doapi.ErrIndeterminate):
			failureCount++
			if creation.OnIndeterminate != nil {
				creation.OnIndeterminate()
			}
		case doapi.HasStatus(lastErr, http.StatusConflict): // an earlier request succeeded, and its response was lost
			failureCount = maxAttempts
		case !doapi.HasStatus(lastErr, http.StatusUnprocessableEntity, http.StatusNotFound):
			return nil, lastErr
		// A 404 or a 422 may be transient: a key or a project that is seconds old, or too many concurrent creates.
		case creation.IsTransient != nil && creation.IsTransient():
			timeout = doapi.ComputeBackoff(attempt, ConsistencyTimeout/2)
		default:
			timeout = doapi.ComputeBackoff(failureCount, 4*time.Second)
			failureCount++
		}
		if _, err := p.WaitUntil(ctx, p.cache.NewInterval(2*time.Second), timeout, hasEnough); err != nil {
			return nil, doapi.WrapRetryError(err, lastErr)
		}
	}
}

func (p *Poller[ID, T]) sendCreates(count int, send func() (T, error)) error {
	return parallel.Each(make([]struct{}, count), func(struct{}) error {
		item, err := send()
		if err == nil {
			p.Add(item)
		}
		return err
	})
}

// actionTimeout is how long an accepted action may leave a resource unchanged before it counts as failed.
const actionTimeout = 20 * time.Second

var (
	// ErrDeferred is returned by [Action.Send] if it cannot send a request until the resource changes.
	ErrDeferred = errors.New("deferred until the resource changes")
	// ErrNoEffect is returned by [Poller.ApplyUntil] after its last attempt.
	ErrNoEffect = diag.Errorf(diag.ActionFailed, "no effect after %d accepted requests (timeout %s each)",
		maxAttempts, actionTimeout)
)

// An Action changes the state of a resource. The status of the API's action object is never
// read, since it may return 404 permanently, or an undocumented value. Only the resource counts.
type Action[T any] struct {
	IsDone   func(item T, exists bool) bool
	Send     func(item T) error
	Interval Interval
}

// ApplyUntil sends action, repeatedly if necessary, until action.IsDone returns true for the item with id.
func (p *Poller[ID, T]) ApplyUntil(ctx context.Context, id ID, action Action[T]) error {
	isDone := func(map[ID]T) bool { return action.IsDone(p.lookup(id)) }
	var lastErr error
	var failureCount, rejectionCount int
	for !isDone(nil) {
		if failureCount == maxAttempts || rejectionCount == doapi.MaxRejections {
			return cmp.Or[error](lastErr, ErrNoEffect)
		}
		var timeout time.Duration
		switch err := action.Send(p.Get(id)); {
		case errors.Is(err, ErrDeferred):
		case doapi.HasStatus(err, http.StatusNotFound, http.StatusUnprocessableEntity):
			// The resource is too new to be found, or has a pending event, or an earlier request has succeeded.
			lastErr = err
			timeout = doapi.ComputeBackoff(rejectionCount, 8*time.Second)
			rejectionCount++
		case err == nil, errors.Is(err, doapi.ErrIndeterminate):
			lastErr = err
			timeout = actionTimeout
			failureCount++
		default:
			return err
		}
		if _, err := p.WaitUntil(ctx, action.Interval, timeout, isDone); err != nil {
			return doapi.WrapRetryError(err, lastErr)
		}
	}
	return nil
}
