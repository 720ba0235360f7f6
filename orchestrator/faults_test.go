package orchestrator

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/flotilla/flotilla/orchestrator/internal/store"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/simulator"
)

func TestUpAndDownUnderEachFault(t *testing.T) {
	skipIfShort(t)
	for _, fault := range listRecoverableFaults() {
		t.Run(string(fault), func(t *testing.T) {
			config := simulator.Config{Faults: []simulator.Fault{fault}, FaultRate: 0.1, DropletLimit: 14, IPLimit: 14}
			runWithSimulator(t, config, func(f *fixture) {
				withGPU := func(group *Group) {
					group.Region = "tor1"
					group.Size = "gpu-h100x1-80gb"
				}
				spec := newSpec(newGroup("web", 13), newGroup("gpu", 1, withGPU))
				// A run fails after three consecutive droplets are not found after create. A rerun resumes it.
				result, err := f.runGoal(spec, Up{})
				if err != nil && fault == simulator.Vanish {
					result, err = f.runGoal(spec, Up{})
				}
				f.assertEqual("error", err, nil)
				f.assertCounts(14, 14)
				for _, node := range result.Nodes {
					f.assertEqual(node.Name, f.findReservedIP(node.Name), node.IP)
				}
				f.assertNoWrites(spec, Up{})
				f.mustRun(spec, Down{})
				f.assertEmptyAccount()
			})
		})
	}
}

// injectFaultOnce returns an interceptor that injects fault into the first POST to path.
func injectFaultOnce(path string, fault simulator.Fault) func(*http.Request) simulator.Fault {
	var isInjected atomic.Bool
	return func(request *http.Request) simulator.Fault {
		if !isPostTo(request, path) {
			return ""
		}
		wasInjected := isInjected.Swap(true)
		if wasInjected {
			return ""
		}
		return fault
	}
}

func TestCreateWithLostResponseIsNotDuplicated(t *testing.T) {
	for _, path := range []string{"/v2/droplets", "/v2/reserved_ips", "/v2/projects", "/v2/firewalls", "/v2/tags"} {
		for _, fault := range []simulator.Fault{
			simulator.ErrorBefore, simulator.ErrorAfter, simulator.DroppedConnection, simulator.TruncatedBody,
			simulator.Hang,
		} {
			t.Run(fmt.Sprint(path, " ", fault), func(t *testing.T) {
				lagFaults := []simulator.Fault{simulator.ListingLag, simulator.NewIPNotFound}
				config := simulator.Config{Intercept: injectFaultOnce(path, fault), Faults: lagFaults}
				runWithSimulator(t, config, func(f *fixture) {
					f.mustRun(newSpec(newGroup("web", 5)), Up{})
					account := f.Account()
					counts := []int{
						account.CreatedDropletCount, account.CreatedIPCount, len(account.Firewalls),
						len(account.Projects),
					}
					f.assertEqual("created droplets, created IPs, firewalls and projects", counts, "[5 5 1 2]")
				})
			})
		}
	}
}

func TestUpDeletesDuplicateFromDelayedCreate(t *testing.T) {
	for _, path := range []string{"/v2/droplets", "/v2/reserved_ips"} {
		runSubtest(t, path, simulator.Config{}, func(f *fixture) {
			// The first create request is delayed for longer than the consistency timeout.
			var isDelayed atomic.Bool
			orchestrator := f.newOrchestrator(transportFunc(func(request *http.Request) (*http.Response, error) {
				if !isPostTo(request, path) {
					return f.RoundTrip(request)
				}
				wasDelayed := isDelayed.Swap(true)
				if wasDelayed {
					return f.RoundTrip(request)
				}
				f.backgroundRuns.Go(func() {
					time.Sleep(40 * time.Second)
					if response, err := f.RoundTrip(request.WithContext(context.Background())); err == nil {
						defer response.Body.Close()
					}
				})
				return nil, context.DeadlineExceeded
			}))
			_, err := orchestrator.Run(context.Background(), newSpec(newGroup("web", 2)), Up{})
			f.assertEqual("error", err, nil)
			f.assertEqual("created droplets and IPs", f.Account().CreatedDropletCount+f.Account().CreatedIPCount, 5)
			f.assertCounts(2, 2)
		})
	}
}

