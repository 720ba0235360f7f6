package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator"
)

func (a *app) newSSHCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "ssh NODE [-- COMMAND]",
		Short:             "Log in to a node, or run a command on it",
		Long:              "Runs the local ssh client, and passes its standard streams and exit code through.",
		Example:           "  flotilla ssh etcd-member-0\n  flotilla ssh etcd-member-0 -- cat /etc/flotilla/env >env",
		ValidArgsFunction: completeOnce(a.completeNodes),
		RunE:              a.runSSH,
	}
}

func (a *app) runSSH(command *cobra.Command, args []string) error {
	targets, remoteCommand, err := splitRemoteCommand(command, args)
	if err != nil {
		return err
	}
	if len(targets) != 1 {
		return diag.Errorf(diag.InvalidUsage, "ssh requires exactly one node, and accepts a command only after --").
			WithHint("the usage is `flotilla %s`", command.Use)
	}
	return a.withShell(command.Context(), targets[0], func(ctx context.Context, shell *orchestrator.Shell) error {
		streams := orchestrator.Streams{Stdin: a.stdin, Stdout: a.stdout.RawWriter(), Stderr: a.stderr.RawWriter()}
		a.exitCode, err = shell.Run(ctx, remoteCommand, streams)
		return err
	})
}
