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

// computeReplaceLowerBound returns the duration of an ideal rollout, which creates all droplets concurrently,
// reassigns the IPs sequentially, and ends with the last deletion.
func computeReplaceLowerBound(api *simulator.Simulator, nodeNames []string) time.Duration {
	requestDuration := simulator.DefaultProfile.Request
	var cutoverEnd, lowerBound time.Duration
	for _, name := range nodeNames {
		bootDuration, assignDuration, deleteDuration := api.Durations(name)
		cutoverEnd = max(cutoverEnd, requestDuration+bootDuration) + requestDuration + assignDuration
		lowerBound = max(lowerBound, cutoverEnd+requestDuration+deleteDuration)
	}
	return lowerBound
}

// prepareRollout creates the cluster, and returns the goal that replaces every node.
func prepareRollout(t *testing.T, api *simulator.Simulator, spec orchestrator.Spec) orchestrator.Goal {
	t.Helper()
	measureGoal(t, api, spec, orchestrator.Up{})
	time.Sleep(time.Hour)
	return orchestrator.Replace{Nodes: spec.Groups[0].Nodes}
}

func TestReplaceDuration(t *testing.T) {
	printHeader("nodes", "floor", "`replace`", "over the floor", "at worst", "requests", "429s")
	for _, nodeCount := range []int{3, 10, 25, 100, 1000} {
		var results summary
		sampleCount := max(*seedCount*25/uint64(max(nodeCount, 25)), 1)
		for seed := range sampleCount {
			synctest.Test(t, func(t *testing.T) {
				api := newSimulator(simulator.Config{Seed: seed})
				spec := newSpec(nodeCount)
				sample := measureGoal(t, api, spec, prepareRollout(t, api, spec))
				results.addSample(sample, computeReplaceLowerBound(api, spec.Groups[0].Nodes))
			})
		}
		printRow(append([]string{fmt.Sprint(nodeCount)}, results.formatCells()...)...)
	}
}

// TestReplaceDowntime excludes a node's startup time, which does not depend on the API.
func TestReplaceDowntime(t *testing.T) {
	printHeader("a node with", "floor", "away", "over the floor, at worst")
	for volumeCount, title := range []string{"an IP", "an IP and a volume"} {
		synctest.Test(t, func(t *testing.T) {
			const nodeCount = 10
			api := newSimulator(simulator.Config{})
			spec := newSpec(nodeCount)
			spec.Groups[0].Volumes = []orchestrator.Volume{{Name: "data", Size: 10}}[:volumeCount]
			var totalLowerBound, totalDowntime, maxOverhead time.Duration
			for name, downtime := range measureDowntimes(t, api, spec) {
				lowerBound := computeDowntimeLowerBound(api, name, volumeCount)
				totalLowerBound += lowerBound
				totalDowntime += downtime
				maxOverhead = max(maxOverhead, downtime-lowerBound)
			}
			printRow(title, formatSeconds(totalLowerBound/nodeCount), formatSeconds(totalDowntime/nodeCount),
				formatSeconds(maxOverhead))
		})
	}
}

// measureDowntimes replaces every node, and returns the time for which each node was unavailable, by node name.
func measureDowntimes(t *testing.T, api *simulator.Simulator, spec orchestrator.Spec) map[string]time.Duration {
	t.Helper()
	const sampleInterval = 50 * time.Millisecond
	goal := prepareRollout(t, api, spec)
	done := make(chan struct{})
	go func() {
		defer close(done)
		measureGoal(t, api, spec, goal)
	}()

	uptimes := map[string]time.Duration{}
	sampleUptimes := func(account *simulator.Account) {
		for _, droplet := range account.Droplets {
			if isAvailable(account, droplet, len(spec.Groups[0].Volumes)) {
				uptimes[droplet.Name] += sampleInterval
			}
		}
	}
	var elapsed time.Duration
	ticks := time.Tick(sampleInterval)
	for isRunning := true; isRunning; {
		select {
		case <-done:
			isRunning = false
		case <-ticks:
		}
		api.Edit(sampleUptimes)
		elapsed += sampleInterval
	}

	downtimes := map[string]time.Duration{}
	for name, uptime := range uptimes {
		downtimes[name] = elapsed - uptime
	}
	return downtimes
}

// isAvailable reports whether droplet is active, has its IP and volumeCount volumes, and has no pending action.
func isAvailable(account *simulator.Account, droplet *simulator.Droplet, volumeCount int) bool {
	for _, action := range account.Pending {
		if action.DropletID == droplet.ID {
			return false
		}
	}
	ip := account.FindIPByDroplet(droplet.ID)
	return droplet.Status == "active" && ip != nil && ip.Pending == nil &&
		len(account.ListVolumesByDroplet(droplet.ID)) == volumeCount
}

func computeDowntimeLowerBound(api *simulator.Simulator, nodeName string, volumeCount int) time.Duration {
	_, assignDuration, _ := api.Durations(nodeName)
	if volumeCount == 0 {
		return assignDuration
	}
	// The volume is detached while the IP is reassigned. It is attached afterwards, because a droplet runs one action
	// at a time.
	profile := simulator.DefaultProfile
	return profile.Shutdown + profile.Request + max(assignDuration, profile.Attach) + profile.Request + profile.Attach
}
