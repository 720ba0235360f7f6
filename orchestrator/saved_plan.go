package orchestrator

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"reflect"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/planner"
)

// A SavedPlan is the goal of applying a plan that [Plan.Save] has written. [NewPlan] and [Orchestrator.Apply]
// reject it if the spec is not the one that it was saved with, or if the run would send a write that it does not list.
// If a run is interrupted, running it again resumes it. Once it has finished,
// running it changes nothing, unless the account has returned to the state that it was saved in.
type SavedPlan struct {
	Cluster string
	// Goal is the goal that was planned. Only its Timeout may be changed.
	Goal    Goal
	Changes []Change

	approval *plan.Approval
}

func (s *SavedPlan) newPlanner() planner.Planner { return s.Goal.newPlanner() }

func (s *SavedPlan) isLoaded() bool { return s.approval != nil && s.Goal != nil }

const (
	planFileVersion = 1
	// maxPlanFileSize is several times the size of the largest plan for [api.MaxNodes].
	maxPlanFileSize = 256 << 20
)

// A planFile is the JSON encoding of a [SavedPlan].
type planFile struct {
	FormatVersion int      `json:"format_version"`
	Cluster       string   `json:"cluster"`
	Goal          goalJSON `json:"goal"`
	Changes       []Change `json:"changes"`
	MonthlyCost   float64  `json:"planned_monthly_cost"`
	*plan.Approval
	// Checksum detects an edit, after which Changes might not describe the writes.
	Checksum string `json:"checksum"`
}

// goalJSON has exactly one goal.
type goalJSON struct {
	Up       *Up       `json:"up,omitempty"`
	Reserve  *Reserve  `json:"reserve,omitempty"`
	Replace  *Replace  `json:"replace,omitempty"`
	Resize   *Resize   `json:"resize,omitempty"`
	Failover *Failover `json:"failover,omitempty"`
	Down     *Down     `json:"down,omitempty"`

	Import          *Import          `json:"import,omitempty"`
	UndoImport      *UndoImport      `json:"undo_import,omitempty"`
	CreateSnapshot  *CreateSnapshot  `json:"create_snapshot,omitempty"`
	RestoreSnapshot *RestoreSnapshot `json:"restore_snapshot,omitempty"`
	DeleteSnapshot  *DeleteSnapshot  `json:"delete_snapshot,omitempty"`
}

func (p *Plan) encodeGoal() goalJSON {
	switch goal := reflect.Indirect(reflect.ValueOf(p.goal)).Interface().(type) {
	case Up:
		return goalJSON{Up: &goal}
	case Reserve:
		return goalJSON{Reserve: &goal}
	case Replace:
		return goalJSON{Replace: &goal}
	case Resize:
		return goalJSON{Resize: &goal}
	case Failover:
		// A group would select another standby once the IP has moved.
		goal.Node = cmp.Or(cmp.Or(lists.SortedKeys(p.result.Order().UpdateIndexes)...), goal.Node)
		return goalJSON{Failover: &goal}
	case Down:
		return goalJSON{Down: &goal}
	case Import:
		return goalJSON{Import: &goal}
	case UndoImport:
		return goalJSON{UndoImport: &goal}
	case CreateSnapshot:
		return goalJSON{CreateSnapshot: &goal}
	case RestoreSnapshot:
		return goalJSON{RestoreSnapshot: &goal}
	case DeleteSnapshot:
		return goalJSON{DeleteSnapshot: &goal}
	}
	return goalJSON{}
}

func (g goalJSON) decode() Goal {
	switch {
	case g.Up != nil:
		return *g.Up
	case g.Reserve != nil:
		return *g.Reserve
	case g.Replace != nil:
		return *g.Replace
	case g.Resize != nil:
		return *g.Resize
	case g.Failover != nil:
		return *g.Failover
	case g.Down != nil:
		return *g.Down
	case g.Import != nil:
		return *g.Import
	case g.UndoImport != nil:
		return *g.UndoImport
	case g.CreateSnapshot != nil:
		return *g.CreateSnapshot
	case g.RestoreSnapshot != nil:
		return *g.RestoreSnapshot
	case g.DeleteSnapshot != nil:
		return *g.DeleteSnapshot
	}
	return nil
}

func (f planFile) computeChecksum() string {
	f.Checksum = ""
	encoded, _ := json.Marshal(f) // every field is serializable
	return fmt.Sprintf("%x", sha256.Sum256(encoded))
}

// Save writes the plan as versioned JSON, for [LoadPlan]. The result has no secret, and
// nothing that confirms a guess at one for a reader who has no access to the account.
func (p *Plan) Save(w io.Writer) error {
	if err := p.checkUsable(); err != nil {
		return err
	}
	file := planFile{
		FormatVersion: planFileVersion, Cluster: p.spec.Name, Goal: p.encodeGoal(), MonthlyCost: p.MonthlyCost,
		Changes: append([]Change{}, p.result.Plan.Changes...),
	}
	if file.Goal == (goalJSON{}) {
		return diag.Errorf(diag.InvalidUsage, "the goal changes nothing, so its plan has nothing to save")
	}
	for i, change := range file.Changes {
		if change.Op == api.OpFirewall {
			file.Changes[i].Differences = nil // a source may be a secret, or may have been one
		}
	}
	file.Approval = p.result.NewApproval(p.spec, rand.Text())
	file.Checksum = file.computeChecksum()
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(file)
}

// LoadPlan reads the output of [Plan.Save].
func LoadPlan(r io.Reader) (*SavedPlan, error) {
	const hint = "save the plan again"
	var file planFile
	text := transform.NewReader(io.LimitReader(r, maxPlanFileSize), unicode.BOMOverride(transform.Nop))
	err := json.NewDecoder(text).Decode(&file)
	switch {
	case file.FormatVersion > planFileVersion:
		return nil, diag.Errorf(diag.InvalidPlanFile,
			"the plan has format version %d, and this release reads version %d",
			file.FormatVersion, planFileVersion).WithHint("apply it with the release that saved it")
	case err != nil:
		return nil, diag.Errorf(diag.InvalidPlanFile, "not a saved plan: %w", err).WithHint(hint)
	case file.FormatVersion != planFileVersion || file.Approval == nil || file.Goal.decode() == nil:
		return nil, diag.Errorf(diag.InvalidPlanFile, "not a saved plan: it lacks format_version, goal or writes").
			WithHint("save a plan with %s", diag.SuggestSavePlan)
	case file.Checksum != file.computeChecksum():
		return nil, diag.Errorf(diag.InvalidPlanFile, "the plan has been edited since it was saved").WithHint(hint)
	}
	return &SavedPlan{
		Cluster: file.Cluster, Goal: file.Goal.decode(), Changes: file.Changes, approval: file.Approval,
	}, nil
}
