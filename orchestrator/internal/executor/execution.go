package executor

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// An Execution is one plan in progress.
type Execution struct {
	*Executor
	// renderer and planned have the state that the plan was computed from.
	renderer *userdata.Renderer
	planned  *state.Resolved

	// getImportRenderer has the state at its first call, which follows the labelling of all imported volumes.
	getImportRenderer func() *userdata.Renderer

	lastStepResult chan bool
	outcome        chan plan.Outcome

	stepsMu      sync.Mutex
	startTimes   map[plan.StepID]time.Time
	newDroplets  map[store.NodeKey]*state.Droplet
	newVolumeIDs map[volumeKey]string
}

// Start runs the steps of p in the background. renderer has the state that p was computed from.
// The caller must call [Execution.Wait].
func (e *Executor) Start(ctx context.Context, p *plan.Plan, renderer *userdata.Renderer) *Execution {
	x := &Execution{
		Executor: e, renderer: renderer, planned: renderer.Cluster,
		lastStepResult: make(chan bool, 1), outcome: make(chan plan.Outcome, 1),
		startTimes: map[plan.StepID]time.Time{}, newDroplets: map[store.NodeKey]*state.Droplet{},
		newVolumeIDs: map[volumeKey]string{},
	}
	x.getImportRenderer = sync.OnceValue(func() *userdata.Renderer { return renderer.WithCluster(e.Cluster()) })
	lastID := p.Steps[len(p.Steps)-1].ID
	runStep := func(result *stepResult) error {
		if result.step.ID == lastID {
			x.lastStepResult <- !result.isSkipped
		}
		return x.runStep(ctx, result)
	}
	go func() { x.outcome <- x.newOutcome(runGraph(p.Steps, runStep)) }()
	return x
}

// WaitForWrites returns once no step is left that writes, and reports whether all of those succeeded.
// Probes may still be running. It may be called only once.
func (x *Execution) WaitForWrites() bool { return <-x.lastStepResult }

// Wait returns once every step has ended or been skipped. It may be called only once.
func (x *Execution) Wait() plan.Outcome { return <-x.outcome }

// RunAfterUnlock runs [plan.Plan.StepsAfterUnlock] of p, which is the execution's plan.
func (x *Execution) RunAfterUnlock(ctx context.Context, p *plan.Plan) error {
	return joinErrors(runGraph(p.StepsAfterUnlock, func(result *stepResult) error { return x.runStep(ctx, result) }))
}

func (x *Execution) newOutcome(results []*stepResult) plan.Outcome {
	outcome := plan.Outcome{Err: joinErrors(results), NewDroplets: x.newDroplets}
	for _, result := range results {
		if result.err != nil && !result.isSkipped {
			outcome.Failed = append(outcome.Failed, result.step)
		}
	}
	return outcome
}

func (x *Execution) runStep(ctx context.Context, result *stepResult) error {
	step := result.step
	t := x.newTask(step.Node)
	if result.isSkipped {
		return t.reportFailure(t.handleSkipped(ctx, step.Action, result.failedNodes))
	}
	startTime := x.recordStart(step)
	if timeout := step.Deadline.Timeout; timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, startTime.Add(timeout), diag.TimeoutError(timeout))
		defer cancel()
	}
	err := t.dispatchAction(context.WithValue(ctx, runningStepKey{}, step), step.Action)
	if err != nil && step.Phase != plan.PhaseNone {
		x.activity.isInCutover.Store(false)
	}
	return t.reportFailure(err)
}

// recordStart returns the time from which the deadline of step counts.
func (x *Execution) recordStart(step plan.Step) time.Time {
	x.stepsMu.Lock()
	defer x.stepsMu.Unlock()
	x.startTimes[step.ID] = time.Now()
	return x.startTimes[cmp.Or(step.Deadline.From, step.ID)]
}

// setNewDroplet sets the droplet that a [plan.DropletRef] with no ID refers to. d may be nil.
func (x *Execution) setNewDroplet(node plan.NodeRef, d *state.Droplet) {
	x.stepsMu.Lock()
	defer x.stepsMu.Unlock()
	x.newDroplets[node.Key] = d
}

// getDroplet returns nil for a new droplet that has not been created yet.
func (x *Execution) getDroplet(ref plan.DropletRef) *state.Droplet {
	if ref.ID != 0 {
		return x.planned.Droplets[ref.ID]
	}
	x.stepsMu.Lock()
	defer x.stepsMu.Unlock()
	return x.newDroplets[ref.Key]
}

// getNode returns the node as it was when the plan was computed.
func (x *Execution) getNode(ref plan.NodeRef) *state.Node { return x.planned.GetNode(ref.Key) }

type runningStepKey struct{}

// GetRunningStep returns the step whose handler received ctx, or the zero step, which may not write.
func GetRunningStep(ctx context.Context) plan.Step {
	step, _ := ctx.Value(runningStepKey{}).(plan.Step)
	return step
}

// A task is one running step. It emits its node's events, and names the current stage in a failure.
type task struct {
	*Execution
	node  string
	stage api.Stage
}

func (x *Execution) newTask(node string) *task {
	x.mu.Lock()
	defer x.mu.Unlock()
	return &task{Execution: x, node: node, stage: x.stages[node]}
}

func (t *task) enterStage(stage api.Stage, format string, args ...any) {
	t.stage = stage
	t.mu.Lock()
	t.stages[t.node] = stage
	if stage == api.StageDone || stage == api.StageRemoved || stage == api.StageFailed {
		delete(t.stages, t.node)
	}
	t.mu.Unlock()
	t.config.OnEvent(api.Event{Node: t.node, Stage: stage, Detail: fmt.Sprintf(format, args...)})
}

func (t *task) reportFailure(err error) error {
	if err == nil || t.stage == "" {
		return err
	}
	err = fmt.Errorf("while %s: %w", t.stage, err)
	firstLine, _, _ := strings.Cut(err.Error(), "\n")
	t.enterStage(api.StageFailed, "%s", firstLine)
	return err
}
