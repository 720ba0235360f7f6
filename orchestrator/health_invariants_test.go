package orchestrator

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

// healthState records which of a scenario's droplets fail their probes, and which have passed a probe.
type healthState struct {
	mu                sync.Mutex
	isUnhealthy       map[int]bool // by droplet ID
	hasPassedProbe    map[int]bool // by droplet ID
	replace           Replace      // the running goal
	probeFault        string
	baselineDropletID int // the highest droplet ID before the replace's first create request
}

// Probe faults that a scenario injects during a replace.
const (
	replacementsFail = "the replacement droplets fail"
	memberFails      = "a member fails during the replace"
)

var probeFaults = []string{"", "", replacementsFail, memberFails}

func (h *healthState) setReplace(replace Replace, probeFault string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.replace = replace
	h.probeFault = probeFault
	h.baselineDropletID = 0
}

func (h *healthState) getReplace() (replace Replace, probeFault string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.replace, h.probeFault
}

// convertToReplace returns the replace that goal is or includes, or the zero value.
func convertToReplace(goal Goal) Replace {
	if up, _ := goal.(Up); up.Rollout {
		return Replace{Stale: true, DeleteFirst: up.DeleteFirst}
	}
	replace, _ := goal.(Replace)
	return replace
}

func (h *healthState) hasUnhealthyDroplet() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.isUnhealthy) > 0
}

// probeDroplet implements every probe of a scenario.
func (s *scenario) probeDroplet(droplet Droplet) error {
	isRunning := false
	s.Edit(func(account *simulator.Account) {
		isRunning = account.Droplet(droplet.ID) != nil && account.Droplet(droplet.ID).Status != "off"
	})
	health := &s.health
	health.mu.Lock()
	defer health.mu.Unlock()
	if health.baselineDropletID > 0 && droplet.ID > health.baselineDropletID && health.probeFault == replacementsFail {
		health.isUnhealthy[droplet.ID] = true
	}
	if health.isUnhealthy[droplet.ID] || !isRunning {
		return errors.New("unhealthy")
	}
	health.hasPassedProbe[droplet.ID] = true
	return nil
}

func (s *scenario) markUnhealthy(index int) {
	if owned := s.listOwnedDroplets(s.Account()); len(owned) > 0 {
		s.health.mu.Lock()
		defer s.health.mu.Unlock()
		s.health.isUnhealthy[owned[index%len(owned)].ID] = true
	}
}

// markHealthyBeforeUp makes every probe pass if goal is an Up, which would otherwise wait until its timeout.
func (s *scenario) markHealthyBeforeUp(goal Goal) {
	if _, isUp := goal.(Up); isUp {
		s.health.mu.Lock()
		defer s.health.mu.Unlock()
		clear(s.health.isUnhealthy)
	}
}

var (
	dropletDeletePattern = regexp.MustCompile(`^DELETE /v2/droplets/(\d+)`)
	shutdownPattern      = regexp.MustCompile(`^POST /v2/droplets/(\d+)/actions .*"shutdown"`)
	ipAssignPattern      = regexp.MustCompile(`^POST /v2/reserved_ips/(\S+)/actions .*"droplet_id":(\d+)`)
)

// checkReplaceWrite returns the violation of invariant 8 or 9 by a write of a replace, or "".
func (s *scenario) checkReplaceWrite(request string) (violation string) {
	health := &s.health
	health.mu.Lock()
	defer health.mu.Unlock()
	hasNoTargets := health.replace.Nodes == nil && !health.replace.Stale
	if hasNoTargets || health.replace.Unchecked {
		return ""
	}
	s.Edit(func(account *simulator.Account) {
		running := lists.Filter(s.listOwnedDroplets(account), func(droplet *simulator.Droplet) bool {
			return droplet.GoneAt.IsZero()
		})
		if strings.HasPrefix(request, "POST /v2/droplets ") && health.baselineDropletID == 0 && len(running) > 0 {
			health.baselineDropletID = account.Droplets[len(account.Droplets)-1].ID
			if health.probeFault == memberFails {
				health.isUnhealthy[running[len(running)-1].ID] = true
			}
		}
		violation = s.findHealthViolation(account, request)
	})
	return violation
}

