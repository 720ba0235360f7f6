package template

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/suggest"
)

// Errorf returns an error that has location as its position and as a FILE:LINE prefix.
// No error includes a source snippet, which may contain a secret.
func Errorf(code diag.Code, location hcl.Range, format string, args ...any) *diag.Error {
	return diag.Errorf(code, "%s:%d: %w", location.Filename, location.Start.Line, fmt.Errorf(format, args...)).
		WithPosition(ConvertRange(location))
}

// ConvertRange returns the file and first line of location. It omits the column,
// which is inexact after [splitLiterals] and in JSON strings.
func ConvertRange(location hcl.Range) diag.Position {
	return diag.Position{File: location.Filename, Line: location.Start.Line}
}

func newExpressionError(location hcl.Range, format string, args ...any) *diag.Error {
	return Errorf(diag.InvalidExpression, location, format, args...)
}

// A nestedTemplateError wraps the errors of an included template, which have their own positions.
type nestedTemplateError struct{ error }

func (e nestedTemplateError) Unwrap() error { return e.error }

// A safeError quotes no sensitive value, regardless of the arguments of the function that returned it.
type safeError struct{ error }

func (e safeError) Unwrap() error { return e.error }

// A redactedError replaces the text of cause, which could quote a secret. cause may be nil.
type redactedError struct{ cause error }

func (redactedError) Error() string {
	return "details redacted because they may contain a sensitive value"
}

func (redactedError) Hints() []diag.Message {
	return []diag.Message{diag.Sprintf("use %s to show the details", diag.SuggestShowSensitive)}
}

func (e redactedError) Is(target error) bool { return errors.Is(e.cause, target) }

func (e redactedError) Code() diag.Code {
	if code := diag.CodeOf(e.cause); code != diag.Unknown {
		return code
	}
	return diag.InvalidExpression
}

// ConvertDiagnostics joins the errors in diags, or returns nil. A []diag.Message in Extra becomes hints.
func ConvertDiagnostics(diags hcl.Diagnostics) error { return convertAndRedact(diags, nil) }

// convertAndRedact converts diags to errors. sensitiveCtx is the context of the expression if that context
// contains a secret, and otherwise nil. If it is set, details that could quote a secret are redacted.
func convertAndRedact(diags hcl.Diagnostics, sensitiveCtx *hcl.EvalContext) error {
	var errs []error
	for _, diagnostic := range diags {
		if diagnostic.Severity == hcl.DiagError {
			errs = append(errs, convertDiagnostic(diagnostic, sensitiveCtx))
		}
	}
	return diag.JoinDistinct(errs...) // a loop reports the same error in each iteration
}

// keyQuotingSummaries identifies the HCL diagnostics whose detail can quote an object key.
var keyQuotingSummaries = []string{
	"Duplicate object key", "Inconsistent conditional result types", "Invalid function argument",
}

func convertDiagnostic(diagnostic *hcl.Diagnostic, sensitiveCtx *hcl.EvalContext) error {
	var location hcl.Range
	if diagnostic.Subject != nil {
		location = *diagnostic.Subject
	}
	hasSecrets := sensitiveCtx != nil
	summary := formatHCLMessage(diagnostic.Summary)
	detail := strings.ReplaceAll(formatHCLMessage(removeDissimilarSuggestion(diagnostic.Detail)), "\n\n", " ")
	call, isCall := hcl.DiagnosticExtra[hclsyntax.FunctionCallDiagExtra](diagnostic)
	if !isCall || call.FunctionCallError() == nil {
		hints, _ := diagnostic.Extra.([]diag.Message)
		switch {
		case detail == "":
			return newExpressionError(location, "%s", diagnostic.Summary).WithHints(hints...)
		case hasSecrets && slices.Contains(keyQuotingSummaries, diagnostic.Summary):
			return newExpressionError(location, "%s: %w", summary, redactedError{})
		}
		return newExpressionError(location, "%s: %s", summary, detail).WithHints(hints...)
	}

	functionName := call.CalledFunctionName()
	err := call.FunctionCallError()
	nestedErr, isNested := errors.AsType[nestedTemplateError](err)
	safeErr, isSafe := errors.AsType[safeError](err)
	// A loop over a sensitive collection yields unmarked elements, so inside a loop
	// even a function that checks the marks of its arguments may quote a secret.
	isInLoop := diagnostic.EvalContext != sensitiveCtx
	switch {
	case hasSecrets && isInLoop, hasSecrets && !isNested && !isSafe:
		return newExpressionError(location, "%s: %w", functionName, redactedError{err})
	case isNested:
		return nestedErr.error
	case isSafe:
		return newExpressionError(location, "%s: %w", functionName, safeErr.error)
	}
	if _, reason, ok := strings.Cut(detail, " failed: "); ok {
		detail = reason
	}
	detail, _, _ = strings.Cut(detail, "\ngoroutine ") // removes the stack trace of a recovered panic
	return newExpressionError(location, "%s: %s", functionName, detail).WithHints(diag.Hints(err)...)
}

// suggestionPattern captures a detail without its suggestion, the unknown name, and the suggested name.
var suggestionPattern = regexp.MustCompile(`^([^"]*"([^"]*)"[^"]*) Did you mean "([^"]*)"\?$`)

// removeDissimilarSuggestion corrects HCL, which suggests any name within two edits, however short that name is.
func removeDissimilarSuggestion(detail string) string {
	match := suggestionPattern.FindStringSubmatch(detail)
	if match == nil {
		return detail
	}
	if _, isSimilar := suggest.FindSimilar(match[2], match[3:]); isSimilar {
		return detail
	}
	return match[1]
}

// formatHCLMessage converts message to Go error style: no leading capital and no trailing period.
func formatHCLMessage(message string) string {
	message = strings.TrimSuffix(message, ".")
	isSecondLetterLowercase := len(message) > 1 && message[1] >= 'a' && message[1] <= 'z'
	if isSecondLetterLowercase || strings.HasPrefix(message, "A ") {
		return strings.ToLower(message[:1]) + message[1:]
	}
	return message
}

// NewUnknownNameError reports that the root name of reference is not in knownNames. The text is description
// followed by the name. Such a name is often an unescaped shell variable.
func NewUnknownNameError(reference hcl.Traversal, description string, knownNames []string) error {
	name := reference.RootName()
	hint := fmt.Sprintf("to pass it to the shell, write $${%s}", name)
	hasAttribute := len(reference) > 1 // never true of a shell variable
	if hasAttribute {
		hint = "use self.name, self.index and self.ip for the name, index and IP of the current node"
	}
	isVariableOrLocal := name == "var" || name == "local"
	if hasAttribute && isVariableOrLocal {
		if step, ok := reference[1].(hcl.TraverseAttr); ok {
			hint = fmt.Sprintf(
				"pass it in templatefile's second argument, as { %[2]s = %[1]s.%[2]s }, and write ${%[2]s}",
				name, step.Name)
		}
	}
	if correction, ok := suggest.FindTypo(name, knownNames); ok {
		hint = fmt.Sprintf("did you mean %q? Otherwise, %s", correction, hint)
	}
	return newExpressionError(reference.SourceRange(), "%s %q", description, name).WithHint("%s", hint)
}
