//go:build lab

package lab

import (
	"testing"
	"time"
)

func TestFilesAreWrittenAtFirstBootAndUpdatedInPlace(t *testing.T) {
	lab := newEnvironment(t, labDataDirectory+"/files", 2*time.Second)
	const node, peer = "lab-node-0", "lab-node-1"
	lab.runScript(upCommand)
	lab.waitForOutput(node, "cat /root/peer", "203.0.113.12")
	lab.waitForOutput(node, "cat /root/changes", "/etc/hosts /etc/service.conf setting=first")
	lab.waitForOutput(node, "stat -c '%a %U:%G' /etc/service.conf", "640 root:service")

	// One connection serves the whole update, and an update outlasts a reboot.
	const countLogins = "journalctl -u ssh | grep -c 'Accepted publickey'"
	lab.waitForOutput(node, countLogins+" >/root/logins", "")
	lab.runScript(upCommand + " --var setting=second")
	lab.waitForOutput(node, "test $(($("+countLogins+") - $(cat /root/logins))) -le 3", "")
	lab.runScript("sleep 1; ! pgrep --list-full --runstates S '^ssh$'") // no connection outlasts the run
	lab.rebootHosts()
	lab.waitForOutput(node, "cloud-init status", "done")
	lab.waitForOutput(node, "cat /etc/service.conf", "setting=second")
	lab.waitForOutput(node, "getent ahostsv4 lab-node-0 lab-node-1 | cut -d ' ' -f 1 | uniq | xargs printf '[%s]'",
		"[203.0.113.11][203.0.113.12]")
	lab.waitForOutput(node, "! grep ^127.0.1.1 /etc/hosts", "")

	lab.waitForOutput(peer, "echo manual >>/etc/service.conf", "")
	lab.assertScriptOutput("flotilla plan --diff --var setting=second", "-(line 3)")

	// A failing probe restores the files of the first node, and the second is not changed.
	lab.assertScriptOutput(upCommand+" --var setting=broken || echo exit $?", "it is ready again\nTo resume")
	lab.waitForOutput(node, "tail -n 2 /root/changes | xargs", "setting=broken /etc/service.conf setting=second")
	lab.waitForOutput(peer, "! grep broken /root/changes", "")

	// A run is killed, with its connections, during on_change. The next run waits for that, and repeats it.
	const slowUpdate = upCommand + " --var setting=third --var 'hook=touch /root/started; sleep 4'"
	lab.runScript(slowUpdate + " >/dev/null 2>&1 &")
	lab.waitForOutput(node, "ls /root", "started")
	lab.runScript("pkill -KILL '^(flotilla|ssh)$'; " + slowUpdate)
	lab.waitForOutput(node, "grep -c third /root/changes", "2")
	lab.waitForOutput(peer, "cat /etc/service.conf", "setting=third")
	lab.waitForOutput(node, "! grep hunter2 /root/arguments && ! journalctl | grep hunter2", "")

	lab.runScript("sed -i s/s-1vcpu-1gb/s-1vcpu-2gb/ flotilla.hcl; flotilla resize --yes " + node)
	lab.waitForOutput(node, "ls /root", "drained")
}

func TestFirstBootFailsWithItsScriptOrOnChange(t *testing.T) {
	lab := newEnvironment(t, labDataDirectory+"/files", 2*time.Second)
	const node = "lab-node-0"
	lab.assertScriptOutput(upCommand+" --var script=false || true", "its boot failed")
	lab.waitForOutput(node, "cloud-init status --wait >/dev/null || ! test -e /etc/service.conf", "")
	lab.assertScriptOutput("flotilla logs "+node, "the files are not written, because a script has failed")

	lab.runScript("flotilla down --yes")
	lab.assertScriptOutput(upCommand+" --var 'hook=exit 7' || true", "on_change exited with status 7")
}
