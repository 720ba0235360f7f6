package diag

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/flotilla/flotilla/internal/suggest"
)

// An Error has a code and hints, and optionally a node and a source position. It is immutable.
type Error struct {
	code     Code
	err      error
	hints    []Message
	position Position
	node     string
}

// Errorf is [fmt.Errorf] for an error with a code.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{code: code, err: fmt.Errorf(format, args...)}
}

// Wrap returns err with its own text and code, so that hints or a position can be added.
func Wrap(err error) *Error { return &Error{err: err} }

// WithHint returns a copy of e with one more hint, formatted by [Sprintf].
func (e *Error) WithHint(format string, args ...any) *Error {
	return e.WithHints(Sprintf(format, args...))
}

// WithHints returns a copy of e with more hints.
func (e *Error) WithHints(hints ...Message) *Error {
	extended := *e
	extended.hints = slices.Concat(e.hints, hints)
	return &extended
}

// WithClosestMatch returns e with a hint that names the candidate closest to name, if any is similar to it.
func (e *Error) WithClosestMatch(name string, candidates []string) *Error {
	if match, ok := suggest.FindSimilar(name, candidates); ok {
		return e.WithHint("did you mean %q?", match)
	}
	return e
}

// WithPosition returns a copy of e with a source position. The text does not change.
func (e *Error) WithPosition(position Position) *Error {
	located := *e
	located.position = position
	return &located
}

// WithNode returns a copy of e that is about the node of that name. The text does not change.
func (e *Error) WithNode(name string) *Error {
	attributed := *e
	attributed.node = name
	return &attributed
}

func (e *Error) Error() string { return e.err.Error() }

// Unwrap returns the error that has the text of e.
func (e *Error) Unwrap() error { return e.err }

// Code returns the error's own code, or "" if it comes from [Wrap]. See [CodeOf].
func (e *Error) Code() Code { return e.code }

// Hints returns the error's own hints. See [Hints].
func (e *Error) Hints() []Message { return e.hints }

// Position returns the error's own source position, which may be zero. See [PositionOf].
func (e *Error) Position() Position { return e.position }

// Node returns the name that was given to [Error.WithNode], or "". See [NodeOf].
func (e *Error) Node() string { return e.node }

// A Position is a location in a cluster file, a variable file or a template. Line and Column start at 1.
type Position struct {
	File   string `json:"file"`
	Line   int    `json:"line,omitempty"`
	Column int    `json:"column,omitempty"`
}

// A TimeoutError is the cause of a context that ended after that duration. It matches [context.DeadlineExceeded].
type TimeoutError time.Duration

func (t TimeoutError) Error() string {
	return "timed out after " + time.Duration(t).Round(time.Millisecond).String()
}

// Is supports [errors.Is].
func (TimeoutError) Is(target error) bool { return target == context.DeadlineExceeded }
