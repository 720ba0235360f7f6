package cloudinit

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/flotilla/flotilla/diag"
)

var ubuntuHost = Host{Image: "ubuntu-24-04-x64"}

func newBashScript(body string) UserData    { return Text("#!/bin/bash\n" + body) }
func newRuncmd(entries string) UserData     { return newCloudConfig("runcmd:\n" + entries) }
func newJinjaTemplate(body string) UserData { return Text("## template: jinja\n" + body) }

// formatFirstDiagnostic returns "SEVERITY CHECK: DESCRIPTION" for diagnostics[0], or "" if diagnostics is empty.
func formatFirstDiagnostic(diagnostics []Problem) string {
	if len(diagnostics) == 0 {
		return ""
	}
	severity := "error"
	if diagnostics[0].Warning {
		severity = "warning"
	}
	return fmt.Sprintf("%s %s: %s", severity, diagnostics[0].Check, diag.Describe(diagnostics[0]))
}

// assertFirstDiagnostic asserts that the first diagnostic of input matches expected, and that its check can be
// skipped. expected is "SEVERITY CHECK", optionally followed by ": SUBSTRING", or "" for no diagnostics.
func assertFirstDiagnostic(t *testing.T, input UserData, host Host, expected string) {
	t.Helper()
	actual := formatFirstDiagnostic(input.Check(Boot{}, host))
	prefix, substring, _ := strings.Cut(expected, ": ")
	if (actual == "") != (expected == "") || !strings.HasPrefix(actual, prefix) ||
		!strings.Contains(actual, substring) {
		t.Errorf("Check(%q) = %q, expected %q", input[0].Content, actual, expected)
	}
	if expected == "" {
		return
	}
	_, check, _ := strings.Cut(prefix, " ")
	remaining := input.Check(Boot{}, host, check)
	if slices.ContainsFunc(remaining, func(diagnostic Problem) bool { return diagnostic.Check == check }) {
		t.Errorf("Check(%q) reports the skipped check %q", input[0].Content, check)
	}
}

type checkCase struct {
	input    UserData
	expected string // in the format of assertFirstDiagnostic
}

func runCheckCases(t *testing.T, tests []checkCase) {
	t.Helper()
	for _, test := range tests {
		t.Run(cmp.Or(test.expected, "valid"), func(t *testing.T) {
			assertFirstDiagnostic(t, test.input, ubuntuHost, test.expected)
		})
	}
}

