//go:build lab

package lab

import (
	"os"
	"strings"
	"testing"
	"time"
)

func TestGuardRestrictsUserDataAndPrivateKeyToRoot(t *testing.T) {
	lab := newEnvironment(t, labDataDirectory+"/guard", time.Second)
	output := lab.runScript("flotilla up --yes --wait --timeout 3m || true")
	const expectedError = "error: nftless-offline: while probing: its boot failed: user_data cannot be guarded"
	if !strings.Contains(output, expectedError) || strings.Count(output, "error:") != 1 {
		t.Fatal(output)
	}
	lab.waitForOutput("nftless-offline", "systemctl is-failed cloud-final && test ! -e /root/ran", "failed")
	const runAsNobody = "setpriv --reuid nobody --regid nogroup --clear-groups "
	lab.waitForOutput("open", runAsNobody+"check-access", "leaked")

	token := lab.runScript(`flotilla eval --show-sensitive 'secret("token")'`)
	for _, name := range []string{"plain", "nftless"} {
		lab.waitForOutput(name, "check-access; wc -c </root/at-bootcmd; cat /var/tmp/access-results",
			"leaked\n0\nrefused")
		lab.waitForOutput(name, runAsNobody+"check-access --interface eth0", "refused")
		readableFiles, _ := lab.findHost(name).runScript(runAsNobody + "grep -rlsE -D skip -e '" + token +
			"|BEGIN (OPENSSH )?PRIVATE KEY' /etc /run /var/lib/cloud /var/log /tmp")
		if readableFiles != "" {
			t.Errorf("%s: an unprivileged user can read a secret in %s", name, readableFiles)
		}
		lab.waitForOutput(name, runAsNobody+"cat /etc/flotilla/tls/cert.pem", "CERTIFICATE")
	}

	lab.waitForOutput("plain", "useradd do-agent || true; setpriv --reuid do-agent check-access", "leaked")
	containerScript, err := os.ReadFile(labDataDirectory + "/bind/container.sh")
	lab.requireNoError(err)
	const runInContainer = "ip netns exec container "
	lab.waitForOutput("plain",
		string(containerScript)+runInContainer+printSourceIP+"; echo; "+runInContainer+"check-access",
		lab.findHost("plain").PublicIP+"\nrefused")
	result, _ := lab.findHost("plain").runScript("nft flush ruleset; " + runAsNobody + "check-access")
	if result != "refused" {
		t.Errorf("check-access immediately after a ruleset flush printed %q, expected \"refused\"", result)
	}
	lab.waitForOutput("plain", "touch /etc/cloud/cloud-init.disabled", "")
	lab.rebootHosts()
	for _, name := range []string{"plain", "nftless"} {
		lab.waitForOutput(name, "xargs </var/tmp/access-results", "refused refused")
	}
}
