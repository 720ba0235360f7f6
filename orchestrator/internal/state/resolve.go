package state

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/pki"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// Resolved is a spec whose nodes are matched to a cluster's current resources.
type Resolved struct {
	*Current
	Spec api.Spec
	// Key is nil if the spec has no key, or if its key is not the one that the droplets were created with.
	Key *pki.Key

	// Nodes are the spec's nodes, in its order.
	Nodes        []*Node
	NodesByKey   map[store.NodeKey]*Node
	NodesByGroup map[string][]*Node
	// RemovedStates are not in the spec, and still have a droplet or an IP.
	RemovedStates []*NodeState
	// RemovedNodes has a node for each of RemovedStates that has a droplet.
	RemovedNodes []*Node
	// PreviousNodes are the nodes of the spec that was given to [ResolveForDestroy]. Otherwise it is nil.
	PreviousNodes map[store.NodeKey]api.Node
	// IPConflicts has an error for each IP that cannot be as the spec says.
	IPConflicts []error

	removedByKey   map[store.NodeKey]*Node
	previousGroups []api.Group
}

// A Node is a node of the spec, or a removed node, with its resources.
type Node struct {
	api.Node
	State     *NodeState
	GroupSpec *api.Group
	// Position is the index in [Resolved.Nodes], or -1 for a removed node.
	Position int
	// Droplet is the serving droplet, or nil. See [Current.FindServingDroplet].
	Droplet *Droplet
	// HasExternalIP is true if the cluster did not reserve IP.
	HasExternalIP bool
	// ReleasedIP was the node's IP until it was released outside flotilla.
	ReleasedIP netip.Addr
	// NextArrival is the arrival of the node's next droplet.
	NextArrival api.Arrival

	cluster *Resolved
}

// Resolve gives each node of spec its droplet, its IP and its arrival.
func Resolve(spec api.Spec, current *Current) *Resolved {
	r := resolveNodes(spec, current)
	r.resolveArrivals(r.RemovedStates)
	return r
}

// ResolveAfterPrune returns r with the arrivals that apply if the removed nodes are deleted before any is created.
func (r *Resolved) ResolveAfterPrune() *Resolved {
	pruned := resolveNodes(r.Spec, r.Current)
	pruned.resolveArrivals(nil)
	return pruned
}

// ResolveWithReleasedIPs returns r as it was before any node's IP was released outside flotilla.
func (r *Resolved) ResolveWithReleasedIPs() *Resolved {
	previous := Resolve(r.Spec, r.Current)
	for _, n := range previous.Nodes {
		n.IP = cmp.Or(n.ReleasedIP, n.IP)
	}
	return previous
}

func resolveNodes(spec api.Spec, current *Current) *Resolved {
	r := newResolved(spec, current)
	for i := range spec.Groups {
		g := &spec.Groups[i]
		for index, name := range g.Nodes {
			key := store.NewNodeKey(name)
			s := cmp.Or(current.NodeStates[key], &NodeState{Key: key})
			r.addNode(&Node{
				Node:  api.Node{Name: name, Group: g.Name, Index: index, Region: g.NodeRegion(index)},
				State: s, GroupSpec: g, Droplet: current.FindServingDroplet(s),
			})
		}
	}
	r.resolveKey()
	r.findRemovedStates()
	r.findRemovedNodes()
	for _, g := range ListGroups(r.Nodes) {
		r.resolveGroupIPs(g)
	}
	r.checkIPs()
	r.dropUnusableV1Orphans()
	return r
}

// newResolved copies current, whose OrphanedIPs resolving may change.
func newResolved(spec api.Spec, current *Current) *Resolved {
	return &Resolved{
		Current: new(*current), Spec: spec,
		NodesByKey: map[store.NodeKey]*Node{}, NodesByGroup: map[string][]*Node{},
	}
}

func (r *Resolved) addNode(n *Node) {
	n.Position = len(r.Nodes)
	n.cluster = r
	r.Nodes = append(r.Nodes, n)
	r.NodesByKey[n.Key()] = n
	r.NodesByGroup[n.Group] = append(r.NodesByGroup[n.Group], n)
}

