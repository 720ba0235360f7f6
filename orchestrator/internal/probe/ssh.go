package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
)

const (
	sshPort   = 22
	hostAlias = "droplet"
	// Marketplace images run `ufw limit ssh`, which blocks the sixth connection in
	// 30 s, and extends the block at each further connection.
	maxLoginCount = 5
	loginWindow   = 31 * time.Second
	loginInterval = loginWindow / (maxLoginCount - 1)
	// sentinel is printed before each command. An image that is still initializing may set a forced
	// command for root that only echoes and always succeeds. printSentinelCommand assembles the text on the
	// node, so that an echo of the command itself does not match.
	sentinel             = "flotilla-ran\n"
	printSentinelCommand = `printf 'flotilla-%s\n' ran`
	// evalStdinCommand makes the login shell read a whole script from stdin, and run it with empty stdin.
	// A script may contain secrets, which other users could see in the arguments of ssh.
	evalStdinCommand = `eval "$(cat)" </dev/null`
)

var (
	// ErrLoginFailed matches every failure that occurs before the remote command starts.
	ErrLoginFailed = diag.Errorf(diag.SSHLoginFailed, "SSH login failed")
	// ErrHostKeyMismatch means that the server at the droplet's address has an unexpected host key.
	ErrHostKeyMismatch = diag.Errorf(diag.HostKeyMismatch, "its host key does not match the known host key")
	// ErrKeyRejected means that the droplet's sshd rejected every offered key.
	ErrKeyRejected = diag.Errorf(diag.SSHKeyRejected, "the droplet rejects the SSH keys")
	// ErrNoSSH means that ssh is not installed locally.
	ErrNoSSH = diag.Errorf(diag.SSHNotInstalled, "there is no ssh program on the PATH")

	errForcedCommand = errors.New("the droplet ran a forced command instead of the requested command")
)

// socketRacePattern matches the warning of a login that finds a concurrent login's master connection.
var socketRacePattern = regexp.MustCompile(`ControlSocket .* already exists, disabling multiplexing\s*`)

type loginError struct{ error }

func (e loginError) Unwrap() error      { return e.error }
func (loginError) Code() diag.Code      { return diag.SSHLoginFailed }
func (loginError) Is(target error) bool { return target == ErrLoginFailed }

// needsLogin reports whether check opens a new connection to the SSH port.
func (c *Client) needsLogin(check Check) bool {
	if check.usesSSH {
		return !c.connections.isOpen(check.droplet.ID)
	}
	return check.Port == sshPort
}

// waitForLoginSlot blocks until check can dial the SSH port without exceeding maxLoginCount per loginWindow.
func (c *Client) waitForLoginSlot(ctx context.Context, check Check) error {
	if !c.needsLogin(check) {
		return nil
	}
	c.mu.Lock()
	loginTime := time.Now()
	previousTimes := c.loginTimes[check.Host]
	if len(previousTimes) == maxLoginCount {
		windowEndTime := previousTimes[0].Add(c.scale(loginWindow))
		loginTime = loginTime.Add(max(time.Until(windowEndTime), 0))
		previousTimes = previousTimes[1:]
	}
	c.loginTimes[check.Host] = append(previousTimes, loginTime)
	c.mu.Unlock()
	return doapi.Sleep(ctx, time.Until(loginTime))
}

// newSSHCheck returns a check that runs command on target. parseResult is called only if command started.
func newSSHCheck(target Target, command string, parseResult func(output string, err error) error) Check {
	runAttempt := func(ctx context.Context, c *Client) error {
		var output strings.Builder
		// Inside the quotes, a script that arrives truncated is a syntax error.
		script := strings.NewReader(printSentinelCommand + "; eval " + quoteShellWord(command))
		streams := Streams{Stdin: script, Stdout: &output, Stderr: &output}
		err := c.runSSH(ctx, target, evalStdinCommand, streams, pooledSession)
		c.connections.recordResult(target.Droplet.ID, err)
		if before, after, hasStarted := strings.Cut(output.String(), sentinel); hasStarted {
			return parseResult(socketRacePattern.ReplaceAllString(before, "")+after, err)
		}
		return loginError{c.classifyLoginFailure(target, output.String(), err)}
	}
	return Check{
		Host: target.Droplet.PublicIP.String(), Port: sshPort, droplet: target.Droplet, usesSSH: true,
		runAttempt: runAttempt,
	}
}

func (c *Client) classifyLoginFailure(target Target, output string, err error) error {
	switch {
	case err == nil:
		return wrapWithOutput(output, errForcedCommand)
	case errors.Is(err, exec.ErrNotFound):
		return ErrNoSSH
	case strings.Contains(output, "Host key verification failed") && target.HostKey != "":
		return ErrHostKeyMismatch
	case strings.Contains(output, "Host key verification failed"):
		return diag.Wrap(ErrHostKeyMismatch).
			WithHint("if you have rebuilt the droplet or changed its key, delete %s", c.getKnownHostsPath(target))
	case strings.Contains(output, "Too many authentication failures"):
		c.mu.Lock()
		defer c.mu.Unlock()
		c.needsIdentitiesOnly[target.Droplet.ID] = len(target.IdentityFiles) > 0
		return wrapWithOutput(output, ErrKeyRejected)
	case strings.Contains(output, "Permission denied ("):
		return wrapWithOutput(output, ErrKeyRejected)
	}
	return wrapWithOutput(output, err)
}

