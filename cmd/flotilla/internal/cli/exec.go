package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/cmd/flotilla/internal/ui"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/sanitize"
	"github.com/flotilla/flotilla/orchestrator"
)

func (a *app) newExecCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "exec [NODE|GROUP...] -- COMMAND",
		Short: "Run a command in parallel on the given nodes, or on all nodes",
		Long: `Prefixes each output line with the node's name. The exit code is 4 if the
command fails on any node.`,
		Example:           "  flotilla exec -- uptime\n  flotilla exec member --json -- 'df -h / | tail -n 1'",
		ValidArgsFunction: a.completeNodesAndGroups,
		RunE:              a.runExec,
	}
}

func (a *app) runExec(command *cobra.Command, args []string) error {
	targets, remoteCommand, err := splitRemoteCommand(command, args)
	if err != nil {
		return err
	}
	if remoteCommand == "" {
		return diag.Errorf(diag.InvalidUsage, "exec requires a command after --")
	}
	return a.withShells(command.Context(), targets, func(ctx context.Context, shells []*orchestrator.Shell) error {
		return a.execOnNodes(ctx, shells, remoteCommand)
	})
}

type execResult struct {
	Node     string `json:"node"`
	ExitCode int    `json:"exit_code"`
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
}

func (a *app) execOnNodes(ctx context.Context, shells []*orchestrator.Shell, remoteCommand string) error {
	results := make([]execResult, len(shells))
	var outputMutex sync.Mutex
	var wg sync.WaitGroup
	for i, shell := range shells {
		wg.Go(func() { results[i] = a.execOnNode(ctx, shell, remoteCommand, &outputMutex) })
	}
	wg.Wait()
	if errors.Is(context.Cause(ctx), ErrInterrupted) {
		return ErrInterrupted
	}
	for _, result := range results {
		if result.ExitCode == 0 {
			continue
		}
		a.exitCode = exitUnhealthy
		if !a.jsonOutput {
			a.stderr.Printf("%s: exit code %d\n", result.Node, result.ExitCode)
		}
	}
	if a.jsonOutput {
		return ui.PrintJSON(a.stdout, map[string][]execResult{"results": results})
	}
	return nil
}

// execOnNode captures the output of remoteCommand if --json is set, and otherwise streams it.
func (a *app) execOnNode(
	ctx context.Context, shell *orchestrator.Shell, remoteCommand string, outputMutex *sync.Mutex,
) execResult {
	var stdout, stderr strings.Builder
	streams := orchestrator.Streams{Stdout: &stdout, Stderr: &stderr}
	if !a.jsonOutput {
		stdoutWriter := newPrefixWriter(shell.Node, a.stdout, outputMutex)
		defer stdoutWriter.Close()
		stderrWriter := newPrefixWriter(shell.Node, a.stderr, outputMutex)
		defer stderrWriter.Close()
		streams = orchestrator.Streams{Stdout: stdoutWriter, Stderr: stderrWriter}
	}
	exitCode, err := shell.Run(ctx, remoteCommand, streams)
	if err != nil {
		fmt.Fprintln(streams.Stderr, err)
	}
	return execResult{Node: shell.Node, ExitCode: exitCode, Stdout: stdout.String(), Stderr: stderr.String()}
}

// newPrefixWriter returns a writer that prints each line after nodeName, with control characters escaped.
func newPrefixWriter(nodeName string, printer *ui.Printer, outputMutex *sync.Mutex) io.WriteCloser {
	return sanitize.NewLineWriter(func(line string) {
		outputMutex.Lock()
		defer outputMutex.Unlock()
		printer.Printf("%s: %s", nodeName, sanitize.EscapeControls(line))
	})
}
