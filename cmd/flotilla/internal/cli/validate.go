package cli

import (
	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/cmd/flotilla/internal/ui"
	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/orchestrator/clusterfile"
)

func (a *app) newValidateCommand() *cobra.Command {
	var options previewOptions
	command := &cobra.Command{
		Use:   "validate",
		Short: "Check the cluster file and each node's user_data, without a token",
		Long: `Finds errors that would make a boot fail. With --live it also checks regions,
sizes, images, SSH keys and VPCs.`,
		Example: "  flotilla validate\n  flotilla validate -f examples/etcd",
		Args:    acceptArgs(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			a.allowPlaceholderKey = true
			file, preview, err := a.loadPreview(command.Context(), options)
			if err != nil {
				return err
			}
			return file.Locate(a.runValidate(file, preview))
		},
	}
	options.addFlags(command)
	return command
}

func (a *app) runValidate(file *clusterfile.File, preview *orchestrator.Preview) error {
	err := appendUnreportedErrors(preview.Check(), file.Check(preview.Cluster))
	a.reportWarnings(preview.Warnings)
	if err != nil {
		return err
	}
	if a.jsonOutput {
		return ui.PrintJSON(a.stdout, a.document)
	}
	a.stdout.Printf("Cluster %s is valid.\n", preview.Cluster.Name)
	return nil
}
