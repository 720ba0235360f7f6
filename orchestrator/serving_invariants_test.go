package orchestrator

import (
	"fmt"
	"regexp"
	"slices"
	"sync"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

// commandState holds the state of the running command that invariants 11 and 12 need. It is read from the simulated
// account and the requests, never from the orchestrator.
type commandState struct {
	mu             sync.Mutex
	goal           Goal
	servingAtStart map[int]bool    // by droplet ID
	touchedNodes   map[string]bool // by name
	// restoredNodes have a droplet of an unfinished restore.
	restoredNodes map[string]bool
	// uncheckedDeletes are the droplets that an unchecked replace has started to delete, which any run may finish.
	uncheckedDeletes []int
}

var (
	dropletWritePattern  = regexp.MustCompile(`^(?:POST|DELETE) /v2/droplets/(\d+)|/actions .*"droplet_id":(\d+)`)
	dropletCreatePattern = regexp.MustCompile(`^POST /v2/droplets \{"name":"([^"]+)"`)
)

// startCommand is called before each run of goal.
func (s *scenario) startCommand(goal Goal) {
	account := s.Account()
	s.command.mu.Lock()
	defer s.command.mu.Unlock()
	previousRestore, _ := s.command.goal.(RestoreSnapshot)
	if previous, _ := s.command.goal.(Replace); previous.Unchecked || previousRestore.Unchecked {
		for _, droplet := range s.listOwnedDroplets(account) {
			if slices.Contains(droplet.Tags, deletingTag) {
				s.command.uncheckedDeletes = append(s.command.uncheckedDeletes, droplet.ID)
			}
		}
	}
	s.command.goal = goal
	s.command.touchedNodes = map[string]bool{}
	s.command.servingAtStart = map[int]bool{}
	s.command.restoredNodes = map[string]bool{}
	for _, droplet := range s.listOwnedDroplets(account) {
		s.command.restoredNodes[droplet.Name] = isRestoring(droplet.Tags)
		s.command.servingAtStart[droplet.ID] = s.isServing(account, droplet)
	}
}

// listNodeDroplets returns the node's droplets that have no pending delete, oldest first.
func (s *scenario) listNodeDroplets(account *simulator.Account, name string) []*simulator.Droplet {
	return lists.Filter(s.listOwnedDroplets(account), func(droplet *simulator.Droplet) bool {
		return droplet.Name == name && droplet.GoneAt.IsZero()
	})
}

// isInService reports whether droplet is running with its node's own IP and its volumes.
func (s *scenario) isInService(account *simulator.Account, droplet *simulator.Droplet) bool {
	group := s.findGroup(droplet)
	ip := account.FindIPByDroplet(droplet.ID)
	isIPAssigned := ip != nil && ip.Pending == nil
	hasIP := group.ReservedIP != EachIP || isIPAssigned
	return droplet.Status == "active" && droplet.GoneAt.IsZero() && hasIP &&
		len(account.ListVolumesByDroplet(droplet.ID)) == len(group.Volumes)
}

// isServing reports whether droplet is the oldest droplet of its node that is in service.
func (s *scenario) isServing(account *simulator.Account, droplet *simulator.Droplet) bool {
	droplets := s.listNodeDroplets(account, droplet.Name)
	index := slices.IndexFunc(droplets, func(other *simulator.Droplet) bool { return s.isInService(account, other) })
	return index >= 0 && droplets[index] == droplet
}

// isRemovedByGoal reports whether goal removes node name.
func (s *scenario) isRemovedByGoal(goal Goal, name string) bool {
	_, isDown := goal.(Down)
	up, _ := goal.(Up)
	isPruned := up.Prune && !s.hasNode(name)
	return isDown || isPruned
}

func (s *scenario) hasNode(name string) bool {
	return slices.ContainsFunc(s.groups, func(group Group) bool { return slices.Contains(group.Nodes, name) })
}

// checkWrite records the node that request modifies, and returns a violation of invariant 11, or "".
func (s *scenario) checkWrite(request string) (violation string) {
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	s.command.mu.Lock()
	defer s.command.mu.Unlock()
	if match := dropletCreatePattern.FindStringSubmatch(request); match != nil {
		s.command.touchedNodes[match[1]] = true
	}
	match := dropletWritePattern.FindStringSubmatch(request)
	if match == nil {
		return ""
	}
	s.Edit(func(account *simulator.Account) {
		droplet := account.Droplet(parseIntOrZero(match[1] + match[2]))
		if droplet == nil || !droplet.GoneAt.IsZero() {
			return
		}
		s.command.touchedNodes[droplet.Name] = true
		if dropletDeletePattern.MatchString(request) {
			violation = s.checkDelete(account, droplet)
		}
	})
	return violation
}

func (s *scenario) checkDelete(account *simulator.Account, droplet *simulator.Droplet) (violation string) {
	replace := convertToReplace(s.command.goal)
	restore, _ := s.command.goal.(RestoreSnapshot)
	isUnchecked := restore.Unchecked || replace.Unchecked
	if isUnchecked || replace.DeleteFirst || s.isRemovedByGoal(s.command.goal, droplet.Name) {
		return ""
	}
	if slices.Contains(s.command.uncheckedDeletes, droplet.ID) {
		return ""
	}
	if !s.command.servingAtStart[droplet.ID] && !s.isServing(account, droplet) {
		return ""
	}
	isReadyAlternative := func(other *simulator.Droplet) bool {
		return other != droplet && s.isInService(account, other) && s.health.hasPassedProbe[other.ID]
	}
	if slices.ContainsFunc(s.listNodeDroplets(account, droplet.Name), isReadyAlternative) {
		return ""
	}
	return "invariant 11: the serving droplet is deleted while no other droplet of its node is ready"
}

// checkUsedAddress returns a violation if a replace or an abort deletes a droplet whose address a serving droplet uses.
func (s *scenario) checkUsedAddress(request string) (violation string) {
	s.command.mu.Lock()
	defer s.command.mu.Unlock()
	replace, isReplace := s.command.goal.(Replace)
	match := dropletDeletePattern.FindStringSubmatch(request)
	if match == nil || !isReplace || replace.Unchecked || replace.DeleteFirst {
		return ""
	}
	account := s.Account()
	deleted := account.Droplet(parseIntOrZero(match[1]))
	if deleted == nil || slices.Contains(s.command.uncheckedDeletes, deleted.ID) {
		return ""
	}
	for _, droplet := range s.listOwnedDroplets(account) {
		hasFiles := s.hasNode(droplet.Name) && s.findGroup(droplet).Files != nil
		if hasFiles && s.isServing(account, droplet) && s.usesAddress(droplet, deleted) {
			return droplet.Name + " still uses the address of the deleted droplet"
		}
	}
	return ""
}

// checkTouchedNodes checks invariant 12 after goal has succeeded. An Up counts as modifying every node.
func (s *scenario) checkTouchedNodes(account *simulator.Account, goal Goal, result *Result) {
	s.command.mu.Lock()
	defer s.command.mu.Unlock()
	_, isUp := goal.(Up)
	for _, node := range result.Nodes {
		isReconciled := isUp && !node.Departed
		isTouched := s.command.touchedNodes[node.Name] || isReconciled
		droplets := s.listNodeDroplets(account, node.Name)
		replace, _ := goal.(Replace)
		isRemovedByAbort := replace.Abort && len(droplets) == 0 && s.command.restoredNodes[node.Name]
		if !isTouched || s.isRemovedByGoal(goal, node.Name) || isRemovedByAbort {
			continue
		}
		isInService := slices.ContainsFunc(droplets, func(droplet *simulator.Droplet) bool {
			return s.isInService(account, droplet)
		})
		s.assertEqual(fmt.Sprintf("invariant 12: %s is in service after %s", node.Name, getGoalName(goal)), isInService,
			true)
	}
}
