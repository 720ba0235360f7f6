package orchestrator

import (
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/flotilla/flotilla/diag"
)

// runSavedPlan saves the plan of goal, and applies it after drawing what happens in between.
func (s *scenario) runSavedPlan(goal Goal, group *Group) {
	t := s.generator
	isSettled := rapid.IntRange(0, 3).Draw(t, "settled") > 0
	if isSettled {
		time.Sleep(5 * time.Minute) // the writes of a killed run take effect
	}
	s.markHealthyBeforeUp(goal)
	saved, err := s.savePlan(s.buildSpec(), goal)
	if err != nil {
		return
	}
	replace, probeFault := s.health.getReplace()
	savedGroups := slices.Clone(s.groups)
	events := []string{"", "", "edit", "another run", "another run of an edited spec", "killed run", "drift", "power"}
	event := rapid.SampledFrom(events).Draw(t, "before apply")
	switch event {
	case "edit":
		s.checkEditIsRejected(saved)
	case "another run":
		s.runNextGoal(group)
	case "another run of an edited spec":
		s.applyChange(group, rapid.SampledFrom([]string{"count", "user_data"}).Draw(t, "edit"))
		s.health.setReplace(Replace{Abort: true}, "")
		s.runToCompletion(Up{})
	case "killed run":
		other := s.drawGoal(group)
		s.health.setReplace(convertToReplace(other), "")
		s.runAndKill(other)
	case "drift", "power":
		s.health.setReplace(Replace{Abort: true}, "")
		s.applyChange(group, event)
	}
	for i := range s.groups {
		// The volumes may have grown, and cannot shrink again.
		savedGroups[i].Volumes = s.groups[i].Volumes
	}
	copy(s.groups, savedGroups)
	s.health.setReplace(replace, probeFault)
	hasNoOtherWrite := event == "" || event == "edit"
	isUndisturbed := isSettled && hasNoOtherWrite && s.interference.isAbsent
	s.applySavedPlan(saved, isUndisturbed)
}

func (s *scenario) checkEditIsRejected(saved *SavedPlan) {
	edited := s.buildSpec()
	edited.Groups[0].UserData = renderAllInputs("edited")
	writeCount := s.Stats().Writes
	if _, err := s.runGoal(edited, saved); !diag.HasCode(err, diag.APIError) {
		s.assertErrorCode(err, diag.PlanInputsChanged, "the user_data of group a")
	}
	s.assertEqual("writes after an edit", s.Stats().Writes, writeCount)
}

// applySavedPlan may kill a first run. If isUndisturbed, nothing else has changed the account, so the plan must hold.
func (s *scenario) applySavedPlan(saved *SavedPlan, isUndisturbed bool) {
	s.savedPlan = saved
	s.mustHonorSavedPlan = isUndisturbed
	defer func() {
		s.savedPlan = nil
		s.mustHonorSavedPlan = false
	}()
	if rapid.Bool().Draw(s.generator, "apply is killed") {
		s.runAndKill(saved.Goal)
	}
	if !s.runToCompletion(saved.Goal) || !isUndisturbed {
		return
	}
	before := s.Account()
	s.assertEqual("a finished plan is applied again", s.runToCompletion(saved.Goal), true)
	s.assertEqual("resources created by a finished plan", countCreatedResources(s.Account()),
		countCreatedResources(before))
}

func (s *scenario) skipsOnlyCopy() bool {
	return s.savedPlan != nil && len(s.savedPlan.approval.OnlyCopyNodes) > 0 && convertToReplace(s.savedPlan.Goal).Stale
}