func TestUpFailsAfterMaxCreateAttempts(t *testing.T) {
	runWithSimulator(t, simulator.Config{Faults: []simulator.Fault{simulator.Vanish}, FaultRate: 1}, func(f *fixture) {
		_, err := f.runGoal(newSpec(newGroup("web", 1)), Up{})
		f.assertErrorCode(err, diag.DropletVanished, "3 times")
		f.assertEqual("created", f.Account().CreatedDropletCount, 3)
	})
}

func TestGoalsResumeAfterStopAtEachWrite(t *testing.T) {
	skipIfShort(t)
	fullSpec := newSpec(newGroup("db", 1, withoutIP), newGroup("web", 3, withUsesDroplets("db")))
	prunedSpec := newSpec(newGroup("db", 1, withoutIP), newGroup("web", 2, withUsesDroplets("db")))
	replace := Replace{Nodes: []string{"shop-web-0", "shop-web-1"}}
	tests := []struct {
		name                                string
		setupGoals                          []Goal
		spec                                Spec
		goal                                Goal
		dropletCount, ipCount, createdCount int
	}{
		{"up", nil, fullSpec, Up{}, 4, 3, 4},
		{"reserve", nil, fullSpec, Reserve{}, 0, 3, 0},
		{"down", []Goal{Up{}}, fullSpec, Down{}, 0, 0, 4},
		{"down keeping IPs", []Goal{Up{}}, fullSpec, Down{KeepIPs: true}, 0, 3, 4},
		{"prune", []Goal{Up{}}, prunedSpec, Up{Prune: true}, 3, 2, 4},
		{"replace", []Goal{Up{}}, fullSpec, replace, 4, 3, 6},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			for writeNumber, isWriteReached := 1, true; isWriteReached; writeNumber++ {
				config := simulator.Config{Faults: []simulator.Fault{simulator.ListingLag}}
				runWithSimulator(t, config, func(f *fixture) {
					for _, goal := range test.setupGoals {
						f.mustRun(fullSpec, goal)
					}
					isWriteReached = f.stopAtWrite(test.spec, test.goal, writeNumber, stopMode(writeNumber%3))
					if !isWriteReached {
						return
					}
					t.Logf("stopped at write %d", writeNumber)
					// After the last write of a replace, a rerun would start a new replace.
					hasRolloutTargets := slices.ContainsFunc(f.Account().Tags, func(tag *simulator.Tag) bool {
						return strings.Contains(tag.Name, ":replace:")
					})
					if getGoalName(test.goal) != "replace" || hasRolloutTargets ||
						f.Account().CreatedDropletCount == 4 {
						f.mustRun(test.spec, test.goal)
					}
					f.assertCounts(test.dropletCount, test.ipCount)
					f.assertEqual("created count",
						[]int{f.Account().CreatedDropletCount, f.Account().CreatedIPCount},
						[]int{test.createdCount, 3})
					f.mustRun(newSpec(), Down{})
					f.assertEmptyAccount()
				})
			}
		})
	}
}

func TestUpRestoresClusterAfterKilledDown(t *testing.T) {
	for writeNumber, isWriteReached := 1, true; isWriteReached; writeNumber++ {
		runWithSimulator(t, simulator.Config{Faults: []simulator.Fault{simulator.ListingLag}}, func(f *fixture) {
			spec := newSpec(newGroup("web", 2))
			f.mustRun(spec, Up{})
			isWriteReached = f.stopAtWrite(spec, Down{}, writeNumber, killedLocally)
			f.mustRun(spec, Up{})
			time.Sleep(time.Minute) // until pending deletes have finished
			f.assertCounts(2, 2)
			if account := f.Account(); account.CreatedDropletCount == 4 {
				f.assertEqual(fmt.Sprint("arrivals after a stop at write ", writeNumber), f.listArrivals(),
					"[shop-web-0 founding shop-web-1 founding]")
			}
		})
	}
}

func TestConcurrentRunsCreateNoDuplicates(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		var runs sync.WaitGroup
		errs := make([]error, 2)
		for i := range errs {
			orchestrator := f.newOrchestrator(f)
			orchestrator.process = store.Process{User: fmt.Sprint("ops@host", i), Machine: fmt.Sprint("m", i), PID: 1}
			runs.Go(func() { _, errs[i] = orchestrator.Run(context.Background(), newSpec(newGroup("web", 5)), Up{}) })
		}
		runs.Wait()
		f.assertEqual("errors", errs, "[<nil> <nil>]")
		f.assertEqual("created count", []int{f.Account().CreatedDropletCount, f.Account().CreatedIPCount}, "[5 5]")
		f.assertContains(f.formatEventLog(), "waiting for `up` by ops@host")
	})
}

