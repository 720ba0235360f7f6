package cloudinit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/diag"
)

// A Problem is a diagnostic: an error or a warning about user_data that would make a boot fail.
type Problem struct {
	Check   string // a name from [Checks]; empty if the user_data cannot be encoded
	Warning bool   // the diagnostic may be a false positive
	Part    string // such as "part 2"; empty if the user_data has a single part
	Line    int    // in the rendered text, from 1; 0 if the diagnostic has no line
	Message string // identical for every node that has this diagnostic
	Detail  string // may quote the user_data, but never a secret
	Hint    string

	isParseError bool // easier to locate in the rendered text than in the template
	isTooLarge   bool // the encoded user_data exceeds MaxSize
}

// The names of the checks. Cluster files contain them, so they never change.
const (
	checkHeader = "header"
	checkYAML   = "yaml"
	checkKeys   = "keys"
	checkShape  = "shape"
	checkMerge  = "merge"
	checkValue  = "value"
	checkShell  = "shell"
	checkDash   = "dash"
	checkFiles  = "files"
	checkJinja  = "jinja"
	checkEscape = "escape"
)

// Checks returns the names of the checks. Every check can be skipped.
func Checks() []string {
	return []string{
		checkHeader, checkYAML, checkKeys, checkShape, checkMerge, checkValue, checkShell, checkDash, checkFiles,
		checkJinja, checkEscape,
	}
}

func (p Problem) Error() string {
	text := strings.TrimSpace("user_data " + p.Part)
	if p.Line > 0 {
		text += fmt.Sprintf(", line %d", p.Line)
	}
	text += ": " + p.Message
	if p.Detail != "" {
		text += ": " + p.Detail
	}
	if p.Check != "" {
		text += " [" + p.Check + "]"
	}
	return text
}

// Code returns [diag.UserDataTooLarge] if p matches [ErrTooLarge], and otherwise [diag.InvalidUserData].
func (p Problem) Code() diag.Code {
	if p.isTooLarge {
		return diag.UserDataTooLarge
	}
	return diag.InvalidUserData
}

// Is reports whether target is [ErrTooLarge] and p is about user_data that exceeds [MaxSize].
func (p Problem) Is(target error) bool { return p.isTooLarge && target == ErrTooLarge }

// Hints returns p.Hint, followed by the setting that skips p.Check.
func (p Problem) Hints() []diag.Message {
	hints := []diag.Message{diag.Sprintf("%s", p.Hint)}
	if p.isParseError {
		hints[0] = diag.Sprintf("%s; %s shows the rendered text", p.Hint, diag.SuggestRender)
	}
	if p.Check != "" {
		hints = append(hints, diag.Sprintf("if this is intended, set skip_checks = [%q]", p.Check))
	}
	return hints
}

// newDiagnostic returns an error diagnostic with no source location.
func newDiagnostic(check, message, hint string) Problem {
	return Problem{Check: check, Message: message, Hint: hint}
}

func newParseDiagnostic(check, message, detail, hint string) Problem {
	return Problem{Check: check, Message: message, Detail: detail, Hint: hint, isParseError: true}
}

func (p Problem) withDetail(detail string) Problem {
	p.Detail = detail
	return p
}

func (p Problem) asWarning() Problem {
	p.Warning = true
	return p
}

func (p Problem) asWarningIf(isUncertain bool) Problem {
	p.Warning = p.Warning || isUncertain
	return p
}

// withLocation returns p located at line of part.Content. It clears p.Detail if that line may contain a secret.
func (p Problem) withLocation(part decodedPart, line int) Problem {
	if part.Redacted != "" && p.Detail != "" {
		lines := strings.Split(part.Content, "\n")
		redactedLines := strings.Split(normalizeNewlines(part.Redacted), "\n")
		if line < 1 || line > len(lines) || !slices.Contains(redactedLines, lines[line-1]) {
			p.Detail = ""
		}
	}
	p.Part = part.label
	if line > 0 {
		p.Line = max(line+part.lineOffset, 1)
	}
	return p
}
