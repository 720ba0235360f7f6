//go:build benchmark

package benchmark

import (
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/flotilla/flotilla/internal/simulator"
)

const clusterFile = `
variable "nodes" { type = number }
variable "size" { default = "s-1vcpu-1gb" }
cluster {
  name     = "bench"
  region   = "nyc3"
  size     = var.size
  image    = "ubuntu-24-04-x64"
  ssh_keys = []
}
group "node" {
  count     = var.nodes - 2
  user_data = templatefile("node.tftpl")
}
group "pair" {
  count       = 2
  reserved_ip = "shared"
}
`

const nodeTemplate = `#cloud-config
# ${self.name} is at ${self.ip}.
write_files:
  - path: /etc/peers
    content: |
%{ for peer in peers ~}
      ${peer.ip} ${peer.name}
%{ endfor ~}
`

// TestCommandCPUAndMemoryUsage measures the flotilla binary against an API with negligible latency.
func TestCommandCPUAndMemoryUsage(t *testing.T) {
	if _, err := exec.LookPath("time"); err != nil {
		t.Skip("requires GNU time")
	}
	directory := createWorkDirectory(t)
	commandLines := []string{
		"validate", "render bench-node-0", "eval nodes", "reserve", "up", "plan", "plan --out plan.json",
		"apply plan.json", "status", "output",
		"inventory --format ansible", "list", "exec -- true", "replace bench-node-0 --unchecked",
		"resize bench-node-0 --unchecked --var size=s-1vcpu-2gb", "failover bench-pair-1", "down",
	}
	var rows [][]string
	for _, commandLine := range commandLines {
		label := strings.Fields(commandLine)[0]
		if strings.Contains(commandLine, "--out") {
			label += " --out"
		}
		rows = append(rows, []string{"`" + label + "`"})
	}
	execWallTimeRow := []string{"`exec`, by the clock"}
	for _, nodeCount := range []int{3, 100, 1000} {
		server := httptest.NewServer(newSimulator(simulator.Config{Speed: 300, HasHosts: true}))
		for i, commandLine := range commandLines {
			// GNU time measures the memory, because a direct child would report the test process's peak as its own.
			command := exec.CommandContext(t.Context(), "time", slices.Concat(
				[]string{"-f", "%M", "./flotilla", "--yes", fmt.Sprint("--var=nodes=", nodeCount)},
				strings.Fields(commandLine))...)
			command.Dir = directory
			command.Env = []string{
				"DIGITALOCEAN_TOKEN=any", "DIGITALOCEAN_API_URL=" + server.URL,
				"HOME=" + directory, "PATH=" + directory + ":/bin",
			}
			startTime := time.Now()
			output, err := command.CombinedOutput()
			outputFields := strings.Fields(string(output))
			peakKilobytes, parseErr := strconv.Atoi(outputFields[len(outputFields)-1])
			if err != nil || parseErr != nil {
				t.Fatal(err, parseErr, string(output[max(len(output)-1000, 0):]))
			}
			cpuTime := command.ProcessState.UserTime() + command.ProcessState.SystemTime()
			rows[i] = append(rows[i], fmt.Sprintf("%d ms, %d MB", cpuTime.Milliseconds(), peakKilobytes>>10))
			if strings.HasPrefix(commandLine, "exec") {
				execWallTimeRow = append(execWallTimeRow, formatSeconds(time.Since(startTime)))
			}
		}
		server.Close()
	}
	printHeader("", "3 nodes", "100", "1,000")
	for _, cells := range rows {
		printRow(cells...)
	}
	printRow(execWallTimeRow...)
}

// createWorkDirectory returns a directory with the flotilla binary, a cluster file and its template, and an ssh stub
// that opens no connection.
func createWorkDirectory(t *testing.T) string {
	t.Helper()
	const repositoryRoot = "../../.."
	directory := t.TempDir()
	for name, content := range map[string]string{"flotilla.hcl": clusterFile, "node.tftpl": nodeTemplate} {
		if err := os.WriteFile(filepath.Join(directory, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.WriteFile(filepath.Join(directory, "ssh"), []byte("#!/bin/sh\nexec sleep 1\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	buildCommand := exec.CommandContext(t.Context(), "go", "build", "-o", directory, repositoryRoot+"/cmd/flotilla")
	if output, err := buildCommand.CombinedOutput(); err != nil {
		t.Fatal(err, string(output))
	}
	return directory
}
