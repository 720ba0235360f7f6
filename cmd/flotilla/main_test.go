package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/flotilla/flotilla/internal/simulator"
)

// TestMain installs the test binary on the PATH as flotilla and as fakessh.
func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"flotilla": main, "fakessh": runFakeSSH})
}

// A fixture is a simulator served on loopback, with a home directory and environment variables that use it.
type fixture struct {
	api           atomic.Pointer[simulator.Simulator]
	config        simulator.Config
	env           []string
	lastToken     atomic.Value
	previousStats simulator.Stats // at the last call of printAccount
}

func newFixture(homeDir string, config simulator.Config, registerCleanup func(func())) (*fixture, error) {
	config.Speed = 100
	f := &fixture{config: config}
	f.resetAccount()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.lastToken.Store(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		f.api.Load().ServeHTTP(w, r)
	}))
	registerCleanup(server.Close)
	f.env = []string{
		"PATH=" + os.Getenv("PATH"),
		"HOME=" + homeDir,
		"DIGITALOCEAN_API_URL=" + server.URL,
		"DIGITALOCEAN_TOKEN=test",
		"GORACE=atexit_sleep_ms=0",
	}
	sshDir := filepath.Join(homeDir, ".ssh")
	if err := os.MkdirAll(sshDir, 0o700); err != nil {
		return f, err
	}
	return f, os.WriteFile(filepath.Join(sshDir, "id.pub"), []byte(simulator.PublicKey), 0o600)
}

// resetAccount replaces the simulator with an empty simulator that uses f.config.
func (f *fixture) resetAccount() { f.api.Store(simulator.New(f.config)) }

// snapshotAccount returns a copy of the simulated account.
func (f *fixture) snapshotAccount() *simulator.Account { return f.api.Load().Account() }

func formatResourceCounts(account *simulator.Account) string {
	return fmt.Sprintf("%d droplets, %d IPs, %d firewalls, %d tags, %d projects",
		len(account.Droplets), len(account.IPs), len(account.Firewalls), len(account.Tags), len(account.Projects))
}

// extractExitCode returns the exit code in err, or -1 if the process did not start or was killed by a signal.
func extractExitCode(err error) int {
	if exitErr, ok := errors.AsType[*exec.ExitError](err); ok {
		return exitErr.ExitCode()
	}
	if err != nil {
		return -1
	}
	return 0
}
