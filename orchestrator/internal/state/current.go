package state

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// Current has the resources of an account that one cluster owns.
type Current struct {
	*store.Stored
	// Listings are the input of [Discover].
	Listings Listings

	NodeStates map[store.NodeKey]*NodeState
	// Droplets has every owned droplet, including Duplicates.
	Droplets map[int]*Droplet
	// Duplicates were created by a create request that was sent again.
	Duplicates []*Droplet
	// UnmanagedDroplets have the cluster's tags and are not owned: clones, and droplets with no record.
	UnmanagedDroplets []*Droplet

	// IPs has every reserved IP of the account, and IPByDroplet every assignment.
	IPs         map[netip.Addr]IP
	IPByDroplet map[int]netip.Addr
	Claims      map[netip.Addr]store.Claim
	// OrphanedIPs were reserved by a run that did not record them.
	OrphanedIPs []netip.Addr

	// Volumes may have a key that NodeStates lacks.
	Volumes map[store.NodeKey][]*Volume
	// PreviousVolumes were their nodes' volumes before a restore or an import.
	PreviousVolumes []*Volume
	// Snapshots are by name.
	Snapshots map[string]*Snapshot
	// Restore is nil unless a restore is unfinished.
	Restore *Restore
	// Firewalls are by lower-case group.
	Firewalls map[string]godo.Firewall
	// TagsUsedByOthers has the lower-case tags that unowned resources refer to.
	TagsUsedByOthers map[string]bool

	ResourceCount int       // excludes the lock
	CreatedAt     time.Time // of the oldest resource that reports it
	// AccessErr is set if this release or this token cannot read the whole cluster. It blocks every change.
	AccessErr error
}

// Overrides are decisions of the current run that the listings do not show yet.
type Overrides struct {
	// Droplets is true for the droplet to keep among duplicates, and false for a clone.
	Droplets map[int]bool
	// IPs are reserved and not yet in the allocation table.
	IPs map[store.NodeKey]netip.Addr
	// UnownedIPs were shown to the user as unowned, and must not become orphans.
	UnownedIPs []netip.Addr
}

// A NodeState is everything that the account has for one node name.
type NodeState struct {
	Key store.NodeKey
	store.NodeRecord
	// Droplets are sorted oldest first. A node has several during a replace.
	Droplets []*Droplet
	// SupersededDroplets have a pending delete, in favor of one of Droplets.
	SupersededDroplets []*Droplet
}

// AllDroplets returns Droplets and SupersededDroplets.
func (s *NodeState) AllDroplets() []*Droplet { return slices.Concat(s.Droplets, s.SupersededDroplets) }

// NewestDroplet returns the last of Droplets, or nil.
func (s *NodeState) NewestDroplet() *Droplet {
	if len(s.Droplets) == 0 {
		return nil
	}
	return s.Droplets[len(s.Droplets)-1]
}

func (s *NodeState) isUnownedIPEntry() bool {
	return s.Claim.IsExternal && s.Key == store.NewUnownedIPKey(s.Claim.IP)
}

func (s *NodeState) hasIP() bool { return s.Claim.IP.IsValid() && !s.isUnownedIPEntry() }

func (s *NodeState) hasResources() bool {
	return len(s.Droplets)+len(s.SupersededDroplets) > 0 || s.hasIP()
}

// A Droplet is a listed droplet, with the cluster's tags decoded.
type Droplet struct {
	ID                  int
	Name, Region, Size  string
	IsCreating, IsOff   bool
	PublicIP, PrivateIP netip.Addr
	Tags                []string
	VolumeIDs           []string
	MonthlyCost         float64
	DiskSize            int // in GB
	HasBackups          bool
	// HasOwnedBackups is true if flotilla enabled the backups.
	HasOwnedBackups bool

	// Record has generation 0 if the droplet has no record.
	Record          store.Record
	Group           string   // in lower case
	SSHUser         string   // "" for root
	SSHFingerprints []string // of the keys that it was created with; a format v1 droplet records none
	IsResizing      bool     // a resize has started and not finished
	HasLeft         bool     // its leave has passed
	// IsDeleting is true if a run was about to delete it, so the API may have accepted that request.
	IsDeleting bool
	// UnverifiedTag is set from its creation until it has passed its probes.
	UnverifiedTag string
	// IsGated is true if it is unverified, and was created to block at boot until it has its IP.
	IsGated bool
	// IsRestoring is true if an unfinished restore has created it.
	IsRestoring bool
	// Import is zero if the cluster has created the droplet.
	Import store.ImportLabel
}

// IsImported reports whether the cluster did not create the droplet. Its disk was then not built from the spec.
func (d *Droplet) IsImported() bool { return d.Import.Node != "" }

// IsPartiallyImported reports whether an import of the droplet, or its undo, is unfinished.
func (d *Droplet) IsPartiallyImported() bool { return d.IsImported() && d.Record.Generation == 0 }

// Addresses returns the droplet as templates and reports see it.
func (d *Droplet) Addresses() api.Droplet {
	return api.Droplet{ID: d.ID, Name: d.Name, PublicIP: d.PublicIP, PrivateIP: d.PrivateIP}
}

