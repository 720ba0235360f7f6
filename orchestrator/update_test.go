package orchestrator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/store"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

func TestStaleNodeReportsChangedSettings(t *testing.T) {
	withLaptopKey := func(group *Group) { group.SSHKeys = []string{"laptop"} }
	initial := newSpec(newGroup("web", 1, withLaptopKey, withoutIP))
	for expected, change := range map[string]func(*Group){
		"[user_data]": withVersion("2"),
		"[size]":      func(group *Group) { group.Size = "s-2vcpu-2gb" },
		"[image]":     func(group *Group) { group.Image = "debian-12-x64" },
		"[region]":    func(group *Group) { group.Region = "ams3" },
		"[ssh_keys]":  func(group *Group) { group.SSHKeys = []string{} },
		"[boot]":      func(group *Group) { group.Boot.NoOutbound = true },
		"[vpc ipv6 monitoring]": func(group *Group) {
			group.VPC = "private-nyc3"
			group.IPv6 = true
			group.Monitoring = true
		},
		"[]": func(group *Group) {
			group.SSHKeys = nil
			group.Region = "NYC3"
			group.Image = "Ubuntu-24-04-x64"
			group.Boot.Wait = 10 * time.Minute
		},
	} {
		runSubtest(t, expected, simulator.Config{}, func(f *fixture) {
			f.mustRun(initial, Up{})
			changed := newSpec(newGroup("web", 1, withLaptopKey, withoutIP, change))
			f.assertEqual("stale", listStaleReasons(f.assertNoWrites(changed, Up{}))[0], expected)
		})
	}
	runSubtest(t, "slug refers to a newer image", simulator.Config{}, func(f *fixture) {
		f.mustRun(initial, Up{})
		f.Edit(func(account *simulator.Account) { account.Droplets[0].Image = "900" })
		f.assertEqual("stale", listStaleReasons(f.assertNoWrites(initial, Up{})), "[[]]")
	})
}

func TestTagsAndProjectsChangeInPlace(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		var projectID string
		f.Edit(func(account *simulator.Account) {
			projectID = account.AddProject("Web Shop", "").ID
			account.Tags = append(account.Tags, &simulator.Tag{Name: "Blue"})
		})
		f.mustRun(newSpec(newGroup("web", 2, func(group *Group) { group.Tags = []string{"old", "kept"} })), Up{})
		f.Edit(func(account *simulator.Account) {
			account.Droplets[0].Tags = append(account.Droplets[0].Tags, "manual")
		})
		spec := newSpec(newGroup("web", 2, func(group *Group) {
			group.Tags = []string{"kept", "blue"}
			group.Project = "web shop"
		}))
		f.assertEqual("stale", listStaleReasons(f.mustRun(spec, Up{})), "[[] []]")
		droplet := f.Account().Droplets[0]
		f.assertEqual("tags", lists.Filter(droplet.Tags, func(tag string) bool { return len(tag) < 8 }),
			"[kept manual Blue]")
		f.assertEqual("project", droplet.Project, projectID)
		f.assertNoWrites(spec, Up{})
		f.mustRun(spec, Replace{Nodes: []string{"shop-web-0"}})
		f.assertNoWrites(spec, Up{})
	})
}

func TestRenamedGroupNeverBootstraps(t *testing.T) {
	runSubtest(t, "new node names", simulator.Config{}, func(f *fixture) {
		f.mustRun(withID(newSpec(newGroup("old", 1))), Up{})
		f.mustRun(withID(newSpec(newGroup("new", 1))), Up{Prune: true})
		f.assertEqual("arrivals", f.listArrivals(), "[shop-new-0 joining]")
	})
	runSubtest(t, "same node name", simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("old", 0, withNodeNames("a"))), Up{})
		spec := newSpec(newGroup("new", 0, withNodeNames("a", "b")))
		f.mustRun(spec, Up{})
		f.assertEqual("arrivals", f.listArrivals(), "[a founding b joining]")
		names := lists.Map(f.Account().Firewalls, func(firewall *simulator.Firewall) string { return firewall.Name })
		f.assertEqual("firewalls", names, "[flotilla.shop.new]")
		f.assertNoWrites(spec, Up{})
	})
}

