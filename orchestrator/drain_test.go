package orchestrator

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/simulator"
)

func withDrain(drain func(Self) error) func(*Group) {
	return func(group *Group) {
		group.Drain = func(self Self, _ *Cluster) (Probe, error) {
			return Probe{Func: func(context.Context) error { return drain(self) }}, nil
		}
	}
}

var drainingGoals = map[string]Goal{
	"replace":      newReplaceGoal("shop-db-0"),
	"delete first": Replace{Nodes: []string{"shop-db-0"}, DeleteFirst: true},
	"resize":       Resize{Nodes: []string{"shop-db-0"}},
}

// runDrainTests runs test on a running cluster, for each IP mode, with and without a volume, and for each goal.
func runDrainTests(t *testing.T, test func(f *fixture, group Group, goal Goal)) {
	t.Helper()
	for modeName, withIPMode := range ipModeOptions {
		for storageName, withStorage := range storageOptions {
			for goalName, goal := range drainingGoals {
				config := simulator.Config{}
				if convertToReplace(goal).DeleteFirst {
					config.DropletLimit = 2
				}
				runSubtest(t, modeName+", "+storageName+", "+goalName, config, func(f *fixture) {
					f.mustRun(newSpec(newGroup("db", 2, withIPMode, withStorage)), Up{})
					test(f, newGroup("db", 2, withIPMode, withStorage, withLargerSize), goal)
				})
			}
		}
	}
}

func TestDrainRunsOnceWhileOldDropletIsInService(t *testing.T) {
	runDrainTests(t, func(f *fixture, group Group, goal Goal) {
		old := f.Account().FindDropletByName("shop-db-0")
		var observed [][]any
		withDrain(func(self Self) error {
			account := f.Account()
			droplet := account.Droplet(self.Droplet.ID)
			hasOwnIP := group.ReservedIP != EachIP || account.FindIPByDroplet(droplet.ID) != nil
			observed = append(observed,
				[]any{droplet.ID, droplet.Status, hasOwnIP, len(account.ListVolumesByDroplet(droplet.ID))})
			return nil
		})(&group)
		f.mustRun(newSpec(group), goal)
		f.assertEqual("the drained droplets", observed, [][]any{{old.ID, "active", true, len(group.Volumes)}})
	})
}

func TestFailedDrainLeavesNodeUnchanged(t *testing.T) {
	runDrainTests(t, func(f *fixture, group Group, goal Goal) {
		oldIDs := f.listDropletIDs()
		withDrain(func(Self) error { return errors.New("a pod cannot be evicted") })(&group)
		_, err := f.runGoal(newSpec(group), goal)
		f.assertErrorCode(err, diag.DrainFailed, "shop-db-0", "a pod cannot be evicted")
		f.assertEqual("droplets", f.listDropletIDs(), oldIDs)
		status := f.mustRun(newSpec(group), Status{}).Nodes[0]
		f.assertEqual("not ready, and stale in", []any{status.Unready, status.Stale}, "[false [size]]")

		result := f.mustRun(newSpec(group), Up{Rollout: true, DeleteFirst: true, Unchecked: true})
		f.assertNote(result.Report, diag.DrainFailed, "shop-db-0 is updated although its drain failed")
		f.assertEqual("stale settings", listStaleReasons(result), "[[] []]")
	})
}

func TestDrainIsSkippedForDropletThatIsOff(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 2, withDrain(func(Self) error { return errors.New("unreachable") })))
		f.mustRun(spec, Up{})
		f.setDropletStatus("shop-db-0", "off")
		f.mustRun(spec, newReplaceGoal("shop-db-0"))
		f.assertNode("shop-db-0", "v1 active ip")
	})
}

func TestQuorumIsCheckedAgainAfterDrain(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		var hasPeerCrashed atomic.Bool
		crashesPeer := withDrain(func(Self) error {
			time.Sleep(time.Minute)
			hasPeerCrashed.Store(true)
			return nil
		})
		spec := newSpec(newGroup("db", 2, crashesPeer, withReadyProbe(func(self Self) error {
			if self.Index == 1 && hasPeerCrashed.Load() {
				return errors.New("crashed")
			}
			return nil
		})))
		f.mustRun(spec, Up{})
		oldIDs := f.listDropletIDs()
		_, err := f.runGoal(spec, newReplaceGoal("shop-db-0"))
		f.assertErrorCode(err, diag.QuorumAtRisk, "shop-db-1 is not ready")
		f.assertEqual("droplets", f.listDropletIDs(), oldIDs)
	})
}
