package store

import (
	"maps"
	"slices"

	"github.com/flotilla/flotilla/internal/lists"
)

// This file has the order of writes. Each function returns batches: the writes of one batch may be sent
// concurrently, and a run that is killed between any two writes loses no data.

// A WriteKind is the operation of a [Write].
type WriteKind int

// The kinds of writes.
const (
	CreateTag WriteKind = iota
	DeleteTag
	PutShard
	DeleteShard
)

// A Write is one change to a tag or a shard.
type Write struct {
	Kind        WriteKind
	Tag         string
	ShardIndex  int
	Description string
}

// Records are the desired contents of the segments and the shards.
type Records struct {
	// Allocations is nil to leave the segments unchanged.
	Allocations AllocationTable
	// Shards is nil to leave the shards unchanged.
	Shards *ShardContents
}

// ShardContents is the data of all shards together.
type ShardContents struct {
	Metadata Metadata
	Entries  []ShardEntry
}

// DiffRecords returns the batches of writes that store desired.
//
// New segments are created before the segments that they supersede are deleted. They also precede the
// shards then, since a superseded segment would override the backup that ends the reservation.
// Shard 0 follows the other shards, since entries may move out of it.
func (s *Stored) DiffRecords(desired Records) [][]Write {
	var batches [][]Write
	var batch []Write
	if desired.Allocations != nil {
		created, superseded := s.DiffSegments(desired.Allocations)
		batch = newTagWrites(CreateTag, created)
		if len(superseded) > 0 {
			batches = append(batches, batch)
			batch = newTagWrites(DeleteTag, superseded)
		}
	}
	var shardWrites []Write
	if desired.Shards != nil {
		shardWrites = s.diffShards(*desired.Shards)
	}
	if len(shardWrites) > 1 && shardWrites[0].ShardIndex == 0 {
		batches = append(batches, append(batch, shardWrites[1:]...), shardWrites[:1])
	} else {
		batches = append(batches, append(batch, shardWrites...))
	}
	return lists.Filter(batches, func(batch []Write) bool { return len(batch) > 0 })
}

func newTagWrites(kind WriteKind, tags []string) []Write {
	return lists.Map(tags, func(tag string) Write { return Write{Kind: kind, Tag: tag} })
}

// DiffSegments returns the segment tags to create, and then to delete, to store table. It keeps each correct segment.
func (s *Stored) DiffSegments(table AllocationTable) (created, superseded []string) {
	unsaved := maps.Clone(table)
	maps.DeleteFunc(unsaved, func(_ NodeKey, allocation Allocation) bool { return allocation == Allocation{} })
	lastSerial := 0
	isOverridden := map[NodeKey]bool{}
	for _, segment := range slices.Backward(s.Segments) {
		lastSerial = max(lastSerial, segment.Serial)
		isCorrect := true
		for key, allocation := range segment.Allocations {
			if isOverridden[key] || unsaved[key] != allocation {
				isCorrect = false
			}
			isOverridden[key] = true
		}
		if !isCorrect {
			superseded = append(superseded, segment.Tag)
			continue
		}
		for key := range segment.Allocations {
			delete(unsaved, key)
		}
	}
	return s.Name.SegmentTags(lastSerial+1, unsaved), superseded
}

// diffShards returns the writes in order of shard index.
func (s *Stored) diffShards(desired ShardContents) []Write {
	previous := map[int]Shard{}
	writes := map[int]Write{}
	for index, stored := range s.Shards {
		previous[index] = stored.Shard
		writes[index] = Write{Kind: DeleteShard, ShardIndex: index}
	}
	for index, shard := range assignShards(desired.Metadata, desired.Entries, previous) {
		description := shard.String()
		writes[index] = Write{Kind: PutShard, ShardIndex: index, Description: description}
		if old, exists := previous[index]; exists && !old.IsV1 && old.String() == description {
			delete(writes, index)
		}
	}
	return lists.SortedValues(writes)
}

// OrderTeardownTags returns the batches that delete tags and then the teardown tag.
// That tag is last, since the node history is ignored only while it exists.
func (s *Stored) OrderTeardownTags(tags []string) [][]string {
	return [][]string{tags, s.ListTags(KindTeardown)}
}

// A TagChange adds a tag to a droplet or a volume, or removes it.
type TagChange struct {
	DropletID int    `json:"droplet_id,omitempty"`
	VolumeID  string `json:"volume_id,omitempty"`
	Tag       string `json:"tag"`
	IsRemoval bool   `json:"is_removal,omitempty"`
}

func (c TagChange) String() string {
	if c.IsRemoval {
		return "remove " + c.Tag
	}
	return "add " + c.Tag
}

// ApplyTo returns a copy of tags with the change applied.
func (c TagChange) ApplyTo(tags []string) []string {
	tags = lists.Without(tags, c.Tag)
	if c.IsRemoval {
		return tags
	}
	return append(tags, c.Tag)
}

// OrderTagChanges returns changes in three batches: additions of internal tags, all changes of user tags, and
// removals of internal tags. So a tag from the spec always has its label, and a droplet always has a record.
func OrderTagChanges(changes []TagChange) [][]TagChange {
	var additions, userChanges, removals []TagChange
	for _, change := range changes {
		switch {
		case !IsInternalTag(change.Tag):
			userChanges = append(userChanges, change)
		case change.IsRemoval:
			removals = append(removals, change)
		default:
			additions = append(additions, change)
		}
	}
	return [][]TagChange{additions, userChanges, removals}
}

// An Update describes a change to the segments and shards. It is relative to their contents at the
// time that it is applied, since it must include the IPs and droplets that the run has created by then.
type Update struct {
	Metadata Metadata `json:"metadata,omitzero"`

	// Table, if it is not nil, replaces the stored allocations before the next four fields are applied.
	Table     AllocationTable     `json:"table,omitzero"`
	Claims    map[NodeKey]Claim   `json:"claims,omitempty"`
	Histories map[NodeKey]History `json:"histories,omitempty"`
	// Removed has the last allocation of each node that gives up its IP. Only its history is kept.
	Removed AllocationTable `json:"removed,omitempty"`

	// DropsRemovedInitialMembers clears [HistoryInitialMember] for each node that is not in the spec.
	// If it returned, it would otherwise bootstrap beside a running group.
	DropsRemovedInitialMembers bool `json:"drops_removed_initial_members,omitempty"`

	// WritesSegments is false to write only the shards.
	WritesSegments bool `json:"writes_segments,omitempty"`
	// PendingNodes are about to get a droplet, so their backups record that they may have had one.
	PendingNodes []NodeKey `json:"pending_nodes,omitempty"`
	// AddsHighWaterMarks is true if every droplet that has been requested is listed by now.
	AddsHighWaterMarks bool `json:"adds_high_water_marks,omitempty"`
	// EndsReservation clears [Metadata.IsReserving] even if orphaned IPs exist, because they are being released.
	EndsReservation bool `json:"ends_reservation,omitempty"`
	// PrecedesProjectDeletion skips shard writes that would only create or empty a project about to be deleted.
	PrecedesProjectDeletion bool `json:"precedes_project_deletion,omitempty"`
}
