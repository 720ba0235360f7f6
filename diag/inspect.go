package diag

import (
	"context"
	"errors"
	"slices"
	"strings"
)

// listChain returns err and every error that it wraps, innermost first.
func listChain(err error) []error {
	var chain []error
	switch wrapper := err.(type) { //nolint:errorlint // this function is the traversal
	case nil:
		return nil
	case interface{ Unwrap() error }:
		chain = listChain(wrapper.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range wrapper.Unwrap() {
			chain = append(chain, listChain(inner)...)
		}
	}
	return append(chain, err)
}

// listCodes returns the codes of err and of every error that it wraps, innermost first.
func listCodes(err error) []Code {
	var codes []Code
	for _, link := range listChain(err) {
		if coded, hasCode := link.(interface{ Code() Code }); hasCode && coded.Code() != "" {
			codes = append(codes, coded.Code())
		}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		codes = append(codes, Timeout)
	}
	if errors.Is(err, context.Canceled) {
		codes = append(codes, Interrupted)
	}
	return codes
}

// CodeOf returns the code of the root cause of err: the innermost error that has one, or else [Unknown].
// Call it on each result of [Split].
func CodeOf(err error) Code {
	if codes := listCodes(err); len(codes) > 0 {
		return codes[0]
	}
	return Unknown
}

// HasCode reports whether err, or any error that it wraps or joins, has one of codes.
func HasCode(err error, codes ...Code) bool {
	return slices.ContainsFunc(listCodes(err), func(code Code) bool { return slices.Contains(codes, code) })
}

// Hints returns the hints of err and of every error that it wraps, innermost first.
func Hints(err error) []Message {
	var hints []Message
	for _, link := range listChain(err) {
		if hinted, hasHints := link.(interface{ Hints() []Message }); hasHints {
			hints = append(hints, hinted.Hints()...)
		}
	}
	return hints
}

// PositionOf returns the innermost source position of err, or the zero position.
func PositionOf(err error) Position {
	for _, link := range listChain(err) {
		if located, isLocated := link.(interface{ Position() Position }); isLocated && located.Position().File != "" {
			return located.Position()
		}
	}
	return Position{}
}

// NodeOf returns the name of the node that err is about, or "".
func NodeOf(err error) string {
	for _, link := range listChain(err) {
		if attributed, hasNode := link.(interface{ Node() string }); hasNode && attributed.Node() != "" {
			return attributed.Node()
		}
	}
	return ""
}

// Split returns the errors that err joins, at any depth. It returns err itself if that joins none.
func Split(err error) []error {
	if err == nil {
		return nil
	}
	joined, isJoined := err.(interface{ Unwrap() []error })
	if !isJoined {
		return []error{err}
	}
	var errs []error
	for _, inner := range joined.Unwrap() {
		errs = append(errs, Split(inner)...)
	}
	return errs
}

// JoinDistinct is [errors.Join], but drops an error that has the text and hints of an earlier one.
func JoinDistinct(errs ...error) error {
	var distinct []error
	isSeen := map[string]bool{}
	for _, err := range Split(errors.Join(errs...)) {
		if description := Describe(err); !isSeen[description] {
			isSeen[description] = true
			distinct = append(distinct, err)
		}
	}
	return errors.Join(distinct...)
}

// Describe returns the text of each error in err, followed by one line for each of its hints.
func Describe(err error) string { return DescribeWith(err, Suggestion.String) }

// DescribeWith is [Describe] with each suggestion formatted by formatSuggestion.
func DescribeWith(err error, formatSuggestion func(Suggestion) string) string {
	var lines []string
	for _, single := range Split(err) {
		lines = append(lines, single.Error())
		for _, hint := range Hints(single) {
			lines = append(lines, "hint: "+hint.Render(formatSuggestion))
		}
	}
	return strings.Join(lines, "\n")
}

// Flatten returns the text and the hints of err as one message, separated by semicolons.
func Flatten(err error) Message {
	message := Sprintf("%s", err.Error())
	for _, hint := range Hints(err) {
		message = Sprintf("%s; %s", message, hint)
	}
	return message
}