func TestCheckReportsExactlyOneDiagnostic(t *testing.T) {
	tests := []struct {
		input             UserData
		expectedSubstring string
	}{
		{Text("runcmd: [ls]"), "user_data, line 1: no header is recognized, " +
			"so cloud-init would ignore the content [header]\nhint: start with #cloud-config"},
		{Text("# cloud-config\nruncmd: [ls]"), "write the first line exactly as #cloud-config"},
		{Text("# by ops\n#cloud-config\n"), "line 2: the header is not on the first line"},
		{Text(base64.StdEncoding.EncodeToString([]byte("#cloud-config\n"))), "the entire content is base64 or gzip"},
		{Text("H4sIAAAAAAAA/wEAAP//AAAAAAAAAAA="), "the entire content is base64 or gzip"},
		{newCloudConfig("users:\n  - name: a\n   shell: x\n"), "line 4: the YAML does not parse"},
		{Text("\n\n#cloud-config\r\n- ls\r\n"), "line 4: the cloud-config is not a mapping"},
		{newCloudConfig("a: 1\n---\nb: 2\n"), "a second YAML document"},
		{newCloudConfig("runcmd: [a]\nruncmd: [b]\n"),
			"line 3: a duplicate key would silently replace the first: runcmd is also on line 2"},
		{newCloudConfig("run_cmd: [ls]"), `nearly "runcmd": run_cmd`},
		{newCloudConfig("write-files: []"), `nearly "write_files"`},
		{newCloudConfig("Packages: [a]"), `nearly "packages"`},
		{newCloudConfig("usres: []"), `nearly "users"`},
		{newCloudConfig("runcmd: ls"), "runcmd is not a list"},
		{newCloudConfig("packages: nginx"), "packages is not a list"},
		{newCloudConfig("runcmd:\n  - echo note: hello\n"),
			`line 3: an unquoted ": " turns a runcmd command into a mapping`},
		{newCloudConfig("bootcmd:\n  - yes\n"), "a bootcmd command is a number or a boolean"},
		{newCloudConfig("runcmd:\n  - [echo, {a: b}]\n"), "an argument of a runcmd command is a list or a mapping"},
		{newCloudConfig("runcmd:\n  - ls\n  - |\n    ls\n    echo \"oops\n"), "line 6: runcmd does not parse as shell"},
		{newCloudConfig("runcmd:\n  - !grep x\n"), "a leading ! as a tag"},
		{newCloudConfig("hostname: {{ name }}\n"), "## template: jinja"},
		{newCloudConfig("write_files:\n  - /etc/a\n"), "an entry of write_files is not a mapping"},
		{newCloudConfig("write_files:\n  - path: /a\n  - content: b\n"), "line 4: a write_files entry has no path"},
		{newCloudConfig("write_files:\n  - path: /a\n    contents: b\n"), `nearly "content"`},
		{newCloudConfig("write_files:\n  - path: /a\n    content:\n      b: c\n"), "content is not a string"},
		{newCloudConfig("write_files:\n  - path: /a\n    permissions: 644\n"), "parsed as a decimal number"},
		{newCloudConfig("packages:\n  - nginx: 1.2\n"), "a packages entry has an invalid format"},
		{Text("#!/usr/bin/env bash\nls\nif true; then\n"), "line 3: the shell script does not parse"},
		{UserData{{Content: "ls\nfi\n", ContentType: typeShellScript}}, "line 2: the shell script does not parse"},
		{append(newCloudConfig("runcmd: [a]"), newCloudConfig("runcmd: [b]")...),
			"user_data part 2, line 2: a key would silently replace the same key of part 1: runcmd"},
		{UserData{{Content: "ls", ContentType: "text/x-shelscript"}}, `did you mean "text/x-shellscript"`},
		{UserData{{Content: "#!/bin/sh", Filename: "a"}, {Content: "#!/bin/sh", Filename: "a"}},
			"one script would overwrite another"},
		{UserData{{Content: "#cloud-config", MergeType: "list()\nContent-Type: x"}},
			"merge_type is invalid"},
		{UserData{{Content: "#cloud-config", MergeType: "list(append)"}}, "include dict"},
		{newCloudConfig("hostname:\tweb"), "rejects a tab"},
		{newCloudConfig("runcmd:\n  - echo a\t# b\n"), "rejects a tab"},
		{newCloudConfig("runcmd: [[curl, https://example.com/?a]]"), "rejects an unquoted ?"},
		{newCloudConfig("runcmd: [[test, a, =, b]]"), "rejects an unquoted ="},
		{newCloudConfig("a: &x 1\nb: &x 2"), "rejects a duplicate anchor"},
		{newCloudConfig("runcmd: [[chmod, 0755, /x]]"), "would convert an argument"},
		{newCloudConfig("write_files: [{path: /a, permissions: 400}]"), "parsed as a decimal number"},
		{newCloudConfig("write_files: [{path: /a, content: 12:30}]"), "content is not a string"},
		{Text(strings.Replace(mimeMessage, "runcmd", "runcmds", 1)), "user_data MIME part 1, line 1"},
		{Text(strings.Replace(mimeMessage, `"//"`, `"other"`, 1)), "the MIME message cannot be parsed"},
	}
	for _, test := range tests {
		t.Run(test.expectedSubstring, func(t *testing.T) {
			actual := test.input.Check(Boot{}, testHost)
			if len(actual) != 1 || !strings.Contains(diag.Describe(actual[0]), test.expectedSubstring) {
				t.Errorf("Check(%v) = %q, expected 1 diagnostic with %q", test.input, actual, test.expectedSubstring)
			}
		})
	}
}

