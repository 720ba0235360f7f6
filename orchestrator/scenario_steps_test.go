package orchestrator

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"pgregory.net/rapid"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

// runStep draws a change to the spec or the account, then a goal, and then how the goal's run ends.
func (s *scenario) runStep() {
	t := s.generator
	group := &s.groups[rapid.IntRange(0, len(s.groups)-1).Draw(t, "group")]
	changes := []string{
		"", "", "", "count", "user_data", "user_data", "drift", "fail probe", "size", "power", "files", "files",
	}
	s.applyChange(group, rapid.SampledFrom(changes).Draw(t, "change"))

	if rapid.IntRange(0, 6).Draw(t, "import") == 1 {
		s.runImportStep(group)
	}
	applyPendingInterference := s.drawInterference()
	defer applyPendingInterference()

	goal := s.drawGoal(group)
	defer s.health.setReplace(Replace{Abort: true}, "")
	if replace := convertToReplace(goal); replace.Stale || replace.Nodes != nil {
		if rapid.Bool().Draw(t, "after an up") {
			s.runToCompletion(Up{})
		}
		s.health.setReplace(replace, rapid.SampledFrom(probeFaults).Draw(t, "probe fault"))
	}
	if restore, isRestore := goal.(RestoreSnapshot); isRestore {
		s.prepareRestore(restore)
	}
	runModes := []string{
		"complete", "killed", "killed and resumed", "killed and aborted", "concurrent", "with a failover",
		"killed and followed by another goal", "killed and followed by another goal", "saved", "saved", "saved",
	}
	switch rapid.SampledFrom(runModes).Draw(t, "run mode") {
	case "complete":
		s.runToCompletion(goal)
	case "killed":
		s.runAndKill(goal)
	case "killed and resumed":
		s.runAndKill(goal)
		s.runToCompletion(goal)
	case "killed and aborted":
		s.runAndKill(goal)
		s.health.setReplace(Replace{Abort: true}, "")
		if before := s.Account(); s.runToCompletion(Replace{Abort: true}) {
			s.checkRolledBack(before)
		}
	case "killed and followed by another goal":
		s.runAndKill(goal)
		s.runNextGoal(group)
	case "saved":
		s.runSavedPlan(goal, group)
	case "concurrent":
		s.runTwiceConcurrently(goal)
		s.runToCompletion(goal)
	case "with a failover":
		delay := time.Duration(rapid.IntRange(0, 150).Draw(t, "failover delay")) * time.Second
		s.runWithConcurrentFailover(goal, group, delay)
	}
}

// applyChange edits the spec of group, or changes the account as a user would between two commands.
func (s *scenario) applyChange(group *Group, change string) {
	t := s.generator
	switch change {
	case "count":
		group.Nodes = NodeNames("shop", group.Name, rapid.IntRange(1, 3).Draw(t, "count"))
	case "user_data":
		group.UserData = renderAllInputs(fmt.Sprint(rapid.IntRange(1, 3).Draw(t, "version")))
	case "files":
		group.Files = nil
		version := rapid.SampledFrom([]string{"", "1", "2", "3", versionFailingHook}).Draw(t, "files")
		if version != "" {
			withFiles(version)(group)
		}
	case "size":
		group.Size = rapid.SampledFrom([]string{"s-1vcpu-1gb", "s-1vcpu-2gb"}).Draw(t, "size")
		if len(group.Volumes) > 0 {
			withVolume(group.Volumes[0].Size + 1)(group)
		}
	case "drift":
		s.injectDrift()
	case "fail probe":
		s.markUnhealthy(rapid.IntRange(0, 5).Draw(t, "droplet"))
	case "power":
		s.togglePower(rapid.IntRange(0, 5).Draw(t, "droplet"))
	}
}

// togglePower powers on the droplet that an earlier call powered off, or else powers off the running droplet at index.
func (s *scenario) togglePower(index int) {
	s.Edit(func(account *simulator.Account) {
		if droplet := account.Droplet(s.poweredOffID); droplet != nil && droplet.Status == "off" {
			droplet.Status = "active"
			return
		}
		running := lists.Filter(s.listOwnedDroplets(account), func(droplet *simulator.Droplet) bool {
			return droplet.Status == "active"
		})
		if len(running) > 0 {
			droplet := running[index%len(running)]
			droplet.Status = "off"
			s.poweredOffID = droplet.ID
		}
	})
}

