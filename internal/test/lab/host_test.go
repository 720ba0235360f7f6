//go:build lab

package lab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

const (
	// powerOffSignal is SIGRTMIN+4, which makes systemd power off.
	powerOffSignal  = syscall.Signal(38)
	shutdownTimeout = time.Minute
)

// A host is the container or virtual machine that runs a simulated droplet.
type host struct {
	*simulator.Droplet
	anchorIP        string // empty, as on a custom image, if the droplet's name contains "anchorless"
	isVirtual       bool   // true if the droplet's name contains "virtual"; otherwise the host is a container
	identityFile    string // the user's private SSH key
	reservedIP      string // the IP that the router translates to anchorIP
	directory       string
	cgroupPath      string
	process         *exec.Cmd       // nil while the host is off
	attachedVolumes map[string]bool // by volume name
}

// newHost writes a NoCloud seed that contains the droplet's user_data, unmodified.
func newHost(droplet *simulator.Droplet, stateDirectory, identityFile string, publicKeys []string) (*host, error) {
	h := &host{
		Droplet:         droplet,
		isVirtual:       strings.Contains(droplet.Name, "virtual"),
		identityFile:    identityFile,
		directory:       filepath.Join(stateDirectory, strconv.Itoa(droplet.ID)),
		cgroupPath:      "/run/cgroup/flotilla-lab-" + rand.Text(),
		attachedVolumes: map[string]bool{},
	}
	if !strings.Contains(droplet.Name, "anchorless") {
		h.anchorIP = strings.Replace(droplet.PublicIP, "198.51.100.", "10.17.0.", 1)
	}
	seedDirectory := filepath.Join(h.directory, "disk/var/lib/cloud/seed/nocloud")
	metadata := fmt.Sprintf("instance-id: i-%d\nlocal-hostname: %s\npublic-keys: [%s]\n", droplet.ID, droplet.Name,
		strings.Join(lists.Map(publicKeys, strconv.Quote), ", "))
	networkConfig := "config: disabled"
	if h.isVirtual {
		networkConfig = fmt.Sprintf("{version: 2, ethernets: {eth0: {addresses: [%s/24, %s/16, %s/16], "+
			"routes: [{to: 0.0.0.0/0, via: 198.51.100.1}]}}}", h.PublicIP, h.PrivateIP, h.anchorIP)
	}
	return h, errors.Join(
		os.MkdirAll(seedDirectory, 0o755),
		os.WriteFile(filepath.Join(seedDirectory, "user-data"), []byte(droplet.UserData), 0o600),
		os.WriteFile(filepath.Join(seedDirectory, "meta-data"), []byte(metadata), 0o600),
		os.WriteFile(filepath.Join(seedDirectory, "network-config"), []byte(networkConfig), 0o600),
	)
}

// buildScriptEnv returns the environment variables that host.sh reads.
func (h *host) buildScriptEnv() []string {
	isVirtual := ""
	if h.isVirtual {
		isVirtual = "yes"
	}
	return []string{
		fmt.Sprint("HOST_ID=h", h.ID), "HOST_NAME=" + h.Name, "IS_VIRTUAL=" + isVirtual,
		"HOST_DIRECTORY=" + h.directory, "CGROUP_PATH=" + h.cgroupPath,
		"PUBLIC_IP=" + h.PublicIP, "PRIVATE_IP=" + h.PrivateIP, "ANCHOR_IP=" + h.anchorIP,
	}
}

// runOperation runs a subcommand of host.sh.
func (h *host) runOperation(operation string) error {
	_, err := runCommand(h.buildScriptEnv(), "", "sh", labDataDirectory+"/host.sh", operation)
	return err
}

