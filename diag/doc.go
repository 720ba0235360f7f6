// Package diag gives errors and notes a stable [Code], and keeps their hints apart from their text.
//
// Programs switch on [CodeOf] or [HasCode]. The text is for people, and may change in any release.
// Several errors are reported at once with [errors.Join], and [Split] takes them apart.
package diag