func TestCheckAcceptsValidInput(t *testing.T) {
	tests := map[string]UserData{
		"no parts":              nil,
		"empty cloud-config":    newCloudConfig(""),
		"null runcmd":           newCloudConfig("runcmd:\n"),
		"mixed-case header":     Text("#Cloud-Config\nhostname: a"),
		"MIME message":          Text(mimeMessage),
		"no closing boundary":   Text(strings.TrimSuffix(mimeMessage, "--//--\n")),
		"loop across commands":  newRuncmd("  - for i in 1 2; do\n  - [sleep, 5]\n  - done\n  - 'echo a: b'\n  -\n"),
		"anchor in unknown key": newCloudConfig("runcmds: &all [ls]\nruncmd: *all\n"),
		"package formats":       newCloudConfig("packages: [a, [b, '1.0'], {snap: [c]}]"),
		"merge key": newCloudConfig("write_files:\n  - &a {path: /a, permissions: 0644, content: !!binary aGk=}\n" +
			"  - {<<: *a, permissions: 420}\n"),
		"jinja block":               newJinjaTemplate("#cloud-config\n{% if x %}hostname: {{ y }}{% endif %}"),
		"Python script":             Text("#!/usr/bin/python3\nif True:\n  print('(')\n"),
		"payload after exit":        newBashScript("declare -a x=(1 2)\nexit 0\n))) a payload"),
		"associative array literal": newBashScript("declare -A m=([10.0.0.1]=a)\n"),
		"associative array index":   newBashScript("m[/dev/sda]=a\n"),
		"nested subshell":           newBashScript("x=$((cd /; ls) | wc -l)\n"),
		"tabs in comment, block and quotes": newCloudConfig(
			"write_files:\n  - path: /a # x\ty\n    content: |\n      \ta\tb\n  - {path: \"/b\t?\", content: 1e3}\n"),
		"include": Text("#include\nhttps://example.com/a"),
		"merge type": {
			{Content: "runcmd: [a]", ContentType: "Text/Cloud-Config"},
			{Content: "#cloud-config\nruncmd: [b]", MergeType: "list(append)+dict(recurse_list)"},
		},
		"part handler": {{Content: "#part-handler\n"}, {Content: "x", ContentType: "text/custom"}},
	}
	for name, input := range tests {
		t.Run(name, func(t *testing.T) {
			if diagnostics := input.Check(Boot{}, testHost); diagnostics != nil {
				t.Errorf("Check(%v) = %v, expected no diagnostics", input, diagnostics)
			}
		})
	}
}

func TestCheckOmitsSecretsFromDiagnostics(t *testing.T) {
	const format = "#cloud-config\nrun_cmd: []\npassword: %s\n"
	for _, secret := range []string{"*hunter2", "!hunter2", "{hunter2: 1, hunter2: 2}"} {
		t.Run(secret, func(t *testing.T) {
			input := UserData{{Content: fmt.Sprintf(format, secret), Redacted: fmt.Sprintf(format, "(sensitive)")}}
			actual := fmt.Sprintf("%#v", input.Check(Boot{}, testHost))
			if !strings.Contains(actual, "Line:3") || strings.Contains(actual, "hunter2") {
				t.Errorf("expected a diagnostic on line 3 without the secret, got %s", actual)
			}
		})
	}
}

func TestCheckReportsIgnoredContent(t *testing.T) {
	runCheckCases(t, []checkCase{
		{newCloudConfig("hostname: a\n# \u0093quoted\u0094\n"), "error yaml: line 3: a control character"},
		{newCloudConfig("hostname: a # \x1b[1m\n"), "error yaml: U+001B"},
		{newCloudConfig("hostname: é # — ok\n"), ""},
		{Text("#!cloud-init\nhostname: a\n"), "error header: exactly as #cloud-config"},
		{Text("#!bash\nls\n"), "error header: has no path"},
		{Text("##template:jinja\n#cloud-config\n"), "error header: exactly as ## template: jinja"},
		{Text("#cloud-config\rhostname: a\r"), "error header: CR only"},
		{Text("./setup/node.sh"), "error header: a file name"},
		{Text(" \n"), "warning header: empty"},
		{UserData{{Content: ""}, {Content: "#!/bin/sh\nls"}}, ""},
		{UserData{{Content: "#cloud-config\nhostname: a", ContentType: typeBoothook}}, "error header: content_type is"},
		{UserData{{Content: "#!/bin/sh\nls", ContentType: "text/x-include-url"}}, "error header: content_type is"},
		{UserData{{Content: "#!/usr/bin/python3\nimport os", ContentType: typePartHandler}}, ""},
		{newBashScript("ls\nwrite_files:\n  - path: /a\n"), "error header: line 3: a script contains cloud-config"},
		{newBashScript("cat >/a <<END\n#cloud-config\npackages:\nEND\n"), ""},
	})
}

