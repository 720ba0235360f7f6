package orchestrator

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/flotilla/flotilla/orchestrator/internal/probe"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/simulator"
)

// failBrokenBoots is a boot probe that fails on droplets whose user_data has version "broken".
func (f *fixture) failBrokenBoots(droplet Droplet) error {
	if parseUserData(f.Account().Droplet(droplet.ID))["version"] == "broken" {
		time.Sleep(2 * time.Minute) // a ready probe has passed by then
		return probe.ErrBootFailed
	}
	return nil
}

func TestFailedBootRollsBackDespitePassingReadyProbe(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.remoteProbe = f.failBrokenBoots
		f.mustRun(newSpec(newGroup("db", 2, withPassingProbe)), Up{})
		spec := newSpec(newGroup("db", 2, withPassingProbe, withVersion("broken")))
		_, err := f.runGoal(spec, Replace{Stale: true})
		f.assertErrorCode(err, diag.BootFailed)
		f.assertNode("shop-db-0", "v1 active ip")
		f.assertNode("shop-db-1", "v1 active ip")
		f.mustRun(spec, Replace{Stale: true, Unchecked: true})
		f.assertNode("shop-db-1", "vbroken active ip")
	})
}

func TestResumedRunChecksBoot(t *testing.T) {
	skipIfShort(t)
	broken := newSpec(newGroup("db", 2, withPassingProbe, withVersion("broken")))
	for _, goal := range []Goal{Up{}, newReplaceGoal("shop-db-0")} {
		t.Run(getGoalName(goal), func(t *testing.T) {
			for writeNumber, isWriteReached := 1, true; isWriteReached; writeNumber++ {
				runWithSimulator(t, simulator.Config{}, func(f *fixture) {
					f.remoteProbe = f.failBrokenBoots
					f.mustRun(newSpec(newGroup("db", 1)), Up{})
					if _, isReplace := goal.(Replace); isReplace {
						f.mustRun(newSpec(newGroup("db", 2)), Up{})
					}
					isWriteReached = f.stopAtWrite(broken, goal, writeNumber, killedLocally)
					_, err := f.runGoal(broken, goal)
					f.assertErrorCode(err, diag.BootFailed)
				})
			}
		})
	}
}

func TestUnavailableBootProbeIsReportedLast(t *testing.T) {
	causes := map[string]error{
		"no ssh program": probe.ErrNoSSH, "does not run cloud-init": probe.ErrNoCloudInit,
		"rejects the SSH keys": probe.ErrKeyRejected, "no response over SSH": errors.New("connection timed out"),
	}
	for expected, cause := range causes {
		t.Run(expected, func(t *testing.T) {
			runWithSimulator(t, simulator.Config{}, func(f *fixture) {
				f.remoteProbe = func(Droplet) error { return cause }
				f.timeout = 6 * time.Minute
				spec := newSpec(newGroup("db", 1, withPassingProbe))
				for _, goal := range []Goal{Up{}, Replace{Nodes: []string{"shop-db-0"}}} {
					result := f.mustRun(spec, goal)
					notes := listNotes(result.Report)
					f.assertEqual("code of the last note", notes[len(notes)-1].Code, diag.BootUnverified)
					f.assertContains(result.Notes[len(result.Notes)-1], "shop-db-0", expected)
				}
				f.assertRejected(newSpec(newGroup("db", 1)), newReplaceGoal("shop-db-0"), diag.BootUnverified,
					"ready block")
				_, err := f.runGoal(newSpec(newGroup("db", 2, withPassingProbe)), Up{Wait: true})
				f.assertEqual("up with Wait fails", err != nil, true)
			})
		})
	}
}

func TestFailoverUsesBootProbeWithoutReadyProbe(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 2, withSharedIP))
		f.mustRun(spec, Up{})
		for _, failure := range []error{probe.ErrBootFailed, errors.New("connection timed out")} {
			f.remoteProbe = func(Droplet) error { return failure }
			startTime := time.Now()
			f.assertRejected(spec, Failover{Node: "shop-db-1"}, diag.NodeNotReady, failure.Error(),
				diag.SuggestUnchecked.Name)
			f.assertEqual("rejected within 15 seconds", time.Since(startTime) < 15*time.Second, true)
		}
		f.remoteProbe = func(Droplet) error { return probe.ErrNoSSH }
		f.mustRun(spec, Failover{Node: "shop-db-1"})
		f.assertNode("shop-db-1", "v1 active ip")
	})
}

func TestProbeOfSharedIPGroupReceivesDropletAddress(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		var mu sync.Mutex
		addresses := map[string][]netip.Addr{}
		spec := newSpec(newGroup("db", 2, withSharedIP, func(group *Group) {
			group.Ready = func(self Self, cluster *Cluster) (Probe, error) {
				return Probe{Func: func(context.Context) error {
					mu.Lock()
					defer mu.Unlock()
					addresses[self.Name] = []netip.Addr{self.IP, cluster.Nodes[0].IP, cluster.Nodes[1].IP}
					return nil
				}}, nil
			}
		}))
		for _, node := range f.mustRun(spec, Up{}).Nodes {
			publicIP := node.Droplet.PublicIP
			f.assertEqual("the addresses in the probe of "+node.Name, addresses[node.Name],
				[]netip.Addr{publicIP, publicIP, publicIP})
		}
	})
}

func TestOnlyFailedFirstBootSuggestsVolumeDeletion(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.remoteProbe = f.failBrokenBoots
		hasHint := func(spec Spec) bool {
			_, err := f.runGoal(spec, Up{})
			f.assertErrorCode(err, diag.BootFailed)
			return strings.Contains(diag.Describe(err), diag.SuggestDownKeepOnlyIPs.Name)
		}
		broken := newSpec(newGroup("db", 1, withVolume(1), withVersion("broken")))
		f.assertEqual("the hint after a first boot", hasHint(broken), true)
		f.mustRun(broken, Down{Volumes: DeleteVolumes})
		f.mustRun(newSpec(newGroup("db", 1, withVolume(1))), Up{})
		f.deleteOldestDroplet("shop-db-0")
		f.assertEqual("the hint after a later boot", hasHint(broken), false)
	})
}
