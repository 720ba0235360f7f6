package simulator

import (
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"
)

const (
	maxRequestsPerMinute = 250
	maxRequestsPerHour   = 5000
)

// A slidingWindow holds the expiry times of the requests that count against a limit, oldest first.
type slidingWindow []time.Time

func (w *slidingWindow) countUnexpired(now time.Time) int {
	for len(*w) > 0 && !(*w)[0].After(now) {
		*w = (*w)[1:]
	}
	return len(*w)
}

type rateLimiter struct {
	isInitialized                        bool
	hour, minute, keyListings, ipCreates slidingWindow
}

// allowRequest reports whether r is within the rate limits, counts it if so, and sets the rate-limit headers.
func (s *Simulator) allowRequest(r *http.Request, header http.Header, now time.Time) bool {
	limiter := &s.rateLimiter
	if !limiter.isInitialized && s.hasFault(BusyHour) {
		limiter.hour = slices.Repeat(slidingWindow{s.computeEndTime(3 * time.Minute)}, maxRequestsPerHour-20)
	}
	limiter.isInitialized = true

	burstLimits := map[*slidingWindow]int{&limiter.minute: maxRequestsPerMinute}
	if s.hasFault(BusyMinute) {
		burstLimits[&limiter.minute] = 15
	}
	switch r.Method + " " + r.URL.Path {
	case "GET /v2/account/keys":
		burstLimits[&limiter.keyListings] = 10
	case "POST /v2/reserved_ips", "POST /v2/floating_ips":
		if s.hasFault(IPCreateLimit) {
			burstLimits[&limiter.ipCreates] = 12
		}
	}

	var retryAfter time.Duration
	for window, limit := range burstLimits {
		if window.countUnexpired(now) >= limit {
			retryAfter = max(retryAfter, (*window)[0].Sub(now))
		}
	}
	isAllowed := limiter.hour.countUnexpired(now) < maxRequestsPerHour && retryAfter == 0
	keyListingLimit := burstLimits[&limiter.keyListings]
	remaining := 0
	switch {
	case isAllowed:
		for window := range burstLimits {
			*window = append(*window, s.computeEndTime(time.Minute))
		}
		limiter.hour = append(limiter.hour, s.computeEndTime(time.Hour))
		remaining = maxRequestsPerHour - len(limiter.hour)
	case s.hasFault(KeyLimitWithoutRetryAfter) && keyListingLimit > 0 && len(limiter.keyListings) >= keyListingLimit:
		remaining = maxRequestsPerHour - len(limiter.hour)
	case retryAfter > 0:
		header.Set("Retry-After", strconv.Itoa(int(math.Ceil(retryAfter.Seconds()))))
	}
	header.Set("Ratelimit-Limit", strconv.Itoa(maxRequestsPerHour))
	header.Set("Ratelimit-Remaining", strconv.Itoa(remaining))
	header.Set("Ratelimit-Reset", strconv.FormatInt(limiter.hour[0].Unix(), 10))
	return isAllowed
}
