package orchestrator

import (
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

var snapshotNames = []string{"first", "first", "second"}

// listSnapshotGoals returns the goals that [scenario.drawGoal] adds if any group has volumes.
func (s *scenario) listSnapshotGoals(group *Group, node string) []Goal {
	if !slices.ContainsFunc(s.groups, func(group Group) bool { return len(group.Volumes) > 0 }) {
		return nil
	}
	name := rapid.SampledFrom(snapshotNames).Draw(s.generator, "snapshot")
	restore := RestoreSnapshot{Name: name}
	return []Goal{
		restore, restore, restore, restore, RestoreSnapshot{Name: name, Nodes: []string{group.Name}},
		RestoreSnapshot{Name: name, Nodes: []string{node}}, RestoreSnapshot{Name: name, Unchecked: true},
		CreateSnapshot{Name: name}, DeleteSnapshot{Name: name},
	}
}

// prepareRestore creates the snapshot of goal, may delete the cluster, and may make the new droplets fail.
func (s *scenario) prepareRestore(goal RestoreSnapshot) {
	s.runToCompletion(Up{})
	s.runToCompletion(CreateSnapshot{Name: goal.Name})
	switch rapid.SampledFrom([]string{"", "", "down", "failure"}).Draw(s.generator, "before the restore") {
	case "down":
		s.runToCompletion(Down{Volumes: DeleteVolumes})
	case "failure":
		s.health.setReplace(Replace{}, replacementsFail)
		s.health.mu.Lock()
		defer s.health.mu.Unlock()
		s.health.baselineDropletID = slices.Max(append(s.listDropletIDs(), 0))
	}
}

// checkSnapshotWrite returns a violation of invariant 15 or 16, or "".
func (s *scenario) checkSnapshotWrite(request string) (violation string) {
	s.command.mu.Lock()
	goal := s.command.goal
	s.command.mu.Unlock()
	if _, isDeletion := goal.(DeleteSnapshot); !isDeletion &&
		strings.HasPrefix(request, "DELETE /v2/volumes/snapshots/") {
		return "invariant 16: a snapshot is deleted by " + getGoalName(goal)
	}
	return s.findRestoreOverlap(request)
}

// checkRestored asserts that goal has left no restore unfinished, and that each of its nodes runs on the snapshot.
func (s *scenario) checkRestored(account *simulator.Account, goal RestoreSnapshot, result *Result) {
	for _, volume := range account.Volumes {
		s.assertEqual("invariant 15: "+volume.Name+" is uncommitted", isRestoring(volume.Tags), false)
	}
	index := slices.IndexFunc(result.Bill.Snapshots, func(snapshot VolumeSnapshot) bool {
		return snapshot.Name == goal.Name
	})
	for _, node := range result.Nodes {
		isNamed := goal.Nodes == nil || slices.Contains(goal.Nodes, node.Name) ||
			slices.Contains(goal.Nodes, node.Group)
		if isNamed && slices.Contains(result.Bill.Snapshots[index].Nodes, node.Name) {
			volumes := account.ListVolumesByDroplet(node.Droplet.ID)
			isRestored := len(volumes) == 1 && volumes[0].SnapshotID != ""
			s.assertEqual("invariant 15: "+node.Name+" runs on a restored volume", isRestored, true)
		}
	}
}

func (s *scenario) deleteSnapshots() {
	time.Sleep(time.Minute)
	for _, name := range lists.SortedUnique(snapshotNames) {
		s.runToCompletion(DeleteSnapshot{Name: name})
	}
}
