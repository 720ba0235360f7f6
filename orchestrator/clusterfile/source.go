package clusterfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	hcljson "github.com/hashicorp/hcl/v2/json"
	"github.com/zclconf/go-cty/cty"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/template"
)

// DefaultName is the filename that [Load] searches a directory for, with or without the suffix ".json".
const DefaultName = "flotilla.hcl"

// ErrNoFile reports that no cluster file exists at the path given to [Load].
var ErrNoFile = errors.New("no cluster file found")

// readBody parses the cluster file at path, and sets f.filename and f.dir.
func (f *File) readBody(path string, stdin io.Reader) (hcl.Body, error) {
	if path == "-" {
		f.filename = "<stdin>"
		f.dir = "."
		body, err := parseStream(stdin, f.filename)
		return body, overrideCode(diag.InvalidClusterFile, err)
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		nativePath := filepath.Join(path, DefaultName)
		jsonPath := nativePath + ".json"
		switch {
		case !isMissing(nativePath) && !isMissing(jsonPath):
			return nil, diag.Errorf(diag.InvalidClusterFile, "both %s and %s exist", nativePath, jsonPath).
				WithHint("select a file with %s", diag.SuggestPath)
		case !isMissing(jsonPath):
			path = jsonPath
		default:
			path = nativePath
		}
	}
	f.filename = path
	f.dir = filepath.Dir(path)
	if isMissing(path) {
		return nil, diag.Errorf(diag.ClusterFileNotFound, "%w at %s", ErrNoFile, path).
			WithHint("specify a file with %s, or create a file with %s", diag.SuggestPath, diag.SuggestInit)
	}
	body, err := parseFile(path)
	return body, overrideCode(diag.InvalidClusterFile, err)
}

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// parseFile parses a cluster file or a variable file. The caller sets the error code with overrideCode.
func parseFile(path string) (hcl.Body, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return parseStream(file, path)
}

func parseStream(reader io.Reader, filename string) (hcl.Body, error) {
	source, err := template.ReadText(reader)
	if err != nil {
		return nil, diag.Wrap(fmt.Errorf("cannot read %s: %w", filename, err)).
			WithPosition(diag.Position{File: filename})
	}
	// Normalize line endings, so that they do not affect the value of a heredoc.
	source = []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(source)))
	// No file in the native syntax starts with a brace.
	isJSON := strings.EqualFold(filepath.Ext(filename), ".json") ||
		bytes.HasPrefix(bytes.TrimSpace(source), []byte("{"))
	if !isJSON {
		return template.ParseConfig(source, filename)
	}
	if isJSONTooDeep(source) {
		return nil, newFileError(diag.InvalidClusterFile, filename, "%w", template.ErrTooDeep)
	}
	file, diags := hcljson.Parse(source, filename)
	if diags.HasErrors() {
		// The detail is omitted because it quotes the source, which in a variable file may be a secret.
		return nil, template.Errorf(diag.InvalidClusterFile, *diags[0].Subject,
			"invalid JSON: %s", strings.ToLower(diags[0].Summary))
	}
	return file.Body, nil
}

// isJSONTooDeep reports whether source, or a template in it, exceeds [template.MaxDepth].
// It ignores syntax errors, because HCL reports them with a line number.
func isJSONTooDeep(source []byte) bool {
	jsonDecoder := json.NewDecoder(bytes.NewReader(source))
	for depth := 0; depth <= template.MaxDepth; {
		token, err := jsonDecoder.Token()
		if err != nil {
			return false
		}
		switch token {
		case json.Delim('{'), json.Delim('['):
			depth++
		case json.Delim('}'), json.Delim(']'):
			depth--
		}
		if text, ok := token.(string); ok && len(text) > template.MaxDepth {
			_, err := template.ParseTemplate([]byte(text), "", hcl.InitialPos)
			if errors.Is(err, template.ErrTooDeep) {
				return true
			}
		}
	}
	return true
}

// convertToNativeSyntax parses a JSON string as a template, so that it has the
// same error messages and redaction as a string in the native syntax.
func convertToNativeSyntax(expr hcl.Expression) (hcl.Expression, error) {
	if _, ok := expr.(hclsyntax.Expression); ok {
		return expr, nil
	}
	literal, diags := expr.Value(nil)
	if diags.HasErrors() || literal.Type() != cty.String {
		return expr, nil
	}
	return template.ParseTemplate([]byte(literal.AsString()), expr.Range().Filename, expr.Range().Start)
}
