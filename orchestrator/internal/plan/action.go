package plan

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// An Action is the intent of one step, as a plain struct that encodes as JSON and contains no secret.
// Adding one takes an entry in actionTypes, and a case in the executor.
type Action interface {
	// Info returns the action's type, target and effect.
	Info() ActionInfo
}

// ActionInfo identifies an action.
type ActionInfo struct {
	Type string // RESOURCE.VERB
	// Target identifies the resource, with a label if a plan can have the action twice. Approval
	// is by step ID, so the target of a destructive action must identify exactly what it destroys.
	Target []string
	Effect Effect
}

// ID returns the ID of a step that has the action.
func (i ActionInfo) ID() StepID {
	return StepID(strings.Join(append([]string{i.Type}, lists.Without(i.Target, "")...), "/"))
}

func newInfo(effect Effect, actionType string, target ...string) ActionInfo {
	return ActionInfo{Type: actionType, Target: target, Effect: effect}
}

// A NodeRef identifies a node. Name is for display, since a removed node's droplet may have been renamed.
type NodeRef struct {
	Name string        `json:"node"`
	Key  store.NodeKey `json:"node_key"`
}

// A DropletRef identifies a droplet of a node.
type DropletRef struct {
	NodeRef
	// ID is 0 for the droplet that the plan's [EnsureDropletActive] gives the node.
	ID int `json:"id,omitempty"`
}

// actionTypes has the zero value of every action.
var actionTypes = []Action{
	Barrier{}, ReportWaiting{}, ReportProgress{}, WaitForGroups{}, FinishNode{}, FinishRemoval{},
	WaitForRateLimit{}, BeginUpdate{}, EndCutover{}, EndUpdate{}, FindDuplicates{}, ReloadListings{}, CheckNodes{},

	CreateDroplet{}, EnsureDropletActive{}, StopDroplet{}, StartDroplet{}, ResizeDroplet{}, SetBackups{},
	MarkDeleting{}, DeleteDroplet{}, WaitDropletDeleted{}, MoveToProject{}, UploadSSHKey{},

	ReserveIPs{}, AssignIP{}, EnsureSharedIP{}, UnassignIP{}, ReleaseIP{},
	CreateVolume{}, GrowVolume{}, DetachVolumes{}, AttachVolumes{}, DeleteVolume{},
	PutFirewall{}, ReattachFirewall{}, RevokeFirewallSources{}, DeleteFirewall{},

	SaveRecords{}, DeleteProjects{}, CreateTags{}, DeleteTags{}, UpdateDropletTags{}, CopyManualTags{},
	MarkVerified{}, DeleteSupersededRecords{},

	WaitReady{}, CheckQuorum{}, RunDrain{}, RunLeave{}, ProbeDroplets{}, SaveBootLog{}, ReportRestoredNode{},
	UpdateFiles{}, RecordImport{}, UpdateVolumeTags{}, CreateSnapshot{}, DeleteSnapshot{},
}

// UnmarshalJSON selects the action's type by the start of the step's ID.
func (s *Step) UnmarshalJSON(data []byte) error {
	type stepFields Step // has no UnmarshalJSON
	encoded := struct {
		*stepFields
		Action json.RawMessage `json:"action"`
	}{stepFields: (*stepFields)(s)}
	if err := json.Unmarshal(data, &encoded); err != nil {
		return err
	}
	typeName := string(s.ID)
	if end := strings.IndexAny(typeName, "/#"); end >= 0 {
		typeName = typeName[:end]
	}
	index := slices.IndexFunc(actionTypes, func(action Action) bool { return action.Info().Type == typeName })
	if index < 0 {
		return fmt.Errorf("step %q has the unknown action type %q", s.ID, typeName)
	}
	action := reflect.New(reflect.TypeOf(actionTypes[index]))
	if err := json.Unmarshal(encoded.Action, action.Interface()); err != nil {
		return fmt.Errorf("step %q: %w", s.ID, err)
	}
	s.Action = action.Elem().Interface().(Action)
	return nil
}
