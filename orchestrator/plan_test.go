package orchestrator

import (
	"context"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
)

// assertStalePlanRejected calls changeAccount and then applies plan. It asserts that Apply changes nothing, and fails
// with a diag.PlanChanged error that contains substrings.
func (f *fixture) assertStalePlanRejected(plan *Plan, changeAccount func(), substrings ...string) {
	f.t.Helper()
	changeAccount()
	before := f.serializeAccount()
	result, err := f.newOrchestrator(f).Apply(context.Background(), plan)
	f.assertErrorCode(err, diag.PlanChanged, substrings...)
	f.assertEqual("started", result.Begun, false)
	f.assertEqual("the account", f.serializeAccount(), before)
}

func TestPruneKeepsNodesCreatedByConcurrentRun(t *testing.T) {
	runOnRunningCluster(t, func(f *fixture, spec Spec) {
		f.backgroundRuns.Go(func() { _, _ = f.runGoal(newSpec(newGroup("web", 4)), Up{}) })
		time.Sleep(time.Second) // the other run holds the lock, and has created nothing yet
		plan, _ := f.planGoal(spec, Up{Prune: true})
		f.assertEqual("the plan", lists.Map(plan.Changes, func(change Change) Op { return change.Op }), "[wait]")
		_, err := f.newOrchestrator(f).Apply(context.Background(), plan)
		f.assertErrorCode(err, diag.PlanChanged, "also delete shop-web-2")
		f.assertCounts(4, 4)
	})
}

func TestApplyRejectsDeleteEarlierThanApproved(t *testing.T) {
	addUnownedDroplet := func(account *simulator.Account) { account.AddDroplet("unowned") }
	runSubtest(t, "replace", simulator.Config{DropletLimit: 2}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("old", 1)), Up{})
		plan, _ := f.planGoal(newSpec(newGroup("old", 1)), Replace{Nodes: []string{"shop-old-0"}, DeleteFirst: true})
		f.assertStalePlanRejected(plan, func() {
			f.Edit(addUnownedDroplet)
		}, "replace shop-old-0 earlier")
	})
	runSubtest(t, "prune", simulator.Config{DropletLimit: 2}, func(f *fixture) {
		f.mustRun(withID(newSpec(newGroup("old", 1))), Up{})
		plan, _ := f.planGoal(withID(newSpec(newGroup("new", 1))), Up{Prune: true, DeleteFirst: true})
		f.assertStalePlanRejected(plan, func() {
			f.Edit(addUnownedDroplet)
		}, "delete shop-old-0 earlier")
	})
}

func TestApplyRejectsDifferentDropletOfSameNode(t *testing.T) {
	runOnRunningCluster(t, func(f *fixture, spec Spec) {
		goal := Replace{Nodes: []string{"shop-web-0"}}
		plan, _ := f.planGoal(spec, goal)
		f.assertStalePlanRejected(plan, func() { f.mustRun(spec, goal) }, "also replace shop-web-0")
	})
}

func TestBindingPlanRejectsUnapprovedCreate(t *testing.T) {
	runOnRunningCluster(t, func(f *fixture, _ Spec) {
		plan, _ := f.planGoal(newSpec(newGroup("web", 3)), Up{})
		plan.Binding = true
		deleteDroplet := func() {
			f.Edit(func(account *simulator.Account) {
				account.RemoveDroplet(account.FindDropletByName("shop-web-0").ID)
			})
		}
		f.assertStalePlanRejected(plan, deleteDroplet, "also create shop-web-0")
		plan.Binding = false
		_, err := f.newOrchestrator(f).Apply(context.Background(), plan)
		f.assertEqual("error", err, nil)
		f.assertCounts(3, 3)
	})
}

func TestDownPlanCoversResourcesCreatedLater(t *testing.T) {
	runOnRunningCluster(t, func(f *fixture, spec Spec) {
		plan, _ := f.planGoal(spec, Down{})
		f.mustRun(newSpec(newGroup("web", 3)), Up{})
		_, err := f.newOrchestrator(f).Apply(context.Background(), plan)
		f.assertEqual("error", err, nil)
		f.assertEmptyAccount()
	})
}

func TestPlanListsUnassignmentOfExternalIP(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		var ip string
		f.Edit(func(account *simulator.Account) { ip = account.AddIP("nyc3").Address })
		f.mustRun(newSpec(newGroup("web", 1, withExternalIPs(ip))), Up{})
		specWithoutIP := newSpec(newGroup("web", 1, withoutIP))
		plan, _ := f.planGoal(specWithoutIP, Up{Prune: true})
		f.assertChange(plan.Changes[0], api.OpUnassign, "shop-web-0", api.ReasonRemovedFromSpec, ip)
		f.mustRun(specWithoutIP, Up{Prune: true})
		f.assertEqual("IP of shop-web-0", f.findReservedIP("shop-web-0"), "")
		f.assertCounts(1, 1)
		f.assertNoWrites(specWithoutIP, Up{Prune: true})
	})
}

