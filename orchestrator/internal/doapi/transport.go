package doapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"time"

	"github.com/flotilla/flotilla/diag"
)

const (
	requestTimeout     = 30 * time.Second
	lockTimeout        = 8 * time.Second // leaves time for a retry before the lease expires
	maxAttempts        = 8
	maxInitialAttempts = 3 // applies until the API has responded once, since its URL is probably wrong
)

// endpointLimitIntervals are the retry intervals of a request that gets a 429 although the token's
// rate limit is not exhausted. The first interval covers the one-minute window of an endpoint.
var endpointLimitIntervals = []time.Duration{time.Minute, 30 * time.Second}

// A Guard is called immediately before each write is sent. It may block, or return an error to cancel the write.
type Guard func(context.Context) error

type (
	guardKey struct{}
	lockKey  struct{}
)

// WithGuard returns a context whose writes must pass guard.
func WithGuard(ctx context.Context, guard Guard) context.Context {
	return context.WithValue(ctx, guardKey{}, guard)
}

// WithLockPriority returns a context whose requests have the highest priority in the rate limiter.
func WithLockPriority(ctx context.Context) context.Context {
	return context.WithValue(ctx, lockKey{}, true)
}

// transport applies the rate limiter and the retry policy to each request.
type transport struct {
	Config
	baseURL *url.URL
	clock   *Clock
	limiter *rateLimiter
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != t.baseURL.Scheme || request.URL.Host != t.baseURL.Host {
		return nil, diag.Errorf(diag.Internal, "request origin %s://%s does not match the API URL %s",
			request.URL.Scheme, request.URL.Host, t.baseURL)
	}
	ctx := request.Context()
	var failureCount, rejectionCount int
	for {
		response, err := t.attemptRequest(request)
		switch {
		case HasStatus(err, http.StatusTooManyRequests):
			// The cause is a per-endpoint limit or an exceeded quota, so other requests are not paused.
			if rejectionCount == len(endpointLimitIntervals) {
				return nil, err
			}
			err = t.clock.Wait(ctx, endpointLimitIntervals[rejectionCount])
			rejectionCount++
		case err == nil && response.StatusCode == http.StatusTooManyRequests:
			// A throttled request had no effect, so even a create request may be retried.
			err = t.waitForRateLimit(ctx, response.Header)
		case errors.Is(err, ErrIndeterminate) && isIdempotent(request):
			failureCount++
			isUnreachable := failureCount == maxInitialAttempts && !t.clock.hasResponse()
			if failureCount == maxAttempts || isUnreachable {
				return nil, err
			}
			err = t.clock.Wait(ctx, ComputeBackoff(failureCount-1, 16*time.Second)/2)
		default:
			return response, err
		}
		if err != nil {
			return nil, err
		}
	}
}

// idempotentPostPattern matches the only paths to which a POST can safely be sent twice.
// Projects, firewalls and tags have unique names, so a second create request makes no duplicate.
// The resources endpoints assign a resource to a project or tag that it then already has.
var idempotentPostPattern = regexp.MustCompile(`^/v2/(projects|firewalls|tags|(projects|tags)/[^/]+/resources)$`)

func isIdempotent(request *http.Request) bool {
	return request.Method != http.MethodPost || idempotentPostPattern.MatchString(request.URL.Path)
}

