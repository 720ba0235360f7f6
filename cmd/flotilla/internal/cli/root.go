package cli

import (
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/clusterfile"
)

// The IDs of the command groups in the help text.
const (
	authoringGroupID  = "authoring"
	mutatingGroupID   = "mutating"
	inspectionGroupID = "inspection"
	sshGroupID        = "ssh"
)

func (a *app) newRootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "flotilla",
		Short: "Create DigitalOcean droplets that have each other's addresses at first boot",
		Long: `flotilla reserves an IP for each node, renders each node's user_data with all
the addresses, creates the droplets, assigns the IPs and verifies the
assignments. There is no state file: all state is stored in the DigitalOcean
account.

The API token is read from DIGITALOCEAN_TOKEN, DIGITALOCEAN_ACCESS_TOKEN or
doctl's config file.

Exit codes:
  0    success
  1    rejected; nothing was changed
  2    the cluster differs from the cluster file (with --detailed-exitcode)
  3    partial failure; run the same command to resume
  4    a node is not ready (status --check), or a remote command failed (exec)
  130  interrupted`,
		Example:       "  flotilla init etcd\n  flotilla up --simulate",
		Version:       readVersion(),
		Args:          rejectUnknownCommand,
		RunE:          func(command *cobra.Command, _ []string) error { return command.Help() },
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	a.addGlobalFlags(root.PersistentFlags())

	addCommandGroup(root, authoringGroupID, "Write a cluster file:",
		a.newInitCommand(), a.newValidateCommand(), a.newRenderCommand(), a.newEvalCommand(), a.newCertificateCommand())
	addCommandGroup(root, mutatingGroupID, "Change a cluster:",
		a.newPlanCommand(), a.newApplyCommand(), a.newReserveCommand(), a.newUpCommand(), a.newReplaceCommand(),
		a.newResizeCommand(), a.newFailoverCommand(), a.newImportCommand(), a.newSnapshotCommand(), a.newDownCommand())
	addCommandGroup(root, inspectionGroupID, "Inspect clusters:",
		a.newStatusCommand(), a.newOutputCommand(), a.newInventoryCommand(), a.newListCommand())
	addCommandGroup(root, sshGroupID, "Connect to nodes over SSH:",
		a.newSSHCommand(), a.newExecCommand(), a.newLogsCommand())
	root.AddCommand(a.newSimulatorCommand(), a.newVersionCommand())

	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		shortenCompletionHelp(completion)
	}
	root.InitDefaultHelpCmd()
	if help, _, err := root.Find([]string{"help"}); err == nil {
		help.Args = func(_ *cobra.Command, topics []string) error { return rejectUnknownCommand(root, topics) }
	}
	limitFileCompletion(root)
	root.SetHelpFunc(printHelp)
	return root
}

// rejectUnknownCommand suggests only a command with a similar name, or one that another tool has that name for.
func rejectUnknownCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, command := range root.Commands() {
		if command.Name() == args[0] {
			return nil
		}
		if slices.Contains(command.SuggestFor, args[0]) {
			return newUnknownCommandError(args[0]).WithHint("did you mean %q?", command.Name())
		}
		if !command.Hidden {
			names = append(names, command.Name())
		}
	}
	return newUnknownCommandError(args[0]).WithClosestMatch(args[0], names).
		WithHint("see `%s --help`", root.CommandPath())
}

func newUnknownCommandError(name string) *diag.Error {
	return diag.Errorf(diag.InvalidUsage, "unknown command %q", name)
}

func (a *app) addGlobalFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&a.clusterFilePath, "file", "f", ".", "the cluster `file`, its directory, or - for standard input")
	// --var and --var-file share a list, because the last on the command line takes precedence.
	flags.Func("var", "set a variable, as `name=value`", func(assignment string) error {
		a.inputs = append(a.inputs, clusterfile.Input{Assignment: assignment})
		return nil
	})
	flags.Func("var-file", "read variables from a .tfvars `file`", func(path string) error {
		a.inputs = append(a.inputs, clusterfile.Input{File: path})
		return nil
	})
	flags.BoolVarP(&a.autoApprove, "yes", "y", false, "skip the confirmation prompt")
	flags.BoolVar(&a.jsonOutput, "json", false, "print the result as one JSON document")
	flags.DurationVar(&a.timeout, "timeout", 0, "maximum run time (default 20m, extended by rate-limit delays)")
	flags.BoolVarP(&a.verbose, "verbose", "v", false, "log each API request")
	flags.BoolVar(&a.showSensitive, "show-sensitive", false, "do not redact sensitive values")
	flags.StringVar(&a.doctlContext, "context", "", "use the token of this doctl `context`")
	flags.BoolVar(&a.simulate, "simulate", false, "use the built-in simulator instead of DigitalOcean")
}

func addCommandGroup(root *cobra.Command, groupID, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: groupID, Title: title})
	for _, command := range commands {
		command.GroupID = groupID
		root.AddCommand(command)
	}
}