func TestUpRejectsInitialMembersWithDifferentUserData(t *testing.T) {
	isFailing := true
	runWithSimulator(t, simulator.Config{Intercept: failCreates("shop-db-1", &isFailing)}, func(f *fixture) {
		withoutPeerInputs := func(group *Group) { // so that adding a node changes no user_data
			group.UserData = func(self Self, _ *Cluster) (cloudinit.UserData, error) {
				return renderAllInputs("1")(self, &Cluster{})
			}
		}
		_, err := f.runGoal(newSpec(newGroup("db", 2, withoutPeerInputs)), Up{})
		f.assertErrorCode(err, diag.APIError, "shop-db-1")
		isFailing = false
		f.assertRejected(newSpec(newGroup("db", 2, withVersion("new-token"))), Up{}, diag.InitialMembersDiffer,
			"shop-db-0", "Down with KeepIPs")
		f.mustRun(newSpec(newGroup("db", 3, withoutPeerInputs)), Up{})
		f.assertEqual("arrivals", f.listArrivals(), "[shop-db-0 founding shop-db-1 founding shop-db-2 joining]")
	})
}

func TestPruneDeletesOnlyRemovedNodes(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 0, withNodeNames("a", "b", "c"))), Up{})
		before := f.Account()
		spec := newSpec(newGroup("db", 0, withNodeNames("a", "c")))
		f.assertNote(f.assertNoWrites(spec, Up{}).Report, diag.PruneRequired, ": b;", diag.SuggestPrune.Name)
		f.mustRun(spec, Up{Prune: true})
		f.assertCounts(2, 2)
		for _, name := range []string{"a", "c"} {
			f.assertEqual(name, f.Account().FindDropletByName(name), before.FindDropletByName(name))
			f.assertEqual(name, f.findReservedIP(name),
				before.FindIPByDroplet(before.FindDropletByName(name).ID).Address)
		}
		f.assertNoWrites(spec, Up{Prune: true})
		f.mustRun(newSpec(newGroup("db", 0, withNodeNames("a", "b", "c"))), Up{})
		f.assertEqual("arrivals", f.listArrivals(), "[a founding b replacing c founding]")
	})
}

func TestPruneDeletesFirstOnlyWithDeleteFirst(t *testing.T) {
	runWithSimulator(t, simulator.Config{DropletLimit: 3, IPLimit: 3}, func(f *fixture) {
		f.mustRun(withID(newSpec(newGroup("old", 3))), Up{})
		spec := withID(newSpec(newGroup("new", 3)))
		goal := Up{Prune: true, DeleteFirst: true}
		f.assertRejected(spec, Up{}, diag.QuotaExceeded, "limit on droplets")
		f.assertRejected(spec, Up{Prune: true}, diag.QuotaExceeded, "prune", diag.SuggestDeleteFirst.Name)
		f.assertRejected(spec, Up{DeleteFirst: true}, diag.InvalidUsage, diag.SuggestPrune.Name)
		plan, _ := f.planGoal(spec, goal)
		f.assertNote(plan.Report, diag.DeletesFirst)
		f.mustRun(spec, goal)
		f.assertEqual("arrivals", f.listArrivals(), "[shop-new-0 founding shop-new-1 founding shop-new-2 founding]")
		f.assertNoWrites(spec, goal)
	})
}

func TestIPIsReleasedOnlyByExplicitPrune(t *testing.T) {
	runOnRunningCluster(t, func(f *fixture, spec Spec) {
		otherRegionSpec := newSpec(newGroup("web", 2, func(group *Group) { group.Region = "ams3" }))
		f.assertRejected(otherRegionSpec, Up{Prune: true}, diag.IPConflict, "is in nyc3")
		f.assertRejected(otherRegionSpec, Replace{Stale: true}, diag.IPConflict, "is in nyc3")
		f.assertRejected(newSpec(newGroup("web", 2, withSharedIP)), Up{}, diag.IPConflict, "share one IP")

		specWithoutIPs := newSpec(newGroup("web", 2, withoutIP))
		f.assertNote(f.assertNoWrites(specWithoutIPs, Up{}).Report, diag.PruneRequired, "203.0.113.11, 203.0.113.12")
		f.mustRun(specWithoutIPs, Up{Prune: true})
		f.assertCounts(2, 0)
		f.assertNoWrites(specWithoutIPs, Up{Prune: true})
		f.mustRun(spec, Up{})
		f.assertCounts(2, 2)
	})
}

