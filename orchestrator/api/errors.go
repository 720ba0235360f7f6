package api

import (
	"errors"
	"fmt"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
)

var (
	// ErrInputMissing may be wrapped by an error from [Group.UserData] to report that an input does not exist yet.
	// Reserving ignores that error, since an input such as a certificate may depend on the reserved IPs.
	ErrInputMissing error = diag.Errorf(diag.MissingInput, "an input is missing")
	// ErrNoKey reports that the cluster's key is needed and unavailable. A probe that needs the key then fails.
	ErrNoKey error = diag.Errorf(diag.KeyMissing, "the cluster's key is missing")
	// ErrNotProbed may be wrapped by an error from a prober to skip an [Attempt].
	// The run then does not wait for the node, and the error's text becomes a note.
	ErrNotProbed error = diag.Errorf(diag.ProbeSkipped, "not run")
	// ErrClusterIDMismatch reports that the account has a cluster with the spec's name and a different ID.
	ErrClusterIDMismatch error = diag.Errorf(diag.ClusterIDMismatch, "the account has another cluster")
)

// A GroupError is an error in one group of a spec.
type GroupError struct {
	Group string
	Err   error
}

func (e *GroupError) Error() string { return fmt.Sprintf("group %q: %v", e.Group, e.Err) }

// Unwrap returns Err.
func (e *GroupError) Unwrap() error { return e.Err }

func newGroupError(code diag.Code, g *Group, format string, args ...any) *diag.Error {
	return diag.Wrap(&GroupError{g.Name, diag.Errorf(code, format, args...)})
}

// A NodeError is an error that one or more nodes have in common.
type NodeError struct {
	Nodes []string
	Err   error
}

func (e *NodeError) Error() string { return lists.JoinTruncated(e.Nodes) + ": " + e.Err.Error() }

// Unwrap returns Err.
func (e *NodeError) Unwrap() error { return e.Err }

// A Diagnostic is an error, a warning or a note, as data.
type Diagnostic struct {
	Severity Severity       `json:"severity"`
	Code     diag.Code      `json:"code"`
	Message  diag.Message   `json:"message"`
	Hints    []diag.Message `json:"hints,omitempty"`
	// Node is empty unless the diagnostic is about one node.
	Node string `json:"node,omitempty"`
	// Position is zero unless the diagnostic is about a location in a file.
	Position diag.Position `json:"position,omitzero"`
}

// A Severity classifies a [Diagnostic].
type Severity string

// The severities. Only an error stops a run.
const (
	SeverityError   Severity = "error"
	SeverityWarning Severity = "warning"
	SeverityNote    Severity = "note"
)

// NewNote returns a note whose message is formatted by [diag.Sprintf].
func NewNote(code diag.Code, format string, args ...any) Diagnostic {
	return Diagnostic{Severity: SeverityNote, Code: code, Message: diag.Sprintf(format, args...)}
}

// NewDiagnostics returns a diagnostic for each error that err joins, and for each node of a [NodeError].
func NewDiagnostics(severity Severity, err error) []Diagnostic {
	var diagnostics []Diagnostic
	for _, single := range diag.Split(err) {
		diagnostic := Diagnostic{
			Severity: severity, Code: diag.CodeOf(single), Message: diag.Sprintf("%s", single.Error()),
			Hints: diag.Hints(single), Position: diag.PositionOf(single),
		}
		nodes := []string{diag.NodeOf(single)}
		if nodeErr, isNodeError := errors.AsType[*NodeError](single); isNodeError {
			nodes = nodeErr.Nodes
		}
		for _, node := range nodes {
			diagnostic.Node = node
			diagnostics = append(diagnostics, diagnostic)
		}
	}
	return diagnostics
}
