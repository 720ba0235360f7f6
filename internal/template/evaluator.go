package template

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"

	"github.com/flotilla/flotilla/diag"
)

// An evaluator is the state of an evaluation. Each included template gets a copy.
type evaluator struct {
	*Engine
	resolveImplicit ImplicitResolver
	trace           *Trace
	includeStack    []string // the IDs of the enclosing templates, outermost first
}

func (e evaluator) evaluateExpression(expr hcl.Expression, variables map[string]cty.Value) (cty.Value, error) {
	ctx := e.trace.newContext(e.rootCtx).NewChild()
	ctx.Variables = variables
	hasCalledSensitive := false
	ctx.Functions = functionTable{
		"sensitive": newMarkFunction(func(value cty.Value) cty.Value {
			hasCalledSensitive = true
			return MarkSensitive(value)
		}),
		"templatefile":   newTemplateFunction(e.renderFile),
		"templatestring": newTemplateFunction(e.renderString),
	}
	value, diags := expr.Value(ctx)
	if !diags.HasErrors() {
		return value, nil
	}
	hasSecrets := hasCalledSensitive || IsSensitive(cty.ObjectVal(variables))
	if !e.ShowSensitive && hasSecrets {
		return cty.DynamicVal, convertAndRedact(diags, ctx)
	}
	return cty.DynamicVal, ConvertDiagnostics(diags)
}

func newTemplateFunction(
	renderSource func(source cty.Value, variables map[string]cty.Value) (cty.Value, error),
) function.Function {
	return function.New(&function.Spec{
		Params:   []function.Parameter{{Name: "template", Type: cty.String, AllowMarked: true}},
		VarParam: &function.Parameter{Name: "vars", Type: cty.DynamicPseudoType, AllowMarked: true},
		Type:     function.StaticReturnType(cty.DynamicPseudoType),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			if len(args) > 2 {
				return cty.NilVal, function.NewArgErrorf(2, "pass all variables in a single object")
			}
			variables := map[string]cty.Value{}
			if len(args) == 2 {
				object, marks := args[1].Unmark()
				if !object.Type().IsObjectType() && !object.Type().IsMapType() {
					return cty.NilVal,
						function.NewArgErrorf(1, "the variables must be an object, such as { name = self.name }")
				}
				for name, value := range object.AsValueMap() {
					variables[name] = value.WithMarks(marks)
				}
			}
			result, err := renderSource(args[0], variables)
			return result.WithSameMarks(args[0]), err
		},
	})
}

func (e evaluator) renderFile(path cty.Value, variables map[string]cty.Value) (cty.Value, error) {
	filename := e.resolvePath(path)
	templateID := "file " + filename
	template, err := e.templateCache.getOrCompute(templateID, func() (*parsedTemplate, error) {
		source, err := e.readTextFile(path)
		if err != nil {
			return nil, err
		}
		isSensitive := path.IsMarked()
		if isSensitive {
			return newParsedTemplate(source, Redacted, isSensitive), nil
		}
		return newParsedTemplate(source, filename, isSensitive), nil
	})
	if err != nil {
		return cty.DynamicVal, err
	}
	return e.renderTemplate(template, templateID, variables)
}

func (e evaluator) renderString(text cty.Value, variables map[string]cty.Value) (cty.Value, error) {
	source := removeTopLevelMarks(text).AsString()
	template := newParsedTemplate([]byte(source), "templatestring", text.IsMarked())
	return e.renderTemplate(template, "text "+source, variables)
}

func (e evaluator) renderTemplate(
	template *parsedTemplate, templateID string, variables map[string]cty.Value,
) (cty.Value, error) {
	if slices.Contains(e.includeStack, templateID) {
		return cty.DynamicVal,
			safeError{diag.Errorf(diag.DependencyCycle, "template %s includes itself", template.name)}
	}
	if len(e.includeStack) >= MaxDepth {
		return cty.DynamicVal,
			safeError{fmt.Errorf("template %s exceeds the include depth limit of %d", template.name, MaxDepth)}
	}
	e.includeStack = append(slices.Clip(e.includeStack), templateID)

	value := cty.DynamicVal
	err := errors.Join(template.parseErr, e.addImplicitVariables(template, variables))
	if err == nil {
		value, err = e.evaluateExpression(template.expr, variables)
	}
	switch {
	case err == nil:
		return value, nil
	case template.isSensitive && !e.ShowSensitive:
		return value, safeError{diag.Errorf(diag.InvalidExpression, "cannot render the sensitive template").
			WithHint("use %s to show the error", diag.SuggestShowSensitive)}
	}
	return value, nestedTemplateError{err}
}

// addImplicitVariables resolves each reference of template that is not in variables, and adds it to variables.
func (e evaluator) addImplicitVariables(template *parsedTemplate, variables map[string]cty.Value) error {
	var errs []error
	passedNames := slices.Sorted(maps.Keys(variables))
	for _, reference := range template.references {
		name := reference.RootName()
		if slices.Contains(passedNames, name) {
			continue
		}
		var isResolved bool
		var err error
		if e.resolveImplicit != nil {
			variables[name], isResolved, err = e.resolveImplicit(reference)
		}
		if !isResolved && err == nil {
			err = NewUnknownNameError(reference, "undefined template variable", passedNames)
		}
		if err != nil {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// A parsedTemplate may have both expr and parseErr, so that syntax errors are reported with undefined variables.
type parsedTemplate struct {
	name        string
	isSensitive bool
	expr        hclsyntax.Expression
	references  []hcl.Traversal // the first reference to each variable
	parseErr    error
}

func newParsedTemplate(source []byte, name string, isSensitive bool) *parsedTemplate {
	template := &parsedTemplate{name: name, isSensitive: isSensitive}
	template.expr, template.parseErr = ParseTemplate(source, name, hcl.InitialPos)
	if template.expr == nil {
		return template
	}
	isReferenced := map[string]bool{}
	for _, reference := range template.expr.Variables() {
		if !isReferenced[reference.RootName()] {
			isReferenced[reference.RootName()] = true
			template.references = append(template.references, reference)
		}
	}
	return template
}
