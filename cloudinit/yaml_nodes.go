package cloudinit

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

func resolveAlias(node *yaml.Node) *yaml.Node { return cmp.Or(node.Alias, node) }

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

func isTrue(node *yaml.Node) bool {
	return node != nil && slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(node.Value))
}

func isSameScalar(a, b *yaml.Node) bool {
	return a.Kind == yaml.ScalarNode && b.Kind == yaml.ScalarNode && a.Value == b.Value
}

// listItems returns the items of sequence, or nil if it is not a sequence node.
func listItems(sequence *yaml.Node) []*yaml.Node {
	if sequence == nil || sequence.Kind != yaml.SequenceNode {
		return nil
	}
	items := make([]*yaml.Node, len(sequence.Content))
	for i, item := range sequence.Content {
		items[i] = resolveAlias(item)
	}
	return items
}

// iteratePairs yields the keys and values of node, or nothing if it is not a mapping node.
func iteratePairs(node *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		if node == nil || node.Kind != yaml.MappingNode {
			return
		}
		for i := 0; i+1 < len(node.Content); i += 2 {
			if !yield(resolveAlias(node.Content[i]), resolveAlias(node.Content[i+1])) {
				return
			}
		}
	}
}

func findField(mapping *yaml.Node, name string) *yaml.Node {
	for key, value := range iteratePairs(mapping) {
		if key.Value == name {
			return value
		}
	}
	return nil
}

func findFieldText(mapping *yaml.Node, name string) string {
	if value := findField(mapping, name); value != nil && !isNull(value) {
		return value.Value
	}
	return ""
}

// parseGroupNames returns the names in node, which cloud-init accepts as "a, b", a list, or the keys of a mapping.
func parseGroupNames(node *yaml.Node) (names []string) {
	if node == nil {
		return nil
	}
	for _, entry := range append(listItems(node), node) {
		if entry.Kind == yaml.ScalarNode {
			names = append(names, strings.Fields(strings.ReplaceAll(entry.Value, ",", " "))...)
		}
		for key := range iteratePairs(entry) {
			names = append(names, key.Value)
		}
	}
	return names
}

// collectScalars returns every scalar key and value in the subtree of node.
func collectScalars(node *yaml.Node) (scalars []*yaml.Node) {
	if node.Kind == yaml.ScalarNode {
		return []*yaml.Node{node}
	}
	for _, child := range node.Content {
		scalars = append(scalars, collectScalars(child)...)
	}
	return scalars
}

// mapScalarLine converts a 1-based line of scalar's value to a line of the YAML source.
// The result is exact only for a literal block scalar.
func mapScalarLine(scalar *yaml.Node, line int) int {
	if scalar.Style&yaml.LiteralStyle != 0 {
		return scalar.Line + line
	}
	return scalar.Line
}
