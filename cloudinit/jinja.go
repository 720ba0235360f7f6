package cloudinit

import (
	"regexp"
	"slices"
	"strings"
)

// jinjaPlaceholder replaces each jinja expression, whose value is unknown until boot.
const jinjaPlaceholder = "flotillajinja"

func hasJinjaPlaceholder(text string) bool { return strings.Contains(text, jinjaPlaceholder) }

var (
	flotillaExpressionPattern = regexp.MustCompile(
		`\$\{~?\s*(?:self\.(?:ip|index|arrival)\b|(?:nodes|peers)\[[^\]]+\]\.\w)`)
	hclExpressionPattern = regexp.MustCompile(`\$\{~?\s*(?:(?:self|cluster|group|var|local)\.\w|join\(")`)
	hclDirectivePattern  = regexp.MustCompile(`%\{~? *(?:for|if) `)
	instanceDataPattern  = regexp.MustCompile(`(?m)^[^#\n]*\{\{-?\s*(?:v1|ds)\.\w`)
	// nestedRenderingPattern matches user_data that renders jinja on the node, or embeds a jinja template.
	nestedRenderingPattern = regexp.MustCompile(`cloud-init +(?:query|devel)|(?im)^\s+## *template: *jinja`)
	jinjaTagStartPattern   = regexp.MustCompile(`\{[{%#]`)
	jinjaEndRawPattern     = regexp.MustCompile(`\{%[-+]?\s*endraw\s*[-+]?%\}`)
	jinjaStringPattern     = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'`)
	// nonJinjaSyntaxPattern matches the body of a {{...}} in another template language, such as Go's.
	nonJinjaSyntaxPattern  = regexp.MustCompile(`^\s*$|^[-+]?\s*\.|\.\s*-?$|\$|^[-+]?\s*\w+ +\.[A-Z]`)
	placeholderLinePattern = regexp.MustCompile(`(?m)^[ \t]*` + jinjaPlaceholder + `[ \t]*$`)
)

// checkUnrenderedTemplates reports HCL and jinja template syntax that would never be rendered.
func (c *checker) checkUnrenderedTemplates() (hasError bool) {
	content := c.part.Content
	for _, pattern := range []*regexp.Regexp{flotillaExpressionPattern, hclExpressionPattern, hclDirectivePattern} {
		if match := pattern.FindStringIndex(content); match != nil {
			hasError = c.addDiagnostic(findLineNumber(content, match[0]), newDiagnostic(checkEscape,
				"the content has an unrendered ${...} or %{...} template sequence",
				"read the file with templatefile(), not file()",
			).asWarningIf(pattern != flotillaExpressionPattern)) // Terraform on the node may render it
			break
		}
	}
	if c.part.effectiveType != typeJinja && strings.Contains(content, "{{") &&
		!nestedRenderingPattern.MatchString(content) {
		if match := instanceDataPattern.FindStringIndex(content); match != nil {
			c.addDiagnostic(findLineNumber(content, match[0]), newDiagnostic(checkJinja,
				"a jinja expression would not be rendered",
				"add ## template: jinja as line 1, above the header",
			).asWarning()) // a program on the node may render it
		}
	}
	return hasError
}

// checkJinjaTemplate replaces the current part with an approximation of its rendered text, and validates that text.
func (c *checker) checkJinjaTemplate() {
	_, body, _ := strings.Cut(c.part.Content, "\n")
	scanner := &jinjaScanner{source: body}
	text, diagnostic := scanner.stripTags()
	if diagnostic != nil {
		c.addDiagnostic(findLineNumber(body, scanner.offset)+1, *diagnostic)
		return
	}
	c.isUncertain = scanner.hasControlFlow || placeholderLinePattern.MatchString(text)
	rendered, removedLineCount := normalizeText(placeholderLinePattern.ReplaceAllString(text, ""))
	c.part.Content = rendered
	c.part.effectiveType = detectContentType(rendered)
	c.part.lineOffset += 1 + removedLineCount
	renderableTypes := []string{typeCloudConfig, typeCloudConfig + "-jsonp", typeShellScript, typeBoothook}
	switch {
	case slices.Contains(renderableTypes, c.part.effectiveType):
		c.checkContent()
	case strings.TrimSpace(rendered) != "":
		c.addDiagnostic(1, newDiagnostic(checkJinja,
			"no header follows ## template: jinja, so cloud-init would ignore the content",
			"add #cloud-config or a #! line below it"))
	}
}

