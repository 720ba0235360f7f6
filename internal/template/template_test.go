package template

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/zclconf/go-cty/cty"
	"golang.org/x/text/encoding/unicode"

	"github.com/flotilla/flotilla/diag"
)

var sensitiveVariables = map[string]cty.Value{
	"token": MarkSensitive(cty.StringVal("hunter2")),
	"pin":   MarkSensitive(cty.NumberIntVal(4711)),
	"keys":  MarkSensitive(cty.ListVal([]cty.Value{cty.StringVal("hunter2"), cty.StringVal("hunter2")})),
}

func TestRedactionPreservesSurroundingText(t *testing.T) {
	for expression, expected := range map[string]string{
		`"a ${token} b ${base64encode(token)} ${pin + 1}"`:            "a (sensitive) b (sensitive) (sensitive)",
		`"%{ for i in [1, 2] }${i}${token} %{ endfor }"`:              "1(sensitive) 2(sensitive) ",
		`"a%{ for k in keys }-${k}%{ endfor }b"`:                      "a(sensitive)b",
		`"a%{ if pin > 1 }big ${token}%{ endif }b"`:                   "a(sensitive)b",
		`"a%{ if true }:${token}%{ endif }"`:                          "a:(sensitive)",
		`"#\n${yamlencode({ k = "t=${token}", n = 1 })}"`:             "#\n\"k\": \"t=(sensitive)\"\n\"n\": 1\n",
		`indent(1, jsonencode([keys, join(",", ["a", token])]))`:      `["(sensitive)","a,(sensitive)"]`,
		`templatestring("a $${t}", { t = token })`:                    "a (sensitive)",
		`templatestring("a $${t}", sensitive({ t = "hunter2" }))`:     "a (sensitive)",
		`upper("a ${token}")`:                                         Redacted,
		`substr("a ${token}", 2, 3)`:                                  Redacted,
		`format("%d", pin)`:                                           Redacted,
		`templatestring(token, {})`:                                   Redacted,
		`"%{ for w in split(" ", "a ${token}") }${w}%{ endfor } end"`: "(sensitive) end",
	} {
		t.Run(expression, func(t *testing.T) {
			value, err := evaluateSource(New("."), expression, sensitiveVariables)
			if err != nil {
				t.Fatal(err)
			}
			text, redacted, _ := ConvertToText(value)
			if diff := cmp.Diff(expected, redacted); diff != "" {
				t.Errorf("redacted text (-expected +actual):\n%s", diff)
			}
			if strings.Contains(text, Redacted) {
				t.Errorf("unredacted text %q contains %q", text, Redacted)
			}
		})
	}
}

func TestErrorsOmitSensitiveVariables(t *testing.T) {
	for _, expression := range []string{
		`transpose({ (token) = "a" })`, `tonumber(token)`, `parseint(token, 10)`, `[for k in keys : tonumber(k)]`,
		`{ for k in keys : k => 1 }`, `file(token)`,
		`lookup({}, token)`, `regex("${token}(", "")`, `cidrhost(token, 1)`, `timecmp(token, token)`,
		`templatefile(token)`,
		`templatestring("$${tonumber(t)}", { t = token })`, `templatestring("$${${token}}", {})`,
		`try(tonumber(token))`,
		`[for k in keys : file(k)]`, `[for k in split(",", token) : templatefile(k)]`,
		`[for k, _ in { (token) = 1 } : file(k)]`,
		`[for k in keys : templatestring("$${${k}}")]`, `{ a = 1 }[token]`, `token + 1`,
		`jsondecode("{\"${token}\": 1}").x`, `true ? { (token) = 1 } : { a = [] , b = 1 }`,
	} {
		t.Run(expression, func(t *testing.T) {
			_, err := evaluateSource(New("."), expression, sensitiveVariables)
			if err == nil || strings.Contains(diag.Describe(err), "hunter2") {
				t.Errorf("expected an error without the secret, got %v", err)
			}
		})
	}
}

func TestErrorsOmitResultOfSensitiveFunction(t *testing.T) {
	_, err := evaluateSource(New("."), `tonumber(sensitive(file("testdata/files/a.txt")))`, nil)
	if err == nil || strings.Contains(diag.Describe(err), "llo") {
		t.Errorf("expected an error without the file content, got %v", err)
	}
}

func TestErrorsQuoteSecretsWithShowSensitive(t *testing.T) {
	engine := New(".")
	engine.ShowSensitive = true
	_, err := evaluateSource(engine, `tonumber(token)`, sensitiveVariables)
	if !strings.Contains(diag.Describe(err), "hunter2") {
		t.Errorf("expected an error with the secret, got %v", err)
	}
}

// renderContent writes content to t.tftpl in dir, and renders that file.
func renderContent(t *testing.T, dir, content string) (cty.Value, error) {
	t.Helper()
	writeFile(t, dir, "t.tftpl", content)
	return evaluateSource(New(dir), `templatefile("t.tftpl", { servers = ["a"] })`, nil)
}

