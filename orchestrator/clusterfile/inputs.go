package clusterfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/suggest"
	"github.com/flotilla/flotilla/internal/template"
)

// An Input assigns values to variables. Set exactly one field.
type Input struct {
	Assignment string // name=value
	File       string // a .tfvars or .tfvars.json file
}

// An assignment is a value for a variable from outside the cluster file. At most one of text and expr is set.
type assignment struct {
	text     *string        // interpreted according to the type of the variable
	expr     hcl.Expression // from a variable file
	origin   string         // describes the source in messages
	position diag.Position  // zero unless the source is a variable file
}

// assignVariables selects the assignment of each variable, with Terraform's precedence.
func (f *File) assignVariables(options Options) error {
	undeclared := map[string]assignment{}
	for _, prefix := range []string{"TF_VAR_", "FLOTILLA_VAR_"} {
		for _, entry := range options.Environ {
			key, text, _ := strings.Cut(entry, "=")
			name, hasPrefix := strings.CutPrefix(key, prefix)
			switch {
			case hasPrefix && f.variables[name] != nil:
				f.variables[name].assignment = assignment{text: &text, origin: key}
			case hasPrefix:
				undeclared[name] = assignment{origin: key}
			}
		}
	}
	var errs []error
	for _, input := range append(f.findAutomaticInputs(), options.Inputs...) {
		name, text, hasValue := strings.Cut(input.Assignment, "=")
		switch {
		case input.File != "":
			errs = append(errs, f.assignFromFile(input.File, undeclared))
		case !hasValue:
			errs = append(errs, diag.Errorf(diag.InvalidVariable, "a variable assignment has no value").
				WithHint("use %s name=value", diag.SuggestInput))
		case f.variables[name] == nil:
			errs = append(errs, newFileError(diag.InvalidVariable, f.filename, "%q is set but not declared", name).
				WithClosestMatch(name, lists.SortedKeys(f.variables)))
		default:
			f.variables[name].assignment = assignment{text: &text, origin: "the assignment to " + name}
		}
	}
	return errors.Join(append(errs, f.checkTypos(undeclared))...)
}

// checkTypos rejects each name in undeclared that is probably a typo of an unassigned variable,
// whose default would otherwise apply silently.
func (f *File) checkTypos(undeclared map[string]assignment) error {
	var errs []error
	unassignedNames := lists.Filter(lists.SortedKeys(f.variables),
		func(name string) bool { return f.variables[name].assignment.origin == "" })
	for _, name := range lists.SortedKeys(undeclared) {
		if correction, ok := suggest.FindTypo(name, unassignedNames); ok {
			errs = append(errs, diag.Errorf(diag.InvalidVariable, "%s: %q is not declared, and var.%s is not set",
				undeclared[name].origin, name, correction).
				WithPosition(undeclared[name].position).
				WithHint("did you mean %q? If not, also set var.%[1]s", correction))
		}
	}
	return errors.Join(errs...)
}

// findAutomaticInputs returns terraform.tfvars and then each *.auto.tfvars in f.dir, with their JSON variants.
func (f *File) findAutomaticInputs() []Input {
	entries, _ := os.ReadDir(f.dir) // an unreadable directory is treated as empty
	var defaultFiles, autoFiles []Input
	for _, entry := range entries {
		input := Input{File: filepath.Join(f.dir, entry.Name())}
		switch name := strings.TrimSuffix(entry.Name(), ".json"); {
		case name == "terraform.tfvars":
			defaultFiles = append(defaultFiles, input)
		case strings.HasSuffix(name, ".auto.tfvars"):
			autoFiles = append(autoFiles, input)
		}
	}
	return append(defaultFiles, autoFiles...)
}

// assignFromFile reads the variable file at path, and adds the assignments to undeclared names to undeclared.
func (f *File) assignFromFile(path string, undeclared map[string]assignment) error {
	body, err := parseFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return overrideCode(diag.MissingInput, err)
	}
	if err != nil {
		return overrideCode(diag.InvalidVariable, redactParseError(err))
	}
	attributes, diags := body.JustAttributes()
	for _, name := range lists.SortedKeys(attributes) {
		position := template.ConvertRange(attributes[name].Range)
		origin := fmt.Sprintf("%s:%d", path, position.Line)
		fileAssignment := assignment{expr: attributes[name].Expr, origin: origin, position: position}
		if declared := f.variables[name]; declared != nil {
			declared.assignment = fileAssignment
			continue
		}
		undeclared[name] = fileAssignment
		f.Warnings = append(f.Warnings, fmt.Sprintf("%s: %q is not declared, so its value is ignored", origin, name))
	}
	return overrideCode(diag.InvalidVariable, template.ConvertDiagnostics(diags))
}

// redactParseError keeps only the location of err if its text could quote a string, which may be a secret.
func redactParseError(err error) error {
	location, reason, _ := strings.Cut(err.Error(), ": ")
	if strings.Contains(reason, "template ") || strings.Contains(reason, "escape sequence") {
		return diag.Errorf(diag.InvalidVariable, "%s: invalid string literal", location).
			WithPosition(diag.PositionOf(err)).
			WithHint(`in a string, write \\ for \, \" for ", $${ for ${ and %%%%{ for %%{`)
	}
	return err
}

// evaluateValue returns the assigned value, or false if there is no assignment. As in Terraform,
// text is a string literal if isLiteral, which is the case for a primitive type, and otherwise an expression.
func (a assignment) evaluateValue(isLiteral bool) (value cty.Value, isAssigned bool, err error) {
	expr := a.expr
	switch {
	case a.text != nil && isLiteral:
		return cty.StringVal(*a.text), true, nil
	case a.text != nil:
		expr, err = template.ParseExpression([]byte(*a.text), a.origin)
		if err != nil {
			return cty.NilVal, false, overrideCode(diag.InvalidVariable, err)
		}
	case expr == nil:
		return cty.NilVal, false, nil
	}
	value, err = evaluateConstant(expr)
	return value, true, err
}
