package orchestrator

import (
	"slices"
	"sync/atomic"

	"pgregory.net/rapid"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

// An interference is an out-of-band change at any request of a scenario: a user deletes the account's unused tags, or
// clones a droplet.
type interference struct {
	remainingRequestCount atomic.Int32
	pendingChange         atomic.Pointer[func()]
	cloneCount            atomic.Int32
	hasDeletedTags        atomic.Bool
	isAbsent              bool // in the current step
}

func (i *interference) countRequest() {
	remainingCount := i.remainingRequestCount.Add(-1)
	if remainingCount == 0 {
		i.applyPendingChange()
	}
}

func (i *interference) applyPendingChange() {
	change := i.pendingChange.Swap(nil)
	if change != nil {
		(*change)()
	}
}

// isDone reports whether the current step has no pending out-of-band change.
func (i *interference) isDone() bool { return i.pendingChange.Load() == nil }

// drawInterference schedules an out-of-band change before a random request of the current step. If the step sends fewer
// requests, applyPending applies the change.
func (s *scenario) drawInterference() (applyPending func()) {
	changes := []string{"", "", "delete unused tags", "delete unused tags", "clone", "clone with the same name"}
	change := rapid.SampledFrom(changes).Draw(s.generator, "interference")
	s.interference.isAbsent = change == ""
	if change == "" {
		return func() {}
	}
	sourceIndex := rapid.IntRange(0, 5).Draw(s.generator, "source droplet")
	s.interference.remainingRequestCount.Store(rapid.Int32Range(1, 120).Draw(s.generator, "request"))
	s.interference.pendingChange.Store(new(func() { s.applyInterference(change, sourceIndex) }))
	return s.interference.applyPendingChange
}

func (s *scenario) applyInterference(change string, sourceIndex int) {
	s.Edit(func(account *simulator.Account) {
		if change == "delete unused tags" {
			account.RemoveUnusedTags()
			s.interference.hasDeletedTags.Store(true)
			return
		}
		// A droplet that has never run cannot be cloned.
		running := lists.Filter(s.listOwnedDroplets(account), func(droplet *simulator.Droplet) bool {
			return droplet.Status == "active"
		})
		if len(running) == 0 {
			return
		}
		source := running[sourceIndex%len(running)]
		name := "clone"
		if change == "clone with the same name" {
			name = source.Name
		}
		account.AddDroplet(name, source.Tags...).UserData = cloneUserData
		s.interference.cloneCount.Add(1)
	})
}

const cloneUserData = "a clone"

func isClone(droplet *simulator.Droplet) bool { return droplet.UserData == cloneUserData }

func (s *scenario) checkClones(account *simulator.Account) {
	clones := lists.Filter(account.Droplets, isClone)
	s.assertEqual("invariant 4: clone count", len(clones), s.interference.cloneCount.Load())
	for _, droplet := range clones {
		s.assertEqual("invariant 4: a clone is unchanged",
			droplet.GoneAt.IsZero() && account.FindIPByDroplet(droplet.ID) == nil, true)
	}
}

// renameClones applies the remediation that the validation error suggests.
func (s *scenario) renameClones() {
	s.Edit(func(account *simulator.Account) {
		for _, droplet := range lists.Filter(account.Droplets, isClone) {
			droplet.Name = "clone"
		}
	})
}

func (s *scenario) removeClones() (hadClones bool) {
	s.Edit(func(account *simulator.Account) { account.Droplets = slices.DeleteFunc(account.Droplets, isClone) })
	return s.interference.cloneCount.Swap(0) > 0
}