func TestCheckValidatesSchema(t *testing.T) {
	runCheckCases(t, []checkCase{
		{newCloudConfig("ntp:\n  servers: time.example.com\n"), "error shape: line 3: servers in ntp is not a list"},
		{newCloudConfig("mounts:\n  - /dev/sda /data\n"), "error shape: an entry of mounts is not a list"},
		{newCloudConfig("swap: 2G\n"), "error shape: filename, maxsize, size"},
		{newCloudConfig("apt:\n  sources:\n    - source: deb x\n"), "error shape: a name"},
		{newCloudConfig("chpasswd:\n  users: ['root:x']\n"), "error shape: name, password, type"},
		{newCloudConfig("ca_certs:\n  trustd: [a]\n"), `error keys: nearly "trusted"`},
		{newCloudConfig("disk_setup:\n  table_type: gpt\n"), "error shape: an entry of disk_setup"},
		{newCloudConfig("ssh_authorized_keys: ssh-ed25519 AAAA\n"), "error shape: not a list"},
		{newCloudConfig("ssh:\n  pwauth: false\n"), "warning keys: emit_keys_to_console"},
		{newCloudConfig("users:\n  - name: a\n    authorized_keys: [k]\n"),
			`error keys: equivalent is "ssh_authorized_keys"`},
		{newCloudConfig("users:\n  - name: a\n    packages: [git]\n"), "error keys: remove the key's indentation"},
		{newCloudConfig("storage: {}\n"), "warning keys: unknown key: storage"},
		{newCloudConfig("users:\n  - default\n  - {name: a, ssh-authorized-keys: k, sudo: [x], lock-passwd: no}\n"),
			""},
		{newCloudConfig("users: a, b\nmounts: []\nntp: {}\napt:\nswap: {size: auto}\n"), ""},
	})
}

func TestCheckValidatesShellScripts(t *testing.T) {
	const filePrefix = "write_files:\n  - path: /a\n    permissions: '0755'\n    content: "
	runCheckCases(t, []checkCase{
		{newRuncmd("  - diff <(ls) /a\n"), "error dash: line 3: <(...)"},
		{newRuncmd("  - ls\n  - read a <<< b\n"), "error dash: line 4: <<<"},
		{newRuncmd("  - echo ${A/b/c}\n"), "error dash: ${...}"},
		{newRuncmd("  - source /a || . /a\n"), "warning dash: source"},
		{newRuncmd("  - mkdir -p /a/{b,c}\n"), "warning dash: {a,b}"},
		{newRuncmd("  - ls &>/dev/null\n"), "warning dash: &>"},
		{newRuncmd("  - echo -e a >/b\n"), "warning dash: echo -e"},
		{newRuncmd("  - bash -c 'source /a; [[ a ]]'\n  - find / -exec ls {} +\n  - echo ${A:-b} ${A%c}\n"), ""},
		{Text("#!/bin/sh\n[ -n \"$BASH_VERSION\" ] || exec bash \"$0\"\na=(1)\n"), ""},
		{newBashScript("set -o pipefail\nfunction f { [[ a ]]; }\n"), ""},
		{newBashScript("cat <<A\nx\nA \nls\n"), "error shell: line 2: a here-document"},
		{newBashScript("cat <<A\n A\ncat <<A\nA\n"), "warning shell: a here-document"},
		{newBashScript("cat <<-'A'\n\tx\n\tA\ncat <<A\nA\n"), ""},
		{newRuncmd("  - cat >/a <<END\n    x\n    END\n"), "error shell: a here-document"},
		{newRuncmd("  - sed -i \"s/ #a/a/\" /b\n"), `error shell: parses " #"`},
		{newRuncmd("  - ls /a # it's there\n"), ""},
		{newRuncmd("  - curl -s \\\n    example.com\n"), "error shell: folds"},
		{newRuncmd("  - >\n    # fetch it\n    curl example.com\n"), "error shell: comments out"},
		{newRuncmd("  - ls\n    - mkdir /a\n"), "error shell: over-indented"},
		{newRuncmd("  - apt update\n    apt install git\n"), "warning shell: two commands"},
		{newRuncmd("  - >\n    apt update &&\n    apt install\n    git\n"), ""},
		{newRuncmd("  - [ls, '|', wc]\n"), "error shell: literal arguments"},
		{newRuncmd("  - ['apt update']\n"), "error shell: a space"},
		{newRuncmd("  - [ssh, a, ls, '>', b]\n  - [sh, -c, 'ls > a']\n  - [echo, '<']\n"), ""},
		{newCloudConfig(filePrefix + "|\n      #!/bin/bash\n      ls\n      done\n"),
			"error shell: line 8: a script in"},
		{newCloudConfig(filePrefix + ">\n      #!/bin/bash\n      ls\n"), "error shell: folds"},
		{newCloudConfig(filePrefix + "|\n      #!/bin/sh\n      a=(1)\n"), "warning dash: an array"},
		{newCloudConfig(filePrefix + "|\n      #!/bin/sh\n      a=(1)\nruncmd: [/a]\n"), "error dash: an array"},
	})
}

