package state

import (
	"maps"
	"slices"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// A Restore is an unfinished restore of a snapshot. Its nodes still have their old droplets and their
// previous volumes, beside the droplets and the volumes that it has created.
type Restore struct {
	Snapshot string
	Nodes    map[store.NodeKey]bool
	// IsAborting is true once a rollback has started to delete its resources, so that it cannot be resumed.
	IsAborting bool
}

// addToRestore adds node to c.Restore, if its droplet or volume with tags belongs to one.
func (c *Current) addToRestore(node store.NodeKey, tags []string) {
	snapshot := c.Name.FindRestoringTag(tags)
	if snapshot == "" {
		return
	}
	if c.Restore == nil {
		c.Restore = &Restore{Snapshot: snapshot, Nodes: map[store.NodeKey]bool{}}
	}
	c.Restore.Nodes[node] = true
}

// IsRestoring reports whether node is part of an unfinished restore.
func (c *Current) IsRestoring(node store.NodeKey) bool {
	return c.Restore != nil && c.Restore.Nodes[node]
}

// ListRestoringDroplets returns the droplets that an unfinished restore has created.
func (c *Current) ListRestoringDroplets() []*Droplet {
	return lists.Filter(lists.SortedValues(c.Droplets), func(d *Droplet) bool { return d.IsRestoring })
}

// ListOldDroplets returns the droplets of s that no unfinished restore has created.
func (s *NodeState) ListOldDroplets() []*Droplet {
	return lists.Filter(s.Droplets, func(d *Droplet) bool { return !d.IsRestoring })
}

// ResolveForRestore returns r as if nodes had only the droplets and the volumes that their restore has created.
// Their groups have data, so none of their nodes bootstraps.
func (r *Resolved) ResolveForRestore(nodes []*Node) *Resolved {
	current := *r.Current
	current.NodeStates = maps.Clone(current.NodeStates)
	current.Volumes = maps.Clone(current.Volumes)
	for _, n := range nodes {
		s := *n.State
		s.Droplets = lists.Filter(s.Droplets, func(d *Droplet) bool { return d.IsRestoring })
		current.NodeStates[s.Key] = &s
		current.Volumes[s.Key] = lists.Filter(n.Volumes(), func(v *Volume) bool { return v.IsRestoring })
	}
	restored := Resolve(r.Spec, &current)
	for _, g := range ListGroups(nodes) {
		for _, n := range restored.NodesByGroup[g.Name] {
			if slices.Contains(nodes, r.NodesByKey[n.Key()]) {
				n.NextArrival = api.Replacing
			} else if n.NextArrival == api.Founding {
				n.NextArrival = api.Joining
			}
		}
	}
	return restored
}
