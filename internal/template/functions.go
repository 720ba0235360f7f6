package template

import (
	"errors"
	"maps"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/hcl/v2/ext/tryfunc"
	ctyyaml "github.com/zclconf/go-cty-yaml"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"

	"github.com/flotilla/flotilla/diag"
)

type (
	functionTable  = map[string]function.Function
	implementation = func(args []cty.Value) (cty.Value, error)
)

var nondeterministicFunctions = []string{"bcrypt", "plantimestamp", "timestamp", "uuid"}

// getPureFunctions returns the functions that do not read files.
var getPureFunctions = sync.OnceValue(func() functionTable {
	functions := functionTable{
		"abs":      stdlib.AbsoluteFunc,
		"ceil":     stdlib.CeilFunc,
		"floor":    stdlib.FloorFunc,
		"log":      stdlib.LogFunc,
		"max":      stdlib.MaxFunc,
		"min":      stdlib.MinFunc,
		"parseint": stdlib.ParseIntFunc,
		"pow":      stdlib.PowFunc,
		"signum":   stdlib.SignumFunc,

		"chomp":       preserveRedaction(stdlib.ChompFunc),
		"format":      preserveRedaction(stdlib.FormatFunc),
		"indent":      preserveRedaction(stdlib.IndentFunc, checkIndentSize),
		"join":        preserveRedaction(stdlib.JoinFunc, checkJoinSize),
		"trimspace":   preserveRedaction(stdlib.TrimSpaceFunc),
		"formatlist":  stdlib.FormatListFunc,
		"lower":       stdlib.LowerFunc,
		"upper":       stdlib.UpperFunc,
		"title":       stdlib.TitleFunc,
		"regex":       stdlib.RegexFunc,
		"regexall":    stdlib.RegexAllFunc,
		"split":       stdlib.SplitFunc,
		"strrev":      stdlib.ReverseFunc,
		"substr":      stdlib.SubstrFunc,
		"trim":        stdlib.TrimFunc,
		"trimprefix":  stdlib.TrimPrefixFunc,
		"trimsuffix":  stdlib.TrimSuffixFunc,
		"startswith":  newStringPredicate(strings.HasPrefix),
		"endswith":    newStringPredicate(strings.HasSuffix),
		"strcontains": newStringPredicate(strings.Contains),
		"replace":     preserveRedaction(newFunction(cty.String, replaceMatches, cty.String, cty.String, cty.String)),

		"csvdecode":  stdlib.CSVDecodeFunc,
		"jsondecode": stdlib.JSONDecodeFunc,
		"jsonencode": preserveRedaction(stdlib.JSONEncodeFunc),
		"yamldecode": ctyyaml.YAMLDecodeFunc,
		"yamlencode": preserveRedaction(ctyyaml.YAMLEncodeFunc),

		"formatdate": stdlib.FormatDateFunc,
		"timeadd":    stdlib.TimeAddFunc,
		"timecmp":    newFunction(cty.Number, compareTimestamps, cty.String, cty.String),

		"basename":   newStringFunction(filepath.Base),
		"dirname":    newStringFunction(filepath.Dir),
		"pathexpand": newStringFunction(expandHomeDir),

		"tobool":   stdlib.MakeToFunc(cty.Bool),
		"tonumber": stdlib.MakeToFunc(cty.Number),
		"tostring": stdlib.MakeToFunc(cty.String),
		"tolist":   stdlib.MakeToFunc(cty.List(cty.DynamicPseudoType)),
		"tomap":    stdlib.MakeToFunc(cty.Map(cty.DynamicPseudoType)),
		"toset":    stdlib.MakeToFunc(cty.Set(cty.DynamicPseudoType)),
		"try":      tryfunc.TryFunc,
		"can":      tryfunc.CanFunc,

		"nonsensitive": newMarkFunction(removeTopLevelMarks),
		"issensitive":  newMarkFunction(func(value cty.Value) cty.Value { return cty.BoolVal(value.IsMarked()) }),
	}
	maps.Copy(functions, newCollectionFunctions())
	maps.Copy(functions, newEncodingFunctions())
	maps.Copy(functions, newNetworkFunctions())
	for _, name := range nondeterministicFunctions {
		functions[name] = function.New(&function.Spec{
			VarParam: &function.Parameter{Name: "args", Type: cty.DynamicPseudoType},
			Type:     rejectNondeterministicCall,
		})
	}
	return functions
})

