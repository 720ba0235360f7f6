package cloudinit

import (
	"cmp"
	"errors"
	"regexp"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// A script is shell source from a script part, runcmd, bootcmd or write_files.
type script struct {
	name                   string
	text                   string
	shell                  string             // "sh", "dash" or "bash"; empty to use the shebang
	mapLine                func(line int) int // converts a line number of text to a line number of the part
	isInYAML               bool               // the lines of text may differ from the lines of the part
	isUncertain            bool               // the script may never be executed
	canOverrideInterpreter bool               // a caller may run the script with a shell other than its shebang's
}

var shellShebangPattern = regexp.MustCompile(
	`\A(?:#cloud-boothook\s*)?#!\s*\S*/(?:env\s+(?:-S\s+)?)?((?:ba|da)?sh)(?:\s|\z)`)

// checkScript validates s, and returns the part's line number for each program that s runs by absolute path.
func (c *checker) checkScript(s script) (programLines map[string]int) {
	if shebang := shellShebangPattern.FindStringSubmatch(s.text); shebang != nil {
		s.shell = cmp.Or(s.shell, shebang[1])
	}
	if s.shell == "" { // not a shell script
		return nil
	}
	if hasError := c.checkValuesInShell(s); hasError {
		return nil
	}
	statements, parseError := parseShell(s.text)
	if parseError != nil {
		c.addScriptDiagnostic(s, parseError.Pos, newShellParseDiagnostic(s, parseError))
		return nil
	}
	dash := newDashChecker(s, c.host.Image)
	programLines = map[string]int{}
	for _, statement := range statements {
		syntax.Walk(statement, func(node syntax.Node) bool {
			switch node := node.(type) {
			case nil, *syntax.Lit: // most nodes are literals or literal words, which need no check
				return false
			case *syntax.Word:
				return node.Lit() == ""
			case *syntax.CallExpr:
				if program := findProgramName(node); strings.HasPrefix(program, "/") {
					programLines[program] = s.mapLine(int(node.Pos().Line()))
				}
			}
			diagnostic := cmp.Or(findSemanticError(s.text, node, statement), dash.checkNode(node, statement))
			if diagnostic != nil {
				c.addScriptDiagnostic(s, node.Pos(), *diagnostic)
			}
			return true
		})
	}
	return programLines
}

// addScriptDiagnostic is addDiagnostic for a position in s.
func (c *checker) addScriptDiagnostic(s script, position syntax.Pos, diagnostic Problem) (isError bool) {
	if s.isInYAML && c.part.Redacted != "" {
		diagnostic.Detail = "" // the script's lines cannot be compared with the redacted lines
	}
	return c.addDiagnostic(s.mapLine(max(int(position.Line()), 1)), diagnostic.asWarningIf(s.isUncertain))
}

// ambiguousSyntaxPattern matches syntax that the parser treats as arithmetic, but that Bash
// resolves at run time: m[10.0.0.1]=a, or ((a; b) | c).
var ambiguousSyntaxPattern = regexp.MustCompile(`\(\(|\w\[|\[[^\s\]]*\]\+?=`)

// parseShell returns the statements of text up to a top-level exit or ambiguous syntax.
// It uses the Bash grammar, which is a superset of the dash grammar.
func parseShell(text string) (statements []*syntax.Stmt, _ *syntax.ParseError) {
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	for _, statement := range file.Stmts {
		statements = append(statements, statement)
		// A shell never parses the text after exit, which may be a payload.
		if call, ok := statement.Cmd.(*syntax.CallExpr); ok && findProgramName(call) == "exit" {
			return statements, nil
		}
	}
	parseError, ok := errors.AsType[syntax.ParseError](err)
	if ok && !ambiguousSyntaxPattern.MatchString(extractLine(text, parseError.Pos)) {
		return nil, &parseError
	}
	return statements, nil
}

func isValidShell(text string) bool {
	_, parseError := parseShell(text)
	return parseError == nil
}

func extractLine(text string, position syntax.Pos) string {
	lines := strings.Split(text, "\n")
	return lines[min(max(int(position.Line()), 1), len(lines))-1]
}

func newShellParseDiagnostic(s script, parseError *syntax.ParseError) Problem {
	if strings.Contains(extractLine(s.text, parseError.Pos), "$$(") {
		return doubleDollarDiagnostic
	}
	return newParseDiagnostic(checkShell, s.name+" does not parse as shell", parseError.Text,
		"check for an unclosed quote, bracket or block")
}

var (
	doubleDollarDiagnostic = newDiagnostic(checkEscape,
		"the shell expands $$ to its process ID; in a template, $$ is an escape only before {",
		"write $NAME and $(command) with a single $, and $${NAME} only in a template")

	// expansionBodyPattern matches text that typically follows the $ of an expansion.
	expansionBodyPattern    = regexp.MustCompile(`^(?:[({]|[A-Z][A-Z_\d]+\b)`)
	identifierPrefixPattern = regexp.MustCompile(`^[a-zA-Z]\w*`)
)

// findSemanticError returns a diagnostic if node, which is part of the top-level statement,
// parses but is incorrect in every shell.
func findSemanticError(text string, node syntax.Node, statement *syntax.Stmt) *Problem {
	switch node := node.(type) {
	case *syntax.ParamExp:
		if !node.Short || node.Param == nil || node.Param.Value != "$" {
			return nil
		}
		suffix := text[min(int(node.End().Offset()), len(text)):]
		if expansionBodyPattern.MatchString(suffix) ||
			isAssignedVariable(text, identifierPrefixPattern.FindString(suffix)) {
			return &doubleDollarDiagnostic
		}
	case *syntax.CallExpr:
		key, hasColon := strings.CutSuffix(findProgramName(node), ":")
		if _, isConfigKey := configSchema.properties[key]; hasColon && isConfigKey && statement.Cmd == node {
			return new(newDiagnostic(checkHeader, "a script contains cloud-config, which would run as shell commands",
				"use separate part blocks for the script and the cloud-config"))
		}
	case *syntax.Redirect:
		if node.Op == syntax.Hdoc || node.Op == syntax.DashHdoc {
			return findUnterminatedHeredoc(text, node)
		}
	}
	return nil
}

func isAssignedVariable(text, name string) bool {
	if name == "" {
		return false
	}
	return strings.Contains(text, name+"=") || strings.Contains(text, "for "+name+" ")
}

// findUnterminatedHeredoc returns a diagnostic if heredoc has no closing delimiter,
// or ends at the delimiter of the next here-document.
func findUnterminatedHeredoc(text string, heredoc *syntax.Redirect) *Problem {
	diagnostic := newDiagnostic(checkShell, "a here-document is not terminated, so it includes the following lines",
		"put the closing delimiter on a separate line, with no leading or trailing whitespace")
	delimiter := unquoteWord(heredoc.Word)
	body := ""
	if heredoc.Hdoc != nil {
		endOffset := min(int(heredoc.Hdoc.End().Offset()), len(text))
		body = text[min(int(heredoc.Hdoc.Pos().Offset()), endOffset):endOffset]
	}
	isTerminated := heredoc.ClosePos.IsValid()
	hasPaddedDelimiter := false
	for line := range strings.Lines(body) {
		if hasPaddedDelimiter && isTerminated && strings.Contains(line, "<<") && strings.Contains(line, delimiter) {
			return new(diagnostic.asWarning())
		}
		hasPaddedDelimiter = hasPaddedDelimiter || strings.TrimSpace(line) == delimiter
	}
	if isTerminated {
		return nil
	}
	return new(diagnostic.asWarningIf(!hasPaddedDelimiter && body != "")) // end of file also ends a here-document
}

// findProgramName returns the program that call runs, skipping sudo and nohup, or "" if its name is not a literal.
func findProgramName(call *syntax.CallExpr) string {
	for _, word := range call.Args {
		if name := unquoteWord(word); name != "sudo" && name != "nohup" {
			return name
		}
	}
	return ""
}

// unquoteWord returns word without its quotes, or "" if word contains an expansion.
func unquoteWord(word *syntax.Word) string {
	var segments []string
	for _, part := range word.Parts {
		if quoted, ok := part.(*syntax.DblQuoted); ok && len(quoted.Parts) == 1 {
			part = quoted.Parts[0]
		}
		switch part := part.(type) {
		case *syntax.Lit:
			segments = append(segments, part.Value)
		case *syntax.SglQuoted:
			segments = append(segments, part.Value)
		default:
			return ""
		}
	}
	return strings.Join(segments, "")
}
