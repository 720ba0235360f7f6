package userdata

import (
	"testing"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

func TestEvaluateReadyRequiresKeyForHTTPSInTLSGroup(t *testing.T) {
	tests := map[string]struct {
		url          string
		expectsError bool
	}{
		"https": {"https://127.0.0.1/health", true},
		"http":  {"http://127.0.0.1/health", false},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			getProbe := func(api.Self, *api.Cluster) (api.Probe, error) { return api.Probe{HTTP: test.url}, nil }
			spec := api.Spec{Name: "shop", Groups: []api.Group{{Name: "db", Nodes: []string{"a"}, TLS: true,
				Ready: getProbe}}}
			cluster := state.Resolve(spec, state.Discover("shop", state.Listings{}, state.Overrides{}))
			renderer := NewRenderer(cluster, NewCache())
			_, err := renderer.EvaluateReady(cluster.Nodes[0], &state.Droplet{}, renderer.Views.Common)
			if diag.HasCode(err, diag.KeyMissing) != test.expectsError {
				t.Errorf("EvaluateReady returned %v", err)
			}
		})
	}
}
