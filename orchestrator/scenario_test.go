package orchestrator

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"pgregory.net/rapid"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

// A scenario is a random sequence of goals on a random cluster under random faults. After each step it checks the
// invariants that docs/account.md lists. Every run uses a new orchestrator, which checks invariant 1: the account is
// the only state.
type scenario struct {
	*fixture
	generator      *rapid.T
	groups         []Group
	hasListingLag  bool
	initialAccount string // serialized before the cluster is created, with the unowned resources
	unownedCount   int    // the number of unowned droplets, and of unowned IPs

	nodeIPs             map[string]string   // by node name, once a result or user_data has shown the IP
	releasedIPs         map[string][]string // by node name, IPs that a droplet may have outlived
	bootstrapDropletIDs map[string]int      // by node name, the droplet with arrival "founding"
	hasDuplicates       atomic.Bool
	clusterID           string
	interference        interference
	volumes             volumeHistory
	health              healthState
	command             commandState
	checkedAt           time.Time

	poweredOffID int
	// mustHonorSavedPlan is true if the account has changed only by runs of the saved plan.
	mustHonorSavedPlan bool
}

func newScenario(t *rapid.T) *scenario {
	s := &scenario{
		generator:           t,
		nodeIPs:             map[string]string{},
		releasedIPs:         map[string][]string{},
		bootstrapDropletIDs: map[string]int{},
		unownedCount:        rapid.IntRange(0, 2).Draw(t, "unowned count"),
		clusterID:           rapid.SampledFrom([]string{"", "ours"}).Draw(t, "id"),
	}
	faults := rapid.SliceOfNDistinct(rapid.SampledFrom(listRecoverableFaults()), 0, 6, rapid.ID).Draw(t, "faults")
	if !slices.Contains(faults, simulator.SlowDelete) && rapid.IntRange(0, 3).Draw(t, "slow deletes") == 1 {
		faults = append(faults, simulator.SlowDelete)
	}
	s.hasListingLag = slices.Contains(faults, simulator.ListingLag)
	faults = lists.Without(faults, simulator.GrowsOnlyWhenOff) // Up fails under this fault, which has its own test
	headroom := rapid.SampledFrom([]int{100, 100, 6}).Draw(t, "droplet limit")
	if slices.Contains(faults, simulator.NoLimitFields) {
		headroom = 100 // a plan cannot account for a limit that the API omits
	}
	s.health.isUnhealthy = map[int]bool{}
	s.health.hasPassedProbe = map[int]bool{}
	s.fixture = newFixture(t, simulator.Config{
		Seed:         rapid.Uint64().Draw(t, "seed"),
		Faults:       faults,
		DropletLimit: s.unownedCount + headroom,
		FaultRate:    0.06,
		Intercept:    s.interceptRequest,
	})
	s.Edit(func(account *simulator.Account) {
		for i := range s.unownedCount {
			account.AddDroplet(fmt.Sprint("shop-a-", i), "shop")
			account.AddIP("nyc3")
		}
	})
	s.initialAccount = s.serializeAccount()
	s.remoteProbe = s.probeDroplet
	s.writeHook = func(request string) string {
		return cmp.Or(s.checkWrite(request), s.checkReplaceWrite(request), s.checkUsedAddress(request),
			s.checkSnapshotWrite(request), s.findImportViolation(request))
	}
	for i, name := range []string{"a", "b"}[:rapid.IntRange(1, 2).Draw(t, "groups")] {
		group := newGroup(name, rapid.IntRange(1, 3).Draw(t, "count"))
		group.ReservedIP = rapid.SampledFrom([]IPMode{EachIP, EachIP, NoIP, SharedIP}).Draw(t, "mode")
		group.Region = rapid.SampledFrom([]string{"nyc3", "ams3"}).Draw(t, "region")
		if i > 0 && rapid.Bool().Draw(t, "uses") {
			group.UsesDroplets = []string{"a"}
		}
		if rapid.Bool().Draw(t, "has a ready block") {
			withReadyProbe(func(self Self) error { return s.probeDroplet(self.Droplet) })(&group)
		}
		if rapid.IntRange(0, 2).Draw(t, "has a volume") == 1 {
			withVolume(10)(&group)
		}
		if rapid.Bool().Draw(t, "has a drain") {
			withDrain(func(Self) error { return nil })(&group)
		}
		if rapid.Bool().Draw(t, "has files") {
			withFiles("1")(&group)
		}
		group.Stateless = rapid.Bool().Draw(t, "stateless")
		s.groups = append(s.groups, group)
	}
	return s
}

func (s *scenario) interceptRequest(request *http.Request) simulator.Fault {
	s.interference.countRequest()
	if request.Method != http.MethodDelete {
		return ""
	}
	// Checking before each delete detects duplicates that a run removes before it ends.
	s.Edit(func(account *simulator.Account) {
		records := map[string]bool{}
		for _, droplet := range s.listOwnedDroplets(account) {
			record := parseRecord(droplet)
			key := fmt.Sprint(record.Node, record.Generation)
			s.hasDuplicates.CompareAndSwap(false, records[key] && record.Generation > 0)
			records[key] = true
		}
	})
	return ""
}

