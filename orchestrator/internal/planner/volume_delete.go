package planner

import (
	"cmp"
	"slices"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// Data is deleted only if the user has requested that.

// checkRemovedBlocks rejects the removal of a volume block in use together with the addition of
// another. That is a rename, which would start the node on an empty volume.
func (d *draft) checkRemovedBlocks(u *nodeUpdate) {
	n := u.node
	for _, v := range n.Volumes() {
		if n.HasBlock(v) {
			continue
		}
		isAttached := d.cluster.Droplets[v.DropletID] != nil
		wasOnLostDroplet := n.IsMissing() && !n.MatchesVolumes(n.State.LastRecord) &&
			d.prune.volumePolicy != api.DeleteVolumes
		wasDetached := !n.IsMissing() && n.Droplet.LacksAllVolumes() && !n.MatchesVolumes(n.Droplet.Record)
		switch {
		case !isAttached && !wasOnLostDroplet && !wasDetached:
		case len(u.volumes.NewBlocks) > 0:
			d.addError(state.NewGroupError(diag.VolumeRenamed, n.GroupSpec,
				"volume %q was removed and volume %q added, "+
					"so the nodes would start on an empty volume", v.Block, u.volumes.NewBlocks[0]).
				WithHint("a volume cannot be renamed: to keep its data, set the name back to %q", v.Block).
				WithHint("to start empty, take two steps: remove the block and give the nodes new droplets, " +
					"then add the other block"))
		case u.droplet == nil:
			d.addNote(diag.ResourceKept,
				"the new droplets of group %s will not have volume %q, which is kept with its data",
				n.Group, v.Block)
		}
	}
}

func (d *draft) isOnUnownedDroplet(v *state.Volume) bool {
	return d.cluster.Droplets[v.DropletID] == nil && !state.IsDeleted(d.cluster.Listings.Droplets[v.DropletID])
}

// keepsAnyVolume reports whether a volume outlives a down. The cluster's ID and key then do too.
func (d *draft) keepsAnyVolume() bool {
	return slices.ContainsFunc(d.cluster.AllVolumes(), func(v *state.Volume) bool {
		return d.prune.volumePolicy != api.DeleteVolumes || d.isOnUnownedDroplet(v)
	})
}

// addVolumeDeletions applies d.prune.volumePolicy to the volumes that the spec does not have.
func (d *draft) addVolumeDeletions(removals *removalSet) {
	cluster := d.cluster
	volumes := lists.Filter(cluster.AllVolumes(), func(v *state.Volume) bool {
		n := cluster.NodesByKey[v.Node]
		return n == nil || !n.HasBlock(v)
	})
	getName := func(v *state.Volume) string { return v.Name }
	switch d.prune.volumePolicy {
	case api.DeleteVolumes:
		for _, v := range volumes {
			d.addVolumeDeletion(removals, v)
		}
	case api.KeepVolumes:
		if len(volumes) > 0 {
			d.addNote(diag.ResourceKept, "kept with their data, and billed: %s",
				lists.JoinTruncated(lists.Map(volumes, getName)))
		}
	case api.RejectVolumeRemoval:
		affected := lists.Filter(volumes, func(v *state.Volume) bool {
			isInUse := cluster.Droplets[v.DropletID] != nil && !slices.Contains(cluster.PreviousVolumes, v)
			return d.isTeardown() || isInUse || d.isOfRemovedNode(v)
		})
		if len(affected) > 0 {
			d.addError(d.newVolumePolicyError(lists.Map(affected, getName)))
		}
	}
}

func (d *draft) isOfRemovedNode(v *state.Volume) bool {
	return slices.Contains(d.cluster.RemovedStates, d.cluster.NodeStates[v.Node])
}

func (d *draft) newVolumePolicyError(names []string) error {
	help := diag.SuggestUpHelp
	if d.isTeardown() {
		help = diag.SuggestDownHelp
	}
	return diag.Errorf(diag.VolumePolicyRequired, "this would leave volumes without their node: %s",
		lists.JoinTruncated(names)).
		WithHint("add %s to keep their data; they are billed until their nodes return", diag.SuggestKeepVolumes).
		WithHint("if the data is no longer needed, see %s", help)
}

func (d *draft) isDeletedBeforeVolumes(droplet *state.Droplet) bool {
	superseded := d.cluster.NodeStates[droplet.Record.Node].SupersededDroplets
	return slices.Contains(superseded, droplet) || slices.Contains(d.listPrunedDroplets(), droplet)
}

func (d *draft) addVolumeDeletion(removals *removalSet, v *state.Volume) {
	attached := d.cluster.Droplets[v.DropletID]
	if d.isOnUnownedDroplet(v) {
		d.addResultNote(diag.ResourceKept,
			"volume %s is not deleted: it is attached to droplet %d, which does not belong to this cluster", v.Name,
			v.DropletID)
		return
	}
	if attached != nil && !d.isTeardown() && !d.isDeletedBeforeVolumes(attached) {
		d.addError(diag.Errorf(diag.VolumeInUse, "volume %s is in use on %s, which is kept", v.Name, attached.Name).
			WithHint("run %s first, whose new droplet will not have it", diag.SuggestReplace(attached.Name)))
		return
	}
	name := v.Name
	if d.isOfRemovedNode(v) {
		name = d.cluster.GetNodeName(d.cluster.NodeStates[v.Node])
	}
	isPrevious := slices.Contains(d.cluster.PreviousVolumes, v)
	description := v.Block
	if isPrevious {
		description = "the previous " + v.Block
	}
	deletion := pendingStep{
		plan.DeleteVolume{ID: v.ID, Name: v.Name},
		newChange(api.OpDeleteVolume, d.prune.reasonCode, name, -state.ComputeVolumeCost(v.Size),
			"%s, of %d GiB, and its data are lost", description, v.Size),
	}
	r := removals.ensureRemoval(name)
	if isPrevious && attached == nil { // it must not outlive the volume that supersedes it
		r.requests = append(r.requests, deletion)
	} else {
		r.completions = append(r.completions, deletion)
	}
}

// checkUnownedVolumes rejects the deletion of a droplet that has an unowned volume. A down only adds a note.
func (d *draft) checkUnownedVolumes(droplet *state.Droplet) {
	var names []string
	for _, id := range droplet.VolumeIDs {
		v := d.cluster.Listings.Volumes[id]
		if _, isOwned := d.cluster.Name.ParseVolume(v); !isOwned {
			names = append(names, cmp.Or(v.Name, id))
		}
	}
	switch {
	case d.cluster.Listings.VolumesForbidden:
		d.addNote(diag.Forbidden, "attached volumes cannot be checked without the scope block_storage:read, "+
			"so each droplet is shut down before it is deleted")
	case len(names) == 0:
	case d.isTeardown():
		d.addResultNote(diag.ResourceKept, "volume %s is attached to %s and does not belong to the cluster: "+
			"it is kept, and still billed", lists.JoinTruncated(names), droplet.Name)
	default:
		d.addError(diag.Errorf(diag.UnownedVolumeAttached,
			"%s (droplet %d) has volume %s attached, which does not belong to this cluster",
			droplet.Name, droplet.ID, lists.JoinTruncated(names)).
			WithHint("unmount and detach it first; flotilla would not move it").WithNode(droplet.Name))
	}
}
