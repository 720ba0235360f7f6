package cloudinit

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"mvdan.cc/sh/v3/syntax"
)

// A Value is a value that a template interpolated into a part.
type Value struct {
	Name   string // the name of the value in the template
	Lead   string // the line prefix before the value, or a suffix of that prefix
	Text   string
	Secret bool // all of Text is a secret, so it is always data and never syntax
}

// valuePlaceholder has no special meaning in YAML or in a shell.
// Substituting it for a value shows the syntactic context of that value.
const valuePlaceholder = "flotillavalue"

// maxReparseCount limits how often a text is parsed again with valuePlaceholder.
const maxReparseCount = 30

// checkValuesInYAML reports interpolated values that YAML would alter. root is nil if the part does not parse.
func (c *checker) checkValuesInYAML(root *yaml.Node) (hasError bool) {
	if len(c.part.Values) == 0 {
		return false
	}
	isParsed := root != nil
	var scalars []*yaml.Node
	if isParsed {
		scalars = collectScalars(root)
	}
	var parsedStrings strings.Builder
	for _, scalar := range scalars {
		if isString(scalar) && !isNull(scalar) {
			parsedStrings.WriteString(scalar.Value + "\x00")
		}
	}
	content := c.part.Content
	reparseCount := 0
	for _, value := range c.part.Values {
		value.Text = strings.TrimRight(normalizeNewlines(value.Text), " \t\n")
		offset := strings.Index(content, value.Lead+value.Text)
		if offset < 0 || value.Text == "" || isPreserved(value.Text, parsedStrings.String(), content) {
			continue
		}
		reparseCount++
		if reparseCount > maxReparseCount {
			break
		}
		offset += len(value.Lead)
		substituted := content[:offset] + valuePlaceholder + content[offset+len(value.Text):]
		if diagnostic := value.findYAMLError(substituted, scalars, isParsed); diagnostic != nil {
			isError := c.addDiagnostic(findLineNumber(content, offset), *diagnostic)
			hasError = hasError || isError
		}
	}
	return hasError
}

// isPreserved reports whether value is a single line that occurs at least as often in parsed as in source.
func isPreserved(value, parsed, source string) bool {
	return !strings.Contains(value, "\n") && strings.Count(parsed, value) >= strings.Count(source, value)
}

var (
	yamlSyntaxPattern   = regexp.MustCompile(`^\s*(?:[\[{"'|>]|- |!!|[\w"-]+:(?:\s|$))`)
	escapedValuePattern = regexp.MustCompile(`''|\\["\\$]|^'.*'$|^".*"$`)
	base64Pattern       = regexp.MustCompile(`^[\w+/=\s]+$`)
)

