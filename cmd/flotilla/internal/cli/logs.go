package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator"
)

func (a *app) newLogsCommand() *cobra.Command {
	var follow bool
	command := &cobra.Command{
		Use:               "logs NODE",
		Short:             "Print a node's cloud-init and boot step logs",
		Example:           "  flotilla logs etcd-member-0 --follow",
		Args:              checkLogsArgs,
		ValidArgsFunction: completeOnce(a.completeNodes),
		RunE: func(command *cobra.Command, args []string) error {
			return a.withShell(command.Context(), args[0], func(ctx context.Context, shell *orchestrator.Shell) error {
				return shell.Logs(ctx, follow, a.stdout)
			})
		},
	}
	command.Flags().BoolVar(&follow, "follow", false, "stream new log lines")
	return command
}

const followHint = "-f selects the cluster file; to follow the log, use `flotilla logs NODE --follow`"

func checkLogsArgs(command *cobra.Command, args []string) error {
	if len(args) == 0 && command.Flags().Changed("file") {
		return diag.Errorf(diag.InvalidUsage, "logs requires the argument NODE").WithHint(followHint)
	}
	return acceptArgs(1, 1)(command, args)
}
