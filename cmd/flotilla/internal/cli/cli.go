// Package cli implements the commands of flotilla, one in each file.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"mvdan.cc/sh/v3/syntax"

	"github.com/flotilla/flotilla/cmd/flotilla/internal/ui"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/clusterfile"
)

// The exit codes.
const (
	exitSuccess        = 0
	exitRejected       = 1 // nothing was changed
	exitChangesPending = 2
	exitPartialFailure = 3
	exitUnhealthy      = 4 // a node is not ready, or a remote command failed
	ExitInterrupted    = 130
)

// ErrInterrupted is the cause with which the context of [Run] must be cancelled on a signal.
var ErrInterrupted error = diag.Errorf(diag.Interrupted, "interrupted")

// An app holds the streams, the global flags and the result of one process.
type app struct {
	stdin          io.Reader
	stdout, stderr *ui.Printer
	isInteractive  bool

	clusterFilePath string
	inputs          []clusterfile.Input
	doctlContext    string
	timeout         time.Duration
	autoApprove     bool
	jsonOutput      bool
	verbose         bool
	simulate        bool
	showSensitive   bool

	allowPlaceholderKey bool // the command creates nothing and prints nothing derived from the cluster key

	parseFile func() (*clusterfile.File, error) // caches the result of readFile

	document         *ui.Document // printed by --json, even on failure
	exitCode         int
	printAfterErrors func()
}

// Run executes the command line args and returns its exit code.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{
		stdin:            stdin,
		stdout:           ui.NewPrinter(stdout),
		stderr:           ui.NewPrinter(stderr),
		isInteractive:    ui.IsTerminal(stdin) && ui.IsTerminal(stderr),
		document:         ui.NewDocument(),
		exitCode:         exitSuccess,
		printAfterErrors: func() {},
	}
	a.parseFile = sync.OnceValues(a.readFile)
	root := a.newRootCommand()
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error { return explainFlagError(command, args, err) })
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	isParsed := false
	root.PersistentPreRunE = func(command *cobra.Command, _ []string) error {
		isParsed = true
		if command.Name() == cobra.ShellCompRequestCmd {
			return nil // the argument to complete may be empty
		}
		a.stdout.SetScope(a.buildScope())
		a.stderr.SetScope(a.buildScope())
		if dashIndex := slices.Index(args, "--"); dashIndex >= 0 && command.GroupID == sshGroupID {
			args = args[:dashIndex] // the remaining arguments are the remote command
		}
		return cmp.Or(rejectEmptyArgs(args), rejectSingleDashFlags(command, args), a.checkTimeout())
	}
	command, err := root.ExecuteContextC(ctx)
	if err != nil && !isParsed {
		err = diag.Errorf(diag.InvalidUsage, "%w", err) // cobra's errors have no code
	}

	// An invalid flag before --json prevents it from being parsed.
	isJSONRequested := a.jsonOutput || slices.Contains(args, "--json")
	isMutating := command.Flags().Lookup("out") != nil
	hasResultDocument := isMutating || command.Name() == "status" || err != nil
	if isJSONRequested && hasResultDocument {
		a.document.AddErrors(err)
		err = errors.Join(err, ui.PrintJSON(a.stdout, a.document))
	} else {
		err = errors.Join(err, a.stdout.Err())
	}
	if err == nil {
		return a.exitCode
	}
	a.stderr.PrintErrors(err)
	a.printAfterErrors()
	switch {
	case errors.Is(context.Cause(ctx), ErrInterrupted):
		return ExitInterrupted
	case a.exitCode == exitPartialFailure:
		return exitPartialFailure
	}
	return exitRejected
}

// reportWarnings prints warnings and adds them to the JSON document.
func (a *app) reportWarnings(warnings []error) {
	a.stderr.PrintWarnings(warnings)
	a.document.AddWarnings(warnings)
}

// buildScope returns the flags that a suggested command needs to address the same cluster and account.
func (a *app) buildScope() ui.Scope {
	scope := ui.Scope{HasVariables: len(a.inputs) > 0}
	if a.clusterFilePath != "." {
		scope.FileFlag = " -f " + quoteShellWord(a.clusterFilePath)
	}
	if a.simulate {
		scope.AccountFlag = " --simulate"
	} else if a.doctlContext != "" {
		scope.AccountFlag = " --context " + quoteShellWord(a.doctlContext)
	}
	return scope
}

func quoteShellWord(word string) string {
	quoted, err := syntax.Quote(word, syntax.LangBash)
	if err != nil {
		return fmt.Sprintf("%q", word)
	}
	return quoted
}
