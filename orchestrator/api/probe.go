package api

import (
	"context"

	"github.com/flotilla/flotilla/cloudinit"
)

// A Probe tests whether a node is ready, and is repeated until it passes.
// Set exactly one of TCP, HTTP, SSH, Command and Func.
type Probe struct {
	// TCP is a port on the droplet's own public address.
	TCP int
	// HTTP is a URL that must respond with status 2xx or 3xx.
	HTTP string
	// SSH is a command that runs on the node, through the system's ssh.
	SSH string
	// Command is a local program and its arguments.
	Command []string
	Func    func(context.Context) error

	// Dir is the working directory of Command.
	Dir string
	// Sensitive keeps the probe's output out of errors and events.
	Sensitive bool
}

// An Attempt is one execution of a probe, or one SSH login.
type Attempt struct {
	Droplet Droplet
	// Host is what Try dials. It is empty for a Command or a Func.
	Host string
	// FileOperation is set if the attempt is not a probe, but performs that operation with Files.
	FileOperation cloudinit.FileOperation
	Files         cloudinit.FileSet
	// Try runs the attempt.
	Try func(context.Context) error
}