// getKnownHostsPath returns the path of target's host key file. It is named by droplet ID, since IPs are reused.
func (c *Client) getKnownHostsPath(target Target) string {
	return filepath.Join(c.hostKeyDirectory, strconv.Itoa(target.Droplet.ID))
}

// A sessionMode specifies whether an SSH session is interactive, and whether it shares its connection.
type sessionMode int

const (
	batchSession  sessionMode = iota
	pooledSession             // a batch session on a connection of the [connectionPool]
	interactiveSession
)

// runSSH performs every SSH login. Only an interactiveSession prompts for a passphrase or allocates a terminal.
func (c *Client) runSSH(ctx context.Context, target Target, command string, streams Streams, mode sessionMode) error {
	args := []string{"-l", target.User}
	options := []string{noConnectionReuse}
	if mode == pooledSession {
		options = c.connections.listOptions(target.Droplet.ID)
	}
	options = append(options,
		"GlobalKnownHostsFile="+os.DevNull, "LogLevel=ERROR", "ConnectTimeout=5", "ServerAliveInterval=10")
	hostKeyChecking := "accept-new"
	knownHostsPath := c.getKnownHostsPath(target)
	if target.HostKey != "" {
		file, err := os.CreateTemp("", "flotilla-host-key")
		if err != nil {
			return err
		}
		defer os.Remove(file.Name())
		_, err = fmt.Fprintln(file, hostAlias, target.HostKey)
		if err = errors.Join(err, file.Close()); err != nil {
			return err
		}
		hostKeyChecking = "yes"
		knownHostsPath = file.Name()
	} else if c.hostKeyDirectory == "" {
		hostKeyChecking = "no"
		knownHostsPath = os.DevNull
	}
	options = append(options, "StrictHostKeyChecking="+hostKeyChecking, "CheckHostIP=no", "HostKeyAlias="+hostAlias,
		"UserKnownHostsFile="+quoteOptionPath(knownHostsPath))
	if mode != interactiveSession {
		args = append(args, "-a", "-x", "-T")
		options = append(options, "BatchMode=yes", "ClearAllForwardings=yes")
	}
	c.mu.Lock()
	if c.needsIdentitiesOnly[target.Droplet.ID] {
		options = append(options, "IdentitiesOnly=yes")
	}
	c.mu.Unlock()
	for _, option := range options {
		args = append(args, "-o", option)
	}
	// Without -i, ssh offers only agent keys and key files with default names.
	for _, identity := range target.IdentityFiles {
		args = append(args, "-i", identity)
	}
	args = append(args, "--", target.Droplet.PublicIP.String())
	if command != "" {
		args = append(args, command)
	}
	sshCommand := exec.CommandContext(ctx, "ssh", args...)
	sshCommand.Stdin = streams.Stdin
	sshCommand.Stdout = streams.Stdout
	sshCommand.Stderr = streams.Stderr
	sshCommand.WaitDelay = time.Second
	return sshCommand.Run()
}

// quoteOptionPath protects path from the splitting and the token expansion of an ssh option.
func quoteOptionPath(path string) string { return strconv.Quote(strings.ReplaceAll(path, "%", "%%")) }

// LoginFailureExitCode is the exit code of ssh when the login fails.
const LoginFailureExitCode = 255

// Streams are the standard streams of a command. RunCommand is interactive if Stdin is not nil.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// RunCommand runs command on target, or a login shell if command is empty.
func (c *Client) RunCommand(
	ctx context.Context, target Target, command string, streams Streams,
) (exitCode int, err error) {
	mode := batchSession
	if streams.Stdin != nil {
		mode = interactiveSession
	}
	runAttempt := func(ctx context.Context) error { return c.runSSH(ctx, target, command, streams, mode) }
	err = c.prober(ctx, api.Attempt{Droplet: target.Droplet, Host: target.Droplet.PublicIP.String(), Try: runAttempt})
	if exitErr, ok := errors.AsType[*exec.ExitError](err); ok && exitErr.Exited() {
		return exitErr.ExitCode(), nil
	}
	if errors.Is(err, exec.ErrNotFound) {
		return LoginFailureExitCode, ErrNoSSH
	}
	if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return LoginFailureExitCode, cmp.Or(context.Cause(ctx), err)
	}
	return 0, nil
}

var cloudInitStatusPattern = regexp.MustCompile(`^\s*cloud-init\s+status(\s+--?\w+)*\s*$`)

func parseSSHResult(command, output string, err error) error {
	// Since 23.4, `cloud-init status` exits 2 if cloud-init finished with a warning, such as a deprecation.
	exitErr, ok := errors.AsType[*exec.ExitError](err)
	isCloudInitStatus := cloudInitStatusPattern.MatchString(command)
	if ok && exitErr.ExitCode() == 2 && isCloudInitStatus && strings.Contains(output, "done") {
		return nil
	}
	return wrapWithOutput(output, err)
}
