package template

import (
	"errors"
	"fmt"
	"slices"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
)

func newCollectionFunctions() functionTable {
	anyType := cty.DynamicPseudoType
	anyListType := cty.List(anyType)
	stringListMapType := cty.Map(cty.List(cty.String))

	// length and lookup accept marks, so that a sensitive element does not make their result sensitive.
	lengthSpec := newSpec(cty.Number, computeLength, anyType)
	lengthSpec.Params[0].AllowMarked = true
	lookupSpec := newSpec(anyType, lookUpKey, anyType, cty.String)
	lookupSpec.Params[0].AllowMarked = true
	lookupSpec.VarParam = &anyValueParameter

	coalesceSpec := newSpec(anyType, coalesceValues)
	coalesceSpec.VarParam = &function.Parameter{Name: "values", Type: anyType, AllowNull: true, AllowDynamicType: true}

	return functionTable{
		"chunklist":       stdlib.ChunklistFunc,
		"coalescelist":    stdlib.CoalesceListFunc,
		"compact":         stdlib.CompactFunc,
		"concat":          stdlib.ConcatFunc,
		"contains":        stdlib.ContainsFunc,
		"distinct":        stdlib.DistinctFunc,
		"element":         stdlib.ElementFunc,
		"flatten":         stdlib.FlattenFunc,
		"keys":            stdlib.KeysFunc,
		"merge":           stdlib.MergeFunc,
		"range":           stdlib.RangeFunc,
		"reverse":         stdlib.ReverseListFunc,
		"setintersection": stdlib.SetIntersectionFunc,
		"setproduct":      newLimitedSetProduct(),
		"setsubtract":     stdlib.SetSubtractFunc,
		"setunion":        stdlib.SetUnionFunc,
		"slice":           stdlib.SliceFunc,
		"sort":            stdlib.SortFunc,
		"values":          stdlib.ValuesFunc,
		"zipmap":          stdlib.ZipmapFunc,

		// The cty functions with these four names differ from Terraform's.
		"length":   function.New(lengthSpec),
		"lookup":   function.New(lookupSpec),
		"coalesce": function.New(coalesceSpec),
		"index":    newFunction(cty.Number, requireKnownArgs(findIndex), anyType, anyType),

		"alltrue":   newFunction(cty.Bool, requireKnownArgs(hasOnlyTrueElements), cty.List(cty.Bool)),
		"anytrue":   newFunction(cty.Bool, requireKnownArgs(hasTrueElement), cty.List(cty.Bool)),
		"matchkeys": newFunction(anyType, requireKnownArgs(matchKeys), anyListType, anyListType, anyListType),
		"one":       newFunction(anyType, requireKnownArgs(getSingleElement), anyType),
		"sum":       newFunction(cty.Number, requireKnownArgs(sumNumbers), anyType),
		"transpose": newFunction(stringListMapType, requireKnownArgs(transposeMap), stringListMapType),
	}
}

// requireKnownArgs wraps an impl that reads the elements of its arguments, and rejects unknown elements.
func requireKnownArgs(impl implementation) implementation {
	return func(args []cty.Value) (cty.Value, error) {
		if !cty.TupleVal(args).IsWhollyKnown() {
			return cty.NilVal, errors.New("an argument contains an address that is not known yet")
		}
		return impl(args)
	}
}

func isTrue(value cty.Value) bool { return !value.IsNull() && value.True() }

func hasOnlyTrueElements(args []cty.Value) (cty.Value, error) {
	for _, element := range args[0].AsValueSlice() {
		if !isTrue(element) {
			return cty.False, nil
		}
	}
	return cty.True, nil
}

func hasTrueElement(args []cty.Value) (cty.Value, error) {
	return cty.BoolVal(slices.ContainsFunc(args[0].AsValueSlice(), isTrue)), nil
}

// listElements returns the elements of value, or false if value is not a list, a set or a tuple.
func listElements(value cty.Value) ([]cty.Value, bool) {
	valueType := value.Type()
	if !valueType.IsListType() && !valueType.IsSetType() && !valueType.IsTupleType() {
		return nil, false
	}
	return value.AsValueSlice(), true
}

func hasValue(values []cty.Value, target cty.Value) bool {
	return slices.ContainsFunc(values, func(value cty.Value) bool { return value.Equals(target).True() })
}

func computeLength(args []cty.Value) (cty.Value, error) {
	switch argType := args[0].Type(); {
	case argType == cty.String:
		return stdlib.Strlen(args[0])
	case argType.IsObjectType():
		return cty.NumberIntVal(int64(len(argType.AttributeTypes()))).WithSameMarks(args[0]), nil
	case argType.IsPrimitiveType():
		return cty.NilVal, fmt.Errorf("expected a string, a collection or an object, got %s", argType.FriendlyName())
	}
	return args[0].Length(), nil
}