// A jinjaScanner approximates the rendered text of a jinja template.
type jinjaScanner struct {
	source          string
	offset          int // the number of bytes of source that have been consumed
	output          strings.Builder
	isBranchOmitted []bool // for each open block, whether its first branch has ended
	hasControlFlow  bool
}

var jinjaClosingDelimiters = map[string]string{"{{": "}}", "{%": "%}", "{#": "#}"}

// stripTags returns s.source with jinjaPlaceholder for each expression and only the first branch of each block.
// Line numbers are preserved. If it returns a diagnostic, s.offset is the position of the error.
func (s *jinjaScanner) stripTags() (text string, _ *Problem) {
	for {
		remainder := s.source[s.offset:]
		match := jinjaTagStartPattern.FindStringIndex(remainder)
		if match == nil {
			break
		}
		literalText := remainder[:match[0]]
		s.replaceInput(literalText, literalText)
		if diagnostic := s.scanTag(); diagnostic != nil {
			return "", diagnostic
		}
	}
	if len(s.isBranchOmitted) > 0 {
		return "", newJinjaDiagnostic("a jinja block has no end tag")
	}
	return s.output.String() + s.source[s.offset:], nil
}

// scanTag consumes the tag that starts at s.offset.
func (s *jinjaScanner) scanTag() *Problem {
	remainder := s.source[s.offset:]
	delimiter := remainder[:2]
	body, _, isClosed := strings.Cut(remainder[2:], jinjaClosingDelimiters[delimiter])
	if !isClosed {
		return newJinjaDiagnostic("the jinja delimiter " + delimiter + " is not closed")
	}
	tag := remainder[:len(body)+2*len(delimiter)]
	keyword := identifierPrefixPattern.FindString(strings.TrimLeft(body, "-+ \t\n"))
	switch {
	case delimiter == "{{" && isNonJinjaExpression(body):
		return newJinjaDiagnostic("a {{...}} is not valid jinja")
	case delimiter == "{{":
		s.replaceInput(tag, jinjaPlaceholder)
		return nil
	case delimiter == "{#":
	case keyword == "raw":
		endTag := jinjaEndRawPattern.FindStringIndex(remainder)
		if endTag == nil || endTag[0] < len(tag) {
			return newJinjaDiagnostic("{% raw %} has no {% endraw %}")
		}
		s.replaceInput(remainder[:endTag[1]], remainder[len(tag):endTag[0]])
		return nil
	case keyword == "if", keyword == "for":
		s.isBranchOmitted = append(s.isBranchOmitted, false)
		s.hasControlFlow = true
	case keyword == "else", keyword == "elif", keyword == "endif", keyword == "endfor":
		if len(s.isBranchOmitted) == 0 {
			return newJinjaDiagnostic("a jinja block has no start tag")
		}
		lastIndex := len(s.isBranchOmitted) - 1
		if strings.HasPrefix(keyword, "end") {
			s.isBranchOmitted = s.isBranchOmitted[:lastIndex]
		} else {
			s.isBranchOmitted[lastIndex] = true
		}
	case keyword != "set" || !strings.Contains(body, "="):
		s.hasControlFlow = true
	}
	s.replaceInput(tag, "")
	return nil
}

// replaceInput consumes input and emits replacement, padded to the same line count.
// In an omitted branch it emits only the padding.
func (s *jinjaScanner) replaceInput(input, replacement string) {
	if slices.Contains(s.isBranchOmitted, true) {
		replacement = ""
	}
	padding := strings.Repeat("\n", strings.Count(input, "\n")-strings.Count(replacement, "\n"))
	s.output.WriteString(replacement + padding)
	s.offset += len(input)
}

func isNonJinjaExpression(body string) bool {
	return nonJinjaSyntaxPattern.MatchString(jinjaStringPattern.ReplaceAllString(body, "s")) &&
		!strings.ContainsAny(jinjaStringPattern.ReplaceAllString(body, ""), `'"`)
}

func newJinjaDiagnostic(cause string) *Problem {
	return new(newDiagnostic(checkJinja, cause+", so cloud-init would discard the entire part",
		"enclose text that is not jinja in {% raw %} and {% endraw %}"))
}