func (s *scenario) findHealthViolation(account *simulator.Account, request string) string {
	if match := ipAssignPattern.FindStringSubmatch(request); match != nil && account.IP(match[1]) != nil {
		source := account.Droplet(account.IP(match[1]).DropletID)
		target := account.Droplet(parseIntOrZero(match[2]))
		isCutover := source != nil && target != nil && source.Name == target.Name && source.ID < target.ID
		if isCutover && s.findGroup(source).ReservedIP == EachIP {
			return s.findDisruptionViolation(account, source)
		}
		return ""
	}
	if s.health.replace.DeleteFirst {
		return ""
	}
	if match := shutdownPattern.FindStringSubmatch(request); match != nil {
		droplet := account.Droplet(parseIntOrZero(match[1]))
		isOldestAndActive := droplet != nil && s.hasNode(droplet.Name) &&
			droplet == account.FindDropletByName(droplet.Name) &&
			droplet.Status == "active"
		if isOldestAndActive && s.isReachable(account, droplet) {
			return s.findDisruptionViolation(account, droplet)
		}
	}
	if match := dropletDeletePattern.FindStringSubmatch(request); match != nil {
		return s.findDeleteViolation(account, account.Droplet(parseIntOrZero(match[1])))
	}
	return ""
}

// isReachable reports whether droplet has its node's own IP, or needs none.
func (s *scenario) isReachable(account *simulator.Account, droplet *simulator.Droplet) bool {
	return s.findGroup(droplet).ReservedIP != EachIP || account.FindIPByDroplet(droplet.ID) != nil
}

func (s *scenario) findGroup(droplet *simulator.Droplet) Group {
	return s.groups[slices.IndexFunc(s.groups, func(group Group) bool {
		return strings.HasPrefix(droplet.Name, "shop-"+group.Name)
	})]
}

func (s *scenario) findDeleteViolation(account *simulator.Account, droplet *simulator.Droplet) string {
	if droplet == nil || !droplet.GoneAt.IsZero() || s.isRemovedByGoal(s.command.goal, droplet.Name) {
		return ""
	}
	nodeDroplets := filterByName(s.listOwnedDroplets(account), droplet.Name)
	switch newest := nodeDroplets[len(nodeDroplets)-1]; {
	case droplet != nodeDroplets[0]: // a rollback deletes the replacement droplet
	case slices.Contains(s.command.uncheckedDeletes, droplet.ID):
	case parseUserData(droplet)["arrival"] == string(Replacing) && !s.health.hasPassedProbe[droplet.ID] &&
		!s.isInService(account, droplet):
		// The droplet is a replacement that never served, and its old droplet was deleted out of band.
	case droplet == newest || !s.health.hasPassedProbe[newest.ID]:
		return "invariant 9: no replacement droplet has passed its probe"
	case s.findGroup(droplet).ReservedIP != EachIP:
		return s.findDisruptionViolation(account, droplet)
	}
	return ""
}

func (s *scenario) findDisruptionViolation(account *simulator.Account, droplet *simulator.Droplet) string {
	group := s.findGroup(droplet)
	for _, name := range group.Nodes {
		peerDroplets := filterByName(s.listOwnedDroplets(account), name)
		isReady := slices.ContainsFunc(peerDroplets, func(other *simulator.Droplet) bool {
			return !s.health.isUnhealthy[other.ID] && s.isReachable(account, other)
		})
		if name != droplet.Name && len(peerDroplets) > 0 && !isReady && !s.health.isUnhealthy[droplet.ID] &&
			droplet.Status != "off" {
			return "invariant 8: " + name + " is not ready"
		}
	}
	return ""
}

// checkRolledBack asserts that each node in before, unless it was pruned, still has a droplet, and that its IP is
// still assigned.
func (s *scenario) checkRolledBack(before *simulator.Account) {
	account := s.Account()
	for _, old := range s.listOwnedDroplets(before) {
		if !old.GoneAt.IsZero() || s.health.replace.DeleteFirst || s.isRemovedByGoal(s.command.goal, old.Name) {
			continue
		}
		hasDroplet := len(filterByName(s.listOwnedDroplets(account), old.Name)) > 0
		s.assertEqual(old.Name+" has a droplet after a rollback", hasDroplet, true)
		if ip := before.FindIPByDroplet(old.ID); ip != nil && ip.Pending == nil {
			current := account.IP(ip.Address)
			s.assertEqual(ip.Address+" is assigned after a rollback", current == nil || current.DropletID != 0, true)
		}
	}
}