// ResolveForDestroy resolves no desired node, so that every node state is removed.
// The allocation table has no names, so spec provides those.
func ResolveForDestroy(spec api.Spec, current *Current) *Resolved {
	r := newResolved(spec, current)
	r.Spec.Groups = nil
	r.previousGroups = spec.Groups
	// A format v1 shard does not record an interrupted reservation, but a running cluster would then have a lock.
	if r.Shards[0].IsV1 && r.Lease == nil && len(r.Droplets) > 0 {
		r.OrphanedIPs = nil
	}
	r.PreviousNodes = map[store.NodeKey]api.Node{}
	for _, g := range spec.Groups {
		for index, name := range g.Nodes {
			r.PreviousNodes[store.NewNodeKey(name)] = api.Node{Name: name, Group: g.Name, Index: index}
		}
	}
	r.findRemovedStates()
	return r
}

// ResolveFromAccount resolves without a spec: each node state that has a droplet is a node.
func ResolveFromAccount(current *Current) *Resolved {
	r := newResolved(api.Spec{Name: string(current.Name), ID: current.Metadata.ID}, current)
	claimCounts := r.countClaims()
	var nodes []*Node
	for _, s := range lists.SortedValues(r.NodeStates) {
		d := r.FindServingDroplet(s)
		if d == nil {
			// A node whose droplet was deleted outside flotilla has only its record.
			if s.LastRecord.Generation > 0 || s.hasIP() {
				r.RemovedStates = append(r.RemovedStates, s)
			}
			continue
		}
		n := &Node{Node: api.Node{Name: d.Name, Group: d.Group, Region: d.Region}, State: s, Droplet: d}
		if r.HasIP(s.Claim.IP) {
			n.IP = s.Claim.IP
		}
		n.GroupSpec = inferGroup(d, n.IP, claimCounts)
		nodes = append(nodes, n)
	}
	slices.SortFunc(nodes, func(a, b *Node) int {
		return cmp.Or(strings.Compare(a.Group, b.Group), lists.CompareNames(a.Name, b.Name))
	})
	for _, n := range nodes {
		n.Index = len(r.NodesByGroup[n.Group])
		r.addNode(n)
	}
	return r
}

func (r *Resolved) findRemovedStates() {
	r.RemovedStates = lists.Filter(lists.SortedValues(r.NodeStates), func(s *NodeState) bool {
		return r.NodesByKey[s.Key] == nil && s.hasResources()
	})
	slices.SortStableFunc(r.RemovedStates, func(a, b *NodeState) int {
		return lists.CompareNames(r.GetNodeName(a), r.GetNodeName(b))
	})
}

func (r *Resolved) findRemovedNodes() {
	r.removedByKey = map[store.NodeKey]*Node{}
	claimCounts := r.countClaims()
	for _, s := range r.RemovedStates {
		d := r.FindServingDroplet(s)
		if d == nil {
			continue
		}
		g := inferGroup(d, s.Claim.IP, claimCounts)
		for i := range r.Spec.Groups {
			if strings.EqualFold(r.Spec.Groups[i].Name, d.Group) {
				g = &r.Spec.Groups[i]
			}
		}
		_, digits := lists.SplitNumber(d.Name)
		index, _ := strconv.Atoi(digits) // its previous index, if the group has a count
		n := &Node{
			Node:  api.Node{Name: d.Name, Group: g.Name, Index: index, Region: d.Region, IP: s.Claim.IP},
			State: s, GroupSpec: g, Position: -1, Droplet: d, cluster: r,
		}
		r.RemovedNodes = append(r.RemovedNodes, n)
		r.removedByKey[s.Key] = n
	}
}

// countClaims returns, for each IP, how many nodes with a droplet claim it.
func (c *Current) countClaims() map[netip.Addr]int {
	counts := map[netip.Addr]int{}
	for _, s := range c.NodeStates {
		if len(s.Droplets) > 0 {
			counts[s.Claim.IP]++
		}
	}
	return counts
}

// inferGroup returns the settings that the account shows for the group of d, whose node has ip.
func inferGroup(d *Droplet, ip netip.Addr, claimCounts map[netip.Addr]int) *api.Group {
	g := &api.Group{Name: d.Group, SSHUser: d.SSHUser}
	if !ip.IsValid() {
		g.ReservedIP = api.NoIP
	} else if claimCounts[ip] > 1 {
		g.ReservedIP = api.SharedIP
	}
	return g
}
