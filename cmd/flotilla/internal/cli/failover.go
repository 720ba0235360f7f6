package cli

import (
	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/orchestrator"
)

func (a *app) newFailoverCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "failover NODE|GROUP",
		Short: "Move a group's shared IP to one of its nodes",
		Long: `Moves the shared IP to NODE, or to a standby of GROUP. The target must pass its
readiness probe. failover does not take the cluster lock or wait for other runs.`,
		Example:           "  flotilla failover pair-web-1 --yes\n  flotilla failover web --yes",
		Args:              acceptArgs(1, 1),
		ValidArgsFunction: completeOnce(a.completeNodesAndGroups),
	}
	inv := newInvocation(command)
	var goal orchestrator.Failover
	command.Flags().BoolVar(&goal.Unchecked, "unchecked", false, "move the IP even if the target node is not ready")

	command.RunE = func(command *cobra.Command, args []string) error {
		goal.Node = args[0]
		inv.goal = goal
		return a.loadAndRunGoal(command, args, inv)
	}
	return command
}
