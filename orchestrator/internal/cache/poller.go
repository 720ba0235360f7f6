package cache

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
)

// A Poller caches one listing. It polls only while a step waits, and one poll serves
// all waiters, so the number of polls does not grow with the cluster.
type Poller[ID comparable, T any] struct {
	cache  *Cache
	source source[ID, T]

	// cache.mu guards the following fields.
	items         map[ID]T
	writes        map[ID]localWrite
	filter        []doapi.Lister[T] // if set, polls list a subset, and a missing item is not deleted
	startedCount  int
	lastStartTime time.Time
	isPolling     bool
	latest        poll[ID, T]
	pollFinished  chan struct{} // closed when latest is replaced
}

// A localWrite is a write by this run, which a listing may not show yet.
type localWrite struct {
	pollNumber int       // the last poll that started before the write
	createdAt  time.Time // zero unless this run created the item
	isUnlisted bool
	isDeleted  bool
}

type poll[ID comparable, T any] struct {
	items     map[ID]T
	err       error
	number    int
	startTime time.Time
}

func newPoller[ID comparable, T any](cache *Cache, source source[ID, T]) *Poller[ID, T] {
	return &Poller[ID, T]{cache: cache, source: source, pollFinished: make(chan struct{})}
}

func (p *Poller[ID, T]) reset(items map[ID]T) {
	p.items = map[ID]T{}
	maps.Copy(p.items, items)
	p.writes = map[ID]localWrite{}
}

func (p *Poller[ID, T]) setFilter(listers []doapi.Lister[T]) {
	p.cache.modify(func() { p.filter = listers })
}

// ClearFilter reads the whole listing, once a missing item can no longer be one that is listed late.
func (p *Poller[ID, T]) ClearFilter(ctx context.Context) error {
	if err := p.waitForConsistency(ctx); err != nil {
		return err
	}
	p.setFilter(nil)
	return p.Refresh(ctx, NoInterval)
}

// Get returns the cached item with id, or the zero value.
func (p *Poller[ID, T]) Get(id ID) T {
	item, _ := p.lookup(id)
	return item
}

func (p *Poller[ID, T]) lookup(id ID) (item T, exists bool) {
	p.cache.mu.Lock()
	defer p.cache.mu.Unlock()
	item, exists = p.items[id]
	return item, exists
}

// FindAll returns the cached items for which matches returns true, in no order.
func (p *Poller[ID, T]) FindAll(matches func(T) bool) []T {
	p.cache.mu.Lock()
	defer p.cache.mu.Unlock()
	var items []T
	for _, item := range p.items {
		if matches(item) {
			items = append(items, item)
		}
	}
	return items
}

// IsCreatedByRun reports whether this run has received the response that created the item with id.
func (p *Poller[ID, T]) IsCreatedByRun(id ID) bool {
	p.cache.mu.Lock()
	defer p.cache.mu.Unlock()
	return !p.writes[id].createdAt.IsZero()
}

// Add caches an item that this run has created.
func (p *Poller[ID, T]) Add(item T) {
	id := p.source.getID(item)
	p.cache.modify(func() {
		p.items[id] = item
		p.writes[id] = localWrite{pollNumber: p.startedCount, createdAt: time.Now(), isUnlisted: true}
	})
}

// Update applies to the cached item a change that this run has made.
func (p *Poller[ID, T]) Update(id ID, apply func(*T)) {
	p.cache.modify(func() {
		item := p.items[id]
		apply(&item)
		p.items[id] = item
		write := p.writes[id]
		write.pollNumber = p.startedCount
		p.writes[id] = write
	})
}

// Remove drops a deleted item, and ignores it in later polls.
func (p *Poller[ID, T]) Remove(id ID) {
	p.cache.modify(func() {
		delete(p.items, id)
		p.writes[id] = localWrite{isDeleted: true}
	})
}

// Refresh waits for a poll that starts after the call.
func (p *Poller[ID, T]) Refresh(ctx context.Context, interval Interval) error {
	_, err := p.waitForPoll(ctx, interval)
	return err
}

// WaitUntil polls every interval until condition returns true. It returns false only after a poll
// that started later than timeout, so a delay in the rate limiter cannot cause a false timeout.
func (p *Poller[ID, T]) WaitUntil(
	ctx context.Context, interval Interval, timeout time.Duration, condition func(listing map[ID]T) bool,
) (bool, error) {
	deadline := time.Now().Add(p.cache.client.Scale(timeout))
	for {
		result, err := p.waitForPoll(ctx, interval)
		if err != nil {
			return false, err
		}
		if isMet := condition(result.items); isMet || !result.startTime.Before(deadline) {
			return isMet, nil
		}
	}
}

