package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/simulator"
	"github.com/flotilla/flotilla/orchestrator"
)

// defaultSimulatorConfig runs at ten times real time, with quotas that fit any cluster.
var defaultSimulatorConfig = simulator.Config{Speed: 10, DropletLimit: 2000, IPLimit: 2000}

const saveInterval = 250 * time.Millisecond

// openSimulatedAccount connects config to the --simulate account in the cache directory.
// The account is locked until closeAccount saves and unlocks it.
func (a *app) openSimulatedAccount(config *orchestrator.Config) (closeAccount func() error, err error) {
	path, err := a.selectSimulatedAccount()
	if err != nil {
		return nil, diag.Errorf(diag.InvalidConfig, "no cache directory for the simulated account: %w", err)
	}
	lock := flock.New(path + ".lock")
	isLocked, err := lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !isLocked {
		return nil, diag.Errorf(diag.LockHeld, "another command is using the simulated account").
			WithHint("wait until it exits; to run commands concurrently, use `flotilla simulator`")
	}

	api := simulator.New(defaultSimulatorConfig)
	data, err := os.ReadFile(path)
	if err == nil {
		api.Edit(func(account *simulator.Account) { err = json.Unmarshal(data, account) })
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, errors.Join(lock.Unlock(),
			diag.Errorf(diag.InvalidConfig, "cannot read the simulated account: %w", err).
				WithHint("delete %s to reset the account", path))
	}
	a.stderr.PrintNotes("this is a simulation: nothing is sent to DigitalOcean, and no address is real")
	config.Token = "simulated"
	config.APIURL = "http://localhost"
	config.Transport = api
	config.PublicKeys = []string{simulator.PublicKey}
	config.Pace = func() float64 { return defaultSimulatorConfig.Speed }
	config.Prober = func(context.Context, orchestrator.Attempt) error {
		return fmt.Errorf("%w: this is a simulation", orchestrator.ErrNotProbed)
	}

	ctx, cancel := context.WithCancel(context.Background())
	var saver errgroup.Group
	saver.Go(func() error { return saveAccountPeriodically(ctx, api, path) })
	return func() error {
		cancel()
		return errors.Join(saver.Wait(), lock.Unlock())
	}, nil
}

// saveAccountPeriodically saves the account every saveInterval, so that a killed run can be resumed,
// and a final time when ctx is cancelled.
func saveAccountPeriodically(ctx context.Context, api *simulator.Simulator, path string) error {
	for {
		select {
		case <-ctx.Done():
			return saveAccount(api, path)
		case <-time.After(saveInterval):
			if err := saveAccount(api, path); err != nil {
				return err
			}
		}
	}
}

func saveAccount(api *simulator.Simulator, path string) error {
	account := api.Account()
	account.Actions = nil
	for _, droplet := range account.Droplets {
		droplet.UserData = "" // may contain secrets
	}
	data, _ := json.Marshal(account) // every field is serializable
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// explainSimulationError returns a note if planErr may be caused by the account being simulated.
func (a *app) explainSimulationError(planErr error) []string {
	if _, isGroupError := errors.AsType[*orchestrator.GroupError](planErr); isGroupError {
		return []string{
			"the simulated account has only common sizes and images, and none of your own keys, VPCs or projects",
		}
	}
	if errors.Is(planErr, orchestrator.ErrNamesake) {
		path, _ := a.selectSimulatedAccount() // already succeeded in openSimulatedAccount
		return []string{
			"that cluster was created by an earlier simulation; to reset the simulated account, delete " + path,
		}
	}
	return nil
}
