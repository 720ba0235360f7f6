//go:build lab

package lab

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestCloudInitRunsEveryPartType(t *testing.T) {
	lab := newEnvironment(t, labDataDirectory+"/parts", 12*time.Second)
	lab.runScript("flotilla up --yes --timeout 3m")
	const node = "lab-parts-0"
	h := lab.findHost(node)
	if !strings.Contains(h.UserData, "application/x-gzip") {
		t.Error("user_data has no application/x-gzip part")
	}
	for fileName, expected := range map[string]string{
		"text": "naïve — 🚀", "jinja": node, "mime": "spliced é", "long": "line 999 of 8", "no-header": "ran",
		// These scripts record their source address as soon as they run.
		"runcmd": "203.0.113.11", "script": "203.0.113.11", "per-boot": "203.0.113.11",
	} {
		lab.waitForOutput(node, "cat /root/"+fileName, expected)
	}
	lab.waitForOutput(node,
		"systemd-run -qP -p EnvironmentFile=/etc/flotilla/env env | grep ^FLOTILLA | sort | xargs",
		fmt.Sprintf(
			"FLOTILLA_ANCHOR_IP=%s FLOTILLA_IP=203.0.113.11 FLOTILLA_NAME=%s FLOTILLA_PRIVATE_IP=%s "+
				"FLOTILLA_PUBLIC_IP=%s",
			h.anchorIP, node, h.PrivateIP, h.PublicIP))
	lab.waitForOutput(node,
		"journalctl -o cat -t flotilla -t sshd | grep -oE '^(Server listening|holding)' | uniq | xargs",
		"Server listening holding")
}
