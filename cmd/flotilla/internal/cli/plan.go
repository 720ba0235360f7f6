package cli

import "github.com/spf13/cobra"

func (a *app) newPlanCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "plan",
		Short: "Show the changes that up would make, without applying them",
		Example: `  flotilla plan
  flotilla plan --rollout --diff --out plan.json
  flotilla plan --detailed-exitcode --json`,
	}
	inv := newPlanInvocation(command)
	inv.dryRun = true
	a.configureUpGoal(command, inv)
	return command
}
