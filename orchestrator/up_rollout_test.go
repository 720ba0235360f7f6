package orchestrator

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

var upRollout = Up{Rollout: true, Timeout: 5 * time.Minute}

func listOps(plan *Plan) []string {
	return lists.Map(plan.Changes, func(change Change) string { return string(change.Op) + ":" + change.Node })
}

// assertConverged asserts that no node of spec is stale or not ready, and that up has nothing left to do.
func (f *fixture) assertConverged(spec Spec) {
	f.t.Helper()
	for _, node := range f.assertNoWrites(spec, Up{Prune: true, Rollout: true}).Nodes {
		f.assertEqual("the stale settings of "+node.Name, node.Stale, "[]")
		f.assertEqual(node.Name+" is not ready", node.Unready, false)
	}
}

func TestUpRolloutUsesLeastDisruptiveOperation(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("tagged", 2), newGroup("resized", 2), newGroup("replaced", 2)), Up{})
		keptIDs := lists.Map([]string{"shop-tagged-0", "shop-resized-0"}, func(name string) int {
			return f.Account().FindDropletByName(name).ID
		})
		withTag := func(group *Group) { group.Tags = []string{"blue"} }
		spec := newSpec(newGroup("tagged", 2, withTag), newGroup("resized", 2, withLargerSize),
			newGroup("replaced", 2, withLargerSize, withVersion("2")))
		plan, err := f.planGoal(spec, upRollout)
		f.assertEqual("error", err, nil)
		f.assertEqual("changes", listOps(plan), "[tag:shop-tagged-0 tag:shop-tagged-1 "+
			"resize:shop-resized-0 resize:shop-resized-1 replace:shop-replaced-0 replace:shop-replaced-1]")

		f.mustRun(spec, upRollout)
		f.assertContains(fmt.Sprint(f.Account().Droplet(keptIDs[0]).Tags), " blue")
		f.assertEqual("the resized droplet", f.Account().Droplet(keptIDs[1]).Size, "s-1vcpu-2gb")
		f.assertNode("shop-replaced-1", "v2 active ip")
		f.assertEqual("droplets ever created", f.Account().CreatedDropletCount, 8)
		f.assertContains(f.formatEventLog(), "0 of 4 nodes done", "4 of 4 nodes done")
		f.assertConverged(spec)
	})
}

func TestUpRolloutReplacesDropletWhoseDiskIsTooLarge(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("web", 2, withLargerSize)), Up{})
		f.mustRun(newSpec(newGroup("web", 2)), upRollout)
		f.assertEqual("droplets ever created", f.Account().CreatedDropletCount, 4)
		f.assertConverged(newSpec(newGroup("web", 2)))
	})
}

func TestUpRolloutConvergesInOneRun(t *testing.T) {
	usesDB := withUsesDroplets("db")
	tests := map[string]struct {
		before, after []Group
		createdCount  int // by the rollout
	}{
		"growth": {[]Group{newGroup("db", 2)}, []Group{newGroup("db", 3)}, 3},
		"growth with volumes": {
			[]Group{newGroup("db", 2, withVolume(1))}, []Group{newGroup("db", 3, withVolume(2))}, 3,
		},
		"prune":               {[]Group{newGroup("db", 3)}, []Group{newGroup("db", 2)}, 2},
		"first reserved IPs":  {[]Group{newGroup("db", 2, withoutIP)}, []Group{newGroup("db", 2)}, 2},
		"first shared IP":     {[]Group{newGroup("db", 2, withoutIP)}, []Group{newGroup("db", 2, withSharedIP)}, 2},
		"no more reserved IP": {[]Group{newGroup("db", 2)}, []Group{newGroup("db", 2, withoutIP)}, 2},
		"new node that uses replaced droplets": {
			[]Group{newGroup("db", 2), newGroup("web", 2, usesDB, withoutIP)},
			[]Group{newGroup("db", 2, withVersion("2")), newGroup("web", 3, usesDB, withoutIP)}, 5,
		},
		"renamed node that uses replaced droplets": {
			[]Group{newGroup("db", 2), newGroup("web", 1, usesDB, withNodeNames("old"))},
			[]Group{newGroup("db", 2), newGroup("web", 1, usesDB, withNodeNames("new"))}, 3,
		},
	}
	for name, test := range tests {
		runSubtest(t, name, simulator.Config{}, func(f *fixture) {
			f.mustRun(newSpec(test.before...), Up{})
			previousCount := f.Account().CreatedDropletCount
			f.mustRun(newSpec(test.after...), Up{Prune: true, Rollout: true})
			f.assertEqual("created droplets", f.Account().CreatedDropletCount-previousCount, test.createdCount)
			f.assertConverged(newSpec(test.after...))
		})
	}
}

