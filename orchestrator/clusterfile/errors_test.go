package clusterfile_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/orchestrator/clusterfile"
)

func TestValidationErrorMessages(t *testing.T) {
	for _, test := range []struct{ source, expected string }{
		{
			`group "rs" { user_data = "#!/bin/sh\n${droplet.rs[0].public_ip}" }`,
			"flotilla.hcl:7: group \"rs\": it would wait for its own droplets: rs uses droplet.rs\nhint: " +
				"a droplet's addresses exist only after its user_data is rendered; " +
				"reserved IPs are known before that, so use self.ip",
		},
		{
			"locals { x = droplet.b[0].id }\ngroup \"a\" { user_data = local.x }\ngroup \"b\" { depends_on = " +
				"[group.a] }",
			"a uses droplet.b, and b depends on group.a",
		},
		{`group "a" { user_data = "#!/bin/sh\n${self.private_ip}" }`, "FLOTILLA_PRIVATE_IP"},
		{`group "a" { count = true ? 1 : length(nodes) }`, "count cannot depend on nodes"},
		{
			"locals { x = try(group.a[0].ip, 1) }\ngroup \"a\" { names = [local.x] }",
			"names cannot depend on group.a (through local.x)",
		},
		{`group "a" { count = try(templatestring("$${length(nodes)}"), 1) }`, "count cannot depend on nodes"},
		{`group "a" { size = droplet.a[0].name }`, "size cannot depend on droplet.a"},
		{`group "a" { for_each = [] }`, "list the nodes in names"},
		{`group "a" { user_data = each.key }`, "self.name"},
		{`group "a" { count = contains(["a"], null) ? 1 : 0 }`, "called with a null argument"},
		{`group "a" { user_data = "#!/bin/sh\n${contains(["a"], null)}" }`, "called with a null argument"},
		{"group \"a\" {\ncount = 0\nuser_data = var.nope\n}", "var.nope is not declared"},
		{`group "a" { count = 1e9 }`, "limit of 1000 nodes"},
		{`group "a" { count = 1.5 }`, "must be an integer"},
		{"group \"a\" {\ncount = 1\nnames = []\n}", "together with names"},
		{`group "a_b" {}`, `"k-a_b-0" is not a valid droplet name`},
		{"group \"a\" {}\ngroup \"a\" {}", "group a is already declared on line 7"},
		{`group "a" { regoin = "x" }`, `Did you mean "region"?`},
		{`group "a" { depends_on = ["b"] }`, "such as [group.db]"},
		{`group "a" { depends_on = [group.aa] }`, `no group "aa"`},
		{`group "a" { reserved_ip = true }`, `must be "each", "none" or "shared"`},
		{`group "a" { tags = [sensitive("x")] }`, "tags is derived from a sensitive value"},
		{`group "a" { user_data = nodes }`, "cannot convert a list to a string"},
		{`group "a" { user_data = "#!/bin/sh\ncd ${HOME}" }`, "write $${HOME}"},
		{`group "a" { user_data = "#!/bin/sh\nsleep ${N:-1}" }`, "write $${N:-1}"},
		{`group "a" { user_data = base64gzip("#cloud-config") }`, "base64 or gzip"},
		{
			"group \"a\" {\nreserved_ip = \"none\"\nuser_data = \"#!/bin/sh\\n${self.ip}\"\n}",
			`group a has reserved_ip = "none"`,
		},
		{"group \"a\" {\nallow {\nports = [1]\nfrom = null\n}\n}", "allow.from is null"},
		{
			"group \"a\" {\nreserved_ip = \"none\"\nallow {\nports = [1]\nfrom = nodes[*].ip\n}\n}",
			"allow.from contains a null element",
		},
		{"group \"a\" {\nallow { ports = [0] }\n}", "0 is not a port"},
		{"group \"a\" {\nallow { ports = [\"http\"] }\n}", "neither a port nor a range"},
		{"group \"a\" {\nready {}\n}", "exactly one of tcp, http, ssh and command"},
		{"group \"a\" {\nready { http = \"https://${self.ip}\" }\n}", "would block the ready probe on port 443"},
		{"group \"a\" {\nboot { wait = 10 }\n}", `such as "10m"`},
		{"locals {\na = local.b\nb = local.a\n}", "local.a uses local.b uses local.a"},
		{`output "o" { value = self.ip }`, "output.value cannot depend on self.ip"},
		{`output "o" { value = var.nope }`, "var.nope is not declared"},
		{`variable "v" {}`, "var.v has no value"},
		{"variable \"v\" {\ntype = list(number)\ndefault = [\"a\"]\n}", "must be of type list(number)"},
		{"variable \"v\" {\nnullable = false\ndefault = null\n}", "not nullable"},
		{"locals { a = " + strings.Repeat("[", 300) + " }", "depth exceeds the limit of 200"},
	} {
		t.Run(fmt.Sprintf("%.60s", test.source), func(t *testing.T) {
			dir := writeFiles(t, fileSet{"flotilla.hcl": clusterBlock + test.source})
			_, _, err := validateCluster(dir, clusterfile.Options{})
			if actual := diag.Describe(err); !strings.Contains(actual, test.expected) {
				t.Errorf("expected an error containing %q, got:\n%s", test.expected, actual)
			}
		})
	}
}