func TestRunWaitsForHeldLockUntilTimeout(t *testing.T) {
	config := simulator.Config{BootDurations: map[string]time.Duration{"shop-web-0": 10 * time.Minute}}
	runWithSimulator(t, config, func(f *fixture) {
		spec := newSpec(newGroup("web", 1))
		f.backgroundRuns.Go(func() { _, _ = f.newOrchestrator(f).Run(context.Background(), spec, Up{}) })
		time.Sleep(5 * time.Second)
		f.timeout = 5 * time.Minute
		f.assertFailsUnchanged(spec, Down{}, diag.Timeout, "the cluster's lock")
		f.backgroundRuns.Wait()
		f.assertCounts(1, 1)
	})
}

func TestRunStopsWritingAfterLosingLock(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		time.AfterFunc(5*time.Second, func() {
			f.Edit(func(account *simulator.Account) {
				account.Projects = slices.DeleteFunc(account.Projects, func(project *simulator.Project) bool {
					return project.Name == "flotilla.shop.lock"
				})
			})
		})
		_, err := f.runGoal(newSpec(newGroup("web", 3)), Up{})
		f.assertErrorCode(err, diag.LockLost)
		time.Sleep(time.Minute)
		f.assertEqual("assigned",
			f.findReservedIP("shop-web-0")+f.findReservedIP("shop-web-1")+f.findReservedIP("shop-web-2"), "")
	})
}

func TestWritesPauseWhileLockRenewalFails(t *testing.T) {
	var startTime time.Time
	failRenewals := func(request *http.Request) simulator.Fault {
		if request.Method == http.MethodPatch && strings.Contains(peekBody(request), " lock: ") &&
			time.Since(startTime) < 5*time.Minute {
			return simulator.ErrorBefore
		}
		return ""
	}
	config := simulator.Config{
		Intercept:     failRenewals,
		BootDurations: map[string]time.Duration{"shop-web-0": 2 * time.Minute},
	}
	runWithSimulator(t, config, func(f *fixture) {
		startTime = time.Now()
		f.mustRun(newSpec(newGroup("web", 1)), Up{})
		account := f.Account()
		f.assertEqual("assigned without the lock",
			account.Actions[len(account.Actions)-1].StartedAt.Before(startTime.Add(5*time.Minute)),
			false)
	})
}

func TestUpErrorNamesMissingScope(t *testing.T) {
	for _, scope := range []string{
		"account:read", "droplet:read", "reserved_ip:read", "tag:read", "project:read", "firewall:read",
		"regions:read", "sizes:read", "image:read", "ssh_key:read", "project:create",
		"reserved_ip:create", "tag:create", "firewall:create", "droplet:create", "reserved_ip:update", "project:update",
		"project:delete",
	} {
		t.Run(scope, func(t *testing.T) {
			runWithSimulator(t, simulator.Config{MissingScopes: []string{scope}}, func(f *fixture) {
				_, err := f.runGoal(newSpec(newGroup("web", 1)), Up{})
				f.assertErrorCode(err, diag.Forbidden, "scope "+scope)
				if strings.HasSuffix(scope, ":read") {
					f.assertEqual("writes", f.Stats().Writes, 0)
				}
			})
		})
	}
}

func TestTaggingRetriesOnlyTransientErrors(t *testing.T) {
	newTaggedSpec := func(tag string) Spec {
		return newSpec(newGroup("web", 2, func(group *Group) { group.Tags = []string{tag} }))
	}
	config := simulator.Config{Faults: []simulator.Fault{simulator.TaggingRefused}, FaultRate: 0.6}
	runSubtest(t, "transient", config, func(f *fixture) {
		f.mustRun(newTaggedSpec("old"), Up{})
		f.mustRun(newTaggedSpec("new"), Up{})
		tags := f.Account().Droplets[0].Tags
		f.assertEqual("old and new", []bool{slices.Contains(tags, "old"), slices.Contains(tags, "new")}, "[false true]")
	})
	runSubtest(t, "missing scope", simulator.Config{MissingScopes: []string{"droplet:update"}}, func(f *fixture) {
		f.mustRun(newTaggedSpec("old"), Up{})
		_, err := f.runGoal(newTaggedSpec("new"), Up{})
		f.assertErrorCode(err, diag.Forbidden, "and the scope droplet:update")
	})
}
