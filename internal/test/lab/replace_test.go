//go:build lab

package lab

import (
	"strings"
	"testing"
	"time"
)

func TestReplaceUsesBootProbe(t *testing.T) {
	lab := newEnvironment(t, labDataDirectory+"/boot-probe", 2*time.Second)
	const (
		node           = "lab-plain-0"
		replaceCommand = "flotilla replace --stale --yes --timeout 3m "
	)
	lab.runScript("flotilla up --yes --timeout 3m")
	lab.waitForOutput(node, "cloud-init status", "done")
	oldID := lab.findHost(node).ID

	for variable, failure := range map[string]string{"script": "scripts-user", "boothook": "boothook part-"} {
		output := lab.runScript(replaceCommand + "--var '" + variable + "=exit 1' || echo exit $?")
		for _, expected := range []string{"its boot failed", failure, "is on its old droplet", "exit 3"} {
			if !strings.Contains(output, expected) {
				t.Errorf("with a failing %s, the output does not contain %q:\n%s", variable, expected, output)
			}
		}
		if account := lab.api.Account(); len(account.Droplets) != 1 || account.FindIPByDroplet(oldID) == nil {
			t.Fatalf("with a failing %s, the node was not rolled back to droplet %d", variable, oldID)
		}
	}
	lab.assertScriptOutput("cat $HOME/.cache/flotilla/logs/*", "the script has started")

	const variable = " --var 'script=touch /root/fixed'"
	lab.assertScriptOutput("flotilla plan --rollout --diff --out plan.json"+variable, "\n+touch /root/fixed\n")
	lab.assertScriptOutput("flotilla apply plan.json --timeout 3m"+variable, "`flotilla ssh "+node+"`")
	lab.waitForOutput(node, "ls /root", "fixed")
}
