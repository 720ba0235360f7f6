package orchestrator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

// A testReporter is a *testing.T or a *rapid.T.
type testReporter interface {
	Helper()
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
}

// A fixture is a simulated account, with helpers that run goals against it and assert on the results.
type fixture struct {
	t testReporter
	*simulator.Simulator
	timeout        time.Duration                           // of each run
	remoteProbe    func(Droplet) error                     // replaces each probe that would open a connection
	probeOverride  func(Droplet) error                     // if not nil, replaces every probe
	writeHook      func(request string) (violation string) // called before each write request is sent
	savedPlan      *SavedPlan                              // if not nil, is run instead of each goal
	backgroundRuns sync.WaitGroup
	files          fileModel

	mu         sync.Mutex
	events     []Event
	baselines  map[string]*simulator.Account // the account when each plan was saved, by the plan's salt
	violations []string                      // recorded by newAuditTransport
}

func newFixture(t testReporter, config simulator.Config) *fixture {
	config.DropletLimit = cmp.Or(config.DropletLimit, 2000)
	config.IPLimit = cmp.Or(config.IPLimit, 2000)
	return &fixture{
		t:           t,
		Simulator:   simulator.New(config),
		timeout:     2 * time.Hour,
		baselines:   map[string]*simulator.Account{},
		remoteProbe: func(Droplet) error { return nil },
		writeHook:   func(string) string { return "" },
	}
}

// runWithSimulator runs test with a new fixture on simulated time, and then checks the audit of its writes.
func runWithSimulator(t *testing.T, config simulator.Config, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, config)
		defer f.backgroundRuns.Wait()
		test(f)
		f.assertNoViolations()
	})
}

// runSubtest calls runWithSimulator in a subtest.
func runSubtest(t *testing.T, name string, config simulator.Config, test func(*fixture)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { runWithSimulator(t, config, test) })
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// newOrchestrator simulates a new process, which shares no state with earlier runs.
func (f *fixture) newOrchestrator(transport http.RoundTripper) *Orchestrator {
	orchestrator, err := New(Config{
		Token: "test", Transport: f.newAuditTransport(transport), PublicKeys: []string{simulator.PublicKey},
		// Simulated addresses must never be dialed.
		Prober: func(ctx context.Context, attempt Attempt) error {
			if attempt.FileOperation != "" {
				return f.runFileOperation(ctx, attempt)
			}
			if f.probeOverride != nil {
				return f.probeOverride(attempt.Droplet)
			}
			if attempt.Host != "" {
				return f.remoteProbe(attempt.Droplet)
			}
			return attempt.Try(ctx)
		},
		OnEvent: func(event Event) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.events = append(f.events, event)
		},
	})
	if err != nil {
		f.t.Fatalf("%v", err)
	}
	return orchestrator
}

func (f *fixture) runGoal(spec Spec, goal Goal) (*Result, error) {
	ctx, cancel := context.WithTimeout(context.Background(), f.timeout)
	defer cancel()
	return runWithApprovedPlan(ctx, f.newOrchestrator(f), spec, f.selectGoal(goal))
}

func (f *fixture) mustRun(spec Spec, goal Goal) *Result {
	f.t.Helper()
	result, err := f.runGoal(spec, goal)
	if err != nil {
		f.t.Fatalf("%s: %v", getGoalName(goal), err)
	}
	return result
}

func (f *fixture) planGoal(spec Spec, goal Goal) (*Plan, error) {
	f.t.Helper()
	snapshot, err := f.newOrchestrator(f).Observe(context.Background(), spec, goal)
	if err != nil {
		f.t.Fatalf("%v", err)
	}
	return NewPlan(spec, goal, snapshot)
}

// A stopMode selects how a run is stopped.
type stopMode int

const (
	killedLocally  stopMode = iota // the next run can detect that the process has exited
	killedRemotely                 // the next run has to wait until the lease expires
	interrupted
)

// stopAtWrite stops a run as it sends write writeNumber, counted from 1. It reports false if the run sent fewer writes.
func (f *fixture) stopAtWrite(spec Spec, goal Goal, writeNumber int, mode stopMode) bool {
	return f.stopAtMatchingWrite(spec, goal, "", writeNumber, mode)
}

