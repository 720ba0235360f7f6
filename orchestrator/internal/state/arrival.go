package state

import (
	"slices"
	"strings"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// resolveArrivals lets a node bootstrap only if that cannot create a second cluster.
// stillRunning are the removed nodes that will still be running when it boots.
func (r *Resolved) resolveArrivals(stillRunning []*NodeState) {
	hasRemovedDroplets := findGroupsWithDroplets(stillRunning)
	// A new group could be a removed group under another name.
	mayBeRenamed := len(stillRunning) > 0 && len(r.ListRemovedGroups()) > 0
	for group, nodes := range r.NodesByGroup {
		hasDroplets := slices.ContainsFunc(nodes, func(n *Node) bool { return !n.IsMissing() })
		isEmpty := !mayBeRenamed && !hasDroplets && !hasRemovedDroplets[strings.ToLower(group)]
		isNew := isEmpty && !slices.ContainsFunc(nodes, (*Node).hasClusterToRejoin)
		// A late initial member needs another whose user_data it can be compared with.
		hasInitialDroplet := slices.ContainsFunc(nodes, (*Node).HasInitialDroplet)
		hasImportedDroplet := slices.ContainsFunc(nodes, (*Node).IsImported)
		isBootstrapping := isEmpty || hasInitialDroplet
		for _, n := range nodes {
			switch {
			case isNew:
				n.NextArrival = api.Founding
			case n.State.HadDroplet() || n.State.MayHaveRun || n.mayHaveVolumeData():
				n.NextArrival = api.Replacing
			case n.State.History == store.HistoryInitialMember && isBootstrapping && !hasImportedDroplet:
				n.NextArrival = api.Founding
			default:
				n.NextArrival = api.Joining
			}
		}
	}
}

// hasClusterToRejoin is false for a node that was pruned with its whole group and has no data.
func (n *Node) hasClusterToRejoin() bool {
	wasPruned := n.State.History == store.HistoryHadDroplet && !n.State.Claim.IP.IsValid()
	hasDropletHistory := n.State.HadDroplet() && !wasPruned
	return hasDropletHistory || n.mayHaveVolumeData()
}

// mayHaveVolumeData is true for a node with volumes, unless the allocation table shows that they are unused.
func (n *Node) mayHaveVolumeData() bool {
	history := n.State.History
	isAwaitingFirstDroplet := history == store.HistoryInitialMember || history == store.HistoryJoining
	hasData := func(v *Volume) bool { return v.Serial > 0 } // it was imported or restored
	isUnused := !n.State.HadDroplet() && isAwaitingFirstDroplet && !slices.ContainsFunc(n.Volumes(), hasData)
	return len(n.Volumes()) > 0 && !isUnused
}

// findGroupsWithDroplets returns the lower-case groups in the tags of the droplets of states.
func findGroupsWithDroplets(states []*NodeState) map[string]bool {
	groups := map[string]bool{}
	for _, s := range states {
		for _, d := range s.Droplets {
			groups[d.Group] = true
		}
	}
	return groups
}

// ListRemovedGroups returns the groups that have droplets and are not in the spec.
func (r *Resolved) ListRemovedGroups() []string {
	groups := findGroupsWithDroplets(r.RemovedStates)
	for _, g := range r.Spec.Groups {
		delete(groups, strings.ToLower(g.Name))
	}
	return lists.SortedKeys(groups)
}

// HasInitialDroplet reports whether the node's droplet is one that bootstrapped its group.
func (n *Node) HasInitialDroplet() bool {
	return n.Droplet != nil && n.Droplet.Arrival() == api.Founding
}

// Arrival returns the arrival of the node's droplet, or NextArrival if it has none.
func (n *Node) Arrival() api.Arrival {
	if n.Droplet != nil {
		return n.Droplet.Arrival()
	}
	return n.NextArrival
}
