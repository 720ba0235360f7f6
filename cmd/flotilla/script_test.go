package main

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

// TestScripts runs each script in testdata/script against a new simulated account.
func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir:   "testdata/script",
		Setup: setUpScript,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"account":   withFixture(printAccount),
			"await":     withFixture(waitUntilAccountMatches),
			"byhand":    withFixture(applyOutOfBandChange),
			"ctrl-c":    withFixture(interruptPipeline),
			"droplet":   withFixture(printDroplets),
			"exits":     withFixture(assertExitCode),
			"firewalls": withFixture(printFirewalls),
			"hosts":     withFixture(enableFakeSSH),
			"lastframe": withFixture(printLastFrame),
			"limits":    withFixture(resetWithQuota),
			"typing":    withFixture(runInTerminal),
			"userdata":  withFixture(printUserData),
		},
	})
}

const fixtureKey = "fixture"

func setUpScript(env *testscript.Env) error {
	f, err := newFixture(filepath.Join(env.WorkDir, ".home"), simulator.Config{}, env.Defer)
	env.Vars = append(env.Vars, f.env...)
	env.Values[fixtureKey] = f
	return err
}

// withFixture adapts run to the signature of a testscript command.
func withFixture(run func(*testscript.TestScript, *fixture, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, _ bool, args []string) { run(ts, ts.Value(fixtureKey).(*fixture), args) }
}

// assertExitCode takes CODE PROGRAM ARGS..., and fails unless PROGRAM exits with CODE.
func assertExitCode(ts *testscript.TestScript, _ *fixture, args []string) {
	if exitCode := extractExitCode(ts.Exec(args[1], args[2:]...)); strconv.Itoa(exitCode) != args[0] {
		ts.Fatalf("exit code %d, expected %s", exitCode, args[0])
	}
}

// resetWithQuota takes LIMIT, and resets the account with a quota of LIMIT droplets and LIMIT IPs.
func resetWithQuota(ts *testscript.TestScript, f *fixture, args []string) {
	limit, err := strconv.Atoi(args[0])
	ts.Check(err)
	f.config.DropletLimit = limit
	f.config.IPLimit = limit
	f.resetAccount()
}

// waitUntilAccountMatches takes PATTERN, and polls until it matches the result of [describeAccount].
func waitUntilAccountMatches(ts *testscript.TestScript, f *fixture, args []string) {
	const pollInterval, timeout = 10 * time.Millisecond, time.Minute
	pattern := regexp.MustCompile(args[0])
	startTime := time.Now()
	for !pattern.MatchString(describeAccount(f.snapshotAccount())) {
		time.Sleep(pollInterval)
		if time.Since(startTime) > timeout {
			ts.Fatalf("no match for %q after %s in: %s", args[0], timeout, describeAccount(f.snapshotAccount()))
		}
	}
}

// describeAccount returns the resource counts of account, and each droplet's name and reserved IP.
func describeAccount(account *simulator.Account) string {
	var labels []string
	for _, droplet := range account.Droplets {
		label := droplet.Name
		if ip := account.FindIPByDroplet(droplet.ID); ip != nil {
			label += "@" + ip.Address
		}
		labels = append(labels, label)
	}
	slices.Sort(labels)
	return fmt.Sprintf("%s; %d ever made\ndroplets: %s\n",
		formatResourceCounts(account), account.CreatedDropletCount, strings.Join(labels, " "))
}

// printAccount prints the request counts since its previous call, the last token, and the account's resources.
func printAccount(ts *testscript.TestScript, f *fixture, _ []string) {
	stats := f.api.Load().Stats()
	fmt.Fprintf(ts.Stdout(), "%d writes, %d requests, token %v\n%s",
		stats.Writes-f.previousStats.Writes, stats.Requests-f.previousStats.Requests, f.lastToken.Load(),
		describeAccount(f.snapshotAccount()))
	f.previousStats = stats
}

// printUserData takes NAME, and prints the user_data of that droplet.
func printUserData(ts *testscript.TestScript, f *fixture, args []string) {
	fmt.Fprint(ts.Stdout(), f.snapshotAccount().FindDropletByName(args[0]).UserData)
}

// printDroplets takes NAME, and prints each droplet with that name, oldest first.
func printDroplets(ts *testscript.TestScript, f *fixture, args []string) {
	account := f.snapshotAccount()
	for _, droplet := range account.Droplets {
		if droplet.Name != args[0] {
			continue
		}
		ip := cmp.Or(account.FindIPByDroplet(droplet.ID), &simulator.IP{})
		userTags := lists.Filter(droplet.Tags, func(tag string) bool { return !strings.HasPrefix(tag, "flotilla:") })
		fmt.Fprintf(ts.Stdout(), "%d ip=%s keys=%s tags=%s\n",
			droplet.ID, ip.Address, strings.Join(droplet.SSHKeys, ","), strings.Join(userTags, ","))
	}
}

// printFirewalls prints each firewall's name, its target tags, and the sources allowed on all TCP ports.
func printFirewalls(ts *testscript.TestScript, f *fixture, _ []string) {
	for _, firewall := range f.snapshotAccount().Firewalls {
		var sources []string
		for _, rule := range firewall.Inbound {
			if rule.Protocol == "tcp" && rule.Ports == "1-65535" {
				sources = slices.Concat(sources, rule.Sources.Tags, rule.Sources.Addresses)
			}
		}
		fmt.Fprintln(ts.Stdout(), firewall.Name, firewall.Tags, sources)
	}
}
