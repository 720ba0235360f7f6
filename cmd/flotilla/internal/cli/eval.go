package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/orchestrator/clusterfile"
)

type evalOptions struct {
	previewOptions
	nodeName string
}

func (a *app) newEvalCommand() *cobra.Command {
	var options evalOptions
	command := &cobra.Command{
		Use:        "eval EXPR",
		SuggestFor: []string{"console"},
		Short:      "Evaluate an expression",
		Long:       "Prints a string unquoted, and other types as JSON.",
		Example: `  flotilla eval 'join(",", nodes[*].ip)'
  flotilla eval --node etcd-member-0 'peers[*].name'`,
		Args: acceptArgs(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			file, preview, err := a.loadPreview(command.Context(), options.previewOptions)
			if err != nil {
				return err
			}
			return file.Locate(a.runEval(file, preview, args[0], options))
		},
	}
	options.addFlags(command)
	command.Flags().StringVar(&options.nodeName, "node", "", "evaluate self and peers for this `node`")
	cobra.CheckErr(command.RegisterFlagCompletionFunc("node", a.completeNodes))
	return command
}

func (a *app) runEval(
	file *clusterfile.File, preview *orchestrator.Preview, expression string, options evalOptions,
) error {
	var self *orchestrator.Self
	if options.nodeName != "" {
		node, err := preview.Self(options.nodeName)
		if err != nil {
			return err
		}
		self = &node
	}
	value, err := file.Eval(expression, preview.Cluster, self)
	if err != nil {
		return err
	}
	if file.DependsOnPlaceholder(expression, preview.Cluster, self) {
		if options.readAccount {
			return fmt.Errorf("the value %w", errAddressMissing)
		}
		a.reportWarnings([]error{
			diag.Errorf(diag.AddressMissing, "the value depends on a placeholder address").WithHint(placeholderNote),
		})
	}
	return a.printValue(value)
}
