package diag

import (
	"fmt"
	"slices"
)

// A Message is the text of a hint or a note. It keeps each [Suggestion] unformatted,
// so that a command line can show its own commands and flags in place of the library's names.
type Message struct {
	format string
	args   []any
}

// Sprintf is [fmt.Sprintf] for a message. An argument may be a [Suggestion] or another message.
func Sprintf(format string, args ...any) Message { return Message{format, args} }

// String returns the message with the library's names for suggestions.
func (m Message) String() string { return m.Render(Suggestion.String) }

// Render returns the message with each suggestion formatted by formatSuggestion.
func (m Message) Render(formatSuggestion func(Suggestion) string) string {
	args := slices.Clone(m.args)
	for i, arg := range args {
		switch arg := arg.(type) {
		case Suggestion:
			args[i] = formatSuggestion(arg)
		case Message:
			args[i] = arg.Render(formatSuggestion)
		}
	}
	return fmt.Sprintf(m.format, args...)
}

// MarshalText implements [encoding.TextMarshaler].
func (m Message) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler]. Suggestions in text stay as they were formatted.
func (m *Message) UnmarshalText(text []byte) error {
	*m = Sprintf("%s", string(text))
	return nil
}
