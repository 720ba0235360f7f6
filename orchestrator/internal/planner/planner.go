// Package planner computes the plan for a goal. It is pure: it sends no request and reads no clock.
//
// Each goal has a file, whose addSteps method adds the goal's steps in order of execution. The
// goals share the functions in the other files, which compare one resource type each with the spec.
package planner

import (
	"slices"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// A Planner plans one goal, such as [Up] or [Down].
type Planner interface {
	// Traits returns the properties of the goal that do not depend on the account.
	Traits() Traits
	// RequestCatalog returns the parts of the catalog that planning needs.
	RequestCatalog(cluster *state.Resolved) state.CatalogRequest
	// RequestProbes returns the probes whose results planning needs.
	RequestProbes(renderer *userdata.Renderer) ProbeRequest

	addSteps(d *draft)
}

// Traits determine how the account is read and locked for a goal.
type Traits struct {
	// Name is stored in the lock's lease.
	Name     string
	Scope    Scope
	IDPolicy IDPolicy
	// RequiresSnapshots lists the snapshots even if no tag shows any.
	RequiresSnapshots bool
	// AllowsUnfinishedRestore is false for a goal that would take a restore's droplets for those of a replace.
	AllowsUnfinishedRestore bool
	// SkipsLock neither takes the lock nor waits for it.
	SkipsLock bool
	// MinimalReadTarget, if it is set, limits the listings to what a failover of that node or group needs.
	MinimalReadTarget *string
	// CompatibleGoals are the names of the goals after whose interruption this goal
	// can start before their last writes are listed, if [CanSkipConsistencyWait] agrees.
	CompatibleGoals []string
}

// A Scope selects the desired nodes.
type Scope int

// The scopes.
const (
	ScopeSpec    Scope = iota // the spec's nodes
	ScopeDestroy              // none; approving the plan approves the removal of everything that the cluster owns
	ScopeAccount              // the nodes that the account has
)

// An IDPolicy selects how the spec's ID is compared with the cluster's.
type IDPolicy int

// The ID policies.
const (
	RequireEqualID      IDPolicy = iota
	RequireEqualIDIfSet          // a cluster that has no ID accepts any
	IgnoreID
)

// Resolve returns the state of the cluster of spec, in the goal's scope.
func (t Traits) Resolve(spec api.Spec, listings state.Listings, overrides state.Overrides) *state.Resolved {
	current := state.Discover(store.ClusterName(spec.Name), listings, overrides)
	switch t.Scope {
	case ScopeDestroy:
		return state.ResolveForDestroy(spec, current)
	case ScopeAccount:
		return state.ResolveFromAccount(current)
	default:
		return state.Resolve(spec, current)
	}
}

// CheckAccess returns an error if the goal may neither change cluster nor connect to its nodes.
func (t Traits) CheckAccess(cluster *state.Resolved) error {
	switch {
	case cluster.AccessErr != nil || t.IDPolicy == IgnoreID:
		return cluster.AccessErr
	case t.IDPolicy == RequireEqualIDIfSet:
		return cluster.CheckIDIfSet()
	}
	return cluster.CheckID()
}

// CanSkipConsistencyWait reports whether a run that only adds resources can start after another such run was
// interrupted, because no new IP can be unlisted. The run's own polls find a droplet that is listed late.
func CanSkipConsistencyWait(cluster *state.Resolved) bool {
	mayHaveReserved := cluster.ProjectID != "" && slices.ContainsFunc(cluster.Nodes, (*state.Node).NeedsIP)
	return !cluster.HasUnlistedResource() && !mayHaveReserved
}

// A ProbeRequest lists the probes to run once before planning. The zero value requests none.
type ProbeRequest struct {
	Mode     plan.ProbeMode
	Droplets []*state.Droplet
	// StopsAtFirstReady cancels the other probes once one of Droplets is ready.
	StopsAtFirstReady bool
	// MountPathDroplets may have data at a path where their replacements will mount a new volume.
	MountPathDroplets []*state.Droplet
	// ListenerNodes has the droplets whose listeners are read, each with the node to log in as.
	ListenerNodes map[*state.Droplet]*state.Node
}

// merge adds the droplets of other, and takes its mode.
func (r *ProbeRequest) merge(other ProbeRequest) {
	isNew := func(droplet *state.Droplet) bool { return !slices.Contains(r.Droplets, droplet) }
	r.Mode = other.Mode
	r.Droplets = append(r.Droplets, lists.Filter(other.Droplets, isNew)...)
	r.MountPathDroplets = append(r.MountPathDroplets, other.MountPathDroplets...)
}

// An Observation is the input of planning, besides the cluster's state.
type Observation struct {
	Account  state.Account
	Time     time.Time // on the API's clock
	User     string    // USER@HOST
	UserKeys []state.UserKey
	// Health and MountPaths have the results of the goal's [ProbeRequest].
	Health, MountPaths state.ProbeResults
	Listeners          map[int]state.ListenerResult // likewise, by droplet ID
	// ApprovedOrder is [Result.Order] of the plan that the user approved, if there is one.
	ApprovedOrder plan.Order
	// Approval is set when a saved plan is applied.
	Approval *plan.Approval
}

// ErrSnapshotMismatch is the error for an observation that lacks what the plan needs.
var ErrSnapshotMismatch = diag.Errorf(diag.SnapshotMismatch, "the snapshot was not observed for this spec and goal").
	WithHint("pass the same spec and goal to Observe")

// HasRequiredListings reports whether the listings of cluster are sufficient for planner.
func HasRequiredListings(planner Planner, cluster *state.Resolved) bool {
	listings := cluster.Listings
	if planner.Traits().MinimalReadTarget != nil {
		return listings.Droplets != nil
	}
	if planner.Traits().RequiresSnapshots && listings.Snapshots == nil {
		return false
	}
	return listings.IsComplete() && listings.Catalog.Satisfies(planner.RequestCatalog(cluster))
}

// PlanBeforeLock returns the plan to show to the user. It adds to [PlanUnderLock] the conditions for taking the lock.
func PlanBeforeLock(planner Planner, renderer *userdata.Renderer, observation Observation) *Result {
	result := computePlan(planner, planner.Traits(), renderer, observation)
	d := result.draft
	cluster := d.cluster
	p := result.Plan
	if !d.traits.SkipsLock && cluster.Lease != nil {
		// The listings cannot be trusted until the holder has finished, or its last writes are listed.
		description := cluster.Lease.DescribeState(observation.Time)
		p.Changes = append(p.Changes, *newChange(api.OpWait, api.ReasonLockHeld, "", 0, "%s", description))
	} else {
		result.verifyApproval()
	}
	if !d.traits.SkipsLock && cluster.Lease == nil && len(p.Changes) > 0 {
		d.checkProjectName(cluster.Name.LockName())
	}
	if len(p.Changes) > 0 && d.writesProject {
		d.checkProjectName(cluster.Name.ProjectName())
	}
	if reason := observation.Account.LockReason; len(p.Changes) > 0 && reason != "" {
		d.addError(diag.Errorf(diag.AccountLocked, "the account is locked: %s", reason))
	}
	return result
}

// PlanUnderLock returns the plan for the cluster of renderer.
func PlanUnderLock(planner Planner, renderer *userdata.Renderer, observation Observation) *Result {
	result := computePlan(planner, planner.Traits(), renderer, observation)
	result.verifyApproval()
	return result
}

func computePlan(planner Planner, traits Traits, renderer *userdata.Renderer, observation Observation) *Result {
	accessErr := traits.CheckAccess(renderer.Cluster)
	if accessErr != nil {
		// The report must not show another cluster's nodes as the spec's.
		renderer = renderer.WithCluster(traits.Resolve(renderer.Cluster.Spec, state.Listings{}, state.Overrides{}))
	}
	d := newDraft(traits, renderer, observation)
	switch {
	case accessErr != nil:
		d.addError(accessErr)
	case d.cluster.Restore != nil && !traits.AllowsUnfinishedRestore:
		d.addError(d.newUnfinishedRestoreError())
	default:
		planner.addSteps(d)
	}
	p := d.builder.Build(d.steps, d.actionsAfterUnlock)
	p.Cluster = string(d.cluster.Name)
	p.ClusterID = d.cluster.Metadata.ID
	p.Goal = traits.Name
	p.Diagnostics = d.listDiagnostics()
	return &Result{Plan: p, draft: d}
}