func (s *scenario) drawGoal(group *Group) Goal {
	const timeout = 20 * time.Minute
	name := rapid.SampledFrom(group.Nodes).Draw(s.generator, "node")
	volumePolicies := []Fate{DeleteVolumes, KeepVolumes, KeepVolumes, 0}
	volumePolicy := rapid.SampledFrom(volumePolicies).Draw(s.generator, "volume policy")
	return rapid.SampledFrom(append([]Goal{
		Up{}, Replace{Nodes: []string{name}, Timeout: timeout}, Up{}, Replace{Nodes: group.Nodes, Timeout: timeout},
		Up{}, Replace{Stale: true, Timeout: timeout}, Up{Prune: true, Volumes: volumePolicy}, Resize{Stale: true},
		Up{Prune: true, DeleteFirst: true, Volumes: volumePolicy}, Reserve{},
		Replace{Stale: true, DeleteFirst: true, Timeout: timeout}, Replace{Abort: true}, Failover{Node: name},
		Down{KeepIPs: true, Volumes: volumePolicy}, Down{Volumes: volumePolicy},
		Replace{Nodes: group.Nodes, Unchecked: true}, Replace{Abort: true, Unchecked: true},
		Failover{Node: name, Unchecked: true}, Up{Rollout: true, Timeout: timeout},
		Up{Rollout: true, Prune: true, Volumes: volumePolicy, Timeout: timeout},
		Up{Rollout: true, Prune: true, DeleteFirst: true, Volumes: volumePolicy, Timeout: timeout},
	}, s.listSnapshotGoals(group, name)...)).Draw(s.generator, "goal")
}

func (s *scenario) runAndKill(goal Goal) {
	s.relaxExpectations(goal)
	s.markHealthyBeforeUp(goal)
	s.startCommand(goal)
	hasFiles := slices.ContainsFunc(s.groups, func(group Group) bool { return group.HasFiles() })
	if hasFiles && rapid.Bool().Draw(s.generator, "killed in a file operation") {
		s.killAtFileEvent(s.buildSpec(), goal, rapid.IntRange(1, 16).Draw(s.generator, "file event"))
		return
	}
	s.killAtRandomWrite(goal)
}

func (s *scenario) killAtRandomWrite(goal Goal) {
	writeNumber := rapid.IntRange(1, 24).Draw(s.generator, "write")
	s.stopAtWrite(s.buildSpec(), goal, writeNumber, stopMode(rapid.IntRange(0, 2).Draw(s.generator, "stop mode")))
}

// runNextGoal follows a kill with a change and a goal that are drawn independently of the killed goal.
func (s *scenario) runNextGoal(group *Group) {
	changes := []string{"", "user_data", "power", "count", "size", "files"}
	s.applyChange(group, rapid.SampledFrom(changes).Draw(s.generator, "next change"))
	goal := s.drawGoal(group)
	s.health.setReplace(convertToReplace(goal), rapid.SampledFrom(probeFaults).Draw(s.generator, "next probe fault"))
	s.runToCompletion(goal)
}

func (s *scenario) runTwiceConcurrently(goal Goal) {
	s.relaxExpectations(goal)
	s.markHealthyBeforeUp(goal)
	s.startCommand(goal)
	var runs sync.WaitGroup
	for range 2 {
		runs.Go(func() { _, _ = s.runGoal(s.buildSpec(), goal) }) // the caller asserts on the account
	}
	runs.Wait()
}

// injectDrift runs Up, and then deletes a droplet, or unassigns or releases its IP, out of band.
func (s *scenario) injectDrift() {
	if !s.runToCompletion(Up{Prune: true, Volumes: KeepVolumes}) {
		return
	}
	index := rapid.IntRange(0, 5).Draw(s.generator, "droplet")
	drift := rapid.SampledFrom([]string{"delete", "unassign", "release"}).Draw(s.generator, "drift")
	s.Edit(func(account *simulator.Account) {
		target := s.listOwnedDroplets(account)[index%len(s.listOwnedDroplets(account))]
		switch ip := account.FindIPByDroplet(target.ID); {
		case drift == "unassign" && ip != nil:
			ip.DropletID = 0
		case drift == "release" && ip != nil:
			account.RemoveIP(ip.Address)
			for name := range s.nodeIPs {
				if s.nodeIPs[name] == ip.Address {
					s.markIPPossiblyReleased(name)
				}
			}
		case drift == "delete":
			account.RemoveDroplet(target.ID)
		}
	})
	time.Sleep(time.Minute)
}

// runWithConcurrentFailover runs goal, and moves the IP of group after delay, as an operator or keepalived would.
func (s *scenario) runWithConcurrentFailover(goal Goal, group *Group, delay time.Duration) {
	s.relaxExpectations(goal)
	s.markHealthyBeforeUp(goal)
	s.startCommand(goal)
	var failover sync.WaitGroup
	failover.Go(func() {
		time.Sleep(delay)
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
		defer cancel()
		// a rejection is valid
		_, _ = runWithApprovedPlan(ctx, s.newOrchestrator(s), s.buildSpec(), Failover{Node: group.Name})
	})
	result, err := s.runGoal(s.buildSpec(), goal)
	failover.Wait()
	time.Sleep(time.Minute)
	if _, isReplace := goal.(Replace); isReplace && err == nil && result.Changed {
		account := s.Account()
		for _, node := range lists.Filter(result.Nodes, func(node NodeStatus) bool {
			return node.SharesIP && node.HoldsIP
		}) {
			s.assertEqual("the shared IP is assigned", account.IP(node.IP.String()).DropletID != 0, true)
		}
	}
	s.runToCompletion(goal)
}
