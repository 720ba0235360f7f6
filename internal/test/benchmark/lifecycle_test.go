//go:build benchmark

package benchmark

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/flotilla/flotilla/internal/simulator"
	"github.com/flotilla/flotilla/orchestrator"
)

func TestLifecycleGoalDurations(t *testing.T) {
	printHeader("nodes", "`up`", "`up` with nothing to do", "`status`", "`replace` one", "`down`: billing stops",
		"`down` ends")
	for _, nodeCount := range []int{3, 100, 1000} {
		synctest.Test(t, func(t *testing.T) { printRow(measureLifecycle(t, nodeCount)...) })
	}
}

// measureLifecycle runs each goal an hour after the previous goal, and returns a table row.
func measureLifecycle(t *testing.T, nodeCount int) []string {
	t.Helper()
	api := newSimulator(simulator.Config{})
	cells := []string{fmt.Sprint(nodeCount)}
	for _, goal := range []orchestrator.Goal{
		orchestrator.Up{}, orchestrator.Up{}, orchestrator.Status{},
		orchestrator.Replace{Nodes: []string{"bench-node-0"}},
	} {
		time.Sleep(time.Hour)
		cells = append(cells, measureGoal(t, api, newSpec(nodeCount), goal).String())
	}

	time.Sleep(time.Hour)
	billedDuration := make(chan time.Duration, 1)
	go func() { billedDuration <- measureBilledDuration(api) }()
	down := measureGoal(t, api, newSpec(nodeCount), orchestrator.Down{})
	return append(cells, formatSeconds(<-billedDuration), down.String())
}

// measureBilledDuration returns the time until the account has no droplets and no reserved IPs.
func measureBilledDuration(api *simulator.Simulator) time.Duration {
	startTime := time.Now()
	for {
		var resourceCount int
		api.Edit(func(account *simulator.Account) { resourceCount = len(account.Droplets) + len(account.IPs) })
		time.Sleep(100 * time.Millisecond)
		if resourceCount == 0 {
			return time.Since(startTime)
		}
	}
}
