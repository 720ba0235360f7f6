package clusterfile

import (
	"errors"
	"fmt"
	"strings"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/template"
	"github.com/flotilla/flotilla/orchestrator"
)

// Locate adds the location of the group block to each [orchestrator.GroupError] in err,
// as a FILE:LINE prefix and as a [diag.Position]. Codes and hints do not change.
func (f *File) Locate(err error) error {
	errs := diag.Split(err)
	for i, cause := range errs {
		groupErr, ok := errors.AsType[*orchestrator.GroupError](cause)
		if !ok || strings.HasPrefix(cause.Error(), f.filename) {
			continue
		}
		for _, group := range f.groups {
			if group.label == groupErr.Group {
				position := template.ConvertRange(group.location)
				errs[i] = diag.Wrap(fmt.Errorf("%s:%d: %w", position.File, position.Line, cause)).WithPosition(position)
			}
		}
	}
	return errors.Join(errs...)
}

// newFileError returns an error whose location is filename, without a line.
func newFileError(code diag.Code, filename, format string, args ...any) *diag.Error {
	return diag.Errorf(code, "%s: %w", filename, fmt.Errorf(format, args...)).
		WithPosition(diag.Position{File: filename})
}

// A missingInputError matches [orchestrator.ErrInputMissing], and has the text of the wrapped error.
type missingInputError struct{ error }

func (e missingInputError) Unwrap() error      { return e.error }
func (missingInputError) Is(target error) bool { return target == orchestrator.ErrInputMissing }

// A codeOverrideError is cause with a different code. It has no Unwrap method,
// because [diag.CodeOf] returns the innermost code.
type codeOverrideError struct {
	code  diag.Code
	cause error
}

func (e codeOverrideError) Error() string           { return e.cause.Error() }
func (e codeOverrideError) Code() diag.Code         { return e.code }
func (e codeOverrideError) Hints() []diag.Message   { return diag.Hints(e.cause) }
func (e codeOverrideError) Position() diag.Position { return diag.PositionOf(e.cause) }
func (e codeOverrideError) Is(target error) bool    { return errors.Is(e.cause, target) }
func (e codeOverrideError) As(target any) bool      { return errors.As(e.cause, target) }

// overrideCode sets the code of each error that err joins. It returns nil if err is nil.
func overrideCode(code diag.Code, err error) error {
	errs := diag.Split(err)
	for i, cause := range errs {
		errs[i] = codeOverrideError{code, cause}
	}
	return errors.Join(errs...)
}
