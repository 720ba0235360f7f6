package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// FormatMounts returns the value of [store.SettingVolumes]: each block's name and mount path.
func FormatMounts(blocks []api.Volume) string {
	var mounts []string
	for _, block := range blocks {
		mounts = append(mounts, block.Name+":"+block.MountPath())
	}
	slices.Sort(mounts)
	return fmt.Sprint(mounts)
}

// Volumes returns the node's existing volumes, including any whose block was removed from the spec.
func (n *Node) Volumes() []*Volume { return n.cluster.Volumes[n.Key()] }

// FindVolume returns the node's volume for block, or nil.
func (n *Node) FindVolume(block api.Volume) *Volume {
	for _, v := range n.Volumes() {
		if v.Block == block.Name {
			return v
		}
	}
	return nil
}

// HasBlock reports whether v is the node's volume for a block of its group.
func (n *Node) HasBlock(v *Volume) bool {
	return slices.ContainsFunc(n.GroupSpec.Volumes, func(block api.Volume) bool { return n.FindVolume(block) == v })
}

// GetVolumeName returns the name of the node's volume for block, which need not exist yet.
func (n *Node) GetVolumeName(block api.Volume) string {
	if v := n.FindVolume(block); v != nil {
		return v.Name
	}
	return n.cluster.Name.VolumeName(n.Name, block.Name)
}

// GetNextSerial returns the serial of a volume that supersedes the node's volume for block, if that exists.
func (n *Node) GetNextSerial(block api.Volume) int {
	return cmp.Or(n.FindVolume(block), &Volume{}).Serial + 1
}

// FormatVolumeNames returns the value of [store.SettingVolumeNames].
func (n *Node) FormatVolumeNames() string {
	var names []string
	for _, v := range n.Volumes() {
		if v.Serial > 0 && n.HasBlock(v) {
			names = append(names, v.Block+":"+v.Name)
		}
	}
	slices.Sort(names)
	return fmt.Sprint(names)
}

// MatchesVolumes reports whether the droplet of record was created with the node's current volume blocks.
func (n *Node) MatchesVolumes(record store.Record) bool {
	return record.HasSetting(store.SettingVolumes, FormatMounts(n.GroupSpec.Volumes))
}

// LacksAllVolumes reports whether the droplet was created to mount volumes and has none attached.
func (d *Droplet) LacksAllVolumes() bool {
	return !d.IsCreating && len(d.VolumeIDs) == 0 && d.Record.HasVolumes()
}

// LacksVolume reports whether d was created to mount a volume of the node that is not attached to it.
func (n *Node) LacksVolume(d *Droplet) bool {
	if d.IsCreating || len(n.GroupSpec.Volumes) == 0 {
		return d.UnverifiedTag != "" && d.LacksAllVolumes()
	}
	if !n.MatchesVolumes(d.Record) {
		return d.LacksAllVolumes()
	}
	isDetached := func(v *Volume) bool { return n.HasBlock(v) && !slices.Contains(d.VolumeIDs, v.ID) }
	return len(d.VolumeIDs) < len(n.GroupSpec.Volumes) || slices.ContainsFunc(n.Volumes(), isDetached)
}

// MountsVolumes reports whether the node's droplet was created to mount a volume, or was imported with one.
func (n *Node) MountsVolumes() bool {
	if n.Droplet.IsImported() {
		return slices.ContainsFunc(n.Volumes(), (*Volume).IsImported)
	}
	return n.Droplet.Record.HasVolumes()
}

// HasLostNamedVolume reports whether the node's last droplet had an imported or restored volume that is gone.
func (n *Node) HasLostNamedVolume() bool {
	values := store.SettingValues{store.SettingVolumeNames: n.FormatVolumeNames()}
	record := n.State.LastRecord
	return n.MatchesVolumes(record) && slices.Contains(record.DiffSettings(values), store.SettingVolumeNames)
}

// IsReplacedOnlyByName reports whether a replace of the stale nodes skips the node.
func (n *Node) IsReplacedOnlyByName() bool { return n.IsImported() || n.HasOnlyCopy() }

// HasOnlyCopy reports whether the node's boot disk may have the only copy of its data:
// it mounts no volume, no other node of its group has a droplet, and the group is not stateless.
func (n *Node) HasOnlyCopy() bool {
	if n.IsMissing() || n.HasOrphanedReplacement() || n.GroupSpec.Stateless || n.MountsVolumes() {
		return false
	}
	isPeerWithDroplet := func(peer *Node) bool { return peer != n && !peer.IsMissing() }
	return !slices.ContainsFunc(n.cluster.NodesByGroup[n.Group], isPeerWithDroplet)
}
