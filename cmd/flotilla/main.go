// Command flotilla creates clusters of DigitalOcean droplets that have each
// other's addresses at first boot.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/flotilla/flotilla/cmd/flotilla/internal/cli"
)

func main() {
	// By default a panic exits with code 2, which --detailed-exitcode uses for pending changes. Raise SIGABRT instead.
	debug.SetTraceback("crash")
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	// Ctrl-C also terminates the reader of a pipe, and the resulting SIGPIPE must not kill a run that holds the lock.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		<-signals // the first signal lets in-flight requests finish
		cancel(cli.ErrInterrupted)
		<-signals
		os.Exit(cli.ExitInterrupted)
	}()
	os.Exit(cli.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