func lookUpKey(args []cty.Value) (cty.Value, error) {
	collection, marks := args[0].Unmark()
	collectionType := collection.Type()
	key := args[1].AsString()
	isUnindexable := !collectionType.IsMapType() && !collectionType.IsObjectType()
	if len(args) > 3 || isUnindexable {
		return cty.NilVal, errors.New("expected a map, a key and an optional default value")
	}
	hasDefault := len(args) == 3
	var defaultValue cty.Value
	if hasDefault {
		defaultValue = args[2]
	}
	if hasDefault && collectionType.IsMapType() {
		converted, err := convert.Convert(defaultValue, collectionType.ElementType())
		if err != nil {
			return cty.NilVal, errors.New("the default value must have the element type of the map")
		}
		defaultValue = converted
	}
	switch {
	case collectionType.IsObjectType() && collectionType.HasAttribute(key):
		return collection.GetAttr(key).WithMarks(marks), nil
	case collectionType.IsMapType() && collection.HasIndex(args[1]).True():
		return collection.Index(args[1]).WithMarks(marks), nil
	case hasDefault:
		return defaultValue.WithMarks(marks), nil
	}
	return cty.NilVal, fmt.Errorf("key %q is not in the map, and no default value is given", key)
}

func coalesceValues(args []cty.Value) (cty.Value, error) {
	var argTypes []cty.Type
	for _, arg := range args {
		argTypes = append(argTypes, arg.Type())
	}
	resultType, _ := convert.UnifyUnsafe(argTypes)
	if resultType == cty.NilType {
		return cty.NilVal, errors.New("all arguments must have the same type")
	}
	for _, arg := range args {
		value, err := convert.Convert(arg, resultType)
		if err != nil {
			return value, err
		}
		if !value.IsNull() && !value.RawEquals(cty.StringVal("")) {
			return value, nil
		}
	}
	return cty.NilVal, errors.New("every argument is null or an empty string")
}

func findIndex(args []cty.Value) (cty.Value, error) {
	elements, ok := listElements(args[0])
	if !ok || args[0].Type().IsSetType() {
		return cty.NilVal, fmt.Errorf("expected a list or a tuple, got %s", args[0].Type().FriendlyName())
	}
	i := slices.IndexFunc(elements, func(element cty.Value) bool { return element.Equals(args[1]).True() })
	if i < 0 {
		return cty.NilVal, errors.New("the value is not an element of the list")
	}
	return cty.NumberIntVal(int64(i)), nil
}

func matchKeys(args []cty.Value) (cty.Value, error) {
	keyType, conversions := convert.UnifyUnsafe([]cty.Type{args[1].Type(), args[2].Type()})
	if keyType == cty.NilType || args[0].LengthInt() != args[1].LengthInt() {
		return cty.NilVal, errors.New("keys must have the length of values and the element type of the search set")
	}
	keyLists := slices.Clone(args[1:])
	for i, conversion := range conversions {
		if conversion == nil {
			continue
		}
		converted, err := conversion(keyLists[i])
		if err != nil {
			return cty.NilVal, err
		}
		keyLists[i] = converted
	}
	values := args[0].AsValueSlice()
	searchSet := keyLists[1].AsValueSlice()
	var matches []cty.Value
	for i, key := range keyLists[0].AsValueSlice() {
		if hasValue(searchSet, key) {
			matches = append(matches, values[i])
		}
	}
	if matches == nil {
		return cty.ListValEmpty(args[0].Type().ElementType()), nil
	}
	return cty.ListVal(matches), nil
}

func getSingleElement(args []cty.Value) (cty.Value, error) {
	elements, ok := listElements(args[0])
	switch {
	case !ok || len(elements) > 1:
		return cty.NilVal, errors.New("expected a list, a set or a tuple with at most one element")
	case len(elements) == 1:
		return elements[0], nil
	case args[0].Type().IsTupleType():
		return cty.NullVal(cty.DynamicPseudoType), nil
	}
	return cty.NullVal(args[0].Type().ElementType()), nil
}

var errInvalidSumArgument = errors.New("expected a non-empty list, set or tuple of numbers")

func sumNumbers(args []cty.Value) (cty.Value, error) {
	elements, ok := listElements(args[0])
	if !ok || len(elements) == 0 {
		return cty.NilVal, errInvalidSumArgument
	}
	total := cty.Zero
	for _, element := range elements {
		number, err := convert.Convert(element, cty.Number)
		if err != nil || number.IsNull() {
			return cty.NilVal, errInvalidSumArgument
		}
		total = total.Add(number)
	}
	return total, nil
}

func transposeMap(args []cty.Value) (cty.Value, error) {
	keysByElement := map[string][]cty.Value{}
	for key, list := range args[0].Elements() {
		if list.IsNull() || slices.ContainsFunc(list.AsValueSlice(), cty.Value.IsNull) {
			return cty.NilVal, errors.New("the map must not contain null values")
		}
		for _, element := range list.Elements() {
			keysByElement[element.AsString()] = append(keysByElement[element.AsString()], key)
		}
	}
	if len(keysByElement) == 0 {
		return cty.MapValEmpty(cty.List(cty.String)), nil
	}
	result := map[string]cty.Value{}
	for element, keys := range keysByElement {
		result[element] = cty.ListVal(keys)
	}
	return cty.MapVal(result), nil
}
