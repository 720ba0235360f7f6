package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/orchestrator/clusterfile"
)

const placeholderNote = "addresses in 192.0.2.0/24 and 240.0.0.0/4 are placeholders; " +
	"--live shows the addresses that exist, for example after `flotilla reserve`"

// previewOptions holds the flags that validate, render and eval share.
type previewOptions struct {
	readAccount bool
}

func (o *previewOptions) addFlags(command *cobra.Command) {
	command.Flags().BoolVar(&o.readAccount, "live", false, "read the account, and use the addresses that exist")
}

// loadPreview loads the cluster file and resolves its addresses, which are placeholders unless --live is set.
func (a *app) loadPreview(
	ctx context.Context, options previewOptions,
) (*clusterfile.File, *orchestrator.Preview, error) {
	file, spec, err := a.loadSpec()
	if err != nil {
		return nil, nil, err
	}
	var snapshot *orchestrator.Snapshot
	if options.readAccount {
		err := a.withSession(func(s *session) (err error) {
			snapshot, err = s.observeAccount(ctx, spec, orchestrator.Up{})
			return err
		})
		if err != nil {
			return nil, nil, err
		}
	}
	preview, err := orchestrator.NewPreview(spec, snapshot)
	if err != nil {
		return nil, nil, err
	}
	if !a.allowPlaceholderKey && preview.WrongKey {
		return nil, nil, errKeyMismatch
	}
	if a.showSensitive && !options.readAccount && !a.allowPlaceholderKey && spec.Key != "" {
		if err := a.verifyKey(ctx, spec); err != nil {
			return nil, nil, err
		}
	}
	preview.ShowSensitive = a.showSensitive
	return file, preview, nil
}
