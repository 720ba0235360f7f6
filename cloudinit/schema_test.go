//go:build lab

package cloudinit

import (
	"encoding/json"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A jsonSchema has the JSON Schema keywords that constrain the type of a value.
type jsonSchema struct {
	Ref                           string `json:"$ref"`
	Type, Items                   json.RawMessage
	Properties, PatternProperties map[string]jsonSchema
	OneOf, AnyOf, AllOf           []jsonSchema
	Defs                          map[string]jsonSchema `json:"$defs"`
}

// A schemaComparer compares flotilla's schemas with cloud-init's JSON Schema.
type schemaComparer struct {
	t            *testing.T
	definitions  map[string]jsonSchema
	upstreamKeys map[*schema][]string // the JSON Schema properties that correspond to each local schema
}

// assertAccepts asserts that local accepts every type and property that upstream accepts at keyPath.
func (c *schemaComparer) assertAccepts(keyPath string, upstream jsonSchema, local *schema) {
	if local == nil {
		c.t.Errorf("%s is missing from configSchema", keyPath)
		return
	}
	if local == anySchema {
		return
	}
	if upstream.Ref != "" {
		c.assertAccepts(keyPath, c.definitions[path.Base(upstream.Ref)], local)
	}
	for _, subschema := range slices.Concat(upstream.OneOf, upstream.AnyOf, upstream.AllOf) {
		c.assertAccepts(keyPath, subschema, local)
	}
	for typeName, isAllowed := range map[string]bool{
		"string": local.allowsScalar, "integer": local.allowsScalar, "boolean": local.allowsScalar,
		"array": local.items != nil, "object": local.properties != nil,
	} {
		if !isAllowed && strings.Contains(string(upstream.Type), typeName) {
			c.t.Errorf("%s: configSchema rejects the type %s, which cloud-init accepts", keyPath, typeName)
		}
	}
	var itemSchema jsonSchema
	if err := json.Unmarshal(upstream.Items, &itemSchema); err == nil {
		c.assertAccepts(keyPath+"[]", itemSchema, local.items)
	}
	for key, propertySchema := range upstream.Properties {
		if local.allowsHyphens {
			key = strings.ReplaceAll(key, "-", "_")
		}
		c.upstreamKeys[local] = append(c.upstreamKeys[local], key)
		c.assertAccepts(keyPath+"."+key, propertySchema, local.properties[key])
	}
	for _, propertySchema := range upstream.PatternProperties {
		c.assertAccepts(keyPath+".*", propertySchema, local.properties["*"])
	}
}

func TestConfigSchemaMatchesCloudInitJSONSchema(t *testing.T) {
	data, err := os.ReadFile(filepath.Join(os.Getenv("FLOTILLA_LAB_ROOT"),
		"host/usr/lib/python3/dist-packages/cloudinit/config/schemas/schema-cloud-config-v1.json"))
	if err != nil {
		t.Fatal(err)
	}
	var root jsonSchema
	if err := json.Unmarshal(data, &root); err != nil {
		t.Fatal(err)
	}
	comparer := &schemaComparer{t: t, definitions: root.Defs, upstreamKeys: map[*schema][]string{}}
	comparer.assertAccepts("config", root, configSchema)

	delete(comparer.upstreamKeys, configSchema) // configSchema also has the keys of earlier releases
	for local, upstreamKeys := range comparer.upstreamKeys {
		for key := range local.properties {
			// The users module reads the key "default", which the JSON Schema omits.
			if !slices.Contains(upstreamKeys, key) && key != "default" {
				t.Errorf("cloud-init's JSON Schema has no key %q in the mapping with key %q", key, upstreamKeys[0])
			}
		}
	}
	if mappingCount := len(comparer.upstreamKeys); mappingCount < 10 {
		t.Errorf("compared %d mappings, expected at least 10", mappingCount)
	}
}
