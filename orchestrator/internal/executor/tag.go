package executor

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/cache"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/parallel"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

func (t *task) createTags(ctx context.Context, names []string) error {
	return parallel.Each(names, func(name string) error { return t.createTag(ctx, name) })
}

func (t *task) createTag(ctx context.Context, name string) error {
	request := &godo.TagCreateRequest{Name: name}
	_, err := t.cache.Tags.CreateOnce(ctx, cache.Creation[godo.Tag]{
		Matches: func(tag godo.Tag) bool { return strings.EqualFold(tag.Name, name) },
		Send:    func() (godo.Tag, error) { return doapi.Unwrap(t.client.Tags.Create(ctx, request)) },
	})
	return doapi.WrapError("create a tag", err)
}

// recreateTag creates a tag although the cache has it. The request that needs the tag reports a failure.
func (t *task) recreateTag(ctx context.Context, name string) {
	if _, _, err := t.client.Tags.Create(ctx, &godo.TagCreateRequest{Name: name}); err == nil {
		t.cache.Tags.Add(godo.Tag{Name: name})
	}
}

func (t *task) deleteTagBatches(ctx context.Context, batches [][]string) error {
	for _, names := range batches {
		if err := t.deleteTags(ctx, names); err != nil {
			return err
		}
	}
	return nil
}

func (t *task) deleteTags(ctx context.Context, names []string) error {
	return parallel.Each(names, func(name string) error { return t.deleteTag(ctx, name) })
}

func (t *task) deleteTag(ctx context.Context, name string) error {
	if err := doapi.IgnoreNotFound(t.client.Tags.Delete(ctx, name)); err != nil {
		return doapi.WrapError("delete a tag", err)
	}
	t.cache.Tags.Remove(strings.ToLower(name))
	for _, d := range t.cache.Droplets.FindAll(func(d godo.Droplet) bool { return slices.Contains(d.Tags, name) }) {
		t.cache.Droplets.Update(d.ID, func(cached *godo.Droplet) { cached.Tags = lists.Without(cached.Tags, name) })
	}
	for _, v := range t.cache.Volumes.FindAll(func(v godo.Volume) bool { return slices.Contains(v.Tags, name) }) {
		t.cache.Volumes.Update(v.ID, func(cached *godo.Volume) { cached.Tags = lists.Without(cached.Tags, name) })
	}
	return nil
}

func (t *task) markVerified(ctx context.Context, action plan.MarkVerified) error {
	var tags []string
	for _, ref := range action.Droplets {
		d := t.getDroplet(ref)
		batch, _ := d.Record.Batch()
		isKept := action.KeepsBatchTags && d.UnverifiedTag == t.planned.Name.BatchTag(batch)
		if d.UnverifiedTag != "" && !isKept {
			tags = append(tags, d.UnverifiedTag)
		}
	}
	return t.deleteTags(ctx, lists.SortedUnique(tags))
}

func (t *task) deleteSupersededRecords(ctx context.Context, action plan.DeleteSupersededRecords) {
	cluster := t.Cluster()
	tags := cluster.ListRecordTags(func(record store.Record) bool {
		return record.Node == action.Key && cluster.IsSuperseded(record)
	})
	_ = t.deleteTags(ctx, cluster.ExcludeTagsUsedByOthers(tags)) // garbage collection tries again
}

func (t *task) updateDropletTags(ctx context.Context, action plan.UpdateDropletTags) error {
	changes := slices.Clone(action.Changes)
	if action.SyncsRecords {
		for _, n := range t.Cluster().Nodes {
			changes = append(changes, n.DiffRecordTags()...)
		}
	}
	return t.applyTagChanges(ctx, changes)
}

// copyManualTags reads the cache, since users may have added tags after the plan was computed.
func (t *task) copyManualTags(ctx context.Context, action plan.CopyManualTags) error {
	target := t.getDroplet(action.DropletRef)
	n := t.Cluster().GetNode(action.Key)
	var changes []store.TagChange
	for _, tag := range n.ListManualTags(n.State.Droplets) {
		if !slices.Contains(target.Tags, tag) {
			changes = append(changes, store.TagChange{DropletID: target.ID, Tag: tag})
		}
	}
	return t.applyTagChanges(ctx, changes)
}

func (t *task) addFlagTag(ctx context.Context, dropletID int, kind store.TagKind) error {
	return t.applyTagChanges(ctx, []store.TagChange{{DropletID: dropletID, Tag: t.planned.Name.FlagTag(kind)}})
}

// applyTagChanges sends one request for all resources that have the same change.
func (t *task) applyTagChanges(ctx context.Context, changes []store.TagChange) error {
	for _, batch := range store.OrderTagChanges(changes) {
		byRequest := map[string][]store.TagChange{}
		for _, change := range batch {
			byRequest[change.String()] = append(byRequest[change.String()], change)
		}
		err := parallel.Each(lists.SortedValues(byRequest), func(equalChanges []store.TagChange) error {
			return t.retryTagChange(ctx, equalChanges)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// retryTagChange retries, since a tag that is seconds old may not be found, and a busy droplet rejects the request.
func (t *task) retryTagChange(ctx context.Context, equalChanges []store.TagChange) error {
	sendRequest := func() error { return t.sendTagChanges(ctx, equalChanges) }
	err := t.client.Retry(ctx, sendRequest, http.StatusNotFound, http.StatusUnprocessableEntity)
	return doapi.WrapError("change tag "+equalChanges[0].Tag, err)
}

func newTaggedResource(change store.TagChange) godo.Resource {
	if change.VolumeID != "" {
		return godo.Resource{ID: change.VolumeID, Type: godo.VolumeResourceType}
	}
	return godo.Resource{ID: strconv.Itoa(change.DropletID), Type: godo.DropletResourceType}
}

// sendTagChanges applies changes that differ only in their resource, in one request.
func (t *task) sendTagChanges(ctx context.Context, equalChanges []store.TagChange) error {
	change := equalChanges[0]
	resources := lists.Map(equalChanges, newTaggedResource)
	var err error
	if change.IsRemoval {
		request := &godo.UntagResourcesRequest{Resources: resources}
		err = doapi.IgnoreNotFound(t.client.Tags.UntagResources(ctx, change.Tag, request))
	} else if err = t.createTag(ctx, change.Tag); err == nil {
		_, err = t.client.Tags.TagResources(ctx, change.Tag, &godo.TagResourcesRequest{Resources: resources})
	}
	if doapi.HasStatus(err, http.StatusNotFound) { // the tag may have been deleted as unused
		t.recreateTag(ctx, change.Tag)
	}
	if err != nil {
		return err
	}
	for _, applied := range equalChanges {
		if applied.VolumeID != "" {
			t.cache.Volumes.Update(applied.VolumeID, func(v *godo.Volume) { v.Tags = applied.ApplyTo(v.Tags) })
		} else {
			t.cache.Droplets.Update(applied.DropletID, func(d *godo.Droplet) { d.Tags = applied.ApplyTo(d.Tags) })
		}
	}
	return nil
}
