package orchestrator

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/flotilla/flotilla/orchestrator/internal/store"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/simulator"
)

func TestVolumeStaysAttachedToNodeUnderEachFault(t *testing.T) {
	skipIfShort(t)
	for _, fault := range listRecoverableFaults() {
		t.Run(string(fault), func(t *testing.T) {
			runWithSimulator(t, simulator.Config{Faults: []simulator.Fault{fault}, FaultRate: 0.05}, func(f *fixture) {
				const bothAttached = "[shop-db-0 active shop-db-1 active]"
				spec := newSpec(newGroup("db", 2, withVolume(10), f.withVersionProbe))
				f.mustRun(spec, Up{})
				volumeID := f.Account().Volumes[1].ID
				f.Edit(func(account *simulator.Account) { account.RemoveDroplet(account.Droplets[0].ID) })
				f.mustRun(spec, Up{})
				f.assertEqual("after a manual delete", f.listAttachedDroplets(), bothAttached)
				f.mustRun(spec, Replace{Nodes: spec.Groups[0].Nodes})
				f.assertEqual("after a replace", f.listAttachedDroplets(), bothAttached)
				before := f.listDropletIDs()
				broken := newSpec(newGroup("db", 2, withVolume(10), f.withVersionProbe, withVersion("broken")))
				result, _ := f.runGoal(broken, Replace{Stale: true, Timeout: 15 * time.Minute})
				f.assertEqual("after a rollback",
					[]any{result.RolledBack, f.listAttachedDroplets(), f.listDropletIDs()},
					[]any{true, bothAttached, before})
				spec.Groups[0].Size = "s-1vcpu-2gb"
				f.assertEqual("after a resize", listStaleReasons(f.mustRun(spec, Resize{Stale: true})), "[[] []]")
				f.assertEqual("droplets after a resize", []any{f.listAttachedDroplets(), f.listDropletIDs()},
					[]any{bothAttached, before})
				f.mustRun(spec, Down{Volumes: KeepVolumes})
				f.Edit((*simulator.Account).RemoveUnusedTags)
				f.mustRun(spec, Up{})
				f.assertEqual("after a down",
					[]any{f.listAttachedDroplets(), f.listArrivals(), f.Account().Volumes[1].ID},
					[]any{bothAttached, "[shop-db-0 replacing shop-db-1 replacing]", volumeID})
				f.mustRun(spec, Down{Volumes: DeleteVolumes})
				f.assertEmptyAccount()
			})
		})
	}
}

func TestRollbackWaitsForOldDropletRestart(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1, withVolume(10))), Up{})
		oldID := f.listDropletIDs()[0]
		hasReplacementFailed := false
		var restartTime time.Time
		withSlowRecovery := withReadyProbe(func(self Self) error {
			if self.Droplet.ID != oldID {
				hasReplacementFailed = true
				return errors.New("crashed")
			}
			if hasReplacementFailed && restartTime.IsZero() {
				restartTime = time.Now()
			}
			if hasReplacementFailed && time.Since(restartTime) < 3*time.Minute {
				return errors.New("still recovering its data")
			}
			return nil
		})
		result, _ := f.runGoal(newSpec(newGroup("db", 1, withVolume(10), withSlowRecovery, withVersion("2"))),
			Replace{Stale: true, Timeout: 5 * time.Minute})
		f.assertNote(result.Report, diag.RolledBack, fmt.Sprintf("is on its old droplet, %d;", oldID))
	})
}

func TestResumedResizePowersOnAllNodes(t *testing.T) {
	skipIfShort(t)
	for writeNumber, isWriteReached := 1, true; isWriteReached; writeNumber++ {
		runWithSimulator(t, simulator.Config{}, func(f *fixture) {
			f.mustRun(newSpec(newGroup("db", 2, withSharedIP)), Up{})
			spec := newSpec(newGroup("db", 2, withSharedIP, withLargerSize))
			isWriteReached = f.stopAtWrite(spec, Resize{Stale: true}, writeNumber, stopMode(writeNumber%3))
			f.Edit((*simulator.Account).RemoveUnusedTags)
			f.mustRun(spec, Resize{Stale: true})
			for _, droplet := range f.Account().Droplets {
				f.assertEqual(droplet.Name, []string{droplet.Size, droplet.Status}, "[s-1vcpu-2gb active]")
			}
			f.assertNoWrites(spec, Resize{Stale: true})
		})
	}
}

