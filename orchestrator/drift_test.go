package orchestrator

import (
	"testing"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/simulator"
)

func TestUpRecreatesDeletedDropletWithSameIP(t *testing.T) {
	runOnRunningCluster(t, func(f *fixture, spec Spec) {
		ip := f.findReservedIP("shop-web-0")
		f.Edit(func(account *simulator.Account) {
			account.RemoveUnusedTags()
			account.RemoveDroplet(account.FindDropletByName("shop-web-0").ID)
		})
		f.mustRun(spec, Up{})
		f.assertEqual("IP", f.findReservedIP("shop-web-0"), ip)
		f.assertEqual("arrivals", f.listArrivals(), "[shop-web-0 replacing shop-web-1 founding]")
		f.assertCounts(2, 2)
	})
}

func TestUpRestoresIPAssignments(t *testing.T) {
	runOnRunningCluster(t, func(f *fixture, spec Spec) {
		expected := []string{f.findReservedIP("shop-web-0"), f.findReservedIP("shop-web-1")}
		for _, moveIPs := range []func(first, second *simulator.IP){
			func(first, _ *simulator.IP) { first.DropletID = 0 },
			func(first, second *simulator.IP) {
				first.DropletID, second.DropletID = second.DropletID, first.DropletID
			},
		} {
			f.Edit(func(first *simulator.Account) { moveIPs(first.IPs[0], first.IPs[1]) })
			f.mustRun(spec, Up{})
			f.assertEqual("IPs", []string{f.findReservedIP("shop-web-0"), f.findReservedIP("shop-web-1")}, expected)
		}
	})
}

func TestIPOnUnownedDropletIsNotReassignedOrReleased(t *testing.T) {
	for _, goal := range []Goal{Down{}, Up{Prune: true}} {
		t.Run(getGoalName(goal), func(t *testing.T) {
			runOnRunningCluster(t, func(f *fixture, spec Spec) {
				ip := f.findReservedIP("shop-web-1")
				f.Edit(func(account *simulator.Account) { account.IP(ip).DropletID = account.AddDroplet("theirs").ID })
				f.assertRejected(spec, Up{}, diag.IPOnUnownedDroplet, ip, "theirs")
				f.assertNote(f.assertNoWrites(spec, Status{}).Report, diag.IPOnUnownedDroplet, ip, "theirs")
				f.assertNote(f.mustRun(newSpec(newGroup("web", 1)), goal).Report, diag.ResourceKept,
					ip+" is not released")
				f.assertEqual("IP of the unowned droplet", f.findReservedIP("theirs"), ip)

				// The IP remains unowned after it is unassigned.
				f.Edit(func(account *simulator.Account) { account.IP(ip).DropletID = 0 })
				f.mustRun(spec, Up{})
				f.mustRun(spec, Down{})
				f.assertCounts(1, 1)
				f.assertEqual("the remaining IP", f.Account().IPs[0].Address, ip)
			})
		})
	}
}

func TestTagCleanupPreservesClusterState(t *testing.T) {
	runOnRunningCluster(t, func(f *fixture, spec Spec) {
		f.Edit((*simulator.Account).RemoveUnusedTags)
		f.assertNoWrites(spec, Up{})
		f.mustRun(newSpec(newGroup("web", 3)), Up{})
		f.assertEqual("arrivals", f.listArrivals(), "[shop-web-0 founding shop-web-1 founding shop-web-2 joining]")
		f.Edit((*simulator.Account).RemoveUnusedTags)
		f.mustRun(spec, Down{})
		f.assertEmptyAccount()
	})
}

func TestReleasedIPIsReportedWithDependentNodes(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("web", 2), newGroup("cache", 1, func(group *Group) { group.UserData = nil }))
		f.mustRun(spec, Up{})
		releasedIP := f.findReservedIP("shop-web-1")
		f.Edit(func(account *simulator.Account) { account.RemoveIP(releasedIP) })
		for _, goal := range []Goal{Status{}, Up{}} {
			f.assertNote(f.mustRun(spec, goal).Report, diag.IPReleased, releasedIP+" of shop-web-1",
				"; shop-web-0, shop-web-1 booted")
		}
		f.assertCounts(3, 3)
		// The droplet's record has the new IP, so the allocation table is not needed.
		f.Edit((*simulator.Account).RemoveUnusedTags)
		f.assertEqual("stale", listStaleReasons(f.assertNoWrites(spec, Up{})), "[[user_data] [user_data ip] []]")
		f.mustRun(spec, Down{})
		f.assertEmptyAccount()
	})
}

func TestRenamedOrUntaggedDropletStaysOwned(t *testing.T) {
	runOnRunningCluster(t, func(f *fixture, spec Spec) {
		f.Edit(func(account *simulator.Account) {
			account.Droplets[0].Name = "renamed"
			account.Droplets[1].Tags = account.Droplets[1].Tags[2:]
		})
		f.mustRun(spec, Up{})
		f.assertEqual("tags", len(f.Account().Droplets[1].Tags), 4)
		f.mustRun(spec, Down{})
		f.assertEmptyAccount()
	})
}

