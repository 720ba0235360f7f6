package doapi

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/digitalocean/godo"
	"github.com/google/go-cmp/cmp"

	"github.com/flotilla/flotilla/internal/simulator"
)

func TestTransportRetriesOnlyIdempotentRequests(t *testing.T) {
	for endpoint, expectedAttempts := range map[string]int{
		"GET /v2/account":                            maxAttempts,
		"PUT /v2/firewalls/1":                        maxAttempts,
		"DELETE /v2/droplets/1":                      maxAttempts,
		"POST /v2/tags":                              maxAttempts,
		"POST /v2/tags/a:b/resources":                maxAttempts,
		"POST /v2/firewalls":                         maxAttempts,
		"POST /v2/projects":                          maxAttempts,
		"POST /v2/projects/1/resources":              maxAttempts,
		"POST /v2/droplets":                          1,
		"POST /v2/reserved_ips":                      1,
		"POST /v2/reserved_ips/203.0.113.11/actions": 1,
		"POST /v2/droplets/1/actions":                1,
		"POST /v2/volumes":                           1,
		"POST /v2/account/keys":                      1,
	} {
		t.Run(endpoint, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { assertAttemptCount(t, endpoint, expectedAttempts) })
		})
	}
}

// assertAttemptCount sends a request to endpoint on a simulator that always responds 500.
func assertAttemptCount(t *testing.T, endpoint string, expected int) {
	t.Helper()
	api := simulator.New(simulator.Config{Faults: []simulator.Fault{simulator.ErrorAfter}, FaultRate: 1})
	client := newTestClient(t, Config{Transport: api})
	method, path, _ := strings.Cut(endpoint, " ")
	request, err := client.NewRequest(t.Context(), method, path, nil)
	if err != nil {
		t.Fatal(err)
	}
	_, err = client.Do(t.Context(), request, nil)
	if !errors.Is(err, ErrIndeterminate) {
		t.Errorf("error is %v, expected ErrIndeterminate", err)
	}
	if actual := api.Stats().Requests; actual != expected {
		t.Errorf("request was sent %d times, expected %d", actual, expected)
	}
}

func TestTransportRetriesEndpointLimitAfterOneMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := simulator.New(simulator.Config{Faults: []simulator.Fault{simulator.KeyLimitWithoutRetryAfter}})
		client := newTestClient(t, Config{Transport: api})
		ctx, cancel := context.WithTimeout(t.Context(), 65*time.Second) // in simulated time
		defer cancel()
		for range 11 {
			if _, _, err := client.Keys.List(ctx, nil); err != nil {
				t.Fatal(err)
			}
		}
		if throttledCount := api.Stats().Throttled; throttledCount != 1 {
			t.Errorf("%d requests were throttled, expected 1", throttledCount)
		}
	})
}

func TestRateLimiterPrioritizesLockThenWritesThenReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := simulator.New(simulator.Config{})
		client := newTestClient(t, Config{Transport: api})
		startTime := time.Now()
		latencies := make([]time.Duration, priorityCount)
		var waitGroup sync.WaitGroup
		for range 2 * maxRequestsPerMinute {
			waitGroup.Go(func() { _, _ = client.GetAccount(t.Context()) })
		}
		synctest.Wait()
		for i, ctx := range []context.Context{WithLockPriority(t.Context()), t.Context()} {
			waitGroup.Go(func() {
				_, _, _ = client.Tags.Create(ctx, &godo.TagCreateRequest{Name: fmt.Sprint("t", i)})
				latencies[i] = time.Since(startTime).Truncate(time.Minute)
			})
		}
		waitGroup.Wait()
		latencies[readPriority] = time.Since(startTime).Truncate(time.Minute)
		if diff := cmp.Diff([]time.Duration{0, time.Minute, 2 * time.Minute}, latencies); diff != "" {
			t.Errorf("latencies of the lock request, the write and the last read (-expected +actual):\n%s", diff)
		}
		if throttledCount := api.Stats().Throttled; throttledCount != 0 {
			t.Errorf("%d requests were throttled, expected 0", throttledCount)
		}
		if tagCount := len(api.Account().Tags); tagCount != 2 {
			t.Errorf("the account has %d tags, expected 2", tagCount)
		}
	})
}
