package orchestrator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

var (
	createSnapshotGoal  = CreateSnapshot{Name: "daily"}
	restoreSnapshotGoal = RestoreSnapshot{Name: "daily"}
)

// newSnapshotSpec returns two nodes with volumes, whose probe fails if version is "broken".
func (f *fixture) newSnapshotSpec(version string, options ...func(*Group)) Spec {
	options = slices.Concat([]func(*Group){withVolume(10), withVersion(version), f.withVersionProbe}, options)
	return newSpec(newGroup("db", 2, options...))
}

// runWithSnapshot calls test once the cluster of spec is running, and has the snapshot "daily".
func runWithSnapshot(t *testing.T, name string, config simulator.Config, test func(f *fixture, spec Spec)) {
	t.Helper()
	runSubtest(t, name, config, func(f *fixture) {
		spec := f.newSnapshotSpec("1")
		f.mustRun(spec, Up{})
		f.mustRun(spec, createSnapshotGoal)
		f.writeHook = f.findRestoreOverlap
		test(f, spec)
	})
}

func isRestoring(tags []string) bool {
	return slices.ContainsFunc(tags, func(tag string) bool { return strings.Contains(tag, ":v2:restoring:") })
}

// findRestoreOverlap returns a violation if request starts a droplet while
// another of its group runs on the other side of an unfinished restore.
func (f *fixture) findRestoreOverlap(request string) (violation string) {
	f.Edit(func(account *simulator.Account) {
		name := ""
		isNew := isRestoring([]string{request})
		if match := dropletCreatePattern.FindStringSubmatch(request); match != nil {
			name = match[1]
		} else if match := powerOnPattern.FindStringSubmatch(request); match != nil {
			droplet := cmp.Or(account.Droplet(parseIntOrZero(match[1])), &simulator.Droplet{})
			name = droplet.Name
			isNew = isRestoring(droplet.Tags)
		}
		group := strings.TrimRight(name, "0123456789")
		for _, other := range account.Droplets {
			isPeer := name != "" && strings.HasPrefix(other.Name, group) && parseRecord(other).Generation > 0
			if isPeer && !isClone(other) && other.Status != "off" && isRestoring(other.Tags) != isNew {
				violation = "invariant 15: " + other.Name + " is running on the other side of a restore"
			}
		}
	})
	return violation
}

var powerOnPattern = regexp.MustCompile(`^POST /v2/droplets/(\d+)/actions .*"power_on"`)

// describeVolumes returns "restored" or "original" for each volume, with its droplet's status, sorted.
func (f *fixture) describeVolumes() string {
	account := f.Account()
	descriptions := lists.Map(account.Volumes, func(volume *simulator.Volume) string {
		status := cmp.Or(account.Droplet(volume.DropletID), &simulator.Droplet{Status: "unattached"}).Status
		if volume.SnapshotID != "" {
			return "restored " + status
		}
		return "original " + status
	})
	return strings.Join(slices.Sorted(slices.Values(descriptions)), ", ")
}

const (
	restoredVolumes = "original unattached, original unattached, restored active, restored active"
	originalVolumes = "original active, original active"
)

