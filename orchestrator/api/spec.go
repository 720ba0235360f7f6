package api

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/diag"
)

// MaxNodes is the maximum number of nodes in a cluster.
const MaxNodes = 1000

// A Spec is the desired state of a cluster.
type Spec struct {
	// Name has lower-case letters, digits and hyphens.
	Name string
	// ID distinguishes this cluster from another of the same name. The account records it when the
	// cluster is created, and a spec with a different ID is rejected. The empty ID counts as a value.
	ID string
	// Protect blocks Down and pruning. An Up records it, and a later Up without it removes it.
	Protect bool
	// Key is a long random string from which certificates and host keys are derived.
	// It is sent to neither a node nor the account.
	Key string
	// KeyMissing is why Key is unavailable, if the cluster has one.
	KeyMissing error
	Groups     []Group
	// Secrets, if set, returns strings to redact in the nodes' logs, besides the secrets in their user_data.
	Secrets func() []string
	// ShowSensitive lets plans and reports show the sources of sensitive firewall rules.
	ShowSensitive bool
}

// A Group is a set of nodes that share settings. Its functions are called concurrently and repeatedly,
// also with placeholder addresses, and must return the same result for the same arguments.
type Group struct {
	Name string
	// Nodes are the droplet names. See [NodeNames].
	Nodes []string
	Settings
	// Regions, if set, has each node's region in node order, and replaces Region. A shared IP needs a single region.
	Regions []string

	ReservedIP IPMode
	// IPs are existing reserved IPs of the account, in node order. They are never released.
	IPs []netip.Addr

	Volumes []Volume
	// Stateless declares that the boot disks have no data to keep, so a replace need not protect them.
	Stateless bool

	// DependsOn names the groups that must be ready before this group's droplets are created.
	DependsOn []string
	// UsesDroplets names the groups that UserData, Files and Ready read from [Cluster.Droplets].
	// This group's droplets are created once those groups' droplets have addresses.
	UsesDroplets []string

	// UserData renders the user_data of self.
	UserData func(self Self, cluster *Cluster) (cloudinit.UserData, error)
	// SkipChecks names the [cloudinit.Checks] that UserData need not pass.
	SkipChecks []string
	// Files renders the managed files of self. They are written at first boot, and an Up keeps them current over SSH.
	Files func(self Self, cluster *Cluster) (cloudinit.FileSet, error)
	// Hosts adds every node's name to those files' /etc/hosts entries. Each node of the group needs its own reserved
	// IP, and UsesDroplets must name each group whose nodes have none.
	Hosts bool
	// Boot configures the boot step, which flotilla adds to UserData.
	Boot cloudinit.Boot
	// TLS makes the boot step write ca.pem, cert.pem and key.pem to /etc/flotilla/tls. It needs [Spec.Key].
	TLS bool
	// Ready returns the readiness probe of self.
	Ready func(self Self, cluster *Cluster) (Probe, error)
	// Leave returns a probe that runs once before self is pruned, and must pass. cluster does not contain self.
	Leave func(self Self, cluster *Cluster) (Probe, error)
	// Drain returns a probe that must pass once before a replace or a resize takes the running droplet of self
	// out of service. A resumed run may repeat it.
	Drain func(self Self, cluster *Cluster) (Probe, error)
	// SSHUser is the login name. The default is root.
	SSHUser string

	// NoFirewall disables the group's firewall, which allows the cluster's nodes, SSH, ICMP and the rules of Allow.
	NoFirewall bool
	// Allow returns further inbound rules. cluster has no droplets, since firewalls are created first.
	Allow func(cluster *Cluster) ([]Rule, error)
}

// NodeRegion returns the lower-case region of the node at index.
func (g *Group) NodeRegion(index int) string {
	if len(g.Regions) > 0 {
		return strings.ToLower(g.Regions[index])
	}
	return strings.ToLower(g.Region)
}