func TestUpRolloutResumesAfterKillAtEveryWrite(t *testing.T) {
	spec := newSpec(newGroup("db", 3, withVersion("2")))
	for writeNumber, isKilled := 1, true; isKilled; writeNumber++ {
		runSubtest(t, fmt.Sprint(writeNumber), simulator.Config{}, func(f *fixture) {
			f.mustRun(newSpec(newGroup("db", 2)), Up{})
			isKilled = f.stopAtWrite(spec, upRollout, writeNumber, killedLocally)
			f.mustRun(spec, upRollout)
			f.assertCounts(3, 3)
			f.assertEqual("droplets ever created", f.Account().CreatedDropletCount, 5)
			f.assertConverged(spec)
		})
	}
}

func TestUpRolloutRollsBackFailedReplacement(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 3, f.withVersionProbe)), Up{})
		result, err := f.runGoal(newSpec(newGroup("db", 3, withVersion("broken"), f.withVersionProbe)), upRollout)
		f.assertErrorCode(err, diag.ProbeFailed)
		f.assertEqual("rolled back", result.RolledBack, true)
		f.assertNote(result.Report, diag.RolledBack, "Up with Rollout continues")
		f.assertCounts(3, 3)
		f.assertNode("shop-db-0", "v1 active ip")
		f.assertContains(f.formatEventLog(), "shop-db-0 failed rolled back", "shop-db-1 removed only its unused")
	})
}

func TestUpRolloutReleasesObsoleteIPsOnlyAfterReplacing(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 2)), Up{})
		broken := newSpec(newGroup("db", 2, withoutIP, withVersion("broken"), f.withVersionProbe))
		_, err := f.runGoal(broken, Up{Prune: true, Rollout: true, Timeout: 5 * time.Minute})
		f.assertErrorCode(err, diag.ProbeFailed)
		f.assertNode("shop-db-0", "v1 active ip")
		f.assertNode("shop-db-1", "v1 active ip")
	})
}

func TestUpRolloutKeepsSafeguardsOfReplace(t *testing.T) {
	runWithSimulator(t, simulator.Config{DropletLimit: 4}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1), newGroup("web", 2, withoutIP)), Up{})
		web := newGroup("web", 2, withoutIP)
		result := f.assertNoWrites(newSpec(newGroup("db", 1, withVersion("2")), web), upRollout)
		f.assertNote(result.Report, diag.OnlyCopyOfData, "shop-db-0 is skipped")

		grown := newSpec(newGroup("db", 1), newGroup("web", 3, withoutIP, withVersion("2")))
		f.assertRejected(grown, upRollout, diag.QuotaExceeded, "4 of 4 are in use")

		failsOnSecondNode := withReadyProbe(func(self Self) error {
			if self.Index == 1 {
				return errors.New("crashed")
			}
			return nil
		})
		resized := newSpec(newGroup("db", 1), newGroup("web", 2, withoutIP, withLargerSize, failsOnSecondNode))
		f.timeout = 10 * time.Minute
		_, err := f.runGoal(resized, upRollout)
		f.assertErrorCode(err, diag.ProbeFailed)
		f.assertEqual("the size of the ready node", f.Account().FindDropletByName("shop-web-0").Size, "s-1vcpu-1gb")
	})
}

func TestUpRolloutRepairsGroupThatAnotherGroupNeeds(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 2), newGroup("web", 2)), Up{})
		needsNewDB := withReadyProbe(func(Self) error {
			if f.describeNode("shop-db-1") != "v2 active ip" {
				return errors.New("the database is down")
			}
			return nil
		})
		spec := newSpec(newGroup("db", 2, withVersion("2")), newGroup("web", 2, needsNewDB))
		f.assertEqual("the state of shop-web-1", f.mustRun(spec, upRollout).Nodes[3].State, StateReady)
	})
}

func TestReplaceAndResizeTakeGroups(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 2), newGroup("web", 2)), Up{})
		spec := newSpec(newGroup("db", 2, withLargerSize), newGroup("web", 2, withLargerSize))
		f.assertEqual("stale settings", listStaleReasons(f.mustRun(spec, Resize{Nodes: []string{"DB"}})),
			"[[] [] [size] [size]]")
		f.mustRun(spec, newReplaceGoal("web"))
		f.assertEqual("droplets ever created", f.Account().CreatedDropletCount, 6)
		f.assertConverged(spec)
	})
}