func TestRestoreKeepsIPsAndPreviousVolumes(t *testing.T) {
	for name, ipMode := range ipModeOptions {
		runSubtest(t, name, simulator.Config{}, func(f *fixture) {
			f.writeHook = f.findRestoreOverlap
			f.mustRun(f.newSnapshotSpec("1", ipMode), Up{})
			f.mustRun(f.newSnapshotSpec("1", ipMode), createSnapshotGoal)
			f.Edit(func(account *simulator.Account) {
				old := account.FindDropletByName("shop-db-0")
				old.Tags = append(old.Tags, "manual")
			})
			ipCount := len(f.Account().IPs)
			spec := f.newSnapshotSpec("1", ipMode, withVolume(20))
			plan, _ := f.planGoal(spec, restoreSnapshotGoal)
			f.assertNote(plan.Report, diag.RestoreOutage, "this is an outage", "shop-db-0, shop-db-1")

			result := f.mustRun(spec, restoreSnapshotGoal)
			f.assertEqual("planned cost", plan.MonthlyCost, result.Bill.Monthly)
			f.assertEqual("volumes", f.describeVolumes(), restoredVolumes)
			f.assertEqual("arrivals", f.listArrivals(), "[shop-db-0 replacing shop-db-1 replacing]")
			f.assertEqual("created IPs", f.Account().CreatedIPCount, ipCount)
			f.assertEqual("previous volumes", len(result.Bill.KeptVolumes), 2)
			droplet := f.Account().FindDropletByName("shop-db-0")
			f.assertContains(droplet.UserData, result.Nodes[0].Volumes[0].Name+":/mnt/data")
			f.assertEqual("the manual tag", slices.Contains(droplet.Tags, "manual"), true)
			f.assertEqual("stale reasons", listStaleReasons(f.assertNoWrites(spec, Up{Prune: true})), "[[] []]")

			f.mustRun(spec, newReplaceGoal("shop-db-0"))
			f.mustRun(spec, Up{Prune: true, Volumes: DeleteVolumes})
			f.assertEqual("volumes", f.describeVolumes(), "restored active, restored active")
		})
	}
}

func TestSnapshotOutlivesClusterUntilItIsDeleted(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := withID(f.newSnapshotSpec("1"))
		spec.Key = strings.Repeat("0123456789abcdefghijklmnopqrstuv", 2)
		f.mustRun(spec, Up{})
		f.mustRun(spec, CreateSnapshot{Name: "Daily"})
		bill := f.mustRun(spec, Down{Volumes: DeleteVolumes}).Bill
		f.assertEqual("snapshot", []any{bill.Snapshots[0].Nodes, bill.Snapshots[0].Size, bill.Monthly},
			"[[shop-db-0 shop-db-1] 10 0.6]")
		f.assertNoWrites(spec, Down{})
		f.Edit((*simulator.Account).RemoveUnusedTags)
		clusters, _ := f.newOrchestrator(f).List(context.Background())
		f.assertEqual("listed cost", clusters[0].Bill.Monthly, 0.6)

		f.assertRejected(f.newSnapshotSpec("1"), DeleteSnapshot{Name: "daily"}, diag.ClusterIDMismatch)
		otherKey := spec
		otherKey.Key += "2"
		f.assertRejected(otherKey, restoreSnapshotGoal, diag.KeyMismatch, "another key")
		f.mustRun(spec, restoreSnapshotGoal)
		f.assertEqual("volumes", f.describeVolumes(), "restored active, restored active")
		f.assertEqual("arrivals", f.listArrivals(), "[shop-db-0 replacing shop-db-1 replacing]")
		f.assertNoWrites(spec, Up{})

		f.mustRun(spec, Down{Volumes: DeleteVolumes})
		f.assertRejected(spec, DeleteSnapshot{Name: "dayly"}, diag.SnapshotNotFound, "daily")
		f.mustRun(spec, DeleteSnapshot{Name: "DAILY"})
		f.assertEmptyAccount()
	})
}

func TestNodeOutsideRestoreAfterDownJoins(t *testing.T) {
	runWithSnapshot(t, "", simulator.Config{}, func(f *fixture, spec Spec) {
		f.mustRun(spec, Down{Volumes: DeleteVolumes})
		goal := RestoreSnapshot{Name: "daily", Nodes: []string{"shop-db-0"}}
		plan, _ := f.planGoal(spec, goal)
		f.assertEqual("planned cost", plan.MonthlyCost, f.mustRun(spec, goal).Bill.Monthly)
		f.mustRun(spec, Up{})
		f.assertEqual("arrivals", f.listArrivals(), "[shop-db-0 replacing shop-db-1 joining]")
	})
}