func TestErrorsOmitInvalidSensitiveValue(t *testing.T) {
	const source = clusterBlock + "variable \"v\" {\ntype = map(number)\nsensitive = true\n}"
	for _, test := range []struct{ name, filename, content string }{
		{"wrong type", "terraform.tfvars", `v = { hunter2 = "x" }`},
		{"invalid interpolation", "terraform.tfvars", `v = "a${hunter2:x}"`},
		{"function call", "terraform.tfvars", `v = hunter2()`},
		{"invalid JSON", "terraform.tfvars.json", `{"v": hunter2}`},
		{"missing separator", "terraform.tfvars", `v = { a = 1 hunter2 }`},
		{"invalid directive", "terraform.tfvars", `v = "%{hunter2}"`},
	} {
		t.Run(test.name, func(t *testing.T) {
			dir := writeFiles(t, fileSet{"flotilla.hcl": source, test.filename: test.content})
			_, _, err := validateCluster(dir, clusterfile.Options{})
			if err == nil || strings.Contains(diag.Describe(err), "hunter2") {
				t.Errorf("expected an error without the secret, got %v", err)
			}
			assertEqual(t, "code", diag.InvalidVariable, diag.CodeOf(err))
		})
	}
}

// assertCodeAndPosition checks the first error in err. expectedPosition.File is relative to dir.
func assertCodeAndPosition(
	t *testing.T, err error, expectedCode diag.Code, dir string, expectedPosition diag.Position,
) {
	t.Helper()
	if err == nil {
		t.Fatal("expected an error")
	}
	err = diag.Split(err)[0]
	if expectedPosition.File != "" {
		expectedPosition.File = filepath.Join(dir, expectedPosition.File)
	}
	assertEqual(t, "code of "+err.Error(), expectedCode, diag.CodeOf(err))
	assertEqual(t, "position of "+err.Error(), expectedPosition, diag.PositionOf(err))
}

