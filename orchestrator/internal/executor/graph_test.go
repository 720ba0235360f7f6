package executor

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/flotilla/flotilla/orchestrator/internal/plan"
)

func TestRunGraphStartsEachStepAfterOnlyItsDependencies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var steps []plan.Step
		for field := range strings.FieldsSeq("a slow b:a c:b,slow bad worse d:bad e:d,worse,a") {
			name, dependencies, _ := strings.Cut(field, ":")
			step := plan.Step{ID: plan.StepID(name), Node: name}
			for dependency := range strings.FieldsFuncSeq(dependencies, func(r rune) bool { return r == ',' }) {
				step.DependsOn = append(step.DependsOn, plan.StepID(dependency))
			}
			steps = append(steps, step)
		}
		startTime := time.Now()
		var mu sync.Mutex
		endSeconds := map[string]int{}
		// A step takes one second for each letter of its name.
		runStep := func(result *stepResult) error {
			name := result.step.Node
			if result.isSkipped {
				return fmt.Errorf("needs %s", result.failedNodes)
			}
			time.Sleep(time.Duration(len(name)) * time.Second)
			if name == "bad" || name == "worse" {
				return errors.New("failed")
			}
			mu.Lock()
			defer mu.Unlock()
			endSeconds[name] = int(time.Since(startTime).Seconds())
			return nil
		}

		err := joinErrors(runGraph(steps, runStep))

		if diff := cmp.Diff(map[string]int{"a": 1, "slow": 4, "b": 2, "c": 5}, endSeconds); diff != "" {
			t.Error(diff)
		}
		if diff := cmp.Diff("bad, worse: failed\nd: needs [bad]\ne: needs [bad worse]", err.Error()); diff != "" {
			t.Error(diff)
		}
	})
}
