package cli

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/cmd/flotilla/internal/ui"
)

func (a *app) newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  flotilla version",
		Args:    acceptArgs(0, 0),
		RunE:    func(*cobra.Command, []string) error { return a.runVersion() },
	}
}

func (a *app) runVersion() error {
	if a.jsonOutput {
		return ui.PrintJSON(a.stdout, map[string]string{"version": readVersion()})
	}
	a.stdout.Printf("flotilla %s (%s, %s/%s)\n", readVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return nil
}

// readVersion returns the module version in the build info: a tag, or the commit's time and hash.
func readVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
