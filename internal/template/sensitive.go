package template

import (
	"cmp"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/function"

	"github.com/flotilla/flotilla/internal/sanitize"
)

// Redacted replaces a sensitive value in output.
const Redacted = sanitize.Redacted

// A value with either mark is sensitive. cty propagates marks to every derived value.
type (
	fullRedactionMark struct{}
	// A partialRedactionMark allows the string text to be displayed as redacted.
	// Any other string with this mark is derived from text, and is fully redacted.
	partialRedactionMark struct{ text, redacted string }
)

// MarkSensitive marks value as a secret.
func MarkSensitive(value cty.Value) cty.Value { return value.Mark(fullRedactionMark{}) }

// IsSensitive reports whether any part of value is derived from a secret.
func IsSensitive(value cty.Value) bool { return value.ContainsMarked() }

// Reveal returns value without marks.
func Reveal(value cty.Value) cty.Value {
	unmarked, _ := value.UnmarkDeep()
	return unmarked
}

// Redact returns value without marks, and with each secret replaced by [Redacted].
func Redact(value cty.Value) cty.Value {
	switch {
	case !IsSensitive(value):
		return value
	case value.IsMarked():
		if text, err := convertToString(value); err == nil {
			return cty.StringVal(redactText(value, text))
		}
		return cty.StringVal(Redacted)
	case value.Type().IsObjectType(), value.Type().IsMapType():
		attributes := value.AsValueMap()
		for name, attribute := range attributes {
			attributes[name] = Redact(attribute)
		}
		return cty.ObjectVal(attributes)
	}
	elements := value.AsValueSlice()
	for i, element := range elements {
		elements[i] = Redact(element)
	}
	return cty.TupleVal(elements)
}

// redactText returns the displayable form of text, which is the string form of the marked value.
func redactText(value cty.Value, text string) string {
	redacted := ""
	for mark := range value.Marks() {
		partialMark, ok := mark.(*partialRedactionMark)
		if !ok {
			return Redacted
		}
		isFirstInOrder := redacted == "" || partialMark.redacted < redacted
		if partialMark.text == text && isFirstInOrder {
			redacted = partialMark.redacted
		}
	}
	return cmp.Or(redacted, Redacted)
}

func markPartiallySensitive(text cty.Value, redacted string) cty.Value {
	return text.Mark(&partialRedactionMark{text.AsString(), redacted})
}

// preserveRedaction wraps a function that only formats its arguments, such as yamlencode.
// The displayable form of its result is the result of a second call with redacted arguments.
func preserveRedaction(formatter function.Function, limitChecks ...limitCheck) function.Function {
	spec := &function.Spec{
		Type: function.StaticReturnType(cty.String),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			for _, checkLimit := range limitChecks {
				if err := checkLimit(args); err != nil {
					return cty.NilVal, err
				}
			}
			result, err := formatter.Call(args)
			if err != nil || !result.IsMarked() || !result.IsKnown() {
				return result, err
			}
			if redacted, err := formatter.Call(redactArgs(args)); err == nil {
				return markPartiallySensitive(Reveal(result), redacted.AsString()), nil
			}
			return MarkSensitive(result), nil
		},
	}
	for _, param := range formatter.Params() {
		spec.Params = append(spec.Params, allowMarks(param))
	}
	if param := formatter.VarParam(); param != nil {
		spec.VarParam = new(allowMarks(*param))
	}
	return function.New(spec)
}

func allowMarks(param function.Parameter) function.Parameter {
	param.AllowMarked = true
	return param
}

// redactArgs applies [Redact] to each argument, and restores the type of a list where possible.
func redactArgs(args []cty.Value) []cty.Value {
	redacted := make([]cty.Value, len(args))
	for i, arg := range args {
		redacted[i] = Redact(arg)
		if converted, err := convert.Convert(redacted[i], arg.Type()); err == nil && arg.Type().IsListType() {
			redacted[i] = converted
		}
	}
	return redacted
}
