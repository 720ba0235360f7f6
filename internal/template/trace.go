package template

import (
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

const (
	maxInterpolationCount = 200 // doubled for secrets; a loop can produce more, but they are similar
	maxLinePrefixLength   = 24
)

// An Interpolation is a value that a template inserted, and that YAML or a shell might parse as syntax.
type Interpolation struct {
	Name       string // the name of the value in the template
	LinePrefix string // the end of the text that precedes the value on its line
	Text       string
	IsSecret   bool // all of Text is sensitive
}

// A Trace records a single evaluation, including every template that it renders.
type Trace struct {
	Interpolations []Interpolation
	iterationCount int
}

// AddInterpolations appends interpolations to the trace, and skips duplicates.
func (t *Trace) AddInterpolations(interpolations ...Interpolation) {
	for _, interpolation := range interpolations {
		limit := maxInterpolationCount
		if interpolation.IsSecret {
			limit *= 2
		}
		if len(t.Interpolations) < limit && !slices.Contains(t.Interpolations, interpolation) {
			t.Interpolations = append(t.Interpolations, interpolation)
		}
	}
}

// HCL passes only variables to an expression, so the trace is a variable whose name is not a valid identifier.
const traceVariableName = "the trace"

var traceType = cty.Capsule(traceVariableName, reflect.TypeFor[Trace]())

func (t *Trace) newContext(parent *hcl.EvalContext) *hcl.EvalContext {
	ctx := parent.NewChild()
	ctx.Variables = map[string]cty.Value{traceVariableName: cty.CapsuleVal(traceType, t)}
	return ctx
}

func findTrace(ctx *hcl.EvalContext) *Trace {
	for ; ctx != nil; ctx = ctx.Parent() {
		if trace, ok := ctx.Variables[traceVariableName]; ok {
			return trace.EncapsulatedValue().(*Trace)
		}
	}
	return &Trace{}
}

// encoderFunctions lists the functions whose result is intended to be parsed as syntax.
var encoderFunctions = []string{"jsonencode", "yamlencode", "replace", "format", "trim", "substr"}

var ambiguousNumberPattern = regexp.MustCompile(`^(?:0\d+|\d+\.\d+|\d+(?::\d+)+)$`)

func canBeMisparsed(text string) bool {
	isAmbiguousNumber := len(text) <= 8 && ambiguousNumberPattern.MatchString(text)
	return strings.ContainsAny(text, "\n#&*!|>'\"%`$\\@") || strings.Contains(text, ": ") || isAmbiguousNumber
}

// recordInterpolation records text, the result of expr, which the caller appends to precedingText.
func (t *Trace) recordInterpolation(expr hclsyntax.Expression, precedingText, text string, isSecret bool) {
	if !isSecret && !canBeMisparsed(text) {
		return
	}
	name := "a value"
	switch expr := expr.(type) {
	case *hclsyntax.ConditionalExpr, *hclsyntax.ForExpr: // the body is a template, whose values are already recorded
		if !isSecret {
			return
		}
	case *hclsyntax.FunctionCallExpr:
		isTraceable := expr.Name != "yamlencode" || isSecret
		if slices.Contains(encoderFunctions, expr.Name) && isTraceable {
			return
		}
		name = expr.Name + "(...)"
	}
	if references := expr.Variables(); len(references) > 0 && !strings.HasPrefix(name, "yamlencode") {
		reference := references[0]
		name = reference.RootName()
		if attribute, ok := reference[min(1, len(reference)-1)].(hcl.TraverseAttr); ok {
			name += "." + attribute.Name
		}
	}
	linePrefix := precedingText[max(len(precedingText)-maxLinePrefixLength, 0):]
	linePrefix = strings.TrimLeft(linePrefix[strings.LastIndexByte(linePrefix, '\n')+1:], " \t")
	t.AddInterpolations(Interpolation{
		Name: name, LinePrefix: strings.Clone(linePrefix), Text: text, IsSecret: isSecret,
	})
}
