package orchestrator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

// measureMaxSurge replaces every node, and returns the maximum number of replacement droplets that had no IP while
// their old droplets existed.
func (f *fixture) measureMaxSurge(spec Spec) (maxSurge int) {
	f.mustRun(spec, Up{})
	oldIDs := f.listDropletIDs()
	f.writeHook = func(string) string {
		f.Edit(func(account *simulator.Account) {
			surge := 0
			for _, droplet := range account.Droplets {
				oldest := account.FindDropletByName(droplet.Name)
				if slices.Contains(oldIDs, oldest.ID) && oldest != droplet &&
					account.FindIPByDroplet(droplet.ID) == nil {
					surge++
				}
			}
			maxSurge = max(maxSurge, surge)
		})
		return ""
	}
	f.mustRun(spec, Replace{Nodes: spec.Groups[0].Nodes, Unchecked: true})
	f.assertEqual("droplet count", len(f.listDropletIDs()), len(oldIDs))
	f.assertEqual("an old droplet remains", slices.Contains(oldIDs, f.listDropletIDs()[0]), false)
	return maxSurge
}

func TestRolloutLimitsSurge(t *testing.T) {
	for name, test := range map[string]struct {
		option             func(*Group)
		headroom, expected int
	}{
		"default maximum": {withOwnIP, 50, 10},
		"headroom of 3":   {withOwnIP, 3, 3},
		"headroom of 1":   {withOwnIP, 1, 1},
		"with volumes":    {withVolume(10), 50, 10},
		"no IP":           {withoutIP, 50, 1},
		"a shared IP":     {withSharedIP, 50, 1},
		"no boot step":    {func(group *Group) { group.Boot.Disabled = true }, 50, 1},
	} {
		runSubtest(t, name, simulator.Config{DropletLimit: 12 + test.headroom}, func(f *fixture) {
			f.assertEqual("maximum surge", f.measureMaxSurge(newSpec(newGroup("db", 12, test.option))), test.expected)
		})
	}
}

func TestBootGateAppliesOnlyToReplacement(t *testing.T) {
	runOnRunningCluster(t, func(f *fixture, spec Spec) {
		f.Edit(func(account *simulator.Account) { account.RemoveDroplet(account.FindDropletByName("shop-web-0").ID) })
		f.mustRun(spec, Up{})
		f.mustRun(spec, Replace{Nodes: []string{"shop-web-1"}})
		f.assertContains(f.Account().FindDropletByName("shop-web-0").UserData, "gated=false")
		f.assertContains(f.Account().FindDropletByName("shop-web-1").UserData, "gated=true")
	})
}

func TestPlanReportsSurgeCost(t *testing.T) {
	runWithSimulator(t, simulator.Config{DropletLimit: 9}, func(f *fixture) {
		spec := newSpec(newGroup("db", 5))
		f.mustRun(spec, Up{})
		plan, _ := f.planGoal(spec, Replace{Nodes: spec.Groups[0].Nodes})
		f.assertNote(plan.Report, diag.SurgeCost, "4 new droplets", "$0.036 an hour")
	})
}

func TestReplacementReceivesNewAddressesOfDependencies(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 2), newGroup("app", 2, withUsesDroplets("db"))), Up{})
		spec := newSpec(newGroup("db", 2, withVersion("2")), newGroup("app", 2, withUsesDroplets("db")))
		f.mustRun(spec, Replace{Stale: true})
		account := f.Account()
		for _, name := range spec.Groups[1].Nodes {
			f.assertEqual(name, parseUserData(account.FindDropletByName(name))["private/shop-db-1"],
				account.FindDropletByName("shop-db-1").PrivateIP)
		}
	})
}

