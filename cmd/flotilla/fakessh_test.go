package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/flotilla/flotilla/internal/simulator"
)

// enableFakeSSH resets the account with higher quotas, and replaces ssh with [runFakeSSH].
// A script that calls it must have no network probe, because no host exists at the droplets' addresses.
func enableFakeSSH(ts *testscript.TestScript, f *fixture, _ []string) {
	binDir := ts.MkAbs(".bin")
	ts.Check(os.MkdirAll(binDir, 0o700))
	ts.Check(os.WriteFile(filepath.Join(binDir, "ssh"), []byte("#!/bin/sh\nexec fakessh \"$@\"\n"), 0o700))
	ts.Setenv("PATH", binDir+string(filepath.ListSeparator)+ts.Getenv("PATH"))
	f.config.HasHosts = true
	f.config.DropletLimit = 10
	f.config.IPLimit = 10
	f.resetAccount()
}

// runFakeSSH emulates ssh to a simulated droplet, and appends its arguments to ssh.log.
//
//   - If the user_data has the line "exit 1", the boot and every command fail.
//   - If the user_data has the line "unwell", the boot succeeds and every command fails.
//   - If $SICK contains the droplet's ID, the connection times out.
//   - $SSHD selects a failure mode for all droplets.
//   - $SOCKETS has the lines of the socket tables, separated by semicolons.
//   - A command that contains $NODE runs locally.
//   - A file operation runs locally, with the directory nodes/NAME as its root.
func runFakeSSH() {
	args := os.Args[1:]
	dashIndex := slices.Index(args, "--")
	host := args[dashIndex+1]
	command := strings.Join(args[dashIndex+2:], " ")
	if strings.HasPrefix(command, `eval "$(cat)"`) { // a probe sends its script on stdin
		script, _ := io.ReadAll(os.Stdin)
		command = string(script)
	}
	if logFile, err := os.OpenFile("ssh.log", os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600); err == nil {
		fmt.Fprintln(logFile, strings.Join(args, " "))
	}
	failureMode := os.Getenv("SSHD")
	droplet, err := fetchDropletByIP(host)
	switch {
	case err != nil || slices.Contains(strings.Fields(os.Getenv("SICK")), strconv.Itoa(droplet.ID)):
		printAndExit(255, "ssh: connect to host %s port 22: Connection timed out", host)
	case failureMode == "refuses":
		printAndExit(255, "root@%s: Permission denied (publickey).", host)
	case failureMode == "forces":
		printAndExit(0, "Please wait while we get your droplet ready...")
	}
	if strings.Contains(command, "$NODE") || strings.Contains(command, "FLOTILLA_ROOT") {
		shell := exec.CommandContext(context.Background(), "sh", "-c", command)
		root, _ := filepath.Abs(filepath.Join("nodes", droplet.Name))
		shell.Env = append(os.Environ(), "NODE="+droplet.Name, "FLOTILLA_ROOT="+root)
		shell.Stdin = os.Stdin
		shell.Stdout = os.Stdout
		shell.Stderr = os.Stderr
		os.Exit(extractExitCode(shell.Run()))
	}
	if strings.HasPrefix(command, "printf 'flotilla") {
		fmt.Println("flotilla-ran")
	}
	hasBootFailed := strings.Contains(droplet.UserData, "\nexit 1\n")
	_, logLine, _ := strings.Cut(droplet.UserData, "\necho log: ")
	logLine, _, _ = strings.Cut(logLine, "\n")
	switch isBootProbe := strings.Contains(command, "result.json"); {
	case isBootProbe && failureMode == "has no cloud-init":
		printAndExit(0, "=absent")
	case isBootProbe && hasBootFailed:
		printAndExit(0, `=result {"v1": {"errors": ["('scripts-user', RuntimeError('Runparts: 1 failures'))"]}}`+
			"\n=log \x1b[2J%s", logLine)
	case isBootProbe:
		printAndExit(0, `=result {"v1": {"errors": ["('scripts-vendor', RuntimeError('Runparts: 1 failures'))"]}}`)
	case strings.Contains(command, "/proc/net/tcp"):
		printAndExit(0, "%s", strings.ReplaceAll(os.Getenv("SOCKETS"), ";", "\n"))
	case strings.Contains(command, "user-data.txt"):
		printAndExit(0, "=data %s", base64.StdEncoding.EncodeToString([]byte(droplet.UserData)))
	case strings.Contains(command, "cloud-init-output.log"):
		printAndExit(0, "the log of droplet %d\n\x1b[2J%s", droplet.ID, logLine)
	case hasBootFailed, strings.Contains(droplet.UserData, "\nunwell\n"):
		printAndExit(1, "unhealthy")
	}
}

func printAndExit(exitCode int, format string, args ...any) {
	fmt.Printf(format+"\n", args...)
	os.Exit(exitCode)
}

func fetchDropletByIP(publicIP string) (*simulator.Droplet, error) {
	accountURL := os.Getenv("DIGITALOCEAN_API_URL") + "/simulator/account"
	response, err := http.Get(accountURL) //nolint:noctx // the parent process kills this process on a timeout
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var body struct{ Account simulator.Account }
	err = json.NewDecoder(response.Body).Decode(&body)
	for _, droplet := range body.Account.Droplets {
		if droplet.PublicIP == publicIP {
			return droplet, nil
		}
	}
	return nil, cmp.Or(err, os.ErrNotExist)
}
