package orchestrator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

func TestAbortRecoversFromStopAtEachWrite(t *testing.T) {
	skipIfShort(t)
	for modeName, withIPMode := range ipModeOptions {
		t.Run(modeName, func(t *testing.T) {
			for writeNumber, isWriteReached := 1, true; isWriteReached; writeNumber++ {
				runWithSimulator(t, simulator.Config{Faults: []simulator.Fault{simulator.StaleIP}}, func(f *fixture) {
					spec := newSpec(newGroup("db", 2, withIPMode))
					f.mustRun(spec, Up{})
					isWriteReached = f.stopAtWrite(spec, Replace{Nodes: spec.Groups[0].Nodes}, writeNumber,
						stopMode(writeNumber%3))
					var oldestIDs []int
					for _, name := range spec.Groups[0].Nodes {
						oldestIDs = append(oldestIDs,
							lists.Filter(f.Account().Droplets, func(droplet *simulator.Droplet) bool {
								return droplet.Name == name && !slices.Contains(droplet.Tags, deletingTag)
							})[0].ID)
					}
					withoutInputs := newSpec(newGroup("db", 2, withIPMode, func(group *Group) {
						group.UserData = func(Self, *Cluster) (cloudinit.UserData, error) {
							return nil, ErrInputMissing
						}
					}))
					f.mustRun(withoutInputs, Replace{Abort: true})
					f.assertEqual(fmt.Sprint("droplets after a stop at write ", writeNumber), f.listDropletIDs(),
						slices.Sorted(slices.Values(oldestIDs)))
					// A new droplet that is kept may still be tagged as unverified, which an Up clears.
					f.assertEqual("notes", f.mustRun(spec, Up{}).Notes, "[]")
					f.assertEqual("droplets after up", f.listDropletIDs(), slices.Sorted(slices.Values(oldestIDs)))
					f.assertNoWrites(spec, Up{})
					f.assertNoWrites(spec, Replace{Abort: true})
				})
			}
		})
	}
}

func TestReplaceStaleConvergesAfterInterruptedReplaceByName(t *testing.T) {
	for writeNumber, isWriteReached := 1, true; isWriteReached; writeNumber++ {
		runWithSimulator(t, simulator.Config{}, func(f *fixture) {
			spec := newSpec(newGroup("db", 2))
			f.mustRun(spec, Up{})
			isWriteReached = f.stopAtWrite(spec, Replace{Nodes: spec.Groups[0].Nodes}, writeNumber, interrupted)
			f.mustRun(spec, Replace{Stale: true})
			f.assertNoWrites(spec, Replace{Stale: true})
			f.assertCounts(2, 2)
		})
	}
}

func TestRollbackHasSeparateTimeout(t *testing.T) {
	// The timeout expires in each stage: creating, booting, assigning and probing.
	for timeout := 3 * time.Second; timeout < 70*time.Second; timeout += 3 * time.Second {
		config := simulator.Config{Faults: []simulator.Fault{simulator.StaleIP}}
		runSubtest(t, timeout.String(), config, func(f *fixture) {
			spec := newSpec(newGroup("db", 2, f.withVersionProbe))
			f.mustRun(spec, Up{})
			before := f.listDropletIDs()
			f.timeout = timeout
			result, err := f.runGoal(newSpec(newGroup("db", 2, f.withVersionProbe, withVersion("broken"))),
				Replace{Stale: true})
			f.assertEqual(fmt.Sprint("rolled back after ", timeout, ": ", err), result.RolledBack, true)
			f.assertEqual("droplets", f.listDropletIDs(), before)
			f.timeout = time.Hour
			f.assertNoWrites(spec, Up{})
			f.assertNoWrites(spec, Replace{Stale: true})
		})
	}
}

func TestRollbackStopsOnInterrupt(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1)), Up{})
		plan, _ := f.planGoal(newSpec(newGroup("db", 1, withStateless, f.withVersionProbe, withVersion("broken"))),
			Replace{Stale: true})
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
		defer cancel()
		interrupt, stop := context.WithTimeout(context.Background(), 2*time.Minute+2*time.Second)
		defer stop()
		plan.Interrupt = interrupt.Done()
		result, err := f.newOrchestrator(f).Apply(ctx, plan)
		f.assertErrorCode(err, diag.RollbackFailed, diag.SuggestAbort.Name)
		f.assertEqual("rolled back", result.RolledBack, false)
		f.assertCounts(2, 1)
	})
}

func TestRolloutStopsWhenMemberFailsDuringReplacementBoot(t *testing.T) {
	for name, withIPMode := range map[string]func(*Group){"own IP": withOwnIP, "no IP": withoutIP} {
		runSubtest(t, name, simulator.Config{}, func(f *fixture) {
			spec := newSpec(newGroup("db", 3, withIPMode))
			f.mustRun(spec, Up{})
			before := f.listDropletIDs()
			failureTime := time.Now().Add(15 * time.Second)
			f.remoteProbe = func(droplet Droplet) error {
				if droplet.Name == "shop-db-2" && time.Now().After(failureTime) {
					return errors.New("no route to host")
				}
				return nil
			}
			_, err := f.runGoal(spec, Replace{Nodes: []string{"shop-db-0"}})
			f.assertErrorCode(err, diag.QuorumAtRisk, "since shop-db-2", "no route to host")
			f.assertEqual("droplets", f.listDropletIDs(), before)
		})
	}
}

