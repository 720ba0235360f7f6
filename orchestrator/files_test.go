package orchestrator

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
	"github.com/flotilla/flotilla/orchestrator/api"
)

// newFileSpec returns a group whose user_data does not depend on its peers.
func (f *fixture) newFileSpec(count int, version string, options ...func(*Group)) Spec {
	group := newGroup("db", count, withoutUserData, withFiles(version), f.withFileProbe)
	for _, applyOption := range options {
		applyOption(&group)
	}
	return newSpec(group)
}

func withoutUserData(group *Group) { group.UserData = nil }

func withoutFiles(group *Group) { group.Files = nil }

func TestFilesAreUpdatedInPlaceAndRemoved(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(f.newFileSpec(3, "", withoutFiles), Up{})
		for _, spec := range []Spec{f.newFileSpec(3, "1"), f.newFileSpec(3, "2"), f.newFileSpec(3, "", withoutFiles)} {
			plan, _ := f.planGoal(spec, Up{})
			f.assertEqual("change count", len(plan.Changes), 3)
			f.assertChange(plan.Changes[0], api.OpUpdate, "shop-db-0", api.ReasonDiffers)
			f.assertEqual("stale reasons", listStaleReasons(f.mustRun(spec, Up{})), "[[] [] []]")
			f.assertFilesCurrent(spec)
			f.assertNoWrites(spec, Up{})
		}
		f.assertEqual("created droplets", f.Account().CreatedDropletCount, 3)
		f.mustRun(newSpec(), Down{})
		f.assertEmptyAccount()
	})
}

func TestFirstBootNeedsNoUpdate(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := f.newFileSpec(3, "1")
		f.mustRun(spec, Up{})
		f.mustRun(spec, newReplaceGoal("shop-db-1"))
		f.assertFilesCurrent(spec)
		f.assertEqual("updated nodes", f.files.appliedNodes, "[]")
	})
}

func TestInitialMembersBootWithEqualFiles(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		isFirst := atomic.Bool{}
		orchestrator := f.newOrchestrator(transportFunc(func(request *http.Request) (*http.Response, error) {
			if isPostTo(request, "/v2/droplets") && !isFirst.CompareAndSwap(false, true) {
				return &http.Response{StatusCode: http.StatusForbidden, Body: http.NoBody, Request: request}, nil
			}
			return f.RoundTrip(request)
		}))
		_, _ = orchestrator.Run(context.Background(), f.newFileSpec(2, "1"), Up{}) // one create request fails
		f.assertCounts(1, 2)
		f.assertRejected(f.newFileSpec(2, "2"), Up{}, diag.InitialMembersDiffer)
	})
}

func TestLostConnectionIsReportedAndFinishedByNextRun(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(f.newFileSpec(2, "1"), Up{})
		f.files.setIntercept(func(Attempt, bool) error {
			if f.listFileVersions()[0] == "2" {
				return errors.New("connection reset")
			}
			return nil
		})
		_, err := f.runGoal(f.newFileSpec(2, "2"), Up{})
		f.assertContains(diag.Describe(err), "shop-db-0", "could not be restored", "finishes the update")
		f.files.setIntercept(nil)
		f.mustRun(f.newFileSpec(2, "1"), Up{})
		f.assertEqual("versions", f.listFileVersions(), "[1 1]")
	})
}

func TestFailedUpdateRestoresOneNodeAndLeavesOthers(t *testing.T) {
	for version, expected := range map[string]string{versionFailingHook: "status 1", versionFailingProbe: "crashed"} {
		runSubtest(t, version, simulator.Config{}, func(f *fixture) {
			f.mustRun(f.newFileSpec(3, "1"), Up{})
			result, err := f.runGoal(f.newFileSpec(3, version), Up{})
			f.assertErrorCode(err, diag.FileUpdateFailed, "shop-db-0", expected)
			f.assertNote(result.Report, diag.FilesRestored, "only files were restored", "it is ready again")
			f.assertEqual("versions", f.listFileVersions(), "[1 1 1]")
			f.assertEqual("updated nodes", f.files.appliedNodes, "[shop-db-0]")
			f.assertFilesCurrent(f.newFileSpec(3, "1"))
		})
	}
}

