package orchestrator

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/simulator"
)

// runImportStep imports a droplet for each node of group that has no resources. A run may be killed.
// The droplets then stay in the cluster, or are given back and deleted.
func (s *scenario) runImportStep(group *Group) {
	t := s.generator
	time.Sleep(5 * time.Minute) // the writes of a killed run take effect
	s.interference.applyPendingChange()
	status, err := s.runGoal(s.buildSpec(), Status{})
	if err != nil {
		return
	}
	goal, undo := s.addDropletsToImport(group, status.Report)
	if len(goal.Droplets) == 0 {
		return
	}
	s.assertNoViolations()
	before := s.describeImportedResources(goal)
	s.startCommand(goal)
	if rapid.Bool().Draw(t, "the import is killed") {
		s.killAtRandomWrite(goal)
	}
	isKept := rapid.IntRange(0, 2).Draw(t, "the import is undone") > 0
	if isKept || rapid.Bool().Draw(t, "the import is finished first") {
		isKept = s.retryGoal(goal) && isKept
	}
	if isKept {
		s.checkImported(goal)
		return
	}
	if rapid.Bool().Draw(t, "the undo is killed") {
		s.killAtRandomWrite(undo)
	}
	s.retryGoal(undo)
	s.assertEqual("invariant 4: resources after an undo", s.describeImportedResources(goal), before)
	s.removeImportedResources(goal)
}

// retryGoal reports false if goal is rejected for an earlier step's unfinished run.
func (s *scenario) retryGoal(goal Goal) bool {
	for attempt := 0; ; attempt++ {
		switch _, err := s.runGoal(s.buildSpec(), goal); {
		case err == nil:
			return true
		case diag.HasCode(err, diag.RestoreUnfinished, diag.TeardownUnfinished):
			return false
		case attempt == 4:
			s.t.Fatalf("%s failed on all 5 attempts: %v", getGoalName(goal), err)
		}
	}
}

// addDropletsToImport names each droplet like its node, by which the scenario recognizes it.
func (s *scenario) addDropletsToImport(group *Group, status Report) (goal Import, undo UndoImport) {
	s.Edit(func(account *simulator.Account) {
		needsIP := group.ReservedIP != NoIP
		for _, node := range status.Nodes {
			isEmpty := node.Droplet.ID == 0 && len(node.Volumes) == 0 && !node.Departed
			hasIP := node.IP.IsValid() && !node.Placeholder
			if node.Group != group.Name || !isEmpty || account.FindDropletByName(node.Name) != nil {
				continue
			}
			droplet := account.AddDroplet(node.Name)
			droplet.Region = group.Region
			droplet.Size = group.Size
			if needsIP && !hasIP {
				account.AddIP(group.Region).DropletID = droplet.ID
				needsIP = group.ReservedIP == EachIP
			}
			for _, block := range group.Volumes {
				account.AddVolume(fmt.Sprint(node.Name, "-data-", droplet.ID), droplet).Size = block.Size
			}
			goal.Droplets = append(goal.Droplets, DropletImport{Node: node.Name, Droplet: fmt.Sprint(droplet.ID)})
			undo.Nodes = append(undo.Nodes, node.Name)
		}
	})
	return goal, undo
}

func (s *scenario) describeImportedResources(goal Import) string {
	account := s.Account()
	var description []byte
	for _, pair := range goal.Droplets {
		id := parseIntOrZero(pair.Droplet)
		encoded, err := json.Marshal([]any{
			account.Droplet(id), account.FindIPByDroplet(id), account.ListVolumesByDroplet(id),
		})
		s.assertEqual("the error of Marshal", err, nil)
		description = append(description, encoded...)
	}
	return strings.ReplaceAll(string(description), "null", "[]")
}

func (s *scenario) removeImportedResources(goal Import) {
	s.Edit(func(account *simulator.Account) {
		for _, pair := range goal.Droplets {
			id := parseIntOrZero(pair.Droplet)
			account.IPs = slices.DeleteFunc(account.IPs, func(ip *simulator.IP) bool { return ip.DropletID == id })
			account.Volumes = slices.DeleteFunc(account.Volumes, func(v *simulator.Volume) bool {
				return v.DropletID == id
			})
			account.RemoveDroplet(id)
		}
	})
}

// checkImported asserts that each droplet of goal is its node's, and has not been disrupted.
func (s *scenario) checkImported(goal Import) {
	time.Sleep(time.Minute)
	account := s.Account()
	status, err := s.runGoal(s.buildSpec(), Status{})
	for _, pair := range goal.Droplets {
		id := parseIntOrZero(pair.Droplet)
		isOnDroplet := func(action *simulator.Action) bool { return action.DropletID == id }
		s.assertEqual("an action on an imported droplet", slices.ContainsFunc(account.Actions, isOnDroplet), false)
		s.assertEqual(pair.Node+" has a firewall", hasFirewall(account, account.Droplet(id)), true)
		if err == nil {
			index := slices.IndexFunc(status.Nodes, func(node NodeStatus) bool { return node.Name == pair.Node })
			node := status.Nodes[index]
			s.assertEqual("the droplet, the volumes and the drift of "+pair.Node,
				[]int{node.Droplet.ID, len(node.Volumes), len(node.Stale)},
				[]int{id, len(account.ListVolumesByDroplet(id)), 0})
		}
	}
}

// findImportViolation returns a violation if request creates an initial member beside an imported droplet, or "".
func (s *scenario) findImportViolation(request string) (violation string) {
	match := dropletCreatePattern.FindStringSubmatch(request)
	if match == nil || !strings.Contains(request, ":founding:") {
		return ""
	}
	s.Edit(func(account *simulator.Account) {
		for _, droplet := range s.listOwnedDroplets(account) {
			isPeer := s.findGroup(droplet).Name == s.findGroup(&simulator.Droplet{Name: match[1]}).Name
			if isPeer && droplet.UserData == "" && droplet.GoneAt.IsZero() {
				violation = "a droplet bootstraps beside imported droplet " + droplet.Name
			}
		}
	})
	return violation
}
