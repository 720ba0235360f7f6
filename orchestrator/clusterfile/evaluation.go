package clusterfile

import (
	"errors"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/template"
)

// implicitNames lists the variables that a template can refer to without being passed them.
var implicitNames = []string{"self", "peers", "nodes", "group", "cluster"}

// An evaluation is the state of evaluating an expression and the locals that it refers to.
type evaluation struct {
	*scope
	subject  string   // the name of the expression in error messages
	stack    []string // the enclosing locals and validations, for cycle detection
	bindings map[string]cty.Value
	trace    template.Trace

	requiredPhase phase // the latest phase of any resolved reference
	// phaseErr reports a reference that is not available in the phase of the scope.
	// It is stored separately from the result, because try() could discard it.
	phaseErr error
}

func (s *scope) evaluateExpression(expr hcl.Expression, subject string) (cty.Value, error) {
	return (&evaluation{scope: s, subject: subject}).evaluateTopLevel(expr)
}

// evaluateTopLevel evaluates expr, rejects an unknown result, and adds hints to the errors.
func (e *evaluation) evaluateTopLevel(expr hcl.Expression) (cty.Value, error) {
	value, err := e.resolveAndEvaluate(expr)
	if e.phaseErr != nil {
		return cty.DynamicVal, e.phaseErr
	}
	if err == nil && !e.hasUnknownPlaceholders && !value.IsWhollyKnown() {
		// Every input is known, but some functions return an unknown value for a null argument.
		return cty.DynamicVal, template.Errorf(diag.InvalidExpression, expr.Range(),
			"%s has no value because a function was called with a null argument", e.subject)
	}
	errs := diag.Split(err)
	for i, cause := range errs {
		switch {
		case errors.Is(cause, fs.ErrNotExist):
			errs[i] = missingInputError{cause}
		case e.requiredPhase == loadPhase: // the expression refers to no node
		case strings.Contains(cause.Error(), "null"):
			errs[i] = e.addNullIPHint(cause)
		case dropletAttributePattern.MatchString(cause.Error()):
			errs[i] = diag.Wrap(cause).
				WithHint("a droplet is assigned its addresses after its user_data is rendered; use self.ip, " +
					"droplet.GROUP[0].private_ip of another group, " +
					"or on the node $FLOTILLA_PRIVATE_IP from /etc/flotilla/env")
		}
	}
	return value, errors.Join(errs...)
}

var dropletAttributePattern = regexp.MustCompile(`attribute named "(private_ip|public_ip|ipv4_address\w*)"$`)

// addNullIPHint adds a hint to err that names the groups without reserved IPs, if there are any.
func (s *scope) addNullIPHint(err error) error {
	var groupNames []string
	for _, node := range s.cluster.Nodes {
		if !node.IP.IsValid() && node.Index == 0 {
			groupNames = append(groupNames, node.Group)
		}
	}
	if groupNames == nil {
		return err
	}
	return diag.Wrap(err).
		WithHint(`group %s has reserved_ip = "none", so its ip is null; other groups can use droplet.%s[0].private_ip`,
			strings.Join(groupNames, " and group "), groupNames[0])
}

// resolveAndEvaluate resolves every reference in expr, even in a branch that is not taken,
// so that an invalid reference is rejected regardless of the input values.
func (e *evaluation) resolveAndEvaluate(expr hcl.Expression) (cty.Value, error) {
	variables := map[string]cty.Value{}
	membersByRootName := map[string]map[string]cty.Value{"var": {}, "local": {}}
	var errs []error
	for _, reference := range expr.Variables() {
		var err error
		rootName := reference.RootName()
		switch iterator, isBound := e.bindings[rootName]; {
		case isBound:
			variables[rootName] = iterator
		case membersByRootName[rootName] != nil:
			err = e.resolveMember(reference, membersByRootName[rootName])
		default:
			variables[rootName], err = e.resolveBuiltin(reference)
		}
		errs = append(errs, err)
	}
	if err := diag.JoinDistinct(errs...); err != nil {
		return cty.DynamicVal, err
	}
	for rootName, members := range membersByRootName {
		if len(members) > 0 {
			variables[rootName] = cty.ObjectVal(members)
		}
	}
	return e.file.engine.EvaluateExpression(expr, variables, e.resolveImplicit, &e.trace)
}

func (e *evaluation) resolveImplicit(reference hcl.Traversal) (cty.Value, bool, error) {
	if !slices.Contains(implicitNames, reference.RootName()) {
		return cty.DynamicVal, false, nil
	}
	value, err := e.resolveBuiltin(reference)
	return value, true, err
}

// getMemberName returns "x" for a reference such as var.x or var["x"].
func getMemberName(reference hcl.Traversal) (name string, ok bool) {
	if len(reference) > 1 {
		switch step := reference[1].(type) {
		case hcl.TraverseAttr:
			return step.Name, true
		case hcl.TraverseIndex:
			if step.Key.Type() == cty.String {
				return step.Key.AsString(), true
			}
		}
	}
	return "", false
}

func formatReference(reference hcl.Traversal) string {
	if name, ok := getMemberName(reference); ok {
		return reference.RootName() + "." + name
	}
	return reference.RootName()
}

