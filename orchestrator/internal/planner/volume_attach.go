package planner

import (
	"slices"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// diffVolumeAttachments gives the droplet of u the volumes of the spec's blocks.
func (d *draft) diffVolumeAttachments(u *nodeUpdate) {
	n := u.node
	for _, block := range n.GroupSpec.Volumes {
		if n.FindVolume(block) == nil {
			u.volumes.NewBlocks = append(u.volumes.NewBlocks, block.Name)
		}
	}
	selectVolumeMove(u, lists.Filter(n.Volumes(), n.HasBlock))
}

// diffRestoredVolumes gives the droplet of restore u its volumes. It may have been created
// with a block that the spec no longer has. previousIDs are its volumes at the start of the run, if known.
func (d *draft) diffRestoredVolumes(u *nodeUpdate, previousIDs []string) {
	n := u.node
	volumes := lists.Filter(n.Volumes(), func(v *state.Volume) bool {
		switch {
		case n.HasBlock(v):
			return true
		case v.DropletID != 0:
			return slices.Contains(state.ListDropletIDs(n.State.AllDroplets()), v.DropletID)
		case len(previousIDs) > 0:
			return slices.Contains(previousIDs, v.ID)
		}
		return u.droplet.Record.HasVolumes() && !n.MatchesVolumes(u.droplet.Record)
	})
	for _, v := range volumes {
		d.addError(d.checkAttachedDroplet(n, v))
	}
	selectVolumeMove(u, volumes)
}

// selectVolumeMove adds existing to u.volumes, and decides when the droplet gets them:
// in its create request if they are free, and otherwise afterwards.
func selectVolumeMove(u *nodeUpdate, existing []*state.Volume) {
	areAttached := u.droplet != nil && len(u.volumes.NewBlocks) == 0
	for _, v := range existing {
		u.volumes.IDs = append(u.volumes.IDs, v.ID)
		areAttached = areAttached && v.DropletID == u.droplet.ID
	}
	hasSources := len(u.deleteAfterReady)+len(u.stopped) > 0
	isAlreadyAttached := areAttached && !hasSources
	if u.volumes.Len() == 0 || isAlreadyAttached {
		return
	}
	if u.droplet == nil && !hasSources {
		u.request.Volumes = u.volumes
		return
	}
	u.movesVolumes = true
	u.volumeChange = u.change
	switch {
	case u.change == nil:
		u.volumeChange = newChange(api.OpVolume, api.ReasonUnassigned, u.node.Name, 0, "attach its volumes")
	case u.isRestore && len(u.stopped) > 0:
		appendReason(u.change, ", and gets its volumes back as the new droplet has left them")
	case u.isRestore || !hasSources:
	case u.node.Droplet.Record.HasVolumes() && len(existing) > 0:
		appendReason(u.change,
			"; it is shut down, and its volumes move with their data; a rollback does not undo later writes")
	default:
		appendReason(u.change, "; it is shut down")
	}
}

func newVolumeMove(u *nodeUpdate) plan.VolumeMove {
	sourceIDs := lists.SortedUnique(state.ListDropletIDs(slices.Concat(u.deleteAfterReady, u.stopped)))
	return plan.VolumeMove{Target: u.getDropletRef(), Volumes: u.volumes, SourceIDs: sourceIDs}
}

// planVolumeDetachment detaches the volumes of u from its stopped droplets, as a branch of steps.
func planVolumeDetachment(steps *plan.Sequence, u *nodeUpdate) {
	if u.movesVolumes {
		steps.AddParallel(plan.DetachVolumes{VolumeMove: newVolumeMove(u)}, u.volumeChange)
	}
}

// planVolumeAttachment follows all branches of steps, since a droplet accepts no concurrent actions.
func planVolumeAttachment(steps *plan.Sequence, u *nodeUpdate) {
	if u.movesVolumes {
		steps.Add(plan.AttachVolumes{VolumeMove: newVolumeMove(u)}, u.volumeChange)
	}
}
