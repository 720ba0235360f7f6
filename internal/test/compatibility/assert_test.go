package compatibility_test

import "testing"

// assertType compiles only if its argument points to a variable or field whose type is exactly T.
func assertType[T any](*T) {}

// assertAssignable compiles only if its argument is assignable to T. For a function, that fixes the signature.
func assertAssignable[T any](T) {}

// assertStringKind compiles only if its argument's underlying type is string.
func assertStringKind[T ~string](T) {}

// assertConstant compiles only if actual and expected have the same type, and fails the test if their values differ.
func assertConstant[T comparable](t *testing.T, name string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s = %#v, expected %#v", name, actual, expected)
	}
}
