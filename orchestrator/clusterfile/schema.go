package clusterfile

import (
	"errors"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/template"
)

// A blockSchema lists the attributes and nested block types of a block, separated by spaces.
// The suffix "!" marks a required attribute.
type blockSchema struct {
	attributes, blockTypes string
	canHaveDynamicBlocks   bool
}

const inheritedAttributes = "region size image tags vpc project tls ipv6 monitoring backups " +
	"ssh_keys ssh_user reserved_ip firewall skip_checks "

var schemasByType = map[string]blockSchema{
	"cluster": {
		attributes:           inheritedAttributes + "name! id protect key",
		blockTypes:           "boot allow",
		canHaveDynamicBlocks: true,
	},
	"group": {
		attributes:           inheritedAttributes + "count names user_data ips depends_on stateless on_change hosts",
		blockTypes:           "boot allow part ready leave drain volume file",
		canHaveDynamicBlocks: true,
	},
	"output":     {attributes: "value! description sensitive depends_on"},
	"variable":   {attributes: "type default description sensitive nullable ephemeral", blockTypes: "validation"},
	"validation": {attributes: "condition! error_message!"},
	"boot":       {attributes: "enabled wait outbound bind guard"},
	"allow":      {attributes: "ports protocol from"},
	"part":       {attributes: "content! content_type filename merge_type"},
	"ready":      {attributes: "tcp http ssh command"},
	"leave":      {attributes: "ssh command"},
	"drain":      {attributes: "ssh command"},
	"volume":     {attributes: "size! mount filesystem"},
	"file":       {attributes: "content! mode owner"},
	"dynamic":    {attributes: "for_each! iterator", blockTypes: "content"},
}

// labelNamesByType has the nested block types that take a label.
var labelNamesByType = map[string]string{"volume": "name", "file": "path"}

// A block conforms to its schema. Its attributes are not evaluated.
type block struct {
	blockType, label string
	location         hcl.Range
	attributes       hcl.Attributes
	children         []*block

	// A dynamic block expands to one instance for each element of forEach.
	forEach      hcl.Expression
	iteratorName string
}

func (b *block) listChildren(blockType string) []*block {
	return slices.DeleteFunc(slices.Clone(b.children), func(child *block) bool { return child.blockType != blockType })
}

func readContent(body hcl.Body, schema blockSchema) (*hcl.BodyContent, error) {
	bodySchema := &hcl.BodySchema{}
	for field := range strings.FieldsSeq(schema.attributes) {
		name, isRequired := strings.CutSuffix(field, "!")
		bodySchema.Attributes = append(bodySchema.Attributes, hcl.AttributeSchema{Name: name, Required: isRequired})
	}
	for blockType := range strings.FieldsSeq(schema.blockTypes) {
		header := hcl.BlockHeaderSchema{Type: blockType}
		if labelName, hasLabel := labelNamesByType[blockType]; hasLabel {
			header.LabelNames = []string{labelName}
		}
		bodySchema.Blocks = append(bodySchema.Blocks, header)
	}
	if schema.canHaveDynamicBlocks {
		header := hcl.BlockHeaderSchema{Type: "dynamic", LabelNames: []string{"type"}}
		bodySchema.Blocks = append(bodySchema.Blocks, header)
	}
	content, diags := body.Content(bodySchema)
	slices.SortStableFunc(diags, func(a, b *hcl.Diagnostic) int { return a.Subject.Start.Byte - b.Subject.Start.Byte })
	return content, convertSchemaDiagnostics(diags)
}

// terraformEquivalents maps an unsupported Terraform keyword to a hint that names the flotilla equivalent.
var terraformEquivalents = map[string]string{
	"for_each":  "list the nodes in names, and use self.name",
	"vpc_uuid":  "set vpc to the name or ID of the VPC",
	"resource":  "declare droplets and their reserved IPs with a group block",
	"provider":  "the token is read from DIGITALOCEAN_TOKEN or doctl",
	"lifecycle": "a droplet is replaced only by replace or up --rollout, so there are no changes to ignore",
}

// convertSchemaDiagnostics converts diags to errors with hints from terraformEquivalents.
func convertSchemaDiagnostics(diags hcl.Diagnostics) error {
	for _, diagnostic := range diags {
		if !strings.HasPrefix(diagnostic.Summary, "Unsupported") {
			continue
		}
		for keyword, hint := range terraformEquivalents {
			if strings.Contains(diagnostic.Detail, `"`+keyword+`"`) {
				diagnostic.Extra = []diag.Message{diag.Sprintf("%s", hint)}
			}
		}
	}
	return overrideCode(diag.InvalidClusterFile, template.ConvertDiagnostics(diags))
}

func newSchemaError(location hcl.Range, format string, args ...any) *diag.Error {
	return template.Errorf(diag.InvalidClusterFile, location, format, args...)
}

