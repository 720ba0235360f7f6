package state

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
)

// NewGroupError returns an [api.GroupError] for g, to which hints can be added.
func NewGroupError(code diag.Code, g *api.Group, format string, args ...any) *diag.Error {
	return diag.Wrap(&api.GroupError{Group: g.Name, Err: diag.Errorf(code, format, args...)})
}

// NewAddressMissingError returns the error for nodes whose addresses are needed before they exist.
func NewAddressMissingError(nodes []string) error {
	return diag.Errorf(diag.AddressMissing, "the addresses of %s are needed, and do not exist",
		lists.JoinTruncated(nodes)).WithHint("run %s first", diag.SuggestUp)
}

// NodeErrors collects the errors of nodes, and merges equal errors into one [api.NodeError].
type NodeErrors struct {
	errs  []error
	byKey map[string]*api.NodeError
}

// Add adds each error that err joins, for node. It ignores nil.
func (e *NodeErrors) Add(node api.Node, err error) {
	for _, single := range diag.Split(err) {
		if e.byKey == nil {
			e.byKey = map[string]*api.NodeError{}
		}
		description := diag.Describe(single)
		// One error in a template may quote different text on each node.
		location := description
		if problem, ok := errors.AsType[cloudinit.Problem](single); ok {
			location = fmt.Sprint(node.Group, problem.Part, problem.Line, problem.Message)
		}
		merged := cmp.Or(e.byKey[description], e.byKey[location])
		if merged == nil {
			merged = &api.NodeError{Err: single}
			e.errs = append(e.errs, merged)
		}
		if !slices.Contains(merged.Nodes, node.Name) {
			merged.Nodes = append(merged.Nodes, node.Name)
		}
		e.byKey[description] = merged
		e.byKey[location] = merged
	}
}

// Err joins the errors, and is nil if there are none.
func (e *NodeErrors) Err() error { return errors.Join(e.errs...) }

// CheckNodes calls check for each of nodes, and merges equal errors.
func CheckNodes(nodes []*Node, check func(*Node) error) error {
	var errs NodeErrors
	for _, n := range nodes {
		errs.Add(n.Node, check(n))
	}
	return errs.Err()
}