func TestUpdateRepairsUnreadyNodesFirst(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(f.newFileSpec(3, "1"), Up{})
		// The last two nodes are ready only once both have the new file.
		needsBoth := withReadyProbe(func(self Self) error {
			if self.Index > 0 && !slices.Equal(f.listFileVersions()[1:], []string{"2", "2"}) {
				return errors.New("no quorum")
			}
			return nil
		})
		f.mustRun(f.newFileSpec(3, "2", needsBoth), Up{})
		f.assertEqual("updated nodes", f.files.appliedNodes, "[shop-db-1 shop-db-2 shop-db-0]")
		f.assertEqual("versions", f.listFileVersions(), "[2 2 2]")
	})
}

func TestUpdateStopsWhenItBreaksAnotherNode(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(f.newFileSpec(3, "1"), Up{})
		spec := f.newFileSpec(3, "2", withReadyProbe(func(self Self) error {
			if self.Index == 2 && f.listFileVersions()[0] == "2" {
				return errors.New("rejected by its peer")
			}
			return nil
		}))
		_, err := f.runGoal(spec, Up{})
		f.assertErrorCode(err, diag.QuorumAtRisk, "shop-db-2 is not ready")
		f.assertEqual("versions", f.listFileVersions(), "[2 1 1]")
		f.mustRun(spec, Up{Unchecked: true})
		f.assertEqual("versions", f.listFileVersions(), "[2 2 2]")
	})
}

func TestUnreachableNodeFailsRunAfterOthersAreUpdated(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(f.newFileSpec(3, "1"), Up{})
		f.files.setIntercept(func(attempt Attempt, _ bool) error {
			if attempt.Droplet.Name == "shop-db-0" {
				return errors.New("connection timed out")
			}
			return nil
		})
		_, err := f.runGoal(f.newFileSpec(3, "2"), Up{})
		f.assertErrorCode(err, diag.FileUpdateFailed, "shop-db-0", "connection timed out")
		f.assertEqual("versions", f.listFileVersions(), "[1 2 2]")
	})
}

func TestNodeThatWasBrieflyUnreachableIsRolledBackForItsProbe(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(f.newFileSpec(1, "1"), Up{})
		recoveryTime := time.Now().Add(30 * time.Second)
		connect := func() error {
			if time.Now().Before(recoveryTime) {
				return errors.New("connection timed out")
			}
			return nil
		}
		f.files.setIntercept(func(Attempt, bool) error { return connect() })
		_, err := f.runGoal(f.newFileSpec(1, "2", withReadyProbe(func(Self) error {
			if f.listFileVersions()[0] == "2" {
				return errors.New("crashed")
			}
			return connect()
		})), Up{})
		f.assertErrorCode(err, diag.FileUpdateFailed, "crashed")
		f.assertEqual("versions", f.listFileVersions(), "[1]")
	})
}

func TestUpdateKilledAtAnyPointIsFinishedOrReverted(t *testing.T) {
	for _, nextVersion := range []string{"1", "2", "3"} {
		for eventNumber, isKilled := 1, true; isKilled; eventNumber++ {
			runSubtest(t, fmt.Sprint(nextVersion, "/", eventNumber), simulator.Config{}, func(f *fixture) {
				f.mustRun(f.newFileSpec(2, "1"), Up{})
				isKilled = f.killAtFileEvent(f.newFileSpec(2, "2"), Up{}, eventNumber)
				f.mustRun(f.newFileSpec(2, nextVersion), Up{})
				f.assertEqual("versions", f.listFileVersions(), []string{nextVersion, nextVersion})
				f.assertFilesCurrent(f.newFileSpec(2, nextVersion))
			})
		}
	}
}

