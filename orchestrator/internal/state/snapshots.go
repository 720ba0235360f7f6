package state

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// ErrSnapshotsForbidden is the error for a goal that needs the snapshots, if [Listings.SnapshotsForbidden] is set.
var ErrSnapshotsForbidden = diag.Errorf(diag.Forbidden, "the token may not list snapshots").
	WithHint("give it the scope snapshot:read")

// A Snapshot is a named set of snapshots of the cluster's volumes.
type Snapshot struct {
	Name  string
	Parts []*SnapshotPart // oldest first
	// KeyFingerprint identifies the key that the data was written with, if any.
	KeyFingerprint string
}

// A SnapshotPart is DigitalOcean's snapshot of one volume.
type SnapshotPart struct {
	store.SnapshotLabel
	ID, Region string
	CreatedAt  time.Time
	VolumeSize int     // in GiB
	BilledSize float64 // in GiB
}

// ParseCreationTime returns the zero time if snapshot has no valid one.
func ParseCreationTime(snapshot godo.Snapshot) time.Time {
	createdAt, _ := time.Parse(time.RFC3339, snapshot.Created)
	return createdAt
}

func (c *Current) discoverSnapshots() {
	listed := lists.SortedValues(c.Listings.Snapshots)
	slices.SortStableFunc(listed, func(a, b godo.Snapshot) int { return strings.Compare(a.Created, b.Created) })
	for _, part := range listed {
		label, isOwned := c.Name.ParseSnapshotLabel(part.Name)
		if !isOwned {
			continue
		}
		snapshot := cmp.Or(c.Snapshots[label.Snapshot], &Snapshot{Name: label.Snapshot})
		c.Snapshots[label.Snapshot] = snapshot
		snapshot.Parts = append(snapshot.Parts, &SnapshotPart{
			SnapshotLabel: label, ID: part.ID, Region: cmp.Or(part.Regions...), CreatedAt: ParseCreationTime(part),
			VolumeSize: part.MinDiskSize, BilledSize: part.SizeGigaBytes,
		})
		for _, tag := range part.Tags {
			if _, fingerprint, ok := c.Name.ParseSnapshotTag(tag); ok {
				snapshot.KeyFingerprint = fingerprint
			}
		}
		c.updateCreatedAt(part.Created)
		c.ResourceCount++
	}
}

// CreatedAt returns the time of the snapshot's first part.
func (s *Snapshot) CreatedAt() time.Time { return s.Parts[0].CreatedAt }

// FindPart returns the snapshot of the volume of node for block, or nil.
func (s *Snapshot) FindPart(node store.NodeKey, block string) *SnapshotPart {
	for _, part := range s.Parts {
		if part.Node == node && part.Block == block {
			return part
		}
	}
	return nil
}

// Describe returns the snapshot as reports show it.
func (s *Snapshot) Describe() api.VolumeSnapshot {
	description := api.VolumeSnapshot{Name: s.Name, Created: s.CreatedAt()}
	for _, part := range s.Parts {
		description.Nodes = append(description.Nodes, part.NodeName)
		description.Size += part.BilledSize
		description.Monthly += ComputeSnapshotCost(part.BilledSize)
	}
	slices.SortFunc(description.Nodes, lists.CompareNames)
	description.Nodes = slices.Compact(description.Nodes)
	description.Monthly = RoundToCent(description.Monthly)
	return description
}

// ListSnapshots returns the cluster's snapshots, oldest first.
func (c *Current) ListSnapshots() []*Snapshot {
	snapshots := lists.SortedValues(c.Snapshots)
	slices.SortStableFunc(snapshots, func(a, b *Snapshot) int { return a.CreatedAt().Compare(b.CreatedAt()) })
	return snapshots
}

// FindSnapshot returns the snapshot with that name, in any letter case.
func (c *Current) FindSnapshot(name string) (*Snapshot, error) {
	if c.Listings.SnapshotsForbidden {
		return nil, ErrSnapshotsForbidden
	}
	if snapshot := c.Snapshots[strings.ToLower(name)]; snapshot != nil {
		return snapshot, nil
	}
	return nil, diag.Errorf(diag.SnapshotNotFound, "cluster %s has no snapshot %q", c.Name, name).
		WithClosestMatch(name, lists.SortedKeys(c.Snapshots))
}

// HasUnlistedSnapshots reports whether the cluster's tags show snapshots that the token may not list.
func (c *Current) HasUnlistedSnapshots() bool {
	return c.Listings.SnapshotsForbidden && len(c.ListTags(store.KindSnapshot)) > 0
}

// IsUnusedSnapshotTag reports whether tag is that of a snapshot which is known not to exist.
func (c *Current) IsUnusedSnapshotTag(tag string) bool {
	name, _, ok := c.Name.ParseSnapshotTag(tag)
	return ok && c.Snapshots[name] == nil && !c.Listings.SnapshotsForbidden
}
