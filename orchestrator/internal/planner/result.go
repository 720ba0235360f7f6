package planner

import (
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// A Result is a plan, with what its run needs besides the steps.
type Result struct {
	Plan  *plan.Plan
	draft *draft
}

// Err joins the reasons why the plan must not be executed, and is nil if there are none.
func (r *Result) Err() error { return diag.JoinDistinct(r.draft.errs...) }

// Renderer returns the state that the plan was computed from.
func (r *Result) Renderer() *userdata.Renderer { return r.draft.renderer }

// Observation returns the observation that the plan was computed from.
func (r *Result) Observation() Observation { return r.draft.Observation }

// ComputeMonthlyCost returns the cluster's cost once the plan is applied.
func (r *Result) ComputeMonthlyCost() float64 {
	cost := r.draft.cluster.ComputeBill().Monthly
	for _, change := range r.Plan.Changes {
		cost += change.MonthlyCost
	}
	return max(state.RoundToCent(cost), 0)
}

// Quotas returns the limits that the plan has a demand on.
func (r *Result) Quotas() []api.Quota { return r.draft.quotas }

// SSHKeyNames returns, by group, the names of the SSH keys that new droplets get.
func (r *Result) SSHKeyNames() map[string][]string { return r.draft.sshKeyNames }

// ExtraTimeout returns how much longer than usual the plan's steps may take.
func (r *Result) ExtraTimeout() time.Duration { return r.draft.extraTimeout }

// PendingDeleteIDs returns the droplets that the plan relies on, and that an earlier run may have deleted.
// A run waits for those to disappear, and plans again.
func (r *Result) PendingDeleteIDs() []int { return r.draft.pendingDeleteIDs }

// Order returns the order of the plan's updates.
func (r *Result) Order() plan.Order {
	order := plan.Order{UpdateIndexes: map[string]int{}, PrunesAfterRollout: r.draft.prune.followsRollout}
	for index, u := range r.draft.updates {
		order.UpdateIndexes[u.node.Name] = index
	}
	return order
}

// Verify returns an error if r, which was computed under the lock, exceeds approved.
func (r *Result) Verify(approved *Result, policy plan.ApprovalPolicy) error {
	current := r.draft.cluster
	previous := approved.draft.cluster
	if r.draft.traits.Scope == ScopeDestroy {
		if current.Exists() && previous.Exists() && current.Metadata.ID != previous.Metadata.ID {
			return plan.NewChangedError("remove another cluster of that name")
		}
		return nil
	}
	if r.draft.requiresOldDroplets {
		if err := verifyOldDropletsExist(current, previous); err != nil {
			return err
		}
	}
	if r.draft.Approval != nil { // it is the approval that limits the plan
		return nil
	}
	return plan.Verify(r.Plan, approved.Plan, policy)
}

// HasFollowUp reports whether [Result.PlanFollowUp] must run after the plan's writes.
func (r *Result) HasFollowUp() bool { return r.draft.followUp != nil && len(r.Plan.Changes) > 0 }

// PlanFollowUp returns the next plan, for the state that this plan has left: garbage collection, or the next round.
func (r *Result) PlanFollowUp(cluster *state.Resolved) *Result {
	next := r.planNext(r.draft.followUp, cluster)
	next.verifyApproval()
	return next
}

func (r *Result) planNext(planner Planner, cluster *state.Resolved) *Result {
	traits := planner.Traits()
	traits.IDPolicy = IgnoreID // the first plan has checked it
	return computePlan(planner, traits, r.draft.renderer.WithCluster(cluster), r.draft.Observation)
}