func TestDeclarationErrorsHaveCodeAndPosition(t *testing.T) {
	// Each source follows clusterBlock, so it starts on line 7.
	for _, test := range []struct {
		name, source string
		expectedCode diag.Code
		expectedLine int
	}{
		{"syntax error", "\ngroup = = 1", diag.InvalidClusterFile, 8},
		{"unknown block", "\nresource {}", diag.InvalidClusterFile, 8},
		{"unknown attribute", "group \"a\" {\nregoin = 1\n}", diag.InvalidClusterFile, 8},
		{"duplicate group", "group \"a\" {}\ngroup \"a\" {}", diag.InvalidClusterFile, 8},
		{"invalid dynamic block", "group \"a\" {\ndynamic \"x\" {}\n}", diag.InvalidClusterFile, 8},
		{"invalid count", "group \"a\" {\ncount = 1.5\n}", diag.InvalidClusterFile, 8},
		{"sensitive tag", `group "a" { tags = [sensitive("x")] }`, diag.SensitiveValue, 7},
		{"invalid port", "group \"a\" {\nallow { ports = [\"x\"] }\n}", diag.InvalidFirewallRule, 8},
		{"invalid probe", "group \"a\" {\nready { tcp = 0 }\n}", diag.InvalidProbe, 8},
		{"undefined name", `locals { a = b }`, diag.InvalidExpression, 7},
		{"undeclared local", `locals { a = local.b }`, diag.InvalidExpression, 7},
		{"undeclared group", `locals { a = group.b }`, diag.InvalidExpression, 7},
		{"unavailable in phase", `group "a" { count = length(nodes) }`, diag.InvalidExpression, 7},
		{"droplet attribute", "group \"a\" {\nuser_data = self.private_ip\n}", diag.InvalidExpression, 8},
		{
			"null IP", "group \"a\" {\nreserved_ip = \"none\"\nuser_data = \"a${self.ip}\"\n}",
			diag.InvalidExpression, 9,
		},
		{"local cycle", "locals {\na = local.b\nb = local.a\n}", diag.DependencyCycle, 9},
		{"missing file", `locals { a = file("none") }`, diag.MissingInput, 7},
		{"unset variable", `variable "v" {}`, diag.MissingInput, 7},
		{"undeclared variable", `locals { a = var.b }`, diag.InvalidVariable, 7},
		{"invalid type", "variable \"v\" {\ntype = integer\n}", diag.InvalidVariable, 8},
		{"nonconstant default", "variable \"v\" {\ndefault = a\n}", diag.InvalidVariable, 8},
		{"default of wrong type", "variable \"v\" {\ntype = number\ndefault = []\n}", diag.InvalidVariable, 7},
		{
			"failed validation",
			"variable \"v\" {\ndefault = 1\nvalidation {\ncondition = false\nerror_message = \"x\"\n}\n}",
			diag.InvalidVariable, 9,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			dir := writeFiles(t, fileSet{"flotilla.hcl": clusterBlock + test.source})
			_, _, err := validateCluster(dir, clusterfile.Options{})
			expectedPosition := diag.Position{File: "flotilla.hcl", Line: test.expectedLine}
			assertCodeAndPosition(t, err, test.expectedCode, dir, expectedPosition)
		})
	}
}

func TestFileErrorsHaveCodeAndPosition(t *testing.T) {
	const (
		hclFile      = "flotilla.hcl"
		jsonFile     = "flotilla.hcl.json"
		variableFile = "terraform.tfvars"
		withVariable = clusterBlock + "variable \"members\" {\ndefault = 1\nsensitive = true\n}"
	)
	buildSourceWithKey := func(keyExpression string) string {
		return strings.Replace(clusterBlock, "{", "{\nkey = "+keyExpression, 1) + `locals { a = secret("a") }`
	}
	for _, test := range []struct {
		name         string
		files        fileSet
		expectedCode diag.Code
		expectedFile string
		expectedLine int
	}{
		{"no cluster file", nil, diag.ClusterFileNotFound, "", 0},
		{"two cluster files", fileSet{hclFile: "", jsonFile: ""}, diag.InvalidClusterFile, "", 0},
		{"no cluster block", fileSet{hclFile: ""}, diag.InvalidClusterFile, hclFile, 0},
		{"invalid encoding", fileSet{hclFile: "\xe9"}, diag.InvalidClusterFile, hclFile, 0},
		{"invalid JSON", fileSet{jsonFile: "{\nx}"}, diag.InvalidClusterFile, jsonFile, 2},
		{"JSON too deep", fileSet{jsonFile: strings.Repeat("[", 300)}, diag.InvalidClusterFile, jsonFile, 0},
		{"name cycle", fileSet{hclFile: "cluster {\nname = cluster.name\n}"}, diag.DependencyCycle, hclFile, 1},
		{"key cycle", fileSet{hclFile: buildSourceWithKey(`secret("a")`)}, diag.DependencyCycle, hclFile, 2},
		{"short key", fileSet{hclFile: buildSourceWithKey(`"short"`)}, diag.InvalidKey, hclFile, 2},
		{"missing key", fileSet{hclFile: buildSourceWithKey(`file("none")`)}, diag.KeyMissing, hclFile, 2},
		{
			"error in template",
			fileSet{hclFile: clusterBlock + `group "a" { user_data = templatefile("t") }`, "t": "\n\n${HOME}"},
			diag.InvalidExpression, "t", 3,
		},
		{
			"variable name typo", fileSet{hclFile: withVariable, variableFile: "\nmember = 1"},
			diag.InvalidVariable, variableFile, 2,
		},
		{
			"variable file syntax error", fileSet{hclFile: withVariable, variableFile: "\nmembers = = 1"},
			diag.InvalidVariable, variableFile, 2,
		},
		{
			"redacted syntax error", fileSet{hclFile: withVariable, variableFile: "\nmembers = \"${a:b}\""},
			diag.InvalidVariable, variableFile, 2,
		},
		{
			"redacted evaluation error", fileSet{hclFile: withVariable, variableFile: "\nmembers = a()"},
			diag.InvalidVariable, variableFile, 2,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			dir := writeFiles(t, test.files)
			_, _, err := validateCluster(dir, clusterfile.Options{})
			expectedPosition := diag.Position{File: test.expectedFile, Line: test.expectedLine}
			assertCodeAndPosition(t, err, test.expectedCode, dir, expectedPosition)
		})
	}
}

