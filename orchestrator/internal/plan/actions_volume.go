package plan

import "time"

// A VolumeSet identifies volumes of one node.
type VolumeSet struct {
	IDs []string `json:"ids,omitempty"`
	// NewBlocks names the blocks whose volumes the plan creates.
	NewBlocks []string `json:"new_blocks,omitempty"`
}

// Len returns the number of volumes.
func (s VolumeSet) Len() int { return len(s.IDs) + len(s.NewBlocks) }

// CreateVolume creates a node's volume for Block.
type CreateVolume struct {
	NodeRef
	Block      string `json:"block"`
	VolumeName string `json:"volume_name"`
	Region     string `json:"region"`
	Size       int    `json:"size"`
	// Either Filesystem or SnapshotID is set, since formatting would erase a snapshot's data.
	Filesystem string   `json:"filesystem,omitempty"`
	SnapshotID string   `json:"snapshot_id,omitempty"`
	Tags       []string `json:"tags"`
}

// Info implements [Action].
func (a CreateVolume) Info() ActionInfo {
	return newInfo(EffectWrite, "volume.create", a.Name, a.Block)
}

// GrowVolume increases a volume's size to Size GiB.
type GrowVolume struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Block  string `json:"block"`
	Region string `json:"region"`
	Size   int    `json:"size"`
}

// Info implements [Action].
func (a GrowVolume) Info() ActionInfo { return newInfo(EffectWrite, "volume.grow", a.ID) }

// A VolumeMove moves volumes to Target, one at a time, since a droplet accepts no concurrent actions.
type VolumeMove struct {
	Target  DropletRef `json:"target"`
	Volumes VolumeSet  `json:"volumes"`
	// SourceIDs are the droplets from which a volume may be detached, once they are off.
	SourceIDs []int `json:"source_ids,omitempty"`
}

func (m VolumeMove) getEffect() Effect {
	if len(m.SourceIDs) > 0 {
		return EffectDestroy
	}
	return EffectWrite
}

// DetachVolumes detaches the volumes from the source droplets.
type DetachVolumes struct{ VolumeMove }

// Info implements [Action].
func (a DetachVolumes) Info() ActionInfo {
	return newInfo(a.getEffect(), "volume.detach", a.Target.Name)
}

// AttachVolumes attaches the volumes to the target. It first detaches any that a source droplet still has.
type AttachVolumes struct {
	VolumeMove
	Label string `json:"label,omitempty"`
}

// Info implements [Action].
func (a AttachVolumes) Info() ActionInfo {
	return newInfo(a.getEffect(), "volume.attach", a.Target.Name, a.Label)
}

// DeleteVolume deletes a volume once it is detached.
type DeleteVolume struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

// Info implements [Action].
func (a DeleteVolume) Info() ActionInfo { return newInfo(EffectDestroy, "volume.delete", a.ID) }

// DigitalOcean's limits on the snapshots of one volume.
const (
	MaxSnapshotsPerVolume = 25
	MinSnapshotInterval   = 10 * time.Minute
)

// CreateSnapshot creates a snapshot of a node's volume.
type CreateSnapshot struct {
	NodeRef
	Block    string `json:"block"`
	VolumeID string `json:"volume_id"`
	// Label is the name that the snapshot gets at DigitalOcean.
	Label string   `json:"label"`
	Tags  []string `json:"tags"`
}

// Info implements [Action].
func (a CreateSnapshot) Info() ActionInfo { return newInfo(EffectWrite, "snapshot.create", a.VolumeID) }

// DeleteSnapshot deletes the snapshot of one volume, and waits until that is no longer listed.
type DeleteSnapshot struct {
	ID string `json:"id"`
}

// Info implements [Action].
func (a DeleteSnapshot) Info() ActionInfo { return newInfo(EffectDestroy, "snapshot.delete", a.ID) }
