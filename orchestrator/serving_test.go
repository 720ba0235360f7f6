package orchestrator

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/simulator"
)

func TestRollbackReturnsToServingDroplet(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1)), Up{})
		f.killAtWrite(newSpec(newGroup("db", 1, withVersion("2"))), newReplaceGoal("shop-db-0"), ipActionPrefix, 1)
		result, _ := f.runGoal(newSpec(newGroup("db", 1, withVersion("broken"), f.withVersionProbe)),
			newReplaceGoal("shop-db-0"))
		f.assertEqual("rolled back", result.RolledBack, true)
		f.assertNode("shop-db-0", "v1 active, v2 active ip")
	})
}

func TestRollbackSkipsVolumeAttachedToUnownedDroplet(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		withLogs := func(group *Group) { group.Volumes = append(group.Volumes, Volume{Name: "logs", Size: 1}) }
		f.mustRun(newSpec(newGroup("db", 1, withVolume(1), withLogs)), Up{})
		f.mustRun(newSpec(newGroup("db", 1, withVolume(1))), newReplaceGoal("shop-db-0"))
		time.Sleep(time.Minute)
		f.Edit(func(account *simulator.Account) {
			index := slices.IndexFunc(account.Volumes, func(volume *simulator.Volume) bool {
				return volume.DropletID == 0
			})
			account.Volumes[index].DropletID = account.AddDroplet("unowned").ID
		})
		broken := newSpec(newGroup("db", 1, withVolume(1), withVersion("broken"), f.withVersionProbe))
		result, _ := f.runGoal(broken, newReplaceGoal("shop-db-0"))
		f.assertEqual("rolled back", result.RolledBack, true)
		f.assertNode("shop-db-0", "v1 active ip volume")
		f.assertEqual("volumes", f.listAttachedDroplets(), "[shop-db-0 active unowned active]")
	})
}

func TestUpRejectsOrphanedReplacementOfRevertedEdit(t *testing.T) {
	for name, withIPMode := range ipModeOptions {
		t.Run(name, func(t *testing.T) {
			runWithSimulator(t, simulator.Config{}, func(f *fixture) {
				spec := newSpec(newGroup("db", 1, withIPMode, withVolume(1)))
				f.mustRun(spec, Up{})
				f.killBeforeCutover(newSpec(newGroup("db", 1, withIPMode, withVolume(1), withVersion("2"))),
					"shop-db-0")
				f.deleteOldestDroplet("shop-db-0")
				f.assertRejected(spec, Up{}, diag.OrphanedReplacement, "never served")
				f.assertRejected(spec, Replace{Abort: true}, diag.OrphanedReplacement, "no old droplet")
				f.mustRun(spec, newReplaceGoal("shop-db-0"))
				f.assertEqual("volumes", f.listAttachedDroplets(), "[shop-db-0 active]")
				f.assertEqual("version", parseUserData(f.Account().Droplets[0])["version"], 1)
			})
		})
	}
}

func TestFailoverRejectsReplacementWithoutVolume(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 2, withSharedIP, withVolume(1)))
		f.mustRun(spec, Up{})
		f.killBeforeCutover(spec, "shop-db-1")
		f.deleteOldestDroplet("shop-db-1")
		f.assertRejected(spec, Failover{Node: "shop-db-1"}, diag.NodeNotReady, "volume")
		f.assertRejected(spec, Failover{Node: "db"}, diag.NodeNotReady, "volume")
	})
}

func TestRolloutRecreatesPoweredOffReplacement(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 2)), Up{})
		spec := newSpec(newGroup("db", 2, withVersion("2")))
		f.killBeforeCutover(spec, "shop-db-0")
		offID := slices.Max(f.listDropletIDs())
		f.Edit(func(account *simulator.Account) { account.Droplet(offID).Status = "off" })
		f.mustRun(spec, Replace{Stale: true})
		f.assertNode("shop-db-0", "v2 active ip")
		f.assertEqual("the powered-off droplet exists", slices.Contains(f.listDropletIDs(), offID), false)
	})
}

