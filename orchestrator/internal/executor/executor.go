// Package executor runs plans. It is the only package that performs a plan's I/O, and it
// never knows the goal: each action has all that its handler needs.
//
// graph.go schedules the steps, dispatch.go selects each action's handler, and the
// other files have the handlers for one resource type each.
package executor

import (
	"cmp"
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/cache"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/probe"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// Config has the dependencies of an [Executor].
type Config struct {
	Client *doapi.Client
	Probes *probe.Client
	// Renderer has the state that the run's first plan was computed from.
	Renderer *userdata.Renderer
	// Resolve derives the cluster's state from newer listings.
	Resolve  func(state.Listings, state.Overrides) *state.Resolved
	UserKeys []state.UserKey
	// ObservedAt is when the first listings were read, on the API's clock.
	ObservedAt time.Time
	OnEvent    func(api.Event)
}

// An Executor runs the plans of one run, which share its cache. It is safe for concurrent use.
type Executor struct {
	config   Config
	client   *doapi.Client
	cache    *cache.Cache
	recorder probe.Recorder
	activity activity

	mu sync.Mutex
	// batch starts the salt of each droplet that the run creates, until its high-water mark is stored.
	batch string
	// cluster is resolved from clusterVersion of the cache. It is nil after the overrides change.
	cluster        *state.Resolved
	clusterVersion int
	overrides      state.Overrides
	viewLookups    map[string]*viewLookup // by group, or "" for the common view
	stages         map[string]api.Stage   // of each node that has started and not finished
}

// An activity is what the run is waiting for. It sets poll intervals, and shows which rejections are transient.
type activity struct {
	bootingCount, assigningCount, deletingCount atomic.Int32
	lastAssignDuration                          atomic.Int64

	hasActiveDroplet atomic.Bool
	// isInCutover is true while a node's update is in progress and does not wait for a delete.
	isInCutover atomic.Bool
	// isSurgeRejected stops further surge creates.
	isSurgeRejected atomic.Bool
	// isTaggingForbidden is true if the token lacks the scope to tag an existing droplet.
	isTaggingForbidden atomic.Bool
}

// New returns an executor whose polls end with ctx. The caller must close it.
func New(ctx context.Context, config Config) *Executor {
	cluster := config.Renderer.Cluster
	e := &Executor{
		config: config, client: config.Client, cache: cache.New(ctx, config.Client, cluster.Listings),
		batch:       store.NewBatch(),
		overrides:   state.Overrides{Droplets: map[int]bool{}, IPs: map[store.NodeKey]netip.Addr{}},
		viewLookups: map[string]*viewLookup{}, stages: map[string]api.Stage{},
	}
	e.cache.FilterDroplets(cluster)
	// A clone must stay unowned after the run deletes its source droplet.
	for _, d := range cluster.UnmanagedDroplets {
		if d.Record.Generation > 0 {
			e.overrides.Droplets[d.ID] = false
		}
	}
	return e
}

// Close stops all polling.
func (e *Executor) Close() { e.cache.Close() }

// Cluster returns the cluster's state with the run's writes and polls applied.
func (e *Executor) Cluster() *state.Resolved {
	e.mu.Lock()
	defer e.mu.Unlock()
	if version := e.cache.Version(); e.cluster == nil || e.clusterVersion != version {
		e.cluster = e.config.Resolve(e.cache.Listings(), e.overrides)
		e.clusterVersion = version
	}
	return e.cluster
}

// RecordedCluster is [Executor.Cluster] without the IPs that the run has reserved and not recorded.
// No step may be running.
func (e *Executor) RecordedCluster() *state.Resolved {
	return e.config.Resolve(e.cache.Listings(), state.Overrides{Droplets: e.overrides.Droplets})
}

// Findings returns the run's probe results and notes. No step may be running.
func (e *Executor) Findings() plan.Findings { return e.recorder.Findings() }

// WaitForConsistency returns once the next run cannot miss a resource that this run has created.
func (e *Executor) WaitForConsistency(ctx context.Context) error {
	return e.cache.WaitForConsistency(ctx)
}

// RefreshAllDroplets reads the unfiltered droplet listing, which is the only one that shows deletions.
func (e *Executor) RefreshAllDroplets(ctx context.Context) error {
	return e.cache.Droplets.ClearFilter(ctx)
}

func (e *Executor) updateOverrides(apply func(*state.Overrides)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	apply(&e.overrides)
	e.cluster = nil
}

// getNodeIP returns the IP of n, which this run may have reserved.
func (e *Executor) getNodeIP(n *state.Node) netip.Addr {
	e.mu.Lock()
	defer e.mu.Unlock()
	return cmp.Or(n.IP, e.overrides.IPs[n.Key()])
}

func (e *Executor) getBatch() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.batch
}

// startBatch precedes storing high-water marks: a later droplet in a marked batch would be treated as a clone.
func (e *Executor) startBatch() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.batch = store.NewBatch()
}

func (e *Executor) addNote(code diag.Code, format string, args ...any) {
	e.recorder.AddNote(api.NewNote(code, format, args...))
}
