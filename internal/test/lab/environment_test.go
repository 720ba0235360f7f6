//go:build lab

package lab

import (
	"errors"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/flotilla/flotilla/internal/simulator"
)

const (
	reconcileInterval  = 100 * time.Millisecond
	outputTimeout      = 90 * time.Second
	outputPollInterval = 300 * time.Millisecond
)

// An environment is the fixture of one test. It reconciles hosts, disks and router rules with the simulated account.
type environment struct {
	t              testing.TB
	api            *simulator.Simulator
	workDirectory  string // flotilla's working directory and $HOME
	stateDirectory string // contains the hosts' disks and the ssh-agent socket
	userEnv        []string

	mu                     sync.Mutex
	hosts                  map[int]*host     // by droplet ID
	disks                  map[string]*disk  // by volume ID
	snapshotPaths          map[string]string // the image file of each snapshot that has been copied, by its ID
	isDiskAttachmentPaused atomic.Bool
	appliedRouterRules     string
}

// newEnvironment copies clusterDirectory to a new working directory. An IP assignment takes assignDuration.
func newEnvironment(t *testing.T, clusterDirectory string, assignDuration time.Duration) *environment {
	// timeScale divides flotilla's timeouts but does not speed up the hosts, so it must leave a database enough time
	// to restart.
	const timeScale = 5
	return newScaledEnvironment(t, clusterDirectory, assignDuration, timeScale)
}

// newScaledEnvironment is [newEnvironment] with an API that is timeScale times as fast as DigitalOcean's.
func newScaledEnvironment(
	t testing.TB, clusterDirectory string, assignDuration time.Duration, timeScale int,
) *environment {
	scale := time.Duration(timeScale)
	profile := simulator.DefaultProfile
	profile.Boot = simulator.Span{Min: 2 * time.Second * scale, Max: 4 * time.Second * scale}
	profile.Assign = simulator.Span{Min: assignDuration * scale, Max: assignDuration * scale}
	e := &environment{
		t:              t,
		workDirectory:  t.TempDir(),
		stateDirectory: t.TempDir(),
		hosts:          map[int]*host{},
		disks:          map[string]*disk{},
		snapshotPaths:  map[string]string{},
		api: simulator.New(simulator.Config{
			Speed: float64(timeScale), Profile: profile, DropletLimit: 10, IPLimit: 10, HasHosts: true,
		}),
	}
	e.requireNoError(os.CopyFS(e.workDirectory, os.DirFS(clusterDirectory)))
	apiServer := httptest.NewServer(e.api)
	t.Cleanup(apiServer.Close)
	e.userEnv = []string{
		"HOME=" + e.workDirectory, "DIGITALOCEAN_TOKEN=lab", "DIGITALOCEAN_API_URL=" + apiServer.URL,
		"SSH_AUTH_SOCK=" + filepath.Join(e.stateDirectory, "agent"),
	}
	e.createSSHKey()
	e.startHTTPServer()

	var reconciler sync.WaitGroup
	reconciler.Go(e.runReconcileLoop)
	t.Cleanup(func() {
		reconciler.Wait()
		for _, h := range e.hosts {
			if t.Failed() {
				t.Logf("%s:\n%s", h.Name, h.readLogs())
			}
		}
		e.requireNoError(errors.Join(e.reconcileAccount(&simulator.Account{}), e.releaseDisks()))
	})
	return e
}

func (e *environment) requireNoError(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatal(err)
	}
}

// createSSHKey adds a new key to the account and to an ssh-agent. The agent is needed because ssh ignores $HOME.
func (e *environment) createSSHKey() {
	agent := exec.CommandContext(e.t.Context(), "ssh-agent", "-D", "-a", filepath.Join(e.stateDirectory, "agent"))
	e.requireNoError(agent.Start())
	e.t.Cleanup(func() { _ = agent.Wait() }) // the test's context has killed the agent
	publicKey := e.runScript("mkdir .ssh; ssh-keygen -qt ed25519 -N '' -f .ssh/id; " +
		"until ssh-add -q .ssh/id 2>/dev/null; do sleep 0.1; done; cat .ssh/id.pub")
	e.api.Edit(func(account *simulator.Account) { account.AddKey("lab", publicKey) })
}

