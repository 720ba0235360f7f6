package clusterfile_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/flotilla/flotilla/orchestrator/clusterfile"
)

// The outcomes of validation.
const (
	accepted = "accepted"
	warned   = "warned"
	rejected = "rejected"
)

func TestValidationDetectsMisparsedInterpolations(t *testing.T) {
	const (
		cloudConfig = "#cloud-config\n"
		shellScript = "#!/bin/bash\n"
		writeFile   = cloudConfig + "write_files:\n  - path: /a\n    content: "
		pemBlock    = "-----BEGIN X-----\nQUJD\n-----END X-----\n"
	)
	for i, test := range []struct{ template, value, expectedIfSensitive, expectedOtherwise string }{
		{cloudConfig + "password: ${v}", "&Zq81", rejected, warned},
		{cloudConfig + "password: ${v}", "*Zq81", rejected, rejected},
		{cloudConfig + "password: ${v}", "Zq81 #x", rejected, warned},
		{cloudConfig + "password: ${v}", "0071423", rejected, warned},
		{cloudConfig + "password: ${v}", "9071423", warned, accepted},
		{cloudConfig + "password: '${v}'", "Zq'81", rejected, rejected},
		{cloudConfig + `password: "${v}"`, `Zq\n81`, rejected, warned},
		{cloudConfig + "password: ${v}", "Zq#8&1", accepted, accepted},
		{cloudConfig + "password: ${jsonencode(v)} # was ${v}", `#Zq"81: \`, accepted, accepted},
		{cloudConfig + `password: '${replace(v, "'", "''")}'`, "Zq'81", accepted, accepted},
		{writeFile + "|\n      ${v}", "#Zq81: &", accepted, accepted},
		{writeFile + "|\n      ${v}", pemBlock, rejected, rejected},
		{writeFile + "|\n      ${indent(4, v)}", pemBlock, rejected, rejected},
		{writeFile + "|\n      ${indent(6, v)}", pemBlock, accepted, accepted},
		{writeFile + ">\n      ${indent(6, v)}", pemBlock, rejected, rejected},
		{writeFile + `"${v}"`, "Zq81 a@b\n", accepted, accepted},
		{cloudConfig + "runcmd:\n  ${indent(2, v)}", "- echo Zq81\n- ls\n", accepted, accepted},
		{cloudConfig + "${v}", "hostname: Zq81\nfqdn: b\n", accepted, accepted},
		{cloudConfig + "runcmd:\n  - echo \"${v}\" >/a", "Zq$x81", rejected, warned},
		{shellScript + "a=${v}", "Zq;81", rejected, accepted},
		{shellScript + "echo '${v}'", "Zq'81", rejected, rejected},
		{shellScript + "echo '${v}'; echo \"${v}\"", "$6$Zq81", rejected, warned},
		{shellScript + "cat <<A\n${v}\nA", "Zq`id`", rejected, accepted},
		{shellScript + "cat <<'A'\n${v}\nA", "Zq$x81'`", accepted, accepted},
		{shellScript + `echo '${replace(v, "'", "'\\''")}'`, "Zq'$x81", accepted, accepted},
		{shellScript + "export ${v}", "A=Zq81 B=c", warned, accepted},
		{shellScript + "${v}", "join --token Zq81", accepted, accepted},
	} {
		expectedBySensitivity := map[bool]string{true: test.expectedIfSensitive, false: test.expectedOtherwise}
		for isSensitive, expected := range expectedBySensitivity {
			t.Run(fmt.Sprintf("%d/sensitive=%t", i, isSensitive), func(t *testing.T) {
				outcome, message := validateInterpolation(t, test.template, test.value, isSensitive)
				if outcome != expected {
					t.Errorf("%q with %q: expected %s, got %s: %s",
						test.template, test.value, expected, outcome, message)
				}
				if isSensitive && strings.Contains(message, "Zq") {
					t.Errorf("the message contains the secret: %s", message)
				}
				if isSensitive && expected != accepted && !strings.Contains(message, ": v ") {
					t.Errorf("the message does not name the variable: %s", message)
				}
			})
		}
	}
}

// validateInterpolation renders template in a local, which is evaluated once for both nodes.
func validateInterpolation(t *testing.T, template, value string, isSensitive bool) (outcome, message string) {
	t.Helper()
	dir := writeFiles(t, fileSet{"t": template + "\n", "flotilla.hcl": clusterBlock + fmt.Sprintf(`
		variable "v" {
			default   = %q
			sensitive = %t
			ephemeral = true
		}
		locals { text = templatefile("t", { v = var.v }) }
		group "n" {
			count     = 2
			user_data = local.text
		}`, value, isSensitive)})
	_, preview, err := validateCluster(dir, clusterfile.Options{})
	switch {
	case err != nil:
		return rejected, err.Error()
	case preview.Warnings != nil:
		return warned, fmt.Sprint(preview.Warnings)
	}
	return accepted, ""
}
