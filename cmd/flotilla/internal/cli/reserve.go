package cli

import (
	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/orchestrator"
)

func (a *app) newReserveCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "reserve",
		Short: "Reserve only the IPs, for use in DNS, certificates or allowlists",
		Long: `Reserves each node's IP and creates no droplet. Afterwards plan, output and
--live show the reserved addresses, and up assigns each address to its node. An
unassigned IP costs $5 a month.`,
		Example: "  flotilla reserve\n  flotilla eval --live 'nodes[*].ip'",
		Args:    acceptArgs(0, 0),
	}
	inv := newInvocation(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		inv.goal = orchestrator.Reserve{}
		return a.loadAndRunGoal(command, args, inv)
	}
	return command
}
