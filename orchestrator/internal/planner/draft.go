package planner

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// A draft is a plan under construction.
type draft struct {
	Observation
	traits   Traits
	renderer *userdata.Renderer
	cluster  *state.Resolved

	// The goal sets these before it adds steps.
	probes   plan.ProbePolicy
	updates  []*nodeUpdate
	prune    pruneScope
	metadata store.Metadata // the desired metadata
	progress plan.ReportProgress

	builder *plan.Builder
	// steps is the sequence of the whole cluster. Each node's sequence starts from it.
	steps              *plan.Sequence
	actionsAfterUnlock []plan.Action

	errs     []error
	warnings state.NodeErrors
	notes    []api.Diagnostic
	// resultNotes are the notes that still apply after the run.
	resultNotes []api.Diagnostic

	quotas      []api.Quota
	sshKeyNames map[string][]string
	ruleDiffs   map[string]ruleDiff // by group, for each firewall that the plan puts
	fileChanges map[*state.Node]*api.Change
	// replacedDroplets has, by node, the droplets that the steps so far put in service and whose addresses files use.
	replacedDroplets map[string]plan.DropletRef
	// hasPlannedDroplet has the nodes that have an active droplet after the steps so far.
	hasPlannedDroplet map[*state.Node]bool
	extraTimeout      time.Duration
	pendingDeleteIDs  []int
	writesProject     bool
	// requiresOldDroplets rejects the plan if a replace has finished between its approval and the lock.
	requiresOldDroplets bool
	followUp            Planner
	rollback            *rollbackPolicy
}

func newDraft(traits Traits, renderer *userdata.Renderer, observation Observation) *draft {
	builder := plan.NewBuilder()
	return &draft{
		Observation: observation, traits: traits, renderer: renderer, cluster: renderer.Cluster,
		probes:  plan.ProbePolicy{Mode: plan.ProbeReadyBlock, ReportsBootResult: true},
		builder: builder, steps: builder.NewSequence(""), sshKeyNames: map[string][]string{},
		ruleDiffs: map[string]ruleDiff{}, fileChanges: map[*state.Node]*api.Change{},
		replacedDroplets: map[string]plan.DropletRef{}, hasPlannedDroplet: map[*state.Node]bool{},
	}
}

// setCluster makes the following steps be planned for cluster.
func (d *draft) setCluster(cluster *state.Resolved) {
	d.cluster = cluster
	d.renderer = d.renderer.WithCluster(cluster)
}

// addError adds the reasons in err for which the plan must not be executed. It ignores nil.
func (d *draft) addError(err error) { d.errs = append(d.errs, diag.Split(err)...) }

func (d *draft) addNote(code diag.Code, format string, args ...any) {
	d.notes = append(d.notes, api.NewNote(code, format, args...))
}

// addResultNote adds a note that the run's result repeats.
func (d *draft) addResultNote(code diag.Code, format string, args ...any) {
	note := api.NewNote(code, format, args...)
	d.notes = append(d.notes, note)
	d.resultNotes = append(d.resultNotes, note)
}

// newNodeError returns an error about n. Its message must name n.
func newNodeError(code diag.Code, n *state.Node, format string, args ...any) *diag.Error {
	return diag.Errorf(code, format, args...).WithNode(n.Name)
}

// A pendingStep is an action whose position in the plan is decided later.
type pendingStep struct {
	action plan.Action
	change *api.Change
}

// addParallelSteps adds each of pending as a branch of steps.
func addParallelSteps(steps *plan.Sequence, pending []pendingStep) {
	for _, step := range pending {
		steps.AddParallel(step.action, step.change)
	}
}

// A dropletID is an argument of [newChange] that is formatted as "droplet ID".
type dropletID int

func (id dropletID) String() string { return "droplet " + strconv.Itoa(int(id)) }

// newChange returns a change for node, or for the whole cluster if node is "". cost is what it adds to the monthly
// bill.
func newChange(op api.Op, code api.ReasonCode, node string, cost float64, format string, args ...any) *api.Change {
	change := &api.Change{Op: op, Node: node, Code: code, MonthlyCost: cost}
	appendReason(change, format, args...)
	return change
}

// addDifference records that change replaces oldValue of setting with newValue, and returns change.
func addDifference(change *api.Change, setting, oldValue, newValue string) *api.Change {
	change.Differences = append(change.Differences, api.Difference{Setting: setting, Old: oldValue, New: newValue})
	return change
}

// appendReason extends the text of change. The generic reason omits each argument that is a dropletID or an address.
func appendReason(change *api.Change, format string, args ...any) {
	genericArgs := slices.Clone(args)
	for i, arg := range args {
		switch arg.(type) {
		case dropletID:
			genericArgs[i] = "each droplet"
		case netip.Addr:
			genericArgs[i] = "each IP"
		}
	}
	change.Reason += fmt.Sprintf(format, args...)
	change.GenericReason += fmt.Sprintf(format, genericArgs...)
}
