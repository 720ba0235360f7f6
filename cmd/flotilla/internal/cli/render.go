package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/cmd/flotilla/internal/ui"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator"
)

type renderOptions struct {
	previewOptions
	printEncoded bool
}

func (a *app) newRenderCommand() *cobra.Command {
	var options renderOptions
	command := &cobra.Command{
		Use:               "render [NODE]",
		Short:             "Print the user_data and files of NODE, or of all nodes",
		Example:           "  flotilla render etcd-member-0\n  flotilla render etcd-member-0 --wire --live",
		Args:              acceptArgs(0, 1),
		ValidArgsFunction: completeOnce(a.completeNodes),
		RunE: func(command *cobra.Command, nodeNames []string) error {
			// A value derived from a placeholder key must never be printed unredacted.
			a.allowPlaceholderKey = !a.showSensitive
			file, preview, err := a.loadPreview(command.Context(), options.previewOptions)
			if err != nil {
				return err
			}
			return file.Locate(a.runRender(preview, nodeNames, options))
		},
	}
	options.addFlags(command)
	command.Flags().BoolVar(&options.printEncoded, "wire", false,
		"print the encoded user_data that is sent to the API, including the boot step")
	return command
}

func (a *app) runRender(preview *orchestrator.Preview, nodeNames []string, options renderOptions) error {
	if len(nodeNames) == 0 {
		for _, node := range preview.Cluster.Nodes {
			nodeNames = append(nodeNames, node.Name)
		}
	}
	userDataByNode := map[string]string{}
	for i, name := range nodeNames {
		userData, err := renderUserData(preview, name, options)
		switch {
		case err != nil:
			return err
		case a.jsonOutput:
			userDataByNode[name] = userData
		case len(nodeNames) > 1:
			a.stdout.Printf("==> %s <==\n%s\n\n", name, strings.TrimSuffix(userData, "\n"))
		default:
			a.stdout.Printf("%s", userData)
		}
		if i == len(nodeNames)-1 && hasPlaceholderAddress(preview.Cluster, userData) {
			a.stderr.PrintNotes(placeholderNote)
		}
	}
	if a.jsonOutput {
		return ui.PrintJSON(a.stdout, userDataByNode)
	}
	return nil
}

func renderUserData(preview *orchestrator.Preview, nodeName string, options renderOptions) (string, error) {
	self, err := preview.Self(nodeName)
	if err != nil {
		return "", err
	}
	userData, err := preview.UserData(self)
	if err != nil {
		return "", err
	}
	userData = userData.Redact()
	if options.printEncoded {
		return preview.Encode(self, userData)
	}
	files, err := preview.Files(self)
	if err != nil {
		return "", err
	}
	userData = userData.Tidy()
	if len(userData) == 1 && files.IsEmpty() {
		return userData[0].Content, nil
	}
	var text strings.Builder
	addSection := func(content string, titleWords ...string) {
		if content != "" || titleWords[0] == "file" {
			title := strings.Join(lists.Without(titleWords, ""), " ")
			fmt.Fprintf(&text, "--- %s ---\n%s\n", title, strings.TrimSuffix(content, "\n"))
		}
	}
	for i, part := range userData {
		addSection(part.Content, "part", strconv.Itoa(i+1), part.ContentType, part.Filename)
	}
	addSection(files.FormatHosts(), "hosts")
	for _, file := range files.Files {
		addSection(file.Content, "file", file.Path, file.EffectiveMode(), file.Owner)
	}
	addSection(files.OnChange.Content, "on_change")
	return text.String(), nil
}

// hasPlaceholderAddress reports whether userData may contain a placeholder address of cluster.
func hasPlaceholderAddress(cluster *orchestrator.Cluster, userData string) bool {
	if !strings.Contains(userData, "192.0.2.") && !strings.Contains(userData, "240.0.") {
		return false
	}
	for _, droplets := range cluster.Droplets {
		if slices.ContainsFunc(droplets, func(droplet orchestrator.Droplet) bool { return droplet.Placeholder }) {
			return true
		}
	}
	return slices.ContainsFunc(cluster.Nodes, func(node orchestrator.Node) bool { return node.Placeholder })
}