func TestUpHandlesReissuedIP(t *testing.T) {
	for _, nodeNames := range [][]string{{"a", "b", "c"}, {"c", "a", "b"}, {"c", "a"}} {
		config := simulator.Config{Faults: []simulator.Fault{simulator.ReissueIP}}
		runSubtest(t, fmt.Sprint(nodeNames), config, func(f *fixture) {
			f.mustRun(newSpec(newGroup("web", 0, withNodeNames("a", "b"))), Up{})
			reissuedIP := f.findReservedIP("b")
			f.Edit(func(account *simulator.Account) { account.RemoveIP(reissuedIP) })
			spec := newSpec(newGroup("web", 0, withNodeNames(nodeNames...)))
			f.mustRun(spec, Up{Prune: true})
			f.assertCounts(len(nodeNames), len(nodeNames))
			for _, name := range nodeNames {
				f.assertEqual("IP in the user_data of c for "+name,
					parseUserData(f.Account().FindDropletByName("c"))["ip/"+name], f.findReservedIP(name))
				f.assertEqual(name+" is allowed", isPortAllowed(f.Account(), "a", f.findReservedIP(name), 2380), true)
			}
			f.assertEqual("b has the reissued IP", len(nodeNames) == 2 || f.findReservedIP("b") == reissuedIP, true)
			f.assertNoWrites(spec, Up{Prune: true})
			f.mustRun(spec, Down{})
			f.assertEmptyAccount()
		})
	}
}

func TestFirewallRulesExcludePlaceholderDroplets(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("web", 1, func(group *Group) {
			group.Allow = func(cluster *Cluster) ([]Rule, error) {
				sources := lists.Map(cluster.Droplets["web"], func(droplet Droplet) netip.Prefix {
					return netip.PrefixFrom(droplet.PublicIP, 32)
				})
				return []Rule{{Ports: []PortRange{Port(80)}, From: sources}}, nil
			}
		})), Up{})
		f.assertEqual("rules", len(f.Account().Firewalls[0].Inbound), 5)
	})
}

func TestRunAcceptsGoalPointerAndRejectsNil(t *testing.T) {
	runOnRunningCluster(t, func(f *fixture, spec Spec) {
		f.assertRejected(spec, (*Down)(nil), diag.InvalidUsage, "goal is nil")
		f.assertRejected(spec, nil, diag.InvalidUsage, "goal is nil")
		f.mustRun(spec, &Down{})
		f.assertEmptyAccount()
	})
}

func TestNewPlanRejectsMismatchedSnapshot(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("web", 1))
		orchestrator := f.newOrchestrator(f)
		takeSnapshot := func(goal Goal) *Snapshot {
			snapshot, err := orchestrator.Observe(context.Background(), spec, goal)
			f.assertEqual("error", err, nil)
			return snapshot
		}
		for _, test := range []struct {
			spec     Spec
			goal     Goal
			snapshot *Snapshot
		}{
			{spec, Up{}, takeSnapshot(Reserve{})},
			{spec, Up{}, takeSnapshot(Status{})},
			{spec, Down{}, takeSnapshot(Failover{Node: "web"})},
			{newSpec(newGroup("web", 1, func(group *Group) { group.VPC = "private-nyc3" })), Up{}, takeSnapshot(Up{})},
			{spec, Up{}, nil},
			{spec, Down{}, &Snapshot{}},
		} {
			plan, err := NewPlan(test.spec, test.goal, test.snapshot)
			_, applyErr := orchestrator.Apply(context.Background(), plan)
			f.assertErrorCode(err, diag.SnapshotMismatch)
			f.assertEqual("error from Apply", applyErr, err)
		}
		for _, plan := range []*Plan{nil, {Changes: []Change{{}}}} {
			_, err := orchestrator.Apply(context.Background(), plan)
			f.assertErrorCode(err, diag.InvalidUsage, "NewPlan")
		}
		f.assertEqual("writes", f.Stats().Writes, 0)
	})
}

func TestStatusAppliesTimeoutPerProbe(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("web", 201, withoutIP)), Up{})
		result := f.mustRun(newSpec(newGroup("web", 201, withoutIP, func(group *Group) {
			group.Ready = func(self Self, _ *Cluster) (Probe, error) {
				duration := 2 * time.Second
				if self.Index == 200 {
					duration = time.Hour
				}
				return Probe{Func: func(ctx context.Context) error { return doapi.Sleep(ctx, duration) }}, nil
			}
		})), Status{})
		f.assertEqual("ready",
			len(lists.Filter(result.Nodes, func(node NodeStatus) bool { return node.State == StateReady })), 200)
		f.assertEqual("note count", len(result.Notes), 1)
		f.assertNote(result.Report, diag.NodeNotReady, ": shop-web-200: "+context.DeadlineExceeded.Error())
	})
}

func TestApplyRejectsClusterIDMismatch(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("web", 1))
		spec.ID = "mine"
		otherSpec := newSpec(newGroup("web", 2))
		otherSpec.ID = "theirs"
		plan, _ := f.planGoal(spec, Up{})
		f.mustRun(otherSpec, Up{})
		_, err := f.newOrchestrator(f).Apply(context.Background(), plan)
		f.assertErrorCode(err, diag.ClusterIDMismatch, `id = "theirs"`)

		// A Down plan is also rejected for a newer cluster with the same name.
		plan, _ = f.planGoal(newSpec(), Down{AnyID: true})
		f.mustRun(otherSpec, Down{})
		f.mustRun(spec, Up{})
		_, err = f.newOrchestrator(f).Apply(context.Background(), plan)
		f.assertErrorCode(err, diag.PlanChanged, "another cluster")
		f.assertCounts(1, 1)
	})
}

func TestApplyRejectsUnapprovedProtectionRemoval(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("web", 1))
		plan, _ := f.planGoal(spec, Up{})
		spec.Protect = true
		f.mustRun(spec, Up{})
		_, err := f.newOrchestrator(f).Apply(context.Background(), plan)
		f.assertErrorCode(err, diag.PlanChanged, "remove the protection")
		f.assertRejected(newSpec(), Down{}, diag.ClusterProtected)
	})
}
