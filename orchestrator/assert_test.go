package orchestrator

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
)

// assertEqual compares the fmt.Sprint forms of actual and expected, so expected may be given as a string.
func (f *fixture) assertEqual(label string, actual, expected any) {
	f.t.Helper()
	actualText := fmt.Sprint(actual)
	expectedText := fmt.Sprint(expected)
	if actualText != expectedText {
		f.t.Fatalf("%s (-expected +actual):\n%s", label, cmp.Diff(expectedText, actualText))
	}
}

func (f *fixture) assertContains(text string, substrings ...string) {
	f.t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(text, substring) {
			f.t.Fatalf("expected substring %q in:\n%s", substring, text)
		}
	}
}

// assertErrorCode asserts that err has code, and that the joined errors with that code contain substrings.
func (f *fixture) assertErrorCode(err error, code diag.Code, substrings ...string) {
	f.t.Helper()
	matches := lists.Filter(diag.Split(err), func(single error) bool {
		return diag.HasCode(single, code) || diag.CodeOf(single) == code // HasCode does not match diag.Unknown
	})
	if len(matches) == 0 {
		f.t.Fatalf("expected an error with code %s, got codes %v:\n%s",
			code, lists.Map(diag.Split(err), diag.CodeOf), diag.Describe(err))
	}
	f.assertContains(diag.Describe(errors.Join(matches...)), substrings...)
}

// assertNote asserts that one note of report has code and contains all substrings.
func (f *fixture) assertNote(report Report, code diag.Code, substrings ...string) {
	f.t.Helper()
	if !hasNote(report, code, substrings...) {
		f.t.Fatalf("expected a note with code %s and substrings %q in:\n%v", code, substrings, report.Diagnostics)
	}
}

func hasNote(report Report, code diag.Code, substrings ...string) bool {
	return slices.ContainsFunc(listNotes(report), func(note Diagnostic) bool {
		isMissing := func(substring string) bool { return !strings.Contains(note.Message.String(), substring) }
		return note.Code == code && !slices.ContainsFunc(substrings, isMissing)
	})
}

func listNotes(report Report) []Diagnostic {
	return lists.Filter(report.Diagnostics, func(diagnostic Diagnostic) bool {
		return diagnostic.Severity == api.SeverityNote
	})
}

// assertChange asserts that change has op, node and code, and that its reason contains substrings.
func (f *fixture) assertChange(change Change, op Op, node string, code ReasonCode, substrings ...string) {
	f.t.Helper()
	f.assertEqual("op, node and code of the change", []any{change.Op, change.Node, change.Code}, []any{op, node, code})
	f.assertContains(change.Reason, substrings...)
}

// assertRejected asserts that a run sends no write, and fails with an error that has code and contains substrings.
func (f *fixture) assertRejected(spec Spec, goal Goal, code diag.Code, substrings ...string) {
	f.t.Helper()
	writeCount := f.Stats().Writes
	_, err := f.runGoal(spec, goal)
	f.assertErrorCode(err, code, substrings...)
	f.assertEqual("write count of a rejected run", f.Stats().Writes-writeCount, 0)
}

// assertFailsUnchanged is like assertRejected, for a run during which another run writes.
func (f *fixture) assertFailsUnchanged(spec Spec, goal Goal, code diag.Code, substrings ...string) {
	f.t.Helper()
	result, err := f.runGoal(spec, goal)
	f.assertErrorCode(err, code, substrings...)
	f.assertEqual("changed", result.Changed, false)
}

// assertNoWrites asserts that a run succeeds without a write request.
func (f *fixture) assertNoWrites(spec Spec, goal Goal) *Result {
	f.t.Helper()
	writeCount := f.Stats().Writes
	plan, _ := f.planGoal(spec, goal)
	result := f.mustRun(spec, goal)
	if f.Stats().Writes != writeCount {
		f.t.Fatalf("expected no writes, but the run wrote to the account; planned changes: %v", plan.Changes)
	}
	return result
}

// assertCounts asserts the number of droplets and of reserved IPs in the whole account.
func (f *fixture) assertCounts(dropletCount, ipCount int) {
	f.t.Helper()
	account := f.Account()
	f.assertEqual("droplet and IP counts", []int{len(account.Droplets), len(account.IPs)}, []int{dropletCount, ipCount})
}

func (f *fixture) assertEmptyAccount() {
	f.t.Helper()
	account := f.Account()
	f.assertEqual("volumes and snapshots", len(account.Volumes)+len(account.Snapshots), 0)
	counts := []int{
		len(account.Droplets), len(account.IPs), len(account.Firewalls), len(account.Tags), len(account.Projects),
	}
	f.assertEqual("droplets, IPs, firewalls, tags and projects", counts, []int{0, 0, 0, 0, 1})
}

func (f *fixture) assertNode(name, expected string) {
	f.t.Helper()
	f.assertEqual("the droplets of "+name, f.describeNode(name), expected)
}
