package cloudinit

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

// A configChecker validates a single cloud-config part.
type configChecker struct {
	*checker
	root    *yaml.Node
	lines   []string
	anchors map[string]bool
	visited map[schemaVisit]bool // prevents aliases from causing repeated validation of a node
}

// A setting is the value of a top-level key, with the label of the part that sets it.
type setting struct {
	partLabel string
	value     *yaml.Node
}

const configDiscardedSuffix = ", so cloud-init would discard the entire cloud-config"

func (c *checker) checkCloudConfig() {
	root, line, diagnostic := parseConfig(c.part.Content)
	if hasError := c.checkValuesInYAML(root); hasError {
		return // any other diagnostic probably has the same cause
	}
	if diagnostic != nil {
		c.addDiagnostic(line, *diagnostic)
		return
	}
	config := &configChecker{
		checker: c,
		root:    root,
		lines:   strings.Split(c.part.Content, "\n"),
		anchors: map[string]bool{},
		visited: map[schemaVisit]bool{},
	}
	config.checkTagsAndKeys(root)
	config.checkPyYAMLSyntax(root, blockContext)
	config.checkSchema("", root, configSchema)
	config.checkCommands("bootcmd")
	programLines := config.checkCommands("runcmd")
	config.checkWriteFiles(programLines)
	config.checkPackages()
	config.checkUsers()
	config.checkOverriddenKeys()
}

// parseConfig returns the top-level mapping of text, which may be empty, or a diagnostic and its line.
func parseConfig(text string) (root *yaml.Node, line int, _ *Problem) {
	if offset := strings.IndexFunc(text, isUnprintable); offset >= 0 {
		return nil, findLineNumber(text, offset), new(newDiagnostic(checkYAML,
			"a control character is invalid in YAML"+configDiscardedSuffix,
			"delete the character; it may come from a pasted dash or quotation mark",
		).withDetail(fmt.Sprintf("%U", []rune(text[offset:])[0])))
	}
	var document, secondDocument yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	err := decoder.Decode(&document)
	if err == nil {
		if err = decoder.Decode(&secondDocument); err == nil {
			return nil, secondDocument.Line, new(newDiagnostic(checkYAML,
				"a second YAML document is not supported"+configDiscardedSuffix, "remove the --- line"))
		}
	}
	if !errors.Is(err, io.EOF) {
		detail := err.Error()
		if loadError, ok := errors.AsType[*yaml.LoadError](err); ok {
			line = loadError.Mark.Line
			detail = loadError.Message
		}
		return nil, line, new(newParseDiagnostic(checkYAML, "the YAML does not parse", detail,
			"check the indentation; use indent() or yamlencode() to interpolate a multi-line value"))
	}
	if len(document.Content) == 0 || isNull(document.Content[0]) {
		return &yaml.Node{Kind: yaml.MappingNode}, 0, nil
	}
	root = document.Content[0]
	if root.Kind != yaml.MappingNode {
		return nil, root.Line, new(newDiagnostic(checkYAML, "the cloud-config is not a mapping",
			"write top-level keys such as runcmd: without indentation, or start a script with #!"))
	}
	return root, 0, nil
}

// checkTagsAndKeys reports custom tags, non-scalar keys and duplicate keys in node and its descendants.
func (c *configChecker) checkTagsAndKeys(node *yaml.Node) {
	if node.Style&yaml.TaggedStyle != 0 && len(node.Tag) > 1 && !strings.HasPrefix(node.Tag, "!!") {
		c.addDiagnostic(node.Line, newDiagnostic(checkYAML, "YAML parses a leading ! as a tag"+configDiscardedSuffix,
			"quote the value").withDetail(node.Tag))
	}
	if node.Kind == yaml.MappingNode {
		keyLines := map[string]int{}
		for key := range iteratePairs(node) {
			previousLine, isDuplicate := keyLines[key.Value]
			switch {
			case key.Kind != yaml.ScalarNode:
				c.addDiagnostic(key.Line, newDiagnostic(checkYAML, "a key is a list or a mapping"+configDiscardedSuffix,
					"quote the value; for {{ jinja }}, the first line must be ## template: jinja"))
			case isDuplicate && key.Value != "<<" && !hasJinjaPlaceholder(key.Value):
				c.addDiagnostic(key.Line, newDiagnostic(checkYAML,
					"a duplicate key would silently replace the first", "merge the two values under one key",
				).withDetail(fmt.Sprintf("%s is also on line %d", key.Value, previousLine+c.part.lineOffset)))
			}
			keyLines[key.Value] = key.Line
		}
	}
	for _, child := range node.Content {
		c.checkTagsAndKeys(child)
	}
}

func (c *configChecker) checkPackages() {
	for _, entry := range listItems(findField(c.root, "packages")) {
		hasPackageManager := findField(entry, "apt") != nil || findField(entry, "snap") != nil
		isUnknownMapping := entry.Kind == yaml.MappingNode && !hasPackageManager
		if isUnknownMapping || len(listItems(entry)) > 2 {
			c.addDiagnostic(entry.Line, newDiagnostic(checkShape, "a packages entry has an invalid format",
				"write a package name, or [name, version]"))
		}
	}
}

// checkOverriddenKeys reports top-level keys that would replace a different value from a preceding part.
func (c *configChecker) checkOverriddenKeys() {
	hasMergeType := c.part.MergeType != "" ||
		findField(c.root, "merge_how") != nil || findField(c.root, "merge_type") != nil
	for key, value := range iteratePairs(c.root) {
		prior, ok := c.priorSettings[key.Value]
		isConflict := ok && prior.partLabel != c.part.label && !isSameScalar(prior.value, value) && !isNull(prior.value)
		if isConflict && !hasMergeType {
			c.addDiagnostic(key.Line, newDiagnostic(checkMerge,
				"a key would silently replace the same key of "+prior.partLabel,
				"set the key in only one part, or give this part merge_type = "+recommendedMergeType,
			).withDetail(key.Value))
		}
		c.priorSettings[key.Value] = setting{c.part.label, value}
	}
}

const recommendedMergeType = `"list(append)+dict(no_replace,recurse_list)+str()"`

var mergerPattern = regexp.MustCompile(`(?i)\A *(?:(?:list|dict|str)\([\w, -]*\))? *\z`)

// isValidMergeType reports whether mergeType is well-formed and has a dict merger, without which no key is merged.
func isValidMergeType(mergeType string) bool {
	for merger := range strings.SplitSeq(mergeType, "+") {
		if !mergerPattern.MatchString(merger) {
			return false
		}
	}
	return strings.Contains(strings.ToLower(mergeType), "dict(")
}