func TestRollbackDeletesGatedReplacements(t *testing.T) {
	for storageName, withStorage := range storageOptions {
		// A droplet that is gated at boot ignores a shutdown request.
		config := simulator.Config{Faults: []simulator.Fault{simulator.ShutdownIgnored}}
		runSubtest(t, storageName, config, func(f *fixture) {
			spec := newSpec(newGroup("db", 4, withStorage))
			f.mustRun(spec, Up{})
			before := f.Account()
			f.remoteProbe = func(droplet Droplet) error {
				if droplet.Name == "shop-db-1" && droplet.ID != before.FindDropletByName(droplet.Name).ID {
					return errors.New("crashed")
				}
				return nil
			}
			result, err := f.runGoal(spec, Replace{Nodes: spec.Groups[0].Nodes, Timeout: 10 * time.Minute})
			f.assertErrorCode(err, diag.ProbeFailed, "crashed")
			f.assertErrorCode(err, diag.UpdateSkipped, "shop-db-2, shop-db-3:")
			f.assertEqual("rolled back", result.RolledBack, true)
			f.assertCounts(4, 4)
			for i, name := range spec.Groups[0].Nodes {
				droplet := f.Account().FindDropletByName(name)
				f.assertEqual(name+": replaced, status",
					[]any{droplet.ID != before.FindDropletByName(name).ID, droplet.Status},
					[]any{i == 0, "active"})
			}
			f.assertNoWrites(spec, Up{})
		})
	}
}

func TestFailedDeleteLeavesNoGatedReplacement(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 3))
		f.mustRun(spec, Up{})
		failingPath := fmt.Sprint("/v2/droplets/", f.Account().FindDropletByName("shop-db-0").ID)
		orchestrator := f.newOrchestrator(transportFunc(func(request *http.Request) (*http.Response, error) {
			if request.Method == http.MethodDelete && request.URL.Path == failingPath {
				return nil, errors.New("no route")
			}
			return f.RoundTrip(request)
		}))
		result, err := runWithApprovedPlan(context.Background(), orchestrator, spec,
			Replace{Nodes: spec.Groups[0].Nodes})
		f.assertErrorCode(err, diag.IndeterminateOutcome, "delete droplet")
		f.assertEqual("rolled back", result.RolledBack, false)
		f.assertEqual("droplets", strings.Join(f.listArrivals(), ", "),
			"shop-db-0 founding, shop-db-0 replacing, shop-db-1 founding, shop-db-2 founding")
	})
}

func TestRolloutRecreatesDeletedGatedReplacement(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 3, withVolume(10)))
		f.mustRun(spec, Up{})
		time.AfterFunc(50*time.Second, func() {
			f.Edit(func(account *simulator.Account) {
				nodeDroplets := filterByName(account.Droplets, "shop-db-2")
				account.RemoveDroplet(nodeDroplets[1].ID)
			})
		})
		f.mustRun(spec, Replace{Nodes: spec.Groups[0].Nodes})
		f.assertEqual("arrivals", f.listArrivals(), "[shop-db-0 replacing shop-db-1 replacing shop-db-2 replacing]")
	})
}

// interruptRollout creates the cluster, and interrupts a replace so that every node has a gated replacement droplet.
func (f *fixture) interruptRollout(spec Spec) {
	f.mustRun(spec, Up{})
	nodes := spec.Groups[0].Nodes
	f.stopAtMatchingWrite(spec, Replace{Nodes: nodes}, dropletCreatePrefix, len(nodes), interrupted)
	time.Sleep(time.Minute)
	f.assertCounts(2*len(nodes), len(nodes))
}

func TestRolloutDeletesRecordsOfDeletedDroplets(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 12))
		f.mustRun(spec, Up{})
		uniqueTags := lists.Filter(f.Account().FindDropletByName("shop-db-0").Tags, func(tag string) bool {
			return !slices.Contains(f.Account().FindDropletByName("shop-db-1").Tags, tag)
		})
		f.assertEqual("tags unique to the first droplet", len(uniqueTags), 1)
		f.stopAtMatchingWrite(spec, Replace{Nodes: spec.Groups[0].Nodes}, dropletDeletePrefix, 12, killedLocally)
		f.assertEqual("the first droplet's record exists at the last node update",
			strings.Contains(f.serializeAccount(), uniqueTags[0]), false)
	})
}

