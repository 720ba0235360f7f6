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

func TestFailoverDuration(t *testing.T) {
	printHeader("nodes", "floor", "`failover`", "requests")
	for _, nodeCount := range []int{3, 100, 1000} {
		synctest.Test(t, func(t *testing.T) {
			api := newSimulator(simulator.Config{})
			spec := newSpec(nodeCount - 2)
			pair := spec.Groups[0]
			pair.Name = "pair"
			pair.Nodes = []string{"holder", "standby"} // the simulated durations depend on these names
			pair.ReservedIP = orchestrator.SharedIP
			spec.Groups = append(spec.Groups, pair)
			measureGoal(t, api, spec, orchestrator.Up{})
			time.Sleep(time.Hour)
			failover := measureGoal(t, api, spec, orchestrator.Failover{Node: "standby"})
			_, assignDuration, _ := api.Durations("standby")
			printRow(fmt.Sprint(nodeCount), formatSeconds(simulator.DefaultProfile.Request+assignDuration),
				formatSeconds(failover.duration), fmt.Sprint(failover.requestCount))
		})
	}
}