// killAtFileEvent kills a run at the start or the end of a file operation, and reports whether it got that far.
func (f *fixture) killAtFileEvent(spec Spec, goal Goal, eventNumber int) (isKilled bool) {
	ctx, cancel := context.WithTimeout(context.Background(), f.timeout)
	defer cancel()
	var eventCount atomic.Int32
	errKilled := errors.New("the process was killed")
	f.files.setIntercept(func(Attempt, bool) error {
		if int(eventCount.Add(1)) < eventNumber {
			return nil
		}
		cancel()
		return errKilled
	})
	defer f.files.setIntercept(nil)
	orchestrator := f.newOrchestrator(transportFunc(func(request *http.Request) (*http.Response, error) {
		if int(eventCount.Load()) >= eventNumber {
			return nil, errKilled
		}
		return f.RoundTrip(request)
	}))
	_, _ = runWithApprovedPlan(ctx, orchestrator, spec, f.selectGoal(goal)) // the caller asserts on the account
	return int(eventCount.Load()) >= eventNumber
}

func TestGrowthUpdatesOldNodesBeforeNewNodesAreReady(t *testing.T) {
	dependsOnDatabase := func(group *Group) { group.DependsOn = []string{"db"} }
	tests := map[string]struct {
		goal     Up
		database func(*Group)
		web      Group
	}{
		"with a dependent group": {Up{}, withOwnIP, newGroup("web", 3, withoutUserData, withoutIP, dependsOnDatabase)},
		"with a prune elsewhere": {Up{Prune: true}, withOwnIP, newGroup("web", 1, withoutUserData, withoutIP)},
		"with a rollout":         {Up{Rollout: true}, withVersion("2"), newGroup("web", 2, withoutUserData, withoutIP)},
	}
	for name, test := range tests {
		runSubtest(t, name, simulator.Config{}, func(f *fixture) {
			f.mustRun(newSpec(f.newFileSpec(2, "1").Groups[0], newGroup("web", 2, withoutUserData, withoutIP)), Up{})
			f.files.setIntercept(func(Attempt, bool) error {
				for _, ip := range f.Account().IPs {
					f.assertEqual(ip.Address+" is assigned before any update", ip.DropletID != 0, true)
				}
				return nil
			})
			needsPeers := withReadyProbe(func(self Self) error {
				if self.Index > 1 && slices.Contains(f.listFileVersions(), "1") {
					return errors.New("its peers reject it")
				}
				return nil
			})
			spec := newSpec(f.newFileSpec(4, "2", needsPeers, test.database).Groups[0], test.web)
			f.mustRun(spec, test.goal)
			f.assertFilesCurrent(spec)
			f.assertEqual("updated nodes", f.files.appliedNodes, "[shop-db-0 shop-db-1]")
		})
	}
}

func TestBootingNodeIsUpdatedAfterThePeersThatItWaitsFor(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(f.newFileSpec(2, "1"), Up{})
		f.killAtFileEvent(f.newFileSpec(3, "2"), Up{}, 1)
		checkBoot := func(name string) error {
			if name == "shop-db-2" && slices.Contains(f.listFileVersions(), "1") {
				return errors.New("cloud-init has not finished")
			}
			return nil
		}
		f.files.setIntercept(func(attempt Attempt, _ bool) error { return checkBoot(attempt.Droplet.Name) })
		f.mustRun(f.newFileSpec(3, "3", withReadyProbe(func(self Self) error { return checkBoot(self.Name) })), Up{})
		f.assertEqual("versions", f.listFileVersions(), "[3 3 3]")
	})
}

func TestRolloutUpdatesOldDropletsBeforePruneReleasesIP(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(f.newFileSpec(3, "1"), Up{})
		spec := f.newFileSpec(2, "1", withVersion("broken"), f.withVersionProbe)
		result, _ := f.runGoal(spec, Up{Prune: true, Rollout: true, Timeout: 5 * time.Minute})
		f.assertEqual("rolled back", result.RolledBack, true)
		f.assertCounts(2, 2)
		f.assertFilesCurrent(spec)
	})
}

