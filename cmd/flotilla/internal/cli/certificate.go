package cli

import (
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator"
)

func (a *app) newCertificateCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "certificate NAME",
		Short: "Write a client certificate signed by the cluster's CA",
		Long: `Writes ca.pem, NAME.pem and NAME-key.pem to the working directory. It never
overwrites a file. If an API token is available, it first verifies the cluster
key.`,
		Example: "  flotilla certificate admin",
		Args:    acceptArgs(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			return a.runCertificate(command.Context(), args[0])
		},
	}
}

func (a *app) runCertificate(ctx context.Context, clientName string) error {
	_, spec, err := a.loadSpec()
	if err != nil {
		return err
	}
	if strings.EqualFold(clientName, "ca") {
		return diag.Errorf(diag.InvalidUsage, "name %q is reserved for the CA certificate, ca.pem", clientName).
			WithHint("choose another name")
	}
	client, err := orchestrator.ClientCertificate(spec, clientName)
	if err != nil {
		return err
	}
	if err := a.verifyKey(ctx, spec); err != nil {
		return err
	}
	files := []outputFile{
		{name: "ca.pem", content: client.CA, mode: 0o666},
		{name: clientName + ".pem", content: client.Certificate, mode: 0o666},
		{name: clientName + "-key.pem", content: client.Key, mode: 0o600},
	}
	if existingCA, _ := os.ReadFile("ca.pem"); string(existingCA) == client.CA { // written for an earlier client
		files = files[1:]
	}
	fileNames, err := createFiles(files)
	if err != nil {
		return err
	}
	a.stdout.Printf("Wrote %s.\n", fileNames)
	return nil
}