// checkDeclaration returns an error unless reference names a declared variable or local.
func (f *File) checkDeclaration(reference hcl.Traversal) error {
	rootName := reference.RootName()
	location := reference.SourceRange()
	name, ok := getMemberName(reference)
	switch {
	case !ok:
		return template.Errorf(diag.InvalidExpression, location,
			"%s must be followed by a name, such as %[1]s.example", rootName)
	case rootName == "var" && f.variables[name] == nil:
		return template.Errorf(diag.InvalidVariable, location, "var.%s is not declared", name).
			WithClosestMatch(name, lists.SortedKeys(f.variables))
	case rootName == "local" && f.locals[name] == nil:
		return template.Errorf(diag.InvalidExpression, location, "local.%s is not declared", name).
			WithClosestMatch(name, lists.SortedKeys(f.locals))
	}
	return nil
}

// resolveMember evaluates the variable or local that reference names, and stores it in members.
func (e *evaluation) resolveMember(reference hcl.Traversal, members map[string]cty.Value) error {
	err := e.file.checkDeclaration(reference)
	if err != nil {
		return err
	}
	name, _ := getMemberName(reference)
	if reference.RootName() == "var" {
		members[name], err = e.file.evaluateVariable(name, e.stack)
	} else {
		members[name], err = e.evaluateLocal(name, reference.SourceRange())
	}
	return err
}

func (e *evaluation) evaluateLocal(name string, location hcl.Range) (cty.Value, error) {
	key := "local." + name
	for ancestor := e.scope; ancestor != nil; ancestor = ancestor.parent {
		if stored, ok := ancestor.cache.Load(key); ok {
			entry := stored.(cacheEntry)
			e.requiredPhase = max(e.requiredPhase, ancestor.phase)
			e.trace.AddInterpolations(entry.interpolations...)
			return entry.value, entry.err
		}
	}
	if i := slices.Index(e.stack, key); i >= 0 {
		cycle := append(slices.Clone(e.stack[i:]), key)
		return cty.DynamicVal, template.Errorf(diag.DependencyCycle, location,
			"%s depends on itself: %s", key, strings.Join(cycle, " uses "))
	}
	if len(e.stack) > template.MaxDepth {
		return cty.DynamicVal, template.Errorf(diag.InvalidExpression, location, "%s: %w", key, template.ErrTooDeep)
	}
	nested := &evaluation{scope: e.scope, subject: e.subject, stack: append(slices.Clip(e.stack), key)}
	value, err := nested.resolveAndEvaluate(e.file.locals[name].Expr)
	e.requiredPhase = max(e.requiredPhase, nested.requiredPhase)
	if nested.phaseErr != nil {
		e.phaseErr = nested.phaseErr
		return cty.DynamicVal, nested.phaseErr
	}
	e.findScope(nested.requiredPhase).cache.Store(key, cacheEntry{value, err, nested.trace.Interpolations})
	e.trace.AddInterpolations(nested.trace.Interpolations...)
	return value, err
}

func (e *evaluation) resolveBuiltin(reference hcl.Traversal) (cty.Value, error) {
	rootName := reference.RootName()
	requiredPhase, isDefined := phasesByRootName[rootName]
	if !isDefined {
		return cty.DynamicVal,
			template.NewUnknownNameError(reference, "undefined name", slices.Collect(maps.Keys(phasesByRootName)))
	}
	isDropletInAllowBlock := rootName == "droplet" && strings.HasPrefix(e.subject, "allow.")
	if !e.provides(reference) || isDropletInAllowBlock {
		e.phaseErr = e.newPhaseError(reference)
		return cty.DynamicVal, e.phaseErr
	}
	e.requiredPhase = max(e.requiredPhase, requiredPhase)
	name, hasMember := getMemberName(reference)
	hasGroupRoot := rootName == "group" || rootName == "droplet"
	isGroupReference := hasMember && hasGroupRoot
	if isGroupReference && !slices.Contains(e.file.ListGroupNames(), name) {
		return cty.DynamicVal, template.Errorf(diag.InvalidExpression, reference.SourceRange(),
			"group %q is not declared", name).WithClosestMatch(name, e.file.ListGroupNames())
	}
	if rootName == "cluster" {
		clusterName, err := e.file.evaluateClusterName(e.stack)
		return cty.ObjectVal(map[string]cty.Value{"name": cty.StringVal(clusterName)}), err
	}
	return e.findScope(requiredPhase).getBuiltin(rootName), nil
}

func (e *evaluation) newPhaseError(reference hcl.Traversal) error {
	localChain := ""
	locals := lists.Filter(e.stack, func(key string) bool { return strings.HasPrefix(key, "local.") })
	if len(locals) > 0 {
		localChain = " (through " + strings.Join(locals, ", ") + ")"
	}
	var hint string
	switch {
	case e.isRegionScope:
		hint = "the region is evaluated before any IP exists, " +
			"so it can depend only on variables, count.index, self.index, self.name and self.group"
	case e.phase != clusterPhase:
		hint = "the value is evaluated before any IP or droplet exists, " +
			"so it can depend only on variables and on locals derived from variables"
	case phasesByRootName[reference.RootName()] == nodePhase:
		hint = "the value is not evaluated per node; use nodes or group.NAME"
	default:
		hint = "the firewall is created before any droplet; traffic between the cluster's nodes is always allowed"
	}
	return template.Errorf(diag.InvalidExpression, reference.SourceRange(),
		"%s cannot depend on %s%s", e.subject, formatReference(reference), localChain).WithHint("%s", hint)
}
