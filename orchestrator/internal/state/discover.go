package state

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// Discover returns the resources in listings that the cluster with that name owns.
// Each resource is recognized by an ownership label that its create request contained.
func Discover(name store.ClusterName, listings Listings, overrides Overrides) *Current {
	c := &Current{
		Stored: store.DecodeProjects(name, listings.Projects), Listings: listings,
		NodeStates: map[store.NodeKey]*NodeState{}, Droplets: map[int]*Droplet{},
		IPs: map[netip.Addr]IP{}, IPByDroplet: map[int]netip.Addr{}, Claims: map[netip.Addr]store.Claim{},
		Volumes: map[store.NodeKey][]*Volume{}, Firewalls: map[string]godo.Firewall{},
		TagsUsedByOthers: map[string]bool{}, Snapshots: map[string]*Snapshot{},
	}
	// Each step uses the results of the steps before it.
	c.discoverProjects()
	c.discoverVolumes()
	c.discoverSnapshots()
	c.discoverDroplets(overrides.Droplets)
	c.discoverFirewalls()
	c.discoverTags()
	if c.Restore != nil {
		c.Restore.IsAborting = len(c.ListTags(store.KindAborting)) > 0
	}
	c.applyReservedIPs(overrides.IPs)
	c.discoverIPs(overrides.UnownedIPs)

	c.AccessErr = c.FormatErr
	if listings.VolumesForbidden && listings.Tags[name.FlagTag(store.KindVolume)].Name != "" {
		c.AccessErr = errors.Join(c.FormatErr, ErrVolumesForbidden)
	}
	return c
}

// ErrVolumesForbidden is the error for a cluster that has or needs volumes, if [Listings.VolumesForbidden] is set.
var ErrVolumesForbidden = diag.Errorf(diag.Forbidden, "the token may not list volumes").
	WithHint("give it the scope block_storage:read")

// DiscoverAll returns every cluster that has any resource in listings, sorted by name.
func DiscoverAll(listings Listings) []*Current {
	resourceNames := lists.SortedKeys(listings.Tags)
	for _, project := range listings.Projects {
		resourceNames = append(resourceNames, project.Name)
	}
	for _, snapshot := range listings.Snapshots {
		resourceNames = append(resourceNames, snapshot.Name)
	}
	var names []store.ClusterName
	for _, resourceName := range resourceNames {
		if name, ok := store.ParseClusterName(resourceName); ok {
			names = append(names, name)
		}
	}
	var clusters []*Current
	for _, name := range lists.SortedUnique(names) {
		c := Discover(name, listings, Overrides{})
		hasGroupTag := slices.ContainsFunc(c.UnmanagedDroplets, func(d *Droplet) bool { return d.Group != "" })
		if c.ResourceCount > 0 || c.Lease != nil || c.AccessErr != nil || hasGroupTag {
			clusters = append(clusters, c)
		}
	}
	return clusters
}

func (c *Current) discoverProjects() {
	c.ResourceCount += len(c.Shards)
	for _, shard := range c.Shards {
		c.updateCreatedAt(c.Listings.Projects[shard.ProjectID].CreatedAt)
	}
	if c.Lease != nil {
		lockProject, _ := c.Listings.FindProject(c.Name.LockName())
		c.updateCreatedAt(lockProject.CreatedAt)
	}
}

func (c *Current) discoverFirewalls() {
	for _, firewall := range c.Listings.Firewalls {
		if group, isOwned := ParseFirewallGroup(c.Name, firewall); isOwned {
			c.Firewalls[group] = firewall
			if len(c.Droplets) > 0 || c.ListUnownedTargets(firewall) == nil {
				c.ResourceCount++
			}
			continue
		}
		c.addTagsUsedByOthers(firewall.Tags)
		for _, rule := range firewall.InboundRules {
			c.addTagsUsedByOthers(cmp.Or(rule.Sources, &godo.Sources{}).Tags)
		}
		for _, rule := range firewall.OutboundRules {
			c.addTagsUsedByOthers(cmp.Or(rule.Destinations, &godo.Destinations{}).Tags)
		}
	}
}

