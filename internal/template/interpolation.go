package template

import (
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"

	"github.com/flotilla/flotilla/diag"
)

// A redactingTemplateExpr concatenates the parts of a template, and redacts only the sensitive parts.
type redactingTemplateExpr struct{ *hclsyntax.TemplateExpr }

func (e redactingTemplateExpr) Value(ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	builder := textBuilder{trace: findTrace(ctx)}
	builder.appendParts(e.Parts, ctx)
	switch {
	case builder.isUnknown || builder.diags.HasErrors():
		return cty.UnknownVal(cty.String), builder.diags
	case builder.isSensitive:
		return markPartiallySensitive(cty.StringVal(builder.text.String()), builder.redacted.String()), builder.diags
	}
	return cty.StringVal(builder.text.String()), builder.diags
}

// A textBuilder builds a string. After the first sensitive value, it also builds the redacted string.
type textBuilder struct {
	text, redacted         strings.Builder
	isSensitive, isUnknown bool
	diags                  hcl.Diagnostics
	trace                  *Trace
}

func (b *textBuilder) appendParts(parts []hclsyntax.Expression, ctx *hcl.EvalContext) {
	for _, part := range parts {
		loop, isLoop := part.(*hclsyntax.TemplateJoinExpr)
		if isLoop {
			part = loop.Tuple
		}
		value, diags := part.Value(ctx)
		b.diags = append(b.diags, diags...)
		switch {
		case diags.HasErrors() || !value.IsKnown():
			b.isUnknown = true
		case isLoop && !value.IsMarked():
			for _, iteration := range value.Elements() {
				b.appendValue(iteration, part)
			}
		case isLoop: // the collection is sensitive, and HCL yields its elements unmarked
			loopBuilder := textBuilder{trace: b.trace}
			for _, iteration := range Reveal(value).Elements() {
				loopBuilder.appendValue(iteration, part)
			}
			b.isUnknown = b.isUnknown || loopBuilder.isUnknown
			b.appendValue(MarkSensitive(cty.StringVal(loopBuilder.text.String())), part)
		default:
			b.appendValue(value, part)
		}
	}
}

// appendValue appends value, which is the result of expr.
func (b *textBuilder) appendValue(value cty.Value, expr hclsyntax.Expression) {
	if !value.IsKnown() || b.text.Len() > maxStringSize {
		b.isUnknown = true
		return
	}
	text, err := convertToString(value)
	if b.text.Len()+len(text) > maxStringSize {
		b.text.WriteString(text) // later calls return early, so the error is reported once
		err = errStringTooLong
	}
	if err != nil {
		b.diags = append(b.diags, &hcl.Diagnostic{
			Severity: hcl.DiagError, Summary: err.Error(), Subject: expr.Range().Ptr(), Extra: diag.Hints(err),
		})
		return
	}
	if value.IsMarked() && !b.isSensitive {
		b.isSensitive = true
		b.redacted.WriteString(b.text.String())
	}
	redacted := text
	if value.IsMarked() {
		redacted = redactText(value, text)
	}
	if _, isLiteral := expr.(*hclsyntax.LiteralValueExpr); !isLiteral && value.Type() == cty.String {
		isSecret := value.IsMarked() && redacted == Redacted
		b.trace.recordInterpolation(expr, b.text.String(), text, isSecret)
	}
	b.text.WriteString(text)
	if b.isSensitive {
		b.redacted.WriteString(redacted)
	}
}

// ConvertToText converts value to a string. If value is sensitive, it also returns the redacted string.
func ConvertToText(value cty.Value) (text, redacted string, err error) {
	text, err = convertToString(value)
	if err != nil || !value.IsMarked() {
		return text, "", err
	}
	return text, redactText(value, text), nil
}

func convertToString(value cty.Value) (string, error) {
	value, _ = value.Unmark()
	switch valueType := value.Type(); {
	case value.IsNull():
		return "", errors.New("cannot convert null to a string")
	case !value.IsKnown():
		return "", errors.New("the value is not known yet")
	case valueType == cty.String:
		return value.AsString(), nil
	case valueType.IsObjectType(), valueType.IsMapType():
		return "", diag.Errorf(diag.InvalidExpression, "cannot convert an object to a string").
			WithHint("select an attribute, such as .ip, or use jsonencode(...) or yamlencode(...)")
	case !valueType.IsPrimitiveType():
		return "", diag.Errorf(diag.InvalidExpression, "cannot convert a list to a string").
			WithHint(`use join(",", ...), or a loop: %%{ for item in ... }${item}%%{ endfor }`)
	}
	text, err := convert.Convert(value, cty.String)
	if err != nil {
		return "", fmt.Errorf("cannot convert the value to a string: %w", err)
	}
	return text.AsString(), nil
}
