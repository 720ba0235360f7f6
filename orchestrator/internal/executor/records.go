package executor

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/cache"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/parallel"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

func (t *task) saveRecords(ctx context.Context, action plan.SaveRecords) error {
	cluster := t.Cluster()
	update := action.Update
	if action.KeepsReservingIfResent {
		update.Metadata.IsReserving = cluster.Metadata.IsReserving && t.cache.HasResentCreate()
	}
	if update.AddsHighWaterMarks {
		t.startBatch()
	}
	applyWrite := func(write store.Write) error { return t.applyWrite(ctx, cluster, write) }
	for _, batch := range cluster.DiffUpdate(update) {
		if err := parallel.Each(batch, applyWrite); err != nil {
			return err
		}
	}
	return nil
}

func (t *task) applyWrite(ctx context.Context, cluster *state.Resolved, write store.Write) error {
	switch write.Kind {
	case store.CreateTag:
		return t.createTag(ctx, write.Tag)
	case store.DeleteTag:
		return t.deleteTag(ctx, write.Tag)
	case store.PutShard:
		return t.putShard(ctx, cluster, write.ShardIndex, write.Description)
	default:
		return t.deleteShard(ctx, cluster, write.ShardIndex)
	}
}

func (t *task) putShard(ctx context.Context, cluster *state.Resolved, index int, description string) error {
	id := cluster.Shards[index].ProjectID
	name := cluster.Name.ShardName(index)
	if id == "" {
		_, err := t.cache.Projects.CreateOnce(ctx, cache.Creation[godo.Project]{
			Matches: func(project godo.Project) bool {
				return project.Name == name && project.Description == description
			},
			Send: func() (godo.Project, error) { return t.client.CreateProject(ctx, name, description) },
		})
		return doapi.WrapError("create project "+name, err)
	}
	project := cluster.Listings.Projects[id]
	project.Description = description
	err := t.client.UpdateProject(ctx, project)
	if err == nil {
		t.cache.Projects.Update(id, func(cached *godo.Project) { *cached = project })
	}
	return doapi.WrapError("update project "+name, err)
}

func (t *task) deleteProjects(ctx context.Context) error {
	cluster := t.Cluster()
	return parallel.Each(lists.SortedKeys(cluster.Shards), func(index int) error {
		return t.deleteShard(ctx, cluster, index)
	})
}

// deleteShard renames the shard's project instead if that is the account's default, or contains an unowned resource.
func (t *task) deleteShard(ctx context.Context, cluster *state.Resolved, index int) error {
	project := cluster.Listings.Projects[cluster.Shards[index].ProjectID]
	if project.IsDefault {
		return t.disownProject(ctx, project, "it is the account's default project")
	}
	err := doapi.IgnoreNotFound(t.client.Projects.Delete(ctx, project.ID))
	if err == nil {
		t.cache.Projects.Remove(project.ID)
	}
	if !doapi.HasStatus(err, http.StatusPreconditionFailed) {
		return doapi.WrapError("delete project "+project.Name, err)
	}
	resources, err := cache.ReadProjectResources(ctx, t.client, project.ID)
	if err != nil {
		return err
	}
	ownedIPs := cluster.ListOwnedIPs()
	unowned := lists.Filter(lists.SortedKeys(resources), func(urn string) bool {
		address := state.ParseAddress(urn[strings.LastIndex(urn, ":")+1:])
		isOwnedIP := slices.Contains(ownedIPs, address) && !cluster.IPs[address].IsOnUnownedDroplet
		isListedAndUnowned := cluster.HasIP(address) && !isOwnedIP
		// An unlisted IP is being reserved or released, and the next plan will handle it.
		return !address.IsValid() || isListedAndUnowned
	})
	if len(unowned) == 0 {
		return nil
	}
	return t.disownProject(ctx, project, "it contains "+lists.JoinTruncated(unowned))
}

func (t *task) disownProject(ctx context.Context, project godo.Project, reason string) error {
	newName := t.planned.Name.DisownedProjectName(project.ID)
	if err := t.client.DisownProject(ctx, project, newName); err != nil {
		return doapi.WrapError("rename project "+project.Name, err)
	}
	t.cache.Projects.Remove(project.ID)
	t.addNote(diag.ResourceKept, "project %q is kept, because %s", newName, reason)
	return nil
}
