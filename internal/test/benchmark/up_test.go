//go:build benchmark

package benchmark

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/flotilla/flotilla/internal/simulator"
	"github.com/flotilla/flotilla/orchestrator"
)

// computeUpLowerBound returns the time that a client would need if it knew every duration in advance, and sent only
// a reserve, a create and an assign request for each node. It is valid for a nodeCount of up to 125.
func computeUpLowerBound(api *simulator.Simulator, nodeCount int) time.Duration {
	const requestsPerMinute = 250
	type nodeTiming struct{ timeToActive, assignDuration time.Duration }
	requestDuration := simulator.DefaultProfile.Request
	var timings []nodeTiming
	for _, name := range newSpec(nodeCount).Groups[0].Nodes {
		bootDuration, assignDuration, _ := api.Durations(name)
		timings = append(timings, nodeTiming{
			timeToActive:   2*requestDuration + bootDuration,
			assignDuration: requestDuration + assignDuration,
		})
	}
	// The shortest assignments are sorted last, so that the rate limit defers them to the second minute.
	slices.SortFunc(timings, func(a, b nodeTiming) int { return cmp.Compare(b.assignDuration, a.assignDuration) })
	var lowerBound time.Duration
	for i, timing := range timings {
		assignStart := timing.timeToActive
		if 2*nodeCount+i >= requestsPerMinute {
			assignStart = max(assignStart, time.Minute)
		}
		lowerBound = max(lowerBound, assignStart+timing.assignDuration)
	}
	return lowerBound
}

// scaleBootDuration returns the default profile with its boot duration multiplied by factor.
func scaleBootDuration(factor float64) simulator.Profile {
	profile := simulator.DefaultProfile
	profile.Boot = simulator.Span{
		Min: time.Duration(float64(profile.Boot.Min) * factor),
		Max: time.Duration(float64(profile.Boot.Max) * factor),
	}
	return profile
}

func TestUpDuration(t *testing.T) {
	printHeader("droplets", "nodes", "floor", "`up`", "over the floor", "at worst", "most requests", "429s")
	for _, scenario := range []struct {
		name   string
		config simulator.Config
	}{
		{"typical", simulator.Config{}},
		{"twice as fast", simulator.Config{Profile: scaleBootDuration(0.5)}},
		{"three times as slow", simulator.Config{Profile: scaleBootDuration(3)}},
		{"one takes 5 minutes",
			simulator.Config{BootDurations: map[string]time.Duration{"bench-node-1": 5 * time.Minute}}},
	} {
		for _, nodeCount := range nodeCounts {
			var results summary
			for seed := range *seedCount {
				scenario.config.Seed = seed
				synctest.Test(t, func(t *testing.T) {
					api := newSimulator(scenario.config)
					sample := measureGoal(t, api, newSpec(nodeCount), orchestrator.Up{})
					results.addSample(sample, computeUpLowerBound(api, nodeCount))
				})
			}
			printRow(append([]string{scenario.name, fmt.Sprint(nodeCount)}, results.formatCells()...)...)
		}
	}
}

func TestUpDurationWithKeyTLSAndVolume(t *testing.T) {
	printHeader("nodes", "`up`", "with a key, TLS and a volume")
	for _, nodeCount := range nodeCounts {
		extendedSpec := newSpec(nodeCount)
		extendedSpec.Key = strings.Repeat("k", 32)
		extendedSpec.Groups[0].TLS = true
		extendedSpec.Groups[0].Volumes = []orchestrator.Volume{{Name: "data", Size: 10}}
		cells := []string{fmt.Sprint(nodeCount)}
		for _, spec := range []orchestrator.Spec{newSpec(nodeCount), extendedSpec} {
			var aggregate measurement // the mean duration and the maximum request count
			for seed := range *seedCount {
				synctest.Test(t, func(t *testing.T) {
					sample := measureGoal(t, newSimulator(simulator.Config{Seed: seed}), spec, orchestrator.Up{})
					aggregate.duration += sample.duration / time.Duration(*seedCount)
					aggregate.requestCount = max(aggregate.requestCount, sample.requestCount)
				})
			}
			cells = append(cells, aggregate.String())
		}
		printRow(cells...)
	}
}
