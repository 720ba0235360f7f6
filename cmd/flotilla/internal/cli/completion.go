package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/orchestrator/clusterfile"
)

// completionTimeout limits the API requests that complete a cluster's name.
const completionTimeout = 3 * time.Second

// completeOnce completes only the first argument.
func completeOnce(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(command, args, prefix)
	}
}

// filterCompletions returns the names that start with prefix and are not in args.
func filterCompletions(names, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	matches := func(name string) bool { return strings.HasPrefix(name, prefix) && !slices.Contains(args, name) }
	return lists.Filter(names, matches), cobra.ShellCompDirectiveNoFileComp
}

// loadForCompletion returns as much of the cluster file as is valid. The file is nil if it cannot be parsed.
func (a *app) loadForCompletion() (*clusterfile.File, orchestrator.Spec) {
	if a.clusterFilePath == "-" {
		return nil, orchestrator.Spec{}
	}
	file, spec, _ := a.loadSpec()
	return file, spec
}

func (a *app) completeNodes(_ *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	_, spec := a.loadForCompletion()
	return filterCompletions(listNodeNames(spec), args, prefix)
}

func (a *app) completeNodesAndGroups(
	_ *cobra.Command, args []string, prefix string,
) ([]string, cobra.ShellCompDirective) {
	_, spec := a.loadForCompletion()
	groupNames := lists.Map(spec.Groups, func(group orchestrator.Group) string { return group.Name })
	return filterCompletions(append(listNodeNames(spec), groupNames...), args, prefix)
}

func listNodeNames(spec orchestrator.Spec) []string {
	var names []string
	for _, group := range spec.Groups {
		names = append(names, group.Nodes...)
	}
	return names
}

func (a *app) completeOutputs(_ *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	var names []string
	if file, _ := a.loadForCompletion(); file != nil {
		names = file.ListOutputNames()
	}
	return filterCompletions(names, args, prefix)
}

// completeClusters returns the clusters of the account, or that of the cluster file if the account cannot be read.
func (a *app) completeClusters(
	command *cobra.Command, args []string, prefix string,
) ([]string, cobra.ShellCompDirective) {
	_, spec := a.loadForCompletion()
	names := lists.Without([]string{spec.Name}, "")
	if a.clusterFilePath != "-" {
		ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
		defer cancel()
		_ = a.withSession(func(s *session) error { // a completion has no way to show an error
			clusters, err := s.List(ctx)
			if err == nil {
				names = lists.Map(clusters, func(cluster orchestrator.Summary) string { return cluster.Name })
			}
			return err
		})
	}
	return filterCompletions(names, args, prefix)
}

// limitFileCompletion makes root and its subcommands offer file names only for a flag that takes a file.
func limitFileCompletion(root *cobra.Command) {
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	completeFiles := cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	cobra.CheckErr(root.RegisterFlagCompletionFunc("file", completeFiles))
	cobra.CheckErr(root.RegisterFlagCompletionFunc("var-file", completeFiles))
	for commands := root.Commands(); len(commands) > 0; {
		command := commands[0]
		commands = slices.Concat(commands[1:], command.Commands())
		if command.Flags().Lookup("out") != nil {
			cobra.CheckErr(command.RegisterFlagCompletionFunc("out", completeFiles))
		}
	}
}