func TestRestoreIsRejectedBeforeAnyShutdown(t *testing.T) {
	firstNode := RestoreSnapshot{Name: "daily", Nodes: []string{"shop-db-0"}}
	runWithSnapshot(t, "input", simulator.Config{}, func(f *fixture, spec Spec) {
		f.assertRejected(spec, firstNode, diag.PeerOutsideRestore, "shop-db-1 of group db is running")
		f.assertRejected(spec, RestoreSnapshot{Name: "absent"}, diag.SnapshotNotFound)
		f.assertRejected(newSpec(newGroup("db", 1, withVolume(10))), restoreSnapshotGoal, diag.UnknownNode, "shop-db-1")
		withLog := func(group *Group) { group.Volumes = append(group.Volumes, Volume{Name: "log", Size: 1}) }
		f.assertRejected(f.newSnapshotSpec("1", withLog), restoreSnapshotGoal, diag.SnapshotIncomplete, "volume log")
		f.Edit(func(account *simulator.Account) { account.FindDropletByName("shop-db-1").Status = "off" })
		f.assertNote(f.mustRun(spec, firstNode).Report, diag.PeerOutsideRestore, "shop-db-1 is not restored")
	})
	runWithSnapshot(t, "unfinished replace", simulator.Config{}, func(f *fixture, spec Spec) {
		f.killBeforeCutover(spec, "shop-db-0")
		f.assertRejected(spec, restoreSnapshotGoal, diag.ReplaceUnfinished, "shop-db-0")
	})
	for what, config := range map[string]simulator.Config{
		"limit on droplets": {DropletLimit: 3}, "limit on volumes": {VolumeLimit: 3},
		"limit on GiB of volumes": {VolumeCapacity: 50},
	} {
		runWithSnapshot(t, what, config, func(f *fixture, spec Spec) {
			f.assertRejected(spec, restoreSnapshotGoal, diag.QuotaExceeded, what)
		})
	}
	unknownCapacity := simulator.Config{VolumeCapacity: 50, MissingScopes: []string{"limits:read"}}
	runWithSnapshot(t, "unknown capacity", unknownCapacity, func(f *fixture, spec Spec) {
		actionCount := len(f.Account().Actions)
		_, err := f.runGoal(spec, restoreSnapshotGoal)
		f.assertErrorCode(err, diag.QuotaExceeded)
		f.assertEqual("actions", len(f.Account().Actions), actionCount)
		f.assertEqual("volumes", f.describeVolumes(), originalVolumes)
	})
}

func TestFailedRestoreRollsAllNodesBack(t *testing.T) {
	runWithSnapshot(t, "", simulator.Config{}, func(f *fixture, spec Spec) {
		oldIDs := f.listDropletIDs()
		f.timeout = 10 * time.Minute
		f.probeOverride = func(droplet Droplet) error {
			if droplet.Name == "shop-db-1" && !slices.Contains(oldIDs, droplet.ID) {
				return errors.New("crashed")
			}
			return nil
		}
		result, err := f.runGoal(spec, restoreSnapshotGoal)
		f.assertErrorCode(err, diag.ProbeFailed, "shop-db-1")
		f.assertEqual("rolled back", result.RolledBack, true)
		f.assertEqual("droplets", f.listDropletIDs(), oldIDs)
		f.assertEqual("volumes", f.describeVolumes(), originalVolumes)
		f.assertNode("shop-db-0", "v1 active ip volume")
		plan, err := f.planGoal(spec, Up{})
		f.assertEqual("remaining changes", []any{plan.Changes, err}, "[[] <nil>]")
	})
}

func TestDropletThatNeverBootsDoesNotBlockRollback(t *testing.T) {
	runWithSnapshot(t, "", simulator.Config{}, func(f *fixture, spec Spec) {
		f.writeHook = func(string) string { return "" }
		f.killAtWrite(spec, restoreSnapshotGoal, dropletCreatePrefix, 3) // after both shutdowns
		f.Edit(func(account *simulator.Account) {
			stuck := account.Droplets[len(account.Droplets)-1]
			stuck.Status = "new"
			stuck.ActiveAt = time.Now().Add(24 * time.Hour)
		})
		f.timeout = 10 * time.Minute
		_, _ = f.runGoal(spec, Replace{Abort: true}) // the droplet cannot be shut down, and so is not deleted
		f.assertContains(f.describeNode("shop-db-0")+f.describeNode("shop-db-1"), "v1 new volume")
		f.assertEqual("running on the previous volumes", strings.Count(f.describeVolumes(), "original active"), 2)
	})
}

