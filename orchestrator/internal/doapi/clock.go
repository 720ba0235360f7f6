package doapi

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"
)

// A Clock tracks the API server's time, which is the same for all clients.
type Clock struct {
	timeScale func() float64 // the API's speed as a multiple of real time; may be nil

	mu             sync.Mutex
	isSynchronized bool // a response has been received
	offset         time.Duration
}

func (c *Clock) recordResponse(header http.Header) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isSynchronized = true
	if date, err := http.ParseTime(header.Get("Date")); err == nil {
		c.offset = time.Until(date)
	}
}

func (c *Clock) hasResponse() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.isSynchronized
}

// Now returns the API's time, accurate to about 2 s.
func (c *Clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Now().Add(c.offset).Round(0)
}

// Scale converts duration from API time to real time.
func (c *Clock) Scale(duration time.Duration) time.Duration {
	if c.timeScale == nil {
		return duration
	}
	return time.Duration(float64(duration) / cmp.Or(max(c.timeScale(), 0), 1))
}

// Wait is [Sleep] for a duration in API time.
func (c *Clock) Wait(ctx context.Context, duration time.Duration) error {
	return Sleep(ctx, c.Scale(duration))
}

// Sleep blocks for duration in real time, or until ctx is cancelled. It returns the cancellation cause, if any.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// ComputeBackoff returns the retry interval after the zero-based attempt.
// It starts at one second and doubles up to maxInterval.
func ComputeBackoff(attempt int, maxInterval time.Duration) time.Duration {
	return min(time.Second<<min(attempt, 10), maxInterval)
}
