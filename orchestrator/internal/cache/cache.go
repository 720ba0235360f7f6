package cache

import (
	"context"
	"maps"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/parallel"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// ConsistencyTimeout is how long a write may take to appear in a listing.
const ConsistencyTimeout = 30 * time.Second

// A Cache has the listings that a plan was computed from, with the run's writes and polls applied.
type Cache struct {
	Projects  *Poller[string, godo.Project]
	Droplets  *Poller[int, godo.Droplet]
	Volumes   *Poller[string, godo.Volume]
	Snapshots *Poller[string, godo.Snapshot]
	Firewalls *Poller[string, godo.Firewall]
	Tags      *Poller[string, godo.Tag] // by lower-case name
	IPs       *Poller[netip.Addr, godo.ReservedIP]
	SSHKeys   *Poller[int, godo.Key]

	client *doapi.Client
	// pollContext outlives any single waiter.
	pollContext          context.Context
	cancelPolls          context.CancelFunc
	polls                sync.WaitGroup
	hasResentCreate      atomic.Bool
	isVolumesForbidden   atomic.Bool
	isSnapshotsForbidden atomic.Bool
	catalog              state.Catalog

	mu      sync.Mutex // also guards each poller
	version int
}

// New returns a cache that starts with listings. The caller must close it.
func New(ctx context.Context, client *doapi.Client, listings state.Listings) *Cache {
	c := &Cache{client: client, catalog: listings.Catalog}
	c.pollContext, c.cancelPolls = context.WithCancel(ctx)
	c.Projects = newPoller(c, newProjectSource(client))
	c.Droplets = newPoller(c, newDropletSource(client))
	c.Volumes = newPoller(c, newVolumeSource(client, &c.isVolumesForbidden))
	c.Snapshots = newPoller(c, newSnapshotSource(client, &c.isSnapshotsForbidden))
	c.Firewalls = newPoller(c, newFirewallSource(client))
	c.Tags = newPoller(c, newTagSource(client))
	c.IPs = newPoller(c, newIPSource(client))
	c.SSHKeys = newPoller(c, newSSHKeySource(client))
	c.SSHKeys.reset(listings.Catalog.SSHKeys)
	c.reset(listings)
	return c
}

func (c *Cache) reset(listings state.Listings) {
	c.Projects.reset(listings.Projects)
	c.Droplets.reset(listings.Droplets)
	c.Volumes.reset(listings.Volumes)
	c.Snapshots.reset(listings.Snapshots)
	c.Firewalls.reset(listings.Firewalls)
	c.Tags.reset(listings.Tags)
	c.IPs.reset(listings.IPs)
	c.isVolumesForbidden.Store(listings.VolumesForbidden)
	c.isSnapshotsForbidden.Store(listings.SnapshotsForbidden)
}

// Close stops all polling.
func (c *Cache) Close() {
	c.cancelPolls()
	c.polls.Wait()
}

// Listings returns a copy of the cached listings.
func (c *Cache) Listings() state.Listings {
	c.mu.Lock()
	defer c.mu.Unlock()
	return state.Listings{
		Projects: maps.Clone(c.Projects.items), Droplets: maps.Clone(c.Droplets.items),
		Volumes: maps.Clone(c.Volumes.items), Firewalls: maps.Clone(c.Firewalls.items),
		Tags: maps.Clone(c.Tags.items), IPs: maps.Clone(c.IPs.items),
		VolumesForbidden: c.isVolumesForbidden.Load(), Catalog: c.catalog,
		Snapshots: maps.Clone(c.Snapshots.items), SnapshotsForbidden: c.isSnapshotsForbidden.Load(),
	}
}

// Version changes whenever the cached listings do.
func (c *Cache) Version() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.version
}

// HasResentCreate reports whether a create request was sent again, and so may have created a duplicate.
func (c *Cache) HasResentCreate() bool { return c.hasResentCreate.Load() }

// WaitForConsistency returns once no listing can omit a resource that this run has created.
func (c *Cache) WaitForConsistency(ctx context.Context) error {
	waiters := []func(context.Context) error{
		c.Projects.waitForConsistency, c.Droplets.waitForConsistency, c.Volumes.waitForConsistency,
		c.Firewalls.waitForConsistency, c.Tags.waitForConsistency, c.IPs.waitForConsistency,
		c.SSHKeys.waitForConsistency, c.Snapshots.waitForConsistency,
	}
	return parallel.Each(waiters, func(wait func(context.Context) error) error { return wait(ctx) })
}

// Reload replaces the cached listings with new ones, and discards the run's writes.
func (c *Cache) Reload(ctx context.Context) error {
	if err := c.WaitForConsistency(ctx); err != nil {
		return err
	}
	const requiresSnapshots = false
	listings, err := ReadListings(ctx, c.client, requiresSnapshots)
	if err != nil {
		return err
	}
	c.polls.Wait()
	c.modify(func() { c.reset(listings) })
	return nil
}

func (c *Cache) modify(apply func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	apply()
	c.version++
}

// An Interval returns the longest time that a waiter accepts between two polls. A poller uses the shortest.
type Interval func() time.Duration

// NoInterval is for a waiter that needs one poll immediately.
func NoInterval() time.Duration { return 0 }

// NewInterval is [Cache.NewAdaptiveInterval] for a constant base interval.
func (c *Cache) NewInterval(base time.Duration) Interval {
	return c.NewAdaptiveInterval(func() time.Duration { return base })
}

// NewAdaptiveInterval lengthens the result of getBase, which is in API time, when few requests are left and as
// the wait continues: to 2 s after a minute, and never to more than a fifteenth of the elapsed time.
func (c *Cache) NewAdaptiveInterval(getBase func() time.Duration) Interval {
	startTime := time.Now()
	return func() time.Duration {
		elapsed := time.Since(startTime)
		elapsedMinutes := float64(elapsed) / float64(c.client.Scale(time.Minute))
		backoff := min(time.Duration(float64(elapsed)*elapsedMinutes/30), elapsed/15, c.client.Scale(30*time.Second))
		// Under the rate limit, a waiter with a base of 2 s still gets half the polls of a waiter with 1 s.
		base := getBase()
		throttled := time.Duration(float64(c.client.MinPollInterval()) * min(max(base.Seconds(), 1), 6))
		return max(c.client.Scale(base), backoff, throttled)
	}
}
