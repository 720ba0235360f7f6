package orchestrator

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/simulator"
)

// newV1Spec returns the cluster of testdata/accounts/v1.
func newV1Spec() Spec {
	return newSpec(
		newGroup("db", 1, withoutIP, func(group *Group) {
			group.Backups = true
			group.IPv6 = true
			group.VPC = "private-nyc3"
		}),
		newGroup("web", 2, withUsesDroplets("db"), func(group *Group) {
			group.Tags = []string{"blue"}
			group.SSHKeys = []string{"laptop"}
		}),
		newGroup("lb", 2, withSharedIP, func(group *Group) { group.Boot.NoOutbound = true }),
	)
}

// runOnStoredAccounts runs test on each line of testdata/accounts/<file>.jsonl. A line is an account as a release left
// it, at the end of a run or when killed at one of its writes. Commit 3705f89 wrote testdata/accounts/v1, and commit
// a41d136 wrote testdata/accounts/v2. The files must never be edited.
func runOnStoredAccounts(t *testing.T, file string, test func(*fixture)) {
	t.Helper()
	lines, err := os.ReadFile(filepath.Join("..", "testdata", "accounts", file+".jsonl"))
	if err != nil || len(lines) == 0 {
		t.Fatal(file, err)
	}
	for i, line := range slices.Collect(strings.Lines(string(lines))) {
		t.Run(fmt.Sprint(file, " line ", i+1), func(t *testing.T) {
			var stored struct {
				At      time.Time
				Account simulator.Account
			}
			if err := json.Unmarshal([]byte(line), &stored); err != nil {
				t.Fatal(err)
			}
			runWithSimulator(t, simulator.Config{}, func(f *fixture) {
				time.Sleep(time.Until(stored.At))
				f.Edit(func(account *simulator.Account) { *account = stored.Account })
				test(f)
			})
		})
	}
}

func TestV1InterruptedRunsResume(t *testing.T) {
	skipIfShort(t)
	spec := newV1Spec()
	replace := Replace{Nodes: []string{"shop-web-0", "shop-web-1"}}
	for _, test := range []struct {
		file         string
		goal         Goal
		createdCount int
	}{
		{"running", Up{}, 5},
		{"running", replace, 7},
		{"reserved", Up{}, 5},
		{"cut-off-in-up", Up{}, 5},
		{"cut-off-in-replace", replace, 7},
	} {
		runOnStoredAccounts(t, "v1/"+test.file, func(f *fixture) {
			account := f.Account()
			// A replace is complete once its last write has arrived. Running it again would start a new replace.
			if account.CreatedDropletCount < 7 || strings.Contains(f.serializeAccount(), ":replace:") {
				f.mustRun(spec, test.goal)
			}
			f.assertEqual("stale", listStaleReasons(f.assertNoWrites(spec, Up{})), "[[] [] [] [] []]")
			f.assertCounts(5, 3)
			f.assertEqual("created count", []int{f.Account().CreatedDropletCount, f.Account().CreatedIPCount},
				[]int{test.createdCount, 3})
			f.assertEqual("IPs",
				[]string{f.findReservedIP("shop-web-0"), f.findReservedIP("shop-web-1"), f.findReservedIP("shop-lb-0")},
				"[203.0.113.11 203.0.113.12 203.0.113.13]")
		})
	}
}

func TestV1ClustersAreRemovedByDown(t *testing.T) {
	for _, file := range []string{"running", "reserved", "cut-off-in-up", "cut-off-in-replace", "cut-off-in-down"} {
		runOnStoredAccounts(t, "v1/"+file, func(f *fixture) {
			f.mustRun(newSpec(), Down{})
			f.Edit(func(account *simulator.Account) {
				account.Tags = slices.DeleteFunc(account.Tags, func(tag *simulator.Tag) bool {
					return tag.Name == "blue"
				})
			})
			f.assertEmptyAccount()
		})
	}
}

func TestV1RunningClusterNeedsNoChange(t *testing.T) {
	runOnStoredAccounts(t, "v1/running", func(f *fixture) { f.assertNoWrites(newV1Spec(), Up{}) })
}

