package conformance

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/digitalocean/godo"
	"golang.org/x/crypto/ssh"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/internal/loopback"
	"github.com/flotilla/flotilla/orchestrator"
)

// echoServerScript starts a server that responds with the source and destination addresses of each connection.
const echoServerScript = `#!/bin/sh
systemd-run python3 -c '
import socket
server = socket.create_server(("", 7000))
while True:
    connection, source = server.accept()
    connection.sendall(f"{source[0]} to {connection.getsockname()[0]}".encode())
    connection.close()
'`

// scriptPreamble defines the variables and functions that are available to the scripts of runScript.
const scriptPreamble = `. /etc/flotilla/env
FLOTILLA_METADATA_URL=http://169.254.169.254
[ ! -r /etc/default/flotilla ] || . /etc/default/flotilla
read_metadata() { curl -sf "$FLOTILLA_METADATA_URL/metadata/v1/$1"; }
query_server() {
	python3 -c 'import socket, sys; print(socket.create_connection((sys.argv[1], 7000), 3).recv(99).decode())' \
		"$1" 2>/dev/null || echo unreachable
}
`

// An assumption is a statement of docs/network.md, with the result of its check.
type assumption struct {
	description string
	isRequired  bool // flotilla does not work unless the assumption is satisfied
	isSatisfied bool
	observed    string
}

// An assumptionChecker checks the assumptions on a cluster of two nodes.
type assumptionChecker struct {
	*testCluster
	api *godo.Client
	// unboundNode does not bind its reserved IP, so it shows DigitalOcean's unmodified behaviour.
	unboundNode orchestrator.NodeStatus
	// defaultNode has the default boot step, and a volume.
	defaultNode orchestrator.NodeStatus
	results     []assumption
}

// checkAssumptions checks each assumption of docs/network.md, and logs the results. Only an unsatisfied assumption
// that flotilla requires fails the test.
func checkAssumptions(t *testing.T, config orchestrator.Config, region string) {
	t.Helper()
	skipWithoutHosts(t, config.APIURL)
	api := godo.NewFromToken(config.Token)
	api.BaseURL, _ = url.Parse(config.APIURL) // skipWithoutHosts has validated the URL
	publicKey := createSSHKey(t, &config, api)
	cluster := newTestCluster(t, config)
	defer cluster.deleteResources()

	settings := orchestrator.Settings{
		Region: region, Size: "s-1vcpu-1gb", Image: "debian-13-x64", SSHKeys: []string{publicKey},
	}
	unboundGroup := newEchoServerGroup(cluster.spec.Name, "unbound", settings)
	unboundGroup.Boot.NoBind = true
	defaultGroup := newEchoServerGroup(cluster.spec.Name, "default", settings)
	defaultGroup.Volumes = []orchestrator.Volume{{Name: "data", Size: 1}}
	cluster.spec.Groups = []orchestrator.Group{unboundGroup, defaultGroup}
	nodes := cluster.runGoal(orchestrator.Up{Wait: true}).Nodes
	cluster.requireCondition("both nodes to boot, with the volume", len(nodes) == 2)

	checker := &assumptionChecker{testCluster: cluster, api: api, unboundNode: nodes[0], defaultNode: nodes[1]}
	defer checker.reportResults()
	checker.checkNAT()
	checker.checkFirewallTags()
	checker.checkVolumeResize() // its up also restores the firewalls
	checker.unassignIP()
	checker.checkAnchorGateway()
	checker.checkMetadataService() // its up also reassigns the IP
	checker.checkBootGate()
}

func newEchoServerGroup(clusterName, groupName string, settings orchestrator.Settings) orchestrator.Group {
	return orchestrator.Group{
		Name:     groupName,
		Nodes:    orchestrator.NodeNames(clusterName, groupName, 1),
		Settings: settings,
		UserData: func(orchestrator.Self, *orchestrator.Cluster) (cloudinit.UserData, error) {
			return cloudinit.Text(echoServerScript), nil
		},
	}
}

func (c *assumptionChecker) reportResults() {
	var lines, violations []string
	for _, result := range c.results {
		status := "as assumed"
		if !result.isSatisfied {
			status = "not as assumed"
		}
		lines = append(lines, fmt.Sprintf("%s: %s (%s)", status, result.description, result.observed))
		if result.isRequired && !result.isSatisfied {
			violations = append(violations, result.description)
		}
	}
	c.t.Log("results:\n" + strings.Join(lines, "\n"))
	if violations != nil {
		c.t.Errorf("required assumptions are not satisfied: %q", violations)
	}
}

