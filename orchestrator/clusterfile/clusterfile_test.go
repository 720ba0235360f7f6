package clusterfile_test

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/flotilla/flotilla/examples"
	"github.com/flotilla/flotilla/internal/simulator"
	"github.com/flotilla/flotilla/orchestrator/clusterfile"
)

func TestSettingsAreSentInAPIRequests(t *testing.T) {
	dir := writeFiles(t, fileSet{"flotilla.hcl": `
		cluster {
		  name       = "K"
		  region     = "NYC3"
		  size       = "S-2vcpu-2gb"
		  image      = 900
		  tags       = ["prod"]
		  vpc        = "private-nyc3"
		  project    = "Shop"
		  ipv6       = true
		  monitoring = true
		  backups    = true
		  ssh_keys   = ["laptop", 3, "MD5:0c:c1:75:b9:c0:f1:b6:a8:31:c3:99:e2:69:77:26:61"]
		  boot { wait = "90s" }
		  allow { ports = [443] }
		}
		group "inherits" {
		  boot { outbound = false }
		  dynamic "allow" {
		    for_each = { udp = "53", tcp = "30000-32767" }
		    iterator = rule
		    content {
		      protocol = rule.key
		      ports    = [rule.value]
		      from     = ["10.0.0.7/8", group.overrides[0].ip]
		    }
		  }
		}
		group "overrides" {
		  names      = ["own.example.com"]
		  region     = "ams3"
		  size       = "s-1vcpu-1gb"
		  image      = "debian-12-x64"
		  tags       = []
		  vpc        = ""
		  project    = "default"
		  ipv6       = false
		  monitoring = false
		  backups    = false
		  ssh_keys   = []
		  firewall   = false
		  user_data  = "{}"
		  boot { enabled = false }
		}`})
	var projectID string
	account := createCluster(t, dir, func(account *simulator.Account) {
		account.AddKey("by id", "ssh-ed25519 Yg==")
		account.AddKey("by fingerprint", "ssh-ed25519 YQ==")
		projectID = account.AddProject("Shop", "").ID
	})
	for name, expected := range map[string]string{
		"k-inherits-0":    "nyc3 s-2vcpu-2gb 900 true true true true true true [laptop by id by fingerprint]",
		"own.example.com": "ams3 s-1vcpu-1gb debian-12-x64 false false false false false false []",
	} {
		t.Run(name, func(t *testing.T) {
			droplet := account.FindDropletByName(name)
			actual := fmt.Sprintln(droplet.Region, droplet.Size, droplet.Image,
				strings.Contains(fmt.Sprint(droplet.Tags), " prod "), strings.HasSuffix(droplet.VPC, "e00"),
				droplet.Project == projectID, droplet.IPv6, droplet.Monitoring, droplet.Backups, droplet.SSHKeys)
			assertEqual(t, "droplet settings", expected, strings.TrimSpace(actual))
		})
	}

	const expectedBootSettings = "outbound=false bind=true wait=90\n"
	if !strings.Contains(account.FindDropletByName("k-inherits-0").UserData, expectedBootSettings) {
		t.Errorf("user_data of k-inherits-0 does not contain %q", expectedBootSettings)
	}
	overriding := account.FindDropletByName("own.example.com")
	assertEqual(t, "user_data with boot disabled", "{}", overriding.UserData)

	assertEqual(t, "firewall count", 1, len(account.Firewalls))
	var rules []string
	for _, rule := range account.Firewalls[0].Inbound[5:] {
		rules = append(rules, fmt.Sprint(rule.Protocol, " ", rule.Ports, rule.Sources.Addresses))
	}
	sources := fmt.Sprintf("[10.0.0.0/8 %s/32]", account.FindIPByDroplet(overriding.ID).Address)
	expectedRules := []string{"tcp 443[0.0.0.0/0 ::/0]", "tcp 30000-32767" + sources, "udp 53" + sources}
	assertEqual(t, "inbound rules", expectedRules, rules)
}

// deployExample creates the example with transformText applied to each file, and returns user_data by droplet name.
func deployExample(t *testing.T, name string, transformText func(string) string) map[string]string {
	t.Helper()
	files := fileSet{"flotilla.key": transformText("0123456789abcdef0123456789abcdef\n")}
	paths, _ := fs.Glob(examples.Files, name+"/*")
	for _, path := range paths {
		content, _ := examples.Files.ReadFile(path)
		files[filepath.Base(path)] = transformText(string(content))
	}
	account := createCluster(t, writeFiles(t, files), func(*simulator.Account) {})
	userDataByName := map[string]string{}
	for _, droplet := range account.Droplets {
		userDataByName[droplet.Name] = droplet.UserData
	}
	return userDataByName
}

// managedFilePattern matches the templates of the examples' file blocks.
var managedFilePattern = regexp.MustCompile(`^(# The peers of|scope:|server_name:)`)

func TestExamplesRenderSameUserDataInEveryEncoding(t *testing.T) {
	utf16 := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	transformsByName := map[string]func(string) string{
		"UTF-8 with BOM":   func(text string) string { return "\ufeff" + text },
		"uppercase region": func(text string) string { return strings.ReplaceAll(text, "nyc3", "NYC3") },
		"leading blank line": func(text string) string {
			if managedFilePattern.MatchString(text) {
				return text // there it would be content
			}
			return "\n" + text
		},
		"CRLF": func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"UTF-16 with CRLF": func(text string) string {
			encoded, _ := utf16.NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
			return encoded
		},
	}
	for _, exampleName := range examples.Names() {
		expected := deployExample(t, exampleName, strings.Clone)
		for transformName, transformText := range transformsByName {
			t.Run(exampleName+"/"+transformName, func(t *testing.T) {
				assertEqual(t, "user_data", expected, deployExample(t, exampleName, transformText))
			})
		}
	}
}