func TestRolloutStartsReplacementPoweredOffBeforeCutover(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 2)), Up{})
		var powerOff sync.Once
		spec := newSpec(newGroup("db", 2, withVersion("2"), withReadyProbe(func(self Self) error {
			if parseUserData(f.Account().Droplet(self.Droplet.ID))["version"] == "2" {
				time.Sleep(20 * time.Second) // the other replacement becomes active
				powerOff.Do(func() { f.Edit(func(account *simulator.Account) { account.Droplets[3].Status = "off" }) })
				time.Sleep(5 * time.Second)
			}
			return nil
		})))
		f.mustRun(spec, Replace{Stale: true})
		f.assertNode("shop-db-1", "v2 active ip")
	})
}

func TestStatusShowsServingDropletAfterIPModeChange(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1)), Up{})
		servingID := f.listDropletIDs()[0]
		f.killBeforeCutover(newSpec(newGroup("db", 1, withVersion("2"))), "shop-db-0")
		spec := newSpec(newGroup("db", 1, withoutIP))
		f.assertEqual("droplet", f.mustRun(spec, Status{}).Nodes[0].Droplet.ID, servingID)
		f.mustRun(spec, Up{Prune: true})
		f.assertEqual("droplet once the IP is released", f.mustRun(spec, Status{}).Nodes[0].Droplet.ID, servingID)
		f.assertEqual("droplet by name", f.mustRun(newSpec(), Status{ByName: true}).Nodes[0].Droplet.ID, servingID)
	})
}

func TestUpAfterKilledReplaceFailsOrLeavesNodeInService(t *testing.T) {
	for writeNumber, isWriteReached := 1, true; isWriteReached; writeNumber++ {
		runWithSimulator(t, simulator.Config{}, func(f *fixture) {
			spec := newSpec(newGroup("db", 1, withVolume(1)))
			f.mustRun(spec, Up{})
			isWriteReached = f.stopAtWrite(spec, newReplaceGoal("shop-db-0"), writeNumber, killedLocally)
			time.Sleep(time.Minute)
			if _, err := f.runGoal(spec, Up{}); err != nil {
				f.assertErrorCode(err, diag.ReplaceUnfinished, "left shop-db-0")
				f.assertEqual("status is unready", f.mustRun(spec, Status{}).Nodes[0].Unready, true)
				f.mustRun(spec, Replace{Abort: true})
			}
			f.assertContains(f.describeNode("shop-db-0"), "v1 active ip volume")
		})
	}
}

func TestUpAfterKilledPruneRestoresNode(t *testing.T) {
	for writeNumber, isWriteReached := 1, true; isWriteReached; writeNumber++ {
		runWithSimulator(t, simulator.Config{Faults: []simulator.Fault{simulator.SlowDelete}}, func(f *fixture) {
			spec := newSpec(newGroup("db", 2, withVolume(1)))
			f.mustRun(spec, Up{})
			isWriteReached = f.stopAtWrite(newSpec(newGroup("db", 1, withVolume(1))),
				Up{Prune: true, Volumes: KeepVolumes}, writeNumber, killedLocally)
			f.mustRun(spec, Up{})
			time.Sleep(5 * time.Minute)
			f.assertNode("shop-db-1", "v1 active ip volume")
		})
	}
}

func TestDetachedVolumeIsUnreadyUntilUp(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 1, withVolume(1)))
		f.mustRun(spec, Up{})
		f.Edit(func(account *simulator.Account) { account.Volumes[0].DropletID = 0 })
		f.assertEqual("unready", f.mustRun(spec, Status{}).Nodes[0].Unready, true)
		f.assertEqual("unready by name", f.mustRun(newSpec(), Status{ByName: true}).Nodes[0].Unready, true)
		f.assertEqual("unready after up", f.mustRun(spec, Up{}).Nodes[0].Unready, false)
		f.assertNode("shop-db-0", "v1 active ip volume")
	})
}

func TestUpRejectsManuallyPoweredOffNode(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 1))
		f.mustRun(spec, Up{})
		f.setDropletStatus("shop-db-0", "off")
		f.assertRejected(spec, Up{}, diag.NodePoweredOff, "shop-db-0")
		f.assertNote(f.assertNoWrites(spec, Up{Unchecked: true}).Report, diag.NodePoweredOff)
	})
}

