package cloudinit

import (
	"slices"
	"strings"
)

// A loop in a template can produce thousands of diagnostics. The higher total limit reserves capacity for errors.
const (
	maxWarningCount    = 100
	maxDiagnosticCount = 200
)

// A checker validates the parts of a node's user_data in order.
type checker struct {
	part        decodedPart // the current part
	isUncertain bool        // the rendered content of part is approximated, so errors become warnings

	parts         []decodedPart
	host          Host
	skippedChecks []string
	priorSettings map[string]setting // the top-level keys of the preceding cloud-config parts
	diagnostics   []Problem
}

// Check returns the diagnostics for u as cloud-init would process it on host, omitting the checks named in skip.
// If boot is disabled, user_data in a format other than cloud-init's is not checked.
func (u UserData) Check(boot Boot, host Host, skip ...string) []Problem {
	parts, decodeErrors := u.decodeParts()
	if boot.Disabled && isOtherFormat(parts) && !isEncoded(parts[0].Content) {
		return decodeErrors
	}
	c := &checker{
		parts: parts, host: host, skippedChecks: skip, priorSettings: map[string]setting{}, diagnostics: decodeErrors,
	}
	if len(u) > 0 && len(parts)+len(decodeErrors) == 0 {
		c.addDiagnostic(0,
			newDiagnostic(checkHeader, "the content is empty", "check the template, or omit user_data").asWarning())
	}
	scriptPaths := map[string]bool{typeShellScript + "/runcmd": true}
	for _, part := range parts {
		c.part = part
		c.isUncertain = false
		if part.MergeType != "" && !isValidMergeType(part.MergeType) {
			c.addDiagnostic(0, newDiagnostic(checkMerge, "merge_type is invalid, so cloud-init would discard the part",
				"join list(...), dict(...) and str(...) with +, and include dict: "+recommendedMergeType))
		}
		if slices.Contains(scriptTypes, part.effectiveType) && part.Filename != "" {
			scriptPath := part.effectiveType + "/" + part.Filename
			if scriptPaths[scriptPath] {
				c.addDiagnostic(0, newDiagnostic(checkMerge,
					"the filename is already in use, so one script would overwrite another",
					"set a unique filename").withDetail(part.Filename))
			}
			scriptPaths[scriptPath] = true
		}
		if !c.checkContentType() {
			continue
		}
		if hasError := c.checkUnrenderedTemplates(); !hasError {
			c.checkContent()
		}
	}
	return c.diagnostics
}

func (c *checker) checkContent() {
	switch contentType := c.part.effectiveType; {
	case contentType == typeJinja:
		c.checkJinjaTemplate()
	case contentType == typeCloudConfig:
		c.checkCloudConfig()
	case isExecutableType(contentType):
		c.checkScript(script{
			name: "the shell script", text: c.part.Content, mapLine: func(line int) int { return line },
		})
	}
}

// addDiagnostic records diagnostic at line of the current part, unless its check is skipped.
// It returns false for a warning or a skipped check.
func (c *checker) addDiagnostic(line int, diagnostic Problem) (isError bool) {
	if slices.Contains(c.skippedChecks, diagnostic.Check) {
		return false
	}
	diagnostic = diagnostic.asWarningIf(c.isUncertain)
	limit := maxDiagnosticCount
	if diagnostic.Warning {
		limit = maxWarningCount
	}
	if len(c.diagnostics) < limit {
		c.diagnostics = append(c.diagnostics, diagnostic.withLocation(c.part, line))
	}
	return !diagnostic.Warning
}

// hasSubstring reports whether the content of any part contains substring.
func (c *checker) hasSubstring(substring string) bool {
	return slices.ContainsFunc(c.parts, func(part decodedPart) bool {
		return strings.Contains(part.Content, substring)
	})
}

// findLineNumber returns the 1-based number of the line that contains text[offset].
func findLineNumber(text string, offset int) int { return strings.Count(text[:offset], "\n") + 1 }
