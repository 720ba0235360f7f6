package cloudinit

import (
	"regexp"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"
)

// cloud-init parses YAML with PyYAML, which implements YAML 1.1 and rejects some input that
// go.yaml.in/yaml accepts. This file models the differences.

var (
	// nonStringPattern matches the plain scalars that PyYAML parses as a boolean, a number or a date.
	nonStringPattern = regexp.MustCompile(`^(?:` + booleanLiterals +
		`|[-+]?(?:0b[01_]+|0x[\da-fA-F_]+|0[0-7_]*|[1-9][\d_]*(?::[0-5]?\d)*|\d[\d_]*\.[\d_]*)|\d{4}-\d\d-\d\d)$`)
	// coercedPattern matches the plain scalars whose text changes when Python converts their value to a string.
	coercedPattern = regexp.MustCompile(`^(?:yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF|null|~|` +
		`0[0-7]+|[1-9]\d*(?::[0-5]?\d)+|\d+\.\d+0)$`)
	// unprefixedOctalPattern matches common file modes without their leading 0.
	unprefixedOctalPattern = regexp.MustCompile(`^(?:[67][0-7][0-7]|[45][045][045])$`)
)

const booleanLiterals = `yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF|true|True|TRUE|false|False|FALSE`

func isUnprintable(r rune) bool {
	isForbiddenControl := unicode.IsControl(r) && !strings.ContainsRune("\t\n\r\u0085", r)
	return isForbiddenControl || r == 0xfffe || r == 0xffff
}

func isPlainScalar(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Style == 0 }

func isString(node *yaml.Node) bool {
	if node.Kind != yaml.ScalarNode {
		return false
	}
	return node.Style != 0 || !nonStringPattern.MatchString(node.Value)
}

func isCoerced(node *yaml.Node) bool {
	return isPlainScalar(node) && coercedPattern.MatchString(node.Value)
}

// A yamlContext is the style of the collections that enclose a node.
type yamlContext int

const (
	blockContext yamlContext = iota
	flowContext              // inside [...] or {...}
)

// checkPyYAMLSyntax reports syntax in node and its descendants that only PyYAML rejects.
func (c *configChecker) checkPyYAMLSyntax(node *yaml.Node, context yamlContext) {
	rejectSyntax := func(description, hint string) {
		c.addDiagnostic(node.Line, newDiagnostic(checkYAML, "PyYAML rejects "+description+configDiscardedSuffix, hint))
	}
	if node.Anchor != "" && node.Kind != yaml.AliasNode {
		if c.anchors[node.Anchor] {
			rejectSyntax("a duplicate anchor name", "rename the anchor")
		}
		c.anchors[node.Anchor] = true
	}
	if isPlainScalar(node) && node.Value != "" {
		switch {
		case node.Value == "=":
			rejectSyntax("an unquoted =", "quote the value")
		case context == flowContext && strings.Contains(node.Value, "?"):
			rejectSyntax("an unquoted ? inside [...] or {...}", "quote the value")
		case c.hasUnquotedTab(node):
			rejectSyntax("a tab outside quotes", "use spaces, or quote the value")
		}
	}
	if node.Style&yaml.FlowStyle != 0 {
		context = flowContext
	}
	for _, child := range node.Content {
		c.checkPyYAMLSyntax(child, context)
	}
}

// hasUnquotedTab reports whether the plain scalar node, or the whitespace around it, contains a tab.
func (c *configChecker) hasUnquotedTab(node *yaml.Node) bool {
	if node.Line > len(c.lines) || !strings.Contains(c.lines[node.Line-1], "\t") {
		return false
	}
	line := []rune(c.lines[node.Line-1])
	startIndex := min(node.Column-1, len(line))
	prefix := string(line[:startIndex])
	suffix := strings.TrimPrefix(string(line[startIndex:]), node.Value)
	leadingWhitespace := prefix[len(strings.TrimRight(prefix, " \t")):]
	trailingWhitespace := suffix[:len(suffix)-len(strings.TrimLeft(suffix, " \t"))]
	return strings.Contains(leadingWhitespace+node.Value+trailingWhitespace, "\t")
}
