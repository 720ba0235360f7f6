package executor

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/cache"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/parallel"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

func (t *task) putFirewall(ctx context.Context, action plan.PutFirewall) error {
	request, err := t.newFirewallRequest(action)
	if err != nil {
		return err
	}
	existing := t.cache.Firewalls.Get(action.ExistingID)
	if existing.ID == "" {
		err = t.createFirewall(ctx, request)
	} else {
		err = t.updateFirewall(ctx, existing, request)
	}
	return doapi.WrapError("save firewall "+request.Name, err)
}

func (t *task) newFirewallRequest(action plan.PutFirewall) (godo.FirewallRequest, error) {
	renderer := t.renderer.WithCluster(t.Cluster())
	g := t.planned.NodesByGroup[action.Group][0].GroupSpec
	if action.OmitsMissingIPs {
		return renderer.NewPartialFirewallRequest(g, action.ExtraPeerIPs)
	}
	view, err := renderer.Views.Common.RequireComplete()
	if err != nil {
		return godo.FirewallRequest{}, err
	}
	return t.renderer.NewFirewallRequest(g, view.View(), action.ExtraPeerIPs)
}

func (t *task) reattachFirewall(ctx context.Context, action plan.ReattachFirewall) error {
	if err := t.cache.Firewalls.Refresh(ctx, t.cache.NewInterval(time.Second)); err != nil {
		return err
	}
	cluster := t.planned.Name
	detached := t.cache.Firewalls.FindAll(func(firewall godo.Firewall) bool {
		return firewall.Name == cluster.FirewallName(action.Group) &&
			!lists.ContainsFold(firewall.Tags, cluster.GroupTag(action.Group))
	})
	return parallel.Each(detached, func(firewall godo.Firewall) error {
		return t.putFirewall(ctx, plan.PutFirewall{
			Group: action.Group, ExistingID: firewall.ID, ExtraPeerIPs: action.ExtraPeerIPs,
		})
	})
}

func (t *task) revokeFirewallSources(ctx context.Context, action plan.RevokeFirewallSources) error {
	firewalls := t.Cluster().Firewalls
	targets := []godo.Firewall{firewalls[action.Group]}
	if action.Group == "" {
		targets = lists.SortedValues(firewalls)
	}
	return parallel.Each(targets, func(firewall godo.Firewall) error {
		request, isChanged := state.RevokeSources(firewall, action.Sources)
		if !isChanged {
			return nil
		}
		return doapi.WrapError("remove sources from firewall "+firewall.Name, t.updateFirewall(ctx, firewall, request))
	})
}

func (t *task) deleteFirewall(ctx context.Context, action plan.DeleteFirewall) error {
	err := doapi.IgnoreNotFound(t.client.Firewalls.Delete(ctx, action.ID))
	if err == nil {
		t.cache.Firewalls.Remove(action.ID)
	}
	return doapi.WrapError("delete firewall "+action.Name, err)
}

func (t *task) createFirewall(ctx context.Context, request godo.FirewallRequest) error {
	sendCreate := func() (*godo.Firewall, *godo.Response, error) { return t.client.Firewalls.Create(ctx, &request) }
	created, err := t.cache.Firewalls.CreateOnce(ctx, cache.Creation[godo.Firewall]{
		Matches: func(firewall godo.Firewall) bool {
			return firewall.Name == request.Name && lists.ContainsFold(firewall.Tags, request.Tags[0])
		},
		Send: func() (godo.Firewall, error) { return t.sendFirewall(ctx, request, sendCreate) },
	})
	if err != nil || t.cache.Firewalls.IsCreatedByRun(created[0].ID) {
		return err
	}
	return t.updateFirewall(ctx, created[0], request) // an interrupted run may have created it with other rules
}

// updateFirewall keeps the targets that users have added to existing.
func (t *task) updateFirewall(ctx context.Context, existing godo.Firewall, request godo.FirewallRequest) error {
	newTags := lists.Filter(request.Tags, func(tag string) bool { return !lists.ContainsFold(existing.Tags, tag) })
	request.Tags = slices.Concat(existing.Tags, newTags)
	request.DropletIDs = existing.DropletIDs
	updated, err := t.sendFirewall(ctx, request, func() (*godo.Firewall, *godo.Response, error) {
		return t.client.Firewalls.Update(ctx, existing.ID, &request)
	})
	if err == nil {
		t.cache.Firewalls.Update(existing.ID, func(cached *godo.Firewall) { *cached = updated })
	}
	return err
}

// sendFirewall calls send. After a 422 it creates the tags in request again,
// since a cleanup of unused tags may have deleted them, and retries once.
func (t *task) sendFirewall(
	ctx context.Context, request godo.FirewallRequest, send func() (*godo.Firewall, *godo.Response, error),
) (godo.Firewall, error) {
	firewall, err := doapi.Unwrap(send())
	if !doapi.HasStatus(err, http.StatusUnprocessableEntity) {
		return firewall, err
	}
	for _, tag := range state.ListReferencedTags(request) {
		t.recreateTag(ctx, tag)
	}
	return doapi.Unwrap(send())
}
