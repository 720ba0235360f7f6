package executor

import (
	"errors"
	"slices"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// A stepResult is the progress of one step.
type stepResult struct {
	step         plan.Step
	dependents   []*stepResult
	pendingCount int  // dependencies that have not ended
	isSkipped    bool // a dependency failed or was skipped
	// failedNodes are the nodes of the failed steps among the step and its transitive dependencies.
	failedNodes []string
	err         error
}

// runGraph calls runStep for each of steps, concurrently, once its dependencies have ended. A failure marks only
// the step's transitive dependents as skipped. It returns the results in the order of steps.
func runGraph(steps []plan.Step, runStep func(*stepResult) error) []*stepResult {
	results := make([]*stepResult, len(steps))
	resultsByID := make(map[plan.StepID]*stepResult, len(steps))
	for i, step := range steps {
		results[i] = &stepResult{step: step, pendingCount: len(step.DependsOn)}
		resultsByID[step.ID] = results[i]
		for _, id := range step.DependsOn { // the steps are in topological order
			resultsByID[id].dependents = append(resultsByID[id].dependents, results[i])
		}
	}
	ended := make(chan *stepResult, len(steps))
	runAndReport := func(result *stepResult) {
		result.err = runStep(result)
		ended <- result
	}
	for _, result := range results {
		if result.pendingCount == 0 {
			go runAndReport(result)
		}
	}
	for range steps {
		result := <-ended
		if result.err != nil && !result.isSkipped && result.step.Node != "" {
			result.failedNodes = []string{result.step.Node}
		}
		for _, dependent := range result.dependents {
			dependent.isSkipped = dependent.isSkipped || result.isSkipped || result.err != nil
			if len(result.failedNodes) > 0 {
				dependent.failedNodes = lists.SortedUnique(slices.Concat(dependent.failedNodes, result.failedNodes))
			}
			dependent.pendingCount--
			if dependent.pendingCount == 0 {
				go runAndReport(dependent)
			}
		}
	}
	return results
}

// joinErrors returns each distinct error of results once, with the nodes that have it.
func joinErrors(results []*stepResult) error {
	var clusterErrs []error
	var nodeErrs state.NodeErrors
	for _, result := range results {
		if result.step.Node == "" {
			clusterErrs = append(clusterErrs, result.err)
		} else {
			nodeErrs.Add(api.Node{Name: result.step.Node}, result.err)
		}
	}
	return errors.Join(diag.JoinDistinct(clusterErrs...), nodeErrs.Err())
}
