package orchestrator

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/simulator"
)

func TestShutdownTimeoutStartsOnAcceptance(t *testing.T) {
	var outageEnd time.Time
	failShutdowns := func(request *http.Request) simulator.Fault {
		if !strings.Contains(peekBody(request), `"shutdown"`) {
			return ""
		}
		if outageEnd.IsZero() {
			outageEnd = time.Now().Add(190 * time.Second)
		}
		if time.Now().Before(outageEnd) {
			return simulator.ErrorBefore
		}
		return ""
	}
	runWithSimulator(t, simulator.Config{Intercept: failShutdowns}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1, withVolume(1))), Up{})
		f.writeHook = rejectPowerOff
		f.mustRun(newSpec(newGroup("db", 1, withVolume(1), withVersion("2"))), Replace{Stale: true})
		f.assertNode("shop-db-0", "v2 active ip volume")
	})
}

// measureDowntime calls run, and returns how long the oldest droplet called name was off during the call.
func (f *fixture) measureDowntime(name string, run func()) (downtime time.Duration) {
	ctx, cancel := context.WithCancel(context.Background())
	var sampler sync.WaitGroup
	sampler.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Second) {
			if f.Account().FindDropletByName(name).Status == "off" {
				downtime += time.Second
			}
		}
	})
	run()
	cancel()
	sampler.Wait()
	return downtime
}

func TestRejectedResizePowersOnNodeWithin90Seconds(t *testing.T) {
	runWithSimulator(t, simulator.Config{Faults: []simulator.Fault{simulator.ResizeRefused}}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1)), Up{})
		var err error
		downtime := f.measureDowntime("shop-db-0", func() {
			_, err = f.runGoal(newSpec(newGroup("db", 1, withLargerSize)), Resize{Stale: true})
		})
		f.assertErrorCode(err, diag.ResizeRejected)
		f.assertEqual(fmt.Sprint("downtime of ", downtime), downtime > 0 && downtime <= 90*time.Second, true)
		f.assertNode("shop-db-0", "v1 active ip")
	})
}

func TestResizePowersOnNodeAtTimeoutOrInterrupt(t *testing.T) {
	skipIfShort(t)
	spec := newSpec(newGroup("db", 1, withLargerSize))
	for _, faults := range [][]simulator.Fault{nil, {simulator.ResizeRefused}, {simulator.OffLate}} {
		for timeout := 2 * time.Second; timeout < time.Minute; timeout += 3 * time.Second {
			runSubtest(t, fmt.Sprint(faults, " timeout ", timeout), simulator.Config{Faults: faults}, func(f *fixture) {
				f.mustRun(newSpec(newGroup("db", 1)), Up{})
				f.timeout = timeout
				_, _ = f.runGoal(spec, Resize{Stale: true}) // only the account is asserted on
				time.Sleep(5 * time.Minute)
				f.assertEqual(fmt.Sprint("with a timeout of ", timeout), f.describeNode("shop-db-0"), "v1 active ip")
			})
		}
		for writeNumber, isWriteReached := 1, true; isWriteReached; writeNumber++ {
			runWithSimulator(t, simulator.Config{Faults: faults}, func(f *fixture) {
				f.mustRun(newSpec(newGroup("db", 1)), Up{})
				isWriteReached = f.stopAtWrite(spec, Resize{Stale: true}, writeNumber, interrupted)
				time.Sleep(5 * time.Minute)
				f.assertEqual(fmt.Sprint("interrupted at write ", writeNumber), f.describeNode("shop-db-0"),
					"v1 active ip")
			})
		}
	}
}

func TestCutoverWaitsForRateLimitCapacity(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1)), Up{})
		time.Sleep(time.Hour)
		const remainingCount = 60
		for range 5000 - remainingCount {
			request := httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/v2/account", nil)
			request.Header.Set("Authorization", "Bearer test")
			f.ServeHTTP(httptest.NewRecorder(), request)
			time.Sleep(100 * time.Millisecond)
		}
		downtime := f.measureDowntime("shop-db-0", func() {
			f.mustRun(newSpec(newGroup("db", 1, withLargerSize)), Resize{Stale: true})
		})
		f.assertContains(f.formatEventLog(), "requests left this hour")
		f.assertEqual(fmt.Sprint("downtime of ", downtime), downtime < 3*time.Minute, true)
	})
}

func TestUnreadableVolumesCauseShutdownBeforeDelete(t *testing.T) {
	runWithSimulator(t, simulator.Config{MissingScopes: []string{"block_storage:read"}}, func(f *fixture) {
		spec := newSpec(newGroup("db", 1))
		f.mustRun(spec, Up{})
		f.Edit(func(account *simulator.Account) { account.AddVolume("unowned", account.Droplets[0]) })
		plan, _ := f.planGoal(spec, newReplaceGoal("shop-db-0"))
		f.assertNote(plan.Report, diag.Forbidden, "block_storage:read", "shut down")
		f.mustRun(spec, newReplaceGoal("shop-db-0"))
		f.assertEqual("volumes detached from a running droplet", f.Account().DetachedWhileRunning, "[]")
	})
}

func TestUpFailsIfPendingShutdownStopsNode(t *testing.T) {
	profile := simulator.DefaultProfile
	profile.Shutdown = 80 * time.Second
	spec := newSpec(newGroup("db", 1, withVolume(1), withLargerSize))
	for _, goal := range []Goal{newReplaceGoal("shop-db-0"), Resize{Stale: true}} {
		runSubtest(t, getGoalName(goal), simulator.Config{Profile: profile}, func(f *fixture) {
			f.mustRun(newSpec(newGroup("db", 1, withVolume(1))), Up{})
			f.stopAtMatchingWrite(spec, goal, dropletActionPrefix, 1, killedLocally)
			_, err := f.runGoal(spec, Up{})
			f.assertErrorCode(err, diag.NodePoweredOff)
		})
	}
}

func TestResizeTimeoutGrowsWithDisk(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 2)), Up{})
		plan, _ := f.planGoal(newSpec(newGroup("db", 2, withLargerSize)), Resize{Stale: true})
		f.assertEqual("extra timeout for two disks of 25 GB", plan.ExtraTimeout, 50*time.Minute)
	})
}
