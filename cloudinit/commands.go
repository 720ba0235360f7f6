package cloudinit

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// checkCommands validates the commands under key, which is "runcmd" or "bootcmd".
// It returns the line number of each program that they run by absolute path.
func (c *configChecker) checkCommands(key string) (programLines map[string]int) {
	// cloud-init joins the commands into a single script, so a loop may span several commands.
	var scriptText strings.Builder
	var yamlLines []int // the YAML line number of each script line
	hasError := false
	for _, command := range listItems(findField(c.root, key)) {
		commandText, diagnostic := c.renderCommand(key, command)
		if diagnostic != nil {
			isError := c.addDiagnostic(command.Line, *diagnostic)
			hasError = hasError || isError
		}
		scriptText.WriteString(commandText + "\n")
		for i := range strings.Count(commandText, "\n") + 1 {
			yamlLines = append(yamlLines, mapScalarLine(command, i+1))
		}
	}
	if hasError || yamlLines == nil {
		return nil
	}
	return c.checkScript(script{
		name: key, text: scriptText.String(), shell: "sh", isInYAML: true,
		mapLine: func(line int) int { return yamlLines[min(line, len(yamlLines))-1] },
	})
}

const noOpCommand = ":"

var (
	shellOperators = []string{">", ">>", "<", "|", "||", "&&", "2>&1", "2>", "&>"}
	// programsAcceptingOperators may take an element of shellOperators as an argument.
	programsAcceptingOperators = strings.Fields(
		"ssh eval watch parallel expr test [ tr cut awk sed grep printf sort column paste")
)

// renderCommand returns the shell text of command, an entry under key, and any diagnostic about its YAML form.
func (c *configChecker) renderCommand(key string, command *yaml.Node) (text string, _ *Problem) {
	rejectCommand := func(check, format, hint string) (string, *Problem) {
		return noOpCommand, new(newDiagnostic(check, fmt.Sprintf(format, key), hint))
	}
	words := listItems(command)
	switch {
	case isNull(command):
		return noOpCommand, nil
	case isString(command):
		return command.Value, c.findFoldingError(command)
	case command.Kind == yaml.MappingNode:
		return rejectCommand(checkShape, `an unquoted ": " turns a %s command into a mapping, and no command would run`,
			"put the whole command in quotes, or under a | line")
	case command.Kind == yaml.ScalarNode:
		return rejectCommand(checkShape, "a %s command is a number or a boolean, so no command would run",
			"quote the command")
	case slices.ContainsFunc(words, func(word *yaml.Node) bool { return word.Kind != yaml.ScalarNode }):
		return rejectCommand(checkShape, "an argument of a %s command is a list or a mapping", "quote the argument")
	case slices.ContainsFunc(words, isCoerced):
		return rejectCommand(checkYAML,
			"YAML would convert an argument of a %s command, such as 0755 to 493 or on to True", "quote the argument")
	case len(words) == 0:
		return noOpCommand, nil
	case strings.Contains(words[0].Value, " ") && !strings.Contains(words[0].Value, "/"):
		return rejectCommand(checkShell, "a %s command in list form has a space in its program name",
			"use a separate list entry for each argument, or write the command as a string")
	}
	canAcceptOperators := false
	for i, word := range words {
		canAcceptOperators = canAcceptOperators || slices.Contains(programsAcceptingOperators, path.Base(word.Value))
		hasOperand := i < len(words)-1 || word.Value == "2>&1"
		isOperator := slices.Contains(shellOperators, word.Value) && hasOperand
		if isOperator && !canAcceptOperators {
			return rejectCommand(checkShell, "a %s command in list form passes >, | and && as literal arguments",
				"write the command as a string")
		}
		text += quoteShellWord(word.Value) + " "
	}
	return text, nil
}

var (
	// continuationPattern matches a line whose command continues on the next line.
	continuationPattern = regexp.MustCompile(`(?:[;&|({]|\b(?:then|do|else|in|sudo|xargs|exec|--))$`)
	// commandStartPattern matches programs that are rarely an argument of another program.
	commandStartPattern = regexp.MustCompile(
		`^(?:apt(?:-get)?|yum|dnf|systemctl|mkdir|chmod|chown|cd|export|echo|sed|ufw) `)
)

// findFoldingError returns a diagnostic if YAML truncation or line folding changes the meaning of command.
func (c *configChecker) findFoldingError(command *yaml.Node) *Problem {
	const hint = "use a literal block scalar (|) for the command"
	sourceLines := c.listSourceLines(command)
	if len(sourceLines) == 1 && command.Style == 0 && strings.HasPrefix(sourceLines[0], command.Value+" ") &&
		!isValidShell(command.Value) && isValidShell(sourceLines[0]) {
		return new(newDiagnostic(checkShell,
			`YAML parses " #" as the start of a comment, which truncates the command`, hint))
	}
	for i := 1; i < len(sourceLines); i++ {
		previousLine := sourceLines[i-1]
		line := sourceLines[i]
		if !strings.Contains(command.Value, previousLine+" "+line) || previousLine == "" || line == "" {
			continue
		}
		switch {
		case strings.HasSuffix(previousLine, ` \`):
			return new(newDiagnostic(checkShell,
				`YAML folds the command into a single line, where "\ " becomes an argument`, hint))
		case strings.HasPrefix(previousLine, "#"):
			return new(newDiagnostic(checkShell,
				"YAML folds the command into a single line, where # comments out the remainder", hint))
		case strings.HasPrefix(line, "- ") && command.Style == 0:
			return new(newDiagnostic(checkShell, "YAML folds an over-indented entry into the preceding command",
				"indent all entries equally").asWarningIf(!commandStartPattern.MatchString(line[2:])))
		case commandStartPattern.MatchString(line) && !continuationPattern.MatchString(previousLine) &&
			isValidShell(strings.Join(sourceLines[:i], " ")):
			return new(newDiagnostic(checkShell,
				"YAML folds what appear to be two commands into a single line", hint).asWarning())
		}
	}
	return nil
}

// listSourceLines returns the trimmed source lines of a plain or folded scalar, or nil for any other style.
func (c *configChecker) listSourceLines(scalar *yaml.Node) (lines []string) {
	const maxLineLength = 4096 // a single-line list is scanned once per entry, which takes quadratic time
	if scalar.Style&^yaml.FoldedStyle != 0 || scalar.Line > len(c.lines) {
		return nil
	}
	remainder := scalar.Value
	for i, line := range c.lines[scalar.Line-1:] {
		if i == 0 {
			if scalar.Style == yaml.FoldedStyle {
				continue
			}
			if len(line) > maxLineLength {
				return nil
			}
			runes := []rune(line)
			line = string(runes[min(scalar.Column-1, len(runes)):])
		}
		line = strings.TrimSpace(line)
		lines = append(lines, line)
		var isPrefix bool
		remainder, isPrefix = strings.CutPrefix(strings.TrimSpace(remainder), line)
		if !isPrefix || strings.TrimSpace(remainder) == "" {
			break
		}
	}
	return lines
}
