package conformance

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/flotilla/flotilla/orchestrator"
)

const goalTimeout = 15 * time.Minute

// A testCluster is a temporary cluster with a random name.
type testCluster struct {
	t      *testing.T
	client *orchestrator.Orchestrator
	spec   orchestrator.Spec
}

func newTestCluster(t *testing.T, config orchestrator.Config) *testCluster {
	t.Helper()
	client, err := orchestrator.New(config)
	if err != nil {
		t.Fatal(err)
	}
	spec := orchestrator.Spec{Name: "acceptance-" + strings.ToLower(rand.Text()[:6])}
	return &testCluster{t: t, client: client, spec: spec}
}

// deleteResources runs down, and checks that a second down changes nothing.
func (c *testCluster) deleteResources() {
	first := c.runGoal(orchestrator.Down{Volumes: orchestrator.DeleteVolumes})
	second := c.runGoal(orchestrator.Down{})
	if !first.Begun || second.Changed {
		c.t.Errorf("resources may remain; check `flotilla list`, and run `flotilla down %s --delete-volumes`",
			c.spec.Name)
	}
}

// runGoal returns the result of goal. If the run fails, it marks the test as failed and returns an empty result.
func (c *testCluster) runGoal(goal orchestrator.Goal) *orchestrator.Result {
	ctx, cancel := context.WithTimeout(context.Background(), goalTimeout)
	defer cancel()
	result, err := c.client.Run(ctx, c.spec, goal)
	if err != nil {
		c.t.Errorf("%#v: %v", goal, err)
		return &orchestrator.Result{}
	}
	return result
}

// requireCondition stops the test if condition is false or the test has already failed.
func (c *testCluster) requireCondition(expected string, condition bool) {
	c.t.Helper()
	if !condition || c.t.Failed() {
		c.t.Fatalf("expected %s", expected)
	}
}
