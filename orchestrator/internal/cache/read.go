// Package cache reads an account's listings, and keeps them current during a run.
// It has one [Poller] for each listing, which all concurrent steps share.
package cache

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/parallel"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// A source is one API collection.
type source[ID comparable, T any] struct {
	name    string // plural, as in "list droplets"
	getID   func(T) ID
	listers []doapi.Lister[T] // their results are merged
}

func newSource[ID comparable, T any](name string, getID func(T) ID, listers ...doapi.Lister[T]) source[ID, T] {
	return source[ID, T]{name, getID, listers}
}

func (s source[ID, T]) read(ctx context.Context) (map[ID]T, error) {
	var mu sync.Mutex
	merged := map[ID]T{}
	err := parallel.Each(s.listers, func(lister doapi.Lister[T]) error {
		items, err := doapi.ListAll(ctx, lister, s.getID)
		mu.Lock()
		defer mu.Unlock()
		maps.Copy(merged, items)
		return doapi.WrapError("list "+s.name, err)
	})
	return merged, err
}

// newReader returns a function that reads s into target.
func (s source[ID, T]) newReader(ctx context.Context, target *map[ID]T) func() error {
	return func() (err error) {
		*target, err = s.read(ctx)
		return err
	}
}

func newProjectSource(client *doapi.Client) source[string, godo.Project] {
	return newSource("projects", func(p godo.Project) string { return p.ID }, client.Projects.List)
}

// newDropletSource has two listers, since the plain listing omits droplets with GPUs.
func newDropletSource(client *doapi.Client) source[int, godo.Droplet] {
	getID := func(d godo.Droplet) int { return d.ID }
	return newSource("droplets", getID, client.Droplets.List, client.Droplets.ListWithGPUs)
}

// newVolumeSource lists no volumes, and sets isForbidden, if the token lacks the scope.
func newVolumeSource(client *doapi.Client, isForbidden *atomic.Bool) source[string, godo.Volume] {
	listPage := func(ctx context.Context, page *godo.ListOptions) ([]godo.Volume, *godo.Response, error) {
		return client.Storage.ListVolumes(ctx, &godo.ListVolumeParams{ListOptions: page})
	}
	return newSource("volumes", func(v godo.Volume) string { return v.ID }, ignoreForbidden(listPage, isForbidden))
}

// newSnapshotSource is like [newVolumeSource].
func newSnapshotSource(client *doapi.Client, isForbidden *atomic.Bool) source[string, godo.Snapshot] {
	getID := func(snapshot godo.Snapshot) string { return snapshot.ID }
	return newSource("snapshots", getID, ignoreForbidden(client.ListVolumeSnapshots, isForbidden))
}

func ignoreForbidden[T any](list doapi.Lister[T], isForbidden *atomic.Bool) doapi.Lister[T] {
	return func(ctx context.Context, page *godo.ListOptions) ([]T, *godo.Response, error) {
		items, response, err := list(ctx, page)
		if doapi.HasStatus(err, http.StatusForbidden) {
			isForbidden.Store(true)
			return nil, &godo.Response{Meta: &godo.Meta{}}, nil
		}
		return items, response, err
	}
}

func newFirewallSource(client *doapi.Client) source[string, godo.Firewall] {
	return newSource("firewalls", func(f godo.Firewall) string { return f.ID }, client.Firewalls.List)
}

func newTagSource(client *doapi.Client) source[string, godo.Tag] {
	return newSource("tags", func(t godo.Tag) string { return strings.ToLower(t.Name) }, client.Tags.List)
}

func newIPSource(client *doapi.Client) source[netip.Addr, godo.ReservedIP] {
	getID := func(ip godo.ReservedIP) netip.Addr { return state.ParseAddress(ip.IP) }
	return newSource("reserved IPs", getID, client.ReservedIPs.List)
}

func newSSHKeySource(client *doapi.Client) source[int, godo.Key] {
	return newSource("SSH keys", func(k godo.Key) int { return k.ID }, client.Keys.List)
}

// bindLister adapts a godo method that takes a tag or an ID before the page.
func bindLister[T any](
	list func(context.Context, string, *godo.ListOptions) ([]T, *godo.Response, error), argument string,
) doapi.Lister[T] {
	return func(ctx context.Context, page *godo.ListOptions) ([]T, *godo.Response, error) {
		return list(ctx, argument, page)
	}
}

// ReadListings reads every listing but the catalog, concurrently. Unless requiresSnapshots,
// it reads the snapshots only if a tag shows that a cluster has any.
func ReadListings(ctx context.Context, client *doapi.Client, requiresSnapshots bool) (state.Listings, error) {
	var listings state.Listings
	var isVolumesForbidden, isSnapshotsForbidden atomic.Bool
	readTags := newTagSource(client).newReader(ctx, &listings.Tags)
	readSnapshots := newSnapshotSource(client, &isSnapshotsForbidden).newReader(ctx, &listings.Snapshots)
	readTagsAndSnapshots := func() error {
		if requiresSnapshots {
			return parallel.Do(readTags, readSnapshots)
		}
		if err := readTags(); err != nil || !slices.ContainsFunc(lists.SortedKeys(listings.Tags), store.IsSnapshotTag) {
			return err
		}
		return readSnapshots()
	}
	err := parallel.Do(
		newProjectSource(client).newReader(ctx, &listings.Projects),
		newDropletSource(client).newReader(ctx, &listings.Droplets),
		newVolumeSource(client, &isVolumesForbidden).newReader(ctx, &listings.Volumes),
		newFirewallSource(client).newReader(ctx, &listings.Firewalls),
		readTagsAndSnapshots,
		newIPSource(client).newReader(ctx, &listings.IPs),
	)
	listings.VolumesForbidden = isVolumesForbidden.Load()
	listings.SnapshotsForbidden = isSnapshotsForbidden.Load()
	return listings, SelectMainError(err)
}

// ReadIPs reads only the reserved IPs.
func ReadIPs(ctx context.Context, client *doapi.Client) (state.Listings, error) {
	ips, err := newIPSource(client).read(ctx)
	return state.Listings{IPs: ips}, err
}

// ReadAccount reads the token's account.
func ReadAccount(ctx context.Context, client *doapi.Client) (state.Account, error) {
	response, err := client.GetAccount(ctx)
	unknown := new(state.UnknownLimit)
	account := state.Account{
		Name:         response.Email,
		ID:           response.UUID,
		DropletLimit: *cmp.Or(response.DropletLimit, unknown),
		IPLimit:      *cmp.Or(response.ReservedIPLimit, response.FloatingIPLimit, unknown),
		VolumeLimit:  cmp.Or(response.VolumeLimit, state.UnknownLimit),
	}
	if response.Team != nil {
		account.ID = cmp.Or(response.Team.UUID, account.ID)
		account.Name = fmt.Sprintf("%s (%s)", response.Team.Name, response.Email)
	}
	if response.Status == "locked" {
		account.LockReason = cmp.Or(response.StatusMessage, "ask DigitalOcean why")
	}
	return account, doapi.WrapError("read the account", err)
}

// SelectMainError returns the first of several failed requests, which usually have one cause.
// It keeps them all if the token lacks a scope, since each names a different one.
func SelectMainError(err error) error {
	if err == nil || doapi.HasStatus(err, http.StatusForbidden) {
		return err
	}
	return diag.Split(err)[0]
}