func TestInputErrorsHaveCode(t *testing.T) {
	dir := writeFiles(t, fileSet{"flotilla.hcl": clusterBlock + `variable "v" { type = list(number) }`})
	for _, test := range []struct {
		name     string
		input    clusterfile.Input
		expected diag.Code
	}{
		{"no value", clusterfile.Input{Assignment: "v"}, diag.InvalidVariable},
		{"undeclared name", clusterfile.Input{Assignment: "other=1"}, diag.InvalidVariable},
		{"syntax error", clusterfile.Input{Assignment: "v=["}, diag.InvalidVariable},
		{"wrong type", clusterfile.Input{Assignment: "v=1"}, diag.InvalidVariable},
		{"missing file", clusterfile.Input{File: filepath.Join(dir, "none")}, diag.MissingInput},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, _, err := validateCluster(dir, clusterfile.Options{Inputs: []clusterfile.Input{test.input}})
			assertEqual(t, "code", test.expected, diag.CodeOf(err))
		})
	}
}

func TestMissingKeyErrorKeepsCause(t *testing.T) {
	source := strings.Replace(clusterBlock, "{", "{\nkey = file(\"none\")", 1)
	file, err := clusterfile.Load(writeFiles(t, fileSet{"flotilla.hcl": source}), clusterfile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	spec, err := file.Spec()
	if err != nil {
		t.Fatal(err)
	}
	assertEqual(t, "matches ErrInputMissing", true, errors.Is(spec.KeyMissing, orchestrator.ErrInputMissing))
	assertEqual(t, "hint count", 2, len(diag.Hints(spec.KeyMissing)))
}

func TestLocateAddsPositionAndKeepsCode(t *testing.T) {
	dir := writeFiles(t, fileSet{"flotilla.hcl": clusterBlock + "group \"a\" {}\ngroup \"b\" {}"})
	file, err := clusterfile.Load(dir, clusterfile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	codedErr := diag.Errorf(diag.IPConflict, "failed")
	groupPosition := diag.Position{File: "flotilla.hcl", Line: 8}
	templateErr := codedErr.WithPosition(diag.Position{File: filepath.Join(dir, "t"), Line: 3})
	for _, test := range []struct {
		name, group      string
		cause            error
		expectedCode     diag.Code
		expectedPosition diag.Position
	}{
		{"cause with code", "b", codedErr, diag.IPConflict, groupPosition},
		{"cause without code", "b", errors.New("failed"), diag.Unknown, groupPosition},
		{"cause with position", "b", templateErr, diag.IPConflict, diag.Position{File: "t", Line: 3}},
		{"undeclared group", "c", codedErr, diag.IPConflict, diag.Position{}},
	} {
		t.Run(test.name, func(t *testing.T) {
			located := file.Locate(&orchestrator.GroupError{Group: test.group, Err: test.cause})
			assertCodeAndPosition(t, located, test.expectedCode, dir, test.expectedPosition)
			assertEqual(t, "text after a second Locate", located.Error(), file.Locate(located).Error())
		})
	}
}
