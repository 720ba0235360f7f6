//go:build lab

package lab

import (
	"strings"
	"testing"
	"time"

	"github.com/flotilla/flotilla/orchestrator"
)

func writeThroughEachMember(lab *environment, members []string) {
	lab.t.Helper()
	for _, name := range members {
		lab.waitForOutput(name, "etcdctl --command-timeout 2s put through "+name, "OK")
	}
}

func TestEtcdExampleSupportsRebootScalingAndReplace(t *testing.T) {
	lab := newEnvironment(t, t.TempDir(), 8*time.Second)
	lab.runScript("flotilla init etcd; flotilla certificate me; " + allowAllClients)
	const checksumKnownHosts = "cat ~root/.ssh/known_hosts 2>/dev/null | cksum"
	initialChecksum := lab.runScript(checksumKnownHosts)
	members := orchestrator.NodeNames("etcd", "member", 5)

	if output := lab.runScript("flotilla up --yes --timeout 3m"); strings.Count(output, " ready ") != 3 {
		t.Fatal(output)
	}
	writeThroughEachMember(lab, members[:3])
	lab.waitForOutput(members[0], "etcdctl put first initial-value", "OK")
	lab.runScript("mkdir other; cd other; flotilla init etcd; env -u DIGITALOCEAN_TOKEN flotilla certificate me")
	for certificateFlags, isAccessExpected := range map[string]bool{
		"--cert me.pem --key me-key.pem": true, "": false, "--cert other/me.pem --key other/me-key.pem": false,
	} {
		output := lab.runScript(
			"curl -sm 5 --cacert ca.pem " + certificateFlags + " https://203.0.113.12:2379/version || true")
		if strings.Contains(output, "etcdserver") != isAccessExpected {
			t.Errorf("curl with flags %q printed %q, expected access: %t", certificateFlags, output, isAccessExpected)
		}
	}
	lab.runScript("flotilla inventory --format known-hosts >hosts")

	lab.rebootHosts()
	writeThroughEachMember(lab, members[:3])

	lab.runScript("flotilla up --yes --timeout 3m --var members=5")
	oldID := lab.findHost(members[0]).ID
	lab.runScript("flotilla replace --yes --timeout 3m --var members=5 " + members[0])
	if lab.findHost(members[0]).ID == oldID {
		t.Errorf("%s still has droplet %d after replace", members[0], oldID)
	}
	if lab.runScript(checksumKnownHosts) != initialChecksum {
		t.Error("~root/.ssh/known_hosts was modified")
	}
	lab.runScript("ssh -oBatchMode=yes -oStrictHostKeyChecking=yes -oUserKnownHostsFile=hosts root@203.0.113.11 true")
	for _, name := range members {
		lab.waitForOutput(name, "etcdctl get first", "initial-value")
		lab.waitForOutput(name, "etcdctl member list | grep -c ', started,'", "5")
	}

	lab.runScript("flotilla up --prune --yes --timeout 3m --var members=2")
	writeThroughEachMember(lab, members[:2])
	lab.waitForOutput(members[0], "etcdctl member list | wc -l", "2")
}
