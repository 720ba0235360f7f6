package planner

import (
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// TestEveryNodeStateConvergesOrNamesWorkingCommand plans each goal from every state of one node.
func TestEveryNodeStateConvergesOrNamesWorkingCommand(t *testing.T) {
	if testing.Short() {
		t.Skip("too slow for -short")
	}
	previousGCPercent := debug.SetGCPercent(800) // the plans are short-lived, and the heap is small
	t.Cleanup(func() { debug.SetGCPercent(previousGCPercent) })
	modes := map[string]api.IPMode{"own IP": api.EachIP, "shared IP": api.SharedIP, "no IP": api.NoIP}
	for modeName, mode := range modes {
		for _, nodes := range [][]string{{modelNode}, {modelNode, "b", "c"}} {
			for _, volumes := range [][]api.Volume{nil, {{Name: "data", Size: 10}}} {
				t.Run(fmt.Sprintf("%s, %d nodes, %d volumes", modeName, len(nodes), len(volumes)), func(t *testing.T) {
					t.Parallel()
					checkAllStates(t, newModelAccount(mode, nodes, volumes))
				})
			}
		}
	}
}

const maxReportedFailures = 5

func checkAllStates(t *testing.T, account *modelAccount) {
	e := &explorer{modelAccount: account, transitions: map[transitionKey]transition{}}
	models := account.enumerateModels()
	failureCount := 0
	for _, m := range models {
		for _, err := range e.checkState(m) {
			failureCount++
			if failureCount <= maxReportedFailures {
				t.Errorf("%s\n%v", m, err)
			}
		}
	}
	t.Logf("%d states, %d plans, %d failures", len(models), len(e.transitions), failureCount)
}

// enumerateModels returns every combination of three droplets, with the IP and the volume on any of them or on none.
func (a *modelAccount) enumerateModels() []model {
	variants := []modelDroplet{{}}
	for _, isStale := range []bool{false, true} {
		for _, status := range []dropletStatus{creating, running, off} {
			variants = append(variants, modelDroplet{status: status, isStale: isStale})
		}
		variants = append(variants, modelDroplet{status: running, isStale: isStale, isDeleting: true})
	}
	var models []model
	for _, first := range variants {
		for _, second := range variants {
			for _, third := range variants {
				models = append(models, a.placeResources(model{droplets: [6]modelDroplet{1: first, second, third}})...)
			}
		}
	}
	return models
}

func (a *modelAccount) placeResources(m model) []model {
	ipDropletIDs := []int{0}
	volumeDropletIDs := []int{0}
	mode := a.getGroup().ReservedIP
	if mode == api.SharedIP && len(a.getGroup().Nodes) > 1 {
		ipDropletIDs = append(ipDropletIDs, peerDropletID)
	}
	for _, id := range m.listDropletIDs() {
		if mode != api.NoIP && m.droplets[id].status != creating { // the API rejects that assignment
			ipDropletIDs = append(ipDropletIDs, id)
		}
		if a.hasVolumes() {
			volumeDropletIDs = append(volumeDropletIDs, id)
		}
	}
	var models []model
	for _, m.ipDropletID = range ipDropletIDs {
		for _, m.volumeDropletID = range volumeDropletIDs {
			models = append(models, a.addRolloutState(m))
		}
	}
	return models
}

// addRolloutState adds the tags that a replace would have left. A replacement is
// verified once an older droplet is being deleted, or if it serves alone.
func (a *modelAccount) addRolloutState(m model) model {
	ids := m.listDropletIDs()
	isOlderDeleting := false
	for _, id := range ids {
		servesAlone := len(ids) == 1 && a.canServe(m, id)
		m.droplets[id].isUnverified = id > 1 && !isOlderDeleting && !servesAlone
		isOlderDeleting = isOlderDeleting || m.droplets[id].isDeleting
		m.lastOldGeneration = id - 1
	}
	return m
}

// A command is a goal's name in modelGoals.
type command string

var modelGoals = map[command]Planner{
	"up":                   Up{},
	"up unchecked":         Up{Unchecked: true},
	"up prune":             Up{Prune: true},
	"up rollout":           Up{Rollout: true},
	"up rollout unchecked": Up{Rollout: true, Unchecked: true},
	"reserve":              Reserve{},
	"replace":              Replace{Nodes: []string{modelNode}},
	"replace unchecked":    Replace{Nodes: []string{modelNode}, Unchecked: true},
	"replace stale":        Replace{Stale: true},
	"abort":                Abort{},
	"abort unchecked":      Abort{Unchecked: true},
	"resize":               Resize{Nodes: []string{modelNode}},
	"failover":             Failover{Node: modelNode},
	"down keeping volume":  Down{Volumes: api.KeepVolumes},
	"status":               Status{},
}

// enumeratedCommands run from every state. The others run when a hint suggests them.
var enumeratedCommands = []command{
	"up", "up rollout", "reserve", "replace", "replace stale", "abort", "resize", "failover", "down keeping volume",
	"status",
}

// A transition is the result of one command in one state.
type transition struct {
	// rejection is set if the plan is rejected, and violation if it breaks an invariant.
	rejection, violation error
	hasChanges           bool
	next                 model
}

type transitionKey struct {
	model   model
	command command
}

// An explorer memoizes the transitions between models.
type explorer struct {
	*modelAccount
	transitions map[transitionKey]transition
	// renderer has the spec's scope for rendererModel. The goals that have that scope share it.
	renderer      *userdata.Renderer
	rendererModel model
}

func (e *explorer) getRenderer(goal Planner, m model) *userdata.Renderer {
	if e.renderer == nil || e.rendererModel != m {
		e.renderer = e.newRenderer(Up{}, e.buildListings(m))
		e.rendererModel = m
	}
	if _, isResize := goal.(Resize); isResize || goal.Traits().Scope != ScopeSpec {
		return e.newRenderer(goal, e.renderer.Cluster.Listings)
	}
	return e.renderer
}

func (e *explorer) runCommand(m model, name command) transition {
	key := transitionKey{m, name}
	if cached, exists := e.transitions[key]; exists {
		return cached
	}
	goal := modelGoals[name]
	result := planGoal(goal, e.getRenderer(goal, m))
	t := transition{rejection: result.Err(), hasChanges: len(result.Plan.Changes) > 0, next: m}
	if t.rejection == nil {
		// This is the plan if no pending delete takes effect. The states in which one has are enumerated too.
		t.next, t.violation = e.interpretPlan(m, result.Plan)
	}
	e.transitions[key] = t
	return t
}

func (e *explorer) checkState(m model) []error {
	var errs []error
	commands := enumeratedCommands
	if e.getGroup().ReservedIP != api.SharedIP {
		commands = lists.Without(commands, "failover")
	}
	for _, name := range commands {
		e.runCommand(m, name) // before any other state, so that the commands share a renderer
	}
	for _, name := range commands {
		if err := e.checkCommand(m, name); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
	}
	if !e.canRecover(m, maxRecoveryCommands) {
		errs = append(errs, errors.New("no sequence of commands leads to one current, serving droplet"))
	}
	return errs
}

func (e *explorer) checkCommand(m model, name command) error {
	t := e.runCommand(m, name)
	if t.rejection != nil {
		if !e.hasWorkingSuggestion(m, name, maxSuggestionDepth) {
			return fmt.Errorf("no suggested command works:\n%s", diag.Describe(t.rejection))
		}
		return nil
	}
	if t.violation != nil {
		return t.violation
	}
	dropletCount := len(t.next.listDropletIDs())
	switch name {
	case "replace":
		if !e.isHealthy(t.next) {
			return fmt.Errorf("the result is %s", t.next)
		}
	case "down keeping volume":
		if dropletCount > 0 {
			return fmt.Errorf("the result is %s", t.next)
		}
	case "resize": // the model has no sizes
	default:
		again := e.runCommand(t.next, name)
		if again.rejection != nil {
			return fmt.Errorf("a second run, from %s, is rejected: %w", t.next, again.rejection)
		}
		if again.hasChanges {
			return fmt.Errorf("a second run, from %s, has changes", t.next)
		}
	}
	return nil
}

// maxSuggestionDepth allows a suggested command to be rejected once, with a suggestion that works.
const maxSuggestionDepth = 2

// hasWorkingSuggestion reports whether the rejection of name suggests a command that is accepted and makes progress.
func (e *explorer) hasWorkingSuggestion(m model, name command, depth int) bool {
	for _, suggested := range listSuggestedCommands(name, e.runCommand(m, name).rejection) {
		t := e.runCommand(m, suggested)
		makesProgress := t.hasChanges || suggested == name+" unchecked"
		if t.rejection == nil && t.violation == nil && makesProgress {
			return true
		}
		if t.rejection != nil && depth > 1 && e.hasWorkingSuggestion(m, suggested, depth-1) {
			return true
		}
	}
	return false
}

func listSuggestedCommands(rejected command, rejection error) []command {
	bySuggestion := map[string]command{
		diag.SuggestUp.Name: "up", diag.SuggestPrune.Name: "up prune", diag.SuggestReplace().Name: "replace",
		diag.SuggestReplaceStale.Name: "replace stale", diag.SuggestAbort.Name: "abort",
		diag.SuggestUnchecked.Name: rejected + " unchecked",
	}
	var commands []command
	diag.DescribeWith(rejection, func(suggestion diag.Suggestion) string {
		if name := bySuggestion[suggestion.Name]; modelGoals[name] != nil {
			commands = append(commands, name)
		}
		return ""
	})
	return commands
}

const maxRecoveryCommands = 2

func (e *explorer) isHealthy(m model) bool {
	ids := m.listDropletIDs()
	return len(ids) == 1 && !m.droplets[ids[0]].isStale && !m.droplets[ids[0]].isDeleting && e.canServe(m, ids[0])
}

// canRecover reports whether at most commandCount checked commands lead from m to a healthy node.
func (e *explorer) canRecover(m model, commandCount int) bool {
	if e.isHealthy(m) || commandCount == 0 {
		return e.isHealthy(m)
	}
	return slices.ContainsFunc([]command{"replace", "up", "abort"}, func(name command) bool {
		t := e.runCommand(m, name)
		return t.rejection == nil && t.violation == nil && e.canRecover(t.next, commandCount-1)
	})
}
