package api

import (
	"net/netip"

	"github.com/flotilla/flotilla/internal/lists"
)

// A Node has the attributes that are known before its droplet exists.
type Node struct {
	// Name is the node's identity, and the name of its droplet.
	Name  string
	Group string
	// Index is the node's current position in its group.
	Index  int
	Region string
	// IP is the node's reserved IP. It is not valid in a group with [NoIP].
	IP netip.Addr
	// Placeholder is true if IP substitutes for an address that is not reserved yet.
	Placeholder bool
}

// A Droplet has the attributes of a node that are known only after its droplet is created.
type Droplet struct {
	ID   int
	Name string
	// PublicIP is the droplet's own address, never the reserved IP.
	PublicIP  netip.Addr
	PrivateIP netip.Addr
	// Placeholder is true if the droplet does not exist yet, and only Name is real.
	Placeholder bool
}

// An Arrival tells a node whether to bootstrap a cluster or to join one.
type Arrival string

// The arrivals. A node is Founding only if flotilla can prove that its group is new.
const (
	Founding  Arrival = "founding"  // the first droplet of an initial member
	Joining   Arrival = "joining"   // the first droplet of a node that was added later
	Replacing Arrival = "replacing" // the node has had a droplet before
)

// Self is the node for which user_data or a probe is rendered.
type Self struct {
	Node
	Arrival Arrival
	// Droplet is set only for a probe.
	Droplet Droplet
}

// A Cluster has the addresses of all nodes. It is immutable.
type Cluster struct {
	Name string
	// Nodes are in the spec's order.
	Nodes []Node
	// Droplets has each group's droplets in node order. See [Group.UsesDroplets].
	Droplets map[string][]Droplet
}

// Group returns the nodes of the group with that name.
func (c *Cluster) Group(name string) []Node {
	return lists.Filter(c.Nodes, func(n Node) bool { return n.Group == name })
}

// Peers returns the other nodes in the group of self.
func (c *Cluster) Peers(self Self) []Node {
	return lists.Filter(c.Nodes, func(n Node) bool { return n.Group == self.Group && n.Name != self.Name })
}
