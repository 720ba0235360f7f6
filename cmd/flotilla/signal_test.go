//go:build unix

package main

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/flotilla/flotilla/internal/simulator"
)

// A signalFixture calls a hook on the flotilla process when the simulator receives a given write request.
type signalFixture struct {
	*fixture
	t *testing.T

	mu              sync.Mutex
	remainingWrites int // until hook is called
	hook            func(*os.Process)
	process         *os.Process
}

func newSignalFixture(t *testing.T) *signalFixture {
	t.Helper()
	f := &signalFixture{t: t}
	config := simulator.Config{Faults: []simulator.Fault{simulator.ListingLag}, Intercept: f.interceptRequest}
	var err error
	f.fixture, err = newFixture(t.TempDir(), config, t.Cleanup)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func (f *signalFixture) interceptRequest(request *http.Request) simulator.Fault {
	f.mu.Lock()
	defer f.mu.Unlock()
	if request.Method != http.MethodGet {
		f.remainingWrites--
		if f.remainingWrites == 0 {
			f.hook(f.process)
		}
	}
	return ""
}

// runWithHook runs flotilla in a new directory, and calls hook at write request writeNumber, counted from 1.
func (f *signalFixture) runWithHook(
	writeNumber int, hook func(*os.Process), args ...string,
) (exitCode int, output string) {
	exampleDir, _ := filepath.Abs("../../examples/app-with-db")
	command := exec.CommandContext(f.t.Context(), "flotilla", append(args, "--yes", "-f", exampleDir)...)
	var combinedOutput strings.Builder
	command.Dir = f.t.TempDir()
	command.Env = f.env
	command.Stdout = &combinedOutput
	command.Stderr = &combinedOutput

	f.mu.Lock()
	err := command.Start()
	f.remainingWrites = writeNumber
	f.hook = hook
	f.process = command.Process
	f.mu.Unlock()
	if err == nil {
		err = command.Wait()
	}
	return extractExitCode(err), combinedOutput.String()
}

func (f *signalFixture) assertSuccess(args ...string) {
	if exitCode, output := f.runWithHook(0, nil, args...); exitCode != 0 {
		f.t.Errorf("%s: exit code %d, expected 0:\n%s", args, exitCode, output)
	}
}

// maxWriteNumber exceeds the number of write requests of both up and down.
const maxWriteNumber = 34

func TestUpAndDownResumeAfterKillAtEachWrite(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("/proc/self/ns/pid"); err != nil {
		t.Skip("without /proc, each rerun would wait a minute for the lease to expire")
	}
	// The runs mostly sleep, so they all run concurrently, which t.Parallel would limit to GOMAXPROCS.
	var wg sync.WaitGroup
	for writeNumber := 1; writeNumber <= maxWriteNumber; writeNumber++ {
		runSubtest := func(t *testing.T) { assertResumeAfterKill(t, writeNumber) }
		wg.Go(func() { t.Run(fmt.Sprint("write_", writeNumber), runSubtest) })
	}
	wg.Wait()
}

func assertResumeAfterKill(t *testing.T, writeNumber int) {
	const expectedDropletCount, expectedIPCount = 3, 2
	steps := []struct{ commandLine, expectedCounts string }{
		{"up", "3 droplets, 2 IPs, 2 firewalls"},
		{"down --delete-volumes", "0 droplets, 0 IPs, 0 firewalls, 0 tags, 1 projects"},
	}
	f := newSignalFixture(t)
	for _, step := range steps {
		args := strings.Fields(step.commandLine)
		exitCode, _ := f.runWithHook(writeNumber, func(process *os.Process) { _ = process.Kill() }, args...)
		wasNeverKilled := writeNumber == 1 && exitCode == 0
		wasNeverCompleted := writeNumber == maxWriteNumber && exitCode != 0
		if wasNeverKilled || wasNeverCompleted {
			t.Errorf("%s: unexpected exit code %d", step.commandLine, exitCode)
		}
		f.assertSuccess(args...)
		account := f.snapshotAccount()
		if counts := formatResourceCounts(account); !strings.HasPrefix(counts, step.expectedCounts) {
			t.Errorf("%s: the rerun left %s, expected %s", step.commandLine, counts, step.expectedCounts)
		}
		if account.CreatedDropletCount != expectedDropletCount || account.CreatedIPCount != expectedIPCount {
			t.Errorf("%s: %d droplets and %d IPs were created, expected %d and %d", step.commandLine,
				account.CreatedDropletCount, account.CreatedIPCount, expectedDropletCount, expectedIPCount)
		}
	}
}

func TestFirstSignalReleasesLockAndSecondExitsImmediately(t *testing.T) {
	t.Parallel()
	f := newSignalFixture(t)
	exitCode, output := f.runWithHook(9, func(process *os.Process) { _ = process.Signal(syscall.SIGTERM) }, "up")
	expectedCounts := fmt.Sprintf("0 droplets, 1 volume and %d reserved IP", len(f.snapshotAccount().IPs))
	if exitCode != 130 || !strings.Contains(output, "To resume:             flotilla up -f ") ||
		!strings.Contains(output, expectedCounts) {
		t.Errorf("exit code %d, expected 130 with a resume hint and %q:\n%s", exitCode, expectedCounts, output)
	}
	for _, project := range f.snapshotAccount().Projects {
		lastField := project.Description[strings.LastIndex(project.Description, " ")+1:]
		var leaseExpiry int64
		if _, err := fmt.Sscan(lastField, &leaseExpiry); err == nil && leaseExpiry > time.Now().Unix() {
			t.Errorf("the lock was not released: %s", project.Description)
		}
	}
	f.assertSuccess("up")

	// The hook blocks the response to the write request, so only the second signal can end the run.
	exitCode, output = f.runWithHook(2, interruptUntilExit, "down", "--delete-volumes")
	if exitCode != 130 || strings.Contains(output, "To resume") {
		t.Errorf("exit code %d after two signals, expected 130 without a resume hint:\n%s", exitCode, output)
	}
}

func interruptUntilExit(process *os.Process) {
	for process.Signal(os.Interrupt) == nil {
		time.Sleep(50 * time.Millisecond)
	}
}

func TestCrashAbortsWithoutCoreDump(t *testing.T) {
	t.Parallel()
	command := exec.CommandContext(t.Context(), "sh", "-c",
		`ulimit -c "$(ulimit -H -c)"; exec flotilla simulator --listen 127.0.0.1:0`)
	command.Dir = t.TempDir()
	stdout, err := command.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	_, err = stdout.Read(make([]byte, 1)) // blocks until the simulator has started
	err = errors.Join(err, command.Process.Signal(syscall.SIGQUIT), command.Wait())
	status := command.ProcessState.Sys().(syscall.WaitStatus)
	if status.Signal() != syscall.SIGABRT || status.CoreDump() {
		t.Errorf("the process ended with %v, expected SIGABRT without a core dump", err)
	}
}
