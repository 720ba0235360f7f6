package cli

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/flotilla/flotilla/cmd/flotilla/internal/ui"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/orchestrator/clusterfile"
)

// An invocation holds a command's goal and flags through planning, confirmation and apply.
type invocation struct {
	commandLine string // the command with its arguments and local flags, for the resume hint
	goal        orchestrator.Goal
	savedPlan   *orchestrator.SavedPlan // set by apply, and has goal
	spec        orchestrator.Spec
	file        *clusterfile.File // nil for down, and for a cluster selected by name

	checkWholeFile   bool // every variable must be set, and every output must evaluate
	dryRun           bool
	outPath          string // saves the plan there, which implies dryRun
	showsDiff        bool
	detailedExitCode bool
	isPlanPrinted    bool
	isNewCluster     bool // the cluster had no droplet at planning time
}

// newInvocation returns the invocation of a mutating command, and adds its flags to command.
func newInvocation(command *cobra.Command) *invocation {
	inv := newPlanInvocation(command)
	command.Flags().BoolVar(&inv.dryRun, "dry-run", false, "print the plan without applying it")
	return inv
}

// newPlanInvocation is [newInvocation] without --dry-run.
func newPlanInvocation(command *cobra.Command) *invocation {
	inv := &invocation{}
	command.Flags().StringVar(&inv.outPath, "out", "", "save the plan to this `file` for apply, and change nothing")
	command.Flags().BoolVar(&inv.showsDiff, "diff", false,
		"show how each node's user_data and files differ, over SSH")
	return inv
}

func (inv *invocation) isDryRun() bool { return inv.dryRun || inv.outPath != "" }

// getCommandName returns the words that follow "flotilla" in command, such as "snapshot create".
func getCommandName(command *cobra.Command) string {
	return strings.TrimPrefix(command.CommandPath(), command.Root().Name()+" ")
}

// formatCommandLine returns the name of command, followed by args and the local boolean flags that are true.
func formatCommandLine(command *cobra.Command, args []string) string {
	words := append([]string{getCommandName(command)}, lists.Map(args, quoteShellWord)...)
	command.LocalNonPersistentFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Value.String() == "true" {
			words = append(words, "--"+flag.Name)
		}
	})
	return strings.Join(words, " ")
}

// loadAndRunGoal loads the cluster file into inv, and calls [app.runGoal].
func (a *app) loadAndRunGoal(command *cobra.Command, args []string, inv *invocation) error {
	var err error
	inv.file, inv.spec, err = a.loadSpec()
	if err != nil {
		return err
	}
	return a.runGoal(command, args, inv)
}

// runGoal connects to the account, and plans and applies inv.goal.
func (a *app) runGoal(command *cobra.Command, args []string, inv *invocation) error {
	inv.commandLine = formatCommandLine(command, args)
	a.document.Cluster = &inv.spec.Name
	if err := checkOutPath(inv.outPath); err != nil {
		return err
	}
	return a.withSession(func(s *session) error { return a.planAndApply(command.Context(), s, inv) })
}

func (a *app) planAndApply(ctx context.Context, s *session, inv *invocation) error {
	plan, err := a.createPlan(ctx, s, inv)
	if plan == nil {
		return err
	}
	view, diffErr := a.newPlanView(ctx, s, inv, plan)
	err = cmp.Or(err, diffErr)
	if inv.isDryRun() {
		return a.finishDryRun(inv, view, err)
	}
	if err != nil {
		return err
	}

	if len(plan.Changes) == 0 {
		a.stderr.PrintDiffs(view.Diffs)
		a.stderr.Printf("Nothing to change.\n")
		return a.applyPlan(ctx, s, inv, plan)
	}
	a.stderr.PrintPlan(view)
	a.stderr.Printf("\n")
	inv.isPlanPrinted = true
	inv.isNewCluster = plan.Bill.Droplets == 0
	plan.Binding = !a.autoApprove // strict approval applies only to a plan that is confirmed interactively
	if !a.autoApprove {
		if err := a.confirmPlan(ctx, inv, plan); err != nil {
			return err
		}
	}
	return a.applyPlan(ctx, s, inv, plan)
}

// newPlanView reads the diffs, if those are requested.
func (a *app) newPlanView(
	ctx context.Context, s *session, inv *invocation, plan *orchestrator.Plan,
) (ui.PlanView, error) {
	view := ui.PlanView{Plan: plan, ShowsNodes: inv.isDryRun(), SuggestsDiff: !inv.showsDiff}
	switch inv.goal.(type) {
	case orchestrator.Up, orchestrator.Reserve, orchestrator.Import:
		view.ShowsRules = true
	}
	if !inv.showsDiff {
		return view, nil
	}
	ctx, cancel := s.withTimeout(ctx, defaultTimeout)
	defer cancel()
	diffs, warnings, err := s.Diff(ctx, inv.spec, orchestrator.DiffOptions{ShowSensitive: a.showSensitive})
	a.reportWarnings(warnings)
	a.document.SetDiffs(diffs)
	view.Diffs = diffs
	return view, err
}

