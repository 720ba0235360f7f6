package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/suggest"
	"github.com/flotilla/flotilla/orchestrator"
)

// explainFlagError adds a hint to an error in parsing args, with specific hints for the flags of other tools.
func explainFlagError(command *cobra.Command, args []string, err error) error {
	if singleDashErr := rejectSingleDashFlags(command, args); singleDashErr != nil {
		return singleDashErr
	}
	hint := fmt.Sprintf("see `%s --help`", command.CommandPath())
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		hint = cmp.Or(explainUnknownFlag(command, unknown), hint)
	}
	missing, isMissingValue := errors.AsType[*pflag.ValueRequiredError](err)
	if isMissingValue && missing.GetSpecifiedName() == "f" && command.Name() == "logs" {
		hint = followHint
	}
	message, _, _ := strings.Cut(err.Error(), "=") // a secret may follow, as in -var=token=...
	return diag.Errorf(diag.InvalidUsage, "%s", message).WithHint("%s", hint)
}

// explainUnknownFlag returns a hint, or "" if there is none.
func explainUnknownFlag(command *cobra.Command, unknown *pflag.NotExistError) string {
	name, _, _ := strings.Cut(cmp.Or(unknown.GetSpecifiedShortnames(), unknown.GetSpecifiedName()), "=")
	isOutputFlag := name == "o" || name == "ojson" || name == "output"
	switch {
	case name == "auto-approve" && command.Name() == "apply":
		return "omit it, since apply does not prompt"
	case name == "auto-approve":
		return "use --yes instead of -auto-approve"
	case isOutputFlag && command.Flags().Lookup("out") != nil:
		return "for JSON output, use --json; to save the plan, use --out FILE"
	case isOutputFlag:
		return "for JSON output, use --json"
	}
	var flagNames []string
	command.Flags().VisitAll(func(flag *pflag.Flag) { flagNames = append(flagNames, flag.Name) })
	if match, ok := suggest.FindSimilar(name, flagNames); ok {
		return fmt.Sprintf("did you mean --%s?", match)
	}
	return ""
}

// rejectSingleDashFlags rejects Terraform's syntax, such as -var-file=FILE, which would be read as short flags.
func rejectSingleDashFlags(command *cobra.Command, args []string) error {
	for _, arg := range args {
		if arg == "--" {
			break
		}
		flag, _, _ := strings.Cut(arg, "=") // a secret may follow
		if name, hasDash := strings.CutPrefix(flag, "-"); hasDash && command.Flags().Lookup(name) != nil {
			return diag.Errorf(diag.InvalidUsage, "unknown flag %s: long flags require two dashes", flag).
				WithHint("use -%s", flag)
		}
	}
	return nil
}

func (a *app) checkTimeout() error {
	if a.timeout < 0 {
		return diag.Errorf(diag.InvalidUsage, "--timeout is %s, and must not be negative", a.timeout).
			WithHint("pass a duration such as 30m, or omit the flag")
	}
	return nil
}

// acceptArgs returns a check for between minCount and maxCount arguments, whose errors show the command's usage.
func acceptArgs(minCount, maxCount int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		_, parameters, _ := strings.Cut(command.Use, " ")
		name := getCommandName(command)
		var err *diag.Error
		switch {
		case len(args) < minCount:
			err = diag.Errorf(diag.InvalidUsage, "%s requires the argument %s", name, parameters)
		case len(args) <= maxCount:
			return nil
		case maxCount == 0:
			err = diag.Errorf(diag.InvalidUsage, "%s takes no arguments", name)
		default:
			err = diag.Errorf(diag.InvalidUsage, "%s takes one argument, and got %d", name, len(args))
		}
		return err.WithHint("the usage is `flotilla %s`; see `flotilla help %s`",
			strings.TrimSpace(name+" "+parameters), name)
	}
}

// rejectEmptyArgs prevents an unset shell variable from being treated as an omitted flag or argument.
func rejectEmptyArgs(args []string) error {
	for i, arg := range args {
		description := "an argument"
		value := arg
		if flag, flagValue, hasValue := strings.Cut(arg, "="); hasValue && strings.HasPrefix(flag, "-") {
			description = "the value of " + flag
			value = flagValue
		} else if i > 0 && strings.HasPrefix(args[i-1], "-") && !strings.Contains(args[i-1], "=") {
			description = "the argument after " + args[i-1]
		}
		if strings.TrimSpace(value) == "" {
			return diag.Errorf(diag.InvalidUsage, "%s is empty", description).WithHint("pass a value, or omit it")
		}
	}
	return nil
}

// volumeFlags holds --keep-volumes and --delete-volumes.
type volumeFlags struct {
	keepVolumes   bool
	deleteVolumes bool
}

// addVolumeFlags adds the volume policy flags to command, and rejects their combination before it runs.
func addVolumeFlags(command *cobra.Command) *volumeFlags {
	flags := &volumeFlags{}
	command.Flags().BoolVar(&flags.keepVolumes, "keep-volumes", false,
		"keep the volumes; the next up reattaches them to their nodes")
	command.Flags().BoolVar(&flags.deleteVolumes, "delete-volumes", false, "delete the volumes and their data")
	command.PreRunE = func(*cobra.Command, []string) error {
		if flags.keepVolumes && flags.deleteVolumes {
			return diag.Errorf(diag.InvalidUsage, "--keep-volumes and --delete-volumes cannot be used together").
				WithHint("choose %s or %s", diag.SuggestKeepVolumes, diag.SuggestDeleteVolumes)
		}
		return nil
	}
	return flags
}

// policy returns the selected volume policy, or the zero value if neither flag is set.
func (f *volumeFlags) policy() (policy orchestrator.Fate) {
	if f.keepVolumes {
		policy = orchestrator.KeepVolumes
	} else if f.deleteVolumes {
		policy = orchestrator.DeleteVolumes
	}
	return policy
}

var errNodeNamesWithStale = diag.Errorf(diag.InvalidUsage, "node names and --stale cannot be used together").
	WithHint("pass either node names or --stale")
