package cli

import (
	"context"
	"errors"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator"
)

var errKeyMismatch = diag.Errorf(diag.KeyMismatch,
	"the key does not match the cluster's key, so derived values would be incorrect").
	WithHint("get the original key from the cluster's creator")

// verifyKey returns errKeyMismatch if spec.Key is not the cluster's key. Without an API token it accepts any key.
func (a *app) verifyKey(ctx context.Context, spec orchestrator.Spec) error {
	report, err := a.fetchAddresses(ctx, spec, orchestrator.Status{})
	switch {
	case errors.Is(err, errNoToken):
		return nil
	case err == nil && report.WrongKey:
		return errKeyMismatch
	}
	return err
}
