package lists

import (
	"cmp"
	"slices"
)

// SortedUnique returns items in order and without duplicates, in a new slice.
func SortedUnique[T cmp.Ordered](items []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(items)))
}

// UniqueBy returns the first item for each key, in the order of items.
func UniqueBy[T any, K comparable](items []T, getKey func(T) K) []T {
	keys, itemsByKey := GroupBy(items, getKey)
	return Map(keys, func(key K) T { return itemsByKey[key][0] })
}

// GroupBy returns the items that have each key, and the keys in order of first occurrence.
func GroupBy[T any, K comparable](items []T, getKey func(T) K) (keys []K, itemsByKey map[K][]T) {
	itemsByKey = map[K][]T{}
	for _, item := range items {
		key := getKey(item)
		if itemsByKey[key] == nil {
			keys = append(keys, key)
		}
		itemsByKey[key] = append(itemsByKey[key], item)
	}
	return keys, itemsByKey
}