func TestPruneUpdatesAfterEveryLeaveAndBeforeAnyDelete(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		var events []string
		withLeave := func(group *Group) {
			group.Leave = func(Self, *Cluster) (Probe, error) {
				return Probe{Func: func(context.Context) error {
					events = append(events, fmt.Sprint("leave after ", len(f.files.appliedNodes), " updates"))
					return nil
				}}, nil
			}
		}
		f.mustRun(f.newFileSpec(4, "1"), Up{})
		result := f.assertNoWrites(f.newFileSpec(2, "1", withLeave), Up{})
		f.assertNote(result.Report, diag.PruneRequired, "the files of shop-db-0, shop-db-1 are not updated")
		_, err := f.runGoal(f.newFileSpec(2, versionFailingHook, withLeave), Up{Prune: true})
		f.assertErrorCode(err, diag.FileUpdateFailed)
		f.assertEqual("events", events, "[leave after 0 updates leave after 0 updates]")
		f.assertCounts(4, 4)
		f.mustRun(f.newFileSpec(2, "1", withLeave), Up{Prune: true})
		f.assertEqual("leave count", len(events), 2)
		f.assertCounts(2, 2)
		f.assertFilesCurrent(f.newFileSpec(2, "1"))
	})
}

func TestReplaceUpdatesDependentFilesBeforeDeletingOldDroplet(t *testing.T) {
	for name, ipMode := range ipModeOptions {
		runSubtest(t, name, simulator.Config{}, func(f *fixture) {
			spec := newSpec(newGroup("db", 2, ipMode, withStateless),
				newGroup("app", 2, withoutUserData, withFiles("1"), withUsesDroplets("db")))
			f.mustRun(spec, Up{})
			f.writeHook = f.findDeleteOfUsedAddress
			f.mustRun(spec, newReplaceGoal("db"))
			f.assertFilesCurrent(spec)

			// A failed update keeps the old droplet, and an abort returns the updated node to its address.
			f.files.setIntercept(func(attempt Attempt, _ bool) error {
				if attempt.Droplet.Name == "shop-app-1" {
					return errors.New("connection timed out")
				}
				return nil
			})
			_, err := f.runGoal(spec, newReplaceGoal("shop-db-0"))
			f.assertErrorCode(err, diag.FileUpdateFailed, "shop-app-1")
			f.assertEqual("droplets of shop-db-0", len(filterByName(f.Account().Droplets, "shop-db-0")), 2)
			f.files.setIntercept(nil)
			f.mustRun(spec, Replace{Abort: true})
			f.assertFilesCurrent(spec)
		})
	}
}

// runDuringDependentUpdate calls test once a replace of shop-db-0 has updated shop-app-0, and failed on shop-app-1.
func runDuringDependentUpdate(t *testing.T, name string, test func(f *fixture, spec Spec)) {
	runSubtest(t, name, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 2), newGroup("app", 2, withoutUserData, withFiles("1"), withUsesDroplets("db")))
		f.mustRun(spec, Up{})
		f.writeHook = f.findDeleteOfUsedAddress
		f.files.setIntercept(func(attempt Attempt, _ bool) error {
			if attempt.Droplet.Name == "shop-app-1" {
				return errors.New("connection timed out")
			}
			return nil
		})
		_, err := f.runGoal(spec, newReplaceGoal("shop-db-0"))
		f.assertErrorCode(err, diag.FileUpdateFailed, "shop-app-1")
		f.files.setIntercept(nil)
		test(f, spec)
	})
}

func TestAbortNeverDeletesAddressThatRunningNodeUses(t *testing.T) {
	runDuringDependentUpdate(t, "a dependent node is off", func(f *fixture, spec Spec) {
		f.Edit(func(account *simulator.Account) { account.FindDropletByName("shop-app-1").Status = "off" })
		result := f.mustRun(spec, Replace{Abort: true})
		f.assertNote(result.Report, diag.FileUpdateFailed, "shop-app-1 is powered off")
		f.assertCounts(4, 4)
		f.assertFilesCurrent(spec)
	})
	runDuringDependentUpdate(t, "an address is missing", func(f *fixture, spec Spec) {
		grown := newSpec(newGroup("db", 3), spec.Groups[1])
		f.assertRejected(grown, Replace{Abort: true}, diag.AddressMissing, "shop-db-2", "shop-app-0")
		f.writeHook = func(string) string { return "" }
		result := f.mustRun(grown, Replace{Abort: true, Unchecked: true})
		f.assertNote(result.Report, diag.FileUpdateFailed, "are not updated")
	})
}

