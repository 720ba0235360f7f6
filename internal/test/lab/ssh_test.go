//go:build lab

package lab

import (
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestFailedBootIsReportedAndNodeAcceptsSSH(t *testing.T) {
	lab := newEnvironment(t, labDataDirectory+"/failed-boot", 2*time.Second)
	const node = "lab-node-0"
	output := lab.runScript("flotilla up --yes --timeout 3m || echo exit $?")
	reportTime := time.Now().Unix()
	for _, expected := range []string{"scripts-user", "| failed with (sensitive)", "down --keep-ips", "exit 3"} {
		if !strings.Contains(output, expected) {
			t.Errorf("the output does not contain %q:\n%s", expected, output)
		}
	}
	if strings.Contains(output, "hunter2") {
		t.Errorf("the output contains the value of var.token:\n%s", output)
	}
	failureTime, _ := strconv.ParseInt(lab.runScript("flotilla ssh node -- cat /tmp/failed-at"), 10, 64)
	if delaySeconds := reportTime - failureTime; delaySeconds > 10 {
		t.Errorf("the boot failure was reported after %d s, expected at most 10 s", delaySeconds)
	}

	lab.assertScriptOutput("flotilla logs node", "holding 203.0.113.11")
	lab.assertScriptOutput("timeout 3 flotilla logs node --follow || true", "failed with (sensitive)")
	lab.assertScriptOutput("flotilla exec -- id -un", node+": debian")
	lab.assertScriptOutput("printf 'a\\0b' | flotilla ssh node -- cat | od -An -tx1", "61 00 62")
	lab.assertScriptOutput("flotilla ssh node -- exit 7 || echo $?", "7")

	lab.waitForOutput(node, "rm /etc/ssh/ssh_host_*; ssh-keygen -A; systemctl restart ssh", "")
	output = lab.runScript("flotilla status; flotilla exec -- id || echo exit $?")
	for _, expected := range []string{"exit 4", "its host key does not match the known host key"} {
		if !strings.Contains(output, expected) {
			t.Errorf("after a host key change, the output does not contain %q:\n%s", expected, output)
		}
	}
}
