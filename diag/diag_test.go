package diag_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/flotilla/flotilla/diag"
)

func TestCodeOfReturnsRootCause(t *testing.T) {
	bootErr := diag.Errorf(diag.BootFailed, "boot failed")
	tests := map[string]struct {
		err      error
		expected diag.Code
	}{
		"plain error":      {errors.New("failed"), diag.Unknown},
		"own code":         {bootErr, diag.BootFailed},
		"wrapped by fmt":   {fmt.Errorf("node a: %w", bootErr), diag.BootFailed},
		"wrapped for hint": {diag.Wrap(bootErr).WithHint("retry"), diag.BootFailed},
		"two codes":        {diag.Errorf(diag.ProbeFailed, "%w", bootErr), diag.BootFailed},
		"timeout":          {fmt.Errorf("wait: %w", diag.TimeoutError(time.Second)), diag.Timeout},
		"probe timeout":    {diag.Errorf(diag.ProbeFailed, "%w", context.DeadlineExceeded), diag.ProbeFailed},
		"cancellation":     {context.Canceled, diag.Interrupted},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			if code := diag.CodeOf(test.err); code != test.expected {
				t.Errorf("CodeOf(%v) = %s, expected %s", test.err, code, test.expected)
			}
		})
	}
}

func TestHasCodeSearchesJoinedAndWrappedErrors(t *testing.T) {
	probeErr := diag.Errorf(diag.ProbeFailed, "%w", context.DeadlineExceeded)
	err := errors.Join(errors.New("failed"), fmt.Errorf("node a: %w", probeErr))
	for code, expected := range map[diag.Code]bool{diag.ProbeFailed: true, diag.Timeout: true, diag.BootFailed: false} {
		if diag.HasCode(err, code) != expected {
			t.Errorf("HasCode(%s) is not %t", code, expected)
		}
	}
}

func TestWithHintLeavesOriginalUnchanged(t *testing.T) {
	original := diag.Errorf(diag.NodeMissing, "no droplet").WithHint("run %s", diag.SuggestUp)
	extended := original.WithHint("or %s", diag.SuggestReplace("a", "b"))
	expected := []string{"no droplet\nhint: run Up", "no droplet\nhint: run Up\nhint: or Replace of a, b"}
	if diff := cmp.Diff(expected, []string{diag.Describe(original), diag.Describe(extended)}); diff != "" {
		t.Error(diff)
	}
}

func TestJoinDistinctKeepsErrorsWithDifferentHints(t *testing.T) {
	base := diag.Errorf(diag.Forbidden, "denied")
	err := diag.JoinDistinct(base, nil, errors.Join(errors.New("denied"), base.WithHint("add a scope")))
	if diff := cmp.Diff("denied\ndenied\nhint: add a scope", diag.Describe(err)); diff != "" {
		t.Error(diff)
	}
}

func TestPositionOfReturnsInnermostPosition(t *testing.T) {
	expected := diag.Position{File: "node.tftpl", Line: 3, Column: 7}
	inner := diag.Errorf(diag.InvalidExpression, "unknown name").WithPosition(expected)
	err := diag.Wrap(inner).WithPosition(diag.Position{File: "flotilla.hcl", Line: 1})
	if diff := cmp.Diff(expected, diag.PositionOf(err)); diff != "" {
		t.Error(diff)
	}
}

func TestRenderFormatsNestedSuggestions(t *testing.T) {
	message := diag.Sprintf("%s; %s", diag.Sprintf("run %s", diag.SuggestUp), "100%")
	rendered := message.Render(func(s diag.Suggestion) string { return "<" + s.Name + ">" })
	if diff := cmp.Diff("run <Up>; 100%", rendered); diff != "" {
		t.Error(diff)
	}
}

func TestHintsAreSeparateFromErrorText(t *testing.T) {
	inner := diag.Errorf(diag.MissingInput, "a: %w", fs.ErrNotExist).WithHint("run %s", diag.SuggestReplace("a", "b"))
	outer := diag.Wrap(fmt.Errorf("while creating: %w", inner)).WithClosestMatch("lapotp", []string{"desk", "laptop"})
	err := diag.JoinDistinct(outer, errors.New("another"), outer)
	if !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%v does not wrap fs.ErrNotExist", err)
	}
	formatUpper := func(s diag.Suggestion) string { return strings.ToUpper(s.Name) }
	expected := []string{
		"while creating: a: file does not exist\nanother",
		"while creating: a: file does not exist\nhint: run REPLACE\nhint: did you mean \"laptop\"?\nanother",
		"a: file does not exist; run REPLACE",
	}
	actual := []string{err.Error(), diag.DescribeWith(err, formatUpper), diag.Flatten(inner).Render(formatUpper)}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Error(diff)
	}
}
