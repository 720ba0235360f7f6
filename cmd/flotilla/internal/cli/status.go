package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator"
)

type statusOptions struct {
	checkReadiness bool
}

func (a *app) newStatusCommand() *cobra.Command {
	var options statusOptions
	command := &cobra.Command{
		Use:   "status [CLUSTER]",
		Short: "Show each node's state, and whether it is stale",
		Long: `Reads the account and runs each node's readiness probe once. With CLUSTER, no
cluster file is read, so no probe runs and staleness is not evaluated.`,
		Example:           "  flotilla status\n  flotilla status --check --json\n  flotilla status etcd",
		Args:              acceptArgs(0, 1),
		ValidArgsFunction: completeOnce(a.completeClusters),
		RunE: func(command *cobra.Command, args []string) error {
			return a.runStatus(command.Context(), args, options)
		},
	}
	command.Flags().BoolVar(&options.checkReadiness, "check", false,
		"exit with code 4 if a node is missing or not ready")
	return command
}

func (a *app) runStatus(ctx context.Context, args []string, options statusOptions) error {
	inv, err := a.newStatusInvocation(args)
	if err != nil {
		return err
	}
	report, err := a.fetchReport(ctx, inv.spec, inv.goal)
	if err != nil {
		return err
	}
	a.document.SetReport(report)
	if inv.file != nil {
		a.setOutputs(inv.file, report.Cluster)
	}
	if !a.jsonOutput {
		a.printResult(inv, report)
	}

	var unreadyNames []string
	for _, node := range report.Nodes {
		if node.Unready {
			unreadyNames = append(unreadyNames, node.Name)
		}
	}
	if options.checkReadiness && len(unreadyNames) > 0 {
		a.exitCode = exitUnhealthy
		a.stderr.PrintNotes("missing or not ready: " + lists.JoinTruncated(unreadyNames))
	}
	return nil
}

// newStatusInvocation selects the cluster named by args[0] or, if args is empty, by the cluster file.
func (a *app) newStatusInvocation(args []string) (*invocation, error) {
	if len(args) > 0 {
		spec := orchestrator.Spec{Name: strings.ToLower(args[0])}
		return &invocation{goal: orchestrator.Status{ByName: true}, spec: spec}, nil
	}
	file, spec, err := a.loadSpec()
	return &invocation{goal: orchestrator.Status{}, spec: spec, file: file}, err
}

// fetchReport runs a read-only goal and returns its report.
func (a *app) fetchReport(
	ctx context.Context, spec orchestrator.Spec, goal orchestrator.Goal,
) (report orchestrator.Report, err error) {
	err = a.withSession(func(s *session) error {
		ctx, cancel := s.withTimeout(ctx, defaultTimeout)
		defer cancel()
		result, err := s.Run(ctx, spec, goal)
		if err == nil {
			report = result.Report
		}
		return err
	})
	return report, err
}

// fetchAddresses is [app.fetchReport] without rendering user_data or running probes.
func (a *app) fetchAddresses(
	ctx context.Context, spec orchestrator.Spec, goal orchestrator.Goal,
) (orchestrator.Report, error) {
	spec.Groups = slices.Clone(spec.Groups)
	for i := range spec.Groups {
		spec.Groups[i].UserData = nil
		spec.Groups[i].Ready = nil
	}
	return a.fetchReport(ctx, spec, goal)
}