func TestPreviousVolumeIsNeitherUsedNorTakenForUnfinishedRestore(t *testing.T) {
	runWithSnapshot(t, "attached", simulator.Config{}, func(f *fixture, spec Spec) {
		f.mustRun(spec, restoreSnapshotGoal)
		f.Edit(func(account *simulator.Account) {
			account.Volumes[0].DropletID = account.FindDropletByName(parseVolumeNode(account.Volumes[0])).ID
		})
		f.mustRun(spec, restoreSnapshotGoal)
		f.assertEqual("volumes", len(f.Account().Volumes), 6)
	})
	runWithSnapshot(t, "deleted", simulator.Config{}, func(f *fixture, spec Spec) {
		f.mustRun(spec, restoreSnapshotGoal)
		f.Edit(func(account *simulator.Account) { account.Volumes = account.Volumes[:3] })
		f.assertRejected(spec, Up{}, diag.VolumeLost)
		f.mustRun(spec, restoreSnapshotGoal)
		f.assertNoWrites(spec, Up{})
	})
}

func TestRollbackOfResumedRestoreKeepsRestoredVolumes(t *testing.T) {
	runWithSnapshot(t, "", simulator.Config{}, func(f *fixture, _ Spec) {
		broken := f.newSnapshotSpec("broken")
		f.timeout = 10 * time.Minute
		f.killAtWrite(broken, restoreSnapshotGoal, ipActionPrefix, 2)
		result, _ := f.runGoal(broken, restoreSnapshotGoal)
		f.assertEqual("volumes", f.describeVolumes(), "original active, original active, restored off, restored off")
		f.assertNote(result.Report, diag.RestoreUnfinished)
	})
}

func TestKilledRestoreIsFinishedOrAborted(t *testing.T) {
	skipIfShort(t)
	for _, next := range []Goal{restoreSnapshotGoal, Replace{Abort: true}, Up{}, Down{Volumes: DeleteVolumes}} {
		for writeNumber, isKilled := 1, true; isKilled && !t.Failed(); writeNumber++ {
			name := fmt.Sprint(getGoalName(next), "/", writeNumber)
			runWithSnapshot(t, name, simulator.Config{}, func(f *fixture, spec Spec) {
				isKilled = f.stopAtWrite(spec, restoreSnapshotGoal, writeNumber, killedLocally)
				time.Sleep(time.Minute)
				_, err := f.runGoal(spec, next)
				if diag.HasCode(err, diag.RestoreUnfinished) && getGoalName(next) == "up" {
					return
				}
				f.assertEqual("error", err, nil)
				if _, isDown := next.(Down); isDown {
					f.mustRun(spec, DeleteSnapshot{Name: "daily"})
					f.assertEmptyAccount()
					return
				}
				f.mustRun(spec, Up{Prune: true, Volumes: DeleteVolumes})
				f.assertRestoreIsAtomic(spec)
				if getGoalName(next) == getGoalName(restoreSnapshotGoal) {
					f.assertEqual("volumes", f.describeVolumes(), "restored active, restored active")
				}
			})
		}
	}
}

func (f *fixture) assertRestoreIsAtomic(spec Spec) {
	f.t.Helper()
	if volumes := f.describeVolumes(); volumes != originalVolumes {
		f.assertEqual("volumes", volumes, "restored active, restored active")
	}
	f.assertCounts(2, 2)
	f.assertEqual("stale reasons", listStaleReasons(f.assertNoWrites(spec, Up{})), "[[] []]")
}