func (p *Poller[ID, T]) waitForPoll(ctx context.Context, interval Interval) (poll[ID, T], error) {
	p.cache.mu.Lock()
	minNumber := p.startedCount + 1
	p.cache.mu.Unlock()
	for ctx.Err() == nil {
		latest, pollFinished, delay := p.startPollIfDue(minNumber, interval())
		if latest.number >= minNumber {
			if !errors.Is(latest.err, doapi.ErrIndeterminate) {
				return latest, latest.err
			}
			minNumber = latest.number + 1 // a transient failure of the listing must not fail a droplet
			continue
		}
		select {
		case <-pollFinished:
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
	return poll[ID, T]{}, context.Cause(ctx)
}

// startPollIfDue returns the latest poll, a channel that closes when the next finishes, and the delay until the next
// call.
func (p *Poller[ID, T]) startPollIfDue(
	minNumber int, interval time.Duration,
) (latest poll[ID, T], pollFinished <-chan struct{}, delay time.Duration) {
	maxDelay := p.cache.client.Scale(time.Second) // the interval may shorten in the meantime
	p.cache.mu.Lock()
	defer p.cache.mu.Unlock()
	delay = time.Until(p.lastStartTime.Add(interval))
	if p.latest.number < minNumber && !p.isPolling && delay <= 0 {
		p.startPoll()
	}
	if p.isPolling {
		return p.latest, p.pollFinished, time.Hour
	}
	return p.latest, p.pollFinished, min(delay, maxDelay)
}

func (p *Poller[ID, T]) startPoll() {
	p.startedCount++
	p.lastStartTime = time.Now()
	p.isPolling = true
	result := poll[ID, T]{number: p.startedCount, startTime: p.lastStartTime}
	polled := p.source
	if p.filter != nil {
		polled.listers = p.filter
	}
	p.cache.polls.Go(func() {
		result.items, result.err = polled.read(p.cache.pollContext)
		p.finishPoll(result)
	})
}

func (p *Poller[ID, T]) finishPoll(result poll[ID, T]) {
	p.cache.modify(func() {
		if result.err == nil {
			p.mergePoll(result)
		}
		p.latest = result
		p.isPolling = false
		close(p.pollFinished)
		p.pollFinished = make(chan struct{})
	})
}

// mergePoll replaces the cached items with result.items. It keeps an item that this run wrote after
// the poll started, and a created item that is unlisted and younger than ConsistencyTimeout.
func (p *Poller[ID, T]) mergePoll(result poll[ID, T]) {
	if p.filter == nil {
		maps.DeleteFunc(p.items, func(id ID, _ T) bool {
			_, isListed := result.items[id]
			return !isListed && !p.mayBeListedLate(p.writes[id], result.startTime)
		})
	}
	for id, item := range result.items {
		write, isWritten := p.writes[id]
		if write.isDeleted || write.pollNumber >= result.number {
			continue
		}
		p.items[id] = item
		if isWritten {
			write.isUnlisted = false
			p.writes[id] = write
		}
	}
}

// mayBeListedLate reports whether a listing that starts at startTime could omit the item only because it is new.
func (p *Poller[ID, T]) mayBeListedLate(write localWrite, startTime time.Time) bool {
	return write.isUnlisted && startTime.Sub(write.createdAt) < p.cache.client.Scale(ConsistencyTimeout)
}

// waitForConsistency returns once each created item has been listed, or is older than ConsistencyTimeout.
// A run that lasts longer than that after its creates, as when it boots a droplet, sends no request here.
func (p *Poller[ID, T]) waitForConsistency(ctx context.Context) error {
	var interval time.Duration
	for !p.isConsistent() {
		if err := p.Refresh(ctx, func() time.Duration { return p.cache.client.Scale(interval) }); err != nil {
			return err
		}
		interval = min(max(2*interval, time.Second), 4*time.Second)
	}
	return nil
}

func (p *Poller[ID, T]) isConsistent() bool {
	p.cache.mu.Lock()
	defer p.cache.mu.Unlock()
	for _, write := range p.writes {
		if p.mayBeListedLate(write, time.Now()) {
			return false
		}
	}
	return true
}