func TestRollbackKeepsReplacementWhenOldDropletIsDeleted(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 3, withVolume(10)))
		f.mustRun(spec, Up{})
		deletedID := f.Account().FindDropletByName("shop-db-2").ID
		time.AfterFunc(20*time.Second, func() {
			f.Edit(func(account *simulator.Account) { account.RemoveDroplet(deletedID) })
		})
		f.remoteProbe = func(droplet Droplet) error {
			if f.Account().Droplet(droplet.ID) == nil {
				return errors.New("no route to host")
			}
			return nil
		}
		result, err := f.runGoal(spec, Replace{Nodes: spec.Groups[0].Nodes})
		f.assertErrorCode(err, diag.QuorumAtRisk)
		f.assertEqual("rolled back", result.RolledBack, true)
		f.mustRun(spec, Up{})
		f.assertEqual("arrivals", f.listArrivals(), "[shop-db-0 founding shop-db-1 founding shop-db-2 replacing]")
	})
}

func TestUpAssignsIPToOldDropletNotGatedReplacement(t *testing.T) {
	for storageName, withStorage := range storageOptions {
		runSubtest(t, storageName, simulator.Config{}, func(f *fixture) {
			spec := newSpec(newGroup("db", 2, withStorage))
			f.interruptRollout(spec)
			ip := f.findReservedIP("shop-db-1")
			f.Edit(func(account *simulator.Account) { account.IP(ip).DropletID = 0 })
			f.mustRun(spec, Up{})
			f.assertEqual("the old droplet's IP", f.findReservedIP("shop-db-1"), ip)
		})
	}
}

func TestRollbackDeletesUnlistedReplacements(t *testing.T) {
	// Each timeout expires just after the create requests.
	for fault, timeout := range map[simulator.Fault]time.Duration{
		simulator.ListingLag: 12 * time.Second, simulator.LateTags: 4 * time.Second,
	} {
		runSubtest(t, string(fault), simulator.Config{Faults: []simulator.Fault{fault}}, func(f *fixture) {
			spec := newSpec(newGroup("db", 3))
			f.mustRun(spec, Up{})
			before := f.listDropletIDs()
			f.timeout = timeout
			result, _ := f.runGoal(spec, Replace{Nodes: spec.Groups[0].Nodes})
			time.Sleep(time.Minute)
			f.assertEqual("rolled back, created count", []any{result.RolledBack, f.Account().CreatedDropletCount},
				"[true 6]")
			f.assertEqual("droplets", f.listDropletIDs(), before)
		})
	}
}

func TestRolloutCompletesUnderUnreportedDropletLimit(t *testing.T) {
	faults := []simulator.Fault{simulator.NoLimitFields}
	for headroom := 1; headroom < 4; headroom++ {
		config := simulator.Config{DropletLimit: 5 + headroom, Faults: faults}
		runSubtest(t, fmt.Sprint("headroom of ", headroom), config, func(f *fixture) {
			spec := newSpec(newGroup("db", 5))
			f.mustRun(spec, Up{})
			f.mustRun(spec, Replace{Nodes: spec.Groups[0].Nodes})
			f.assertEqual("created count", f.Account().CreatedDropletCount, 10)
		})
	}
}

func TestRolloutDeletesStaleReplacementsAfterSpecChange(t *testing.T) {
	runWithSimulator(t, simulator.Config{DropletLimit: 6}, func(f *fixture) {
		f.interruptRollout(newSpec(newGroup("db", 3, withVolume(10))))
		f.mustRun(newSpec(newGroup("db", 3, withVolume(10), withVersion("2"))), Replace{Stale: true})
		f.assertCounts(3, 3)
		f.assertEqual("version", parseUserData(f.Account().FindDropletByName("shop-db-0"))["version"], "2")
	})
}

func TestRolloutDoesNotReassignIPMovedDuringProbe(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 2))
		f.mustRun(spec, Up{})
		ip := f.findReservedIP("shop-db-1")
		secondID := f.Account().FindDropletByName("shop-db-1").ID
		var unownedID int
		f.Edit(func(account *simulator.Account) { unownedID = account.AddDroplet("stranger").ID })
		// shop-db-1 is probed for the plan, before the cutover of shop-db-0, and before its own cutover.
		probeCount := 0
		f.remoteProbe = func(droplet Droplet) error {
			if droplet.ID != secondID {
				return nil
			}
			probeCount++
			if probeCount == 3 {
				f.Edit(func(account *simulator.Account) { account.IP(ip).DropletID = unownedID })
			}
			return nil
		}
		_, err := f.runGoal(spec, Replace{Nodes: spec.Groups[0].Nodes})
		f.assertErrorCode(err, diag.IPOnUnownedDroplet, "stranger")
		f.assertEqual("IP of the unowned droplet", f.findReservedIP("stranger"), ip)
	})
}

