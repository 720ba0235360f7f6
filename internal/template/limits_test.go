package template

import (
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

func TestEvaluationRejectsValuesOverLimits(t *testing.T) {
	const (
		megabyte    = `format("%1000000s", "")`
		markerLimit = "25000 $ and % characters"
	)
	for _, test := range []struct{ name, expression, expected string }{
		{"setproduct", "setproduct(range(1000), range(1000), range(1000))", "1000000 elements"},
		{
			"nested loops", `[for r in [range(1000)] : [for a in r : [for b in r : [for c in r : 1]]]]`,
			"2000000 iterations",
		},
		{"indent", `indent(1e12, "a\nb")`, "16 MiB"},
		{"join", "join(" + megabyte + ", range(1000))", "16 MiB"},
		{"replace", "replace(" + megabyte + `, " ", ` + megabyte + ")", "16 MiB"},
		{"template loop", `"%{ for a in range(20) }${` + megabyte + `}%{ endfor }"`, "16 MiB"},
		{"heredoc lines", "<<-END\n" + strings.Repeat("  a b\n", 80_000) + "END\n", markerLimit},
		{"escapes", `"` + strings.Repeat("$${a}", 200_000) + `"`, markerLimit},
		{"dollar signs", "<<END\n" + strings.Repeat("$", 200_000) + "\nEND\n", markerLimit},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := evaluateSource(New(""), test.expression, nil)
			if err == nil || !strings.Contains(err.Error(), test.expected) {
				t.Errorf("expected an error containing %q, got %v", test.expected, err)
			}
		})
	}
}

// FuzzLongTemplates checks that splitLiterals and redactingTemplateExpr do not change the result of HCL.
func FuzzLongTemplates(f *testing.F) {
	for _, fragment := range []string{
		"$", "%", "$${a}", "%%{", "$%", "a\n", "  a$\r\n", " \n  b\n", "\\n$", "e\u0301$\u0301", "a  \n${~ 1 ~}  \n",
	} {
		f.Add("  ", fragment, "${~ 1}\n")
	}
	f.Fuzz(func(t *testing.T, prefix, fragment, suffix string) {
		if len(fragment) > 20 {
			return
		}
		text := prefix + strings.Repeat(fragment, 1000) + suffix
		for _, source := range []string{"<<END\n" + text + "\nEND\n", "<<-END\n" + text + "\nEND\n", `"` + text + `"`} {
			baselineExpr, diags := hclsyntax.ParseExpression([]byte(source), "", hcl.InitialPos)
			if diags.HasErrors() {
				continue
			}
			expected, diags := baselineExpr.Value(nil)
			if diags.HasErrors() || expected.Type() != cty.String {
				continue
			}
			actual, err := evaluateSource(New(""), source, nil)
			hasWrongValue := err == nil && !actual.RawEquals(expected)
			hasWrongError := err != nil && !strings.Contains(err.Error(), "limit")
			if hasWrongValue || hasWrongError {
				t.Errorf("%q: expected %#v, got %#v, %v", source, expected, actual, err)
			}
		}
	})
}

func BenchmarkLongTemplates(b *testing.B) {
	for name, source := range map[string]string{
		"escapes": "<<END\n" + strings.Repeat("$${a}", maxMarkerCount) + "\nEND\n",
		"dollars": "<<END\n" + strings.Repeat("$", maxMarkerCount) + "\nEND\n",
		"heredoc": "<<-END\n" + strings.Repeat("  a b\n", maxMarkerCount) + "END\n",
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := evaluateSource(New(""), source, nil); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
