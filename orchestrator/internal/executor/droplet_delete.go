package executor

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/cache"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// pendingDeleteTimeout is how long a droplet may be listed after its delete request. Reports show up to 24 s.
const pendingDeleteTimeout = 2 * time.Minute

// WaitForPendingDeletes returns once the droplets with ids have disappeared, or
// after pendingDeleteTimeout, which shows that no delete request was sent for the rest.
func WaitForPendingDeletes(ctx context.Context, client *doapi.Client, ids []int) error {
	listings := cache.New(ctx, client, state.Listings{})
	defer listings.Close()
	areDeleted := func(listing map[int]godo.Droplet) bool { return len(filterListed(ids, listing)) == 0 }
	_, err := listings.Droplets.WaitUntil(ctx, listings.NewInterval(3*time.Second), pendingDeleteTimeout, areDeleted)
	return err
}

func filterListed(ids []int, listing map[int]godo.Droplet) []int {
	return lists.Filter(ids, func(id int) bool { return !state.IsDeleted(listing[id]) })
}

// markDeleting does nothing if the token lacks the scope droplet:update, which a delete does not otherwise need.
func (t *task) markDeleting(ctx context.Context, action plan.MarkDeleting) error {
	tag := t.planned.Name.FlagTag(store.KindDeleting)
	ids := lists.Filter(action.IDs, func(id int) bool {
		d := t.cache.Droplets.Get(id)
		return !state.IsDeleted(d) && !slices.Contains(d.Tags, tag)
	})
	newChange := func(id int) store.TagChange { return store.TagChange{DropletID: id, Tag: tag} }
	dropUnlisted := func(listing map[int]godo.Droplet) bool {
		ids = filterListed(ids, listing)
		return true
	}
	sendRequest := func() error {
		if len(ids) == 0 || t.activity.isTaggingForbidden.Load() {
			return nil
		}
		err := t.sendTagChanges(ctx, lists.Map(ids, newChange))
		if doapi.HasStatus(err, http.StatusNotFound) { // one deleted droplet fails the whole request
			if _, err := t.cache.Droplets.WaitUntil(ctx, cache.NoInterval, 0, dropUnlisted); err != nil {
				return err
			}
		}
		return err
	}
	err := t.client.Retry(ctx, sendRequest, http.StatusNotFound, http.StatusUnprocessableEntity)
	if doapi.HasStatus(err, http.StatusForbidden) {
		t.activity.isTaggingForbidden.Store(true)
		return nil
	}
	return doapi.WrapError("add tag "+tag, err)
}

func (t *task) deleteDroplet(ctx context.Context, action plan.DeleteDroplet) (err error) {
	if action.StopsFirst {
		err = t.powerOff(ctx, action.ID)
	}
	if err == nil {
		err = t.sendDelete(ctx, action.ID)
	}
	return doapi.WrapError(fmt.Sprint("delete droplet ", action.ID), err)
}

// sendDelete retries a 422, which the API returns while the droplet has a pending event.
func (t *task) sendDelete(ctx context.Context, id int) error {
	t.enterStage(api.StageDeleting, "droplet %d", id)
	sendRequest := func() error { return doapi.IgnoreNotFound(t.client.Droplets.Delete(ctx, id)) }
	return t.client.Retry(ctx, sendRequest, http.StatusUnprocessableEntity)
}

func (t *task) waitDropletDeleted(ctx context.Context, action plan.WaitDropletDeleted) error {
	t.activity.deletingCount.Add(1)
	defer t.activity.deletingCount.Add(-1)
	interval := t.newDeleteInterval()
	isUnlisted := func(listing map[int]godo.Droplet) bool { return state.IsDeleted(listing[action.ID]) }
	for {
		isDeleted, err := t.cache.Droplets.WaitUntil(ctx, interval, 2*cache.ConsistencyTimeout, isUnlisted)
		if isDeleted {
			t.cache.Droplets.Remove(action.ID)
			return nil
		}
		if err == nil {
			err = t.sendDelete(ctx, action.ID)
		}
		if err != nil {
			return doapi.WrapError(fmt.Sprint("delete droplet ", action.ID), err)
		}
	}
}