// findYAMLError returns a diagnostic if YAML alters v. It compares scalars, which come from the part,
// with the scalars of substituted, which is the part with valuePlaceholder instead of v.
func (v Value) findYAMLError(substituted string, scalars []*yaml.Node, isParsed bool) *Problem {
	root, _, _ := parseConfig(substituted)
	if root == nil {
		return nil // v is YAML syntax, or the parse error has another cause
	}
	substitutedScalars := collectScalars(root)
	index := slices.IndexFunc(substitutedScalars, func(scalar *yaml.Node) bool {
		return strings.Contains(scalar.Value, valuePlaceholder)
	})
	if index < 0 {
		return nil
	}
	enclosingScalar := substitutedScalars[index]
	expected := strings.Replace(enclosingScalar.Value, valuePlaceholder, v.Text, 1)
	actual := &yaml.Node{}
	if index < len(scalars) {
		actual = scalars[index]
	}
	isInLiteralBlock := enclosingScalar.Style&yaml.LiteralStyle != 0
	isEntireScalar := enclosingScalar.Style == 0 && enclosingScalar.Value == valuePlaceholder
	isMultiline := strings.Contains(strings.TrimLeft(v.Text, "\n"), "\n")
	hasSameWords := slices.Equal(strings.Fields(actual.Value), strings.Fields(expected))

	const quoteHint = "quote the entire scalar with jsonencode(), or use a literal block scalar (|)"
	const blockHint = "use a literal block scalar (|) with indent()"
	switch {
	case isInLiteralBlock && hasSameWords:
		return nil
	case isInLiteralBlock:
		return new(v.newDiagnostic("has multiple lines, and only the first is inside its YAML block",
			"use indent(N, ...), where N is the indentation of the block"))
	case isMultiline && hasSameWords && strings.Count(actual.Value, "\n") < strings.Count(expected, "\n"):
		isPEM := strings.Contains(v.Text, "-----BEGIN")
		if !isPEM && base64Pattern.MatchString(v.Text) && !strings.Contains(strings.TrimSpace(v.Text), " ") {
			return nil
		}
		return new(v.newDiagnostic("has multiple lines, which YAML folds into a single line", blockHint).
			asWarningIf(!isPEM && !v.Secret))
	case hasSameWords && !isEntireScalar, hasSameWords && isString(actual) && !isNull(actual):
		return nil
	case hasSameWords:
		isAltered := isCoerced(actual) || isNull(actual)
		isHarmless := !isAltered || strings.Contains(v.Lead, "permissions") || !strings.ContainsAny(v.Text, "0:")
		if !v.Secret && isHarmless {
			return nil
		}
		return new(v.newDiagnostic("is parsed by YAML as a number or a boolean, not as a string", quoteHint).
			asWarningIf(!v.Secret || !isAltered))
	case !isParsed && isMultiline:
		return new(v.newDiagnostic("has multiple lines, which make the YAML invalid", blockHint))
	case !isParsed:
		return new(v.newDiagnostic("makes the surrounding YAML invalid", quoteHint))
	case isMultiline, !v.Secret && isYAMLFragment(v.Text):
		return nil // v is intentional YAML syntax
	}
	isFlowSequence := isEntireScalar && strings.HasPrefix(v.Text, "[") && actual.Value != ""
	return new(v.newDiagnostic("has characters that YAML parses as syntax, so the value would be altered", quoteHint).
		asWarningIf(!v.Secret || escapedValuePattern.MatchString(v.Text) || isFlowSequence))
}

func isYAMLFragment(text string) bool {
	return yamlSyntaxPattern.MatchString(text) || escapedValuePattern.MatchString(text) ||
		strings.HasPrefix(text, "# ") || strings.HasPrefix(text, "*")
}

func (v Value) newDiagnostic(message, hint string) Problem {
	return newDiagnostic(checkValue, v.Name+" "+message, hint)
}

const shellExpansionSyntax = "`|" + `\$[\w{(@*#?$!-]|\\[$\\` + "`]"

// The characters that a shell interprets in each quoting context.
var (
	singleQuotedSyntaxPattern = regexp.MustCompile(`'`)
	doubleQuotedSyntaxPattern = regexp.MustCompile(shellExpansionSyntax + `|"|\\$`)
	heredocSyntaxPattern      = regexp.MustCompile(shellExpansionSyntax)
	unquotedSyntaxPattern     = regexp.MustCompile(shellExpansionSyntax + `|[\s|&;<>()'"\\]`)
)

var (
	argumentListPattern = regexp.MustCompile(`(?:^|\s)-\S+\s|\s-|\s\w+=`)
	// passwordPattern matches a single word in which $ is followed by an implausible variable name.
	passwordPattern = regexp.MustCompile(`^\S*\$(?:\d\S|[A-Z_]*[a-z]\w*\d|[A-Z]+[a-z])\S*$`)
)

