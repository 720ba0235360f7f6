package orchestrator

import (
	"cmp"
	"slices"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/internal/planner"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// A Plan has the changes that lead from a snapshot to a goal.
//
// [Orchestrator.Apply] plans again once it holds the lock. It fails if the new plan would
// delete, release or unassign anything that this plan does not, or would do so earlier.
type Plan struct {
	Report
	Account string   // the team and its user
	Changes []Change // the nodes' changes in order of execution, and then the cluster's
	// MonthlyCost is the cluster's cost in dollars once the plan is applied.
	MonthlyCost float64
	Quotas      []Quota
	SSHKeys     map[string][]string // by group, the names of the keys that its new droplets get
	// ExtraTimeout is how much longer than usual the plan may take, as to resize large disks.
	ExtraTimeout time.Duration
	// Binding also makes Apply reject spending on a node that Changes lacks. Set it if a person has approved the plan.
	Binding bool
	// Interrupt, once it is closed, stops a rollback that continues after Apply's deadline.
	Interrupt <-chan struct{}

	spec    Spec
	goal    Goal
	planner planner.Planner
	result  *planner.Result
	err     error
}

// NewPlan computes the changes. It sends no request and reads no clock. If it rejects
// the goal, it returns every reason, and a plan that can be shown but not applied.
func NewPlan(spec Spec, goal Goal, snapshot *Snapshot) (*Plan, error) {
	snapshot = cmp.Or(snapshot, &Snapshot{})
	goalPlanner, err := validateGoal(spec, goal)
	if err != nil {
		return newRejectedPlan(spec, err), err
	}
	observation := snapshot.observation
	if saved, isSaved := goal.(*SavedPlan); isSaved {
		if err := planner.VerifyInputs(spec, saved.approval, observation.Account); err != nil {
			return newRejectedPlan(spec, err), err
		}
		goal = saved.Goal
		observation.Approval = saved.approval
		observation.ApprovedOrder = saved.approval.Order
	}
	cluster := goalPlanner.Traits().Resolve(spec, snapshot.listings, state.Overrides{})
	if !planner.HasRequiredListings(goalPlanner, cluster) {
		return newRejectedPlan(spec, planner.ErrSnapshotMismatch), planner.ErrSnapshotMismatch
	}
	result := planner.PlanBeforeLock(goalPlanner, userdata.NewRenderer(cluster, userdata.NewCache()), observation)
	p := &Plan{
		Report: result.Report(snapshot.formatNote), Account: snapshot.observation.Account.Name,
		Changes: slices.Clone(result.Plan.Changes), MonthlyCost: result.ComputeMonthlyCost(),
		Quotas: result.Quotas(), SSHKeys: result.SSHKeyNames(), ExtraTimeout: result.ExtraTimeout(),
		spec: spec, goal: goal, planner: goalPlanner, result: result, err: result.Err(),
	}
	return p, p.err
}

func newRejectedPlan(spec Spec, err error) *Plan {
	return &Plan{Report: Report{Cluster: &Cluster{Name: spec.Name}}, err: err}
}

// checkUsable returns why the plan cannot be applied or saved, or nil.
func (p *Plan) checkUsable() error {
	if p.result == nil && p.err == nil {
		return diag.Errorf(diag.InvalidUsage, "the plan does not come from NewPlan")
	}
	return p.err
}