func readBlock(source *hcl.Block, blockType string) (*block, error) {
	schema := schemasByType[blockType]
	content, err := readContent(source.Body, schema)
	result := &block{blockType: blockType, location: source.DefRange, attributes: content.Attributes}
	if len(source.Labels) > 0 {
		result.label = source.Labels[0]
	}
	errs := []error{err}
	for name, attribute := range result.attributes {
		// In JSON, depends_on and the type and default of a variable are not templates.
		if blockType != "variable" && name != "depends_on" {
			attribute.Expr, err = convertToNativeSyntax(attribute.Expr)
			errs = append(errs, err)
		}
	}
	for _, childSource := range content.Blocks {
		var child *block
		if childSource.Type == "dynamic" {
			child, err = readDynamicBlock(childSource, schema)
		} else {
			child, err = readBlock(childSource, childSource.Type)
		}
		result.children = append(result.children, child)
		errs = append(errs, err)
	}
	return result, errors.Join(errs...)
}

func readDynamicBlock(source *hcl.Block, parentSchema blockSchema) (*block, error) {
	blockType := source.Labels[0]
	if !slices.Contains(strings.Fields(parentSchema.blockTypes), blockType) {
		return nil, newSchemaError(source.DefRange, "unsupported dynamic block type %q", blockType).
			WithHint("the supported block types are: %s", parentSchema.blockTypes)
	}
	if _, hasLabel := labelNamesByType[blockType]; hasLabel {
		return nil, newSchemaError(source.DefRange, "a %s block cannot be dynamic", blockType).
			WithHint("declare each %s in its own block", blockType)
	}
	content, err := readContent(source.Body, schemasByType["dynamic"])
	if err != nil {
		return nil, err
	}
	if len(content.Blocks) != 1 {
		return nil, newSchemaError(source.DefRange,
			"a dynamic block requires exactly one content block, got %d", len(content.Blocks))
	}
	result, err := readBlock(content.Blocks[0], blockType)
	result.forEach = content.Attributes["for_each"].Expr
	result.iteratorName = blockType
	if iterator := content.Attributes["iterator"]; iterator != nil {
		result.iteratorName = hcl.ExprAsKeyword(iterator.Expr)
		if result.iteratorName == "" {
			return nil, newSchemaError(iterator.Range, "iterator must be an unquoted identifier")
		}
	}
	return result, err
}

var fileSchema = &hcl.BodySchema{Blocks: []hcl.BlockHeaderSchema{
	{Type: "cluster"}, {Type: "locals"},
	{Type: "group", LabelNames: []string{"name"}}, {Type: "variable", LabelNames: []string{"name"}},
	{Type: "output", LabelNames: []string{"name"}},
}}

// A symbolTable maps each declared name to the location of its latest declaration.
type symbolTable map[string]hcl.Range

// declareName records name, and returns an error if it is a duplicate.
func (t symbolTable) declareName(name string, location hcl.Range) error {
	previous, isDuplicate := t[name]
	t[name] = location
	if isDuplicate {
		return newSchemaError(location, "%s is already declared on line %d", name, previous.Start.Line)
	}
	return nil
}

// readDeclarations checks the top-level blocks of body against their schemas, and stores them in f.
func (f *File) readDeclarations(body hcl.Body) error {
	content, diags := body.Content(fileSchema)
	errs := []error{convertSchemaDiagnostics(diags)}
	symbols := symbolTable{}
	for _, source := range content.Blocks {
		if source.Type == "locals" {
			errs = append(errs, f.readLocals(source.Body, symbols))
			continue
		}
		declaration, err := readBlock(source, source.Type)
		name := strings.TrimSpace(source.Type + " " + declaration.label)
		errs = append(errs, err, symbols.declareName(name, declaration.location))
		if source.Type != "cluster" && !hclsyntax.ValidIdentifier(declaration.label) {
			errs = append(errs, newSchemaError(declaration.location, "%q is not a valid identifier", declaration.label).
				WithHint("start with a letter, and use letters, digits, hyphens and underscores"))
		}
		switch source.Type {
		case "cluster":
			f.cluster = declaration
		case "group":
			f.groups = append(f.groups, declaration)
		case "output":
			f.outputs = append(f.outputs, declaration)
		default:
			f.variables[declaration.label] = &variable{block: declaration}
		}
	}
	if f.cluster == nil {
		errs = append(errs, newFileError(diag.InvalidClusterFile, f.filename, "the cluster block is missing").
			WithHint(`add cluster { name = "..." }`))
	}
	return errors.Join(errs...)
}

func (f *File) readLocals(body hcl.Body, symbols symbolTable) error {
	locals, diags := body.JustAttributes()
	errs := []error{overrideCode(diag.InvalidClusterFile, template.ConvertDiagnostics(diags))}
	for _, name := range lists.SortedKeys(locals) {
		local := locals[name]
		errs = append(errs, symbols.declareName("local."+name, local.NameRange))
		var err error
		local.Expr, err = convertToNativeSyntax(local.Expr)
		errs = append(errs, err)
		f.locals[name] = local
	}
	return errors.Join(errs...)
}