func TestKilledAbortOfRestoreIsFinishedOrReverted(t *testing.T) {
	skipIfShort(t)
	for writeNumber, isKilled := 1, true; isKilled && !t.Failed(); writeNumber++ {
		runWithSnapshot(t, fmt.Sprint(writeNumber), simulator.Config{}, func(f *fixture, spec Spec) {
			f.killAtWrite(spec, restoreSnapshotGoal, ipActionPrefix, 2)
			isKilled = f.stopAtWrite(spec, Replace{Abort: true}, writeNumber, killedLocally)
			time.Sleep(time.Minute)
			if _, err := f.runGoal(spec, restoreSnapshotGoal); err != nil {
				f.assertErrorCode(err, diag.RestoreUnfinished, "finishes its rollback")
				f.mustRun(spec, Replace{Abort: true})
			}
			f.mustRun(spec, Up{Prune: true, Volumes: DeleteVolumes})
			f.assertRestoreIsAtomic(spec)
		})
	}
}

func TestRestoreUpdatesDependentFiles(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 2, withVolume(10)),
			newGroup("app", 2, withoutUserData, withFiles("1"), withUsesDroplets("db")))
		f.mustRun(spec, Up{})
		f.assertNote(f.mustRun(spec, createSnapshotGoal).Report, diag.SnapshotIncomplete, "shop-app-0, shop-app-1")
		f.mustRun(spec, restoreSnapshotGoal)
		f.assertFilesCurrent(spec)
	})
}

func TestSnapshotLimitsAreReportedByCause(t *testing.T) {
	runWithSnapshot(t, "", simulator.Config{VolumeCapacity: 290}, func(f *fixture, spec Spec) {
		f.assertNote(f.assertNoWrites(spec, createSnapshotGoal).Report, diag.SnapshotExists)
		f.assertRejected(spec, CreateSnapshot{Name: "next"}, diag.SnapshotLimit, "one in 10 minutes", "try again in")
		f.assertRejected(spec, CreateSnapshot{Name: "07:00"}, diag.InvalidUsage, "not a valid name")
		f.Edit(func(account *simulator.Account) {
			for range 24 {
				account.AddSnapshot("manual", account.Volumes[0])
			}
		})
		time.Sleep(11 * time.Minute)
		f.assertRejected(spec, createSnapshotGoal, diag.SnapshotExists)
		f.assertRejected(spec, CreateSnapshot{Name: "next"}, diag.SnapshotLimit, "has 25 snapshots")
		f.assertRejected(spec, CreateSnapshot{Name: "next"}, diag.QuotaExceeded, "GiB of volumes")
		f.mustRun(spec, DeleteSnapshot{Name: "daily"})
		f.assertEqual("unowned snapshots", len(f.Account().Snapshots), 24)
	})
}

func TestOnlySnapshotGoalsNeedSnapshotScopes(t *testing.T) {
	config := simulator.Config{MissingScopes: []string{"snapshot:read"}}
	runSubtest(t, "read", config, func(f *fixture) {
		spec := f.newSnapshotSpec("1")
		f.mustRun(spec, Up{})
		for _, goal := range []Goal{createSnapshotGoal, ListSnapshots{}, restoreSnapshotGoal,
			DeleteSnapshot{Name: "a"}} {
			f.assertRejected(spec, goal, diag.Forbidden, "snapshot:read")
		}
		f.Edit(func(account *simulator.Account) {
			account.Tags = append(account.Tags, &simulator.Tag{Name: "flotilla:shop:v2:snapshot:daily"})
		})
		f.assertEqual("unlisted snapshots", f.mustRun(spec, Down{Volumes: DeleteVolumes}).Bill.HasUnlistedSnapshots,
			true)
	})
	config.MissingScopes = []string{"block_storage_snapshot:create"}
	runSubtest(t, "create", config, func(f *fixture) {
		f.mustRun(f.newSnapshotSpec("1"), Up{})
		_, err := f.runGoal(f.newSnapshotSpec("1"), createSnapshotGoal)
		f.assertErrorCode(err, diag.Forbidden, "block_storage_snapshot:create")
	})
}