func (c *assumptionChecker) checkNAT() {
	anchorIP := c.runScript(c.unboundNode, "echo $FLOTILLA_ANCHOR_IP")
	response := c.runScript(c.defaultNode, "query_server "+c.unboundNode.IP.String())
	c.results = append(c.results, assumption{
		description: "a reserved IP is forwarded to the anchor IP",
		isRequired:  true,
		isSatisfied: strings.HasSuffix(response, " to "+anchorIP),
		observed:    response,
	})

	response = c.runScript(c.unboundNode, "query_server "+c.defaultNode.IP.String())
	c.results = append(c.results, assumption{
		description: "between two reserved IPs, the source address is the sender's reserved IP",
		isRequired:  true,
		isSatisfied: response == fmt.Sprint(c.unboundNode.IP, " to ", c.defaultNode.IP),
		observed:    response,
	})

	response = c.runScript(c.unboundNode, "query_server $FLOTILLA_IP")
	c.results = append(c.results, assumption{
		description: "a droplet cannot reach its own reserved IP",
		isSatisfied: response == "unreachable",
		observed:    response,
	})
}

func (c *assumptionChecker) checkFirewallTags() {
	c.removeFirewallSourceAddresses()
	response := c.runScript(c.unboundNode, fmt.Sprintf(`for _ in $(seq 30)
		do response=$(query_server %s); [ "$response" != unreachable ] || break; sleep 2; done
		echo "$response"`, c.defaultNode.IP))
	c.results = append(c.results, assumption{
		description: "a firewall's source tag does not match traffic from a reserved IP",
		isSatisfied: response == "unreachable",
		observed:    response,
	})
}

func (c *assumptionChecker) checkVolumeResize() {
	c.spec.Groups[1].Volumes[0].Size++
	const printSize = "mountpoint -q /mnt/data && blockdev --getsize64 /dev/disk/by-id/scsi-0DO_Volume_*"
	oldSize := c.runScript(c.defaultNode, printSize)
	c.runGoal(orchestrator.Up{})
	newSize := c.runScript(c.defaultNode,
		fmt.Sprintf("for _ in $(seq 60); do [ $(%[1]s) = %[2]s ] && sleep 1; done; %[1]s", printSize, oldSize))
	c.results = append(c.results, assumption{
		description: "a volume is mounted by its name, and is resized in place",
		isRequired:  true,
		isSatisfied: newSize != oldSize,
		observed:    oldSize + " to " + newSize + " bytes",
	})
}

// unassignIP unassigns the reserved IP of unboundNode, and waits until status reports the change.
func (c *assumptionChecker) unassignIP() {
	const unassignTimeout = 2 * time.Minute
	_, _, err := c.api.ReservedIPActions.Unassign(c.t.Context(), c.unboundNode.IP.String())
	c.requireCondition(fmt.Sprint("the unassign request to succeed: ", err), err == nil)
	startTime := time.Now()
	nodes := []orchestrator.NodeStatus{c.unboundNode, c.defaultNode}
	for len(nodes) == 2 && nodes[0].HoldsIP {
		c.requireCondition(fmt.Sprint("the IP to be unassigned within ", unassignTimeout),
			time.Since(startTime) < unassignTimeout)
		nodes = c.runGoal(orchestrator.Status{}).Nodes
		time.Sleep(time.Second)
	}
}

func (c *assumptionChecker) checkAnchorGateway() {
	// The firewall of defaultNode allows both the public IP of unboundNode, by its tag, and its reserved IP.
	responses := c.runScript(c.unboundNode, fmt.Sprintf(`sleep 10; direct_response=$(query_server %[1]s)
		ip route add %[1]s via "$(read_metadata interfaces/public/0/anchor_ipv4/gateway)" src "$FLOTILLA_ANCHOR_IP"
		echo "$(query_server %[1]s), and by the default route $direct_response"; ip route del %[1]s`,
		c.defaultNode.Droplet.PublicIP))
	c.results = append(c.results, assumption{
		description: "the anchor gateway drops traffic while no IP is assigned",
		isSatisfied: strings.HasPrefix(responses, "unreachable") && !strings.HasSuffix(responses, "unreachable"),
		observed:    responses,
	})
}

func (c *assumptionChecker) checkMetadataService() {
	valueWhileUnassigned := c.runScript(c.unboundNode, "read_metadata reserved_ip/ipv4/ip_address; true")
	c.runGoal(orchestrator.Up{})
	delaySeconds := c.runScript(c.unboundNode, `delay=0
		until [ "$(read_metadata reserved_ip/ipv4/ip_address)" = "$FLOTILLA_IP" ] || [ $delay = 120 ]
		do sleep 1; delay=$((delay + 1)); done; echo $delay`)
	c.results = append(c.results, assumption{
		description: "the metadata service reports whether the IP is assigned",
		isRequired:  true,
		isSatisfied: valueWhileUnassigned != c.unboundNode.IP.String() && delaySeconds != "120",
		observed:    fmt.Sprintf("%q while unassigned", valueWhileUnassigned),
	}, assumption{
		description: "the metadata service reports an assignment immediately",
		isSatisfied: delaySeconds == "0",
		observed:    delaySeconds + " s after up and an SSH login",
	})
}