func TestEvalResolvesBuiltinsLocalsAndVariables(t *testing.T) {
	dir := writeFiles(t, fileSet{
		"t.tftpl": "${self.name} ${length(peers)} ${cluster.name} ${nodes}",
		"flotilla.hcl": clusterBlock + `
		locals {
		  greeting = "${local.me} of ${local.all}"
		  me       = "${self.name}@${self.ip}"
		  all      = length(nodes)
		  text     = templatefile("${path.module}/t.tftpl", { nodes = "shadowed" })
		}
		variable "box" {
		  type    = object({ size = optional(number, 2), tags = optional(list(string)) })
		  default = {}
		}
		group "a" { count = 3 }
		group "none" { reserved_ip = "None" }
		group "empty" { count = 0 }
		group "lb" {
		  count       = 2
		  reserved_ip = "shared"
		}`,
	})
	for expression, expected := range map[string]string{
		"self": `{"arrival":"founding","group":"a","index":1,` +
			`"ip":"192.0.2.2","name":"k-a-1","region":"nyc3"}`,
		"[peers[*].index, count.index]":  `[[0,2],1]`,
		"nodes[*].ip":                    `["192.0.2.1","192.0.2.2","192.0.2.3",null,"192.0.2.4","192.0.2.4"]`,
		"[group.empty, keys(group)]":     `[[],["a","empty","lb","none"]]`,
		"keys(droplet.none[0])":          `["id","name","private_ip","public_ip"]`,
		"[local.greeting, local.text]":   `["k-a-1@192.0.2.2 of 6","k-a-1 2 k shadowed"]`,
		`[var.box, var["box"].size + 1]`: `[{"size":2,"tags":null},3]`,
	} {
		t.Run(expression, func(t *testing.T) { assertJSONValue(t, dir, clusterfile.Options{}, expression, expected) })
	}
}

func TestVariableSourcePrecedence(t *testing.T) {
	// In ascending precedence. Source i assigns variable i and the variables of all later sources.
	sources := []string{
		"default", "TF_VAR", "FLOTILLA_VAR", "terraform.tfvars", "terraform.tfvars.json", "a.auto.tfvars.json",
		"b.auto.tfvars", "first", "named", "last",
	}
	files := fileSet{"flotilla.hcl": clusterBlock}
	var options clusterfile.Options
	var firstInputs, lastInputs []clusterfile.Input
	var references []string
	for i, source := range sources {
		files["flotilla.hcl"] += fmt.Sprintf("variable \"v%d\" { default = \"default\" }\n", i)
		references = append(references, fmt.Sprint("var.v", i))
		for j := i; j < len(sources); j++ {
			switch {
			case strings.HasSuffix(source, "_VAR"):
				options.Environ = append([]string{fmt.Sprintf("%s_v%d=%[1]s", source, j)}, options.Environ...)
			case strings.HasSuffix(source, ".json"):
				files[source] = fmt.Sprintf(`{"v%d": %q,%s`, j, source, strings.TrimPrefix(files[source], "{"))
			case source == "first":
				firstInputs = append(firstInputs, clusterfile.Input{Assignment: fmt.Sprintf("v%d=first", j)})
			case source == "last":
				lastInputs = append(lastInputs, clusterfile.Input{Assignment: fmt.Sprintf("v%d=last", j)})
			default:
				files[source] += fmt.Sprintf("v%d = %q\n", j, source)
			}
		}
		if strings.HasSuffix(source, ".json") {
			files[source] += `"undeclared": 1}`
		}
	}
	dir := writeFiles(t, files)
	options.Inputs = slices.Concat(firstInputs, []clusterfile.Input{{File: filepath.Join(dir, "named")}}, lastInputs)
	expression := `join(" ", [` + strings.Join(references, ",") + "])"
	assertJSONValue(t, dir, options, expression, `"`+strings.Join(sources, " ")+`"`)
}

func TestLoadAcceptsJSONSyntax(t *testing.T) {
	dir := writeFiles(t, fileSet{"flotilla.hcl.json": `{
		"variable": {"n": {"type": "number", "default": 2,
			"validation": {"condition": "${var.n > 0}", "error_message": "no"}}},
		"locals": {"ips": "${group.a[*].ip}"},
		"cluster": {"name": "k", "region": "nyc3", "size": "s-1vcpu-1gb", "image": "debian-12-x64"},
		"group": {
			"db": {"reserved_ip": "none"},
			"a": {
				"count": "${var.n}", "depends_on": ["group.db"], "allow": [{"ports": [80]}],
				"part": [{"content": "#!/bin/sh\necho ${join(\" \", local.ips)} ${droplet.db[0].private_ip}"}]
			}
		}}`})
	account := createCluster(t, dir, func(*simulator.Account) {})
	const expected = "echo 203.0.113.11 203.0.113.12 10.108.0.11\n"
	if userData := account.FindDropletByName("k-a-1").UserData; !strings.Contains(userData, expected) {
		t.Errorf("expected %q in user_data, which ends with %q", expected, userData[len(userData)-200:])
	}
}
