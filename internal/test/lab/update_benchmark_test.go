//go:build lab && benchmark

package lab

import (
	"fmt"
	"testing"
	"time"
)

// BenchmarkUpdateTenNodes changes one file on each of ten hosts, with an API that has DigitalOcean's latency.
func BenchmarkUpdateTenNodes(b *testing.B) {
	const timeScale = 1
	lab := newScaledEnvironment(b, labDataDirectory+"/update-speed", 2*time.Second, timeScale)
	lab.runScript(upCommand + "; flotilla inventory --format ansible >inventory")
	setting := 0
	for _, tool := range []struct{ name, command string }{
		{"flotilla", upCommand + " --var setting=%d"},
		{"flotilla with an ssh probe", upCommand + " --var has_probe=true --var setting=%d"},
		{"ansible", "LC_ALL=C.UTF-8 ansible-playbook playbook.yml -e setting=%d"},
	} {
		b.Run(tool.name, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				setting++
				// No connection is open, and the rate limit has recovered.
				lab.runScript("pkill '^ssh$' || true; sleep 20")
				b.StartTimer()
				lab.runScript(fmt.Sprintf(tool.command, setting))
			}
			lab.waitForOutput("lab-node-9", "cat /etc/service.conf", fmt.Sprintf("setting=%d\n", setting))
		})
	}
}
