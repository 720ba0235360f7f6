package orchestrator

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/simulator"
)

// These tests change the spec, the goal or the account between two runs, or during a run.

func TestPruneResumesWhenAllMembersChangeAtDropletLimit(t *testing.T) {
	skipIfShort(t)
	for writeNumber, isWriteReached := 1, true; isWriteReached; writeNumber++ {
		runWithSimulator(t, simulator.Config{DropletLimit: 2}, func(f *fixture) {
			ip := f.mustRun(newSpec(newGroup("lb", 0, withSharedIP, withNodeNames("a", "b"))), Up{}).Nodes[0].IP
			spec := newSpec(newGroup("lb", 0, withSharedIP, withNodeNames("c", "d")))
			isWriteReached = f.stopAtWrite(spec, Up{Prune: true, DeleteFirst: true}, writeNumber, killedLocally)
			f.mustRun(spec, Up{Prune: true, DeleteFirst: true})
			f.assertEqual(fmt.Sprint("after a stop at write ", writeNumber),
				[]any{f.findReservedIP("c"), f.listArrivals()},
				[]any{ip, "[c founding d founding]"})
			f.mustRun(spec, Down{})
			f.assertEmptyAccount()
		})
	}
}

func TestReplacePreservesConcurrentSharedIPMove(t *testing.T) {
	for _, replaced := range []string{"shop-lb-0", "shop-lb-1"} {
		runSubtest(t, replaced, simulator.Config{}, func(f *fixture) {
			spec := newSpec(newGroup("lb", 2, withSharedIP))
			ip := f.mustRun(spec, Up{}).Nodes[0].IP
			time.AfterFunc(10*time.Second, func() {
				f.Edit(func(account *simulator.Account) {
					account.IPs[0].DropletID = account.FindDropletByName("shop-lb-1").ID
				})
			})
			f.mustRun(spec, Replace{Nodes: []string{replaced}})
			f.assertEqual("IP of shop-lb-1", f.findReservedIP("shop-lb-1"), ip)
		})
	}
}

func TestInitialMemberJoinsAfterPeersAreReplaced(t *testing.T) {
	isFailing := true
	runWithSimulator(t, simulator.Config{Intercept: failCreates("b", &isFailing)}, func(f *fixture) {
		_, err := f.runGoal(newSpec(newGroup("db", 0, withNodeNames("a", "b"))), Up{})
		f.assertErrorCode(err, diag.APIError, "b: while creating")
		isFailing = false
		spec := newSpec(newGroup("db", 0, withNodeNames("a", "b"), withVersion("new-token")))
		f.mustRun(spec, Replace{Nodes: []string{"a"}})
		f.mustRun(spec, Up{})
		f.assertEqual("arrivals", f.listArrivals(), "[a replacing b joining]")
	})
}

func TestDownWaitsForDropletWithListingLag(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("web", 1, withoutIP, func(group *Group) { group.NoFirewall = true }))
		f.stopAtMatchingWrite(spec, Up{}, dropletCreatePrefix, 1, killedLocally)
		f.Edit(func(account *simulator.Account) {
			account.Droplets[0].ListedAt = time.Now().Add(25 * time.Second)
			for _, tag := range account.Tags[1:] {
				tag.ListedAt = account.Droplets[0].ListedAt
			}
		})
		f.mustRun(spec, Down{})
		f.assertEmptyAccount()
	})
}

func TestInterruptedLockTakeoverRepeatsConsistencyWait(t *testing.T) {
	slowDeletes := simulator.DefaultProfile
	slowDeletes.Delete = simulator.Span{Min: 24 * time.Second, Max: 24 * time.Second}
	runWithSimulator(t, simulator.Config{Profile: slowDeletes}, func(f *fixture) {
		spec := newSpec(newGroup("web", 1))
		f.mustRun(spec, Up{})
		f.stopAtMatchingWrite(spec, Down{}, dropletDeletePrefix, 1, killedLocally)
		f.timeout = 15 * time.Second
		f.assertRejected(spec, Up{}, diag.Timeout)
		f.timeout = time.Hour
		f.mustRun(spec, Up{})
		time.Sleep(time.Minute)
		f.assertCounts(1, 1)
	})
}