func (e *environment) runReconcileLoop() {
	for e.t.Context().Err() == nil {
		if err := e.reconcileAccount(e.api.Account()); err != nil {
			e.t.Error(err)
			return
		}
		time.Sleep(reconcileInterval)
	}
}

// reconcileAccount makes the hosts, their disks and the router's rules match account.
func (e *environment) reconcileAccount(account *simulator.Account) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	errs := []error{e.reconcileSnapshots(account)}
	for dropletID, h := range e.hosts {
		if account.Droplet(dropletID) == nil {
			errs = append(errs, h.powerOff())
			delete(e.hosts, dropletID)
		}
	}
	for _, droplet := range account.Droplets {
		if e.hosts[droplet.ID] == nil && droplet.Status == "active" {
			identityFile := filepath.Join(e.workDirectory, ".ssh/id")
			h, err := newHost(droplet, e.stateDirectory, identityFile, listPublicKeys(account, droplet))
			e.hosts[droplet.ID] = h
			errs = append(errs, err)
		}
		if h := e.hosts[droplet.ID]; h != nil && droplet.Status == "off" {
			errs = append(errs, h.shutDown())
		}
	}
	for _, h := range e.hosts {
		reservedIP := ""
		if ip := account.FindIPByDroplet(h.ID); ip != nil {
			reservedIP = ip.Address
		}
		h.reservedIP = reservedIP
		errs = append(errs, e.reconcileDisks(h, account.ListVolumesByDroplet(h.ID)))
		if h.process == nil && account.Droplet(h.ID).Status == "active" {
			errs = append(errs, h.powerOn())
		}
	}
	if rules := buildRouterRules(account, e.hosts); rules != e.appliedRouterRules {
		_, err := runCommand(nil, "", "nft", rules)
		e.appliedRouterRules = rules
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func listPublicKeys(account *simulator.Account, droplet *simulator.Droplet) []string {
	var publicKeys []string
	for _, key := range account.Keys {
		if slices.Contains(droplet.SSHKeys, key.Name) {
			publicKeys = append(publicKeys, key.PublicKey)
		}
	}
	return publicKeys
}

// runScript runs script as the user, in workDirectory, and returns its output. The script must succeed.
func (e *environment) runScript(script string) string {
	e.t.Helper()
	output, err := runCommand(e.userEnv, e.workDirectory, "sh", "-ec", script)
	e.requireNoError(err)
	return output
}

// assertScriptOutput runs script as the user, and checks that its output contains expected.
func (e *environment) assertScriptOutput(script, expected string) {
	e.t.Helper()
	if output := e.runScript(script); !strings.Contains(output, expected) {
		e.t.Errorf("output of `%s` does not contain %q:\n%s", script, expected, output)
	}
}

func (e *environment) findHost(name string) *host {
	e.t.Helper()
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, h := range e.hosts {
		if h.Name == name && e.api.Account().Droplet(h.ID) != nil {
			return h
		}
	}
	e.t.Fatalf("host %s does not exist", name)
	return nil
}

// waitForOutput runs script on the named host until it succeeds and its output contains expected.
func (e *environment) waitForOutput(hostName, script, expected string) {
	e.t.Helper()
	deadline := time.Now().Add(outputTimeout)
	for {
		output, err := e.findHost(hostName).runScript(script)
		if err == nil && strings.Contains(output, expected) {
			return
		}
		if time.Now().After(deadline) {
			e.t.Fatalf("%s: `%s` did not succeed with %q in its output: %s\n%v",
				hostName, script, expected, output, err)
		}
		time.Sleep(outputPollInterval)
	}
}

// rebootHosts powers off all hosts before it powers any on. A host that rebooted alone could rejoin its cluster
// through connections that its peers open.
func (e *environment) rebootHosts() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, h := range e.hosts {
		e.requireNoError(h.powerOff())
	}
	for _, h := range e.hosts {
		e.requireNoError(h.powerOn())
	}
}