func TestFailedResizePowersOnNode(t *testing.T) {
	failResizes := func(request *http.Request) simulator.Fault {
		if strings.Contains(peekBody(request), `"resize"`) {
			return simulator.ErrorBefore
		}
		return ""
	}
	runWithSimulator(t, simulator.Config{Intercept: failResizes}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 2, withVolume(1))), Up{})
		_, err := f.runGoal(newSpec(newGroup("db", 2, withVolume(1), withLargerSize)), Resize{Stale: true})
		f.assertErrorCode(err, diag.APIError, "resize the droplet")
		f.assertErrorCode(err, diag.UpdateSkipped, "shop-db-1:")
		f.assertEqual("droplets", f.listAttachedDroplets(), "[shop-db-0 active shop-db-1 active]")
	})
}

func TestResumedUpKeepsJoiningArrival(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1, withVolume(1))), Up{})
		f.stopAtMatchingWrite(newSpec(newGroup("db", 2, withVolume(1))), Up{}, "POST /v2/volumes", 1, killedLocally)
		f.mustRun(newSpec(newGroup("db", 2, withVolume(1))), Up{})
		f.assertEqual("arrivals", f.listArrivals(), "[shop-db-0 founding shop-db-1 joining]")
	})
}

func TestReplaceGrowsVolumeWhenOnlineResizeFails(t *testing.T) {
	runWithSimulator(t, simulator.Config{Faults: []simulator.Fault{simulator.GrowsOnlyWhenOff}}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1, withVolume(1))), Up{})
		_, err := f.runGoal(newSpec(newGroup("db", 1, withVolume(2))), Up{})
		f.assertErrorCode(err, diag.APIError, diag.SuggestReplace("shop-db-0").String())
		f.mustRun(newSpec(newGroup("db", 1, withVolume(2))), Replace{Nodes: []string{"shop-db-0"}})
		f.assertEqual("size", f.Account().Volumes[0].Size, 2)
	})
}

func TestUpValidatesVolumesBeforeFirstWrite(t *testing.T) {
	spec := newSpec(newGroup("db", 2, withVolume(1)))
	runSubtest(t, "volume limit", simulator.Config{VolumeLimit: 1}, func(f *fixture) {
		f.assertRejected(spec, Up{}, diag.QuotaExceeded, "limit on volumes")
	})
	runSubtest(t, "missing scope", simulator.Config{MissingScopes: []string{"block_storage:read"}}, func(f *fixture) {
		f.assertRejected(spec, Up{}, diag.Forbidden, "block_storage:read")
		f.mustRun(newSpec(newGroup("db", 1)), Up{})
	})
	runSubtest(t, "unsupported region and unowned volume", simulator.Config{}, func(f *fixture) {
		f.assertRejected(newSpec(newGroup("db", 1, withVolume(1), func(group *Group) {
			group.Region = "nyc2"
		})), Up{}, diag.ResourceUnavailable, "nyc2", "volumes")
		f.Edit(func(account *simulator.Account) {
			account.AddVolume(store.ClusterName("shop").VolumeName("shop-db-0", "data"), account.AddDroplet("unowned"))
		})
		f.assertRejected(spec, Up{}, diag.NameTaken, "shop-db-0-data-")
		f.assertNoWrites(spec, Down{Volumes: DeleteVolumes})
	})
}

func TestResumedUpAcceptsVolumeOnDropletWithDelayedTags(t *testing.T) {
	runWithSimulator(t, simulator.Config{Faults: []simulator.Fault{simulator.LateTags}}, func(f *fixture) {
		spec := newSpec(newGroup("db", 1, withVolume(10)))
		f.stopAtMatchingWrite(spec, Up{}, dropletCreatePrefix, 1, killedLocally)
		f.mustRun(spec, Up{})
		f.assertCounts(1, 1)
	})
}
