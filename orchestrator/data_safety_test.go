package orchestrator

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/probe"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

func TestRetainedVolumesPreserveKeyAndIDAfterProjectDeletion(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := withID(newKeyedSpec(clusterKey, newGroup("db", 1, withVolume(1))))
		f.mustRun(spec, Up{})
		f.mustRun(spec, Down{Volumes: KeepVolumes})
		f.Edit(func(account *simulator.Account) {
			account.Projects = lists.Filter(account.Projects, func(project *simulator.Project) bool {
				return project.IsDefault
			})
			account.RemoveUnusedTags()
		})
		f.assertRejected(withID(newKeyedSpec(otherClusterKey, spec.Groups...)), Up{}, diag.KeyMismatch)
		f.assertRejected(newKeyedSpec(clusterKey, spec.Groups...), Up{}, diag.ClusterIDMismatch, `id = "ours"`)
		f.mustRun(spec, Up{})
		f.assertEqual("arrivals", f.listArrivals(), "[shop-db-0 replacing]")
	})
}

func TestManuallyGrownVolumeDoesNotBlockRecovery(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 2, withVolume(10)))
		f.mustRun(spec, Up{})
		f.Edit(func(account *simulator.Account) {
			account.ListVolumesByDroplet(account.FindDropletByName("shop-db-0").ID)[0].Size = 20
		})
		f.deleteOldestDroplet("shop-db-1")
		f.assertNote(f.mustRun(spec, Up{}).Report, diag.VolumeImmutable, "20 GiB")
		f.assertNode("shop-db-1", "v1 active ip volume")
	})
}

func TestVolumeCapacityIsCheckedBeforeIPsAreBilled(t *testing.T) {
	spec := newSpec(newGroup("db", 3, withVolume(100)))
	runSubtest(t, "limit reported", simulator.Config{VolumeCapacity: 100}, func(f *fixture) {
		f.assertRejected(spec, Up{}, diag.QuotaExceeded, "GiB of volumes")
	})
	omittedLimit := simulator.Config{VolumeCapacity: 100, Faults: []simulator.Fault{simulator.NoLimitFields}}
	runSubtest(t, "limit omitted", omittedLimit, func(f *fixture) {
		_, err := f.runGoal(spec, Up{})
		f.assertErrorCode(err, diag.QuotaExceeded, "volume quota")
		f.assertCounts(0, 0)
		f.mustRun(spec, Down{Volumes: DeleteVolumes})
		f.assertEmptyAccount()
	})
}

func TestFirstVolumeOverDataIsRejectedUnlessOverridden(t *testing.T) {
	overrides := map[string]func(*Group, *Replace){
		"stateless": func(group *Group, _ *Replace) { group.Stateless = true },
		"unchecked": func(_ *Group, goal *Replace) { goal.Unchecked = true },
	}
	for name, applyOverride := range overrides {
		t.Run(name, func(t *testing.T) {
			runWithSimulator(t, simulator.Config{}, func(f *fixture) {
				f.mustRun(newSpec(newGroup("db", 1)), Up{})
				spec := newSpec(newGroup("db", 1, withVolume(1), withVersion("2"), f.withVersionProbe))
				goal := newReplaceGoal("shop-db-0")
				f.remoteProbe = func(Droplet) error { return errors.New("connection refused") }
				f.assertRejected(spec, goal, diag.MountPathUnverified)
				f.remoteProbe = func(Droplet) error { return fmt.Errorf(`"/mnt/data" %w`, probe.ErrPathHasData) }
				f.assertRejected(spec, goal, diag.MountPathHasData, "cp -a")
				applyOverride(&spec.Groups[0], &goal)
				plan, _ := f.planGoal(spec, goal)
				f.assertEqual("the plan reports a data move", strings.Contains(fmt.Sprint(plan.Changes), "move with"),
					false)
				f.mustRun(spec, goal)
				f.assertNode("shop-db-0", "v2 active ip volume")
			})
		})
	}
}

func TestPlanReportsRecreatedVolumeAsEmpty(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 1, withVolume(1)))
		f.mustRun(spec, Up{})
		f.deleteOldestDroplet("shop-db-0")
		f.Edit(func(account *simulator.Account) { account.Volumes = nil })
		plan, _ := f.planGoal(spec, Up{})
		f.assertChange(plan.Changes[0], api.OpVolume, "shop-db-0", api.ReasonLost, "empty")
	})
}

