package userdata

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// A PlaceholderFunc returns a substitute for the missing address with that index. No such address is routable.
type PlaceholderFunc func(index int) netip.Addr

// NewDisplayPlaceholder returns a short placeholder, for people to read.
func NewDisplayPlaceholder(index int) netip.Addr {
	if index < 254 {
		return netip.AddrFrom4([4]byte{192, 0, 2, byte(index + 1)})
	}
	return netip.AddrFrom4([4]byte{240, 0, byte(index / 254), byte(index%254 + 1)})
}

// maxLengthPlaceholders contains each result of [NewMaxLengthPlaceholder].
var maxLengthPlaceholders = netip.MustParsePrefix("240.0.0.0/4")

// NewMaxLengthPlaceholder returns a placeholder for size checks: no real address is longer, or compresses worse.
func NewMaxLengthPlaceholder(index int) netip.Addr {
	random := rand.New(rand.NewPCG(1, uint64(index)))
	newOctet := func() byte { return byte(100 + random.IntN(155)) }
	return netip.AddrFrom4([4]byte{byte(240 + index%15), newOctet(), newOctet(), byte(100 + index/15%155)})
}

// A View is the template data of one group. It may have placeholders.
type View struct {
	Cluster *api.Cluster
	sum     [sha256.Size]byte
	// substitutions caches the results of [View.substituteIP], by address.
	substitutions *sync.Map
}

func newView(cluster *api.Cluster, sum [sha256.Size]byte) View {
	return View{Cluster: cluster, sum: sum, substitutions: &sync.Map{}}
}

// NewSelf returns n as its own user_data sees it.
func (v View) NewSelf(n *state.Node, arrival api.Arrival) api.Self {
	if n.IsRemoved() {
		return api.Self{Node: n.Node, Arrival: arrival}
	}
	return api.Self{Node: v.Cluster.Nodes[n.Position], Arrival: arrival}
}

// substituteIP returns the cluster with a droplet's own address in place of its group's sharedIP.
// The same address gives the same pointer, since a cluster file caches its evaluations by pointer.
func (v View) substituteIP(sharedIP, address netip.Addr) *api.Cluster {
	cached, exists := v.substitutions.Load(address)
	if !exists {
		cluster := *v.Cluster
		cluster.Nodes = slices.Clone(cluster.Nodes)
		for i := range cluster.Nodes {
			if cluster.Nodes[i].IP == sharedIP {
				cluster.Nodes[i].IP = address
			}
		}
		cached, _ = v.substitutions.LoadOrStore(address, &cluster)
	}
	return cached.(*api.Cluster)
}

// A CompleteView has no placeholder. Only [View.RequireComplete] creates one, and requests are rendered from one.
type CompleteView struct{ view View }

// View returns the view that was checked.
func (c CompleteView) View() View { return c.view }

// RequireComplete returns an error if v has a placeholder.
func (v View) RequireComplete() (CompleteView, error) {
	var incomplete []string
	for _, n := range v.Cluster.Nodes {
		if n.Placeholder {
			incomplete = append(incomplete, n.Name)
		}
	}
	for _, d := range slices.Concat(lists.SortedValues(v.Cluster.Droplets)...) {
		if d.Placeholder && !slices.Contains(incomplete, d.Name) {
			incomplete = append(incomplete, d.Name)
		}
	}
	if len(incomplete) > 0 {
		return CompleteView{}, state.NewAddressMissingError(incomplete)
	}
	return CompleteView{v}, nil
}

// Views has the view of each group.
type Views struct {
	// Full has every node and every droplet.
	Full *api.Cluster
	// Common has no droplets. It is the view of each group that has no UsesDroplets.
	Common  View
	byGroup map[string]View
}

// NewViews returns the views of cluster, with placeholders for the addresses that do not exist.
func NewViews(cluster *state.Resolved, newPlaceholder PlaceholderFunc) Views {
	return newViews(cluster, newPlaceholder, nil)
}

// newViews uses the droplet in replacements for each node that is a key there. Nil is a droplet to be created.
func newViews(
	cluster *state.Resolved, newPlaceholder PlaceholderFunc, replacements map[*state.Node]*state.Droplet,
) Views {
	return divideIntoViews(cluster, buildFullCluster(cluster, newPlaceholder, replacements))
}

func divideIntoViews(cluster *state.Resolved, full *api.Cluster) Views {
	common := newView(&api.Cluster{Name: full.Name, Nodes: full.Nodes}, sha256.Sum256(fmt.Append(nil, full.Nodes)))
	views := Views{Full: full, Common: common, byGroup: map[string]View{}}
	for _, g := range state.ListGroups(cluster.Nodes) {
		if len(g.UsesDroplets) == 0 {
			continue
		}
		visible := &api.Cluster{Name: full.Name, Nodes: full.Nodes, Droplets: map[string][]api.Droplet{}}
		for _, name := range g.UsesDroplets {
			visible.Droplets[name] = full.Droplets[name]
		}
		views.byGroup[g.Name] = newView(visible, sha256.Sum256(fmt.Append(nil, common.sum, visible.Droplets)))
	}
	return views
}

// ForGroup returns the view of the group with that name.
func (v Views) ForGroup(name string) View { return cmp.Or(v.byGroup[name], v.Common) }

func buildFullCluster(
	cluster *state.Resolved, newPlaceholder PlaceholderFunc, replacements map[*state.Node]*state.Droplet,
) *api.Cluster {
	full := &api.Cluster{Name: cluster.Spec.Name, Droplets: map[string][]api.Droplet{}}
	placeholderCount := 0
	takePlaceholder := func() netip.Addr {
		placeholderCount++
		return newPlaceholder(placeholderCount - 1)
	}
	for _, n := range cluster.Nodes {
		node := n.Node
		node.Placeholder = n.NeedsIP()
		if node.Placeholder && n.SharesIP() && n.Index > 0 {
			node.IP = full.Nodes[n.Position-1].IP
		} else if node.Placeholder {
			node.IP = takePlaceholder()
		}
		full.Nodes = append(full.Nodes, node)
	}
	for _, n := range cluster.Nodes {
		d, isReplaced := replacements[n]
		if !isReplaced {
			d = n.Droplet
		}
		var droplet api.Droplet
		if d != nil && !d.IsCreating {
			droplet = d.Addresses()
		} else {
			droplet = api.Droplet{PublicIP: takePlaceholder(), PrivateIP: takePlaceholder(), Placeholder: true}
			droplet.ID = int(binary.BigEndian.Uint32(droplet.PublicIP.AsSlice()))
		}
		droplet.Name = n.Name
		full.Droplets[n.Group] = append(full.Droplets[n.Group], droplet)
	}
	return full
}

// BuildRunningCluster returns only the spec's nodes that have a droplet and all of their addresses.
func BuildRunningCluster(cluster *state.Resolved) *api.Cluster {
	running := &api.Cluster{Name: cluster.Spec.Name, Droplets: map[string][]api.Droplet{}}
	for _, n := range cluster.Nodes {
		if n.IsCreated() && !n.NeedsIP() {
			running.Nodes = append(running.Nodes, n.Node)
			running.Droplets[n.Group] = append(running.Droplets[n.Group], n.Droplet.Addresses())
		}
	}
	return running
}
