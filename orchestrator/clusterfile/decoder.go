package clusterfile

import (
	"fmt"
	"math/big"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/template"
)

// A decoder evaluates the attributes of a block, and collects the errors so that
// they are reported together. A null attribute is treated as unset.
type decoder struct {
	*block
	scope          *scope
	bindings       map[string]cty.Value // the iterator of a dynamic block
	stack          []string             // see evaluation.stack
	errs           []error
	interpolations []template.Interpolation // of the most recently evaluated attribute
}

func (s *scope) newDecoder(source *block) *decoder { return &decoder{block: source, scope: s} }

func (d *decoder) addError(err error) { d.errs = append(d.errs, err) }

// joinErrors removes duplicates, because an invalid variable fails every expression that refers to it.
func (d *decoder) joinErrors() error { return diag.JoinDistinct(d.errs...) }

func (d *decoder) hasErrors() bool { return len(d.errs) > 0 }

func (d *decoder) hasAttribute(name string) bool { return d.attributes[name] != nil }

// qualifyName prefixes the attribute name with the block type, except in a cluster or group block.
func (d *decoder) qualifyName(name string) string {
	if d.blockType == "group" || d.blockType == "cluster" {
		return name
	}
	return d.blockType + "." + name
}

// getErrorCode returns the code for an invalid attribute value in the block.
func (d *decoder) getErrorCode() diag.Code {
	switch d.blockType {
	case "allow":
		return diag.InvalidFirewallRule
	case "ready", "leave", "drain":
		return diag.InvalidProbe
	case "file":
		return diag.InvalidFile
	case "variable", "validation":
		return diag.InvalidVariable
	}
	return diag.InvalidClusterFile
}

// locateAttribute returns the location of the attribute name, or of the block if the attribute is unset.
func (d *decoder) locateAttribute(name string) hcl.Range {
	if d.hasAttribute(name) {
		return d.attributes[name].Range
	}
	return d.location
}

// newAttributeError returns an error that starts with the location and qualified name of the attribute.
func (d *decoder) newAttributeError(name, format string, args ...any) *diag.Error {
	return template.Errorf(d.getErrorCode(), d.locateAttribute(name),
		"%s %s", d.qualifyName(name), fmt.Sprintf(format, args...))
}

func (d *decoder) evaluateAttribute(name string) (cty.Value, error) {
	if !d.hasAttribute(name) {
		return cty.NullVal(cty.DynamicPseudoType), nil
	}
	e := &evaluation{scope: d.scope, subject: d.qualifyName(name), bindings: d.bindings, stack: d.stack}
	value, err := e.evaluateTopLevel(d.attributes[name].Expr)
	d.interpolations = e.trace.Interpolations
	return value, err
}

// decodeValue converts the attribute name to expectedType. The value may be sensitive.
// It returns false if the attribute is unset or invalid.
func (d *decoder) decodeValue(name string, expectedType cty.Type) (cty.Value, bool) {
	value, err := d.evaluateAttribute(name)
	if err != nil {
		d.addError(err)
		return cty.NilVal, false
	}
	if value.IsNull() {
		return cty.NilVal, false
	}
	converted, err := convert.Convert(value, expectedType)
	if err != nil {
		if _, _, textErr := template.ConvertToText(value); expectedType == cty.String && textErr != nil {
			d.addError(d.newAttributeError(name, "must be a string: %v", textErr).WithHints(diag.Hints(textErr)...))
		} else {
			d.addError(d.newAttributeError(name, "must be a %s", expectedType.FriendlyName()))
		}
		return cty.NilVal, false
	}
	if expectedType.IsListType() && slices.ContainsFunc(template.Reveal(converted).AsValueSlice(), cty.Value.IsNull) {
		err = d.newAttributeError(name, "contains a null element")
		if d.scope.cluster != nil {
			err = d.scope.addNullIPHint(err)
		}
		d.addError(err)
		return cty.NilVal, false
	}
	return converted, true
}

// decodeNonsensitive is decodeValue for an attribute that appears in plans, names or tags.
func (d *decoder) decodeNonsensitive(name string, expectedType cty.Type) (cty.Value, bool) {
	value, ok := d.decodeValue(name, expectedType)
	if ok && template.IsSensitive(value) {
		d.addError(template.Errorf(diag.SensitiveValue, d.locateAttribute(name),
			"%s is derived from a sensitive value and would be displayed", d.qualifyName(name)).
			WithHint("wrap the value in nonsensitive(...) if it is not a secret"))
		return cty.NilVal, false
	}
	return value, ok
}

func (d *decoder) decodeString(name, defaultValue string) string {
	if value, ok := d.decodeNonsensitive(name, cty.String); ok {
		return value.AsString()
	}
	return defaultValue
}

func (d *decoder) decodeBool(name string, defaultValue bool) bool {
	if value, ok := d.decodeNonsensitive(name, cty.Bool); ok {
		return value.True()
	}
	return defaultValue
}

func (d *decoder) decodeStrings(name string, defaultValue []string) []string {
	if value, ok := d.decodeNonsensitive(name, cty.List(cty.String)); ok {
		return convertToStrings(value)
	}
	return defaultValue
}

func convertToStrings(list cty.Value) []string {
	result := []string{}
	for _, element := range template.Reveal(list).Elements() {
		result = append(result, element.AsString())
	}
	return result
}

// convertToInt returns value, and whether it is an integer from 0 to maxValue.
func convertToInt(value cty.Value, maxValue int) (int, bool) {
	number, accuracy := template.Reveal(value).AsBigFloat().Int64()
	return int(number), accuracy == big.Exact && number >= 0 && number <= int64(maxValue)
}

// decodeBlocks calls decodeBlock for each nested block of blockType, and expands dynamic blocks.
func (d *decoder) decodeBlocks(blockType string, decodeBlock func(*decoder)) {
	for _, child := range d.listChildren(blockType) {
		for _, bindings := range d.expandBlock(child) {
			childDecoder := &decoder{block: child, scope: d.scope, bindings: bindings}
			decodeBlock(childDecoder)
			d.errs = append(d.errs, childDecoder.errs...)
		}
	}
}

// decodeSingleBlock is decodeBlocks for a blockType that may occur at most once.
func (d *decoder) decodeSingleBlock(blockType string, decodeBlock func(*decoder)) {
	blockCount := 0
	d.decodeBlocks(blockType, func(child *decoder) {
		blockCount++
		if blockCount > 1 {
			child.addError(template.Errorf(diag.InvalidClusterFile, child.location,
				"a %s block may contain only one %s block", d.blockType, blockType))
		}
		decodeBlock(child)
	})
}

// expandBlock returns the iterator binding of each instance of child. A static block has a single nil binding.
func (d *decoder) expandBlock(child *block) (instances []map[string]cty.Value) {
	if child.forEach == nil {
		return []map[string]cty.Value{nil}
	}
	value, err := d.scope.evaluateExpression(child.forEach, child.blockType+".for_each")
	collection, marks := value.Unmark()
	isIterable := err == nil && !collection.IsNull() && collection.CanIterateElements()
	if err == nil && !isIterable {
		err = template.Errorf(diag.InvalidClusterFile, child.forEach.Range(),
			"for_each must be a list, a set or a map").WithHint("use [] to generate no blocks")
	}
	if err != nil {
		d.addError(err)
		return nil
	}
	for key, element := range collection.Elements() {
		iterator := cty.ObjectVal(map[string]cty.Value{"key": key.WithMarks(marks), "value": element.WithMarks(marks)})
		instances = append(instances, map[string]cty.Value{child.iteratorName: iterator})
	}
	return instances
}
