//go:build benchmark

package benchmark

import (
	"context"
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/internal/simulator"
	"github.com/flotilla/flotilla/orchestrator"
)

var seedCount = flag.Uint64("seeds", 20, "the number of random seeds to measure")

var nodeCounts = []int{3, 25, 50, 100}

func newSpec(nodeCount int) orchestrator.Spec {
	return orchestrator.Spec{Name: "bench", Groups: []orchestrator.Group{{
		Name:     "node",
		Nodes:    orchestrator.NodeNames("bench", "node", nodeCount),
		Settings: orchestrator.Settings{Region: "nyc3", Size: "s-1vcpu-1gb", Image: "ubuntu-24-04-x64"},
		UserData: renderUserData,
	}}}
}

func renderUserData(_ orchestrator.Self, cluster *orchestrator.Cluster) (cloudinit.UserData, error) {
	script := []byte("#!/bin/sh\necho")
	for _, node := range cluster.Nodes {
		script = node.IP.AppendTo(append(script, ' '))
	}
	return cloudinit.Text(string(script)), nil
}

func newSimulator(config simulator.Config) *simulator.Simulator {
	config.DropletLimit = 5000
	config.IPLimit = 5000
	return simulator.New(config)
}

// A measurement is the result of one run.
type measurement struct {
	duration       time.Duration
	requestCount   int
	throttledCount int
}

func (m measurement) String() string {
	return fmt.Sprintf("%s, %d requests", formatSeconds(m.duration), m.requestCount)
}

func newOrchestrator(t *testing.T, api *simulator.Simulator) *orchestrator.Orchestrator {
	t.Helper()
	client, err := orchestrator.New(orchestrator.Config{
		Token: "any", Transport: api, PublicKeys: []string{simulator.PublicKey},
		Prober: func(context.Context, orchestrator.Attempt) error { return nil }, // every node is ready immediately
	})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

// measureGoal runs goal with a new orchestrator, as a new process would.
func measureGoal(t *testing.T, api *simulator.Simulator, spec orchestrator.Spec, goal orchestrator.Goal) measurement {
	t.Helper()
	client := newOrchestrator(t, api)
	startTime := time.Now()
	initialStats := api.Stats()
	if _, err := client.Run(t.Context(), spec, goal); err != nil {
		t.Fatal(err)
	}
	finalStats := api.Stats()
	return measurement{
		duration:       time.Since(startTime),
		requestCount:   finalStats.Requests - initialStats.Requests,
		throttledCount: finalStats.Throttled - initialStats.Throttled,
	}
}

// A summary aggregates several measurements and their lower bounds.
type summary struct {
	sampleCount     int
	totalLowerBound time.Duration
	totalDuration   time.Duration
	maxOverhead     time.Duration
	maxRequestCount int
	throttledCount  int
}

func (s *summary) addSample(sample measurement, lowerBound time.Duration) {
	s.sampleCount++
	s.totalLowerBound += lowerBound
	s.totalDuration += sample.duration
	s.maxOverhead = max(s.maxOverhead, sample.duration-lowerBound)
	s.maxRequestCount = max(s.maxRequestCount, sample.requestCount)
	s.throttledCount += sample.throttledCount
}

// formatCells returns the mean lower bound, duration and overhead, the maximum overhead and request count, and the
// total number of throttled requests.
func (s *summary) formatCells() []string {
	sampleCount := time.Duration(s.sampleCount)
	return []string{
		formatSeconds(s.totalLowerBound / sampleCount),
		formatSeconds(s.totalDuration / sampleCount),
		formatSeconds((s.totalDuration - s.totalLowerBound) / sampleCount),
		formatSeconds(s.maxOverhead),
		fmt.Sprint(s.maxRequestCount),
		fmt.Sprint(s.throttledCount),
	}
}
