//go:build lab

package lab

import (
	"fmt"
	"testing"
	"time"

	"github.com/flotilla/flotilla/internal/simulator"
	"github.com/flotilla/flotilla/orchestrator"
)

func TestOutboundSourceAddressTracksIPAssignment(t *testing.T) {
	lab := newEnvironment(t, labDataDirectory+"/delayed-ip", 15*time.Second)
	lab.runScript("flotilla up --yes --timeout 3m")
	const node = "lab-delayed-0"
	h := lab.findHost(node)
	reservedIP := lab.api.Account().FindIPByDroplet(h.ID).Address
	assertSourceIP := func(expected string) {
		t.Helper()
		lab.waitForOutput(node, printSourceIP, expected)
		lab.runScript("ssh -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null root@" +
			h.PublicIP + " true")
	}

	lab.waitForOutput(node, "journalctl -t flotilla", "gave up waiting for "+reservedIP)
	lab.waitForOutput(node, "cat /root/runcmd", h.PublicIP)
	assertSourceIP(reservedIP)
	lab.requireNoError(h.runOperation("reset-network"))
	assertSourceIP(reservedIP)
	lab.api.Edit(func(account *simulator.Account) { account.IP(reservedIP).DropletID = 0 })
	assertSourceIP(h.PublicIP)
	lab.api.Edit(func(account *simulator.Account) { account.IP(reservedIP).DropletID = h.ID })
	assertSourceIP(reservedIP)

	lab.waitForOutput("lab-anchorless-0", "journalctl -t flotilla", "no anchor address")
	for _, name := range []string{"lab-anchorless-0", "lab-inbound-0", "lab-none-0"} {
		lab.waitForOutput(name, printSourceIP+"; echo ' rules:' $(ip rule | grep -c 7610)",
			lab.findHost(name).PublicIP+" rules: 0")
	}
}

// buildRequestScript returns a script that prints the response of a server in testdata/lab/bind.
func buildRequestScript(protocol, address string, port int) string {
	return fmt.Sprintf("echo | timeout 3 socat -t 1 - %s4:%s:%d", protocol, address, port)
}

func TestReservedIPWorksAsLocalAddress(t *testing.T) {
	lab := newEnvironment(t, labDataDirectory+"/bind", 2*time.Second)
	lab.runScript("flotilla up --yes --wait --timeout 3m")
	const client = "client-nftless"
	server := lab.findHost("server")
	expectedResponse := "from " + lab.findHost(client).reservedIP
	assertServersRespond := func() {
		t.Helper()
		for _, protocol := range []string{"TCP", "UDP"} {
			for port := 7001; port <= 7003; port++ {
				lab.waitForOutput(client, buildRequestScript(protocol, server.reservedIP, port), expectedResponse)
			}
			lab.waitForOutput("server", buildRequestScript(protocol, server.reservedIP, 7001),
				"from "+server.reservedIP)
		}
		privateRequest := buildRequestScript("TCP", server.PrivateIP, 7002)
		lab.waitForOutput(client, privateRequest, "from "+lab.findHost(client).PrivateIP)
		lab.waitForOutput(client, privateRequest+",bind="+lab.findHost(client).reservedIP, "from ")
		lab.waitForOutput("server", printSourceIP, server.reservedIP)
		lab.runScript("flotilla ssh server -- true")
	}
	lab.waitForOutput(client, "cat /root/initial-lo-addresses", lab.findHost(client).reservedIP)
	assertServersRespond()

	// A UDP flow that starts before its server must not keep its initial NAT mapping.
	lab.waitForOutput("server", "systemctl stop udp-anchor; echo stopped", "stopped")
	fixedPortRequest := buildRequestScript("UDP", server.reservedIP, 7003) + ",sourceport=7777"
	lab.waitForOutput(client, fixedPortRequest+" || true", "")
	lab.waitForOutput("server", "systemctl start udp-anchor; sleep 1; echo started", "started")
	if response, _ := lab.findHost(client).runScript(fixedPortRequest); response != expectedResponse {
		t.Errorf("response of the restarted server on the anchor IP = %q, expected %q", response, expectedResponse)
	}

	lab.waitForOutput("server", lab.runScript("cat container.sh")+"\necho published", "published")
	lab.waitForOutput(client, buildRequestScript("TCP", server.reservedIP, 7080), expectedResponse)
	lab.waitForOutput("server", "ip netns exec container "+printSourceIP, server.reservedIP)

	lab.waitForOutput("server", "nft flush ruleset; echo flushed", "flushed")
	assertServersRespond()
	lab.requireNoError(server.runOperation("reset-network"))
	assertServersRespond()
	lab.rebootHosts()
	assertServersRespond()

	// The router has no hairpin NAT, and the firewall drops connections from outside the cluster.
	unboundHost := lab.findHost("unbound")
	lab.waitForOutput("unbound", printSourceIP+"; echo ' on lo:' $(ip -o -4 address show dev lo | wc -l)",
		unboundHost.reservedIP+" on lo: 1")
	lab.waitForOutput("unbound", "curl -sm 1 telnet://"+unboundHost.reservedIP+":22 || echo exit $?", "exit 28")
	if output := lab.runScript("curl -sm 1 " + server.reservedIP + ":7002 || echo exit $?"); output != "exit 28" {
		t.Errorf("an external request to a blocked port printed %q, expected a timeout (exit 28)", output)
	}
}

func TestRedisAndNATSClustersBootstrapOnReservedIPs(t *testing.T) {
	lab := newEnvironment(t, labDataDirectory+"/redis-nats", 2*time.Second)
	lab.runScript("flotilla up --yes --wait --timeout 4m")
	nodes := orchestrator.NodeNames("lab", "node", 3)
	const (
		loadEnv    = ". /etc/flotilla/env; "
		pipeToNATS = ` | socat -t 0.1 - TCP:$FLOTILLA_IP:4222`
	)
	// payload must be 5 bytes long, which is the size in the PUB command.
	assertReplication := func(payload string) {
		t.Helper()
		lab.waitForOutput(nodes[0], loadEnv+"redis-cli -c -h $FLOTILLA_IP set "+payload+" yes", "OK")
		publishScript := loadEnv +
			`for _ in $(seq 10); do printf 'PUB news 5\r\n` + payload + `\r\n'; sleep 0.3; done` + pipeToNATS
		for _, name := range nodes {
			lab.waitForOutput(name, loadEnv+"redis-cli -c -h $FLOTILLA_IP get "+payload, "yes")
			lab.waitForOutput(nodes[0], "("+publishScript+") >/dev/null 2>&1 &", "")
			lab.waitForOutput(name, loadEnv+`(printf 'SUB news 1\r\n'; sleep 1)`+pipeToNATS, payload)
		}
	}
	assertReplication("first")
	lab.rebootHosts()
	assertReplication("again")
}
