package sanitize

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestEscapeControlsKeepsOnlyTabAndNewline(t *testing.T) {
	expected := `\x1b[2Jé\x9b` + "\ufffd" + `\x0d\x07` + "\tend\n"
	if actual := EscapeControls("\x1b[2Jé\u009b\x9b\r\a\tend\r\n"); actual != expected {
		t.Errorf("EscapeControls returned %q, expected %q", actual, expected)
	}
}

func TestRedactorReplacesEachLineOfSecret(t *testing.T) {
	redactSecrets := NewRedactor([]string{"", "pin", "pinned", "{\n  first line\r\n  second line\n}\n"})
	const expected = "{ (sensitive) (sensitive) (sensitive) }"
	if actual := redactSecrets("{ pinned pin second line }"); actual != expected {
		t.Errorf("redacted text is %q, expected %q", actual, expected)
	}
}

func TestLineWriterBuffersPartialLines(t *testing.T) {
	var lines []string
	writer := NewLineWriter(func(line string) { lines = append(lines, line) })
	for _, chunk := range []string{"a", "b\nc\n\nd", "e"} {
		fmt.Fprint(writer, chunk)
	}
	if err := writer.Close(); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]string{"ab\n", "c\n", "\n", "de\n"}, lines); diff != "" {
		t.Errorf("lines (-expected +actual):\n%s", diff)
	}
}
