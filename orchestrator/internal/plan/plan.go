// Package plan defines a plan as serializable data: typed actions with stable IDs and explicit
// dependencies. Package planner builds plans, and package executor runs them. It is pure.
package plan

import (
	"time"

	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// FormatVersion is the version of a plan's JSON encoding.
const FormatVersion = 1

// A Plan is a dependency graph of steps, with the changes that describe it to the user.
type Plan struct {
	FormatVersion int    `json:"format_version"`
	Cluster       string `json:"cluster"`
	ClusterID     string `json:"cluster_id,omitempty"`
	// Goal is for display. The executor does not read it.
	Goal string `json:"goal"`
	// Changes has the nodes' changes in order of execution, and then the cluster's.
	Changes     []api.Change     `json:"changes"`
	Diagnostics []api.Diagnostic `json:"diagnostics,omitempty"`
	// Steps are in topological order. The last step depends on every step that writes.
	Steps []Step `json:"steps"`
	// StepsAfterUnlock run once all of Steps have succeeded and the lock is released.
	StepsAfterUnlock []Step `json:"steps_after_unlock,omitempty"`
}

// A StepID is an action's type and target, as in "droplet.delete/3000000002". It is the same in every plan.
type StepID string

// A Step is an action with its dependencies.
type Step struct {
	ID     StepID `json:"id"`
	Effect Effect `json:"effect"`
	// Node is the subject of the step's events and errors, if any.
	Node      string   `json:"node,omitempty"`
	Action    Action   `json:"action"`
	DependsOn []StepID `json:"depends_on,omitempty"`
	// ChangeIndexes are the entries of [Plan.Changes] that describe the step. A step with
	// none only reads, or maintains flotilla's records for other steps.
	ChangeIndexes []int    `json:"change_indexes,omitempty"`
	Phase         Phase    `json:"phase,omitempty"`
	Deadline      Deadline `json:"deadline,omitzero"`
}

// An Effect is the most that an action may do to the account.
type Effect string

// The effects.
const (
	EffectNone    Effect = "none" // only orders steps, or emits events
	EffectRead    Effect = "read"
	EffectWrite   Effect = "write"   // creates or changes a resource, or deletes flotilla's own records
	EffectDestroy Effect = "destroy" // deletes, stops, releases or unassigns a resource of the user's
)

// IsWrite reports whether an action with that effect may send a write request.
func (e Effect) IsWrite() bool { return e == EffectWrite || e == EffectDestroy }

// A Phase is a part of one node's update in a rollout. It determines how a failed step is rolled back.
type Phase string

// The phases, in order.
const (
	PhaseNone      Phase = ""          // there is nothing to roll back
	PhaseProvision Phase = "provision" // a rollback deletes the new droplet
	PhaseCutover   Phase = "cutover"   // a rollback also moves the IP and the volumes back
	PhaseCommit    Phase = "commit"    // the old droplet may be deleted, so no rollback is possible
)

// A Deadline limits a step's duration. The zero value is no limit.
type Deadline struct {
	Timeout time.Duration `json:"timeout"`
	// From is the step at whose start Timeout begins. If it is empty, that is the step itself.
	From StepID `json:"from,omitempty"`
}

// An Order has the ordering decisions of a plan. A later plan for the same goal repeats them.
type Order struct {
	// UpdateIndexes has the index of each node's update, by node name.
	UpdateIndexes      map[string]int `json:"update_indexes,omitempty"`
	PrunesAfterRollout bool           `json:"prunes_after_rollout,omitempty"`
}

// An Outcome is the result of executing a plan's steps.
type Outcome struct {
	// Err joins the steps' errors.
	Err error
	// Failed has each step that ran and returned an error.
	Failed []Step
	// NewDroplets has the droplet that the steps created or waited for, for each node that got one.
	NewDroplets map[store.NodeKey]*state.Droplet
}

// Findings are what all plans of one run have observed.
type Findings struct {
	// IsReady has the last probe result of each probed droplet, by ID.
	IsReady map[int]bool
	Notes   []api.Diagnostic
	// UnverifiedBoots has the nodes whose boot probe was unavailable, by the reason.
	UnverifiedBoots map[string][]string
	// BootLogs has, by node, the log of a droplet that a rollback has deleted.
	BootLogs map[string]string
}