// HasFiles reports whether the group has managed files or entries in /etc/hosts.
func (g *Group) HasFiles() bool { return g.Files != nil || g.Hosts }

// User returns SSHUser, or its default.
func (g *Group) User() string { return cmp.Or(g.SSHUser, "root") }

// HasNoSSHKeys reports whether the group's droplets are created without any of the account's SSH keys.
func (g *Group) HasNoSSHKeys() bool { return g.SSHKeys != nil && len(g.SSHKeys) == 0 }

// Settings are the parameters of DigitalOcean's request to create a droplet.
type Settings struct {
	// Region and Size are slugs.
	Region, Size string
	// Image is a slug or an ID.
	Image string
	// VPC and Project are each the name or ID of an existing resource.
	VPC, Project string
	Tags         []string
	// SSHKeys are names, IDs, fingerprints, or public keys that are uploaded if the account lacks them.
	// Nil selects the account's keys that match the user's public keys. An empty slice selects none.
	SSHKeys                   []string
	IPv6, Monitoring, Backups bool
}

// An IPMode selects which nodes of a group have a reserved IP.
type IPMode int

// The IP modes.
const (
	EachIP   IPMode = iota // one for each node
	NoIP                   // none
	SharedIP               // one for the group, which a failover moves
)

// NodeNames returns the default names for a group of count nodes: CLUSTER-GROUP-INDEX.
func NodeNames(cluster, group string, count int) []string {
	var names []string
	for index := range count {
		names = append(names, fmt.Sprintf("%s-%s-%d", cluster, group, index))
	}
	return names
}

// ListGroupsWithoutOwnIPs returns the names of the groups whose nodes are reached only at their droplets' addresses.
func (s Spec) ListGroupsWithoutOwnIPs() []string {
	var names []string
	for _, g := range s.Groups {
		if g.ReservedIP != EachIP && len(g.Nodes) > 0 {
			names = append(names, g.Name)
		}
	}
	return names
}

// GroupsInDependencyOrder returns the groups so that each follows the groups in its DependsOn and
// UsesDroplets. It returns an error for a cycle, and ignores a name that is not a group's.
func (s Spec) GroupsInDependencyOrder() ([]*Group, error) {
	sorter := groupSorter{spec: s, isSorted: map[*Group]bool{}}
	for i := range s.Groups {
		if err := sorter.visitGroup(&s.Groups[i]); err != nil {
			return nil, err
		}
	}
	return sorter.sorted, nil
}

// A groupSorter is the state of a depth-first topological sort.
type groupSorter struct {
	spec     Spec
	sorted   []*Group
	isSorted map[*Group]bool
	path     []*Group
	edges    []string // edges[i] describes the dependency that leaves path[i]
}

func (s *groupSorter) visitGroup(g *Group) error {
	if g == nil || s.isSorted[g] {
		return nil
	}
	if index := slices.Index(s.path, g); index >= 0 {
		return newGroupError(diag.DependencyCycle, g, "it would wait for its own droplets: %s",
			strings.Join(s.edges[index:], ", and ")).
			WithHint("a droplet's addresses exist only after its user_data is rendered; "+
				"reserved IPs are known before that, so use self.ip, peers or group.%s[*].ip", g.Name)
	}
	depth := len(s.path)
	s.path = append(s.path, g)
	for i, name := range slices.Concat(g.UsesDroplets, g.DependsOn) {
		edge := g.Name + " uses droplet." + name
		if i >= len(g.UsesDroplets) {
			edge = g.Name + " depends on group." + name
		}
		s.edges = append(s.edges[:depth], edge)
		if err := s.visitGroup(s.spec.findGroup(name)); err != nil {
			return err
		}
	}
	s.path = s.path[:depth]
	s.isSorted[g] = true
	s.sorted = append(s.sorted, g)
	return nil
}

func (s Spec) findGroup(name string) *Group {
	for i := range s.Groups {
		if s.Groups[i].Name == name {
			return &s.Groups[i]
		}
	}
	return nil
}