func (c *Current) discoverTags() {
	source := store.TagSource{
		AccountTags: c.Listings.Tags, TagsUsedByOthers: c.TagsUsedByOthers, IPs: c.Listings.IPs,
		HasVolumes: len(c.Volumes) > 0,
	}
	for _, d := range lists.SortedValues(c.Droplets) {
		source.DropletTags = append(source.DropletTags, d.Tags...)
	}
	for _, v := range c.AllVolumes() {
		source.VolumeTags = append(source.VolumeTags, v.Tags...)
	}
	c.DecodeTags(source)
	c.ResourceCount += len(c.Tags)
	for key, record := range c.NodeRecords {
		c.ensureNodeState(key).NodeRecord = record
	}
}

// applyReservedIPs adds the claims on the IPs that this run has reserved. The API may
// reissue a released address, so it removes any older claim on the same address.
func (c *Current) applyReservedIPs(reserved map[store.NodeKey]netip.Addr) {
	isReserved := map[netip.Addr]bool{}
	for _, address := range reserved {
		isReserved[address] = true
	}
	for _, s := range c.NodeStates {
		if isReserved[s.Claim.IP] {
			s.Claim = store.Claim{}
		}
	}
	for key, address := range reserved {
		c.ensureNodeState(key).Claim = store.Claim{IP: address}
	}
}

// discoverIPs owns an IP if a claim says so, or if it is unassigned in the cluster's project during a reservation.
func (c *Current) discoverIPs(knownUnowned []netip.Addr) {
	for address, ip := range c.Listings.IPs {
		c.IPs[address] = IP{
			Region: GetRegionSlug(ip.Region), DropletID: GetAssignedDropletID(ip),
			DropletName: cmp.Or(ip.Droplet, &godo.Droplet{}).Name, IsOnUnownedDroplet: c.isOnUnownedDroplet(ip),
			IsLocked: ip.Locked, IsInProject: c.ProjectID != "" && ip.ProjectID == c.ProjectID,
		}
	}
	for _, s := range c.NodeStates {
		if address := s.Claim.IP; address.IsValid() {
			c.Claims[address] = store.Claim{IP: address, IsExternal: s.Claim.IsExternal || c.Claims[address].IsExternal}
		}
	}
	if c.Metadata.IsReserving || c.Shards[0].IsV1 {
		c.OrphanedIPs = lists.Filter(c.ListUnclaimedIPs(), func(address netip.Addr) bool {
			return c.IPs[address].DropletID == 0 && !slices.Contains(knownUnowned, address)
		})
	}
}

func (c *Current) isOnUnownedDroplet(ip godo.ReservedIP) bool {
	if ip.Droplet == nil || c.Droplets[ip.Droplet.ID] != nil {
		return false
	}
	// An IP may still name an owned droplet that has been deleted.
	return !IsDeleted(c.Listings.Droplets[ip.Droplet.ID]) || ParseDropletRecord(c.Name, *ip.Droplet).Node == ""
}

func (c *Current) ensureNodeState(key store.NodeKey) *NodeState {
	if c.NodeStates[key] == nil {
		c.NodeStates[key] = &NodeState{Key: key}
	}
	return c.NodeStates[key]
}

func (c *Current) updateCreatedAt(timestamp string) {
	createdAt, err := time.Parse(time.RFC3339, timestamp)
	isEarliest := c.CreatedAt.IsZero() || createdAt.Before(c.CreatedAt)
	if err == nil && isEarliest {
		c.CreatedAt = createdAt
	}
}

func (c *Current) addTagsUsedByOthers(tags []string) {
	for _, tag := range tags {
		c.TagsUsedByOthers[strings.ToLower(tag)] = true
	}
}
