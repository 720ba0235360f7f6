package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator"
)

// withShells calls run with a shell for each node in targets, which are node or group names.
// The context of run has a deadline only if --timeout is set.
func (a *app) withShells(
	ctx context.Context, targets []string, run func(context.Context, []*orchestrator.Shell) error,
) error {
	_, spec, err := a.loadSpec()
	if err != nil {
		return err
	}
	return a.withSession(func(s *session) error {
		timeoutCtx, cancel := s.withTimeout(ctx, defaultTimeout)
		defer cancel()
		shells, err := s.Shells(timeoutCtx, spec, targets...)
		if err != nil {
			return err
		}
		if a.timeout != 0 {
			return run(timeoutCtx, shells)
		}
		return run(ctx, shells)
	})
}

// withShell is [app.withShells] for a target that must resolve to a single node.
func (a *app) withShell(
	ctx context.Context, target string, run func(context.Context, *orchestrator.Shell) error,
) error {
	if a.jsonOutput {
		return diag.Errorf(diag.InvalidUsage, "--json is not supported, because the node's output is passed through").
			WithHint("`flotilla exec --json` wraps a command's output in JSON")
	}
	return a.withShells(ctx, []string{target}, func(ctx context.Context, shells []*orchestrator.Shell) error {
		if len(shells) != 1 {
			return diag.Errorf(diag.InvalidUsage, "group %s has %d nodes", target, len(shells)).
				WithHint("specify a single node, or use `flotilla exec`")
		}
		return run(ctx, shells[0])
	})
}

// splitRemoteCommand returns the arguments before "--", and the arguments after it joined into a command line.
func splitRemoteCommand(command *cobra.Command, args []string) (targets []string, remoteCommand string, err error) {
	dashIndex := command.ArgsLenAtDash()
	if dashIndex < 0 {
		return args, "", nil
	}
	remoteCommand = strings.Join(args[dashIndex:], " ")
	if strings.TrimSpace(remoteCommand) == "" {
		return nil, "", diag.Errorf(diag.InvalidUsage, "the command after -- is empty")
	}
	return args[:dashIndex], remoteCommand, nil
}
