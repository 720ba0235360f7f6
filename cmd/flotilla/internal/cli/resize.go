package cli

import (
	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator"
)

func (a *app) newResizeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "resize [NODE|GROUP...]",
		Short: "Resize droplets one at a time, keeping their disks",
		Long: `Shuts a droplet down, gives it its group's size, powers it on and waits until it
is ready. The disk size does not change, so the resize is reversible. A ready
node is never disrupted while another node of its group is not ready.`,
		Example:           "  flotilla resize etcd-member-0\n  flotilla resize --stale",
		ValidArgsFunction: a.completeNodesAndGroups,
	}
	inv := newInvocation(command)
	var goal orchestrator.Resize
	command.Flags().BoolVar(&goal.Stale, "stale", false, "resize all nodes whose size differs from the cluster file")
	command.Flags().BoolVar(&goal.Unchecked, "unchecked", false,
		"skip all health checks, and continue if a drain fails")

	command.RunE = func(command *cobra.Command, nodeNames []string) error {
		if len(nodeNames) == 0 && !goal.Stale {
			return diag.Errorf(diag.InvalidUsage, "resize requires node or group names or --stale")
		}
		if len(nodeNames) > 0 && goal.Stale {
			return errNodeNamesWithStale
		}
		goal.Nodes = nodeNames
		inv.goal = goal
		return a.loadAndRunGoal(command, nodeNames, inv)
	}
	return command
}