// Prefixes of "METHOD PATH" that select the write at which a run is stopped.
const (
	dropletCreatePrefix = "POST /v2/droplets"
	dropletActionPrefix = "POST /v2/droplets/"
	dropletDeletePrefix = "DELETE /v2/droplets/"
	ipReservePrefix     = "POST /v2/reserved_ips"
	ipActionPrefix      = "POST /v2/reserved_ips/"
	volumeActionPrefix  = "POST /v2/volumes/"
)

// stopAtMatchingWrite is like stopAtWrite, but counts only the writes whose "METHOD PATH" starts with prefix.
func (f *fixture) stopAtMatchingWrite(spec Spec, goal Goal, prefix string, writeNumber int, mode stopMode) bool {
	ctx, cancel := context.WithTimeout(context.Background(), f.timeout)
	var writeCount atomic.Int32
	var isKilled atomic.Bool
	writeSent := make(chan struct{})
	runEnded := make(chan struct{})
	orchestrator := f.newOrchestrator(transportFunc(func(request *http.Request) (*http.Response, error) {
		if isKilled.Load() {
			return nil, errors.New("the process was killed")
		}
		if request.Method == http.MethodGet || !strings.HasPrefix(request.Method+" "+request.URL.Path, prefix) {
			return f.RoundTrip(request)
		}
		count := int(writeCount.Add(1))
		if count == writeNumber {
			isKilled.Store(mode != interrupted)
			cancel()
			close(writeSent)
		}
		return f.RoundTrip(request)
	}))
	switch mode {
	case killedLocally:
		orchestrator.process.PID = 1 << 30
	case killedRemotely:
		orchestrator.process.Machine = "elsewhere"
	case interrupted:
	}
	goal = f.selectGoal(goal)
	f.backgroundRuns.Go(func() {
		defer close(runEnded)
		defer cancel()
		_, _ = runWithApprovedPlan(ctx, orchestrator, spec, goal) // the caller asserts on the account
	})
	select {
	case <-writeSent:
		if mode == interrupted {
			<-runEnded
		}
		time.Sleep(simulator.DefaultProfile.Request) // the start-up time of the next process
		return true
	case <-runEnded:
		return false
	}
}

func (f *fixture) formatEventLog() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return fmt.Sprint(f.events)
}

func isPostTo(request *http.Request, path string) bool {
	return request.Method == http.MethodPost && request.URL.Path == path
}

func getGoalName(goal Goal) string { return goal.newPlanner().Traits().Name }

// parseIntOrZero returns 0 if digits is not a decimal number.
func parseIntOrZero(digits string) int {
	value, _ := strconv.Atoi(digits)
	return value
}

// listRecoverableFaults returns all faults except those under which some goal can never succeed.
func listRecoverableFaults() []simulator.Fault {
	return lists.Filter(lists.SortedKeys(simulator.Faults), func(fault simulator.Fault) bool {
		return fault != simulator.ResizeRefused && fault != simulator.ModifierRole
	})
}

// killAtWrite kills a run at write writeNumber among those with prefix, and waits for that write to take effect.
func (f *fixture) killAtWrite(spec Spec, goal Goal, prefix string, writeNumber int) {
	f.t.Helper()
	isWriteReached := f.stopAtMatchingWrite(spec, goal, prefix, writeNumber, killedLocally)
	f.assertEqual("the run reaches "+prefix, isWriteReached, true)
	time.Sleep(30 * time.Second)
	f.backgroundRuns.Wait() // so that the test can reassign the fixture's hooks without a data race
}

// killBeforeCutover leaves the node with a replacement that is blocked at boot.
func (f *fixture) killBeforeCutover(spec Spec, name string) {
	f.t.Helper()
	f.killAtWrite(spec, newReplaceGoal(name), dropletCreatePrefix, 1)
	time.Sleep(2 * time.Minute)
}

// runOnRunningCluster runs test on a running cluster of two nodes, once where an assigned IP moves to its droplet's
// project and once where it does not.
func runOnRunningCluster(t *testing.T, test func(f *fixture, spec Spec)) {
	t.Helper()
	for name, faults := range map[string][]simulator.Fault{
		"IP follows droplet":  nil,
		"IP stays in project": {simulator.IPStaysInProject},
	} {
		runSubtest(t, name, simulator.Config{Faults: faults}, func(f *fixture) {
			spec := newSpec(newGroup("web", 2))
			f.mustRun(spec, Up{})
			test(f, spec)
		})
	}
}

func listStaleReasons(result *Result) [][]string {
	return lists.Map(result.Nodes, func(node NodeStatus) []string { return node.Stale })
}
