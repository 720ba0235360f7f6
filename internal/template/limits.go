package template

import (
	"fmt"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
)

// Limits on input and on evaluation.
const (
	MaxFileSize = 4 << 20
	MaxDepth    = 200

	maxStringSize     = 16 << 20
	maxIterationCount = 2_000_000
	maxProductSize    = 1_000_000
	maxMarkerCount    = 25_000 // $ and % characters in literals, plus lines of <<- heredocs
)

var errStringTooLong = safeError{fmt.Errorf("the string would exceed the size limit of %d MiB", maxStringSize>>20)}

// ErrTooDeep is the error for input whose nesting depth exceeds [MaxDepth].
var ErrTooDeep = fmt.Errorf("nesting depth exceeds the limit of %d", MaxDepth)

// A limitCheck rejects args before the result is allocated, if the result would exceed a limit.
type limitCheck func(args []cty.Value) error

// unmarkKnown returns value without its top-level marks, and whether it is known and not null.
func unmarkKnown(value cty.Value) (cty.Value, bool) {
	value, _ = value.Unmark()
	return value, value.IsKnown() && !value.IsNull()
}

// getStringOrEmpty returns the string in value, or "" if value is unknown or null.
func getStringOrEmpty(value cty.Value) string {
	if text, ok := unmarkKnown(value); ok {
		return text.AsString()
	}
	return ""
}

func newLimitedSetProduct() function.Function {
	setProduct := stdlib.SetProductFunc
	return function.New(&function.Spec{
		Params: setProduct.Params(), VarParam: setProduct.VarParam(), Type: setProduct.ReturnTypeForValues,
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			if err := checkProductSize(args); err != nil {
				return cty.NilVal, err
			}
			return setProduct.Call(args)
		},
	})
}

func checkProductSize(args []cty.Value) error {
	size := 1.0
	for _, arg := range args {
		if set, ok := unmarkKnown(arg); ok {
			size *= float64(set.LengthInt())
		}
	}
	if size > maxProductSize {
		return safeError{fmt.Errorf("the result would exceed the limit of %d elements", maxProductSize)}
	}
	return nil
}

func checkIndentSize(args []cty.Value) error {
	width, ok := unmarkKnown(args[0])
	if !ok {
		return nil
	}
	spaceCount, _ := width.AsBigFloat().Float64()
	lineCount := 1 + strings.Count(getStringOrEmpty(args[1]), "\n")
	if spaceCount*float64(lineCount) > maxStringSize {
		return errStringTooLong
	}
	return nil
}

func checkJoinSize(args []cty.Value) error {
	separatorSize := len(getStringOrEmpty(args[0]))
	size := 0
	for _, arg := range args[1:] {
		if list, ok := unmarkKnown(arg); ok {
			for _, element := range list.AsValueSlice() {
				size += separatorSize + len(getStringOrEmpty(element))
			}
		}
	}
	if size > maxStringSize {
		return errStringTooLong
	}
	return nil
}

// A limitedLoopExpr wraps the collection of a for loop and enforces maxIterationCount.
// Nested loops could otherwise exhaust memory.
type limitedLoopExpr struct{ *hclsyntax.ParenthesesExpr }

func (e limitedLoopExpr) Value(ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	value, diags := e.Expression.Value(ctx)
	trace := findTrace(ctx)
	if collection, ok := unmarkKnown(value); ok && collection.CanIterateElements() {
		trace.iterationCount += collection.LengthInt()
	}
	if trace.iterationCount > maxIterationCount {
		return cty.DynamicVal, append(diags, &hcl.Diagnostic{
			Severity: hcl.DiagError, Subject: e.Range().Ptr(),
			Summary: fmt.Sprintf("the loops of the expression exceed the limit of %d iterations", maxIterationCount),
		})
	}
	return value, diags
}
