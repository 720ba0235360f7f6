package orchestrator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

// membership simulates the member list of the software on a cluster. A leave probe removes a node from it.
type membership struct {
	mu             sync.Mutex
	decommissioned []string
	unhealthyNode  string
}

// withProbes returns a group option that adds ready and leave probes which use m.
func (m *membership) withProbes(f *fixture) func(*Group) {
	return func(group *Group) {
		withReadyProbe(func(self Self) error {
			m.mu.Lock()
			defer m.mu.Unlock()
			if slices.Contains(m.decommissioned, self.Name) || m.unhealthyNode == self.Name {
				return errors.New("not a member")
			}
			return nil
		})(group)
		group.Leave = func(self Self, cluster *Cluster) (Probe, error) {
			return Probe{Func: func(ctx context.Context) error {
				if ctx.Err() != nil ||
					!isPortAllowed(f.Account(), cluster.Peers(self)[0].Name, self.IP.String(), 2380) {
					return errors.New("the peer is unreachable")
				}
				m.mu.Lock()
				defer m.mu.Unlock()
				m.decommissioned = append(m.decommissioned, self.Name)
				return nil
			}}, nil
		}
	}
}

func TestPruneDoesNotRepeatRecordedLeave(t *testing.T) {
	for writeNumber, isWriteReached := 1, true; isWriteReached; writeNumber++ {
		runWithSimulator(t, simulator.Config{}, func(f *fixture) {
			members := &membership{}
			f.mustRun(newSpec(newGroup("db", 4, members.withProbes(f))), Up{})
			pruned := newSpec(newGroup("db", 2, members.withProbes(f)))
			isWriteReached = f.stopAtWrite(pruned, Up{Prune: true}, writeNumber, stopMode(writeNumber%3))
			time.Sleep(time.Minute)
			// A run that stops between a leave and its tag write leaves no record that the leave succeeded.
			unrecorded := lists.Filter(members.decommissioned, func(name string) bool {
				droplet := f.Account().FindDropletByName(name)
				return droplet != nil && !slices.Contains(droplet.Tags, "flotilla:shop:v1:left")
			})
			f.mustRun(pruned, Up{Prune: true, Unchecked: len(unrecorded) > 0})
			f.assertEqual(fmt.Sprint("leave count after a stop at write ", writeNumber),
				len(members.decommissioned) <= 2+len(unrecorded), true)
			f.assertEqual("decommissioned nodes", slices.Compact(members.decommissioned), "[shop-db-2 shop-db-3]")
			f.assertCounts(2, 2)
		})
	}
}

func TestPruneStopsWhenPeerIsUnhealthy(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		members := &membership{}
		f.mustRun(newSpec(newGroup("db", 5, members.withProbes(f))), Up{})
		f.writeHook = func(request string) string {
			members.mu.Lock()
			defer members.mu.Unlock()
			if strings.HasPrefix(request, "DELETE /v2/droplets") {
				members.unhealthyNode = "shop-db-0"
			}
			return ""
		}
		_, err := f.runGoal(newSpec(newGroup("db", 2, members.withProbes(f))), Up{Prune: true})
		f.assertErrorCode(err, diag.QuorumAtRisk, "taking shop-db-3", "group db", "since shop-db-0")
		f.assertCounts(4, 4)
	})
}

func TestDecommissionedNodeRestoredToSpecIsStale(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		members := &membership{}
		f.mustRun(newSpec(newGroup("db", 2, members.withProbes(f))), Up{})
		f.stopAtMatchingWrite(newSpec(newGroup("db", 1, members.withProbes(f))), Up{Prune: true}, "POST /v2/tags/", 1,
			killedLocally)
		f.assertEqual("stale", listStaleReasons(f.mustRun(newSpec(newGroup("db", 2, members.withProbes(f))), Status{})),
			"[[] [leave]]")
	})
}