// checkValuesInShell reports interpolated values that the shell would alter in s.
// A value that is not a secret may be intentional shell syntax, so it causes at most a warning.
func (c *checker) checkValuesInShell(s script) (hasError bool) {
	// After YAML decoding, a value can be located only by its text. A shorter value could match by coincidence.
	const minValueLength = 4
	checkedTexts := map[string]bool{}
	for _, value := range c.part.Values {
		value.Text = strings.TrimRight(value.Text, "\r\n")
		isUnsafeSecret := value.Secret && hasUnquotedSyntax(value.Text)
		if !isUnsafeSecret && !passwordPattern.MatchString(value.Text) {
			continue
		}
		if len(value.Text) < minValueLength || checkedTexts[value.Text] || len(checkedTexts) == maxReparseCount ||
			!strings.Contains(s.text, value.Text) {
			continue
		}
		checkedTexts[value.Text] = true
		statements, _ := parseShell(strings.ReplaceAll(s.text, value.Text, valuePlaceholder))
		position, isUnquoted := value.findUnsafePosition(statements)
		if !position.IsValid() {
			continue
		}
		isArgumentList := isUnquoted && argumentListPattern.MatchString(value.Text)
		canBeIntentional := !value.Secret || escapedValuePattern.MatchString(value.Text) || isArgumentList
		isError := c.addScriptDiagnostic(s, position, value.newDiagnostic(
			"has characters that the shell parses as syntax in this context, so the value would be altered",
			`write '${replace(VALUE, "'", "'\\''")}', or use a here-document that starts with <<'END'`,
		).asWarningIf(canBeIntentional))
		hasError = hasError || isError
	}
	return hasError
}

// findUnsafePosition returns the first position of valuePlaceholder in statements at which the shell would
// interpret characters of v.Text, and whether that position is unquoted.
func (v Value) findUnsafePosition(statements []*syntax.Stmt) (position syntax.Pos, isUnquoted bool) {
	// A word part with no entry is unquoted. A nil entry means that any text is acceptable.
	syntaxPatterns := map[syntax.Node]*regexp.Regexp{}
	setSyntaxPattern := func(parts []syntax.WordPart, pattern *regexp.Regexp) {
		for _, part := range parts {
			syntaxPatterns[part] = pattern
		}
	}
	syntax.Walk(&syntax.File{Stmts: statements}, func(node syntax.Node) bool {
		if position.IsValid() {
			return false
		}
		switch node := node.(type) {
		case *syntax.CallExpr:
			if len(node.Args) > 0 && node.Args[0].Lit() == valuePlaceholder { // v is a command
				setSyntaxPattern(node.Args[0].Parts, nil)
			}
		case *syntax.DblQuoted:
			setSyntaxPattern(node.Parts, doubleQuotedSyntaxPattern)
		case *syntax.Redirect:
			if node.Hdoc == nil {
				break
			}
			if delimiter := node.Word.Lit(); delimiter != "" && !strings.Contains(delimiter, `\`) {
				setSyntaxPattern(node.Hdoc.Parts, heredocSyntaxPattern)
			} else {
				setSyntaxPattern(node.Hdoc.Parts, nil)
			}
		case *syntax.SglQuoted:
			if strings.Contains(node.Value, valuePlaceholder) && singleQuotedSyntaxPattern.MatchString(v.Text) {
				position = node.Pos()
			}
		case *syntax.Lit:
			pattern, isQuoted := syntaxPatterns[node]
			if !isQuoted {
				pattern = unquotedSyntaxPattern
			}
			isCommentStart := !isQuoted && strings.HasPrefix(node.Value, valuePlaceholder) &&
				strings.HasPrefix(v.Text, "#") && strings.HasSuffix(v.Lead, " ")
			if !strings.Contains(node.Value, valuePlaceholder) || pattern == nil {
				break
			}
			if pattern.MatchString(v.Text) || isCommentStart {
				position = node.Pos()
				isUnquoted = !isQuoted
			}
		}
		return !position.IsValid()
	})
	return position, isUnquoted
}

func hasUnquotedSyntax(text string) bool {
	return unquotedSyntaxPattern.MatchString(text) || strings.HasPrefix(text, "#")
}
