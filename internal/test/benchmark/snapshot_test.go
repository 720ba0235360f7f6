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

// computeRestoreLowerBound returns the duration of an ideal restore, which ignores the rate limit: it creates the
// volumes, stops all droplets, creates the droplets, assigns the IPs, and deletes the old droplets.
func computeRestoreLowerBound(api *simulator.Simulator, nodeNames []string) time.Duration {
	const requestCount = 5
	var maxStart, maxDelete time.Duration
	for _, name := range nodeNames {
		bootDuration, assignDuration, deleteDuration := api.Durations(name)
		maxStart = max(maxStart, bootDuration+assignDuration)
		maxDelete = max(maxDelete, deleteDuration)
	}
	profile := simulator.DefaultProfile
	return requestCount*profile.Request + profile.Shutdown + maxStart + maxDelete
}

func TestImportAndSnapshotDuration(t *testing.T) {
	printHeader("nodes", "`import`", "`snapshot create`", "`snapshot restore`", "its floor")
	for _, nodeCount := range []int{3, 10, 25, 100} {
		synctest.Test(t, func(t *testing.T) {
			api := newSimulator(simulator.Config{VolumeLimit: 1000})
			spec := newSpec(nodeCount)
			nodes := spec.Groups[0].Nodes
			spec.Groups[0].Volumes = []orchestrator.Volume{{Name: "data", Size: 1}}
			var imports orchestrator.Import
			api.Edit(func(account *simulator.Account) {
				for _, node := range nodes {
					droplet := account.AddDroplet("old-" + node)
					account.AddIP(droplet.Region).DropletID = droplet.ID
					account.AddVolume(droplet.Name, droplet)
					imports.Droplets = append(imports.Droplets, orchestrator.DropletImport{
						Node: node, Droplet: droplet.Name,
					})
				}
			})
			row := []string{fmt.Sprint(nodeCount)}
			for _, goal := range []orchestrator.Goal{
				imports, orchestrator.CreateSnapshot{Name: "a"}, orchestrator.RestoreSnapshot{Name: "a", Nodes: nodes},
			} {
				row = append(row, measureGoal(t, api, spec, goal).String())
				time.Sleep(time.Hour)
			}
			printRow(append(row, formatSeconds(computeRestoreLowerBound(api, nodes)))...)
		})
	}
}
