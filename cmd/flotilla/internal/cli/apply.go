package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator"
)

func (a *app) newApplyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "apply FILE",
		Short: "Apply a plan that was saved with --out, without a prompt",
		Long: `It requires the same cluster file, variables and key as the saved plan. If those
differ, or the run would send a write that the plan does not list, it changes
nothing and exits 1. Run the same command to resume an interrupted run.`,
		Example: "  flotilla plan --rollout --out plan.json\n  flotilla apply plan.json",
		Args: func(command *cobra.Command, args []string) error {
			if err := acceptArgs(1, 1)(command, args); err != nil {
				return diag.Wrap(err).WithHint("%s plans and applies in one step", diag.SuggestUp)
			}
			return nil
		},
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
	}
	inv := newInvocation(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		saved, err := loadPlan(args[0])
		if err != nil {
			return err
		}
		if err := a.prepareSavedPlan(inv, saved); err != nil {
			return err
		}
		a.autoApprove = true
		return a.runGoal(command, args, inv)
	}
	return command
}

// prepareSavedPlan loads the spec into inv as the command that saved the plan did, and applies --timeout to the goal.
func (a *app) prepareSavedPlan(inv *invocation, saved *orchestrator.SavedPlan) (err error) {
	switch goal := saved.Goal.(type) {
	case orchestrator.Up:
		goal.Timeout = cmp.Or(a.timeout, goal.Timeout)
		saved.Goal = goal
		inv.checkWholeFile = true
	case orchestrator.Replace:
		goal.Timeout = cmp.Or(a.timeout, goal.Timeout)
		saved.Goal = goal
		inv.checkWholeFile = !goal.Abort
	case orchestrator.Import, orchestrator.RestoreSnapshot:
		inv.checkWholeFile = true
	}
	inv.goal = saved.Goal
	inv.savedPlan = saved
	_, isSnapshotDeletion := saved.Goal.(orchestrator.DeleteSnapshot)
	switch down, isDown := saved.Goal.(orchestrator.Down); {
	case down.AnyID:
		inv.spec = orchestrator.Spec{Name: saved.Cluster}
	case isDown || isSnapshotDeletion:
		inv.spec, _, err = a.loadSpecForDown("")
	default:
		inv.file, inv.spec, err = a.loadSpec()
	}
	return err
}
