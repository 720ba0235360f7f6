package store

import (
	"fmt"
	"strings"
	"time"
)

// A Process identifies the holder of a lock.
type Process struct {
	User string // USER@HOST, for display
	// Machine is equal for processes in one PID namespace, and "-" if that is unknown.
	Machine string
	PID     int
}

// A Lease is the description of the lock's project.
type Lease struct {
	Holder    Process
	Goal      string
	Nonce     string // identifies the run's own lock after a lost response
	ExpiresAt int64  // Unix time on the API's clock
}

const leaseFormat = "flotilla v1 lock: %s by %s pid %d machine %s nonce %s until %d"

func (l Lease) String() string {
	return fmt.Sprintf(leaseFormat, l.Goal, l.Holder.User, l.Holder.PID, l.Holder.Machine, l.Nonce, l.ExpiresAt)
}

// ParseLease decodes a result of [Lease.String].
func ParseLease(description string) (l Lease, ok bool) {
	_, err := fmt.Sscanf(description, leaseFormat,
		&l.Goal, &l.Holder.User, &l.Holder.PID, &l.Holder.Machine, &l.Nonce, &l.ExpiresAt)
	return l, err == nil
}

// DescribeHolder returns the holder's command, user and PID.
func (l Lease) DescribeHolder() string {
	command := strings.NewReplacer("--", " --", "_", " ").Replace(l.Goal) // a lease's goal cannot contain a space
	return fmt.Sprintf("`%s` by %s (pid %d)", command, l.Holder.User, l.Holder.PID)
}

// DescribeState returns the holder, and whether the lease has expired at now.
func (l Lease) DescribeState(now time.Time) string {
	if now.Unix() >= l.ExpiresAt {
		return l.DescribeHolder() + " was interrupted; the next run clears its lock"
	}
	return l.DescribeHolder() + " holds the lock: it is running, or was killed less than a minute ago"
}
