package orchestrator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/sanitize"
	"github.com/flotilla/flotilla/orchestrator/internal/probe"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// A Shell runs commands on one node, through the system's ssh. It is safe for concurrent use.
type Shell struct {
	Node string

	client *probe.Client
	target probe.Target
	// unreachableErr is set if the node has no running droplet.
	unreachableErr error
}

// Streams are the standard streams of a command. With a Stdin the command is
// interactive: it may get a terminal, and ssh may prompt for a passphrase.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Shells returns a shell for each node whose name or group is in names, in the
// spec's order. No names selects every node. It connects to none of them.
func (o *Orchestrator) Shells(ctx context.Context, spec Spec, names ...string) ([]*Shell, error) {
	checker, err := o.observeForSSH(ctx, spec)
	if err != nil {
		return nil, err
	}
	nodes, err := checker.Renderer.Cluster.SelectNodes(names)
	if err != nil {
		return nil, err
	}
	return lists.Map(nodes, func(n *state.Node) *Shell {
		shell := &Shell{Node: n.Name, client: o.probes}
		switch {
		case !n.IsCreated():
			shell.unreachableErr = diag.Errorf(diag.NodeMissing, "%s is not up", n.Name).WithHint("run %s",
				diag.SuggestUp)
		case n.Droplet.IsOff:
			shell.unreachableErr = diag.Errorf(diag.NodePoweredOff, "%s is powered off", n.Name)
		default:
			shell.target = checker.NewTarget(n, n.Droplet)
		}
		return shell
	}), nil
}

// Run passes command to the node's login shell, or starts that shell if command is empty. As with ssh, exitCode
// is 255 if the login fails. It is also 255 with an error, which means that ssh did not exit by itself.
func (s *Shell) Run(ctx context.Context, command string, streams Streams) (exitCode int, err error) {
	if s.unreachableErr != nil {
		return probe.LoginFailureExitCode, s.unreachableErr
	}
	return s.client.RunCommand(ctx, s.target, command, probe.Streams(streams))
}

// Logs writes the output of the boot step and of cloud-init to w, with secrets redacted and control characters escaped.
func (s *Shell) Logs(ctx context.Context, follow bool, w io.Writer) error {
	stdout := sanitize.NewLineWriter(func(line string) {
		fmt.Fprint(w, sanitize.EscapeControls(s.target.Redact(line)))
	})
	var stderr strings.Builder
	exitCode, err := s.Run(ctx, probe.BuildLogScript(follow), Streams{Stdout: stdout, Stderr: &stderr})
	if err == nil && exitCode != 0 {
		err = diag.Errorf(diag.RemoteCommandFailed, "the logs of %s cannot be read: %s", s.Node,
			sanitize.EscapeControls(strings.TrimSpace(stderr.String())))
	}
	return errors.Join(err, stdout.Close())
}
