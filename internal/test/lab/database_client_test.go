//go:build lab

package lab

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

const (
	rowPrefix            = "row-of-the-lab-"
	queryRetryTimeout    = time.Minute
	writeInterval        = 400 * time.Millisecond
	writeRecoveryTimeout = 2 * time.Minute
)

var commandSubstitutionPattern = regexp.MustCompile(`\$\(.*\)`)

// A databaseClient runs outside the cluster, and connects with the command in the example's output.
type databaseClient struct {
	lab      *environment
	database database

	mu                 sync.Mutex
	connectCommand     string
	nodeIPs            []string
	queryCount         int
	acknowledgedWrites []acknowledgedWrite
}

type acknowledgedWrite struct {
	row        string
	startTime  time.Time
	dropletIDs []int // the droplets that had a reserved IP both before and after the write
}

func (c *databaseClient) configureDirectConnection() {
	setupCommand, connectCommand, _ := strings.Cut(c.lab.runScript("flotilla output connect_directly"), "; ")
	c.lab.runScript(setupCommand)
	// Evaluate the password's command substitution once, instead of in every query.
	connectCommand = commandSubstitutionPattern.ReplaceAllStringFunc(connectCommand, func(substitution string) string {
		return c.lab.runScript("echo " + substitution)
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.connectCommand = connectCommand
	c.nodeIPs = lists.Map(c.lab.api.Account().IPs, func(ip *simulator.IP) string { return ip.Address })
}

// runQuery runs the client with args. It sets $ROW to a unique value, and $HOST to the next node in round-robin order.
func (c *databaseClient) runQuery(args string) (row, output string, err error) {
	c.mu.Lock()
	c.queryCount++
	row = fmt.Sprint(rowPrefix, c.queryCount)
	command := c.connectCommand + " " + args
	env := slices.Concat(c.lab.userEnv, []string{"ROW=" + row, "HOST=" + c.nodeIPs[c.queryCount%len(c.nodeIPs)]})
	c.mu.Unlock()
	output, err = runCommand(env, c.lab.workDirectory, "timeout", "8", "sh", "-ec", command)
	return row, output, err
}

// retryQuery repeats a query until it succeeds, and returns its output. It fails the test after queryRetryTimeout.
func (c *databaseClient) retryQuery(args string) string {
	c.lab.t.Helper()
	deadline := time.Now().Add(queryRetryTimeout)
	for {
		_, output, err := c.runQuery(args)
		if err == nil || time.Now().After(deadline) {
			c.lab.requireNoError(err)
			return output
		}
		time.Sleep(time.Second)
	}
}

// startWriter starts a write every writeInterval. Writes run concurrently, so that a blocked write does not delay
// the detection of a recovery.
func (c *databaseClient) startWriter() (stopWriter func()) {
	var writers sync.WaitGroup
	stopped := make(chan struct{})
	writers.Go(func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(writeInterval):
				writers.Go(c.writeRow)
			}
		}
	})
	return sync.OnceFunc(func() {
		close(stopped)
		writers.Wait()
	})
}

func (c *databaseClient) writeRow() {
	startTime := time.Now()
	initialIDs := c.listAssignedDropletIDs()
	row, _, err := c.runQuery(c.database.writeArgs)
	if err != nil {
		return
	}
	dropletIDs := lists.Filter(c.listAssignedDropletIDs(), func(id int) bool { return slices.Contains(initialIDs, id) })
	c.mu.Lock()
	defer c.mu.Unlock()
	c.acknowledgedWrites = append(c.acknowledgedWrites,
		acknowledgedWrite{row: row, startTime: startTime, dropletIDs: dropletIDs})
}

// listAssignedDropletIDs returns the droplet ID of each reserved IP, which is 0 for an unassigned IP.
func (c *databaseClient) listAssignedDropletIDs() []int {
	return lists.Map(c.lab.api.Account().IPs, func(ip *simulator.IP) int { return ip.DropletID })
}

// filterRows returns the rows of the acknowledged writes for which predicate returns true.
func (c *databaseClient) filterRows(predicate func(acknowledgedWrite) bool) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var rows []string
	for _, write := range c.acknowledgedWrites {
		if predicate(write) {
			rows = append(rows, write.row)
		}
	}
	return rows
}

// assertWritesDuringRollout checks that a write was acknowledged while both old and new droplets had reserved IPs.
func (c *databaseClient) assertWritesDuringRollout(maxOldID int) {
	c.lab.t.Helper()
	isNewDroplet := func(id int) bool { return id > maxOldID }
	isOldDroplet := func(id int) bool { return id > 0 && id <= maxOldID }
	rows := c.filterRows(func(write acknowledgedWrite) bool {
		return slices.ContainsFunc(write.dropletIDs, isNewDroplet) &&
			slices.ContainsFunc(write.dropletIDs, isOldDroplet)
	})
	c.lab.t.Logf("during the rollout: %d rows", len(rows))
	if len(rows) == 0 {
		c.lab.t.Error("no write was acknowledged during the rollout")
	}
}

// waitForWrites waits until three new writes are acknowledged. phase is the prefix of its messages.
func (c *databaseClient) waitForWrites(phase string) {
	c.lab.t.Helper()
	startTime := time.Now()
	isNewWrite := func(write acknowledgedWrite) bool { return write.startTime.After(startTime) }
	for len(c.filterRows(isNewWrite)) < 3 {
		if time.Since(startTime) > writeRecoveryTimeout {
			_, _, err := c.runQuery(c.database.writeArgs)
			c.lab.t.Fatalf("%s: fewer than 3 writes were acknowledged in %s: %v", phase, writeRecoveryTimeout, err)
		}
		time.Sleep(100 * time.Millisecond)
	}
	c.lab.t.Logf("%s: writes are acknowledged after %.0f s", phase, time.Since(startTime).Seconds())
}

// assertNoLostWrites checks that the database accepts writes, and that it stores every acknowledged row.
func (c *databaseClient) assertNoLostWrites(phase string) {
	c.lab.t.Helper()
	c.waitForWrites(phase)
	expectedRows := c.filterRows(func(acknowledgedWrite) bool { return true })
	for range c.nodeIPs {
		storedRows := strings.Fields(c.retryQuery(c.database.readArgs))
		missingRows := lists.Filter(expectedRows, func(row string) bool { return !slices.Contains(storedRows, row) })
		if len(missingRows) > 0 {
			c.lab.t.Fatalf("%s: %d acknowledged rows are missing: %s",
				phase, len(missingRows), lists.JoinTruncated(missingRows))
		}
	}
}
