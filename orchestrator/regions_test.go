package orchestrator

import (
	"errors"
	"testing"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/simulator"
)

func TestGroupThatSpansRegionsHasOneQuorum(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		group := newGroup("db", 2, withVolume(1))
		group.Regions = []string{"nyc3", "ams3"}
		f.mustRun(newSpec(group), Up{})
		droplet := f.Account().FindDropletByName("shop-db-1")
		f.assertEqual("the regions of the droplet, its IP and its volume", []string{
			droplet.Region, f.Account().FindIPByDroplet(droplet.ID).Region,
			f.Account().ListVolumesByDroplet(droplet.ID)[0].Region,
		}, "[ams3 ams3 ams3]")

		withReadyProbe(func(self Self) error {
			if self.Region == "ams3" {
				return errors.New("crashed")
			}
			return nil
		})(&group)
		f.assertRejected(newSpec(group), newReplaceGoal("shop-db-0"), diag.QuorumAtRisk, "shop-db-1 is not ready")

		group.Regions = group.Regions[:1]
		f.assertErrorCode(newSpec(group).Validate(), diag.InvalidSpec, "Regions has 1 entries for 2 nodes")
	})
}
