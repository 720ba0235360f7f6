package orchestrator

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

// TestInvariants accepts the flags -rapid.checks and -rapid.seed.
func TestInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			s := newScenario(t)
			defer s.backgroundRuns.Wait()
			for range rapid.IntRange(1, 5).Draw(t, "steps") {
				s.runStep()
				s.checkInvariants()
				s.checkFiles()
			}
			if rapid.Bool().Draw(t, "final up") {
				s.runToCompletion(Up{Prune: true, Volumes: KeepVolumes})
			}
			s.runToCompletion(Down{Volumes: DeleteVolumes})
			s.deleteSnapshots()
			time.Sleep(time.Minute)
			s.checkInvariants()
			hadClones := s.removeClones()
			s.assertCounts(s.unownedCount, s.unownedCount)
			hasUnlistedLock := s.hasListingLag && strings.Contains(s.serializeAccount(), "flotilla.shop.lock")
			// Down keeps a firewall that applies to a clone. With listing lag, it also cannot observe the unbilled lock
			// of a run that was killed while acquiring it.
			if hadClones || hasUnlistedLock {
				s.runToCompletion(Down{Volumes: DeleteVolumes})
			}
			s.assertNoViolations()
			s.assertEqual("invariant 2: the account after down", s.serializeAccount(), s.initialAccount)
		})
	})
}

// relaxExpectations checks the invariants, and then stops expecting the resources that goal may delete.
func (s *scenario) relaxExpectations(goal Goal) {
	s.checkInvariants()
	s.relaxVolumeExpectations(goal)
	down, isDown := goal.(Down)
	if isDown {
		clear(s.bootstrapDropletIDs)
	}
	for name := range s.nodeIPs {
		if s.isRemovedByGoal(goal, name) && !down.KeepIPs {
			s.markIPPossiblyReleased(name)
		}
	}
}

func (s *scenario) markIPPossiblyReleased(name string) {
	s.releasedIPs[name] = append(s.releasedIPs[name], s.nodeIPs[name])
	s.nodeIPs[name] = possiblyDeleted
}

// possiblyDeleted replaces the expected IP or volume ID of a node once that resource may have been deleted.
const possiblyDeleted = "possibly deleted"

// recordNodeIP stores ip as the IP of node name, and asserts that it equals any IP stored earlier.
func (s *scenario) recordNodeIP(name, ip string) {
	if expected := s.nodeIPs[name]; expected != "" && expected != possiblyDeleted {
		s.assertEqual("invariant 3: the IP of "+name, ip, expected)
	}
	s.nodeIPs[name] = ip
}

func (s *scenario) checkInvariants() {
	s.assertNoViolations()
	s.assertEqual("invariant 2: a create request produced a duplicate droplet", s.hasDuplicates.Load(), false)
	account := s.Account()
	for i := range s.unownedCount {
		droplet := account.Droplets[i]
		ip := account.IPs[i]
		s.assertEqual("invariant 4: unowned droplet and IP",
			[]any{droplet.ID, droplet.Tags, droplet.GoneAt.IsZero(), ip.Address, ip.DropletID},
			[]any{3_000_000_001 + i, "[shop]", true, fmt.Sprint("203.0.113.", 11+i), 0})
	}
	s.checkClones(account)
	s.checkVolumes(account)
	for _, droplet := range s.listOwnedDroplets(account) {
		if droplet.GoneAt.IsZero() {
			s.checkUserData(account, droplet)
		}
	}
	s.checkedAt = time.Now()
	for name, ip := range s.nodeIPs {
		s.assertEqual("invariant 3: the IP of "+name+" exists", ip == possiblyDeleted || account.IP(ip) != nil, true)
	}
}

// checkFiles checks invariant 14, once the listings show every write.
func (s *scenario) checkFiles() {
	s.files.mu.Lock()
	hasUpdates := len(s.files.appliedNodes) > 0
	s.files.mu.Unlock()
	if !hasUpdates {
		return
	}
	time.Sleep(time.Minute)
	if result, err := s.runGoal(s.buildSpec(), Status{}); err == nil {
		s.assertFilesMatchReport(s.buildSpec(), result.Report)
	}
}

// checkUserData checks the IP and the arrival in the user_data of droplet against earlier droplets of its node.
func (s *scenario) checkUserData(account *simulator.Account, droplet *simulator.Droplet) {
	inputs := parseUserData(droplet)
	ip := inputs["ip/"+droplet.Name]
	if ip != "" && s.nodeIPs[droplet.Name] != possiblyDeleted && !slices.Contains(s.releasedIPs[droplet.Name], ip) {
		s.recordNodeIP(droplet.Name, ip)
	}
	if inputs["arrival"] != string(Founding) {
		return
	}
	isOlderMember := func(other *simulator.Droplet) bool {
		return s.findGroup(other).Name == s.findGroup(droplet).Name && other.CreatedAt.Before(s.checkedAt)
	}
	// Only tags record that a group has run. Without them it may bootstrap again if no older member remains.
	canBootstrapAgain := s.interference.hasDeletedTags.Load() &&
		!slices.ContainsFunc(s.listOwnedDroplets(account), isOlderMember)
	firstID := s.bootstrapDropletIDs[droplet.Name]
	isValid := firstID == 0 || firstID == droplet.ID || canBootstrapAgain
	s.assertEqual("at most one droplet bootstrapped as "+droplet.Name, isValid, true)
	s.bootstrapDropletIDs[droplet.Name] = droplet.ID
}