// newV2Spec returns the cluster of testdata/accounts/v2, with webCount nodes in group web.
func newV2Spec(webCount int) Spec {
	spec := newSpec(newGroup("db", 2, withVolume(10), func(group *Group) {
		group.TLS = true
	}), newGroup("web", webCount))
	spec.ID = "fixture"
	spec.Key = "the key of the accounts in testdata/v2"
	return spec
}

func TestV2RunningClusterNeedsNoChange(t *testing.T) {
	runOnStoredAccounts(t, "v2/running", func(f *fixture) {
		spec := newV2Spec(26)
		spec.Protect = true
		for _, node := range f.assertNoWrites(spec, Up{}).Nodes {
			f.assertEqual(node.Name, []any{node.State, node.Stale, node.StaleUnknown}, "[assigned [] false]")
		}
		f.assertRejected(newV2Spec(26), Down{Volumes: DeleteVolumes}, diag.ClusterProtected)
		f.assertRejected(newSpec(), Down{Volumes: DeleteVolumes}, diag.ClusterIDMismatch, `id = "fixture"`)

		address := f.findReservedIP("shop-web-25")
		f.Edit(func(account *simulator.Account) {
			account.RemoveDroplet(account.FindDropletByName("shop-web-25").ID)
			account.RemoveUnusedTags()
		})
		f.mustRun(spec, Up{})
		f.assertEqual("the IP from the project metadata", f.findReservedIP("shop-web-25"), address)
	})
}

func TestV2RetainedVolumesAreReattached(t *testing.T) {
	runOnStoredAccounts(t, "v2/kept-volumes", func(f *fixture) {
		otherKey := newV2Spec(1)
		otherKey.Key += ", modified"
		f.assertRejected(otherKey, Up{}, diag.KeyMismatch)
		f.mustRun(newV2Spec(1), Up{})
		f.assertEqual("attached droplets", f.listAttachedDroplets(), "[shop-db-0 active shop-db-1 active]")
		f.assertEqual("arrivals", f.listArrivals(), "[shop-db-0 replacing shop-db-1 replacing shop-web-0 founding]")
	})
}

func TestV2InterruptedRunsResume(t *testing.T) {
	skipIfShort(t)
	edited := newV2Spec(1)
	edited.Groups[0].UserData = renderAllInputs("2")
	resized := newV2Spec(1)
	resized.Groups[0].Size = "s-1vcpu-2gb"
	for _, test := range []struct {
		file         string
		spec         Spec
		goal         Goal
		createdCount int
	}{
		{"v2/interrupted-up", newV2Spec(1), Up{}, 3},
		{"v2/interrupted-replace", edited, Replace{Stale: true}, 5},
		{"v2/interrupted-resize", resized, Resize{Stale: true}, 3},
	} {
		runOnStoredAccounts(t, test.file, func(f *fixture) {
			f.mustRun(test.spec, test.goal)
			f.assertEqual("stale", listStaleReasons(f.mustRun(test.spec, Up{})), "[[] [] []]")
			f.assertCounts(3, 3)
			f.assertEqual("droplets created", f.Account().CreatedDropletCount, test.createdCount)
			f.assertEqual("attached droplets", f.listAttachedDroplets(), "[shop-db-0 active shop-db-1 active]")
		})
	}
}

func TestV2InterruptedReplaceAborts(t *testing.T) {
	runOnStoredAccounts(t, "v2/interrupted-replace", func(f *fixture) {
		if result, err := f.runGoal(newV2Spec(1), Replace{Abort: true}); err != nil {
			// The interrupted run's last create or delete has taken effect since the plan.
			f.assertEqual("changed by a rejected abort", result.Changed, false)
			f.mustRun(newV2Spec(1), Replace{Abort: true})
		}
		time.Sleep(time.Minute)
		f.assertCounts(3, 3)
		f.assertEqual("attached droplets", f.listAttachedDroplets(), "[shop-db-0 active shop-db-1 active]")
	})
}

func TestV2ClustersAreRemovedByDown(t *testing.T) {
	skipIfShort(t)
	files := []string{"kept-volumes", "interrupted-up", "interrupted-replace", "interrupted-resize", "interrupted-down"}
	for _, file := range files {
		runOnStoredAccounts(t, "v2/"+file, func(f *fixture) {
			f.mustRun(newV2Spec(1), Down{Volumes: DeleteVolumes})
			f.assertEmptyAccount()
		})
	}
}
