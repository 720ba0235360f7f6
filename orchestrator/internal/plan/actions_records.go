package plan

import (
	"strconv"

	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// SaveRecords applies Update to the allocation table and the shards.
type SaveRecords struct {
	Label  string       `json:"label"`
	Update store.Update `json:"update"`
	// KeepsReservingIfResent leaves [store.Metadata.IsReserving] set if a create request
	// was resent, since a duplicate IP may appear until garbage collection.
	KeepsReservingIfResent bool `json:"keeps_reserving_if_resent,omitempty"`
	// RemovesProtection makes the action destructive, so that it needs approval.
	RemovesProtection bool `json:"removes_protection,omitempty"`
}

// Info implements [Action].
func (a SaveRecords) Info() ActionInfo {
	if a.RemovesProtection {
		return newInfo(EffectDestroy, "records.save", "remove_protection")
	}
	return newInfo(EffectWrite, "records.save", a.Label)
}

// DeleteProjects deletes all of the cluster's shards. ProjectID is shard 0.
type DeleteProjects struct {
	ProjectID string `json:"project_id"`
}

// Info implements [Action].
func (a DeleteProjects) Info() ActionInfo {
	return newInfo(EffectDestroy, "project.delete", a.ProjectID)
}

// CreateTags creates each of Tags that does not exist.
type CreateTags struct {
	Label string   `json:"label"`
	Tags  []string `json:"tags"`
}

// Info implements [Action].
func (a CreateTags) Info() ActionInfo { return newInfo(EffectWrite, "tag.create", a.Label) }

// DeleteTags deletes flotilla's own tags, one batch after another. That also removes them from droplets.
type DeleteTags struct {
	Label   string     `json:"label"`
	Batches [][]string `json:"batches"`
}

// Info implements [Action].
func (a DeleteTags) Info() ActionInfo { return newInfo(EffectWrite, "tag.delete", a.Label) }

// UpdateDropletTags applies Changes in the order of [store.OrderTagChanges].
type UpdateDropletTags struct {
	Label   string            `json:"label"`
	Changes []store.TagChange `json:"changes,omitempty"`
	// SyncsRecords also rewrites each record whose claim is outdated by then, as by an IP that the run has reserved.
	SyncsRecords bool `json:"syncs_records,omitempty"`
}

// Info implements [Action].
func (a UpdateDropletTags) Info() ActionInfo {
	return newInfo(EffectWrite, "tag.update_droplets", a.Label)
}

// UpdateVolumeTags applies Changes, which are to flotilla's own tags.
type UpdateVolumeTags struct {
	Label   string            `json:"label"`
	Changes []store.TagChange `json:"changes"`
}

// Info implements [Action].
func (a UpdateVolumeTags) Info() ActionInfo {
	return newInfo(EffectWrite, "tag.update_volumes", a.Label)
}

// RecordImport gives an existing droplet a record, by which the cluster owns it.
// The executor computes the digests, since those are salted.
type RecordImport struct {
	DropletRef
	Generation int         `json:"generation"`
	Claim      store.Claim `json:"claim,omitzero"`
}

// Info implements [Action].
func (a RecordImport) Info() ActionInfo {
	return newInfo(EffectWrite, "droplet.import", a.Name, strconv.Itoa(a.ID))
}

// CopyManualTags gives a droplet the tags that users have added to its node's other droplets.
type CopyManualTags struct{ DropletRef }

// Info implements [Action].
func (a CopyManualTags) Info() ActionInfo { return newInfo(EffectWrite, "tag.copy_manual", a.Name) }

// MarkVerified deletes the unverified tags of droplets that have passed their probes.
type MarkVerified struct {
	Label    string       `json:"label"`
	Droplets []DropletRef `json:"droplets"`
	// KeepsBatchTags leaves a tag that droplets outside Droplets may share.
	KeepsBatchTags bool `json:"keeps_batch_tags,omitempty"`
}

// Info implements [Action].
func (a MarkVerified) Info() ActionInfo { return newInfo(EffectWrite, "tag.mark_verified", a.Label) }

// DeleteSupersededRecords deletes the records of a node's deleted droplets.
// It ignores a failure, since garbage collection tries again.
type DeleteSupersededRecords struct{ NodeRef }

// Info implements [Action].
func (a DeleteSupersededRecords) Info() ActionInfo {
	return newInfo(EffectWrite, "tag.delete_superseded", a.Name)
}