func (s *scenario) checkPostconditions(goal Goal, result *Result) {
	account := s.Account()
	_, isUp := goal.(Up)
	showsIPs := isUp || goal == Goal(Reserve{})
	for _, node := range result.Nodes {
		isGuaranteed := showsIPs || node.HoldsIP
		if isGuaranteed && node.IP.IsValid() && !node.Placeholder && !node.Departed &&
			account.IP(node.IP.String()) != nil {
			s.recordNodeIP(node.Name, node.IP.String())
		}
	}
	s.checkTouchedNodes(account, goal, result)
	if down, ok := goal.(Down); ok {
		s.assertEqual("invariant 6: droplets after down", len(s.listOwnedDroplets(account)), 0)
		s.assertEqual("invariant 6: IPs after down", down.KeepIPs || len(account.IPs) == s.unownedCount, true)
	}
	switch goal := goal.(type) {
	case Failover:
		assignedDroplet := account.Droplet(account.IP(s.nodeIPs[goal.Node]).DropletID)
		s.assertEqual("invariant 6: the shared IP is on the target node",
			assignedDroplet != nil && assignedDroplet.Name == goal.Node, true)
	case Resize:
		for _, droplet := range s.listOwnedDroplets(account) {
			if group := s.findGroup(droplet); slices.Contains(group.Nodes, droplet.Name) && droplet.Status != "new" {
				isSizeValid := droplet.Size == group.Size || account.FindIPByDroplet(droplet.ID) == nil
				s.assertEqual("the size of "+droplet.Name, isSizeValid, true)
			}
		}
	case RestoreSnapshot:
		s.checkRestored(account, goal, result)
	case Up:
		s.checkUp(account, goal, result)
		s.assertFilesMatchReport(s.buildSpec(), result.Report)
	}
	// Every goal except a restore and a replace by name is idempotent, so a second plan must be empty.
	replace, isReplace := goal.(Replace)
	replacesNamedNodes := isReplace && replace.Nodes != nil
	_, isRestore := goal.(RestoreSnapshot)
	// A node that a rollout has skipped for having no peer may have one now.
	if replacesNamedNodes || isRestore || !s.interference.isDone() || hasNote(result.Report, diag.OnlyCopyOfData) ||
		s.skipsOnlyCopy() {
		return
	}
	snapshot, err := s.newOrchestrator(s).Observe(context.Background(), s.buildSpec(), goal)
	if err != nil {
		return
	}
	plan, err := NewPlan(s.buildSpec(), goal, snapshot)
	if diag.HasCode(err, diag.SnapshotNotFound, diag.SnapshotExists) {
		return // a snapshot is created and deleted only once
	}
	// With listing lag, the run could not observe the lock of a run that was killed while acquiring it.
	hasOnlyLockChange := len(plan.Changes) == 1 && plan.result.Renderer().Cluster.Lease != nil
	// A tag cleanup during an abort may delete the only record of an IP that a killed run reserved and never showed.
	hasNewOrphanedIP := replace.Abort && s.interference.hasDeletedTags.Load() &&
		plan.result.Renderer().Cluster.Metadata.IsReserving
	hasUnlistedLock := s.hasListingLag && !result.Changed && hasOnlyLockChange
	if !hasNewOrphanedIP && !hasUnlistedLock {
		s.assertEqual("invariant 5: remaining changes after "+getGoalName(goal), plan.Changes, "[]")
	}
}

func hasFirewall(account *simulator.Account, droplet *simulator.Droplet) bool {
	for _, firewall := range account.Firewalls {
		for _, tag := range firewall.Tags {
			if slices.Contains(droplet.Tags, tag) {
				return true
			}
		}
	}
	return false
}

func (s *scenario) checkUp(account *simulator.Account, goal Up, result *Result) {
	ips := map[string]bool{}
	dropletCount := 0
	for _, node := range lists.Filter(result.Nodes, func(node NodeStatus) bool { return !node.Departed }) {
		nodeDroplets := filterByName(s.listOwnedDroplets(account), node.Name)
		isReplacing := slices.ContainsFunc(result.Diagnostics, func(note Diagnostic) bool {
			return note.Code == diag.ReplaceUnfinished
		})
		hasReplacement := len(nodeDroplets) > 1 && isReplacing
		isCountValid := len(nodeDroplets) == 1 || hasReplacement
		s.assertEqual(fmt.Sprintf("invariant 2: %s has %d droplets", node.Name, len(nodeDroplets)), isCountValid, true)
		dropletCount += len(nodeDroplets)
		s.assertEqual(node.Name+" has a firewall", hasFirewall(account, nodeDroplets[0]), true)
		oldest := nodeDroplets[0]
		hasAllVolumes := len(account.ListVolumesByDroplet(oldest.ID)) == len(s.findGroup(oldest).Volumes)
		s.assertEqual("invariant 10: the volumes of "+node.Name, len(nodeDroplets) > 1 || hasAllVolumes, true)
		if !node.IP.IsValid() {
			continue
		}
		ips[node.IP.String()] = true
		assignedDroplet := account.Droplet(account.IP(node.IP.String()).DropletID)
		isOnNode := assignedDroplet != nil && assignedDroplet.Name == node.Name
		isOnGroup := assignedDroplet != nil && node.SharesIP
		s.assertEqual("invariant 6: "+node.Name+" is assigned its IP",
			isOnNode || isOnGroup, true)
	}
	if goal.Prune {
		s.assertEqual("invariant 2: droplets and IPs",
			[]int{len(s.listOwnedDroplets(account)), len(account.IPs) - s.unownedCount}, []int{dropletCount, len(ips)})
	}
}