func (h *host) powerOn() error {
	if err := h.runOperation("create-interface"); err != nil {
		return err
	}
	scriptPath, _ := filepath.Abs(labDataDirectory + "/host.sh")
	operation := "boot-container"
	if h.isVirtual {
		operation = "boot-vm"
	}
	h.process = exec.CommandContext(context.Background(), "sh", scriptPath, operation)
	h.process.Env = append(os.Environ(), h.buildScriptEnv()...)
	return h.process.Start()
}

func (h *host) findSystemdPID() (int, error) {
	if h.process == nil {
		return 0, errors.New(h.Name + " is off")
	}
	childPIDs, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", h.process.Process.Pid))
	if err != nil {
		return 0, err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(childPIDs)))
	// Until the child executes systemd, it may still use the test's root file system.
	if processName, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); string(processName) != "systemd\n" {
		return 0, errors.Join(err, errors.New(h.Name+" has not started systemd"))
	}
	return pid, nil
}

// shutDown stops a container's services before it powers off. A virtual machine is powered off immediately.
func (h *host) shutDown() error {
	pid, err := h.findSystemdPID()
	if err != nil || h.isVirtual {
		return h.powerOff()
	}
	_ = syscall.Kill(pid, powerOffSignal) // the process may have exited
	killTimer := time.AfterFunc(shutdownTimeout, func() { _ = syscall.Kill(pid, syscall.SIGKILL) })
	defer killTimer.Stop()
	_ = h.process.Wait() // the process terminates with a signal
	h.process = nil
	return errors.Join(removeCgroup(h.cgroupPath), h.runOperation("delete-interface"))
}

func (h *host) powerOff() error {
	if h.process == nil {
		return nil
	}
	defer func() { h.process = nil }()
	if h.isVirtual {
		_, _ = h.runScript("sync") // for parity with containers, which lose no cached writes
		err := h.process.Process.Kill()
		_ = h.process.Wait() // the process was killed
		return errors.Join(err, h.runOperation("delete-interface"))
	}
	pid, err := h.findSystemdPID()
	for retryCount := 0; err != nil && retryCount < 50; retryCount++ {
		time.Sleep(100 * time.Millisecond)
		pid, err = h.findSystemdPID()
	}
	if err != nil {
		return err
	}
	err = syscall.Kill(pid, syscall.SIGKILL)
	_ = h.process.Wait() // the process was killed
	return errors.Join(err, removeCgroup(h.cgroupPath), h.runOperation("delete-interface"))
}

// removeCgroup removes the cgroup tree at root, which is not removed when the namespaces are.
func removeCgroup(root string) error {
	var directories []string
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			directories = append(directories, path)
		}
		return err
	})
	for _, directory := range slices.Backward(directories) {
		err = errors.Join(err, os.Remove(directory))
	}
	return err
}

// runScript runs script on the host: over SSH in a virtual machine, and without the network in a container.
func (h *host) runScript(script string) (string, error) {
	if h.isVirtual {
		return runCommand(nil, "", "ssh", "-i", h.identityFile, "-oStrictHostKeyChecking=no",
			"-oUserKnownHostsFile=/dev/null", "-oLogLevel=ERROR", "-oBatchMode=yes", "-oConnectTimeout=20",
			"root@"+h.PublicIP, "set -e; "+script)
	}
	pid, err := h.findSystemdPID()
	if err != nil {
		return "", err
	}
	return runCommand(nil, "", "nsenter", "--target", strconv.Itoa(pid), "--all",
		"sh", "-ec", "set -a; . /etc/environment; set +a; "+script)
}

// readLogs returns the last lines of the host's logs, or of the console if a virtual machine is unreachable.
func (h *host) readLogs() string {
	logs, err := h.runScript("grep -vE '^(ci-info|<14>|ssh-|ecdsa-)' /var/log/cloud-init-output.log | tail -n 12; " +
		"journalctl -p info | grep -v sshd | tail -n 25 | cut -c 1-300")
	if err != nil && h.isVirtual {
		logs, _ = runCommand(nil, h.directory, "tail", "-n", "60", "console")
	}
	return logs
}
