package template

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/zclconf/go-cty/cty"

	"github.com/flotilla/flotilla/internal/lists"

	"github.com/google/go-cmp/cmp"
)

const errorResult = "error"

type functionCase struct{ expression, expected string }

// readFunctionCases reads testdata/results.txt. Each case is a line with an
// expression, followed by a line with the result as JSON or errorResult.
func readFunctionCases(t *testing.T) (cases []functionCase) {
	t.Helper()
	data, err := os.ReadFile("testdata/results.txt")
	if err != nil {
		t.Fatal(err)
	}
	for paragraph := range strings.SplitSeq(strings.TrimSpace(string(data)), "\n\n") {
		expression, expected, _ := strings.Cut(paragraph, "\n")
		cases = append(cases, functionCase{expression, expected})
	}
	return cases
}

func readCaseExpressions(t *testing.T) []string {
	t.Helper()
	return lists.Map(readFunctionCases(t), func(test functionCase) string { return test.expression })
}

func writeFile(t *testing.T, dir, filename, content string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, filename), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func evaluateSource(engine *Engine, source string, variables map[string]cty.Value) (cty.Value, error) {
	expr, err := ParseExpression([]byte(source), "test")
	if err != nil {
		return cty.NilVal, err
	}
	return engine.EvaluateExpression(expr, variables, nil, &Trace{})
}

// wrapAsJSON returns an expression that evaluates to the JSON encoding of expression, or to errorResult.
func wrapAsJSON(expression string) string {
	return fmt.Sprintf("try(jsonencode(%s\n), %q)", expression, errorResult)
}

func assertJSONResult(t *testing.T, dir, expression, expected string) {
	t.Helper()
	value, err := evaluateSource(New(dir), wrapAsJSON(expression), nil)
	if err != nil {
		t.Fatalf("%s: %v", expression, err)
	}
	if diff := cmp.Diff(expected, Reveal(value).AsString()); diff != "" {
		t.Errorf("%s (-expected +actual):\n%s", expression, diff)
	}
}

func TestFunctionsReturnExpectedResults(t *testing.T) {
	for _, test := range readFunctionCases(t) {
		t.Run(fmt.Sprintf("%.40s", test.expression), func(t *testing.T) {
			assertJSONResult(t, "testdata", test.expression, test.expected)
		})
	}
}

func TestFunctionsAreTestedAndDocumented(t *testing.T) {
	expressions := strings.Join(readCaseExpressions(t), " ")
	documentation, err := os.ReadFile("../../docs/cluster-file.md")
	if err != nil {
		t.Fatal(err)
	}
	names := []string{"sensitive", "templatefile", "templatestring"}
	for _, name := range slices.AppendSeq(names, maps.Keys(New("").rootCtx.Functions)) {
		callPattern := regexp.MustCompile(`\b` + name + `\(`)
		if !slices.Contains(nondeterministicFunctions, name) && !callPattern.MatchString(expressions) {
			t.Errorf("%s is not in results.txt", name)
		}
		if !strings.Contains(string(documentation), "`"+name+"`") {
			t.Errorf("%s is not in docs/cluster-file.md", name)
		}
	}
}

// generateWhitespaceCases combines strip markers, indentation and line endings, in files in dir and in heredocs.
func generateWhitespaceCases(t *testing.T, dir string) (expressions []string) {
	t.Helper()
	random := mathrand.New(mathrand.NewPCG(1, 2))
	selectRandom := func(options ...string) string { return options[random.IntN(len(options))] }
	generateSpace := func() string { return selectRandom("", " ", "\n", "\n  ", "\n    ", "\n\t", "  \n\n  ") }
	generateMarker := func() string { return selectRandom("", "~") }
	generateDirective := func(text string) string {
		return generateSpace() + "%{" + generateMarker() + " " + text + " " + generateMarker() + "}" + generateSpace()
	}
	for i := range 150 {
		text := selectRandom("", "  ") + "a" + generateDirective(`for x in ["p", "q"]`) +
			"- ${" + generateMarker() + "x" + generateMarker() + "}" +
			generateDirective(`if x == "p"`) + "$${y}" + generateDirective("else") + "%%{z}" +
			generateDirective("endif") + generateDirective("endfor") + "b\n"
		if i%5 == 0 { // exceeds minSplitTokenCount
			text = strings.Repeat(text+selectRandom("  $ $$ $$${x} %\n", "  %% $\n", "\n"), 60)
		}
		filename := fmt.Sprint(i, ".tftpl")
		writeFile(t, dir, filename, strings.ReplaceAll(text, "\n", selectRandom("\n", "\r\n")))
		expressions = append(expressions, fmt.Sprintf("templatefile(%q, {})", filename),
			selectRandom("<<EOT\n", "<<-EOT\n  ")+text+"  EOT")
	}
	return expressions
}

func generateRSACase(t *testing.T) string {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		t.Fatal(err)
	}
	//nolint:staticcheck // rsadecrypt requires PKCS #1 v1.5
	ciphertext, err := rsa.EncryptPKCS1v15(rand.Reader, &key.PublicKey, []byte("é"))
	if err != nil {
		t.Fatal(err)
	}
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
	return fmt.Sprintf("rsadecrypt(%q, %q)", base64.StdEncoding.EncodeToString(ciphertext), keyPEM)
}

func runOpenTofu(t *testing.T, dir string, args ...string) []byte {
	t.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), "tofu", args...)
	command.Dir = dir
	command.Stderr = &stderr
	command.Env = append(os.Environ(), "TF_CLI_CONFIG_FILE="+os.DevNull)
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%v: %s", err, &stderr)
	}
	return output
}

func TestAgreesWithOpenTofu(t *testing.T) {
	if _, err := exec.LookPath("tofu"); err != nil {
		t.Skip(err)
	}
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata")); err != nil {
		t.Fatal(err)
	}
	expressions := slices.Concat(readCaseExpressions(t), []string{generateRSACase(t)}, generateWhitespaceCases(t, dir))
	elements := strings.Join(lists.Map(expressions, wrapAsJSON), ",\n")
	writeFile(t, dir, "main.tf", "output \"all\" {\n  sensitive = true\n  value = [\n"+elements+"\n]\n}\n")
	runOpenTofu(t, dir, "apply", "-auto-approve", "-no-color")
	var expected []string
	if err := json.Unmarshal(runOpenTofu(t, dir, "output", "-json", "all"), &expected); err != nil {
		t.Fatal(err)
	}
	for i, expression := range expressions {
		t.Run(fmt.Sprint(i), func(t *testing.T) { assertJSONResult(t, dir, expression, expected[i]) })
	}
}
