// Package template evaluates expressions and templates as Terraform does, with
// all of its deterministic functions. It redacts sensitive values in errors,
// and can redact them in a string without redacting the surrounding text.
package template

import (
	"maps"
	"sync"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
)

// An Engine evaluates expressions whose paths are relative to a base directory. It reads
// each file once, so that all nodes get the same content. It is safe for concurrent use.
type Engine struct {
	baseDir       string
	rootCtx       *hcl.EvalContext
	fileCache     cache[[]byte]
	templateCache cache[*parsedTemplate]

	// ShowSensitive allows errors to quote sensitive values.
	ShowSensitive bool
}

// New returns an engine that resolves relative paths against baseDir.
func New(baseDir string) *Engine {
	engine := &Engine{baseDir: baseDir, rootCtx: &hcl.EvalContext{Functions: maps.Clone(getPureFunctions())}}
	maps.Copy(engine.rootCtx.Functions, engine.newFileFunctions())
	return engine
}

// DefineFunction adds a function. Call it before any evaluation. The errors of spec.Impl must not quote a secret.
func (e *Engine) DefineFunction(name string, spec function.Spec) {
	impl := spec.Impl
	spec.Impl = func(args []cty.Value, resultType cty.Type) (cty.Value, error) {
		value, err := impl(args, resultType)
		if err != nil {
			err = safeError{err}
		}
		return value, err
	}
	e.rootCtx.Functions[name] = function.New(&spec)
}

// An ImplicitResolver resolves a reference to a variable that was not passed to the template.
// ok is false if the variable does not exist.
type ImplicitResolver func(reference hcl.Traversal) (value cty.Value, ok bool, err error)

// EvaluateExpression evaluates expr, and records its interpolations in trace. resolveImplicit may be nil.
func (e *Engine) EvaluateExpression(
	expr hcl.Expression, variables map[string]cty.Value, resolveImplicit ImplicitResolver, trace *Trace,
) (cty.Value, error) {
	return evaluator{Engine: e, resolveImplicit: resolveImplicit, trace: trace}.evaluateExpression(expr, variables)
}

// A cache computes the value of each key once.
type cache[T any] struct{ entries sync.Map }

func (c *cache[T]) getOrCompute(key string, computeValue func() (T, error)) (T, error) {
	entry, ok := c.entries.Load(key)
	if !ok {
		entry, _ = c.entries.LoadOrStore(key, sync.OnceValues(computeValue))
	}
	return entry.(func() (T, error))()
}
