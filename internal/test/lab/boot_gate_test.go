//go:build lab

package lab

import (
	"testing"
	"time"

	"github.com/flotilla/flotilla/internal/simulator"
)

func TestReplacementDropletBlocksUntilIPIsAssigned(t *testing.T) {
	lab := newEnvironment(t, labDataDirectory+"/boot-gate", 2*time.Second)
	lab.runScript("flotilla up --yes --wait --timeout 3m")
	oldID := lab.findHost("lab-node-0").ID
	// Kill the run after it creates the replacement droplet and before it reassigns the IP.
	lab.runScript("flotilla replace lab-node-0 --yes >log 2>&1 & " +
		"until grep -q 'for earlier nodes' log; do sleep 0.05; done; kill -9 $!")
	const (
		replacementName  = "replacement"
		printSideEffects = "set +e; ls /root /etc/flotilla | xargs; systemctl is-active ssh; command -v socat; echo end"
	)
	time.Sleep(8 * time.Second)
	lab.mu.Lock()
	lab.hosts[oldID+1].Name = replacementName
	lab.mu.Unlock()
	for range 2 { // the droplet also blocks after a reboot
		lab.waitForOutput(replacementName, "journalctl -b -t flotilla", "waiting for reserved IP 203.0.113.11")
		time.Sleep(6 * time.Second) // twice boot.wait
		lab.waitForOutput(replacementName, printSideEffects, "/etc/flotilla: boot /root:\ninactive\nend")
		lab.rebootHosts()
	}

	lab.waitForOutput("lab-node-0", "cloud-init status", "done")
	lab.runScript("flotilla replace lab-node-0 --yes --timeout 3m")
	lab.waitForOutput(replacementName, "ls /root | xargs; command -v socat",
		"bootcmd boothook runcmd written\n/usr/bin/socat")

	// After the cutover, the droplet boots even if the IP is unassigned.
	lab.api.Edit(func(account *simulator.Account) { account.IPs[0].DropletID = 0 })
	lab.rebootHosts()
	lab.waitForOutput(replacementName, "systemctl is-active ssh", "active")
}