func (c *assumptionChecker) checkBootGate() {
	startTime := time.Now()
	result := c.runGoal(orchestrator.Replace{Nodes: []string{c.defaultNode.Name}, Timeout: 10 * time.Minute})
	c.results = append(c.results, assumption{
		description: "a droplet becomes active while its boot is blocked",
		isRequired:  true,
		isSatisfied: result.Changed,
		observed:    fmt.Sprintf("replace took %.0f s", time.Since(startTime).Seconds()),
	})
}

// runScript runs script on node, and returns its standard output. The script must succeed.
func (c *assumptionChecker) runScript(node orchestrator.NodeStatus, script string) string {
	c.t.Helper()
	shells, err := c.client.Shells(c.t.Context(), c.spec, node.Name)
	c.requireCondition(fmt.Sprintf("a shell for %s: %v", node.Name, err), err == nil)
	var stdout, stderr strings.Builder
	streams := orchestrator.Streams{Stdout: &stdout, Stderr: &stderr}
	exitCode, err := shells[0].Run(c.t.Context(), scriptPreamble+script, streams)
	if exitCode != 0 {
		c.t.Fatalf("`%s` exited with code %d: %v %s", script, exitCode, err, stderr.String())
	}
	return strings.TrimSpace(stdout.String())
}

// removeFirewallSourceAddresses removes the nodes' addresses from the cluster's firewall rules that have source tags.
func (c *assumptionChecker) removeFirewallSourceAddresses() {
	c.t.Helper()
	firewalls, _, err := c.api.Firewalls.List(c.t.Context(), &godo.ListOptions{PerPage: 200})
	c.requireCondition(fmt.Sprint("the firewalls to be listed: ", err), err == nil)
	for _, firewall := range firewalls {
		if !strings.HasPrefix(firewall.Name, "flotilla."+c.spec.Name+".") {
			continue
		}
		for _, rule := range firewall.InboundRules {
			if len(rule.Sources.Tags) > 0 {
				rule.Sources.Addresses = nil
			}
		}
		_, _, err = c.api.Firewalls.Update(c.t.Context(), firewall.ID, &godo.FirewallRequest{
			Name: firewall.Name, Tags: firewall.Tags,
			InboundRules: firewall.InboundRules, OutboundRules: firewall.OutboundRules,
		})
		c.requireCondition(fmt.Sprintf("firewall %s to be updated: %v", firewall.Name, err), err == nil)
	}
}

// skipWithoutHosts skips the test if apiURL is a simulator without hosts, whose addresses must not be dialled.
func skipWithoutHosts(t *testing.T, apiURL string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, apiURL+"/v2/account", nil)
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	hostsHeader := response.Header.Get("Simulator-Hosts")
	isLocalSimulator := hostsHeader == "" && loopback.Is(request.URL.Hostname())
	if hostsHeader == "false" || isLocalSimulator {
		t.Skip("the API is a simulator without hosts")
	}
}

// createSSHKey generates a temporary SSH key and adds it to config. It deletes the key from the account when the
// test ends.
func createSSHKey(t *testing.T, config *orchestrator.Config, api *godo.Client) (publicKey string) {
	t.Helper()
	identityFile := filepath.Join(t.TempDir(), "id")
	err := exec.CommandContext(t.Context(), "ssh-keygen", "-qt", "ed25519", "-N", "", "-f", identityFile).Run()
	authorizedKey, readErr := os.ReadFile(identityFile + ".pub")
	parsedKey, _, _, _, parseErr := ssh.ParseAuthorizedKey(authorizedKey)
	if err = cmp.Or(err, readErr, parseErr); err != nil {
		t.Fatal(err)
	}
	fingerprint := ssh.FingerprintLegacyMD5(parsedKey)
	t.Cleanup(func() {
		if _, err := api.Keys.DeleteByFingerprint(context.Background(), fingerprint); err != nil {
			t.Log("the test's SSH key may remain in the account:", err)
		}
	})
	publicKey = strings.TrimSpace(string(authorizedKey))
	config.PublicKeys = []string{publicKey}
	config.IdentityFiles = map[string]string{publicKey: identityFile}
	return publicKey
}