func rejectNondeterministicCall([]cty.Value) (cty.Type, error) {
	return cty.NilType, safeError{diag.Errorf(diag.InvalidExpression,
		"the function is nondeterministic, so a resumed run would render different values "+
			"and every node would always be stale").
		WithHint("generate the value once and pass it as a variable, or use uuidv5")}
}

// newFunction returns a function of known, non-null arguments. cty propagates their marks to the result.
func newFunction(resultType cty.Type, impl implementation, paramTypes ...cty.Type) function.Function {
	return function.New(newSpec(resultType, impl, paramTypes...))
}

func newSpec(resultType cty.Type, impl implementation, paramTypes ...cty.Type) *function.Spec {
	spec := &function.Spec{
		Type: function.StaticReturnType(resultType),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) { return impl(args) },
	}
	paramNames := []string{"first", "second", "third"}
	for i, paramType := range paramTypes {
		spec.Params = append(spec.Params, function.Parameter{Name: paramNames[i], Type: paramType})
	}
	return spec
}

func newStringFunction(impl func(string) string) function.Function {
	return newFallibleStringFunction(func(text string) (string, error) { return impl(text), nil })
}

func newFallibleStringFunction(impl func(string) (string, error)) function.Function {
	return newFunction(cty.String, func(args []cty.Value) (cty.Value, error) {
		result, err := impl(args[0].AsString())
		return cty.StringVal(result), err
	}, cty.String)
}

func newBinaryStringFunction(impl func(string, string) (string, error)) function.Function {
	return newFunction(cty.String, func(args []cty.Value) (cty.Value, error) {
		result, err := impl(args[0].AsString(), args[1].AsString())
		return cty.StringVal(result), err
	}, cty.String, cty.String)
}

func newStringPredicate(impl func(string, string) bool) function.Function {
	return newFunction(cty.Bool, func(args []cty.Value) (cty.Value, error) {
		return cty.BoolVal(impl(args[0].AsString(), args[1].AsString())), nil
	}, cty.String, cty.String)
}

// newMarkFunction returns a function that passes any value to impl with its marks.
func newMarkFunction(impl func(cty.Value) cty.Value) function.Function {
	spec := newSpec(cty.DynamicPseudoType, func(args []cty.Value) (cty.Value, error) { return impl(args[0]), nil })
	spec.Params = []function.Parameter{anyValueParameter}
	return function.New(spec)
}

var anyValueParameter = function.Parameter{
	Name: "value", Type: cty.DynamicPseudoType, AllowMarked: true, AllowNull: true, AllowUnknown: true,
	AllowDynamicType: true,
}

func removeTopLevelMarks(value cty.Value) cty.Value {
	unmarked, _ := value.Unmark()
	return unmarked
}

// replaceMatches treats a search string that is enclosed in slashes as a regular expression.
func replaceMatches(args []cty.Value) (cty.Value, error) {
	text, search, replacement := args[0].AsString(), args[1].AsString(), args[2].AsString()
	isPattern := len(search) >= 2 && search[0] == '/' && search[len(search)-1] == '/'
	if !isPattern {
		if len(text)+strings.Count(text, search)*(len(replacement)-len(search)) > maxStringSize {
			return cty.NilVal, errStringTooLong
		}
		return cty.StringVal(strings.ReplaceAll(text, search, replacement)), nil
	}
	searchPattern, err := regexp.Compile(search[1 : len(search)-1])
	if err != nil {
		return cty.NilVal, err
	}
	return cty.StringVal(searchPattern.ReplaceAllString(text, replacement)), nil
}

func compareTimestamps(args []cty.Value) (cty.Value, error) {
	left, leftErr := time.Parse(time.RFC3339, args[0].AsString())
	right, rightErr := time.Parse(time.RFC3339, args[1].AsString())
	return cty.NumberIntVal(int64(left.Compare(right))), errors.Join(leftErr, rightErr)
}