// finishDryRun prints the plan and, unless planErr rejects it, saves it if that is requested.
func (a *app) finishDryRun(inv *invocation, view ui.PlanView, planErr error) error {
	matchesFile := len(view.Changes) == 0 && view.MatchesSpec()
	if inv.detailedExitCode && !matchesFile {
		a.exitCode = exitChangesPending
	}
	hasResult := planErr == nil || len(view.Changes) > 0 // an empty plan that is rejected would read as no changes
	if !a.jsonOutput && hasResult {
		view.Report = inv.prepareForDisplay(view.Report)
		a.stdout.PrintPlan(view)
		if up, isUp := inv.goal.(orchestrator.Up); isUp && !up.Rollout {
			a.stdout.PrintStaleNotes(view.Report)
		}
	}
	if planErr != nil || inv.outPath == "" {
		return planErr
	}
	return a.savePlan(view.Plan, inv.outPath)
}

// createPlan returns a non-nil plan whenever the account could be read, even if the plan is rejected.
func (a *app) createPlan(ctx context.Context, s *session, inv *invocation) (*orchestrator.Plan, error) {
	goal := inv.goal
	if inv.savedPlan != nil {
		goal = inv.savedPlan
	}
	snapshot, err := s.observeAccount(ctx, inv.spec, goal)
	if err != nil {
		return nil, err
	}
	plan, err := orchestrator.NewPlan(inv.spec, goal, snapshot)
	a.document.SetPlan(plan)
	a.reportWarnings(plan.Warnings)
	if inv.file == nil || diag.HasCode(err, diag.PlanInputsChanged) {
		return plan, err
	}
	if a.simulate {
		notes := a.explainSimulationError(err)
		a.printAfterErrors = func() { a.stderr.PrintNotes(notes...) }
	}
	if inv.checkWholeFile {
		err = appendUnreportedErrors(err, inv.file.Check(plan.Cluster))
	}
	a.setOutputs(inv.file, plan.Cluster)
	return plan, inv.file.Locate(err)
}

// computeApplyTimeout allows defaultTimeout for each sequential node update, plus time for the plan's API requests.
func computeApplyTimeout(plan *orchestrator.Plan) time.Duration {
	const changesPerMinute = 50
	updateCount := 0
	createsDroplets := false
	for _, change := range plan.Changes {
		if change.Op == "replace" || change.Op == "resize" || change.Op == "leave" {
			updateCount++
		}
		createsDroplets = createsDroplets || change.Op == "create"
	}
	if createsDroplets {
		updateCount++
	}
	updateTimeout := time.Duration(max(updateCount, 1)) * defaultTimeout
	requestTimeout := time.Duration(len(plan.Changes)/changesPerMinute) * time.Minute
	return updateTimeout + requestTimeout + plan.ExtraTimeout
}

func (a *app) applyPlan(ctx context.Context, s *session, inv *invocation, plan *orchestrator.Plan) error {
	timeoutCtx, cancel := s.withTimeout(ctx, computeApplyTimeout(plan))
	defer cancel()
	if a.verbose {
		s.setProgress(a.stderr.NewLineProgress())
	} else {
		s.setProgress(a.stderr.NewProgress())
	}
	stopInterruptNotice := context.AfterFunc(ctx, func() {
		s.handleEvent(orchestrator.Event{
			Detail: "interrupted: waiting for in-flight requests; interrupt again to exit immediately",
		})
	})
	plan.Interrupt = ctx.Done()
	result, err := s.Apply(timeoutCtx, plan)
	stopInterruptNotice()
	s.setProgress(a.stderr.NewLineProgress())

	result.Notes = append(result.Notes, saveBootLogs(result.BootLogs)...)
	a.document.SetReport(result.Report)
	if inv.file != nil {
		a.setOutputs(inv.file, result.Cluster)
	}
	if err != nil {
		if result.Begun {
			a.exitCode = exitPartialFailure
			a.printAfterErrors = func() { a.printPartialFailure(inv, result) }
		}
		return err
	}
	if !a.jsonOutput {
		if result.Changed {
			a.stderr.Printf("\n")
		}
		a.printResult(inv, result.Report)
		a.printLoginHint(s, inv, result.Report)
	}
	return nil
}