func TestCheckInfersShellFromImage(t *testing.T) {
	tests := []struct{ image, expectedForSource, expectedForPipefail string }{
		{"debian-12-x64", "error dash", "error dash"},
		{"debian-13-x64", "error dash", ""},
		{"rockylinux-9-x64", "", ""},
		{"123456789", "warning dash", "warning dash"},
	}
	for _, test := range tests {
		t.Run(test.image, func(t *testing.T) {
			host := Host{Image: test.image}
			assertFirstDiagnostic(t, newRuncmd("  - source /a\n"), host, test.expectedForSource)
			assertFirstDiagnostic(t, newRuncmd("  - set -eo pipefail\n"), host, test.expectedForPipefail)
		})
	}
}

func TestCheckValidatesFilesAndModuleOrder(t *testing.T) {
	newFileConfig := func(properties, otherKeys string) UserData {
		return newCloudConfig("users: [{name: app}]\ngroups: [ops]\nwrite_files:\n  - {" + properties + "}\n" +
			otherKeys)
	}
	runCheckCases(t, []checkCase{
		{newFileConfig("path: /a, owner: 'root:ops'", ""), "error files: does not exist yet"},
		{newFileConfig("path: /a, owner: nginx", ""), "warning files: nginx"},
		{newFileConfig("path: /a, owner: app, defer: true", ""), ""},
		{newFileConfig("path: /a, owner: app", "bootcmd: [useradd app]"), ""},
		{newFileConfig("path: /a, owner: www-data", ""), ""},
		{newFileConfig("path: /home/app/.profile", ""), "warning files: root would own"},
		{newFileConfig("path: /a, encoding: base64, content: 'a = 1'", ""), "error files: its content is not"},
		{newFileConfig("path: /a, encoding: gz+b64, content: aGk=", ""), "error files: base64gzip"},
		{newFileConfig("path: /a, encoding: b46, content: aGk=", ""), "error files: encoding is unknown"},
		{newFileConfig("path: /a, content: IyEvYmluL3NoCg==", ""), "warning files: set encoding"},
		{newFileConfig("path: /a, encoding: b64, content: IyEvYmluL3NoCmZpCg==", "runcmd: [sh /a]"),
			"error shell: parse"},
		{newFileConfig("path: /a, encoding: b64, content: aGkh...", ""), ""},
		{newFileConfig("path: /a, permissions: '0640'", "runcmd: [[sudo, /a, b]]"), "error files: executable"},
		{newFileConfig("path: /a", "runcmd: [chmod +x /a, /a]"), ""},
		{newFileConfig("path: /a, permissions: 0o700", "runcmd: [/a]"), ""},
		{newCloudConfig("groups: [app]\nusers: [{name: app}]"), "error files: useradd"},
		{newCloudConfig("users: [{name: app, groups: 'app, adm', primary-group: app}]"), ""},
	})
}

