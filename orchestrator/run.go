package orchestrator

import (
	"context"
	"errors"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/internal/executor"
	"github.com/flotilla/flotilla/orchestrator/internal/planner"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// rollbackTimeout limits a rollback, whichever deadline the replace has missed.
const rollbackTimeout = 10 * time.Minute

var errStepFailed = errors.New("a step has failed")

// A run executes a plan, and the plans that follow from its outcome.
type run struct {
	*session
	orchestrator *Orchestrator
	executor     *executor.Executor
	first        *planner.Result
}

// executePlan runs first, which is approved or its replan, and releases the lock.
func (o *Orchestrator) executePlan(s *session, approved *Plan, first *planner.Result) (*Result, error) {
	defer o.probes.ReuseConnections()()
	observation := first.Observation()
	r := &run{session: s, orchestrator: o, first: first}
	r.executor = executor.New(s.rollbackContext, executor.Config{
		Client: o.client, Probes: o.probes, Renderer: first.Renderer(), UserKeys: observation.UserKeys,
		ObservedAt: observation.Time, OnEvent: o.emitEvent,
		Resolve: func(listings state.Listings, overrides state.Overrides) *state.Resolved {
			return approved.planner.Traits().Resolve(approved.spec, listings, overrides)
		},
	})

	// The lock is released as soon as nothing is left to write, while probes may continue.
	execution := r.executor.Start(s.stepContext, first.Plan, first.Renderer())
	var finishErr error
	if execution.WaitForWrites() {
		finishErr = r.finishWrites(s.stepContext)
	} else if !first.CanRollBack() {
		finishErr = s.releaseLock(errStepFailed)
	}
	outcome := execution.Wait()
	err := diag.JoinDistinct(outcome.Err, finishErr)

	result := &Result{Begun: true}
	unconfirmedErr := err
	if err != nil && s.mayRollBack() {
		if rollback := first.NewRollback(outcome, r.executor.Cluster()); rollback != nil {
			rollbackErr := r.rollBack(s.rollbackContext, rollback)
			err = errors.Join(err, rollbackErr)
			result.RolledBack = rollbackErr == nil && rollback.RestoredNodes() != ""
			if result.RolledBack && !rollback.IsIndeterminate() { // a rollback confirms its own writes
				unconfirmedErr = nil
			}
		}
	}
	r.executor.Close()
	if err = errors.Join(err, s.releaseLock(unconfirmedErr)); err == nil {
		err = execution.RunAfterUnlock(s.stepContext, first.Plan)
	}

	findings := r.executor.Findings()
	result.Report = first.ReportOutcome(r.executor.RecordedCluster(), findings, o.config.Wording)
	result.Changed = s.hasWritten.Load()
	result.BootLogs = findings.BootLogs
	return result, err
}

// finishWrites runs the follow-up plans, waits until the listings show the run's writes, and releases the lock.
func (r *run) finishWrites(ctx context.Context) error {
	for current := r.first; current.HasFollowUp(); {
		current = current.PlanFollowUp(r.executor.Cluster())
		if err := r.executeNext(ctx, current); err != nil {
			return err
		}
	}
	if err := r.executor.WaitForConsistency(ctx); err != nil {
		return err
	}
	return r.releaseLock(nil)
}

func (r *run) executeNext(ctx context.Context, next *planner.Result) error {
	if err := next.Err(); err != nil {
		return err
	}
	return r.executor.Start(ctx, next.Plan, next.Renderer()).Wait().Err
}

func (r *run) rollBack(ctx context.Context, rollback planner.Rollback) error {
	ctx, cancel := context.WithTimeout(ctx, max(r.orchestrator.client.Scale(rollbackTimeout), time.Minute))
	defer cancel()
	detail := "deleting the unused replacement droplets"
	if node := rollback.RestoredNodes(); node != "" {
		detail = "rolling " + node + " back"
	}
	r.orchestrator.emitEvent(Event{Detail: detail})

	err := r.executor.RefreshAllDroplets(ctx)
	if err == nil {
		err = r.executeNext(ctx, r.first.PlanRollback(rollback, r.executor.Cluster()))
	}
	if err == nil && !rollback.IsIndeterminate() { // for the updates that had finished
		err = r.executeNext(ctx, r.first.PlanFollowUp(r.executor.Cluster()))
	}
	if err == nil {
		err = r.executor.WaitForConsistency(ctx)
	}
	if err != nil {
		return errors.Join(err,
			diag.Errorf(diag.RollbackFailed, "the rollback did not finish").WithHint("run %s", diag.SuggestAbort))
	}
	return nil
}