func TestQuorumCheckCountsMemberAwaitingPrune(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 3)), Up{})
		unhealthyID := f.Account().FindDropletByName("shop-db-2").ID
		f.remoteProbe = func(droplet Droplet) error {
			if droplet.ID == unhealthyID {
				return errors.New("connection refused")
			}
			return nil
		}
		f.assertRejected(newSpec(newGroup("db", 2)), newReplaceGoal("shop-db-0"), diag.QuorumAtRisk, "shop-db-2",
			diag.SuggestPrune.Name)
	})
}

func TestUpRejectsIPChangeAfterCutover(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1)), Up{})
		f.killAtWrite(newSpec(newGroup("db", 1, withVersion("2"))), newReplaceGoal("shop-db-0"), ipActionPrefix, 1)
		spec := newSpec(newGroup("db", 1, withoutIP, withVersion("2")))
		f.assertEqual("droplet", f.mustRun(spec, Status{}).Nodes[0].Droplet.ID, slices.Max(f.listDropletIDs()))
		f.assertRejected(spec, Replace{Abort: true}, diag.IPConflict, "restore reserved_ip")
		f.assertRejected(spec, Up{Prune: true}, diag.ReplaceUnfinished, "reserved IP")
		f.mustRun(spec, newReplaceGoal("shop-db-0"))
		f.mustRun(spec, Up{Prune: true})
		f.assertNode("shop-db-0", "v2 active")
	})
}

func TestUpRejectsOrphanedReplacementFromV2(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 1, withVolume(1)))
		f.mustRun(spec, Up{})
		f.killBeforeCutover(newSpec(newGroup("db", 1, withVolume(1), withVersion("2"))), "shop-db-0")
		f.deleteOldestDroplet("shop-db-0")
		f.Edit(func(account *simulator.Account) {
			droplet := account.Droplets[0]
			droplet.Tags = slices.DeleteFunc(droplet.Tags, func(tag string) bool {
				return strings.Contains(tag, ":gated:")
			})
		})
		f.assertRejected(spec, Up{}, diag.OrphanedReplacement, "never served")
	})
}

func TestOrphanedReplacementIsUnreadyAfterRevertedEdit(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 2, withSharedIP))
		f.mustRun(spec, Up{})
		f.killBeforeCutover(newSpec(newGroup("db", 2, withSharedIP, withVolume(1))), "shop-db-1")
		f.deleteOldestDroplet("shop-db-1")
		f.assertEqual("unready", f.mustRun(spec, Status{}).Nodes[1].Unready, true)
		f.assertRejected(spec, Failover{Node: "shop-db-1", Unchecked: true}, diag.NodeNotReady, "nothing would respond")
	})
}

func TestRollbackRestoresOnlyPreviousVolumes(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		withLogs := func(group *Group) { group.Volumes = append(group.Volumes, Volume{Name: "logs", Size: 1}) }
		f.mustRun(newSpec(newGroup("db", 1, withVolume(1), withLogs)), Up{})
		f.mustRun(newSpec(newGroup("db", 1, withVolume(1))), newReplaceGoal("shop-db-0"))
		time.Sleep(time.Minute)
		broken := newSpec(newGroup("db", 1, withVolume(1), withVersion("broken"), f.withVersionProbe))
		broken.Groups[0].Volumes[0].Mount = "/srv/data"
		result, _ := f.runGoal(broken, newReplaceGoal("shop-db-0"))
		f.assertEqual("rolled back", result.RolledBack, true)
		f.assertNode("shop-db-0", "v1 active ip volume")
	})
}

func TestRunningOldDropletIsKeptWhileItsVerifiedReplacementIsOff(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("web", 2, withoutIP))
		f.mustRun(spec, Up{})
		oldID := f.Account().FindDropletByName("shop-web-0").ID
		f.killAtWrite(spec, newReplaceGoal("shop-web-0"), "POST /v2/tags/"+deletingTag, 1)
		f.Edit(func(account *simulator.Account) { filterByName(account.Droplets, "shop-web-0")[1].Status = "off" })

		f.mustRun(spec, Up{})
		f.assertEqual("the old droplet", f.Account().FindDropletByName("shop-web-0").ID, oldID)
		f.mustRun(spec, newReplaceGoal("shop-web-0"))
		f.assertCounts(2, 0)
	})
}
