package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mitchellh/go-wordwrap"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const helpWidth = 80

// The global flags, by purpose. Every command accepts all of them, so that a script can pass the same to each.
var (
	fileFlags    = []string{"file", "var", "var-file"}
	accountFlags = []string{"context", "timeout", "verbose"}
	reportFlags  = slices.Concat(fileFlags, accountFlags, []string{"simulate", "json", "show-sensitive"})
	promptFlags  = slices.Concat(reportFlags, []string{"yes"})
)

// globalFlagsByCommand has the global flags that each command uses, and so that its help lists.
var globalFlagsByCommand = map[string][]string{
	"validate": reportFlags, "render": reportFlags, "eval": reportFlags,
	"plan": reportFlags, "apply": reportFlags, "status": reportFlags, "output": reportFlags,

	"reserve": promptFlags, "up": promptFlags, "replace": promptFlags, "resize": promptFlags,
	"failover": promptFlags, "down": promptFlags, "import": promptFlags,

	"snapshot create": promptFlags, "snapshot restore": promptFlags, "snapshot delete": promptFlags,
	"snapshot list": slices.Concat(fileFlags, accountFlags, []string{"simulate", "json"}),

	"certificate": slices.Concat(fileFlags, accountFlags, []string{"simulate"}),
	"inventory":   slices.Concat(fileFlags, accountFlags, []string{"simulate"}),
	"list":        slices.Concat(accountFlags, []string{"simulate", "json"}),
	"ssh":         slices.Concat(fileFlags, accountFlags),
	"exec":        slices.Concat(fileFlags, accountFlags, []string{"json"}),
	"logs":        slices.Concat(fileFlags, accountFlags, []string{"show-sensitive"}),
	"version":     {"json"},
}

// printHelp prints a page that starts with the summary of command, fits helpWidth, and omits unused flags.
// It uses no template, since package text/template keeps the linker from removing unused methods.
func printHelp(command *cobra.Command, _ []string) {
	command.InheritedFlags().VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = !slices.Contains(globalFlagsByCommand[getCommandName(command)], flag.Name)
	})
	usage := command.UsageString()
	for _, flags := range []*pflag.FlagSet{command.LocalFlags(), command.InheritedFlags()} {
		usage = strings.Replace(usage, flags.FlagUsages(), flags.FlagUsagesWrapped(helpWidth), 1)
	}
	description := strings.TrimSpace(wordwrap.WrapString(command.Short+".\n\n"+command.Long, helpWidth))
	fmt.Fprintf(command.OutOrStdout(), "%s\n\n%s", description, usage)
}

// shortenCompletionHelp replaces cobra's text, which is wider than helpWidth.
func shortenCompletionHelp(completion *cobra.Command) {
	completion.Short = "Print a completion script for a shell"
	completion.Long = "It completes commands, flags, and the names of nodes, groups, outputs and clusters."
	completion.Example = "  source <(flotilla completion bash)"
	examples := map[string]string{
		"fish":       "  flotilla completion fish | source",
		"powershell": "  flotilla completion powershell | Out-String | Invoke-Expression",
	}
	for _, shell := range completion.Commands() {
		shell.Short = "Print the completion script for " + shell.Name()
		shell.Long = "To load it in every session, add the example to your shell's startup file."
		shell.Example = cmp.Or(examples[shell.Name()], "  source <(flotilla completion "+shell.Name()+")")
	}
}
