package state

import (
	"cmp"
	"slices"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// Each create request has its own record, with its own salt. Of two droplets with the same record, the later is
// therefore a clone that a user created. Two records of one generation are duplicates from a resent request.

// ParseDropletRecord returns the newest record among the tags of d, or the zero record.
func ParseDropletRecord(cluster store.ClusterName, d godo.Droplet) store.Record {
	var newest store.Record
	for _, tag := range d.Tags {
		if record, ok := cluster.ParseRecord(tag); ok && record.IsNewerThan(newest) {
			newest = record
		}
	}
	return newest
}

// DecodeDroplet decodes the cluster's tags on listed, which need not be owned.
func (c *Current) DecodeDroplet(listed godo.Droplet) *Droplet {
	d := &Droplet{
		ID: listed.ID, Name: listed.Name, Region: GetRegionSlug(listed.Region), Size: listed.SizeSlug,
		IsCreating: listed.Status == "new", IsOff: listed.Status == "off", Tags: listed.Tags,
		VolumeIDs: listed.VolumeIDs, DiskSize: listed.Disk, HasBackups: HasBackups(listed),
		Record: ParseDropletRecord(c.Name, listed), IsRestoring: c.Name.FindRestoringTag(listed.Tags) != "",
	}
	for _, tag := range listed.Tags {
		d.decodeTag(c.Name, tag)
	}
	if d.HasBackups {
		hasBackupsTag := slices.Contains(d.Tags, c.Name.FlagTag(store.KindBackups))
		d.HasOwnedBackups = hasBackupsTag || d.Record.HasSetting(store.SettingBackups, "true")
	}
	d.MonthlyCost = cmp.Or(listed.Size, &godo.Size{}).PriceMonthly
	if d.HasOwnedBackups {
		d.MonthlyCost = AddBackupCost(d.MonthlyCost)
	}
	for _, network := range cmp.Or(listed.Networks, &godo.Networks{}).V4 {
		address := ParseAddress(network.IPAddress)
		_, isReserved := c.Listings.IPs[address] // an assigned IP is listed as a second public address
		if network.Type == "private" {
			d.PrivateIP = address
		} else if !isReserved && !d.PublicIP.IsValid() {
			d.PublicIP = address
		}
	}
	return d
}

func (d *Droplet) decodeTag(cluster store.ClusterName, tag string) {
	if group, ok := cluster.ParseGroupTag(tag); ok {
		d.Group = group
	}
	if fingerprint, ok := cluster.ParseSSHKeyTag(tag); ok {
		d.SSHFingerprints = append(d.SSHFingerprints, fingerprint)
	}
	if user, ok := cluster.ParseLoginTag(tag); ok {
		d.SSHUser = user
	}
	if label, ok := cluster.ParseImportTag(tag); ok && label.DropletID == d.ID {
		d.Import = label
	}
	switch {
	case cluster.HasKind(tag, store.KindResizing):
		d.IsResizing = true
	case cluster.HasKind(tag, store.KindLeft):
		d.HasLeft = true
	case cluster.HasKind(tag, store.KindDeleting):
		d.IsDeleting = true
	case cluster.HasKind(tag, store.KindUnverified, store.KindGated):
		d.UnverifiedTag = tag
		d.IsGated = cluster.HasKind(tag, store.KindGated)
	}
}

// discoverDroplets owns a droplet if it has a record and is not a clone. overrides is [Overrides.Droplets].
func (c *Current) discoverDroplets(overrides map[int]bool) {
	for address, ip := range c.Listings.IPs {
		if ip.Droplet != nil {
			c.IPByDroplet[ip.Droplet.ID] = address
		}
	}
	tagged := c.listTaggedDroplets()
	for key, candidates := range groupByGeneration(tagged, overrides) {
		c.addGeneration(key.node, candidates, overrides)
	}
	for _, s := range c.NodeStates {
		slices.SortFunc(s.Droplets, func(a, b *Droplet) int { return a.Record.Generation - b.Record.Generation })
		for _, d := range s.Droplets {
			c.addToRestore(s.Key, d.Tags)
		}
		c.separateSuperseded(s)
	}
	slices.SortFunc(c.Duplicates, func(a, b *Droplet) int { return a.ID - b.ID })
	c.UnmanagedDroplets = lists.Filter(tagged, func(d *Droplet) bool { return c.Droplets[d.ID] == nil })

	c.ResourceCount += len(c.Droplets)
	for id, listed := range c.Listings.Droplets {
		if c.Droplets[id] != nil {
			c.updateCreatedAt(listed.Created)
		} else if !IsDeleted(listed) {
			c.addTagsUsedByOthers(listed.Tags)
		}
	}
}

// listTaggedDroplets returns the droplets that have a record, an import label or the cluster tag, oldest first.
func (c *Current) listTaggedDroplets() []*Droplet {
	var tagged []*Droplet
	for _, id := range lists.SortedKeys(c.Listings.Droplets) {
		listed := c.Listings.Droplets[id]
		if IsDeleted(listed) || !slices.ContainsFunc(listed.Tags, store.IsInternalTag) {
			continue
		}
		d := c.DecodeDroplet(listed)
		if d.Record.Generation > 0 || d.IsImported() || lists.ContainsFold(d.Tags, c.Name.ClusterTag()) {
			tagged = append(tagged, d)
		}
	}
	return tagged
}

type generationKey struct {
	node       store.NodeKey
	generation int
}

// groupByGeneration omits each droplet that repeats an older droplet's salt, or that overrides marks as a clone.
func groupByGeneration(tagged []*Droplet, overrides map[int]bool) map[generationKey][]*Droplet {
	type saltKey struct {
		generationKey
		salt string
	}
	groups := map[generationKey][]*Droplet{}
	isSaltSeen := map[saltKey]bool{}
	for _, d := range tagged {
		key := generationKey{d.Record.Node, d.Record.Generation}
		isOwned, isOverridden := overrides[d.ID]
		isOverriddenAsClone := isOverridden && !isOwned
		isClone := isSaltSeen[saltKey{key, d.Record.Salt}] || isOverriddenAsClone
		if key.generation > 0 && !isClone {
			groups[key] = append(groups[key], d)
		}
		isSaltSeen[saltKey{key, d.Record.Salt}] = true
	}
	return groups
}

// addGeneration gives the node one of candidates, unless all are clones, and adds the duplicates among the others.
func (c *Current) addGeneration(node store.NodeKey, candidates []*Droplet, overrides map[int]bool) {
	originals := lists.Filter(candidates, func(d *Droplet) bool {
		return overrides[d.ID] || c.HighWaterMarks.Covers(d.Record, d.ID)
	})
	if len(originals) == 0 {
		return
	}
	kept := slices.MinFunc(originals, func(a, b *Droplet) int {
		return c.rankDuplicate(a, overrides) - c.rankDuplicate(b, overrides)
	})
	s := c.ensureNodeState(node)
	s.Droplets = append(s.Droplets, kept)
	c.Droplets[kept.ID] = kept
	for _, d := range candidates {
		// A duplicate may appear after its batch's high-water mark is stored. A renamed droplet is in use by someone.
		if d != kept && d.hasNodeName() && !c.HighWaterMarks.IsKnownClone(d.Record, d.ID) {
			c.Duplicates = append(c.Duplicates, d)
			c.Droplets[d.ID] = d
		}
	}
}

// rankDuplicate returns the lowest value for the droplet to keep.
func (c *Current) rankDuplicate(d *Droplet, overrides map[int]bool) int {
	switch {
	case c.isInUse(d):
		return 0
	case overrides[d.ID]:
		return 1
	case d.hasNodeName() && !d.IsDeleting:
		return 2
	}
	return 3
}

func (c *Current) isInUse(d *Droplet) bool {
	return c.IPByDroplet[d.ID].IsValid() || len(d.VolumeIDs) > 0
}

func (d *Droplet) hasNodeName() bool { return store.NewNodeKey(d.Name) == d.Record.Node }

// separateSuperseded moves the droplets whose pending delete every run finishes to s.SupersededDroplets.
func (c *Current) separateSuperseded(s *NodeState) {
	staying := lists.Filter(s.Droplets, func(d *Droplet) bool { return !d.IsDeleting })
	isSuperseded := func(d *Droplet) bool { return d.IsDeleting && !c.mayBeNeeded(d, staying) }
	s.SupersededDroplets = lists.Filter(s.Droplets, isSuperseded)
	s.Droplets = slices.DeleteFunc(s.Droplets, isSuperseded)
}

// mayBeNeeded reports whether the node may have to keep d, which has a pending delete, beside the droplets in staying.
func (c *Current) mayBeNeeded(d *Droplet, staying []*Droplet) bool {
	isOnDroplet := func(v *Volume) bool { return v.DropletID == d.ID }
	switch {
	case c.IsRestoring(d.Record.Node) && !d.IsRestoring: // the restore is not committed
		return true
	case d.IsOff && slices.ContainsFunc(c.PreviousVolumes, isOnDroplet): // it would boot with the data from before
		return false
	case len(staying) == 0:
		return true
	}
	isAnyRunning := slices.ContainsFunc(staying, func(d *Droplet) bool { return !d.IsOff })
	isReplacementOff := !isAnyRunning && d.Record.Generation < staying[0].Record.Generation
	wouldServe := c.isInUse(d) || isReplacementOff
	return !d.IsOff && wouldServe
}
