package state

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// Allocations returns every allocation, including those that only a record or a backup has.
func (c *Current) Allocations() store.AllocationTable {
	table := store.AllocationTable{}
	for key, s := range c.NodeStates {
		if !s.isUnownedIPEntry() || c.IPs[s.Claim.IP].IsInProject {
			table[key] = store.Allocation{Claim: s.Claim, History: s.History}
		}
	}
	for _, address := range c.ListUnclaimedIPs() {
		if !slices.Contains(c.OrphanedIPs, address) {
			table.AddUnownedIP(address)
		}
	}
	return table
}

// ApplyUpdate returns the allocation table that results from update.
func (r *Resolved) ApplyUpdate(update store.Update) store.AllocationTable {
	table := maps.Clone(update.Table)
	if table == nil {
		table = r.Allocations()
	}
	for key, allocation := range table {
		isRemovedInitialMember := allocation.History == store.HistoryInitialMember && r.NodesByKey[key] == nil
		if update.DropsRemovedInitialMembers && isRemovedInitialMember {
			table[key] = store.Allocation{Claim: allocation.Claim}
		}
	}
	for key, claim := range update.Claims {
		table[key] = store.Allocation{Claim: claim, History: table[key].History}
	}
	for key, history := range update.Histories {
		table[key] = store.Allocation{Claim: table[key].Claim, History: history}
	}
	for key, last := range update.Removed {
		delete(table, key)
		if last.History != store.HistoryNone {
			table[key] = store.Allocation{History: last.History}
		}
		if address := last.Claim.IP; r.IPs[address].IsInProject && !r.IsIPDesired(address) {
			table.AddUnownedIP(address)
		}
	}
	return table
}

// DiffUpdate returns the batches of writes that apply update to the stored records.
func (r *Resolved) DiffUpdate(update store.Update) [][]store.Write {
	table := r.ApplyUpdate(update)
	desired := store.Records{Shards: r.computeShardContents(update, table)}
	if update.WritesSegments {
		desired.Allocations = table
	}
	return r.DiffRecords(desired)
}

// computeShardContents returns nil if the shards are not worth writing.
func (r *Resolved) computeShardContents(update store.Update, table store.AllocationTable) *store.ShardContents {
	contents := &store.ShardContents{Metadata: update.Metadata}
	isPending := map[store.NodeKey]bool{}
	for _, key := range update.PendingNodes {
		isPending[key] = true
	}
	isAllocated := map[netip.Addr]bool{}
	for key, allocation := range table {
		isAllocated[allocation.Claim.IP] = true
		backup := store.Allocation{Claim: allocation.Claim}
		if record := r.NodeRecords[key]; isPending[key] || record.HadDroplet() || record.MayHaveRun {
			backup.History = store.HistoryHadDroplet
		}
		if r.HasIP(allocation.Claim.IP) {
			contents.Entries = append(contents.Entries, store.NewAllocationEntry(key, backup))
		}
	}
	for saltPrefix, dropletID := range r.HighWaterMarks.Update(r.listMarkableDroplets(), update.AddsHighWaterMarks) {
		contents.Entries = append(contents.Entries, store.NewHighWaterMarkEntry(saltPrefix, dropletID))
	}
	// An orphan stays owned until it is allocated, or garbage collection releases it.
	for _, address := range r.OrphanedIPs {
		if !update.EndsReservation && !isAllocated[address] {
			contents.Metadata.IsReserving = true
		}
	}
	isProjectNeeded := r.ProjectID != "" || len(r.UnmanagedDroplets) > 0
	isEmpty := len(contents.Entries) == 0 || len(table)+len(r.Droplets) == 0
	isProjectDeletable := !isProjectNeeded || isEmpty
	if update.PrecedesProjectDeletion && isProjectDeletable {
		return nil
	}
	return contents
}

func (c *Current) listMarkableDroplets() []store.TaggedDroplet {
	var droplets []store.TaggedDroplet
	for _, d := range slices.Concat(c.UnmanagedDroplets, lists.SortedValues(c.Droplets)) {
		droplets = append(droplets, store.TaggedDroplet{ID: d.ID, Record: d.Record, IsOwned: c.Droplets[d.ID] != nil})
	}
	return droplets
}

// LacksHighWaterMark reports whether a run ended before it stored the high-water mark of its droplets.
func (c *Current) LacksHighWaterMark() bool {
	const addsBatches = true
	droplets := c.listMarkableDroplets()
	return len(c.HighWaterMarks.Update(droplets, addsBatches)) > len(c.HighWaterMarks.Update(droplets, !addsBatches))
}

// IsSuperseded reports whether every droplet of the node of record has a newer record.
func (c *Current) IsSuperseded(record store.Record) bool {
	droplets := c.NodeStates[record.Node].Droplets
	return len(droplets) > 0 && droplets[0].Record.IsNewerThan(record)
}

// ExcludeTagsUsedByOthers returns the tags that no unowned resource refers to. A clone is recognized by its record.
func (c *Current) ExcludeTagsUsedByOthers(tags []string) []string {
	return lists.Filter(tags, func(tag string) bool { return !c.TagsUsedByOthers[strings.ToLower(tag)] })
}

// DiffRecordTags returns the changes that give each of the node's droplets one record, with the desired claim.
func (n *Node) DiffRecordTags() []store.TagChange {
	var changes []store.TagChange
	cluster := n.cluster.Name
	for _, d := range n.State.Droplets {
		desired := d.Record
		if desired.Claim != n.DesiredClaim() {
			desired.Claim = n.DesiredClaim()
			desired.Revision++
			changes = append(changes, store.TagChange{DropletID: d.ID, Tag: cluster.RecordTag(desired)})
		}
		for _, tag := range d.Tags {
			if record, ok := cluster.ParseRecord(tag); ok && record != desired {
				changes = append(changes, store.TagChange{DropletID: d.ID, Tag: tag, IsRemoval: true})
			}
		}
	}
	return changes
}

// ListManualTags returns the tags on droplets that belong to neither the cluster nor the node's spec.
func (n *Node) ListManualTags(droplets []*Droplet) []string {
	var tags []string
	cluster := n.cluster.Name
	for _, d := range droplets {
		for _, tag := range d.Tags {
			if _, isOwned := cluster.ParseTagVersion(tag); isOwned {
				continue
			}
			if !lists.ContainsFold(d.Tags, cluster.UserTagLabel(tag)) && !lists.ContainsFold(n.GroupSpec.Tags, tag) {
				tags = append(tags, tag)
			}
		}
	}
	return lists.SortedUnique(tags)
}
