package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/cmd/flotilla/internal/ui"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/orchestrator/clusterfile"
)

func (a *app) newOutputCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "output [NAME]",
		Short:             "Print all outputs of the cluster file, or the raw value of NAME",
		Example:           "  flotilla output\n  etcdctl --endpoints \"$(flotilla output endpoints)\" member list",
		Args:              acceptArgs(0, 1),
		ValidArgsFunction: completeOnce(a.completeOutputs),
		RunE: func(command *cobra.Command, args []string) error {
			return a.runOutput(command.Context(), args)
		},
	}
}

func (a *app) runOutput(ctx context.Context, args []string) error {
	file, spec, err := a.loadSpec()
	if err != nil {
		return err
	}
	report, err := a.fetchAddresses(ctx, spec, orchestrator.Status{})
	if err != nil {
		return err
	}
	if report.WrongKey {
		return errKeyMismatch
	}
	if len(args) == 1 {
		return a.printOutput(file.Outputs(report.Cluster), args[0])
	}

	errorsByName := a.setOutputs(file, report.Cluster)
	for _, err := range lists.SortedValues(errorsByName) {
		if !errors.Is(err, errAddressMissing) && !errors.Is(err, orchestrator.ErrInputMissing) {
			return err
		}
		a.stderr.PrintNotes(diag.Split(err)[0].Error())
	}
	if a.jsonOutput {
		return ui.PrintJSON(a.stdout, a.document.Outputs)
	}
	a.printOutputs()
	return nil
}

// setOutputs stores each known output in the JSON document, and returns the error of every other output.
func (a *app) setOutputs(file *clusterfile.File, cluster *orchestrator.Cluster) (errorsByName map[string]error) {
	errorsByName = map[string]error{}
	clear(a.document.Outputs)
	for _, output := range file.Outputs(cluster) {
		err := checkOutput(output)
		if err == nil {
			a.document.Outputs[output.Name], err = a.encodeValue(output.Value)
		}
		if err != nil {
			errorsByName[output.Name] = err
			delete(a.document.Outputs, output.Name)
		}
	}
	return errorsByName
}

// checkOutput returns an error if output failed to evaluate or its value is not fully known.
func checkOutput(output clusterfile.Output) error {
	if output.Err == nil && !output.Value.IsWhollyKnown() {
		return fmt.Errorf("output %s %w", output.Name, errAddressMissing)
	}
	return output.Err
}

// printOutput prints the output called name. It never prints a redacted value.
func (a *app) printOutput(outputs []clusterfile.Output, name string) error {
	names := lists.Map(outputs, func(output clusterfile.Output) string { return output.Name })
	index := slices.Index(names, name)
	if index < 0 {
		return diag.Errorf(diag.InvalidUsage, "unknown output %q", name).WithClosestMatch(name, names)
	}
	if err := checkOutput(outputs[index]); err != nil {
		return err
	}
	return a.printValue(outputs[index].Value)
}

func (a *app) printOutputs() {
	for _, name := range lists.SortedKeys(a.document.Outputs) {
		a.stdout.Printf("%s = %s\n", name, formatValue(a.document.Outputs[name]))
	}
}
