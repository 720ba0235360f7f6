package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator"
)

func (a *app) newReplaceCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "replace [NODE|GROUP...]",
		Short: "Replace droplets one at a time, keeping each node's IP",
		Long: `Creates a replacement droplet, moves the node's IP to it, waits until it is
ready, and deletes the old droplet with its boot disk. If the group has no ready
block, the boot result is checked over SSH. A ready node is never disrupted
while another node of its group is not ready. Up to ten replacement droplets are
created in advance, and each waits until its node's update starts. --stale skips
an imported node, and one with no volume and no peer in a group that is not
stateless.

If a replacement droplet fails, the node is rolled back to its old droplet and
the exit code is 3. After Ctrl-C or a kill, run the same command to resume, or
use --abort to roll back.`,
		Example:           "  flotilla replace etcd-member-0\n  flotilla replace --stale\n  flotilla replace --abort",
		ValidArgsFunction: a.completeNodesAndGroups,
	}
	inv := newInvocation(command)
	var goal orchestrator.Replace
	flags := command.Flags()
	flags.BoolVar(&goal.Stale, "stale", false, "replace all stale nodes, including nodes that become stale as a result")
	flags.BoolVar(&goal.Abort, "abort", false, "roll back an unfinished replace or snapshot restore")
	flags.BoolVar(&goal.DeleteFirst, "delete-first", false,
		"if the droplet quota would be exceeded, delete the old droplet first")
	flags.BoolVar(&goal.Unchecked, "unchecked", false, "skip all health checks, and continue if a drain fails")
	flags.BoolVar(&goal.NoRollback, "no-rollback", false, "do not roll back if a replacement droplet fails")

	command.RunE = func(command *cobra.Command, nodeNames []string) error {
		if len(nodeNames) == 0 && !goal.Stale && !goal.Abort {
			return diag.Errorf(diag.InvalidUsage, "replace requires node or group names, --stale or --abort")
		}
		if len(nodeNames) > 0 && goal.Stale {
			return errNodeNamesWithStale
		}
		goal.Nodes = nodeNames
		goal.Timeout = cmp.Or(a.timeout, defaultTimeout)
		inv.goal = goal
		inv.checkWholeFile = !goal.Abort
		return a.loadAndRunGoal(command, nodeNames, inv)
	}
	return command
}