func TestReplaceIsRejectedIfDependentNodeIsOff(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 2), newGroup("app", 2, withoutUserData, withFiles("1"), withUsesDroplets("db")))
		f.mustRun(spec, Up{})
		f.Edit(func(account *simulator.Account) { account.FindDropletByName("shop-app-1").Status = "off" })
		f.assertRejected(spec, newReplaceGoal("shop-db-0"), diag.QuorumAtRisk, "shop-app-1 is out of service")
	})
}

func TestRolloutRepairsGroupBeforeItsFilesAreUpdated(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(f.newFileSpec(2, "1"), Up{})
		f.Edit(func(account *simulator.Account) { account.FindDropletByName("shop-db-0").Status = "off" })
		spec := f.newFileSpec(3, "2", withVersion("2"))
		f.mustRun(spec, Up{Rollout: true})
		f.assertFilesCurrent(spec)
	})
}

func (f *fixture) findDeleteOfUsedAddress(request string) (violation string) {
	match := dropletDeletePattern.FindStringSubmatch(request)
	account := f.Account()
	if match == nil || account.Droplet(parseIntOrZero(match[1])) == nil {
		return ""
	}
	for _, droplet := range account.Droplets {
		if f.usesAddress(droplet, account.Droplet(parseIntOrZero(match[1]))) {
			return droplet.Name + " still uses the address of the deleted droplet"
		}
	}
	return ""
}

// usesAddress reports whether the files of droplet have the private address of other.
func (f *fixture) usesAddress(droplet, other *simulator.Droplet) bool {
	return strings.Contains(f.files.getValue(droplet), ","+other.PrivateIP+",")
}

func TestUndeliverableUpdateIsRejected(t *testing.T) {
	withFile := func(file cloudinit.File) func(*Group) {
		return func(group *Group) {
			group.Files = func(Self, *Cluster) (cloudinit.FileSet, error) {
				return cloudinit.FileSet{Files: []cloudinit.File{file}}, nil
			}
		}
	}
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		const key = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGH"
		newKeyed := func(option func(*Group)) Spec { return newKeyedSpec(key, f.newFileSpec(1, "1", option).Groups...) }
		f.mustRun(newKeyed(withOwnIP), Up{})
		incompressible := strings.Join(lists.Map(make([]int, 5000), func(int) string { return rand.Text() }), "\n")
		_, err := f.runGoal(newKeyed(withFile(cloudinit.File{Path: "/a", Content: incompressible})), Up{})
		f.assertEqual("the error is ErrTooLarge", errors.Is(err, cloudinit.ErrTooLarge), true)
		f.assertRejected(newKeyed(withFile(cloudinit.File{Path: "a"})), Up{}, diag.InvalidFile, "relative")
		f.assertRejected(newKeyed(withFile(cloudinit.File{Path: "/a", Content: key})), Up{}, diag.KeyInUserData)
		secretFile := cloudinit.File{Path: "/a", Content: "hunter2", Redacted: "(sensitive)"}
		f.assertRejected(f.newFileSpec(1, "", withFile(secretFile)), Up{}, diag.KeyMissing)
		f.assertRejected(newKeyedSpec(key+"2", f.newFileSpec(1, "2").Groups...), Up{}, diag.KeyMismatch)
		closesSSH := func(group *Group) {
			withFiles("2")(group)
			withRules(Rule{Ports: []PortRange{Port(22)}})(group)
		}
		f.assertRejected(newKeyed(closesSSH), Up{}, diag.FileUpdateFailed, "closes port 22")
		f.assertEqual("versions", f.listFileVersions(), "[1]")
	})
}

func TestSavedPlanUpdatesOnlyApprovedFiles(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(f.newFileSpec(2, "1"), Up{})
		emptyPlan, _ := f.savePlan(f.newFileSpec(2, "1"), Up{})
		updatePlan, _ := f.savePlan(f.newFileSpec(2, "2"), Up{})
		f.assertRejected(f.newFileSpec(2, "3"), updatePlan, diag.PlanInputsChanged, "the files of group db")
		f.mustRun(f.newFileSpec(2, "2"), updatePlan)
		time.Sleep(time.Minute)
		f.assertRejected(f.newFileSpec(2, "1"), emptyPlan, diag.PlanChanged, "update shop-db-1")
		f.assertEqual("versions", f.listFileVersions(), "[2 2]")
	})
}
