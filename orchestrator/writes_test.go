package orchestrator

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

var shouldUpdate = flag.Bool("update", false, "rewrite the golden files in testdata")

// A writesCase is a goal whose write requests are compared with testdata/writes/<name>.txt.
type writesCase struct {
	name         string
	dropletLimit int
	initial      []Group              // created by an unrecorded Up
	prepare      func(*fixture, Spec) // runs unrecorded after that Up, with the desired spec
	desired      []Group
	goal         Goal
	isRolledBack bool
}

func listWritesCases(f *fixture) []writesCase {
	listGroups := func(listGroups ...Group) []Group { return listGroups }
	allGroups := listGroups(newGroup("db", 2, withVolume(1)), newGroup("lb", 2, withSharedIP),
		newGroup("web", 1, withoutIP, withUsesDroplets("db")))
	withLeave := (&membership{}).withProbes(f)
	replaceAll := newReplaceGoal("shop-db-0", "shop-db-1")

	return []writesCase{
		{name: "up-new", desired: allGroups, goal: Up{}},
		{name: "up-no-op", initial: allGroups, desired: allGroups, goal: Up{}},
		{name: "up-grow", initial: listGroups(newGroup("db", 2)), desired: listGroups(newGroup("db", 3)), goal: Up{}},
		{
			name: "up-prune-leave", goal: Up{Prune: true},
			initial: listGroups(newGroup("db", 3, withLeave)), desired: listGroups(newGroup("db", 2, withLeave)),
		},
		{
			name: "up-prune-delete-first", dropletLimit: 2, goal: Up{Prune: true, DeleteFirst: true},
			initial: listGroups(newGroup("db", 2)),
			desired: listGroups(newGroup("db", 0, withNodeNames("shop-db-0", "shop-db-2"))),
		},
		{name: "reserve", desired: allGroups, goal: Reserve{}},
		{
			name: "replace-own-ip", goal: replaceAll,
			initial: listGroups(newGroup("db", 2)), desired: listGroups(newGroup("db", 2, withVersion("2"))),
		},
		{
			name: "replace-shared-ip", goal: replaceAll,
			initial: listGroups(newGroup("db", 2, withSharedIP)),
			desired: listGroups(newGroup("db", 2, withSharedIP, withVersion("2"))),
		},
		{
			name: "replace-no-ip", goal: replaceAll,
			initial: listGroups(newGroup("db", 2, withoutIP)),
			desired: listGroups(newGroup("db", 2, withoutIP, withVersion("2"))),
		},
		{
			name: "replace-volumes", goal: replaceAll,
			initial: listGroups(newGroup("db", 2, withVolume(1))),
			desired: listGroups(newGroup("db", 2, withVolume(1), withVersion("2"))),
		},
		{
			name: "replace-delete-first", dropletLimit: 2, goal: Replace{Nodes: replaceAll.Nodes, DeleteFirst: true},
			initial: listGroups(newGroup("db", 2)), desired: listGroups(newGroup("db", 2, withVersion("2"))),
		},
		{
			name: "replace-rollback", goal: replaceAll, isRolledBack: true,
			initial: listGroups(newGroup("db", 2, withVolume(1))),
			desired: listGroups(newGroup("db", 2, withVolume(1), withVersion("broken"), f.withVersionProbe)),
		},
		{
			name: "abort-after-kill", goal: Replace{Abort: true},
			initial: listGroups(newGroup("db", 1, withVolume(1))),
			desired: listGroups(newGroup("db", 1, withVolume(1), withVersion("2"))),
			prepare: func(f *fixture, spec Spec) {
				f.killAtWrite(spec, newReplaceGoal("shop-db-0"), volumeActionPrefix, 2)
			},
		},
		{
			name: "resize", goal: Resize{Stale: true},
			initial: listGroups(newGroup("db", 2)), desired: listGroups(newGroup("db", 2, withLargerSize)),
		},
		{name: "failover", initial: allGroups, desired: allGroups, goal: Failover{Node: "lb"}},
		{name: "down", initial: allGroups, desired: allGroups, goal: Down{Volumes: DeleteVolumes}},
		{
			name: "down-keep-ips", initial: allGroups, desired: allGroups,
			goal: Down{KeepIPs: true, Volumes: DeleteVolumes},
		},
		{name: "down-keep-volumes", initial: allGroups, desired: allGroups, goal: Down{Volumes: KeepVolumes}},
		{name: "status", initial: allGroups, desired: allGroups, goal: Status{}},
	}
}

func TestWritesMatchGoldenFiles(t *testing.T) {
	for index, test := range listWritesCases(nil) {
		t.Run(test.name, func(t *testing.T) {
			var actual string
			runWithSimulator(t, simulator.Config{DropletLimit: test.dropletLimit}, func(f *fixture) {
				actual = f.recordWrites(listWritesCases(f)[index]) // the cases' probes need the fixture
			})
			path := filepath.Join("..", "testdata", "writes", test.name+".txt")
			if *shouldUpdate {
				if err := os.WriteFile(path, []byte(actual), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			expected, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(strings.Split(string(expected), "\n"), strings.Split(actual, "\n")); diff != "" {
				t.Errorf("writes differ from %s, which -update rewrites (-expected +actual):\n%s", path, diff)
			}
		})
	}
}

// recordWrites runs test and returns one sorted line for each normalized write of test.goal, with its count.
func (f *fixture) recordWrites(test writesCase) string {
	if test.initial != nil {
		f.mustRun(newSpec(test.initial...), Up{})
	}
	spec := newSpec(test.desired...)
	if test.prepare != nil {
		test.prepare(f, spec)
	}
	time.Sleep(2 * time.Minute) // until the listings are consistent and any lease has expired

	counts := map[string]int{}
	f.writeHook = func(request string) string {
		f.mu.Lock()
		defer f.mu.Unlock()
		if !lockRenewalPattern.MatchString(request) {
			counts[normalizeWrite(request)]++
		}
		return ""
	}
	if test.isRolledBack {
		result, _ := f.runGoal(spec, test.goal)
		f.assertEqual("rolled back", result.RolledBack, true)
	} else {
		f.mustRun(spec, test.goal)
	}

	var text strings.Builder
	for _, write := range lists.SortedKeys(counts) {
		fmt.Fprintf(&text, "%d %s\n", counts[write], write)
	}
	return text.String()
}

var (
	lockRenewalPattern = regexp.MustCompile(`^(PUT|PATCH) /v2/projects/\S+ .*flotilla v1 lock:`)
	resourceIDPattern  = regexp.MustCompile(`^(/v2/(?:droplets|reserved_ips|volumes|firewalls|projects))/[^/]+`)
	// tagValuesPattern matches a versioned tag's kind, and the values after it, which include random salts.
	tagValuesPattern = regexp.MustCompile(`(flotilla:shop:v\d+:[a-z]+):[^/]*`)
)

// normalizeWrite reduces "METHOD PATH BODY" to the method, the path without IDs and tag values,
// and the body's action type or resource name.
func normalizeWrite(request string) string {
	method, rest, _ := strings.Cut(request, " ")
	path, bodyText, _ := strings.Cut(rest, " ")
	var body struct{ Type, Name string }
	_ = json.Unmarshal([]byte(bodyText), &body) // a DELETE may have no body
	path = resourceIDPattern.ReplaceAllString(path, "$1/{id}")
	fields := strings.Fields(method + " " + path + " " + body.Type + " " + body.Name)
	for i, field := range fields {
		fields[i] = tagValuesPattern.ReplaceAllString(field, "$1:*")
	}
	return strings.Join(fields, " ")
}