func TestTemplateFileErrorMessages(t *testing.T) {
	const tooDeep = "nesting depth exceeds the limit of 200"
	for _, test := range []struct {
		name, content      string
		expectedSubstrings []string
	}{
		{
			"shell variable", "a\ncd ${HOME}",
			[]string{`t.tftpl:2: undefined template variable "HOME"`, "write $${HOME}"},
		},
		{"typo", "${server}", []string{`did you mean "servers"`}},
		{
			"several errors", "${PORT:-80}\n%{http_code}\n${HOME}",
			[]string{
				":1: ${PORT:-80}", "write $${PORT:-80}", ":2: %{http_code}", "write %%{http_code}", "write $${HOME}",
			},
		},
		{
			"parameter expansions", "${#args[@]} ${file%.*} ${a##*/}\n",
			[]string{"$${#args[@]}", "$${file%.*}", "$${a##*/}"},
		},
		{"interpolated list", "a ${servers}", []string{"cannot convert a list to a string", "join(", "%{ for"}},
		{"timestamp", "a ${timestamp()}", []string{"timestamp", "is nondeterministic"}},
		{"uuid and bcrypt", `a ${uuid()} ${bcrypt("a")}`, []string{"uuid: the function is", "bcrypt: the function is"}},
		{"recursive include", `${templatefile("t.tftpl")}`, []string{"includes itself"}},
		{"missing file", `${file("none")}`, []string{"cannot read", "relative to the cluster file"}},
		{"invalid encoding", "caf\xe9", []string{"not UTF-8", "save it as UTF-8"}},
		{"nested parentheses", "${" + strings.Repeat("(", 1<<21), []string{tooDeep}},
		{"nested operators", "${" + strings.Repeat("!", 1<<21), []string{tooDeep}},
		{"nested directives", strings.Repeat("%{ if true }", 201), []string{tooDeep}},
		{"oversized file", strings.Repeat("a", MaxFileSize+1), []string{"limit of 4 MiB"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := renderContent(t, t.TempDir(), test.content)
			for _, expected := range test.expectedSubstrings {
				if !strings.Contains(diag.Describe(err), expected) {
					t.Errorf("expected an error containing %q, got %v", expected, err)
				}
			}
		})
	}
}

func TestTemplateFileErrorsHaveCodeAndPosition(t *testing.T) {
	for _, test := range []struct {
		name, content string
		expectedCode  diag.Code
		expectedLine  int
	}{
		{"syntax error", "\n${1 +}", diag.InvalidExpression, 2},
		{"shell syntax", "\n\n${PORT:-80}", diag.InvalidExpression, 3},
		{"undefined variable", "\n${HOME}", diag.InvalidExpression, 2},
		{"function error", "\n${sum([])}", diag.InvalidExpression, 2},
		{"interpolated list", "\n${servers}", diag.InvalidExpression, 2},
		{"long template", strings.Repeat("a\n", 2000) + "${sum([])}", diag.InvalidExpression, 2001},
		{"nesting limit", "\n${" + strings.Repeat("(", 300), diag.InvalidExpression, 2},
		{"missing file", "\n${file(\"none\")}", diag.MissingInput, 2},
		{"redacted missing file", "\n${[for x in [sensitive(\"none\")] : file(x)]}", diag.MissingInput, 2},
		{"redacted function error", "\n${tonumber(sensitive(\"a\"))}", diag.InvalidExpression, 2},
		{"recursive include", "\n${templatefile(\"t.tftpl\")}", diag.DependencyCycle, 2},
	} {
		t.Run(test.name, func(t *testing.T) {
			dir := t.TempDir()
			_, err := renderContent(t, dir, test.content)
			if code := diag.CodeOf(err); code != test.expectedCode {
				t.Errorf("expected code %s, got %s: %v", test.expectedCode, code, err)
			}
			expected := diag.Position{File: filepath.Join(dir, "t.tftpl"), Line: test.expectedLine}
			if diff := cmp.Diff(expected, diag.PositionOf(err)); diff != "" {
				t.Errorf("position of %v (-expected +actual):\n%s", err, diff)
			}
		})
	}
}

func TestErrorPositionOmitsSensitivePath(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir, "hunter2", "${undefined}")
	_, err := evaluateSource(New(dir), "templatefile(token)", sensitiveVariables)
	if diff := cmp.Diff(diag.Position{File: "test", Line: 1}, diag.PositionOf(err)); diff != "" {
		t.Errorf("position of %v (-expected +actual):\n%s", err, diff)
	}
}

func TestTemplateFileDecodesByteOrderMarks(t *testing.T) {
	const text = "é ${servers[0]}\r\n"
	littleEndian, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	bigEndian, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text)
	for name, content := range map[string]string{
		"UTF-8": text, "UTF-8 with BOM": "\ufeff" + text, "UTF-16LE": littleEndian, "UTF-16BE": bigEndian,
	} {
		t.Run(name, func(t *testing.T) {
			value, err := renderContent(t, t.TempDir(), content)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff("é a\r\n", value.AsString()); diff != "" {
				t.Errorf("rendered text (-expected +actual):\n%s", diff)
			}
		})
	}
}
