// Package probe checks whether droplets are ready.
package probe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/sanitize"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

const (
	dialTimeout         = 5 * time.Second
	maxConcurrentChecks = 64
	// maxOutputLength is the number of trailing bytes of output that an error includes.
	maxOutputLength = 300
)

// A Target is a droplet and the parameters for connecting to it.
type Target struct {
	Droplet api.Droplet
	// SharedIP is the group's shared IP, if any. It routes to whichever member it is
	// assigned to, so checks dial the droplet's public IP instead.
	SharedIP      netip.Addr
	User          string
	HostKey       string       // in known_hosts format; empty if not known in advance
	TLS           *TLSIdentity // nil if the cluster has no key
	IdentityFiles []string     // passed to ssh with -i
	// Redact removes secrets from the droplet's log output.
	Redact func(string) string
}

var ipv4Pattern = regexp.MustCompile(`\d+\.\d+\.\d+\.\d+`)

// substituteSharedIP replaces the shared IP in text with the droplet's public IP.
func (target Target) substituteSharedIP(text string) string {
	return ipv4Pattern.ReplaceAllStringFunc(text, func(address string) string {
		if address == target.SharedIP.String() {
			return target.Droplet.PublicIP.String()
		}
		return address
	})
}

// A Check is a probe or script that is bound to a droplet.
type Check struct {
	Host string // the host to dial; empty for a command or a function
	Port int

	droplet     api.Droplet
	isSensitive bool
	isLongPoll  bool // the check mostly waits on the droplet, so it does not acquire Client.semaphore
	usesSSH     bool
	runAttempt  func(context.Context, *Client) error

	fileOperation cloudinit.FileOperation
	files         cloudinit.FileSet
}

// DialsDroplet reports whether the check dials the droplet's public or private IP.
// Any other host may route to the node's reserved IP.
func (c Check) DialsDroplet() bool {
	return c.Host == c.droplet.PublicIP.String() || c.Host == c.droplet.PrivateIP.String()
}

// NewCheck returns the check that runs p on target.
func NewCheck(p userdata.Probe, target Target) Check {
	check := Check{Host: p.Host, Port: p.Port, droplet: target.Droplet}
	switch {
	case p.TCP != 0:
		check.runAttempt = func(ctx context.Context, _ *Client) error { return checkTCP(ctx, p.Host, p.Port) }
	case p.HTTP != "":
		check.runAttempt = func(ctx context.Context, _ *Client) error { return checkHTTP(ctx, p.HTTP, target) }
	case p.SSH != "":
		parseResult := func(output string, err error) error { return parseSSHResult(p.SSH, output, err) }
		check = newSSHCheck(target, target.substituteSharedIP(p.SSH), parseResult)
	case p.Func != nil:
		check.runAttempt = func(ctx context.Context, _ *Client) error { return p.Func(ctx) }
	default:
		command := lists.Map(p.Command, target.substituteSharedIP)
		check.runAttempt = func(ctx context.Context, _ *Client) error {
			return wrapWithOutput(runLocalCommand(ctx, p.Dir, command...))
		}
	}
	check.isSensitive = p.Sensitive
	return check
}

// A Client runs checks, and limits their local concurrency and the SSH login rate of each droplet.
type Client struct {
	prober           func(context.Context, api.Attempt) error
	scale            func(time.Duration) time.Duration
	semaphore        *semaphore.Weighted // limits processes and sockets
	hostKeyDirectory string              // empty if host keys are not stored
	connections      connectionPool

	mu                  sync.Mutex
	loginTimes          map[string][]time.Time // when each host's SSH port was dialled, oldest first
	needsIdentitiesOnly map[int]bool           // droplets that disconnect before ssh has offered all agent keys
}

// NewClient returns a client that passes each attempt to prober. scale converts API durations to local
// durations. Host keys are stored in hostKeyDirectory; if it is empty, only Target.HostKey is verified.
func NewClient(
	prober func(context.Context, api.Attempt) error, scale func(time.Duration) time.Duration, hostKeyDirectory string,
) *Client {
	return &Client{
		prober: prober, scale: scale, semaphore: semaphore.NewWeighted(maxConcurrentChecks),
		hostKeyDirectory: hostKeyDirectory,
		loginTimes:       map[string][]time.Time{}, needsIdentitiesOnly: map[int]bool{},
	}
}

// RunCheck runs check once. timeout starts after the waits for the login rate and concurrency limits.
func (c *Client) RunCheck(ctx context.Context, check Check, timeout time.Duration) error {
	if check.usesSSH {
		c.connections.closeIfOutdated(ctx, check.droplet.ID, c.scale(loginInterval))
	}
	if err := c.waitForLoginSlot(ctx, check); err != nil {
		return err
	}
	if !check.isLongPoll {
		if c.semaphore.Acquire(ctx, 1) != nil {
			return context.Cause(ctx)
		}
		defer c.semaphore.Release(1)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := c.prober(ctx, api.Attempt{
		Droplet: check.droplet, Host: check.Host, FileOperation: check.fileOperation, Files: check.files,
		Try: func(ctx context.Context) error { return check.runAttempt(ctx, c) },
	})
	switch {
	case errors.Is(err, api.ErrNotProbed):
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.loginTimes, check.Host)
	case err != nil && check.isSensitive && !errors.Is(err, ErrLoginFailed) && !errors.Is(err, ErrKeyRejected):
		return errors.New(sanitize.Redacted)
	}
	return err
}

// RetryInterval returns the delay between attempts of check, the first of which was at startTime.
// On an open SSH connection it grows with that wait, since each attempt starts processes on both sides.
func (c *Client) RetryInterval(check Check, startTime time.Time) time.Duration {
	const backoffDivisor = 10
	interval := c.scale(time.Second)
	switch {
	case c.needsLogin(check):
		interval = c.scale(loginInterval)
	case check.usesSSH:
		interval = min(max(interval, time.Since(startTime)/backoffDivisor), c.scale(loginInterval))
	}
	return max(interval, time.Second/5)
}

func checkTCP(ctx context.Context, host string, port int) error {
	dialer := net.Dialer{Timeout: dialTimeout}
	connection, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return err
	}
	return connection.Close()
}

func runLocalCommand(ctx context.Context, directory string, args ...string) (output string, err error) {
	command := exec.CommandContext(ctx, args[0], args[1:]...)
	command.Dir = directory
	command.WaitDelay = time.Second
	outputBytes, err := command.CombinedOutput()
	return string(outputBytes), err
}

// wrapWithOutput appends the end of output to a non-nil err, on one line and with control characters escaped.
func wrapWithOutput(output string, err error) error {
	tail := strings.Fields(output[max(len(output)-maxOutputLength, 0):])
	if err != nil && len(tail) > 0 {
		return fmt.Errorf("%w: %+q", err, strings.Join(tail, " "))
	}
	return err
}
