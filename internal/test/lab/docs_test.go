//go:build lab

package lab

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/flotilla/flotilla/internal/doctest"
)

func TestTutorialCommandsPrintDocumentedOutput(t *testing.T) {
	lab := newEnvironment(t, t.TempDir(), 2*time.Second)
	page, err := os.ReadFile(repositoryRoot + "/docs/tutorial.md")
	lab.requireNoError(err)
	doctest.RunPage(t, string(page), append(os.Environ(), lab.userEnv...))
}

// createExampleCluster runs init and up in a new subdirectory, and returns a script prefix that changes to it.
func createExampleCluster(lab *environment, exampleName string) (scriptPrefix string) {
	lab.t.Helper()
	scriptPrefix = "cd " + exampleName + "; "
	lab.runScript("mkdir " + exampleName + "; " + scriptPrefix + "flotilla init " + exampleName +
		"; flotilla up --yes --wait --timeout 4m")
	return scriptPrefix
}

func TestBasicAppAndFailoverExamplesServeRequests(t *testing.T) {
	lab := newEnvironment(t, t.TempDir(), 2*time.Second)

	scriptPrefix := createExampleCluster(lab, "basic")
	lab.assertScriptOutput(scriptPrefix+"flotilla ssh demo-node-0 -- cat /etc/peers", "203.0.113.13 demo-node-2")
	lab.runScript(scriptPrefix + "flotilla down --yes")

	scriptPrefix = createExampleCluster(lab, "app-with-db")
	lab.assertScriptOutput(scriptPrefix+"curl -s 203.0.113.14", "shop-app-0 at 203.0.113.14")
	lab.waitForOutput("shop-app-1", ". /etc/shop.env; curl -sm 2 telnet://$MYSQL_HOST:3306 </dev/null || true",
		"MariaDB")
	lab.waitForOutput("shop-mysql-0", "findmnt -no TARGET -T /var/lib/mysql/shop", "/var/lib/mysql")
	lab.runScript(scriptPrefix + "flotilla down --yes --delete-volumes")

	scriptPrefix = createExampleCluster(lab, "failover-pair")
	lab.assertScriptOutput(scriptPrefix+"curl -s $(flotilla output url)", "pair-web-0 answers")
	lab.assertScriptOutput(scriptPrefix+"flotilla failover web --yes; sleep 1; curl -s $(flotilla output url)",
		"pair-web-1 answers")
}

// The acceptance test must find that the lab satisfies every assumption in docs/network.md.
func TestLabSatisfiesDocumentedNetworkAssumptions(t *testing.T) {
	lab := newEnvironment(t, t.TempDir(), 2*time.Second)
	output := lab.runScript("FLOTILLA_ACCEPTANCE_URL=$DIGITALOCEAN_API_URL FLOTILLA_ACCEPTANCE_TOKEN=lab " +
		"conformance.test -test.v -test.run TestAcceptance/nodes")
	if strings.Count(output, "as assumed: ") != 9 || strings.Contains(output, "not as assumed") {
		t.Error(output)
	}
}
