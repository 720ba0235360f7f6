package orchestrator

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/simulator"
)

func TestAbortKeepsNewDropletDuringSlowDelete(t *testing.T) {
	runWithSimulator(t, simulator.Config{Faults: []simulator.Fault{simulator.SlowDelete}}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1)), Up{})
		spec := newSpec(newGroup("db", 1, withVersion("2")))
		f.stopAtMatchingWrite(spec, newReplaceGoal("shop-db-0"), dropletDeletePrefix, 1, killedLocally)
		f.mustRun(spec, Replace{Abort: true})
		time.Sleep(5 * time.Minute)
		f.assertNode("shop-db-0", "v2 active ip")
	})
}

func TestAbortPowersOnOldDroplet(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1)), Up{})
		spec := newSpec(newGroup("db", 1, withVersion("2")))
		f.killAtWrite(spec, newReplaceGoal("shop-db-0"), ipActionPrefix, 1)
		f.setDropletStatus("shop-db-0", "off")
		f.mustRun(spec, Replace{Abort: true})
		f.assertNode("shop-db-0", "v1 active ip")
	})
}

func TestAbortKeepsNewDropletIfOldIsNotReady(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1, withVolume(1), withVersion("broken"))), Up{})
		spec := newSpec(newGroup("db", 1, withVolume(1), f.withVersionProbe))
		f.killAtWrite(spec, newReplaceGoal("shop-db-0"), volumeActionPrefix, 2)
		result, err := f.runGoal(spec, Replace{Abort: true})
		f.assertErrorCode(err, diag.ProbeFailed, "old droplet 3000000001", diag.SuggestUnchecked.Name)
		f.assertEqual("rolled back", result.RolledBack, true)
		f.assertNode("shop-db-0", "vbroken off, v1 active ip volume")
	})
}

func TestAbortStopsMembersSequentially(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 3, withVolume(1))), Up{})
		spec := newSpec(newGroup("db", 3, withVolume(1), withVersion("2")))
		for _, name := range spec.Groups[0].Nodes[:2] {
			f.killAtWrite(spec, newReplaceGoal(name), volumeActionPrefix, 2)
		}
		ctx, cancel := context.WithCancel(context.Background())
		minInService := 3
		var sampler sync.WaitGroup
		sampler.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(time.Second) {
				minInService = min(minInService, strings.Count(fmt.Sprint(f.listAttachedDroplets()), " active"))
			}
		})
		_, err := f.runGoal(spec, Replace{Abort: true})
		cancel()
		sampler.Wait()
		f.assertEqual("error", err, nil)
		f.assertEqual("minimum count of active members", minInService, 2)
		for _, name := range spec.Groups[0].Nodes {
			f.assertNode(name, "v1 active ip volume")
		}
	})
}

func TestAbortShutsDownDropletWithVolumeAfterManualIPMove(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1, withVolume(1))), Up{})
		spec := newSpec(newGroup("db", 1, withVolume(1), withVersion("2")))
		f.killAtWrite(spec, newReplaceGoal("shop-db-0"), volumeActionPrefix, 2)
		f.Edit(func(account *simulator.Account) { account.IPs[0].DropletID = account.Droplets[0].ID })
		f.writeHook = rejectPowerOff
		f.mustRun(spec, Replace{Abort: true})
		f.assertNode("shop-db-0", "v1 active ip volume")
	})
}

// rejectPowerOff is a write hook for a test in which every droplet handles its shutdown request.
func rejectPowerOff(request string) string {
	if strings.Contains(request, `"power_off"`) {
		return "the request forces a power-off"
	}
	return ""
}

func TestAbortCoversNodeRemovedFromSpec(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 2)), Up{})
		f.killAtWrite(newSpec(newGroup("db", 2, withVersion("2"))), newReplaceGoal("shop-db-1"), ipActionPrefix, 1)
		f.assertNote(f.mustRun(newSpec(newGroup("db", 1)), Up{}).Report, diag.ReplaceUnfinished, "shop-db-1")
		f.mustRun(newSpec(newGroup("db", 1)), Replace{Abort: true})
		f.assertNode("shop-db-1", "v1 active ip")
	})
}

func TestAbortFailsIfReplaceFinishesWhileQueued(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1)), Up{})
		spec := newSpec(newGroup("db", 1, withVersion("2")))
		f.backgroundRuns.Go(func() { _, _ = f.runGoal(spec, newReplaceGoal("shop-db-0")) })
		time.Sleep(10 * time.Second)
		_, err := f.runGoal(spec, Replace{Abort: true})
		f.assertErrorCode(err, diag.OldDropletDeleted, "waited for the lock")
		f.assertNode("shop-db-0", "v2 active ip")
	})
}

func TestAbortWaitsForUntaggedDelete(t *testing.T) {
	runWithSimulator(t, simulator.Config{
		Faults: []simulator.Fault{simulator.SlowDelete}, MissingScopes: []string{"droplet:update"},
	}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1, withoutIP)), Up{})
		spec := newSpec(newGroup("db", 1, withoutIP, withVersion("2")))
		f.stopAtMatchingWrite(spec, newReplaceGoal("shop-db-0"), dropletDeletePrefix, 1, killedLocally)
		_, err := f.runGoal(spec, Replace{Abort: true})
		f.assertErrorCode(err, diag.OldDropletDeleted, "cannot be aborted")
		time.Sleep(5 * time.Minute)
		f.assertNode("shop-db-0", "v2 active")
	})
}

func TestAbortKeepsOnlyReadyDropletOfNodeWithoutIP(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1, withoutIP, withVersion("broken"))), Up{})
		spec := newSpec(newGroup("db", 1, withoutIP, f.withVersionProbe))
		f.killBeforeCutover(spec, "shop-db-0")
		_, err := f.runGoal(spec, Replace{Abort: true})
		f.assertErrorCode(err, diag.ProbeFailed, "old droplet 3000000001", diag.SuggestUnchecked.Name)
		f.assertNode("shop-db-0", "vbroken active, v1 active")
	})
}
