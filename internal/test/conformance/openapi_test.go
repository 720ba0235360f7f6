package conformance

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/gorillamux"

	"github.com/flotilla/flotilla/internal/simulator"
	"github.com/flotilla/flotilla/orchestrator"
)

// A validatingTransport validates each request and response against the OpenAPI spec.
type validatingTransport struct {
	t      *testing.T
	router routers.Router
	api    *simulator.Simulator

	mu           sync.Mutex
	operationIDs map[string]bool // the operations that were requested
}

func (v *validatingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	route, params, err := v.router.FindRoute(r)
	if err != nil {
		v.t.Errorf("%s %s: %v", r.Method, r.URL.Path, err)
		return nil, err
	}
	options := &openapi3filter.Options{
		AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, SkipSettingDefaults: true,
		IncludeResponseStatus: true,
	}
	requestInput := &openapi3filter.RequestValidationInput{
		Request: r, PathParams: params, Route: route, Options: options,
	}
	if err := openapi3filter.ValidateRequest(r.Context(), requestInput); err != nil {
		v.t.Errorf("invalid request %s %s: %.600v", r.Method, r.URL.Path, err)
	}
	response, err := v.api.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	body, _ := io.ReadAll(response.Body)
	response.Body = io.NopCloser(bytes.NewReader(body))
	responseInput := &openapi3filter.ResponseValidationInput{
		RequestValidationInput: requestInput, Status: response.StatusCode, Header: response.Header, Options: options,
	}
	if err := openapi3filter.ValidateResponse(r.Context(), responseInput.SetBodyBytes(body)); err != nil {
		v.t.Errorf("invalid response to %s %s: %.600v", r.Method, r.URL.Path, err)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.operationIDs[route.Operation.OperationID] = true
	return response, nil
}

func TestRequestsAndResponsesMatchOpenAPISpec(t *testing.T) {
	specPath := os.Getenv("FLOTILLA_OPENAPI")
	if specPath == "" {
		t.Skip("set FLOTILLA_OPENAPI to DigitalOcean's OpenAPI spec, as one file")
	}
	spec, err := openapi3.NewLoader().LoadFromFile(specPath)
	if err != nil {
		t.Fatal(err)
	}
	patchFirewallSchemas(spec)
	router, err := gorillamux.NewRouter(spec)
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		api := simulator.New(simulator.Config{
			DropletLimit: 300,
			Faults:       []simulator.Fault{simulator.PendingEvent, simulator.DelayedEmptyProject, simulator.TagExists},
		})
		api.Edit(addUnownedResources)
		transport := &validatingTransport{t: t, router: router, api: api, operationIDs: map[string]bool{}}
		runLifecycle(t, orchestrator.Config{Token: "test", Transport: transport}, "nyc3", setOptionalSettings)
		runImport(t, api, orchestrator.Config{Token: "test", Transport: transport})
		if len(transport.operationIDs) < 38 {
			t.Errorf("%d operations were requested, expected at least 38: %v",
				len(transport.operationIDs), transport.operationIDs)
		}
	})
}

// runImport imports a droplet with a volume into a group whose image is given by name, and gives it back.
func runImport(t *testing.T, api *simulator.Simulator, config orchestrator.Config) {
	t.Helper()
	api.Edit(func(account *simulator.Account) {
		account.AddVolume("legacy-disk", account.AddDroplet("legacy"))
		account.AddImage("base image")
	})
	config.Prober = func(context.Context, orchestrator.Attempt) error { return orchestrator.ErrNotProbed }
	cluster := newTestCluster(t, config)
	cluster.spec.Groups = []orchestrator.Group{{
		Name: "n", Nodes: []string{"node"}, Volumes: []orchestrator.Volume{{Name: "data", Size: 1}},
		Settings: orchestrator.Settings{Region: "nyc3", Size: "s-1vcpu-1gb", Image: "base image"},
	}}
	imported := cluster.runGoal(orchestrator.Import{Droplets: []orchestrator.DropletImport{{Node: "node",
		Droplet: "legacy"}}})
	cluster.requireCondition("the volume to be imported", imported.Bill.Volumes == 1)
	undone := cluster.runGoal(orchestrator.UndoImport{Nodes: []string{"node"}})
	cluster.requireCondition("the volume to be given back", undone.Bill.Volumes == 0)
}

func addUnownedResources(account *simulator.Account) {
	account.AddProject("shop", "")
	for range 250 {
		account.AddDroplet("unowned")
	}
}

func setOptionalSettings(group *orchestrator.Group) {
	group.Tags = []string{"blue"}
	group.Project = "shop"
	group.VPC = "private-nyc3"
	group.SSHKeys = []string{"laptop"}
	group.IPv6 = true
	group.Monitoring = true
	group.Backups = true
}

// patchFirewallSchemas corrects the only known difference between the spec and the API. The spec requires ports in
// every firewall rule. The API has rejected "0", and accepts an ICMP rule without ports, which is what DigitalOcean's
// clients send.
func patchFirewallSchemas(spec *openapi3.T) {
	for _, operation := range []*openapi3.Operation{
		spec.Paths.Value("/v2/firewalls").Post,
		spec.Paths.Value("/v2/firewalls/{firewall_id}").Put,
	} {
		allowICMPWithoutPorts(operation.RequestBody.Value.Content.Get("application/json").Schema)
	}
}

// allowICMPWithoutPorts patches every firewall rule schema in ref, recursively.
func allowICMPWithoutPorts(ref *openapi3.SchemaRef) {
	if ref == nil {
		return
	}
	schema := ref.Value
	if slices.Equal(schema.Required, []string{"protocol", "ports"}) {
		icmpSchema := openapi3.NewObjectSchema().WithProperty("protocol", openapi3.NewStringSchema().WithEnum("icmp"))
		schema.AnyOf = openapi3.NewAnyOfSchema(icmpSchema, &openapi3.Schema{Required: schema.Required}).AnyOf
		schema.Required = []string{"protocol"}
	}
	for _, child := range slices.Concat(schema.AllOf, slices.Collect(maps.Values(schema.Properties))) {
		allowICMPWithoutPorts(child)
	}
	allowICMPWithoutPorts(schema.Items)
}