func (s *scenario) buildSpec() Spec {
	return Spec{Name: "shop", ID: s.clusterID, Groups: slices.Clone(s.groups)}
}

func (s *scenario) listOwnedDroplets(account *simulator.Account) []*simulator.Droplet {
	return lists.Filter(account.Droplets[s.unownedCount:], func(droplet *simulator.Droplet) bool {
		return !isClone(droplet)
	})
}

// validRejectionCodes are the validation errors that a scenario can legitimately cause.
var validRejectionCodes = []diag.Code{
	diag.InitialMembersDiffer, diag.NodeMissing, diag.AddressMissing, diag.NodeIncomplete, diag.NoSharedIP,
	diag.QuotaExceeded, diag.QuorumAtRisk, diag.BootUnverified, diag.NodeNotReady, diag.NoStandby,
	diag.VolumePolicyRequired, diag.NodePoweredOff, diag.OrphanedReplacement, diag.ReplaceUnfinished, diag.DiskTooLarge,
	diag.SnapshotNotFound, diag.SnapshotExists, diag.SnapshotLimit, diag.SnapshotIncomplete, diag.PeerOutsideRestore,
	diag.RestoreUnfinished, diag.UnknownNode, diag.OnlyCopyOfData, diag.OldDropletDeleted, diag.MountPathUnverified,
}

// runToCompletion runs goal, and retries it after an error. It reports false if goal is legitimately rejected, rolled
// back or stopped by an unhealthy droplet.
func (s *scenario) runToCompletion(goal Goal) bool {
	s.relaxExpectations(goal)
	s.markHealthyBeforeUp(goal)
	for attempt := 0; ; attempt++ {
		before := s.Account()
		s.startCommand(goal)
		result, err := s.runGoal(s.buildSpec(), goal)
		switch {
		case err == nil:
			s.checkPostconditions(goal, result)
			return true
		case s.savedPlan != nil && diag.HasCode(err, diag.PlanChanged, diag.PlanInputsChanged):
			s.assertEqual(fmt.Sprintf("the saved plan is rejected (%v)", err), s.mustHonorSavedPlan, false)
			return false
		case diag.HasCode(err, diag.UnmanagedDroplet):
			s.renameClones()
		case diag.HasCode(err, validRejectionCodes...) && !cmp.Or(result, &Result{}).Changed:
			s.assertEqual("invariant 5: resources created by a rejected run", countCreatedResources(s.Account()),
				countCreatedResources(before))
			return false
		case result != nil && result.RolledBack && s.health.hasUnhealthyDroplet():
			s.checkRolledBack(before)
			return false
		case diag.HasCode(err, diag.ProbeFailed) && s.health.hasUnhealthyDroplet() && s.hasOneDroplet(err),
			diag.HasCode(err, diag.ProbeFailed) && s.health.hasUnhealthyDroplet() &&
				hasNote(result.Report, diag.RestoreUnfinished),
			diag.HasCode(err, diag.QuorumAtRisk) && s.health.hasUnhealthyDroplet():
			return false
		case diag.HasCode(err, diag.FileUpdateFailed) && s.mayFailFileUpdate():
			return false
		case attempt == 4:
			s.t.Fatalf("%s failed on all 5 attempts: %v", getGoalName(goal), err)
		}
		s.t.Logf("retrying %s after error: %v", getGoalName(goal), err)
	}
}

// countCreatedResources returns the number of droplets, without clones, and of IPs that were ever created.
func countCreatedResources(account *simulator.Account) []int {
	return []int{account.CreatedDropletCount - len(lists.Filter(account.Droplets, isClone)), account.CreatedIPCount}
}

// hasOneDroplet reports whether the node that err names has a single droplet, so that no rollback is possible.
func (s *scenario) hasOneDroplet(err error) bool {
	nodeErr, _ := errors.AsType[*NodeError](err)
	nodeDroplets := filterByName(s.listOwnedDroplets(s.Account()), nodeErr.Nodes[0])
	return len(nodeDroplets) == 1
}

// mayFailFileUpdate reports whether a group's on_change fails, or a droplet is unhealthy or powered off.
func (s *scenario) mayFailFileUpdate() bool {
	hasFailingHook := slices.ContainsFunc(s.groups, func(group Group) bool {
		if group.Files == nil {
			return false
		}
		files, _ := group.Files(Self{}, &Cluster{})
		return strings.HasPrefix(parseFileValue(files), versionFailingHook)
	})
	isOff := func(droplet *simulator.Droplet) bool { return droplet.Status == "off" }
	return hasFailingHook || s.health.hasUnhealthyDroplet() || slices.ContainsFunc(s.Account().Droplets, isOff)
}
