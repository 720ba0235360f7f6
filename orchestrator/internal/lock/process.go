package lock

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// DescribeProcess returns the identity of the current process, as stored in a lease.
func DescribeProcess() store.Process {
	host, _ := os.Hostname() // used only for display
	user := fmt.Sprintf("%.30s@%.70s", cmp.Or(os.Getenv("USER"), os.Getenv("USERNAME"), "someone"), host)
	process := store.Process{User: strings.Join(strings.Fields(user), "_"), Machine: "-", PID: os.Getpid()}
	bootID, bootIDErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	pidNamespace, namespaceErr := os.Readlink("/proc/self/ns/pid")
	if bootIDErr == nil && namespaceErr == nil {
		process.Machine = store.ComputeDigest(16, string(bootID), pidNamespace)
	}
	return process
}

// canConfirmExit reports whether self can determine that other has exited.
func canConfirmExit(self, other store.Process) bool {
	if self.Machine == "-" || self.Machine != other.Machine {
		return false
	}
	handle, err := os.FindProcess(other.PID)
	if err != nil {
		return false
	}
	defer func() { _ = handle.Release() }() // does not affect the process
	return errors.Is(handle.Signal(syscall.Signal(0)), os.ErrProcessDone)
}