func TestCheckValidatesJinjaTemplates(t *testing.T) {
	runCheckCases(t, []checkCase{
		{newJinjaTemplate("#cloud-config\nhostname: {{ v1.region }}\nruncmd: ls\n"),
			"error shape: line 4: runcmd is not"},
		{newJinjaTemplate("#!/bin/bash\necho ${#a[@]}\n"), "error jinja: line 3: the jinja delimiter {# is not closed"},
		{newJinjaTemplate("#!/bin/bash\ndocker inspect -f '{{json .State}}'\n"), "error jinja: is not valid jinja"},
		{newJinjaTemplate("#!/bin/bash\n{% if a %}\nls\n"), "error jinja: has no end"},
		{newJinjaTemplate("hostname: {{ a }}\n"), "error jinja: no header follows"},
		{newJinjaTemplate("#!/bin/bash\necho '{% raw %}{{.Id}} ${#a}{% endraw %}' {{ '$' ~ a | default('x.') }}\n"),
			""},
		{newJinjaTemplate("{% set a = 1 %}\n#cloud-config\n{% if a %}\nfqdn: a\n{% else %}\nfqdn: b\n{% endif %}\n"),
			""},
		{newJinjaTemplate("#cloud-config\nusers: {{ all }}\nntp: {{ ntp }}\n{{ more }}\n"), ""},
		{newBashScript("echo {{ ds.meta_data.region }}\n"),
			"warning jinja: line 2: a jinja expression would not be rendered"},
		{newBashScript("cloud-init query -f '{{ v1.region }}'\n"), ""},
		{newCloudConfig("# such as {{ v1.region }}\n"), ""},
	})
}

func TestCheckReportsInvalidEscapes(t *testing.T) {
	runCheckCases(t, []checkCase{
		{newBashScript("for n in a; do echo $$n; done\n"), "error escape: only before {"},
		{newBashScript("echo \"$$(date)\"\n"), "error escape: only before {"},
		{newRuncmd("  - echo $${HOME}\n"), "error escape: only in a template"},
		{newBashScript("touch /tmp/$$.a /tmp/$$_b /tmp/$$tmp\ncat <<'A'\n$$HOME\nA\n"), ""},
		{newBashScript("ping ${nodes[0].ip}\n"), "error escape: templatefile()"},
		{newRuncmd("  - echo '${var.name}'\n"), "warning escape: templatefile()"},
		{newBashScript("nodes=(a)\necho ${nodes[0]} ${cluster}\n"), ""},
	})
}

func TestCheckLimitsDiagnosticsForRecursiveAliases(t *testing.T) {
	body := "ssh_keys: &a {" + strings.Repeat("k: v, ", 50) + "}\nusers: &u [*u, *u]\nmounts: &m [*m]\n"
	if count := len(newCloudConfig(body).Check(Boot{}, ubuntuHost)); count == 0 || count > 200 {
		t.Errorf("Check returned %d diagnostics, expected 1 to 200", count)
	}
}

func FuzzCheck(f *testing.F) {
	for _, seed := range []string{
		mimeMessage, "#!/bin/sh\ncat <<A\n$$B 'x#y'\nA\n",
		"## template: jinja\n#cloud-config\n{% if a %}b: {{ c }}{% endif %}",
		"#cloud-config\nusers: [{name: a, groups: a}]\n" +
			"write_files:\n- path: /a\n  content: >\n   #!/bin/sh\nruncmd:\n- x#y\n",
	} {
		f.Add(seed, "x#y")
	}
	f.Fuzz(func(t *testing.T, text, value string) {
		userData := UserData{{Content: text, Values: []Value{{Name: "v", Text: value, Secret: true}}}}
		userData.Check(Boot{}, ubuntuHost)
		encoded, err := userData.Encode(Boot{}, testHost)
		if err != nil {
			return
		}
		// Encoding and decoding must preserve the content of every user part.
		expected, _ := userData.decodeParts()
		actual, err := splitMIME(encoded, decodedPart{})
		if err != nil || !isPrintableASCII(encoded) || len(actual) < len(expected) {
			t.Fatalf("expected an ASCII message with at least %d parts, got %q (error %v)", len(expected), encoded, err)
		}
		for i, part := range actual[len(actual)-len(expected):] {
			if part.Content != expected[i].Content {
				t.Errorf("part %d is %q, expected %q", i, part.Content, expected[i].Content)
			}
		}
	})
}
