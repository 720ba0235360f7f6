package cli

import (
	"context"
	"net/netip"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/flotilla/flotilla/orchestrator"
)

func (a *app) newListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List all clusters with their age and cost, and all unassigned IPs",
		Example: "  flotilla list",
		Args:    acceptArgs(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			return a.withSession(func(s *session) error { return a.runList(command.Context(), s) })
		},
	}
}

func (a *app) runList(ctx context.Context, s *session) error {
	ctx, cancel := s.withTimeout(ctx, defaultTimeout)
	defer cancel()
	var clusters []orchestrator.Summary
	var unassignedIPs []netip.Addr
	var requests errgroup.Group
	requests.Go(func() (err error) {
		clusters, err = s.List(ctx)
		return err
	})
	requests.Go(func() (err error) {
		unassignedIPs, err = s.IdleIPs(ctx)
		return err
	})
	if err := requests.Wait(); err != nil {
		return err
	}
	if a.jsonOutput {
		return a.stdout.PrintClustersJSON(clusters, unassignedIPs)
	}
	a.stdout.PrintClusters(clusters, unassignedIPs, time.Now())
	return nil
}