func TestUpBootstrapsOnSameIPsAfterDownWithKeepIPs(t *testing.T) {
	runOnRunningCluster(t, func(f *fixture, spec Spec) {
		f.mustRun(spec, Replace{Nodes: []string{"shop-web-0"}})
		ips := []string{f.findReservedIP("shop-web-0"), f.findReservedIP("shop-web-1")}
		f.Edit((*simulator.Account).RemoveUnusedTags)
		f.assertEqual("bill", f.mustRun(spec, Down{KeepIPs: true}).Bill.Monthly, 10)
		f.assertCounts(0, 2)
		f.assertNoWrites(spec, Down{KeepIPs: true})
		f.mustRun(spec, Up{})
		f.assertEqual("IPs", []string{f.findReservedIP("shop-web-0"), f.findReservedIP("shop-web-1")}, ips)
		f.assertEqual("arrivals", f.listArrivals(), "[shop-web-0 founding shop-web-1 founding]")
	})
}

func TestExternalIPsAreValidatedAndNeverReleased(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		var firstIP, secondIP, assignedIP, otherRegionIP string
		f.Edit(func(account *simulator.Account) {
			firstIP = account.AddIP("nyc3").Address
			secondIP = account.AddIP("nyc3").Address
			assignedIP = account.AddIP("nyc3").Address
			otherRegionIP = account.AddIP("ams3").Address
			account.IP(assignedIP).DropletID = account.AddDroplet("unowned").ID
		})
		otherSpec := Spec{Name: "other", Groups: []Group{newGroup("x", 1)}}
		otherClusterIP := f.mustRun(otherSpec, Reserve{}).Nodes[0].IP.String()
		for ip, expected := range map[string]struct {
			code      diag.Code
			substring string
		}{
			assignedIP:     {diag.IPOnUnownedDroplet, assignedIP},
			otherRegionIP:  {diag.IPConflict, "is in ams3"},
			otherClusterIP: {diag.IPConflict, "cluster other"},
			"192.0.2.77":   {diag.IPConflict, "192.0.2.77 is not a reserved IP"},
		} {
			f.assertRejected(newSpec(newGroup("web", 1, withExternalIPs(ip))), Up{}, expected.code, expected.substring)
		}

		f.mustRun(newSpec(newGroup("web", 3, withExternalIPs(firstIP, secondIP))), Up{})
		f.assertEqual("IPs", []string{f.findReservedIP("shop-web-0"), f.findReservedIP("shop-web-1")},
			[]string{firstIP, secondIP})
		f.assertRejected(newSpec(newGroup("web", 3, withExternalIPs(secondIP, firstIP))), Up{}, diag.IPConflict,
			"which has "+firstIP)
		f.Edit(func(account *simulator.Account) {
			account.Tags = slices.DeleteFunc(account.Tags, func(tag *simulator.Tag) bool {
				_, ok := store.ClusterName("shop").ParseSegment(tag.Name)
				return ok
			})
		})
		f.assertNoWrites(newSpec(newGroup("web", 3)), Up{})
		f.mustRun(newSpec(newGroup("web", 1)), Up{Prune: true})
		f.mustRun(newSpec(), Down{})
		f.assertCounts(1, 5)
	})
}

func TestSharedIPStaysAssignedAcrossGoals(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("lb", 2, withSharedIP))
		result := f.mustRun(spec, Up{})
		ip := result.Nodes[1].IP.String()
		listNodeIPs := func() []string { return []string{f.findReservedIP("shop-lb-0"), f.findReservedIP("shop-lb-1")} }
		f.assertCounts(2, 1)
		f.assertEqual("after up", listNodeIPs(), []string{ip, ""})
		f.assertEqual("states", []State{result.Nodes[0].State, result.Nodes[1].State}, "[assigned active]")

		f.mustRun(spec, Failover{Node: "shop-lb-1"})
		f.assertEqual("after failover", listNodeIPs(), []string{"", ip})
		f.assertNoWrites(spec, Failover{Node: "shop-lb-1"})
		f.assertNoWrites(spec, Up{})
		f.mustRun(spec, Replace{Nodes: spec.Groups[0].Nodes})
		f.assertEqual("after replace", listNodeIPs(), []string{ip, ""})
		f.mustRun(spec, Failover{Node: "lb"})
		f.mustRun(newSpec(newGroup("lb", 1, withSharedIP)), Up{Prune: true})
		f.assertEqual("after the assigned node is pruned", f.findReservedIP("shop-lb-0"), ip)
		f.assertRejected(newSpec(newGroup("lb", 1)), Failover{Node: "shop-lb-0"}, diag.NoSharedIP)
	})
}

