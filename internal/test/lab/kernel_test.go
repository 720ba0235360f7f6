//go:build lab

package lab

import (
	"testing"
	"time"
)

func TestReservedIPPersistsAfterNetworkdRestartInVM(t *testing.T) {
	lab := newEnvironment(t, labDataDirectory+"/virtual", 2*time.Second)
	lab.runScript("flotilla up --yes --wait --timeout 9m")
	const node = "lab-virtual-0"
	reservedIP := lab.findHost(node).reservedIP
	for _, disruption := range []string{"true", "systemctl restart systemd-networkd", "nft flush ruleset"} {
		lab.waitForOutput(node, disruption+"; sleep 1", "")
		lab.waitForOutput(node, printSourceIP, reservedIP)
		lab.waitForOutput(node, "curl -sm 5 "+reservedIP+":8000/env", "FLOTILLA_IP="+reservedIP)
		lab.runScript("curl -sfm 5 --retry 5 --retry-all-errors " + reservedIP + ":8000/env")
	}
	lab.waitForOutput(node, "systemctl is-active systemd-networkd; systemd-detect-virt", "active\nqemu")
}

func TestHotpluggedVolumeIsMountedAndResizedInVM(t *testing.T) {
	lab := newEnvironment(t, labDataDirectory+"/data", time.Second)
	const upCommand = "flotilla up --yes --timeout 9m --var name=virtual"
	lab.isDiskAttachmentPaused.Store(true)
	lab.runScript(upCommand)
	lab.runScript("for attempt in $(seq 100); do flotilla logs virtual --var name=virtual 2>&1 | " +
		"grep -q 'for the volume' && exit; sleep 3; done; exit 1")
	lab.waitForOutput("virtual", "test ! -e /root/ran && echo blocked", "blocked")
	lab.isDiskAttachmentPaused.Store(false)
	lab.runScript(upCommand + " --wait")
	const classifySize = `test "$(df --output=size -m /srv/data | tail -n 1)" -gt 600 && echo large || echo small`
	lab.waitForOutput("virtual", "cat /srv/data/rows; "+classifySize, "founding\nsmall")
	lab.runScript(upCommand + " --var gib=2")
	lab.waitForOutput("virtual", classifySize, "large")
}
