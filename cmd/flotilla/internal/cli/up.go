package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator"
)

func (a *app) newUpCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "up",
		Short: "Create or update the cluster, or resume an interrupted run",
		Long: `Prints the plan, prompts for confirmation, and creates each node's droplet and
reserved IP. It deletes nodes only with --prune, and resizes or replaces stale
nodes only with --rollout.`,
		Example: `  flotilla up
  flotilla up -f examples/etcd --simulate --yes
  flotilla up --prune --rollout --var members=3`,
	}
	a.configureUpGoal(command, newInvocation(command))
	return command
}

// configureUpGoal adds the flags, the argument check and the RunE function that up and plan share.
func (a *app) configureUpGoal(command *cobra.Command, inv *invocation) {
	var goal orchestrator.Up
	volumes := addVolumeFlags(command)
	flags := command.Flags()
	flags.BoolVar(&goal.Prune, "prune", false,
		"delete the nodes that were removed from the cluster file, and release their IPs")
	flags.BoolVar(&goal.Rollout, "rollout", false, "also update the stale nodes, one at a time, by resize or replace")
	flags.BoolVar(&goal.DeleteFirst, "delete-first", false,
		"if a quota would be exceeded, delete droplets before creating new ones")
	flags.BoolVar(&goal.SetID, "set-id", false, "assign the cluster file's id to a cluster that has no id")
	flags.BoolVar(&goal.Wait, "wait", false, "fail if a node's boot cannot be verified over SSH")
	flags.BoolVar(&goal.Unchecked, "unchecked", false,
		"skip all health checks, and continue if a leave or a drain fails")
	flags.BoolVar(&inv.detailedExitCode, "detailed-exitcode", false,
		"exit with code 2 unless the cluster matches the cluster file")

	command.Args = rejectPositionalArgs
	command.RunE = func(command *cobra.Command, args []string) error {
		if inv.detailedExitCode && !inv.isDryRun() {
			return diag.Errorf(diag.InvalidUsage, "--detailed-exitcode requires --dry-run")
		}
		goal.Volumes = volumes.policy()
		goal.Timeout = cmp.Or(a.timeout, defaultTimeout)
		inv.goal = goal
		inv.checkWholeFile = true
		return a.loadAndRunGoal(command, args, inv)
	}
}

func rejectPositionalArgs(command *cobra.Command, args []string) error {
	if len(args) > 0 {
		return diag.Errorf(diag.InvalidUsage, "%s takes no arguments", command.Name()).
			WithHint("to specify the cluster file, use -f")
	}
	return nil
}