func TestReserveDoesNotDuplicateUnlistedIPs(t *testing.T) {
	runWithSimulator(t, simulator.Config{Faults: []simulator.Fault{simulator.NewIPNotFound}}, func(f *fixture) {
		f.stopAtMatchingWrite(newSpec(newGroup("web", 2)), Reserve{}, ipReservePrefix, 2, killedLocally)
		f.mustRun(newSpec(newGroup("web", 2)), Reserve{})
		f.assertCounts(0, 2)
	})
}

func TestOrphanedIPIsUsableAsExternalIP(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.stopAtMatchingWrite(newSpec(newGroup("web", 1)), Reserve{}, ipReservePrefix, 1, killedLocally)
		ip := f.Account().IPs[0].Address
		f.mustRun(newSpec(newGroup("web", 1, withExternalIPs(ip))), Up{})
		f.assertEqual("IP of shop-web-0", f.findReservedIP("shop-web-0"), ip)
		f.mustRun(newSpec(), Down{})
		f.assertCounts(0, 1)
	})
}

func TestResumedReplaceHandlesPoweredOffReplacement(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 1))
		goal := Replace{Nodes: []string{"shop-db-0"}}
		f.mustRun(spec, Up{})
		f.stopAtMatchingWrite(spec, goal, dropletCreatePrefix, 1, killedLocally)
		time.Sleep(2 * time.Minute)
		f.Edit(func(account *simulator.Account) { account.Droplets[1].Status = "off" })
		f.assertEqual("state", f.mustRun(spec, goal).Nodes[0].State, StateAssigned)
		f.assertCounts(1, 1)
	})
}

func TestUpClearsTargetsOfCompletedReplace(t *testing.T) {
	runWithSimulator(t, simulator.Config{DropletLimit: 1}, func(f *fixture) {
		spec := newSpec(newGroup("db", 1))
		goal := Replace{Nodes: []string{"shop-db-0"}, DeleteFirst: true}
		f.mustRun(spec, Up{})
		f.stopAtMatchingWrite(spec, goal, dropletCreatePrefix, 1, killedLocally)
		f.mustRun(spec, Up{})
		f.mustRun(spec, goal)
		f.assertEqual("created count", f.Account().CreatedDropletCount, 3)
	})
}

func TestDisabledFirewallIsDeletedBeforeProbes(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("web", 1)), Up{})
		f.timeout = time.Minute
		result := f.mustRun(newSpec(newGroup("web", 1, func(group *Group) {
			group.NoFirewall = true
		}, withReadyProbe(func(Self) error {
			if len(f.Account().Firewalls) > 0 {
				return errors.New("blocked")
			}
			return nil
		}))), Up{})
		f.assertEqual("state", result.Nodes[0].State, StateReady)
	})
}

func TestDownDoesNotWaitAfterFailedDelete(t *testing.T) {
	runWithSimulator(t, simulator.Config{MissingScopes: []string{"droplet:delete"}}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("web", 2, withSharedIP)), Up{})
		startTime := time.Now()
		_, err := f.runGoal(newSpec(), Down{})
		f.assertErrorCode(err, diag.Forbidden, "droplet:delete")
		f.assertEqual("timed out", time.Since(startTime) >= f.timeout, false)
	})
}

func TestArchivedDropletStaysOwned(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("web", 1)), Up{})
		f.Edit(func(account *simulator.Account) {
			account.Droplets[0].Status = "archive"
			account.Droplets[0].GoneAt = time.Now().Add(time.Minute)
		})
		f.mustRun(newSpec(), Down{})
		f.assertEmptyAccount()
	})
}

func TestFailedRunReleasesLockAfterConsistencyTimeout(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.timeout = 5 * time.Minute
		result, _ := f.runGoal(newSpec(newGroup("web", 1, withReadyProbe(func(Self) error {
			return http.ErrServerClosed
		}))), Up{})
		isLocked := slices.ContainsFunc(f.Account().Projects, func(project *simulator.Project) bool {
			return strings.HasSuffix(project.Name, ".lock")
		})
		f.assertEqual("started and locked", []bool{result.Begun, isLocked}, "[true false]")
	})
}
