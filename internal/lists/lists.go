// Package lists has slice and map functions that the standard library does not provide.
package lists

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Filter returns a new slice of the items that satisfy predicate.
func Filter[T any](items []T, predicate func(T) bool) []T {
	var matches []T
	for _, item := range items {
		if predicate(item) {
			matches = append(matches, item)
		}
	}
	return matches
}

// Without returns a new slice of the items that are not equal to excluded.
func Without[T comparable](items []T, excluded T) []T {
	return Filter(items, func(item T) bool { return item != excluded })
}

// Map returns a new slice with the result of convert for each item.
func Map[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

// ContainsFold reports whether names contains name, ignoring case.
func ContainsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(n, name) })
}

// SortedKeys returns a map's keys, sorted.
func SortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }

// SortedValues returns a map's values, in the order of their keys.
func SortedValues[K cmp.Ordered, V any](m map[K]V) []V {
	return Map(SortedKeys(m), func(k K) V { return m[k] })
}

// JoinTruncated joins at most eight names with commas, and appends the count of any omitted names.
func JoinTruncated(names []string) string {
	const maxNames = 8
	if len(names) > maxNames {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNames], ", "), len(names)-maxNames)
	}
	return strings.Join(names, ", ")
}

// SplitNumber splits name into a prefix and its trailing digits.
func SplitNumber(name string) (prefix, digits string) {
	prefix = strings.TrimRight(name, "0123456789")
	return prefix, name[len(prefix):]
}

// CompareNames compares a and b in natural order, so that web-9 sorts before web-10.
func CompareNames(a, b string) int {
	prefixA, _ := SplitNumber(a)
	prefixB, _ := SplitNumber(b)
	return cmp.Or(strings.Compare(prefixA, prefixB), len(a)-len(b), strings.Compare(a, b))
}