func TestPlanWarnsWhenPruneRemovesHalfOfGroup(t *testing.T) {
	for remainingCount, expected := range map[int]bool{3: false, 2: true, 1: true} {
		runSubtest(t, fmt.Sprint(remainingCount, " remaining"), simulator.Config{}, func(f *fixture) {
			f.mustRun(newSpec(newGroup("db", 4)), Up{})
			plan, _ := f.planGoal(newSpec(newGroup("db", remainingCount)), Up{Prune: true})
			f.assertEqual("quorum warning", hasNote(plan.Report, diag.QuorumAtRisk, "group db"), expected)
		})
	}
}

func TestSetIDLeavesNodesCurrent(t *testing.T) {
	for name, key := range map[string]string{"no key": "", "key": clusterKey} {
		runSubtest(t, name, simulator.Config{}, func(f *fixture) {
			spec := newKeyedSpec(key, newGroup("db", 2, withPIN("123456")))
			f.mustRun(spec, Up{})
			f.assertRejected(withID(spec), Up{}, diag.ClusterIDMismatch, diag.SuggestSetID.Name)
			f.assertEqual("stale", listStaleReasons(f.mustRun(withID(spec), Up{SetID: true})), "[[] []]")
			f.Edit((*simulator.Account).RemoveUnusedTags)
			f.assertEqual("stale in the next run", listStaleReasons(f.assertNoWrites(withID(spec), Up{})), "[[] []]")
			f.assertRejected(spec, Down{}, diag.ClusterIDMismatch, `id = "ours"`)
		})
	}
}

func TestSetIDResumesFromEachWrite(t *testing.T) {
	for writeNumber, isWriteReached := 1, true; isWriteReached; writeNumber++ {
		runWithSimulator(t, simulator.Config{}, func(f *fixture) {
			spec := newSpec(newGroup("db", 2))
			f.mustRun(spec, Up{})
			isWriteReached = f.stopAtWrite(withID(spec), Up{SetID: true}, writeNumber, killedLocally)
			f.mustRun(withID(spec), Up{SetID: true})
			f.assertRejected(spec, Down{}, diag.ClusterIDMismatch, `id = "ours"`)
			f.mustRun(withID(spec), Down{})
			f.assertEmptyAccount()
		})
	}
}

func TestResumedReserveKeepsIPsThroughTagCleanup(t *testing.T) {
	for writeNumber, isWriteReached := 1, true; isWriteReached; writeNumber++ {
		runWithSimulator(t, simulator.Config{}, func(f *fixture) {
			spec := newSpec(newGroup("db", 2))
			isWriteReached = f.stopAtWrite(spec, Reserve{}, writeNumber, killedLocally)
			reserved := f.mustRun(spec, Reserve{}).Cluster.Nodes
			f.Edit((*simulator.Account).RemoveUnusedTags)
			f.mustRun(spec, Replace{Abort: true})
			f.assertEqual("nodes", f.mustRun(spec, Up{}).Cluster.Nodes, reserved)
		})
	}
}

func TestFirstVolumeDoesNotBypassBootDiskProtection(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 1))
		spec.Protect = true
		f.mustRun(spec, Up{})
		spec.Groups[0] = newGroup("db", 1, withVolume(1), withVersion("2"))
		f.assertNote(f.assertNoWrites(spec, Replace{Stale: true}).Report, diag.OnlyCopyOfData, "shop-db-0 is skipped")
		f.assertRejected(spec, newReplaceGoal("shop-db-0"), diag.OnlyCopyOfData, "protected")
		f.mustRun(spec, Up{})
		f.assertRejected(spec, Replace{Nodes: []string{"shop-db-0"}, Unchecked: true}, diag.OnlyCopyOfData, "protected")
		f.mustRun(spec, newReplaceGoal("shop-db-0"))
		f.assertNode("shop-db-0", "v2 active ip volume")
	})
}

func TestRenameOfDetachedVolumeIsRejected(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1, withVolume(1))), Up{})
		f.Edit(func(account *simulator.Account) { account.Volumes[0].DropletID = 0 })
		renamed := newSpec(newGroup("db", 1, withVolume(1)))
		renamed.Groups[0].Volumes[0].Name = "mysql"
		f.assertRejected(renamed, Replace{Stale: true}, diag.VolumeRenamed)
	})
}

func TestMountPathCheckCoversOldDropletOfUnfinishedReplace(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1)), Up{})
		originalID := f.listDropletIDs()[0]
		f.killAtWrite(newSpec(newGroup("db", 1, withVersion("2"))), newReplaceGoal("shop-db-0"), ipActionPrefix, 1)
		f.remoteProbe = func(droplet Droplet) error {
			if droplet.ID == originalID {
				return probe.ErrPathHasData
			}
			return nil
		}
		f.assertRejected(newSpec(newGroup("db", 1, withVolume(1))), newReplaceGoal("shop-db-0"), diag.MountPathHasData)
	})
}