func TestReplaceStaleRejectsUnfinishedReplaceOfRevertedEdit(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 2, withVolume(10)))
		f.mustRun(spec, Up{})
		before := f.listDropletIDs()
		edited := newSpec(newGroup("db", 2, withVolume(10), withVersion("2")))
		f.stopAtMatchingWrite(edited, Replace{Stale: true}, dropletActionPrefix, 1, interrupted)
		time.Sleep(time.Minute)
		f.assertEqual("the first droplet", f.Account().FindDropletByName("shop-db-0").Status, "off")
		f.assertRejected(spec, Replace{Stale: true}, diag.ReplaceUnfinished, "replace of shop-db-0, shop-db-1",
			diag.SuggestAbort.Name)
		f.mustRun(spec, Replace{Abort: true})
		f.assertEqual("droplets", f.listDropletIDs(), before)
	})
}

func TestAbortReportsNodeWithoutOldDroplet(t *testing.T) {
	runWithSimulator(t, simulator.Config{DropletLimit: 2}, func(f *fixture) {
		spec := newSpec(newGroup("db", 2))
		f.mustRun(spec, Up{})
		goal := Replace{Nodes: []string{"shop-db-0"}, DeleteFirst: true}
		f.stopAtMatchingWrite(spec, goal, dropletDeletePrefix, 1, interrupted)
		time.Sleep(time.Minute)
		f.assertNote(f.mustRun(spec, Replace{Abort: true}).Report, diag.NodeMissing, "shop-db-0", diag.SuggestUp.Name)
	})
}

func TestSurgeCostIncludesExistingReplacements(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 3))
		f.interruptRollout(spec)
		plan, _ := f.planGoal(spec, Replace{Nodes: spec.Groups[0].Nodes})
		f.assertNote(plan.Report, diag.SurgeCost, "$0.027 an hour")
	})
}

func TestReplaceIgnoresProbeResponseFromOldDroplet(t *testing.T) {
	for name, newProbe := range map[string]func(Self) Probe{
		"HTTP by address": func(self Self) Probe { return Probe{HTTP: "http://" + self.IP.String()} },
		"HTTP by name":    func(Self) Probe { return Probe{HTTP: "http://db.example.com"} },
		"command":         func(self Self) Probe { return Probe{Command: []string{"./check", self.Name}} },
		"function":        func(Self) Probe { return Probe{Func: func(context.Context) error { return nil }} },
	} {
		runSubtest(t, name, simulator.Config{}, func(f *fixture) {
			spec := newSpec(newGroup("db", 1, func(group *Group) {
				group.NoFirewall = true
				group.Ready = func(self Self, _ *Cluster) (Probe, error) { return newProbe(self), nil }
			}))
			f.mustRun(spec, Up{Unchecked: true})
			oldIDs := f.listDropletIDs()
			// The old droplet responds for 20 s after the cutover. The replacement never responds.
			var cutoverTime time.Time
			f.probeOverride = func(droplet Droplet) error {
				if droplet.ID == oldIDs[0] {
					return nil
				}
				cutoverTime = cmp.Or(cutoverTime, time.Now())
				if time.Since(cutoverTime) > 20*time.Second {
					return errors.New("connection refused")
				}
				return nil
			}
			_, err := f.runGoal(spec, Replace{Nodes: spec.Groups[0].Nodes, Timeout: 5 * time.Minute})
			f.assertErrorCode(err, diag.ProbeFailed, "connection refused")
			f.assertEqual("droplets", f.listDropletIDs(), oldIDs)
		})
	}
}

