package executor

import (
	"context"
	"net/http"
	"time"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/cache"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
)

func (t *task) createSnapshot(ctx context.Context, action plan.CreateSnapshot) error {
	request := &godo.SnapshotCreateRequest{VolumeID: action.VolumeID, Name: action.Label, Tags: action.Tags}
	t.enterStage(api.StageCreating, "a snapshot of volume %s", action.Block)
	_, err := t.cache.Snapshots.CreateOnce(ctx, cache.Creation[godo.Snapshot]{
		Matches: func(snapshot godo.Snapshot) bool { return snapshot.Name == action.Label },
		Send:    func() (godo.Snapshot, error) { return doapi.Unwrap(t.client.Storage.CreateSnapshot(ctx, request)) },
	})
	err = doapi.WrapError("create a snapshot of volume "+action.Block, err)
	// The statuses for these limits are undocumented.
	mayBeLimit := doapi.HasStatus(err, http.StatusUnprocessableEntity, http.StatusTooManyRequests)
	switch {
	case err == nil:
		t.enterStage(api.StageDone, "a snapshot of volume %s", action.Block)
	case mayBeLimit && !diag.HasCode(err, diag.QuotaExceeded):
		return diag.Errorf(diag.SnapshotLimit, "%w", err).
			WithHint("a volume can have %d snapshots, and only one in %.0f minutes",
				plan.MaxSnapshotsPerVolume, plan.MinSnapshotInterval.Minutes())
	}
	return err
}

func (t *task) deleteSnapshot(ctx context.Context, action plan.DeleteSnapshot) error {
	err := t.cache.Snapshots.ApplyUntil(ctx, action.ID, cache.Action[godo.Snapshot]{
		Interval: t.cache.NewInterval(time.Second),
		IsDone:   func(_ godo.Snapshot, exists bool) bool { return !exists },
		Send:     func(godo.Snapshot) error { return t.client.DeleteVolumeSnapshot(ctx, action.ID) },
	})
	return doapi.WrapError("delete a snapshot", err)
}
