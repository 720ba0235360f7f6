package cli

import (
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/orchestrator"
)

func (a *app) newSnapshotCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "snapshot",
		Short:   "Create, list, restore and delete snapshots of the volumes",
		Example: "  flotilla snapshot create before-upgrade\n  flotilla snapshot restore before-upgrade",
		Args:    rejectUnknownCommand,
		RunE:    func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(a.newSnapshotCreateCommand(), a.newSnapshotListCommand(), a.newSnapshotRestoreCommand(),
		a.newSnapshotDeleteCommand())
	return command
}

// completeNodesAfterName completes no snapshot's name, since that would take requests to the API.
func (a *app) completeNodesAfterName(
	command *cobra.Command, args []string, prefix string,
) ([]string, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return a.completeNodesAndGroups(command, args[1:], prefix)
}

func (a *app) newSnapshotCreateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "create NAME [NODE|GROUP...]",
		Short: "Snapshot the volumes of those nodes, or of all, at once",
		Long: `The droplets keep running, so each volume's snapshot is crash-consistent.
DigitalOcean allows 25 snapshots of a volume, and one in ten minutes. A snapshot
is billed until snapshot delete removes it, even after a down.`,
		Example:           "  flotilla snapshot create before-upgrade\n  flotilla snapshot create monday db --yes",
		Args:              acceptArgs(1, math.MaxInt),
		ValidArgsFunction: a.completeNodesAfterName,
	}
	inv := newInvocation(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		inv.goal = orchestrator.CreateSnapshot{Name: args[0], Nodes: args[1:]}
		return a.loadAndRunGoal(command, args, inv)
	}
	return command
}

func (a *app) newSnapshotListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the snapshots with their age, nodes, size and cost",
		Example: "  flotilla snapshot list",
		Args:    acceptArgs(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			spec, _, err := a.loadSpecForDown("")
			if err != nil {
				return err
			}
			report, err := a.fetchAddresses(command.Context(), spec, orchestrator.ListSnapshots{})
			if err != nil {
				return err
			}
			if a.jsonOutput {
				return a.stdout.PrintSnapshotsJSON(report)
			}
			a.stdout.PrintSnapshots(report, time.Now())
			return nil
		},
	}
}

func (a *app) newSnapshotRestoreCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "restore NAME [NODE|GROUP...]",
		Short: "Give nodes new volumes from a snapshot, and new droplets",
		Long: `Restores those nodes, or all in the snapshot, on the same IPs. This is an outage:
all old droplets are shut down before any new droplet starts, and no other member
of their groups may be running. The previous volumes are kept, and billed, until
up --prune --delete-volumes.

If any new droplet fails, all nodes are rolled back and the exit code is 3. After
Ctrl-C or a kill, run the same command to resume, or replace --abort to roll back.`,
		Example:           "  flotilla snapshot restore before-upgrade",
		Args:              acceptArgs(1, math.MaxInt),
		ValidArgsFunction: a.completeNodesAfterName,
	}
	inv := newInvocation(command)
	isUnchecked := command.Flags().Bool("unchecked", false,
		"skip all health checks, and accept a snapshot that lacks a volume or has another key")
	command.RunE = func(command *cobra.Command, args []string) error {
		inv.goal = orchestrator.RestoreSnapshot{Name: args[0], Nodes: args[1:], Unchecked: *isUnchecked}
		inv.checkWholeFile = true
		return a.loadAndRunGoal(command, args, inv)
	}
	return command
}

func (a *app) newSnapshotDeleteCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "delete NAME",
		Short:   "Delete a snapshot, which no other command does",
		Example: "  flotilla snapshot delete before-upgrade",
		Args:    acceptArgs(1, 1),
	}
	inv := newInvocation(command)
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		inv.spec, _, err = a.loadSpecForDown("")
		if err != nil {
			return err
		}
		inv.goal = orchestrator.DeleteSnapshot{Name: args[0]}
		return a.runGoal(command, args, inv)
	}
	return command
}
