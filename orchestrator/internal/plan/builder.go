package plan

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// A Builder collects the steps of a plan from its sequences.
type Builder struct {
	steps       []Step
	stepChanges [][]*api.Change // by the index of the step
	changes     []*api.Change
	hasChange   map[*api.Change]bool
	idCounts    map[StepID]int
}

// NewBuilder returns a builder with no steps.
func NewBuilder() *Builder {
	return &Builder{hasChange: map[*api.Change]bool{}, idCounts: map[StepID]int{}}
}

// A Sequence adds steps in order. Parallel steps are branches of it, until it joins them.
type Sequence struct {
	builder  *Builder
	node     string
	phase    Phase
	deadline Deadline
	// tail has the steps that the next step depends on.
	tail     []StepID
	branches []*Sequence
}

// NewSequence returns a sequence for node, or for the whole cluster if node is "". It starts after dependencies.
func (b *Builder) NewSequence(node string, dependencies ...StepID) *Sequence {
	s := &Sequence{builder: b, node: node}
	s.After(dependencies...)
	return s
}

// Add adds action after all earlier steps and branches of s. changes describe it, and may be shared or nil.
func (s *Sequence) Add(action Action, changes ...*api.Change) StepID {
	s.Join()
	id := s.builder.addStep(Step{
		Node: s.node, Action: action, DependsOn: s.tail, Phase: s.phase, Deadline: s.deadline,
	}, changes)
	s.tail = []StepID{id}
	return id
}

// AddParallel adds action as a new branch of s.
func (s *Sequence) AddParallel(action Action, changes ...*api.Change) {
	s.Fork(s.node).Add(action, changes...)
}

// Fork returns a branch for node, which runs in parallel with the other branches since the last [Sequence.Join].
func (s *Sequence) Fork(node string) *Sequence {
	s.collapseTail()
	branch := &Sequence{builder: s.builder, node: node, phase: s.phase, deadline: s.deadline, tail: s.tail}
	s.branches = append(s.branches, branch)
	return branch
}

// Join makes the following steps wait for all branches of s.
func (s *Sequence) Join() {
	var ends []StepID
	for _, branch := range s.branches {
		branch.Join()
		if !slices.Equal(branch.tail, s.tail) {
			ends = append(ends, branch.tail...)
		}
	}
	s.branches = nil
	if len(ends) > 0 {
		s.tail = ends
	}
}

// After joins s, and makes the following steps also wait for dependencies. It ignores an empty ID.
func (s *Sequence) After(dependencies ...StepID) {
	s.Join()
	s.tail = lists.SortedUnique(lists.Without(slices.Concat(s.tail, dependencies), ""))
}

// Position joins s, and returns a step that ends when all of its steps have. That is "" if it has none.
func (s *Sequence) Position() StepID {
	s.Join()
	s.collapseTail()
	return cmp.Or(s.tail...)
}

// collapseTail replaces several dependencies with one barrier, so that n steps after m need n + m edges.
func (s *Sequence) collapseTail() {
	if len(s.tail) < 2 {
		return
	}
	names := lists.Map(s.tail, func(id StepID) string { return string(id) })
	barrier := Barrier{Label: store.ComputeDigest(10, names...)}
	id := barrier.Info().ID()
	if s.builder.idCounts[id] == 0 {
		s.builder.addStep(Step{Action: barrier, DependsOn: s.tail}, nil)
	}
	s.tail = []StepID{id}
}

// SetPhase applies to the steps that are added to s from now on.
func (s *Sequence) SetPhase(phase Phase, deadline Deadline) {
	s.phase = phase
	s.deadline = deadline
}

// Show lists changes that have no step of their own in this plan. It ignores nil.
func (s *Sequence) Show(changes ...*api.Change) { s.builder.addChanges(changes) }

func (b *Builder) addStep(step Step, changes []*api.Change) StepID {
	info := step.Action.Info()
	step.ID = info.ID()
	step.Effect = info.Effect
	// IDs with a node's name can repeat if a user has given two droplets the same name.
	b.idCounts[step.ID]++
	if count := b.idCounts[step.ID]; count > 1 {
		step.ID += StepID("#" + strconv.Itoa(count))
	}
	b.steps = append(b.steps, step)
	b.stepChanges = append(b.stepChanges, lists.Without(changes, nil))
	b.addChanges(changes)
	return step.ID
}

func (b *Builder) addChanges(changes []*api.Change) {
	for _, change := range changes {
		if change != nil && !b.hasChange[change] {
			b.hasChange[change] = true
			b.changes = append(b.changes, change)
		}
	}
}

// HasChanges reports whether any change has been added.
func (b *Builder) HasChanges() bool { return len(b.changes) > 0 }

// HasDestructiveStep reports whether any step so far has [EffectDestroy].
func (b *Builder) HasDestructiveStep() bool {
	return slices.ContainsFunc(b.steps, func(step Step) bool { return step.Effect == EffectDestroy })
}

// Build returns a plan that ends with the steps of main, and then runs afterUnlock in order.
// A plan with no changes writes nothing, not even flotilla's own records.
func (b *Builder) Build(main *Sequence, afterUnlock []Action) *Plan {
	main.Add(Barrier{Label: "writes_finished"})
	lockedCount := len(b.steps)
	unlocked := b.NewSequence("")
	for _, action := range afterUnlock {
		unlocked.Add(action)
	}

	p := &Plan{FormatVersion: FormatVersion}
	changeIndexes := map[*api.Change]int{}
	nodeChanges := lists.Filter(b.changes, func(change *api.Change) bool { return change.Node != "" })
	clusterChanges := lists.Filter(b.changes, func(change *api.Change) bool { return change.Node == "" })
	for index, change := range slices.Concat(nodeChanges, clusterChanges) {
		changeIndexes[change] = index
		p.Changes = append(p.Changes, *change)
	}
	for i, changes := range b.stepChanges {
		for _, change := range changes {
			b.steps[i].ChangeIndexes = append(b.steps[i].ChangeIndexes, changeIndexes[change])
		}
	}
	p.Steps = slices.Clone(b.steps[:lockedCount])
	p.StepsAfterUnlock = slices.Clone(b.steps[lockedCount:])
	if len(p.Changes) == 0 {
		p.Steps = removeWrites(p.Steps)
		p.StepsAfterUnlock = removeWrites(p.StepsAfterUnlock)
	}
	return p
}

// removeWrites returns the steps that do not write. Each inherits the dependencies of a removed dependency.
func removeWrites(steps []Step) []Step {
	var kept []Step
	inherited := map[StepID][]StepID{}
	for _, step := range steps {
		var dependencies []StepID
		for _, id := range step.DependsOn {
			if replacements, isRemoved := inherited[id]; isRemoved {
				dependencies = append(dependencies, replacements...)
			} else {
				dependencies = append(dependencies, id)
			}
		}
		step.DependsOn = lists.SortedUnique(dependencies)
		if step.Effect.IsWrite() {
			inherited[step.ID] = step.DependsOn
		} else {
			kept = append(kept, step)
		}
	}
	return kept
}
