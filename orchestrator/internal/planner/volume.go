package planner

import (
	"fmt"
	"slices"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// A node has a volume for each block of its group. A volume is detached only from a droplet that is listed as off.

const (
	volumeCapacityResource = "volume_global_capacity_bytes"
	// maxNodesForEarlyVolumes is the largest cluster whose volumes are always created before its IPs.
	maxNodesForEarlyVolumes = 25
)

// diffVolumes sets the volume creations and growths of d.updates, and checks the quotas.
// It reports whether the volumes are created before the IPs, so that a rejected volume leaves no IP billed.
func (d *draft) diffVolumes() (createsFirst bool) {
	cluster := d.cluster
	addedSize := 0
	creationCount := 0
	for _, u := range d.updates {
		addedSize += d.diffNodeVolumes(u)
		creationCount += len(u.volumeCreations)
		d.checkRemovedBlocks(u)
	}
	if limit := d.Account.VolumeLimit; creationCount > 0 && limit != state.UnknownLimit {
		d.checkQuota(api.Quota{What: "volumes", Used: len(cluster.Listings.Volumes), Need: creationCount, Limit: limit})
	}
	if creationCount > 0 && cluster.Listings.VolumesForbidden {
		d.addError(state.ErrVolumesForbidden)
	}
	isCapacityKnown := d.checkCapacity(addedSize)
	// Creating volumes first uses requests that a large cluster needs for its assignments, so that relies on the quota
	// check.
	isWorthDelay := len(cluster.Nodes) <= maxNodesForEarlyVolumes || !isCapacityKnown
	return creationCount > 0 && isWorthDelay && slices.ContainsFunc(cluster.Nodes, (*state.Node).NeedsIP) &&
		d.canStoreAllocationsEarly()
}

// checkCapacity rejects addedSize GiB beyond the capacity that volumes and their snapshots share, if that is known.
func (d *draft) checkCapacity(addedSize int) (isKnown bool) {
	listings := d.cluster.Listings
	capacity, isKnown := listings.Catalog.ResourceLimits[volumeCapacityResource]
	if !isKnown || addedSize == 0 {
		return isKnown
	}
	usedSize := 0
	for _, v := range listings.Volumes {
		usedSize += int(v.SizeGigaBytes)
	}
	for _, snapshot := range listings.Snapshots {
		usedSize += snapshot.MinDiskSize
	}
	d.checkQuota(api.Quota{What: "GiB of volumes", Used: usedSize, Need: addedSize, Limit: int(capacity >> 30)})
	return true
}

// diffNodeVolumes sets u.volumeCreations and u.volumeGrowths, and returns the GiB that they add.
func (d *draft) diffNodeVolumes(u *nodeUpdate) (addedSize int) {
	n := u.node
	for _, block := range n.GroupSpec.Volumes {
		v := n.FindVolume(block)
		if v == nil && u.source != nil {
			action, change := d.newVolumeRestoration(u, block)
			addedSize += action.Size
			u.volumeCreations = append(u.volumeCreations, pendingStep{action, change})
			continue
		}
		switch err := d.checkVolume(n, block, v); {
		case err != nil:
			d.addError(err)
		case v == nil:
			addedSize += block.Size
			u.volumeCreations = append(u.volumeCreations, d.newVolumeCreation(n, block))
		case v.Size > block.Size:
			d.addResultNote(diag.VolumeImmutable,
				"volume %s has %d GiB and keeps that size, although group %s requests %d",
				v.Name, v.Size, n.Group, block.Size)
		case v.Size < block.Size:
			addedSize += block.Size - v.Size
			u.volumeGrowths = append(u.volumeGrowths, newVolumeGrowth(n, v, block.Size))
		}
	}
	return addedSize
}

func newVolumeGrowth(n *state.Node, v *state.Volume, size int) pendingStep {
	change := newChange(api.OpVolume, api.ReasonDiffers, n.Name, state.ComputeVolumeCost(size-v.Size),
		"grow %s, permanently", v.Block)
	addDifference(change, "size", fmt.Sprintf("%d GiB", v.Size), fmt.Sprintf("%d GiB", size))
	return pendingStep{plan.GrowVolume{ID: v.ID, Name: v.Name, Block: v.Block, Region: v.Region, Size: size}, change}
}

func (d *draft) newVolumeCreation(n *state.Node, block api.Volume) pendingStep {
	change := newChange(api.OpVolume, api.ReasonMissing, n.Name, state.ComputeVolumeCost(block.Size),
		"create %s, of %d GiB", block.Name, block.Size)
	if n.MatchesVolumes(n.State.LastRecord) && !n.IsImported() {
		change.Code = api.ReasonLost
		appendReason(change, "; its previous volume was deleted, and the new volume is empty")
	} else if n.State.HadDroplet() || n.State.MayHaveRun {
		appendReason(change, "; it is empty")
	}
	return pendingStep{d.newCreateVolume(n, block), change}
}

func (d *draft) newCreateVolume(n *state.Node, block api.Volume) plan.CreateVolume {
	return plan.CreateVolume{
		NodeRef: newNodeRef(n), Block: block.Name, VolumeName: d.cluster.Name.VolumeName(n.Name, block.Name),
		Region: n.Region, Size: block.Size, Filesystem: block.FilesystemType(), Tags: d.listVolumeTags(),
	}
}

// listVolumeTags returns the tags of each volume. With those, a kept volume retains
// the cluster's ID and key even if the project is deleted.
func (d *draft) listVolumeTags() []string {
	name := d.cluster.Name
	tags := name.MetadataTags(store.Metadata{ID: d.metadata.ID, KeyFingerprint: d.metadata.KeyFingerprint})
	return append(tags, name.FlagTag(store.KindVolume))
}

// checkVolume returns an error if v, which is nil if it does not exist, cannot be the volume of n for block.
func (d *draft) checkVolume(n *state.Node, block api.Volume, v *state.Volume) error {
	const copyHint = "restore that setting; or add a block with another name, and copy the data to it"
	g := n.GroupSpec
	switch {
	case v == nil:
		return d.checkVolumeCreation(n, block)
	case v.Size > block.Size && d.isShrinkRequest(n, block):
		return state.NewGroupError(diag.VolumeImmutable, g, "volume %s has %d GiB, and cannot shrink to %d",
			block.Name, v.Size, block.Size).WithHint(copyHint)
	case v.Filesystem != "" && v.Filesystem != block.FilesystemType():
		return state.NewGroupError(diag.VolumeImmutable, g, "volume %s is %s, and cannot become %s",
			block.Name, v.Filesystem, block.FilesystemType()).WithHint(copyHint)
	case v.Region != n.Region:
		return state.NewGroupError(diag.VolumeImmutable, g, "volume %s is in %s, and cannot move to %s",
			block.Name, v.Region, n.Region).WithHint("restore the region, or give the nodes new names")
	}
	isDetached := d.cluster.Droplets[v.DropletID] == nil && !v.IsRestoring
	if isDetached && n.HasLostNamedVolume() && d.probes.Mode != plan.ProbeNone {
		return newNodeError(diag.VolumeLost, n,
			"a volume that %s last ran on has been deleted, and volume %s may have "+
				"older or other data than its peers", n.Name, v.Name).
			WithHint("restore a snapshot; or, to start the node on that volume, add %s", diag.SuggestUnchecked)
	}
	return d.checkAttachedDroplet(n, v)
}

func (d *draft) checkVolumeCreation(n *state.Node, block api.Volume) error {
	regions := d.cluster.Listings.Catalog.Regions
	hasStorage := func(region godo.Region) bool { return slices.Contains(region.Features, "storage") }
	if !hasStorage(regions[n.Region]) && slices.ContainsFunc(lists.SortedValues(regions), hasStorage) {
		return state.NewGroupError(diag.ResourceUnavailable, n.GroupSpec, "region %s has no volumes", n.Region).
			WithHint("choose another region")
	}
	return d.checkVolumeName(n, d.cluster.Name.VolumeName(n.Name, block.Name))
}

func (d *draft) checkVolumeName(n *state.Node, name string) error {
	for _, other := range d.cluster.Listings.Volumes {
		if other.Name == name && state.GetRegionSlug(other.Region) == n.Region {
			return store.NewNameTakenError("volume", name).WithHint("give the block another name")
		}
	}
	return nil
}

// isShrinkRequest reports whether block is smaller than each of its volumes in the group of n. Otherwise
// some were grown manually. It is false in a run that creates a droplet, which a size must not block.
func (d *draft) isShrinkRequest(n *state.Node, block api.Volume) bool {
	fitsBlock := func(peer *state.Node) bool {
		v := peer.FindVolume(block)
		return v != nil && v.Size <= block.Size
	}
	return !slices.ContainsFunc(d.cluster.NodesByGroup[n.Group], fitsBlock) && d.cluster.Restore == nil &&
		!slices.ContainsFunc(d.updates, (*nodeUpdate).waitsForCreation)
}

// checkAttachedDroplet returns an error if v is attached to a droplet that does not belong to n.
func (d *draft) checkAttachedDroplet(n *state.Node, v *state.Volume) error {
	attached := d.cluster.Listings.Droplets[v.DropletID]
	lacksTagsYet := attached.Status == "new" && attached.Name == n.Name // another run has only just created it
	if state.IsDeleted(attached) || lacksTagsYet || slices.Contains(n.State.AllDroplets(),
		d.cluster.Droplets[v.DropletID]) {
		return nil
	}
	return newNodeError(diag.VolumeInUse, n, "volume %s of %s is attached to droplet %s (%d)",
		v.Name, n.Name, attached.Name, attached.ID).WithHint("unmount and detach it there first")
}
