package doapi

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	maxRequestsPerMinute = 250
	maxRequestsPerHour   = 5000
	// lockReservedSlots is the number of requests per minute that only lockPriority may use.
	lockReservedSlots = 4
	// leaseRenewalCount is the number of additional requests that the lock sends while droplets boot.
	leaseRenewalCount = 2
)

type priority int

const (
	lockPriority priority = iota
	writePriority
	readPriority
	priorityCount
)

// A rateLimiter grants request slots in priority order, as fast as the API's rate limits allow.
type rateLimiter struct {
	clock *Clock

	mu                 sync.Mutex
	queues             [priorityCount][]chan struct{}
	inFlightCount      int
	reservedWriteCount int // writes that are expected once polls return their results
	// expiryTimes holds the times at which completed requests stop counting against the limit, oldest first.
	// Each is measured from the response, since the time at which the server received the request is unknown.
	expiryTimes     []time.Time
	hourlyRemaining int // from the last response, so it accounts for the token's other clients
	pausedUntil     time.Time
	timer           *time.Timer
}

func newRateLimiter(clock *Clock) *rateLimiter {
	return &rateLimiter{clock: clock, hourlyRemaining: maxRequestsPerHour}
}

// acquireSlot blocks until a slot is granted. The caller must then call consumeSlot or refundSlot.
func (l *rateLimiter) acquireSlot(ctx context.Context, level priority) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	granted := make(chan struct{})
	l.updateState(func() { l.queues[level] = append(l.queues[level], granted) })
	select {
	case <-granted:
		return nil
	case <-ctx.Done():
		l.updateState(func() {
			if i := slices.Index(l.queues[level], granted); i >= 0 {
				l.queues[level] = slices.Delete(l.queues[level], i, i+1)
			} else {
				l.inFlightCount--
			}
		})
		return context.Cause(ctx)
	}
}

// consumeSlot releases a slot and counts its request against the limit for one minute.
func (l *rateLimiter) consumeSlot() {
	l.updateState(func() {
		l.inFlightCount--
		l.expiryTimes = append(l.expiryTimes, time.Now().Add(l.clock.Scale(time.Minute)))
	})
}

// refundSlot releases a slot whose request does not count against the limit: it was not sent, or it got a 429.
func (l *rateLimiter) refundSlot() { l.updateState(func() { l.inFlightCount-- }) }

func (l *rateLimiter) setHourlyRemaining(count int) {
	l.updateState(func() { l.hourlyRemaining = count })
}

func (l *rateLimiter) readHourlyRemaining() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.hourlyRemaining
}

// pauseRequests blocks every priority but lockPriority until endTime.
// It reports whether endTime is more than 2 s after the end of the previous pause.
func (l *rateLimiter) pauseRequests(endTime time.Time) (isNewPause bool) {
	l.updateState(func() {
		isNewPause = endTime.Sub(l.pausedUntil) > 2*time.Second
		if endTime.After(l.pausedUntil) {
			l.pausedUntil = endTime
		}
	})
	return isNewPause
}

func (l *rateLimiter) addReservedWrites(delta int) {
	l.updateState(func() { l.reservedWriteCount += delta })
}

// computePollInterval returns the minimum interval between polls that leaves a slot for every reserved write.
func (l *rateLimiter) computePollInterval() (interval time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hourlyRemaining < maxRequestsPerMinute {
		interval = l.clock.Scale(3 * time.Second)
	}
	usedSlots := l.inFlightCount + len(l.expiryTimes)
	freeSlots := maxRequestsPerMinute - lockReservedSlots - usedSlots - l.reservedWriteCount - leaseRenewalCount
	for i, expiryTime := range l.expiryTimes { // each expiry frees one slot
		interval = max(interval, time.Until(expiryTime)/time.Duration(max(freeSlots+i, 1)))
	}
	return min(interval, l.clock.Scale(6*time.Second))
}

// updateState calls mutate with mu held, and then grants every available slot to the queued requests.
func (l *rateLimiter) updateState(mutate func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for len(l.expiryTimes) > 0 && !l.expiryTimes[0].After(now) {
		l.expiryTimes = l.expiryTimes[1:]
	}
	mutate()

	if l.timer != nil {
		l.timer.Stop()
	}
	hasWaiters := false
	for level := range priorityCount {
		for len(l.queues[level]) > 0 && l.hasFreeSlot(level, now) {
			close(l.queues[level][0])
			l.queues[level] = l.queues[level][1:]
			l.inFlightCount++
		}
		hasWaiters = hasWaiters || len(l.queues[level]) > 0
	}
	wakeTime := l.pausedUntil
	if len(l.expiryTimes) > 0 {
		if isPaused := wakeTime.After(now); !isPaused || l.expiryTimes[0].Before(wakeTime) {
			wakeTime = l.expiryTimes[0]
		}
	}
	if hasWaiters && wakeTime.After(now) {
		l.timer = time.AfterFunc(wakeTime.Sub(now), l.grantSlots)
	}
}

func (l *rateLimiter) grantSlots() { l.updateState(func() {}) }

func (l *rateLimiter) hasFreeSlot(level priority, now time.Time) bool {
	usedSlots := l.inFlightCount + len(l.expiryTimes)
	if level == lockPriority {
		return usedSlots < maxRequestsPerMinute
	}
	// After a 429 hourlyRemaining is 0, so a single request at a time tests whether the limit has reset.
	return usedSlots < maxRequestsPerMinute-lockReservedSlots && !now.Before(l.pausedUntil) &&
		l.inFlightCount < max(l.hourlyRemaining, 1)
}
