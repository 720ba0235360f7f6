package executor

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/cache"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// An attach or a detach is read back from the droplet's volume_ids, since a volume's droplet_ids can be stale.

// volumeReleaseTimeout limits the wait for a volume to stop naming a deleted droplet, which it may do indefinitely.
const volumeReleaseTimeout = 90 * time.Second

// A volumeKey identifies a volume that the plan creates.
type volumeKey struct {
	node  store.NodeKey
	block string
}

func (t *task) listVolumeIDs(node plan.NodeRef, volumes plan.VolumeSet) []string {
	t.stepsMu.Lock()
	defer t.stepsMu.Unlock()
	ids := slices.Clone(volumes.IDs)
	for _, block := range volumes.NewBlocks {
		ids = append(ids, t.newVolumeIDs[volumeKey{node.Key, block}])
	}
	slices.Sort(ids)
	return ids
}

func (t *task) createVolume(ctx context.Context, action plan.CreateVolume) error {
	request := &godo.VolumeCreateRequest{
		Name: action.VolumeName, Description: t.planned.Name.VolumeDescription(action.Key, action.Block),
		Region: action.Region, SizeGigaBytes: int64(action.Size), FilesystemType: action.Filesystem,
		SnapshotID: action.SnapshotID, Tags: action.Tags,
	}
	t.enterStage(api.StageCreating, "volume %s", action.Block)
	created, err := t.cache.Volumes.CreateOnce(ctx, cache.Creation[godo.Volume]{
		Matches: func(v godo.Volume) bool { return v.Name == request.Name && v.Description == request.Description },
		Send:    func() (godo.Volume, error) { return doapi.Unwrap(t.client.Storage.CreateVolume(ctx, request)) },
	})
	if err != nil {
		return doapi.WrapError("create volume "+request.Name, err)
	}
	v := created[0]
	t.stepsMu.Lock()
	t.newVolumeIDs[volumeKey{action.Key, action.Block}] = v.ID
	t.stepsMu.Unlock()
	// A volume from a snapshot may have the snapshot's size, whatever was requested.
	if action.SnapshotID != "" && int(v.SizeGigaBytes) < action.Size {
		err = t.growVolume(ctx, plan.GrowVolume{
			ID: v.ID, Name: v.Name, Block: action.Block, Region: action.Region, Size: action.Size,
		})
	}
	// The response or a poll may not have the tags yet, by which later steps find a restored volume.
	t.cache.Volumes.Update(v.ID, func(cached *godo.Volume) { cached.Tags = request.Tags })
	return err
}

func (t *task) growVolume(ctx context.Context, action plan.GrowVolume) error {
	t.enterStage(api.StageResizing, "volume %s", action.Block)
	err := t.cache.Volumes.ApplyUntil(ctx, action.ID, cache.Action[godo.Volume]{
		Interval: t.cache.NewInterval(time.Second),
		IsDone:   func(v godo.Volume, _ bool) bool { return int(v.SizeGigaBytes) >= action.Size },
		Send: func(godo.Volume) error {
			return discardAction(t.client.StorageActions.Resize(ctx, action.ID, action.Size, action.Region))
		},
	})
	err = doapi.WrapError("grow volume "+action.Name, err)
	if doapi.HasStatus(err, http.StatusUnprocessableEntity) {
		return diag.Wrap(err).
			WithHint("if its droplet must be off for that, %s grows it during the cutover", diag.SuggestReplace(t.node))
	}
	return err
}

func (t *task) deleteVolume(ctx context.Context, action plan.DeleteVolume) error {
	t.enterStage(api.StageDeleting, "volume %s", action.Name)
	err := t.cache.Volumes.ApplyUntil(ctx, action.ID, cache.Action[godo.Volume]{
		Interval: t.cache.NewInterval(2 * time.Second),
		IsDone:   func(_ godo.Volume, exists bool) bool { return !exists },
		Send: func(godo.Volume) error {
			if t.findAttachedDroplet(action.ID).ID != 0 { // that droplet is being deleted
				return cache.ErrDeferred
			}
			err := doapi.IgnoreNotFound(t.client.Storage.DeleteVolume(ctx, action.ID))
			if doapi.HasStatus(err, http.StatusConflict) {
				return cache.ErrDeferred
			}
			return err
		},
	})
	return doapi.WrapError("delete volume "+action.Name, err)
}

