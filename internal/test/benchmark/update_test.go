//go:build benchmark

package benchmark

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/internal/simulator"
	"github.com/flotilla/flotilla/orchestrator"
)

// TestFileUpdateDuration measures only the API's part of an update, since no command takes any time on a node.
func TestFileUpdateDuration(t *testing.T) {
	printHeader("nodes", "`status`", "`up`")
	for _, nodeCount := range []int{10, 100, 1000} {
		synctest.Test(t, func(t *testing.T) {
			api := newSimulator(simulator.Config{})
			spec := newSpec(nodeCount)
			spec.Groups[0].UserData = nil
			spec.Groups[0].Files = renderFiles("1")
			measureGoal(t, api, spec, orchestrator.Up{})
			time.Sleep(time.Hour) // the rate limit recovers
			spec.Groups[0].Files = renderFiles("2")
			observation := measureGoal(t, api, spec, orchestrator.Status{})
			printRow(fmt.Sprint(nodeCount), observation.String(), measureGoal(t, api, spec, orchestrator.Up{}).String())
		})
	}
}

func renderFiles(content string) func(orchestrator.Self, *orchestrator.Cluster) (cloudinit.FileSet, error) {
	return func(orchestrator.Self, *orchestrator.Cluster) (cloudinit.FileSet, error) {
		return cloudinit.FileSet{Files: []cloudinit.File{{Path: "/etc/service.conf", Content: content}}}, nil
	}
}
