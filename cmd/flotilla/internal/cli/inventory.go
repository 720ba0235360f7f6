package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/cmd/flotilla/internal/ui"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator"
)

var inventoryPrinters = map[string]func(*ui.Printer, orchestrator.Report){
	"ansible":     (*ui.Printer).PrintAnsibleInventory,
	"ssh-config":  (*ui.Printer).PrintSSHConfig,
	"known-hosts": (*ui.Printer).PrintKnownHosts,
}

func (a *app) newInventoryCommand() *cobra.Command {
	var format string
	command := &cobra.Command{
		Use:               "inventory [CLUSTER]",
		Short:             "Print an Ansible inventory, an SSH config or the host keys",
		Example:           "  flotilla inventory > hosts.ini\n  flotilla inventory --format ssh-config > ssh.conf",
		Args:              acceptArgs(0, 1),
		ValidArgsFunction: completeOnce(a.completeClusters),
		RunE: func(command *cobra.Command, args []string) error {
			return a.runInventory(command.Context(), args, strings.ToLower(format))
		},
	}
	command.Flags().StringVar(&format, "format", "ansible", "output format: ansible, ssh-config or known-hosts")
	cobra.CheckErr(command.RegisterFlagCompletionFunc("format",
		cobra.FixedCompletions(lists.SortedKeys(inventoryPrinters), cobra.ShellCompDirectiveNoFileComp)))
	return command
}

func (a *app) runInventory(ctx context.Context, args []string, format string) error {
	printInventory, ok := inventoryPrinters[format]
	if !ok || a.jsonOutput {
		return diag.Errorf(diag.InvalidUsage, "inventory supports only --format ansible, ssh-config or known-hosts").
			WithHint("for JSON, use `flotilla status --json`")
	}
	inv, err := a.newStatusInvocation(args)
	if err != nil {
		return err
	}
	report, err := a.fetchAddresses(ctx, inv.spec, inv.goal)
	if err != nil {
		return err
	}
	hasHostKey := func(node orchestrator.NodeStatus) bool { return node.HostKey != "" }
	if format == "known-hosts" && !slices.ContainsFunc(report.Nodes, hasHostKey) {
		return diag.Errorf(diag.KeyMissing, "no node has a known host key").
			WithHint("host keys require the cluster file, its key, and droplets that were created with that key")
	}
	printInventory(a.stdout, report)
	return nil
}
