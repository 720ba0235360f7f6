package cli

import (
	"encoding/json"
	"strings"

	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/template"
)

var errAddressMissing = diag.Errorf(diag.AddressMissing, "depends on an address that does not exist yet").
	WithHint("run `flotilla up`, or `flotilla reserve` to reserve only the IPs")

// encodeValue encodes a known value as JSON. It redacts sensitive values unless --show-sensitive is set.
func (a *app) encodeValue(value cty.Value) (json.RawMessage, error) {
	if !a.showSensitive {
		value = template.Redact(value)
	}
	value = template.Reveal(value)
	if value.IsNull() {
		return json.RawMessage("null"), nil
	}
	return ctyjson.SimpleJSONValue{Value: value}.MarshalJSON()
}

// formatValue returns a JSON string unquoted and without its final newline, and any other value as JSON.
func formatValue(encoded json.RawMessage) string {
	var text *string
	if json.Unmarshal(encoded, &text) == nil && text != nil {
		return strings.TrimSuffix(*text, "\n")
	}
	return string(encoded)
}

// printValue prints value with a final newline. Scripts read this output, so a value that would be redacted
// is an error.
func (a *app) printValue(value cty.Value) error {
	if !a.showSensitive && template.IsSensitive(value) {
		return diag.Errorf(diag.SensitiveValue, "the value is sensitive").
			WithHint("add %s to print it", diag.SuggestShowSensitive)
	}
	encoded, err := a.encodeValue(value)
	if err != nil {
		return err
	}
	text := string(encoded)
	if !a.jsonOutput {
		text = formatValue(encoded)
	}
	a.stdout.Printf("%s\n", text)
	return nil
}
