package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/creack/pty"
	"github.com/rogpeppe/go-internal/testscript"
)

func newFlotillaCommand(ts *testscript.TestScript, f *fixture, args []string) *exec.Cmd {
	command := exec.CommandContext(context.Background(), "flotilla", args...)
	command.Dir = ts.MkAbs(".")
	command.Env = append(slices.Clone(f.env), "TERM=dumb")
	return command
}

// runInTerminal takes INPUT ARGS..., runs flotilla on a pseudo-terminal, and sends it the line INPUT.
// It prints the terminal output and the exit code.
func runInTerminal(ts *testscript.TestScript, f *fixture, args []string) {
	command := newFlotillaCommand(ts, f, args[1:])
	terminal, err := pty.StartWithSize(command, &pty.Winsize{Rows: 24, Cols: 80})
	ts.Check(err)
	defer terminal.Close()
	fmt.Fprintln(terminal, args[0])
	output, _ := io.ReadAll(terminal) // the read fails when the command exits
	exitCode := extractExitCode(command.Wait())
	fmt.Fprintf(ts.Stdout(), "%s\nexit %d\n", strings.ReplaceAll(string(output), "\r", ""), exitCode)
}

var (
	cursorUpPattern = regexp.MustCompile(`\x1b\[\d*A`)
	escapePattern   = regexp.MustCompile(`\x1b\[\d*[A-Za-z]|\r`)
)

// printLastFrame takes ARGS..., runs flotilla on an ANSI terminal, and prints its output since the last redraw.
func printLastFrame(ts *testscript.TestScript, f *fixture, args []string) {
	command := newFlotillaCommand(ts, f, args)
	command.Env = append(command.Env, "TERM=xterm")
	terminal, err := pty.StartWithSize(command, &pty.Winsize{Rows: 24, Cols: 80})
	ts.Check(err)
	defer terminal.Close()
	output, _ := io.ReadAll(terminal) // the read fails when the command exits
	ts.Check(command.Wait())
	frames := cursorUpPattern.Split(string(output), -1)
	fmt.Fprint(ts.Stdout(), escapePattern.ReplaceAllString(frames[len(frames)-1], ""))
}

// interruptPipeline takes TEXT ARGS..., and emulates Ctrl-C on `flotilla ARGS 2>&1 | tee` after TEXT is printed:
// it closes the read end of the pipe and sends SIGINT. It prints the exit code.
func interruptPipeline(ts *testscript.TestScript, f *fixture, args []string) {
	command := newFlotillaCommand(ts, f, args[1:])
	pipe, err := command.StdoutPipe()
	ts.Check(err)
	command.Stderr = command.Stdout
	ts.Check(command.Start())
	scanner := bufio.NewScanner(pipe)
	for scanner.Scan() && !strings.Contains(scanner.Text(), args[0]) {
		ts.Logf("%s", scanner.Text())
	}
	ts.Check(errors.Join(pipe.Close(), command.Process.Signal(os.Interrupt)))
	fmt.Fprintln(ts.Stdout(), "exit", extractExitCode(command.Wait()))
}
