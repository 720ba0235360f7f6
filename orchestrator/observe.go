package orchestrator

import (
	"context"

	"github.com/flotilla/flotilla/orchestrator/internal/cache"
	"github.com/flotilla/flotilla/orchestrator/internal/parallel"
	"github.com/flotilla/flotilla/orchestrator/internal/planner"
	"github.com/flotilla/flotilla/orchestrator/internal/probe"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// A Snapshot is an account as it was read, for one spec and goal.
type Snapshot struct {
	listings    state.Listings
	observation planner.Observation
	formatNote  func(Hint) string
}

// Observe reads everything that planning goal for spec needs. For a goal that
// disrupts droplets or moves an IP, it also runs the probes. It writes nothing.
func (o *Orchestrator) Observe(ctx context.Context, spec Spec, goal Goal) (*Snapshot, error) {
	goalPlanner, err := validateGoal(spec, goal)
	if err != nil {
		return nil, err
	}
	traits := goalPlanner.Traits()
	var listings state.Listings
	var account state.Account
	readAccount := func() (err error) {
		account, err = cache.ReadAccount(ctx, o.client)
		return err
	}
	readListings := func() (err error) {
		if target := traits.MinimalReadTarget; target != nil {
			listings, err = cache.ReadMinimalListings(ctx, o.client, spec, planner.FindGroup(spec, *target))
		} else {
			listings, err = cache.ReadListings(ctx, o.client, traits.RequiresSnapshots)
		}
		return err
	}
	if err := parallel.Do(readAccount, readListings); err != nil {
		return nil, cache.SelectMainError(err)
	}
	observation := planner.Observation{Account: account, Time: o.client.Now(), User: o.process.User}

	cluster := traits.Resolve(spec, listings, state.Overrides{})
	listings.Catalog, err = cache.CompleteCatalog(ctx, o.client, state.Catalog{}, goalPlanner.RequestCatalog(cluster))
	if err != nil {
		return nil, err
	}
	cluster.Listings.Catalog = listings.Catalog
	observation.UserKeys = listings.Catalog.ParseUserKeys(o.config.PublicKeys, o.config.IdentityFiles)
	if traits.CheckAccess(cluster) == nil {
		o.runProbes(ctx, goalPlanner, cluster, &observation)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return &Snapshot{listings, observation, o.config.Wording}, nil
}

// runProbes adds to observation the results of the probes that goalPlanner requests.
func (o *Orchestrator) runProbes(
	ctx context.Context, goalPlanner planner.Planner, cluster *state.Resolved, observation *planner.Observation,
) {
	defer o.probes.ReuseConnections()()
	checker := o.newHealthChecker(cluster, observation.UserKeys)
	request := goalPlanner.RequestProbes(checker.Renderer)
	checker.Policy.Mode = request.Mode
	if request.StopsAtFirstReady {
		observation.Health = checker.ProbeUntilFirstReady(ctx, cluster, request.Droplets)
	} else {
		observation.Health = checker.ProbeAll(ctx, cluster, request.Droplets)
	}
	observation.MountPaths = checker.CheckMountPaths(ctx, request.MountPathDroplets)
	observation.Listeners = checker.ReadListeners(ctx, request.ListenerNodes)
}

// observeForSSH returns a checker that can connect to the nodes of spec.
func (o *Orchestrator) observeForSSH(ctx context.Context, spec Spec) (probe.HealthChecker, error) {
	snapshot, err := o.Observe(ctx, spec, Status{})
	if err != nil {
		return probe.HealthChecker{}, err
	}
	traits := planner.Status{}.Traits()
	cluster := traits.Resolve(spec, snapshot.listings, state.Overrides{})
	return o.newHealthChecker(cluster, snapshot.observation.UserKeys), traits.CheckAccess(cluster)
}

func (o *Orchestrator) newHealthChecker(cluster *state.Resolved, userKeys []state.UserKey) probe.HealthChecker {
	return probe.HealthChecker{
		Client: o.probes, Renderer: userdata.NewRenderer(cluster, userdata.NewCache()), UserKeys: userKeys,
		Recorder: &probe.Recorder{},
	}
}
