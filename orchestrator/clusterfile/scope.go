package clusterfile

import (
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/template"
	"github.com/flotilla/flotilla/orchestrator"
)

// A phase determines which variables an expression can refer to.
type phase int

const (
	loadPhase    phase = iota // input variables and the cluster name
	clusterPhase              // also every node and its IP
	nodePhase                 // also self
)

// phasesByRootName maps each top-level name to the first phase in which it is available.
var phasesByRootName = map[string]phase{
	"var": loadPhase, "local": loadPhase, "path": loadPhase, "cluster": loadPhase,
	"nodes": clusterPhase, "group": clusterPhase, "droplet": clusterPhase,
	"self": nodePhase, "peers": nodePhase, "count": nodePhase,
}

// A scope provides the values of a phase. It caches each value,
// so a local that is the same for all nodes is evaluated once.
type scope struct {
	file                   *File
	parent                 *scope
	phase                  phase
	cluster                *orchestrator.Cluster
	hasUnknownPlaceholders bool // placeholder addresses are unknown values instead of strings
	self                   orchestrator.Self
	isRegionScope          bool     // a node scope that has only the node's name, group and index
	cache                  sync.Map // from name to cacheEntry
}

type cacheEntry struct {
	value          cty.Value
	err            error
	interpolations []template.Interpolation // set only for a local
}

func (f *File) getClusterScope(cluster *orchestrator.Cluster) *scope {
	newScope := &scope{file: f, parent: f.rootScope, phase: clusterPhase, cluster: cluster}
	stored, _ := f.clusterScopes.LoadOrStore(cluster, newScope)
	return stored.(*scope)
}

func (f *File) newScopeWithUnknowns(cluster *orchestrator.Cluster) *scope {
	return &scope{file: f, parent: f.rootScope, phase: clusterPhase, cluster: cluster, hasUnknownPlaceholders: true}
}

func (s *scope) newNodeScope(self orchestrator.Self) *scope {
	return &scope{
		file: s.file, parent: s, phase: nodePhase, cluster: s.cluster, self: self,
		hasUnknownPlaceholders: s.hasUnknownPlaceholders,
	}
}

func (f *File) newRegionScope(node orchestrator.Node) *scope {
	return &scope{
		file: f, parent: f.rootScope, phase: nodePhase, cluster: &orchestrator.Cluster{},
		self: orchestrator.Self{Node: node}, isRegionScope: true,
	}
}

// hasResolvedNode reports whether any expression in s has referred to self or count.
func (s *scope) hasResolvedNode() bool {
	_, hasSelf := s.cache.Load("self")
	_, hasCount := s.cache.Load("count")
	return hasSelf || hasCount
}

// provides reports whether s has the value of reference, whose root name is defined.
func (s *scope) provides(reference hcl.Traversal) bool {
	requiredPhase := phasesByRootName[reference.RootName()]
	if !s.isRegionScope || requiredPhase == loadPhase {
		return requiredPhase <= s.phase
	}
	return slices.Contains([]string{"count.index", "self.index", "self.name", "self.group"}, formatReference(reference))
}

// findScope returns s, or the ancestor of s, whose phase is target.
func (s *scope) findScope(target phase) *scope {
	for s.phase > target {
		s = s.parent
	}
	return s
}

// getOrCompute takes no lock, so it cannot deadlock. Concurrent calls may both run computeValue, which is harmless.
func (s *scope) getOrCompute(name string, computeValue func() (cty.Value, error)) (cty.Value, error) {
	stored, ok := s.cache.Load(name)
	if !ok {
		value, err := computeValue()
		stored, _ = s.cache.LoadOrStore(name, cacheEntry{value: value, err: err})
	}
	entry := stored.(cacheEntry)
	return entry.value, entry.err
}

func (s *scope) getBuiltin(name string) cty.Value {
	value, _ := s.getOrCompute(name, func() (cty.Value, error) { return s.computeBuiltin(name), nil })
	return value
}

func (f *File) evaluateClusterName(stack []string) (string, error) {
	const key = "cluster.name"
	if slices.Contains(stack, key) {
		return "", template.Errorf(diag.DependencyCycle, f.cluster.location, "%s depends on itself", key)
	}
	name, err := f.rootScope.getOrCompute(key, func() (cty.Value, error) {
		d := f.rootScope.newDecoder(f.cluster)
		d.stack = append(slices.Clip(stack), key)
		// Tags are case-insensitive, so names that differ only in case identify the same cluster.
		name := strings.ToLower(d.decodeString("name", ""))
		return cty.StringVal(name), d.joinErrors()
	})
	return name.AsString(), err
}
