package plan

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/api"
)

// parsePlan parses steps such as "c:a,b", where c depends on a and b. An upper-case step is destructive.
func parsePlan(text string) *Plan {
	p := &Plan{}
	for field := range strings.FieldsSeq(text) {
		name, dependencies, _ := strings.Cut(field, ":")
		step := Step{ID: StepID(name), Effect: EffectWrite, ChangeIndexes: []int{len(p.Changes)}}
		if name == strings.ToUpper(name) {
			step.Effect = EffectDestroy
		}
		for dependency := range strings.FieldsFuncSeq(dependencies, func(r rune) bool { return r == ',' }) {
			step.DependsOn = append(step.DependsOn, StepID(dependency))
		}
		p.Steps = append(p.Steps, step)
		p.Changes = append(p.Changes, api.Change{Op: api.OpDelete, Node: name, Reason: "removed"})
	}
	return p
}

func TestVerifyRejectsNewOrEarlierDestruction(t *testing.T) {
	tests := map[string]struct{ approved, current, expected string }{
		"same plan":                   {"a X:a", "a X:a", ""},
		"other steps are done":        {"a X:a Y:a", "Y", ""},
		"extra dependency":            {"a X:a", "a b:a X:b", ""},
		"later":                       {"X a:X", "a X:a", ""},
		"extra write":                 {"a", "a b", ""},
		"extra destruction":           {"a", "a X:a", "also delete X: removed"},
		"other target":                {"X", "Y", "also delete Y: removed"},
		"reversed order":              {"a X:a", "X a:X", "delete X earlier than it showed"},
		"lost transitive dependency":  {"a b:a X:b", "a X", "delete X earlier than it showed"},
		"lost destructive dependency": {"X Y:X", "X Y", "delete Y earlier than it showed"},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			var expected error
			if test.expected != "" {
				expected = NewChangedError("%s", test.expected)
			}
			err := Verify(parsePlan(test.current), parsePlan(test.approved), ApproveDestruction)
			if diff := cmp.Diff(diag.Describe(expected), diag.Describe(err)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestBuilderOrdersBranchesBetweenSteps(t *testing.T) {
	builder := NewBuilder()
	steps := builder.NewSequence("")
	steps.Add(CreateTags{Label: "a"}, &api.Change{Op: api.OpTag})
	steps.AddParallel(CreateTags{Label: "b"})
	branch := steps.Fork("node")
	branch.Add(CreateTags{Label: "c"})
	branch.Add(CreateTags{Label: "d"})
	steps.Fork("empty")
	steps.Add(CreateTags{Label: "a"})

	dependencies := map[StepID][]StepID{}
	for _, step := range builder.Build(steps, nil).Steps {
		dependencies[step.ID] = step.DependsOn
	}
	expected := map[StepID][]StepID{
		"tag.create/a": nil, "tag.create/b": {"tag.create/a"}, "tag.create/c": {"tag.create/a"},
		"tag.create/d": {"tag.create/c"}, "tag.create/a#2": {"tag.create/b", "tag.create/d"},
		"barrier/writes_finished": {"tag.create/a#2"},
	}
	if diff := cmp.Diff(expected, dependencies); diff != "" {
		t.Error(diff)
	}
}

func TestStepRoundTripsForEveryActionType(t *testing.T) {
	for _, action := range actionTypes {
		t.Run(action.Info().Type, func(t *testing.T) {
			encoded, err := json.Marshal(Step{ID: action.Info().ID(), Action: action})
			var decoded Step
			if err == nil {
				err = json.Unmarshal(encoded, &decoded)
			}
			if err != nil || !reflect.DeepEqual(decoded.Action, action) {
				t.Errorf("%s is decoded as %#v, with error %v", encoded, decoded.Action, err)
			}
		})
	}
}