// findAttachedDroplet returns the cached droplet that has the volume, or the zero droplet.
func (t *task) findAttachedDroplet(volumeID string) godo.Droplet {
	hasVolume := func(d godo.Droplet) bool { return !state.IsDeleted(d) && slices.Contains(d.VolumeIDs, volumeID) }
	if droplets := t.cache.Droplets.FindAll(hasVolume); len(droplets) > 0 {
		return droplets[0]
	}
	return godo.Droplet{}
}

// waitForVolumeRelease waits for the volumes to be detached from deleted droplets, which takes the API some seconds.
func (t *task) waitForVolumeRelease(ctx context.Context, ids []string) error {
	isOnDeletedDroplet := func(id string) bool {
		dropletID := state.GetAttachedDropletID(t.cache.Volumes.Get(id))
		return dropletID != 0 && state.IsDeleted(t.cache.Droplets.Get(dropletID))
	}
	areReleased := func(map[string]godo.Volume) bool { return !slices.ContainsFunc(ids, isOnDeletedDroplet) }
	if areReleased(nil) {
		return nil
	}
	_, err := t.cache.Volumes.WaitUntil(ctx, t.cache.NewInterval(time.Second), volumeReleaseTimeout, areReleased)
	return err
}

func (t *task) detachVolumes(ctx context.Context, move plan.VolumeMove) error {
	for _, id := range t.listVolumeIDs(move.Target.NodeRef, move.Volumes) {
		if err := t.cache.Droplets.Refresh(ctx, cache.NoInterval); err != nil {
			return err
		}
		if err := t.detachVolume(ctx, move, id); err != nil {
			return doapi.WrapError("detach a volume", err)
		}
	}
	return nil
}

// detachVolume returns once the volume is on no droplet, or on the target. It detaches only from a source that is off.
func (t *task) detachVolume(ctx context.Context, move plan.VolumeMove, volumeID string) error {
	source := t.findAttachedDroplet(volumeID)
	if source.ID == 0 || source.ID == t.getDroplet(move.Target).ID {
		return nil
	}
	if !isOff(source) || !slices.Contains(move.SourceIDs, source.ID) {
		return diag.Errorf(diag.VolumeInUse, "volume %s is in use on droplet %s (%d)",
			t.cache.Volumes.Get(volumeID).Name, source.Name, source.ID)
	}
	isDetached := func(d godo.Droplet) bool { return !slices.Contains(d.VolumeIDs, volumeID) }
	return t.runDropletAction(ctx, source.ID, isDetached, func() error {
		return discardAction(t.client.StorageActions.DetachByDropletID(ctx, volumeID, source.ID))
	})
}

func (t *task) attachVolumes(ctx context.Context, move plan.VolumeMove) error {
	for _, id := range t.listVolumeIDs(move.Target.NodeRef, move.Volumes) {
		name := t.cache.Volumes.Get(id).Name
		if err := t.attachVolume(ctx, move, id, name); err != nil {
			return doapi.WrapError("attach volume "+name, err)
		}
	}
	return nil
}

func (t *task) attachVolume(ctx context.Context, move plan.VolumeMove, volumeID, name string) error {
	targetID := t.getDroplet(move.Target).ID
	isAttached := func(godo.Droplet) bool { return t.findAttachedDroplet(volumeID).ID != 0 }
	sendRequest := func() error { return t.sendAttach(ctx, volumeID, targetID) }
	// The loop repeats if an attach that an interrupted run had sent completes first.
	for t.findAttachedDroplet(volumeID).ID != targetID {
		if state.IsDeleted(t.cache.Droplets.Get(targetID)) {
			return diag.Errorf(diag.NodeMissing, "droplet %d has been deleted", targetID)
		}
		t.enterStage(api.StageAttaching, "volume %s", name)
		if err := t.detachVolume(ctx, move, volumeID); err != nil {
			return err
		}
		if err := t.runDropletAction(ctx, targetID, isAttached, sendRequest); err != nil {
			return err
		}
	}
	return nil
}

func (t *task) sendAttach(ctx context.Context, volumeID string, dropletID int) error {
	err := discardAction(t.client.StorageActions.Attach(ctx, volumeID, dropletID))
	if doapi.HasStatus(err, http.StatusNotFound) {
		if _, _, err := t.client.Storage.GetVolume(ctx, volumeID); doapi.HasStatus(err, http.StatusNotFound) {
			return diag.Errorf(diag.ResourceNotFound, "the volume has been deleted")
		}
	}
	return err
}
