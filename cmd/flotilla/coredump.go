//go:build unix

package main

import "syscall"

// init disables core dumps, which would contain the API token and the cluster key.
func init() { _ = syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{}) } // lowering a limit cannot fail