func TestReplaceKeepsOldDropletUntilReplacementIsReady(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		withHealthProbe := withReadyProbe(func(self Self) error {
			if parseUserData(f.Account().Droplet(self.Droplet.ID))["version"] == "broken" {
				return errors.New("crashed")
			}
			return nil
		})
		f.mustRun(newSpec(newGroup("db", 3, withHealthProbe)), Up{})
		before := f.Account()

		f.timeout = 5 * time.Minute
		broken := newSpec(newGroup("db", 3, withHealthProbe, withVersion("broken")))
		_, err := f.runGoal(broken, Replace{Stale: true, NoRollback: true})
		f.assertErrorCode(err, diag.ProbeFailed, "shop-db-0: while probing", "crashed")
		f.assertErrorCode(err, diag.UpdateSkipped, "shop-db-1, shop-db-2:")
		f.assertCounts(6, 3)
		f.assertEqual("the old droplet", f.Account().FindDropletByName("shop-db-0").ID,
			before.FindDropletByName("shop-db-0").ID)
		f.assertNote(f.mustRun(broken, Status{}).Report, diag.ReplaceUnfinished,
			diag.SuggestReplace("shop-db-0", "shop-db-1", "shop-db-2").String())

		f.timeout = time.Hour
		fixed := newSpec(newGroup("db", 3, withHealthProbe, withVersion("fixed")))
		f.assertEqual("stale", listStaleReasons(f.mustRun(fixed, Replace{Stale: true})), "[[] [] []]")
		f.assertCounts(3, 3)
		for _, old := range before.Droplets {
			f.assertEqual("IP", f.findReservedIP(old.Name), before.FindIPByDroplet(old.ID).Address)
		}
		f.assertEqual("arrivals", f.listArrivals(), "[shop-db-0 replacing shop-db-1 replacing shop-db-2 replacing]")
		f.assertEqual("notes", f.assertNoWrites(fixed, Replace{Stale: true}).Notes, "[]")
	})
}

func TestReplaceAtDropletLimitRequiresDeleteFirst(t *testing.T) {
	runWithSimulator(t, simulator.Config{DropletLimit: 2}, func(f *fixture) {
		spec := newSpec(newGroup("db", 2))
		f.mustRun(spec, Up{})
		f.assertRejected(spec, Replace{Nodes: spec.Groups[0].Nodes}, diag.QuotaExceeded, "limit on droplets",
			diag.SuggestDeleteFirst.Name)
		goal := Replace{Nodes: spec.Groups[0].Nodes, DeleteFirst: true}
		plan, _ := f.planGoal(spec, goal)
		f.assertChange(plan.Changes[1], api.OpReplace, "shop-db-1", api.ReasonRequested,
			"disk is lost", "deleted first")
		f.mustRun(spec, goal)
		f.assertCounts(2, 2)
		f.assertEqual("arrivals", f.listArrivals(), "[shop-db-0 replacing shop-db-1 replacing]")
	})
}

func TestListIncludesPartiallyCreatedClusters(t *testing.T) {
	runOnRunningCluster(t, func(f *fixture, _ Spec) {
		f.stopAtMatchingWrite(Spec{Name: "half", Groups: []Group{newGroup("x", 1)}}, Up{}, ipReservePrefix, 1,
			killedRemotely)
		clusters, err := f.newOrchestrator(f).List(context.Background())
		summaries := lists.Map(clusters, func(summary Summary) string {
			return fmt.Sprint(summary.Name, summary.Bill, summary.Lock != "")
		})
		f.assertEqual("clusters", summaries,
			"[half{0 1 0 [] [] false [203.0.113.13] 5 5} true shop{2 2 0 [] [] false [] 0 12} false]")
		f.assertEqual("error", err, nil)
	})
}
