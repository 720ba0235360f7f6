package planner

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

var updatesGolden = flag.Bool("update", false, "rewrite the golden plans")

func TestPlansMatchGoldenFilesAndRoundTrip(t *testing.T) {
	serving := model{droplets: [6]modelDroplet{1: {status: running}}, ipDropletID: 1, volumeDropletID: 1}
	stale := serving
	stale.droplets[1].isStale = true
	cutOver := model{
		droplets:    [6]modelDroplet{1: {status: off}, 2: {status: running, isUnverified: true}},
		ipDropletID: 2, volumeDropletID: 2, lastOldGeneration: 1,
	}
	standby := serving
	standby.ipDropletID = peerDropletID
	tests := map[string]struct {
		goal Planner
		mode api.IPMode
		// model is nil for an empty account.
		model *model
		// specNodes, if set, replaces the nodes that the account was built for.
		specNodes []string
	}{
		"up":            {goal: Up{}},
		"up-no-changes": {goal: Up{}, model: &serving},
		"up-prune": {goal: Up{Prune: true, Volumes: api.DeleteVolumes}, model: &serving,
			specNodes: []string{"a", "c"}},
		"up-rollout": {goal: Up{Rollout: true, Timeout: 10 * time.Minute}, model: &stale,
			specNodes: []string{"a", "b", "c"}},
		"reserve":           {goal: Reserve{}},
		"replace":           {goal: Replace{Stale: true, Timeout: 10 * time.Minute}, model: &stale},
		"replace-shared-ip": {goal: Replace{Nodes: []string{modelNode}}, mode: api.SharedIP, model: &serving},
		"abort":             {goal: Abort{}, model: &cutOver},
		"resize":            {goal: Resize{Nodes: []string{modelNode}}, model: &serving},
		"failover":          {goal: Failover{Node: modelNode}, mode: api.SharedIP, model: &standby},
		"down":              {goal: Down{Volumes: api.DeleteVolumes}, model: &serving},
		"status":            {goal: Status{}, model: &cutOver},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			account := newModelAccount(test.mode, []string{modelNode, "b"}, []api.Volume{{Name: "data", Size: 10}})
			listings := state.Listings{Catalog: modelCatalog}
			if test.model != nil {
				listings = account.buildListings(*test.model)
			} else {
				account.getGroup().NoFirewall = false
			}
			if test.specNodes != nil {
				account.getGroup().Nodes = test.specNodes
			}
			result := planGoal(test.goal, account.newRenderer(test.goal, listings))
			if err := result.Err(); err != nil {
				t.Fatal(err)
			}
			encoded := encodePlan(t, result.Plan)
			compareWithGolden(t, name, encoded)

			var decoded plan.Plan
			if err := json.Unmarshal([]byte(encoded), &decoded); err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(encoded, encodePlan(t, &decoded)); diff != "" {
				t.Errorf("the plan changes in a round trip (-original +decoded):\n%s", diff)
			}
			if err := plan.Verify(result.Plan, &decoded, plan.ApproveSpending); err != nil {
				t.Errorf("the decoded plan does not approve the original: %v", err)
			}
		})
	}
}

func encodePlan(t *testing.T, p *plan.Plan) string {
	t.Helper()
	encoded, err := json.MarshalIndent(p, "", "\t")
	if err != nil {
		t.Fatal(err)
	}
	return string(encoded) + "\n"
}

func compareWithGolden(t *testing.T, name, actual string) {
	t.Helper()
	path := filepath.Join("..", "..", "..", "testdata", "plans", name+".golden")
	if *updatesGolden {
		if err := os.WriteFile(path, []byte(actual), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	expected, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(expected), actual); diff != "" {
		t.Errorf("%s (-expected +actual); run with -update to accept:\n%s", path, diff)
	}
}
