// Package suggest finds the closest match for a mistyped name, by edit distance.
package suggest

import (
	"cmp"
	"slices"
	"strings"

	"github.com/agext/levenshtein"

	"github.com/flotilla/flotilla/internal/lists"
)

func computeEditDistance(a, b string) int {
	return levenshtein.Distance(strings.ToLower(a), strings.ToLower(b), nil)
}

// FindClosest returns the candidate with the smallest edit distance from input, or "" if candidates is empty.
func FindClosest(input string, candidates []string) string {
	if len(candidates) == 0 {
		return ""
	}
	return slices.MinFunc(candidates, func(a, b string) int {
		return cmp.Or(computeEditDistance(input, a)-computeEditDistance(input, b), strings.Compare(a, b))
	})
}

// FindSimilar returns the closest of the candidates that input may have meant: a candidate that differs
// in at most a third of its characters, or that contains input or is contained in it.
func FindSimilar(input string, candidates []string) (match string, ok bool) {
	matches := lists.Filter(candidates, func(candidate string) bool {
		return isSimilar(strings.ToLower(input), strings.ToLower(candidate))
	})
	return FindClosest(input, matches), len(matches) > 0
}

func isSimilar(a, b string) bool {
	const minSubstringLength = 3
	if len(a) > len(b) {
		a, b = b, a
	}
	if len(a) >= minSubstringLength && strings.Contains(b, a) {
		return true
	}
	isTransposed := sortRunes(a) == sortRunes(b) && computeEditDistance(a, b) == 2
	return isTransposed || computeEditDistance(a, b) <= len(b)/3
}

// FindTypo returns the candidate of which input is probably a typo.
func FindTypo(input string, candidates []string) (correction string, ok bool) {
	if len(input) > 64 || slices.Contains(candidates, input) {
		return "", false
	}
	var matches []string
	for _, candidate := range candidates {
		if isTypo(input, candidate) {
			matches = append(matches, candidate)
		}
	}
	return FindClosest(input, matches), len(matches) > 0
}

// isTypo allows fewer edits for a short candidate, since any two short names have a small edit distance.
func isTypo(input, candidate string) bool {
	if max(len(input)-len(candidate), len(candidate)-len(input)) > 2 {
		return false
	}
	editCount := computeEditDistance(input, candidate)
	if editCount <= min(len(candidate)/4, 2) {
		return true
	}
	return editCount == 2 && sortRunes(input) == sortRunes(candidate)
}

// sortRunes returns the same string for two words that are anagrams.
func sortRunes(word string) string { return string(slices.Sorted(slices.Values([]rune(word)))) }
