package clusterfile

import (
	"errors"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/template"
)

type variable struct {
	*block
	assignment assignment // the assignment with the highest precedence
}

// evaluateVariable returns the value of the variable name, and checks its validation blocks.
func (f *File) evaluateVariable(name string, stack []string) (cty.Value, error) {
	v := f.variables[name]
	root := f.rootScope
	value, err := root.getOrCompute("raw var."+name, func() (cty.Value, error) { return v.computeValue(root) })
	// A validation refers to the variable that it validates.
	if err != nil || slices.Contains(stack, "var."+name) {
		return value, err
	}
	return root.getOrCompute("var."+name, func() (cty.Value, error) { return value, v.checkValidations(root, stack) })
}

// evaluateConstant evaluates a default or an assigned value, which cannot use variables or functions.
func evaluateConstant(expr hcl.Expression) (cty.Value, error) {
	value, diags := expr.Value(nil)
	return value, overrideCode(diag.InvalidVariable, template.ConvertDiagnostics(diags))
}

// A valueConstraint is the evaluated declaration of a variable.
type valueConstraint struct {
	valueType         cty.Type
	attributeDefaults *typeexpr.Defaults
	isSensitive       bool
	isNullable        bool
	isRedacted        bool // errors must not quote the value
}

func (v *variable) parseType() (cty.Type, *typeexpr.Defaults, error) {
	attribute := v.attributes["type"]
	if attribute == nil {
		return cty.DynamicPseudoType, nil, nil
	}
	switch hcl.ExprAsKeyword(attribute.Expr) {
	case "list":
		return cty.List(cty.DynamicPseudoType), nil, nil
	case "map":
		return cty.Map(cty.DynamicPseudoType), nil, nil
	}
	valueType, defaults, diags := typeexpr.TypeConstraintWithDefaults(attribute.Expr)
	return valueType, defaults, overrideCode(diag.InvalidVariable, template.ConvertDiagnostics(diags))
}

// computeValue returns the assigned or default value of v. It does not check the validation blocks.
func (v *variable) computeValue(root *scope) (cty.Value, error) {
	valueType, attributeDefaults, err := v.parseType()
	if err != nil {
		return cty.NilVal, err
	}
	d := root.newDecoder(v.block)
	constraint := valueConstraint{
		valueType: valueType, attributeDefaults: attributeDefaults,
		isSensitive: d.decodeBool("sensitive", false), isNullable: d.decodeBool("nullable", true),
	}
	constraint.isRedacted = constraint.isSensitive && !root.file.engine.ShowSensitive
	d.decodeBool("ephemeral", false) // only type-checked: there is no state file, so every value is ephemeral

	isLiteral := !d.hasAttribute("type") || valueType.IsPrimitiveType()
	value, isAssigned, err := v.assignment.evaluateValue(isLiteral)
	if err != nil && constraint.isRedacted {
		err = diag.Errorf(diag.InvalidVariable, "%s: cannot parse the value of var.%s as %s",
			v.assignment.origin, v.label, typeexpr.TypeString(valueType)).WithPosition(v.assignment.position)
	}
	if err = errors.Join(err, d.joinErrors()); err != nil {
		return cty.NilVal, err
	}

	// The default is checked even if it is not used.
	if attribute := v.attributes["default"]; attribute != nil {
		defaultValue, err := evaluateConstant(attribute.Expr)
		if err == nil {
			defaultValue, err = v.convertValue(defaultValue, "its default", constraint)
		}
		isInvalidNull := isAssigned && value.IsNull() && !constraint.isNullable
		if err != nil || !isAssigned || isInvalidNull {
			return defaultValue, err
		}
	}
	if !isAssigned {
		return cty.NilVal, missingInputError{
			template.Errorf(diag.MissingInput, v.location, "var.%s has no value", v.label).
				WithHint("set it with %s %s=..., in terraform.tfvars, or as FLOTILLA_VAR_%[2]s",
					diag.SuggestInput, v.label),
		}
	}
	return v.convertValue(value, v.assignment.origin, constraint)
}

// convertValue applies constraint to value. origin describes the source of value in errors.
func (v *variable) convertValue(value cty.Value, origin string, constraint valueConstraint) (cty.Value, error) {
	if value.IsNull() && !constraint.isNullable {
		return cty.NilVal, template.Errorf(diag.InvalidVariable, v.location,
			"var.%s is not nullable, but the value from %s is null", v.label, origin)
	}
	if constraint.attributeDefaults != nil && !value.IsNull() {
		value = constraint.attributeDefaults.Apply(value)
	}
	value, err := convert.Convert(value, constraint.valueType)
	if err != nil {
		if constraint.isRedacted {
			err = errors.New(template.Redacted)
		}
		return cty.NilVal, template.Errorf(diag.InvalidVariable, v.location,
			"var.%s must be of type %s, but the value from %s cannot be converted: %w",
			v.label, typeexpr.TypeString(constraint.valueType), origin, err)
	}
	if constraint.isSensitive {
		value = template.MarkSensitive(value)
	}
	return value, nil
}

func (v *variable) checkValidations(root *scope, stack []string) error {
	var errs []error
	for _, validation := range v.listChildren("validation") {
		d := root.newDecoder(validation)
		d.stack = append(slices.Clip(stack), "var."+v.label)
		condition, isSet := d.decodeValue("condition", cty.Bool)
		switch {
		case !isSet && !d.hasErrors():
			d.addError(d.newAttributeError("condition", "is null"))
		case isSet && template.Reveal(condition).False():
			if message, ok := d.decodeValue("error_message", cty.String); ok {
				d.addError(template.Errorf(diag.InvalidVariable, validation.location,
					"var.%s is not valid: %s", v.label, root.file.redactUnlessShown(message).AsString()))
			} else {
				d.addError(d.newAttributeError("condition", "is false"))
			}
		}
		errs = append(errs, d.joinErrors())
	}
	return errors.Join(errs...)
}

func (f *File) redactUnlessShown(value cty.Value) cty.Value {
	if f.engine.ShowSensitive {
		return template.Reveal(value)
	}
	return template.Redact(value)
}

// FindEmptySecrets returns a warning for each sensitive variable that has no default and is set to an
// empty string, which is the value of an undefined CI secret.
func (f *File) FindEmptySecrets() (warnings []error) {
	for _, name := range lists.SortedKeys(f.variables) {
		v := f.variables[name]
		value, err := v.computeValue(f.rootScope)
		if err != nil || v.attributes["default"] != nil || !template.IsSensitive(value) {
			continue
		}
		value = template.Reveal(value)
		if value.Type() == cty.String && !value.IsNull() && strings.TrimSpace(value.AsString()) == "" {
			warnings = append(warnings, template.Errorf(diag.InvalidVariable, v.location,
				"var.%s is sensitive and required, but the value from %s is empty", name, v.assignment.origin).
				WithHint(`set a value, or add default = "" to allow an empty value`))
		}
	}
	return warnings
}

// listSecrets returns the derived secrets, and each string or number in the sensitive variables that have a value.
func (f *File) listSecrets() (secrets []string) {
	if f.engine.ShowSensitive {
		return nil
	}
	for secret := range f.derivedSecrets.Range {
		secrets = append(secrets, secret.(string))
	}
	for name := range f.variables {
		value, err := f.evaluateVariable(name, nil)
		if err != nil || !template.IsSensitive(value) {
			continue
		}
		for _, element := range cty.DeepValues(template.Reveal(value)) {
			if text, _, err := template.ConvertToText(element); err == nil && element.Type() != cty.Bool {
				secrets = append(secrets, text)
			}
		}
	}
	return secrets
}