// attemptRequest sends request once, and buffers the response body.
func (t *transport) attemptRequest(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	isWrite := request.Method != http.MethodGet
	level := readPriority
	timeout := requestTimeout
	if ctx.Value(lockKey{}) != nil {
		level = lockPriority
		timeout = lockTimeout
	} else if isWrite {
		level = writePriority
	}
	if err := t.acquireGuardedSlot(ctx, level); err != nil {
		return nil, err
	}
	if isWrite {
		// An interrupt does not cancel a write in flight, so that its outcome is known.
		ctx = context.WithoutCancel(ctx)
	}
	// The timeout has a lower bound because the time scale does not speed up the local machine.
	ctx, cancel := context.WithTimeout(ctx, max(t.clock.Scale(timeout), 5*time.Second))
	defer cancel()

	startTime := time.Now()
	response, body, err := t.sendRequest(request.Clone(ctx))
	if err == nil && response.StatusCode == http.StatusTooManyRequests {
		t.limiter.refundSlot()
	} else {
		t.limiter.consumeSlot()
	}
	if err != nil {
		t.logRequest(request, err.Error(), startTime)
		if !isWrite && request.Context().Err() != nil {
			return nil, context.Cause(request.Context())
		}
		return nil, fmt.Errorf("%w from %s: %s", ErrIndeterminate, t.baseURL.Host, err.Error())
	}
	t.logRequest(request, strconv.Itoa(response.StatusCode), startTime)

	isSuccess := response.StatusCode/100 == 2
	switch {
	case isSuccess && response.StatusCode != http.StatusNoContent && !json.Valid(body):
		return nil, fmt.Errorf("%w from %s: the response body is not JSON", ErrIndeterminate, t.baseURL.Host)
	case !isSuccess && !isRateLimited(response):
		return nil, newError(request, response, bytes.ReplaceAll(body, []byte(t.Token), []byte("(token)")))
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

// acquireGuardedSlot acquires a rate-limit slot and then, for writePriority, calls the context's [Guard].
// In the reverse order, the lock could be lost while the write was queued.
func (t *transport) acquireGuardedSlot(ctx context.Context, level priority) error {
	if err := t.limiter.acquireSlot(ctx, level); err != nil {
		return err
	}
	guard, hasGuard := ctx.Value(guardKey{}).(Guard)
	if !hasGuard || level != writePriority {
		return nil
	}
	err := guard(ctx)
	if err != nil {
		t.limiter.refundSlot()
	}
	return err
}

func (t *transport) sendRequest(request *http.Request) (response *http.Response, body []byte, err error) {
	request.URL.Path = t.baseURL.Path + request.URL.Path
	if request.GetBody != nil {
		request.Body, err = request.GetBody()
		if err != nil {
			return nil, nil, err
		}
	}
	response, err = t.Transport.RoundTrip(request)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	t.clock.recordResponse(response.Header)
	if remaining, err := strconv.Atoi(response.Header.Get("Ratelimit-Remaining")); err == nil {
		t.limiter.setHourlyRemaining(remaining)
	}
	body, err = io.ReadAll(response.Body)
	return response, body, err
}

// isRateLimited reports whether response is a 429 for the token's limit per minute or per hour.
func isRateLimited(response *http.Response) bool {
	if response.StatusCode != http.StatusTooManyRequests {
		return false
	}
	remaining, _ := strconv.Atoi(response.Header.Get("Ratelimit-Remaining")) // a missing header counts as 0
	return remaining == 0 || response.Header.Get("Retry-After") != ""
}

// waitForRateLimit pauses requests until the token's rate limit resets.
// Only a 429 for the per-minute limit is guaranteed to have a Retry-After header.
func (t *transport) waitForRateLimit(ctx context.Context, header http.Header) error {
	retryInterval := 5 * time.Second
	if seconds, err := strconv.Atoi(header.Get("Retry-After")); err == nil {
		retryInterval = time.Duration(seconds) * time.Second
	} else if resetTime, err := strconv.ParseInt(header.Get("Ratelimit-Reset"), 10, 64); err == nil {
		retryInterval = time.Unix(resetTime, 0).Sub(t.clock.Now())
	}
	retryInterval = min(max(retryInterval, time.Second), time.Hour)
	endTime := time.Now().Add(retryInterval)
	isNewPause := t.limiter.pauseRequests(endTime)
	if isNewPause && t.OnThrottle != nil {
		t.OnThrottle(endTime)
	}
	if ctx.Value(lockKey{}) != nil {
		// A lock request is retried 0.5 s early, so that it gets the first free slot.
		retryInterval = max(min(retryInterval-time.Second/2, lockTimeout), time.Second/2)
	}
	return Sleep(ctx, retryInterval)
}

// logRequest omits headers and bodies, which contain the token and user_data.
func (t *transport) logRequest(request *http.Request, result string, startTime time.Time) {
	if t.Logger != nil {
		t.Logger.Info(request.Method+" "+request.URL.RequestURI(),
			"result", result, "took", time.Since(startTime).Round(time.Millisecond))
	}
}
