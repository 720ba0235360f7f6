//go:build benchmark

package benchmark

import (
	"flag"
	"fmt"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/flotilla/flotilla/internal/simulator"
	"github.com/flotilla/flotilla/internal/test/baseline"
	"github.com/flotilla/flotilla/orchestrator"
)

var (
	tofuPath          = flag.String("tofu", "", "the OpenTofu `executable` to compare with flotilla")
	providerDirectory = flag.String("provider", "", "the `directory` that contains terraform-provider-digitalocean")
)

var parallelApplyArgs = []string{"apply", "-parallelism=100"}

// TestDurationComparedWithOpenTofu uses the same simulated durations for both tools. OpenTofu runs in real time and
// is mostly idle, so all of its runs are concurrent.
func TestDurationComparedWithOpenTofu(t *testing.T) {
	if *tofuPath == "" || *providerDirectory == "" {
		t.Skip("requires -tofu and -provider")
	}
	var tofuRuns sync.WaitGroup
	startTofu := func(cell *string, scenario tofuScenario) {
		tofuRuns.Go(func() { *cell = measureOpenTofu(t, scenario) })
	}
	var upRows, replaceRows [][]string
	for _, nodeCount := range nodeCounts {
		cells := []string{fmt.Sprint(nodeCount), "", "", "", "", ""}
		synctest.Test(t, func(t *testing.T) {
			api := newSimulator(simulator.Config{})
			cells[1] = formatSeconds(computeUpLowerBound(api, nodeCount))
			cells[2] = measureGoal(t, api, newSpec(nodeCount), orchestrator.Up{}).String()
		})
		startTofu(&cells[3], tofuScenario{nodeCount: nodeCount, commands: [][]string{{"apply"}}})
		startTofu(&cells[4], tofuScenario{nodeCount: nodeCount, commands: [][]string{parallelApplyArgs}})
		startTofu(&cells[5], tofuScenario{
			nodeCount: nodeCount, requestsPerSecond: 4, commands: [][]string{parallelApplyArgs},
		})
		upRows = append(upRows, cells)
	}
	for _, nodeCount := range []int{3, 10} {
		cells := []string{fmt.Sprint(nodeCount), "", "", ""}
		synctest.Test(t, func(t *testing.T) {
			api := newSimulator(simulator.Config{})
			spec := newSpec(nodeCount)
			cells[1] = formatSeconds(computeReplaceLowerBound(api, spec.Groups[0].Nodes))
			cells[2] = measureGoal(t, api, spec, prepareRollout(t, api, spec)).String()
		})
		var commands [][]string
		for i := range nodeCount {
			commands = append(commands, []string{"apply", fmt.Sprintf("-replace=digitalocean_droplet.node[%d]", i)})
		}
		startTofu(&cells[3], tofuScenario{nodeCount: nodeCount, setupArgs: parallelApplyArgs, commands: commands})
		replaceRows = append(replaceRows, cells)
	}
	tofuRuns.Wait()
	printHeader("nodes", "floor", "`up`", "OpenTofu, default", "`-parallelism=100`", "and `requests_per_second = 4`")
	for _, cells := range upRows {
		printRow(cells...)
	}
	printHeader("nodes", "floor", "`replace`", "OpenTofu")
	for _, cells := range replaceRows {
		printRow(cells...)
	}
}

type tofuScenario struct {
	nodeCount         int
	requestsPerSecond int        // the provider's rate limit; 0 is unlimited
	setupArgs         []string   // if not nil, a command that runs before the measurement
	commands          [][]string // the arguments of each measured command
}

// measureOpenTofu runs scenario, and returns the result as a table cell.
func measureOpenTofu(t *testing.T, scenario tofuScenario) string {
	t.Helper()
	api := newSimulator(simulator.Config{})
	server := httptest.NewServer(api)
	defer server.Close()
	workspace := baseline.Workspace{
		TofuPath: *tofuPath, ProviderDirectory: *providerDirectory, Directory: t.TempDir(), APIURL: server.URL,
		RequestsPerSecond: scenario.requestsPerSecond,
	}
	err := workspace.WriteConfig(scenario.nodeCount)
	if err == nil && scenario.setupArgs != nil {
		err = workspace.RunCommand(t.Context(), scenario.setupArgs...)
	}
	startTime := time.Now()
	initialRequestCount := api.Stats().Requests
	for _, args := range scenario.commands {
		if err == nil {
			err = workspace.RunCommand(t.Context(), args...)
		}
	}
	stats := api.Stats()
	if err != nil && stats.Throttled > 0 {
		t.Log(err)
		return fmt.Sprintf("fails, with %d 429s", stats.Throttled)
	}
	if err != nil {
		t.Error(err)
		return "fails"
	}
	return fmt.Sprintf("%.0f s, %d requests", time.Since(startTime).Seconds(), stats.Requests-initialRequestCount)
}