func TestResumedReplaceIgnoresProbeResponseFromOldDroplet(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		var cutoverTime time.Time
		ctx, interrupt := context.WithCancel(context.Background())
		defer interrupt()
		spec := newSpec(newGroup("db", 1, withReadyProbe(func(self Self) error {
			if self.Arrival != Replacing {
				return nil
			}
			interrupt()
			cutoverTime = cmp.Or(cutoverTime, time.Now())
			if time.Since(cutoverTime) > 45*time.Second {
				return errors.New("connection refused")
			}
			return nil
		})))
		f.mustRun(spec, Up{})
		oldIDs := f.listDropletIDs()
		goal := Replace{Nodes: spec.Groups[0].Nodes, Timeout: 5 * time.Minute}
		_, _ = runWithApprovedPlan(ctx, f.newOrchestrator(f), spec, goal) // the probe interrupts this run
		f.assertCounts(2, 1)
		_, err := f.runGoal(spec, goal)
		f.assertErrorCode(err, diag.ProbeFailed, "connection refused")
		f.assertEqual("droplets", f.listDropletIDs(), oldIDs)
	})
}

func TestReplacementProbeDoesNotTargetSharedIP(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		// The droplet that has self.IP responds, and only the initial droplets are healthy.
		spec := newSpec(newGroup("web", 2, withSharedIP, withReadyProbe(func(self Self) error {
			account := f.Account()
			for _, droplet := range account.Droplets {
				ip := account.FindIPByDroplet(droplet.ID)
				hasReservedAddress := ip != nil && ip.Address == self.IP.String()
				hasAddress := droplet.PublicIP == self.IP.String() || hasReservedAddress
				if hasAddress && parseUserData(droplet)["arrival"] == "founding" {
					return nil
				}
			}
			return errors.New("connection refused")
		})))
		f.mustRun(spec, Up{})
		oldIDs := f.listDropletIDs()
		_, err := f.runGoal(spec, Replace{Nodes: spec.Groups[0].Nodes, Timeout: 5 * time.Minute})
		f.assertErrorCode(err, diag.ProbeFailed, "connection refused")
		f.assertEqual("droplets", f.listDropletIDs(), oldIDs)
	})
}

func TestDeleteFirstPollIntervalIsIndependentOfClusterSize(t *testing.T) {
	skipIfShort(t)
	runWithSimulator(t, simulator.Config{DropletLimit: 300}, func(f *fixture) {
		spec := newSpec(newGroup("db", 300, withoutIP, func(group *Group) { group.UserData = nil }))
		f.mustRun(spec, Up{})
		time.Sleep(time.Minute)
		createdCount := make(chan int, 1)
		// A delete takes up to 12 s.
		time.AfterFunc(25*time.Second, func() { createdCount <- f.Account().CreatedDropletCount })
		f.mustRun(spec, Replace{Nodes: []string{"shop-db-0"}, DeleteFirst: true})
		f.assertEqual("created count after 25 s", <-createdCount, 301)
	})
}

func TestReplacementReceivesUserTagsAtCutover(t *testing.T) {
	runOnRunningCluster(t, func(f *fixture, spec Spec) {
		countTaggedDroplets := func() int {
			return len(lists.Filter(f.Account().Droplets, func(droplet *simulator.Droplet) bool {
				return slices.Contains(droplet.Tags, "LB")
			}))
		}
		f.Edit(func(account *simulator.Account) {
			account.Tags = append(account.Tags, &simulator.Tag{Name: "LB"})
			account.Droplets[1].Tags = append(account.Droplets[1].Tags, "LB")
		})
		f.interruptRollout(spec)
		f.assertEqual("tagged droplets while the replacements are gated", countTaggedDroplets(), 1)
		f.mustRun(spec, Replace{Nodes: spec.Groups[0].Nodes})
		f.assertEqual("tagged droplets after the replace", countTaggedDroplets(), 1)
	})
}

func TestInterruptedAbortLeavesCloneUnowned(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 1))
		f.interruptRollout(spec)
		f.Edit(func(account *simulator.Account) { account.AddDroplet("copy", account.Droplets[1].Tags...) })
		f.stopAtMatchingWrite(spec, Replace{Abort: true}, dropletDeletePrefix, 1, killedRemotely)
		f.mustRun(spec, Down{})
		f.assertEqual("remaining droplets", f.listArrivals(), "[copy ]")
	})
}