func TestSharedIPStaysAssignedWhenMovedDuringReplace(t *testing.T) {
	for moveDelay := time.Second; moveDelay < 150*time.Second; moveDelay += 7 * time.Second {
		runSubtest(t, moveDelay.String(), simulator.Config{}, func(f *fixture) {
			spec := newSpec(newGroup("lb", 3, withSharedIP, f.withVersionProbe))
			f.mustRun(spec, Up{})
			// Simulate keepalived moving the IP to the node that is replaced first.
			time.AfterFunc(moveDelay, func() {
				f.Edit(func(account *simulator.Account) {
					account.IPs[0].DropletID = lists.Filter(account.Droplets, func(droplet *simulator.Droplet) bool {
						return droplet.Name == "shop-lb-1" && droplet.GoneAt.IsZero()
					})[0].ID
				})
			})
			f.mustRun(spec, Replace{Nodes: spec.Groups[0].Nodes})
			f.assertEqual(fmt.Sprint("the IP is assigned after a move at ", moveDelay),
				f.Account().IPs[0].DropletID != 0, true)
		})
	}
}

func TestFailoverRequestCountIsBoundedInLargeAccount(t *testing.T) {
	var requests []string
	recordRequest := func(*http.Request) simulator.Fault { return "" }
	runWithSimulator(t, simulator.Config{Intercept: func(request *http.Request) simulator.Fault {
		return recordRequest(request)
	}}, func(f *fixture) {
		spec := newSpec(newGroup("lb", 2, withSharedIP), newGroup("web", 3))
		before := f.mustRun(spec, Up{})
		f.Edit(func(account *simulator.Account) { addUnownedResources(account, 1000) })
		startTime := time.Now()
		recordRequest = func(request *http.Request) simulator.Fault {
			f.mu.Lock()
			defer f.mu.Unlock()
			// On simulated time, the quotient is the number of earlier sequential round trips.
			requests = append(requests,
				fmt.Sprint(request.Method, " ", int(time.Since(startTime)/simulator.DefaultProfile.Request)))
			return ""
		}
		after := f.mustRun(spec, Failover{Node: "lb"})
		f.assertEqual("the first requests", requests[:6], "[GET 0 GET 0 GET 0 GET 0 GET 1 POST 2]")
		f.assertEqual("at most 12 requests", len(requests) <= 12, true)
		f.assertEqual("IP of shop-lb-1", f.findReservedIP("shop-lb-1"), after.Nodes[1].IP)
		f.assertEqual("cluster and bill", []any{*after.Cluster, after.Bill}, []any{*before.Cluster, before.Bill})
	})
}

func TestFailoverNeverSelectsClone(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("lb", 2, withSharedIP))
		f.mustRun(spec, Up{})
		f.Edit(func(account *simulator.Account) {
			standby := account.FindDropletByName("shop-lb-1")
			account.AddDroplet(standby.Name, standby.Tags...)
			account.RemoveDroplet(standby.ID)
		})
		time.Sleep(time.Minute)
		_, err := f.runGoal(spec, Failover{Node: "lb"})
		f.assertErrorCode(err, diag.NoStandby)
	})
}

func TestReplaceResumesAfterTagCleanup(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 3))
		f.mustRun(spec, Up{})
		replaceAll := Replace{Nodes: spec.Groups[0].Nodes}
		f.stopAtMatchingWrite(spec, replaceAll, dropletCreatePrefix, 2, killedLocally)
		f.Edit((*simulator.Account).RemoveUnusedTags)
		f.mustRun(spec, replaceAll)
		f.assertEqual("created count", f.Account().CreatedDropletCount, 6)
		f.assertEqual("notes", f.assertNoWrites(spec, Up{}).Notes, "[]")
	})
}

func TestDeleteFirstPreservesUserTags(t *testing.T) {
	goal := Replace{Nodes: []string{"shop-db-0"}, DeleteFirst: true}
	for _, next := range []Goal{goal, Up{}} {
		runSubtest(t, getGoalName(next), simulator.Config{DropletLimit: 1}, func(f *fixture) {
			spec := newSpec(newGroup("db", 1))
			f.mustRun(spec, Up{})
			f.Edit(func(account *simulator.Account) {
				account.Tags = append(account.Tags, &simulator.Tag{Name: "LB"})
				account.Droplets[0].Tags = append(account.Droplets[0].Tags, "LB")
			})
			f.stopAtMatchingWrite(spec, goal, dropletDeletePrefix, 1, killedRemotely)
			f.mustRun(spec, next)
			f.assertEqual("the new droplet has the tag", slices.Contains(f.Account().Droplets[0].Tags, "LB"), true)
			f.assertEqual("a pending-tag record remains", strings.Contains(f.serializeAccount(), ":owed:"), false)
		})
	}
}

func TestReplaceReportsNoRollbackWithoutOldDroplet(t *testing.T) {
	runWithSimulator(t, simulator.Config{DropletLimit: 1}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1, f.withVersionProbe)), Up{})
		result, err := f.runGoal(newSpec(newGroup("db", 1, withStateless, f.withVersionProbe, withVersion("broken"))),
			Replace{Stale: true, DeleteFirst: true, Timeout: 5 * time.Minute})
		f.assertErrorCode(err, diag.ProbeFailed, "crashed")
		f.assertEqual("rolled back", result.RolledBack, false)
	})
}

func TestCloneStaysUnownedAfterSourceIsReplaced(t *testing.T) {
	runOnRunningCluster(t, func(f *fixture, spec Spec) {
		f.Edit(func(account *simulator.Account) {
			account.AddDroplet("shop-web-0", account.FindDropletByName("shop-web-0").Tags...)
		})
		f.mustRun(spec, Replace{Nodes: []string{"shop-web-0"}})
		f.assertNote(f.assertNoWrites(spec, Up{}).Report, diag.UnmanagedDroplet, "clone")
	})
}
