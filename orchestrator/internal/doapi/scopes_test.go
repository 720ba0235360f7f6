package doapi

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestEndpointScopesMatchOpenAPISpec(t *testing.T) {
	specPath := os.Getenv("FLOTILLA_OPENAPI")
	if specPath == "" {
		t.Skip("set FLOTILLA_OPENAPI to DigitalOcean's OpenAPI spec, as one file")
	}
	data, err := os.ReadFile(specPath)
	if err != nil {
		t.Fatal(err)
	}
	var spec struct {
		Paths map[string]map[string]struct{ Security []map[string][]string }
	}
	if err := json.Unmarshal(data, &spec); err != nil {
		t.Fatal(err)
	}
	parameterPattern := regexp.MustCompile(`\{\w+\}`)
	scopes := map[string][]string{}
	for path, operations := range spec.Paths {
		for method, operation := range operations {
			key := strings.ToUpper(method) + " " + parameterPattern.ReplaceAllString(path, "*")
			for _, requirement := range operation.Security {
				scopes[key] = append(scopes[key], requirement["bearer_auth"]...)
			}
		}
	}
	for _, endpoint := range endpointScopes {
		key := endpoint.method + " /v2/" + endpoint.pathPattern
		if !slices.Contains(scopes[key], endpoint.scope) {
			t.Errorf("%s: the table has %s, and the spec has %v", key, endpoint.scope, scopes[key])
		}
	}
}