// Arrival returns the arrival that the droplet was created with.
func (d *Droplet) Arrival() api.Arrival { return api.Arrival(d.Record.Arrival) }

// ListDropletIDs returns the ID of each of droplets.
func ListDropletIDs(droplets []*Droplet) []int {
	var ids []int
	for _, d := range droplets {
		ids = append(ids, d.ID)
	}
	return ids
}

// A Volume is an owned volume.
type Volume struct {
	store.VolumeLabel
	ID, Name           string
	Region, Filesystem string
	Size               int // in GiB
	DropletID          int // 0 if it is detached
	Tags               []string
	// IsRestoring is true if an unfinished restore has created it.
	IsRestoring bool
}

// An IP is a reserved IP of the account.
type IP struct {
	Region      string
	DropletID   int // 0 if it is unassigned
	DropletName string
	// IsOnUnownedDroplet is true if it is assigned, and the cluster does not own that droplet.
	IsOnUnownedDroplet bool
	IsLocked           bool // an action on it is in progress
	IsInProject        bool // it is in the cluster's project
}

// AllVolumes returns the owned volumes in a stable order.
func (c *Current) AllVolumes() []*Volume {
	return append(slices.Concat(lists.SortedValues(c.Volumes)...), c.PreviousVolumes...)
}

// MayHaveVolume reports whether d has a volume, or a volume of its node may be moving to it.
func (c *Current) MayHaveVolume(d *Droplet) bool {
	if c.Listings.VolumesForbidden || len(d.VolumeIDs) > 0 {
		return true
	}
	return slices.ContainsFunc(c.Volumes[d.Record.Node], func(v *Volume) bool {
		attached := c.Droplets[v.DropletID]
		return attached == nil || attached.ID == d.ID || attached.IsOff
	})
}

// Exists reports whether the cluster has been created, which fixes its ID.
func (c *Current) Exists() bool {
	return c.ProjectID != "" || len(c.Droplets)+len(c.Volumes)+len(c.Snapshots)+len(c.ListOwnedIPs()) > 0
}

// IsProtected reports whether the project or any droplet records the protection.
func (c *Current) IsProtected() bool {
	tag := c.Name.FlagTag(store.KindProtect)
	for _, d := range c.Droplets {
		if lists.ContainsFold(d.Tags, tag) {
			return true
		}
	}
	return c.Metadata.IsProtected
}

// IsTornDown reports whether a down has deleted every droplet, so that the node history is ignored.
func (c *Current) IsTornDown() bool { return c.TeardownStarted && len(c.Droplets) == 0 }

// HasIP reports whether address is a reserved IP of the account.
func (c *Current) HasIP(address netip.Addr) bool {
	_, exists := c.IPs[address]
	return exists
}

// IsClaimed reports whether the allocation table or a record has address.
func (c *Current) IsClaimed(address netip.Addr) bool { return c.Claims[address].IP.IsValid() }

// OwnsIP reports whether address exists, and the cluster reserved it for a node.
func (c *Current) OwnsIP(address netip.Addr) bool {
	return c.HasIP(address) && c.Claims[address] == store.Claim{IP: address}
}

// ListOwnedIPs returns the existing IPs that the cluster reserved, including the orphans.
func (c *Current) ListOwnedIPs() []netip.Addr { return append(c.filterIPs(c.OwnsIP), c.OrphanedIPs...) }

// ListUnclaimedIPs returns the IPs in the cluster's project that no allocation or record has.
func (c *Current) ListUnclaimedIPs() []netip.Addr {
	return c.filterIPs(func(address netip.Addr) bool { return c.IPs[address].IsInProject && !c.IsClaimed(address) })
}

// filterIPs returns the account's IPs for which matches returns true, in order.
func (c *Current) filterIPs(matches func(netip.Addr) bool) []netip.Addr {
	var addresses []netip.Addr
	for address := range c.IPs {
		if matches(address) {
			addresses = append(addresses, address)
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return addresses
}

// FindAssignedDroplet returns the owned droplet that address is assigned to, or nil.
func (c *Current) FindAssignedDroplet(address netip.Addr) *Droplet {
	return c.Droplets[c.IPs[address].DropletID]
}

// ListPartiallyReplaced returns the names of the nodes that have more than one droplet.
func (c *Current) ListPartiallyReplaced() []string {
	var names []string
	for _, s := range c.NodeStates {
		if droplets := s.AllDroplets(); len(droplets) > 1 {
			names = append(names, cmp.Or(s.NewestDroplet(), droplets[0]).Name)
		}
	}
	slices.SortFunc(names, lists.CompareNames)
	return names
}

// HasUnlistedResource reports whether the tags refer to a droplet or an IP that the listings lack.
func (c *Current) HasUnlistedResource() bool {
	for _, s := range c.NodeStates {
		listedGeneration := 0
		if newest := s.NewestDroplet(); newest != nil {
			listedGeneration = newest.Record.Generation
		}
		isIPUnlisted := s.Claim.IP.IsValid() && !c.HasIP(s.Claim.IP)
		if isIPUnlisted || listedGeneration < s.LastRecord.Generation {
			return true
		}
	}
	return false
}
