package orchestrator

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/flotilla/flotilla/orchestrator/internal/cache"
	"github.com/flotilla/flotilla/orchestrator/internal/executor"
	"github.com/flotilla/flotilla/orchestrator/internal/lock"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/planner"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// A Result is the cluster as a run has left it.
type Result struct {
	Report
	// Begun is true if the plan was not rejected. If the run then failed, running it again resumes it.
	Begun bool
	// Changed is true if the run wrote to the account, other than to its lock.
	Changed bool
	// RolledBack is true if a replace or a restore has failed, and its nodes are on their old droplets again.
	RolledBack bool
	// BootLogs has, by node, the log of a droplet that a rollback has deleted.
	BootLogs map[string]string
}

// Apply executes a plan, and returns a result even if it fails.
//
// A plan with changes takes the cluster's lock, and waits for it if necessary.
// When ctx ends, the writes in flight finish and the lock is released.
func (o *Orchestrator) Apply(ctx context.Context, approved *Plan) (*Result, error) {
	approved = cmp.Or(approved, &Plan{})
	if err := approved.checkUsable(); err != nil {
		return &Result{Report: approved.Report}, err
	}
	s := newSession(ctx, approved.Interrupt)
	defer s.abort(nil)
	if len(approved.result.Plan.Changes) == 0 || approved.planner.Traits().SkipsLock {
		return o.executePlan(s, approved, approved.result)
	}

	held, err := o.acquireLock(ctx, approved, s.abort)
	if err != nil {
		return &Result{Report: approved.Report}, err
	}
	s.lock = held
	current, err := o.planUnderLock(s.stepContext, approved)
	if err == nil {
		err = held.WaitUntilListed(s.stepContext, current.Renderer().Cluster.Listings.Projects)
	}
	if err != nil {
		return &Result{Report: current.Report(o.config.Wording)}, errors.Join(err, s.releaseLock(nil))
	}
	return o.executePlan(s, approved, current)
}

func (o *Orchestrator) acquireLock(ctx context.Context, approved *Plan, onLost func(error)) (*lock.Lock, error) {
	cluster := approved.result.Renderer().Cluster
	return lock.Acquire(ctx, o.client, lock.Request{
		Cluster: cluster.Name, Goal: approved.planner.Traits().Name, Process: o.process,
		WasObserved: cluster.Lease != nil, OnLost: onLost,
		OnWait: func(reason string) { o.emitEvent(Event{Detail: reason}) },
		NeedsConsistencyWait: func(ctx context.Context, expired store.Lease) (bool, error) {
			return o.needsConsistencyWait(ctx, approved, expired)
		},
	})
}

// needsConsistencyWait reports whether approved must wait until the last writes of the holder of expired are listed.
func (o *Orchestrator) needsConsistencyWait(ctx context.Context, approved *Plan, expired store.Lease) (bool, error) {
	traits := approved.planner.Traits()
	if !slices.Contains(traits.CompatibleGoals, expired.Goal) {
		return true, nil
	}
	if traits.Scope == planner.ScopeDestroy { // each of its rounds reads the account again
		return false, nil
	}
	listings, err := cache.ReadListings(ctx, o.client, traits.RequiresSnapshots)
	if err != nil {
		return true, err
	}
	return !planner.CanSkipConsistencyWait(traits.Resolve(approved.spec, listings, state.Overrides{})), nil
}

// planUnderLock plans again, now that no other run can change the cluster, and verifies
// the result against approved. It returns the latest plan that it has, even with an error.
func (o *Orchestrator) planUnderLock(ctx context.Context, approved *Plan) (*planner.Result, error) {
	current, err := o.readAndPlan(ctx, approved)
	if err != nil {
		return current, err
	}
	if ids := current.PendingDeleteIDs(); len(ids) > 0 {
		o.emitEvent(Event{
			Detail: "waiting up to 2 minutes to see whether an earlier run's delete requests take effect",
		})
		if err := executor.WaitForPendingDeletes(ctx, o.client, ids); err != nil {
			return current, err
		}
		current, err = o.readAndPlan(ctx, approved)
	}
	if err := cmp.Or(err, current.Err()); err != nil {
		return current, err
	}
	policy := plan.ApproveDestruction
	if approved.Binding {
		policy = plan.ApproveSpending
	}
	return current, current.Verify(approved.result, policy)
}

// readAndPlan returns the approved plan, with an error, if the account cannot be read.
func (o *Orchestrator) readAndPlan(ctx context.Context, approved *Plan) (*planner.Result, error) {
	previous := approved.result.Renderer().Cluster
	listings, err := cache.ReadListings(ctx, o.client, approved.planner.Traits().RequiresSnapshots)
	if err != nil {
		return approved.result, err
	}
	var overrides state.Overrides
	if previous.Lease == nil { // otherwise the lock's holder may have reserved them
		overrides.UnownedIPs = previous.ListUnownedProjectIPs()
	}
	cluster := approved.planner.Traits().Resolve(approved.spec, listings, overrides)
	catalog := previous.Listings.Catalog
	catalog.ProjectResources = nil // the only part that another run changes
	catalog, err = cache.CompleteCatalog(ctx, o.client, catalog, approved.planner.RequestCatalog(cluster))
	if err != nil {
		return approved.result, err
	}
	observation := approved.result.Observation()
	observation.ApprovedOrder = approved.result.Order()
	cluster.Listings.Catalog = catalog
	return planner.PlanUnderLock(approved.planner, approved.result.Renderer().WithCluster(cluster), observation), nil
}