func TestDownRejectsUnsupportedFormat(t *testing.T) {
	for _, tag := range []string{"flotilla:shop:v2:ledger:x", "flotilla:shop:v3:id:x"} {
		t.Run(tag, func(t *testing.T) {
			runOnRunningCluster(t, func(f *fixture, spec Spec) {
				f.Edit(func(account *simulator.Account) {
					account.Tags = append(account.Tags, &simulator.Tag{Name: tag})
				})
				f.assertRejected(spec, Down{}, diag.UnsupportedFormat, tag, "upgrade flotilla")
			})
		})
	}
	for _, description := range []string{"flotilla v2 addresses. Do not edit. colour=red", "flotilla v3 addresses."} {
		t.Run(description, func(t *testing.T) {
			runOnRunningCluster(t, func(f *fixture, spec Spec) {
				f.Edit(func(account *simulator.Account) { account.Projects[1].Description = description })
				f.assertRejected(spec, Down{}, diag.UnsupportedFormat, "project flotilla.shop", "upgrade flotilla")
			})
		})
	}
}

func TestUpRestoresFirewallRuleChangedToDeny(t *testing.T) {
	runOnRunningCluster(t, func(f *fixture, spec Spec) {
		isPeerAllowed := func() bool {
			return isPortAllowed(f.Account(), "shop-web-0", f.findReservedIP("shop-web-1"), 2380)
		}
		f.Edit(func(account *simulator.Account) { account.Firewalls[0].Inbound[0].Action = "deny" })
		f.assertEqual("after the manual change", isPeerAllowed(), false)
		f.mustRun(spec, Up{})
		f.assertEqual("after up", isPeerAllowed(), true)
		f.Edit(func(account *simulator.Account) { account.Firewalls[0].Inbound[0].Action = "allow" })
		f.assertNoWrites(spec, Up{})
	})
}

func TestLargeClusterKeepsIPsAfterDropletAndTagDeletion(t *testing.T) {
	skipIfShort(t)
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("web", 60))
		before := f.mustRun(spec, Up{})
		f.Edit(func(account *simulator.Account) {
			for len(account.Droplets) > 0 {
				account.RemoveDroplet(account.Droplets[0].ID)
			}
			account.RemoveUnusedTags()
		})
		f.assertEqual("the nodes' IPs", f.mustRun(spec, Up{}).Cluster.Nodes, before.Cluster.Nodes)
		f.mustRun(newSpec(newGroup("web", 2)), Up{Prune: true})
		f.assertCounts(2, 2)
		f.mustRun(spec, Down{})
		f.assertEmptyAccount()
	})
}

func TestMetadataRecoveredFromTagsAfterProjectDeletion(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := Spec{Name: "shop", ID: "ours", Protect: true, Groups: []Group{newGroup("web", 1)}}
		f.mustRun(spec, Up{})
		f.Edit(func(account *simulator.Account) { account.Projects = account.Projects[:1] })
		f.assertRejected(newSpec(newGroup("web", 1)), Up{}, diag.ClusterIDMismatch, `id = "ours"`)
		f.assertRejected(newSpec(), Down{AnyID: true}, diag.ClusterProtected)
		spec.Protect = false
		f.mustRun(spec, Up{})
		f.mustRun(spec, Down{})
		f.assertEmptyAccount()
	})
}

func TestUnassignedIPInV1ProjectIsNotReleased(t *testing.T) {
	for _, firstGoal := range []Goal{Status{}, Replace{Nodes: []string{"shop-web-0"}}} {
		runOnStoredAccounts(t, "v1/running", func(f *fixture) {
			f.Edit(func(account *simulator.Account) { account.AddIP("nyc3").Project = account.Projects[1].ID })
			f.assertNote(f.assertNoWrites(newV1Spec(), Up{}).Report, diag.ResourceKept, "did not reserve it")
			f.mustRun(newV1Spec(), firstGoal)
			f.mustRun(newV1Spec(), Down{})
			f.assertCounts(0, 1)
		})
	}
}

func TestPruneReportsUnownedFirewallAllowingReleasedIP(t *testing.T) {
	runOnRunningCluster(t, func(f *fixture, _ Spec) {
		unowned := simulator.Firewall{ID: "1", Name: "theirs", Inbound: []simulator.Rule{
			{
				Protocol: "tcp", Ports: "5432",
				Sources: simulator.Targets{Addresses: []string{f.findReservedIP("shop-web-1")}},
			},
		}}
		f.Edit(func(account *simulator.Account) { account.Firewalls = append(account.Firewalls, &unowned) })
		f.assertNote(f.mustRun(newSpec(newGroup("web", 1)), Up{Prune: true}).Report, diag.StaleFirewallRule, "theirs")
	})
}

func TestDownDetectsRecentlyKilledRunAfterTagCleanup(t *testing.T) {
	runWithSimulator(t, simulator.Config{Faults: []simulator.Fault{simulator.ListingLag}}, func(f *fixture) {
		spec := newSpec(newGroup("web", 2))
		f.stopAtMatchingWrite(spec, Reserve{}, ipReservePrefix, 2, killedLocally)
		f.Edit((*simulator.Account).RemoveUnusedTags)
		f.mustRun(spec, Down{})
		f.assertEmptyAccount()
	})
}

func TestUpWritesMissingHighWaterMarkAfterLockTakeover(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("web", 1, withoutIP))
		f.stopAtMatchingWrite(spec, Up{}, dropletCreatePrefix, 1, interrupted)
		time.Sleep(time.Minute)
		f.mustRun(spec, Replace{Abort: true})
		f.mustRun(spec, Up{})
		f.Edit(func(account *simulator.Account) {
			account.AddDroplet("copy", account.Droplets[0].Tags...)
			account.RemoveDroplet(account.Droplets[0].ID)
		})
		f.mustRun(spec, Up{})
		f.assertEqual("arrivals", f.listArrivals(), "[copy  shop-web-0 replacing]")
	})
}
