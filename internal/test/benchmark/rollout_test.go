//go:build benchmark

package benchmark

import (
	"bytes"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/flotilla/flotilla/internal/simulator"
	"github.com/flotilla/flotilla/orchestrator"
)

// TestRolloutDuration measures each way to give every node a new image.
func TestRolloutDuration(t *testing.T) {
	printHeader("nodes", "`replace --stale`", "`up --rollout`", "`apply` of that")
	for _, nodeCount := range []int{3, 10, 100} {
		rollout := orchestrator.Up{Rollout: true}
		printRow(fmt.Sprint(nodeCount), measureImageChange(t, nodeCount, orchestrator.Replace{Stale: true}, false),
			measureImageChange(t, nodeCount, rollout, false), measureImageChange(t, nodeCount, rollout, true))
	}
}

func measureImageChange(t *testing.T, nodeCount int, goal orchestrator.Goal, savesPlan bool) (cell string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		api := newSimulator(simulator.Config{})
		spec := newSpec(nodeCount)
		measureGoal(t, api, spec, orchestrator.Up{})
		spec.Groups[0].Image = "debian-13-x64"
		if savesPlan {
			goal = savePlan(t, api, spec, goal)
		}
		time.Sleep(time.Hour)
		cell = measureGoal(t, api, spec, goal).String()
	})
	return cell
}

func savePlan(
	t *testing.T, api *simulator.Simulator, spec orchestrator.Spec, goal orchestrator.Goal,
) orchestrator.Goal {
	t.Helper()
	snapshot, err := newOrchestrator(t, api).Observe(t.Context(), spec, goal)
	if err != nil {
		t.Fatal(err)
	}
	plan, _ := orchestrator.NewPlan(spec, goal, snapshot) // Save returns the same error
	var file bytes.Buffer
	if err := plan.Save(&file); err != nil {
		t.Fatal(err)
	}
	saved, err := orchestrator.LoadPlan(&file)
	if err != nil {
		t.Fatal(err)
	}
	return saved
}
