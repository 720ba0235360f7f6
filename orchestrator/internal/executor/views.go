package executor

import (
	"maps"
	"sync"
	"sync/atomic"

	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// A completeView is a group's view at a time when every address in it existed.
type completeView struct {
	renderer *userdata.Renderer
	view     userdata.CompleteView
}

type viewLookup struct {
	getView      func() (completeView, error)
	cacheVersion int
	hasFailed    atomic.Bool
}

// getCompleteView returns the same view for all nodes that need the same addresses,
// so that a large cluster is resolved once and not for each node.
func (e *Executor) getCompleteView(g *api.Group) (completeView, error) {
	key := ""
	if len(g.UsesDroplets) > 0 {
		key = g.Name
	}
	e.mu.Lock()
	lookup := e.viewLookups[key]
	version := e.cache.Version()
	// An address that was missing may exist in a later version.
	isOutdated := lookup != nil && lookup.hasFailed.Load() && lookup.cacheVersion != version
	if lookup == nil || isOutdated {
		lookup = &viewLookup{cacheVersion: version}
		lookup.getView = sync.OnceValues(func() (completeView, error) {
			renderer := e.config.Renderer.WithCluster(e.Cluster())
			view, err := renderer.Views.ForGroup(key).RequireComplete()
			lookup.hasFailed.Store(err != nil)
			return completeView{renderer, view}, err
		})
		e.viewLookups[key] = lookup
	}
	e.mu.Unlock()
	return lookup.getView()
}

// invalidateDropletViews makes the groups that use other groups' droplets look up their addresses again.
func (e *Executor) invalidateDropletViews() {
	e.mu.Lock()
	defer e.mu.Unlock()
	maps.DeleteFunc(e.viewLookups, func(group string, _ *viewLookup) bool { return group != "" })
}
