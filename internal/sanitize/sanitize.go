// Package sanitize escapes control characters and redacts secrets in the output of a node.
package sanitize

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
)

// EscapeControls replaces each control character in text, except tab and newline, with a \xNN escape.
func EscapeControls(text string) string {
	var escaped strings.Builder
	for _, r := range strings.ReplaceAll(text, "\r\n", "\n") { // an invalid UTF-8 byte is decoded as U+FFFD
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			fmt.Fprintf(&escaped, `\x%02x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

// Redacted is the placeholder for a secret.
const Redacted = "(sensitive)"

// NewRedactor returns a function that redacts secrets.
// It matches each line of a secret separately, since a log may contain only part of a multiline secret.
func NewRedactor(secrets []string) func(string) string {
	var lines []string
	for _, secret := range secrets {
		trimmedSecret := strings.TrimSpace(secret)
		for line := range strings.Lines(trimmedSecret) {
			line = strings.TrimSpace(line)
			// A short line of a multiline secret, such as "}", is not sensitive.
			if len(line) > 3 || line == trimmedSecret {
				lines = append(lines, line)
			}
		}
	}
	slices.SortFunc(lines, func(a, b string) int { return len(b) - len(a) })
	var replacements []string
	for _, line := range lines {
		replacements = append(replacements, line, Redacted)
	}
	return strings.NewReplacer(replacements...).Replace
}

// NewLineWriter returns a writer that calls handleLine for each complete line, including its newline.
// Close flushes an unterminated last line.
func NewLineWriter(handleLine func(line string)) io.WriteCloser {
	return &lineWriter{handleLine: handleLine}
}

type lineWriter struct {
	handleLine func(string)
	buffer     []byte
}

func (w *lineWriter) Write(data []byte) (int, error) {
	for chunk := range bytes.Lines(data) {
		w.buffer = append(w.buffer, chunk...)
		if chunk[len(chunk)-1] == '\n' {
			w.handleLine(string(w.buffer))
			w.buffer = w.buffer[:0]
		}
	}
	return len(data), nil
}

func (w *lineWriter) Close() error {
	if len(w.buffer) > 0 {
		w.handleLine(string(w.buffer) + "\n")
	}
	return nil
}
