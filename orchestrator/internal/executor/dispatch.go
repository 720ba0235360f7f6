package executor

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
)

// dispatchAction runs the handler of action.
func (t *task) dispatchAction(ctx context.Context, action plan.Action) error {
	switch a := action.(type) {
	case plan.Barrier, plan.WaitForGroups:
	case plan.ReportWaiting:
		t.enterStage(api.StageWaiting, "for %s", strings.Join(a.Groups, ", "))
	case plan.ReportProgress:
		t.reportProgress(a)
	case plan.FinishNode:
		t.finishNode(a)
	case plan.FinishRemoval:
		t.finishRemoval(a)
	case plan.BeginUpdate:
		t.activity.isInCutover.Store(!a.WaitsForDelete)
	case plan.EndCutover:
		t.activity.isInCutover.Store(false)
	case plan.EndUpdate:
		t.invalidateDropletViews()
	case plan.WaitForRateLimit:
		return t.waitForRateLimit(ctx, a)
	case plan.FindDuplicates:
		return t.findDuplicates(ctx)
	case plan.ReloadListings:
		return t.reloadListings(ctx, a)
	case plan.CheckNodes:
		return t.checkNodes(ctx, a)

	case plan.CreateDroplet:
		return t.createSurgeDroplet(ctx, a)
	case plan.EnsureDropletActive:
		return t.ensureDropletActive(ctx, a)
	case plan.StopDroplet:
		return t.stopDroplet(ctx, a)
	case plan.StartDroplet:
		return t.startDroplet(ctx, a)
	case plan.ResizeDroplet:
		return t.resizeDroplet(ctx, a)
	case plan.SetBackups:
		return t.setBackups(ctx, a)
	case plan.MarkDeleting:
		return t.markDeleting(ctx, a)
	case plan.DeleteDroplet:
		return t.deleteDroplet(ctx, a)
	case plan.WaitDropletDeleted:
		return t.waitDropletDeleted(ctx, a)
	case plan.MoveToProject:
		return t.moveToProject(ctx, a)
	case plan.UploadSSHKey:
		return t.uploadSSHKey(ctx, a)

	case plan.ReserveIPs:
		return t.reserveIPs(ctx, a)
	case plan.AssignIP:
		return t.assignIP(ctx, a)
	case plan.EnsureSharedIP:
		return t.ensureSharedIP(ctx, a)
	case plan.UnassignIP:
		return t.unassignIP(ctx, a)
	case plan.ReleaseIP:
		return t.releaseIP(ctx, a)

	case plan.CreateVolume:
		return t.createVolume(ctx, a)
	case plan.GrowVolume:
		return t.growVolume(ctx, a)
	case plan.DetachVolumes:
		return t.detachVolumes(ctx, a.VolumeMove)
	case plan.AttachVolumes:
		return t.attachVolumes(ctx, a.VolumeMove)
	case plan.DeleteVolume:
		return t.deleteVolume(ctx, a)

	case plan.CreateSnapshot:
		return t.createSnapshot(ctx, a)
	case plan.DeleteSnapshot:
		return t.deleteSnapshot(ctx, a)

	case plan.PutFirewall:
		return t.putFirewall(ctx, a)
	case plan.ReattachFirewall:
		return t.reattachFirewall(ctx, a)
	case plan.RevokeFirewallSources:
		return t.revokeFirewallSources(ctx, a)
	case plan.DeleteFirewall:
		return t.deleteFirewall(ctx, a)

	case plan.SaveRecords:
		return t.saveRecords(ctx, a)
	case plan.DeleteProjects:
		return t.deleteProjects(ctx)
	case plan.CreateTags:
		return t.createTags(ctx, a.Tags)
	case plan.DeleteTags:
		return t.deleteTagBatches(ctx, a.Batches)
	case plan.UpdateDropletTags:
		return t.updateDropletTags(ctx, a)
	case plan.UpdateVolumeTags:
		return t.applyTagChanges(ctx, a.Changes)
	case plan.RecordImport:
		return t.recordImport(ctx, a)
	case plan.CopyManualTags:
		return t.copyManualTags(ctx, a)
	case plan.MarkVerified:
		return t.markVerified(ctx, a)
	case plan.DeleteSupersededRecords:
		t.deleteSupersededRecords(ctx, a)

	case plan.UpdateFiles:
		return t.updateFiles(ctx, a)

	case plan.WaitReady:
		return t.waitReady(ctx, a)
	case plan.CheckQuorum:
		return t.checkQuorum(ctx, a)
	case plan.RunDrain:
		return t.runDrain(ctx, a)
	case plan.RunLeave:
		return t.runLeave(ctx, a)
	case plan.ProbeDroplets:
		return t.probeDroplets(ctx, a)
	case plan.SaveBootLog:
		t.newHealthChecker(plan.ProbePolicy{}).SaveBootLog(ctx, t.getNode(a.NodeRef), t.getDroplet(a.DropletRef))
	case plan.ReportRestoredNode:
		t.reportRestoredNode(ctx, a)

	default:
		return diag.Errorf(diag.Internal, "internal error: action %s has no handler", action.Info().Type)
	}
	return nil
}

// handleSkipped returns the error, if any, for an action that is skipped because steps of failedNodes have failed.
func (t *task) handleSkipped(ctx context.Context, action plan.Action, failedNodes []string) error {
	switch action.(type) {
	case plan.WaitForGroups:
		if t.stage != api.StageWaiting {
			return nil // the run failed before the node started to wait
		}
		return cmp.Or[error](context.Cause(ctx),
			diag.Errorf(diag.DependencyFailed, "it depends on %s, which failed", lists.JoinTruncated(failedNodes)))
	case plan.BeginUpdate:
		if len(failedNodes) == 0 || slices.Contains(failedNodes, t.node) {
			return nil // the run failed before any update, or has reported this node's failure
		}
		t.stage = "" // a surge droplet that is still waiting has not failed
		return diag.Errorf(diag.UpdateSkipped, "skipped because the update of %s failed",
			lists.JoinTruncated(failedNodes))
	}
	return nil
}
