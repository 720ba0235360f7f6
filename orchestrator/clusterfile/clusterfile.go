// Package clusterfile turns a cluster file into an [orchestrator.Spec].
//
// Evaluation is lazy. The cluster name is available without the variables
// that the groups require, and the spec is available without the variables
// that only user_data requires.
package clusterfile

import (
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/template"
	"github.com/flotilla/flotilla/orchestrator"
)

// Options are the inputs to a cluster file other than the files in its directory.
type Options struct {
	Inputs  []Input  // a later input overrides an earlier input
	Environ []string // searched for FLOTILLA_VAR_name and TF_VAR_name
	Stdin   io.Reader
	// ShowSensitive allows errors and reports to show sensitive values.
	ShowSensitive bool
	// StandIn substitutes a placeholder for a missing cluster key.
	// The placeholder is public, so it must not be used for a real droplet.
	StandIn bool
}

// A File is a parsed cluster file with the values of its variables.
type File struct {
	filename, dir string
	engine        *template.Engine

	cluster   *block
	groups    []*block
	outputs   []*block
	variables map[string]*variable
	locals    map[string]*hcl.Attribute

	// Warnings describe ignored values and the use of a placeholder key.
	Warnings []string

	key            clusterKey
	derivedSecrets sync.Map // the set of strings that secret() has returned
	rootScope      *scope
	clusterScopes  sync.Map // from *orchestrator.Cluster to *scope
}

// Load reads the cluster file at path. If path is a directory, it reads flotilla.hcl or
// flotilla.hcl.json in that directory. If path is "-", it reads options.Stdin.
func Load(path string, options Options) (*File, error) {
	file := &File{variables: map[string]*variable{}, locals: map[string]*hcl.Attribute{}}
	body, err := file.readBody(path, options.Stdin)
	if err != nil {
		return nil, err
	}
	file.engine = template.New(file.dir)
	file.engine.ShowSensitive = options.ShowSensitive
	file.rootScope = &scope{file: file}
	if err := file.readDeclarations(body); err != nil {
		return nil, err
	}
	if err := file.assignVariables(options); err != nil {
		return nil, err
	}
	file.loadKey(options.StandIn)
	return file, nil
}

// Name evaluates only the cluster name.
func (f *File) Name() (string, error) {
	return f.evaluateClusterName(nil)
}

// Check evaluates the declarations that a spec may not use: every variable with its
// validations, every local and every output. Addresses come from cluster.
func (f *File) Check(cluster *orchestrator.Cluster) error {
	var errs []error
	for _, name := range lists.SortedKeys(f.variables) {
		_, err := f.evaluateVariable(name, nil)
		errs = append(errs, err)
	}
	clusterScope := f.getClusterScope(cluster)
	for _, name := range lists.SortedKeys(f.locals) {
		// A local that depends on self is checked with the nodes that use it.
		e := &evaluation{scope: clusterScope}
		_, err := e.evaluateLocal(name, f.locals[name].NameRange)
		if e.phaseErr == nil {
			errs = append(errs, err)
		}
	}
	for _, output := range f.outputs {
		d := clusterScope.newDecoder(output)
		_, err := d.evaluateAttribute("value")
		d.decodeBool("sensitive", false)
		errs = append(errs, err, d.joinErrors())
	}
	// The variable for the cluster key may be unset if the placeholder key is used.
	errs = slices.DeleteFunc(diag.Split(errors.Join(errs...)), func(err error) bool {
		return f.key.suppressedErr != nil && err.Error() == f.key.suppressedErr.Error()
	})
	return diag.JoinDistinct(append(errs, f.checkReferences())...)
}

// checkReferences reports undeclared variables and locals in expressions that may
// never be evaluated, such as the attributes of a group whose count is 0.
func (f *File) checkReferences() error {
	errs := f.checkAttributeReferences(f.locals, "")
	blocks := append(slices.Clone(f.groups), f.cluster)
	for _, name := range lists.SortedKeys(f.variables) {
		blocks = append(blocks, f.variables[name].children...)
	}
	for _, parent := range blocks {
		errs = append(errs, f.checkAttributeReferences(parent.attributes, "")...)
		for _, child := range parent.children {
			errs = append(errs, f.checkAttributeReferences(child.attributes, child.iteratorName)...)
		}
	}
	return errors.Join(errs...)
}

func (f *File) checkAttributeReferences(attributes hcl.Attributes, iteratorName string) []error {
	var errs []error
	for _, name := range lists.SortedKeys(attributes) {
		for _, reference := range attributes[name].Expr.Variables() {
			rootName := reference.RootName()
			isVariableOrLocal := rootName == "var" || rootName == "local"
			if rootName != iteratorName && isVariableOrLocal {
				errs = append(errs, f.checkDeclaration(reference))
			}
		}
	}
	return errs
}

// An Output is the value of an output block.
type Output struct {
	Name string
	// Value is not wholly known while it depends on an address that does not exist.
	Value cty.Value
	Err   error
}

// ListOutputNames returns the names of the outputs in declaration order.
func (f *File) ListOutputNames() (names []string) {
	for _, output := range f.outputs {
		names = append(names, output.label)
	}
	return names
}

// Outputs evaluates the outputs in declaration order. See [template.Redact].
func (f *File) Outputs(cluster *orchestrator.Cluster) []Output {
	unknownScope := f.newScopeWithUnknowns(cluster)
	placeholderScope := f.getClusterScope(cluster)
	var outputs []Output
	for _, output := range f.outputs {
		d := unknownScope.newDecoder(output)
		value, err := d.evaluateAttribute("value")
		if err != nil {
			// Some functions reject an unknown address but accept a known address.
			if _, err = placeholderScope.newDecoder(output).evaluateAttribute("value"); err == nil {
				value = cty.DynamicVal
			}
		}
		if d.decodeBool("sensitive", false) {
			value = template.MarkSensitive(value)
		}
		outputs = append(outputs, Output{output.label, f.markKeySensitive(value), errors.Join(err, d.joinErrors())})
	}
	return outputs
}

// Eval evaluates expression. self may be nil.
func (f *File) Eval(expression string, cluster *orchestrator.Cluster, self *orchestrator.Self) (cty.Value, error) {
	value, err := f.getClusterScope(cluster).evaluateSource(expression, self)
	return f.markKeySensitive(value), err
}

// DependsOnPlaceholder reports whether the value that [File.Eval] has returned for the
// same arguments depends on an address that does not exist yet.
func (f *File) DependsOnPlaceholder(expression string, cluster *orchestrator.Cluster, self *orchestrator.Self) bool {
	value, err := f.newScopeWithUnknowns(cluster).evaluateSource(expression, self)
	return err != nil || !value.IsWhollyKnown() // some functions reject an unknown value
}

func (s *scope) evaluateSource(source string, self *orchestrator.Self) (cty.Value, error) {
	expr, err := template.ParseExpression([]byte(source), "expression")
	if err != nil {
		return cty.NilVal, err
	}
	if self != nil {
		s = s.newNodeScope(*self)
	}
	return s.evaluateExpression(expr, "an expression evaluated without a node")
}

// ListGroupNames returns the labels of the group blocks, which need no evaluation.
func (f *File) ListGroupNames() (names []string) {
	for _, group := range f.groups {
		names = append(names, group.label)
	}
	return names
}
