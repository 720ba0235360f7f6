package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/parallel"
	"github.com/flotilla/flotilla/orchestrator/internal/probe"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// A fileUpdate delivers the managed files of one droplet.
//
// The droplet gets the tag of its new files before they are written, and loses its other files tags once they are
// committed. So it has one such tag only while that is accurate, whenever the run is killed.
type fileUpdate struct {
	rollout *fileRollout
	node    *state.Node
	droplet *state.Droplet
	files   cloudinit.FileSet
	tag     string

	isReachable, wasReady, isTagged bool
}

// runStage calls perform with a task that emits the node's events, and returns an error that names the node.
func (u *fileUpdate) runStage(
	ctx context.Context, stage api.Stage, detail string, perform func(context.Context, *task) error,
) error {
	t := u.rollout.newTask(u.node.Name)
	t.enterStage(stage, "%s", detail)
	return newNodeError(u.node, t.reportFailure(perform(ctx, t)))
}

func (u *fileUpdate) deliverFiles(ctx context.Context, t *task) error {
	if err := u.addTags(ctx); err != nil {
		return err
	}
	err := u.runOperation(ctx, cloudinit.FilesApply)
	t.recorder.ExpireReadyTimes() // on_change may have affected any node
	if err == nil && u.wasReady {
		err = u.waitUntilReady(ctx, t)
	}
	isInterrupted := ctx.Err() != nil && !errors.Is(context.Cause(ctx), context.DeadlineExceeded)
	if isInterrupted {
		return context.Cause(ctx)
	}
	if err != nil {
		return errors.Join(diag.Errorf(diag.FileUpdateFailed, "%w", err), u.restoreFiles(ctx, t))
	}
	if err := u.runOperation(ctx, cloudinit.FilesCommit); err != nil {
		return diag.Errorf(diag.FileUpdateFailed, "its new files are not committed: %w", err)
	}
	u.rollout.tagDeletions.Go(func() error { return u.removeTags(ctx, lists.Without(u.listPreviousTags(), u.tag)) })
	t.enterStage(api.StageDone, "its files are current")
	return nil
}

// listPreviousTags returns the droplet's files tags, or the tag for no files if it has none.
func (u *fileUpdate) listPreviousTags() []string {
	cluster := u.rollout.planned.Name
	if tags := cluster.ListFilesTags(u.droplet.Tags); len(tags) > 0 {
		return tags
	}
	return []string{cluster.FilesTag(u.droplet.Record, "")}
}

// addTags adds u.tag even if the listing shows it, since that may be outdated.
func (u *fileUpdate) addTags(ctx context.Context) error {
	if u.isTagged {
		return nil
	}
	isMissing := func(tag string) bool { return !slices.Contains(u.droplet.Tags, tag) }
	for _, tag := range append(lists.Filter(u.listPreviousTags(), isMissing), u.tag) {
		if err := u.rollout.applyTagChanges(ctx, []store.TagChange{{DropletID: u.droplet.ID, Tag: tag}}); err != nil {
			return err
		}
	}
	u.isTagged = true
	return nil
}

// removeNewTag undoes addTags, for a droplet that has its previous files. A tag from an interrupted run stays.
func (u *fileUpdate) removeNewTag(ctx context.Context) error {
	if slices.Contains(u.droplet.Tags, u.tag) {
		return nil
	}
	return u.removeTags(ctx, []string{u.tag})
}

// removeTags deletes tags. It only takes a tag off the droplet if a clone has it too.
func (u *fileUpdate) removeTags(ctx context.Context, tags []string) error {
	t := u.rollout.task
	return parallel.Each(tags, func(tag string) error {
		if t.planned.TagsUsedByOthers[strings.ToLower(tag)] {
			return t.applyTagChanges(ctx, []store.TagChange{{DropletID: u.droplet.ID, Tag: tag, IsRemoval: true}})
		}
		return t.deleteTag(ctx, tag)
	})
}

func (u *fileUpdate) runOperation(ctx context.Context, operation cloudinit.FileOperation) error {
	_, err := u.rollout.checker.RunFileOperation(ctx, u.node, u.droplet, operation, u.files)
	if errors.Is(err, api.ErrNotProbed) {
		u.rollout.noteSimulation(err)
		return nil
	}
	return err
}

// waitUntilReachable also waits for the droplet's first boot, which would overwrite the update.
func (u *fileUpdate) waitUntilReachable(ctx context.Context, t *task) error {
	deadline := time.Now().Add(t.client.Scale(u.rollout.action.Timeout))
	for {
		err := u.runOperation(ctx, cloudinit.FilesCheck)
		if err == nil {
			u.isReachable = true
			return nil
		}
		isBooting := u.droplet.UnverifiedTag != "" && !errors.Is(err, probe.ErrLoginFailed)
		hasTimedOut := time.Now().After(deadline) && !isBooting
		if hasTimedOut || state.IsProbeUnavailable(err) {
			return diag.Errorf(diag.FileUpdateFailed, "its files cannot be updated: %w", err)
		}
		if waitErr := t.client.Wait(ctx, reprobeInterval); waitErr != nil {
			return doapi.WrapRetryError(waitErr, err)
		}
	}
}

func (u *fileUpdate) waitUntilReady(ctx context.Context, t *task) error {
	checker := u.rollout.checker
	if !checker.Policy.Mode.AppliesTo(u.node.GroupSpec, checker.Renderer) {
		return nil
	}
	timeout := t.client.Scale(u.rollout.action.Timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, diag.TimeoutError(timeout))
	defer cancel()
	return checker.PollReadyProbe(ctx, probe.ReadinessWait{
		Node: u.node, Droplet: u.droplet,
		OnProgress: func(detail string) { t.enterStage(api.StageProbing, "%s", detail) },
	})
}

// restoreFiles rolls the update back, even after the run's deadline, and adds a note with the result.
func (u *fileUpdate) restoreFiles(ctx context.Context, t *task) error {
	timeout := max(t.client.Scale(2*u.rollout.action.Timeout), time.Minute)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	failedStage := t.stage
	defer func() { t.stage = failedStage }()
	t.enterStage(api.StageUpdating, "back to its previous files")

	output, err := u.rollout.checker.RunFileOperation(ctx, u.node, u.droplet, cloudinit.FilesRestore, u.files)
	if err != nil && !strings.Contains(output, cloudinit.RestoredMarker) {
		return diag.Errorf(diag.RollbackFailed, "its previous files could not be restored: %w", err).
			WithHint("%s finishes the update, or undoes it if you revert the cluster file", diag.SuggestUp)
	}
	hookResult := ""
	if err != nil { // the tags stay, so that the next run repeats on_change
		hookResult = ", and on_change has failed with those too"
	}
	note := api.NewNote(diag.FilesRestored, "%s has its previous files again%s; only files were restored, "+
		"and nothing else that on_change did; %s", u.node.Name, hookResult, u.describeReadiness(ctx, t))
	note.Node = u.node.Name
	t.recorder.AddNote(note)
	if err != nil {
		return nil
	}
	return u.removeNewTag(ctx)
}

func (u *fileUpdate) describeReadiness(ctx context.Context, t *task) string {
	checker := u.rollout.checker
	var err error
	switch {
	case !checker.Policy.Mode.AppliesTo(u.node.GroupSpec, checker.Renderer):
		return "no probe shows whether it is ready"
	case u.wasReady:
		err = u.waitUntilReady(ctx, t)
	default:
		err = checker.ProbeOnce(ctx, u.node, u.droplet)
	}
	if err != nil {
		return fmt.Sprintf("it is not ready: %v", err)
	}
	return "it is ready again"
}
