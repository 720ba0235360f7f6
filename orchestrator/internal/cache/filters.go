package cache

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// newTagListers lists the droplets that have tag. It is undocumented whether that
// includes droplets with GPUs, so it also lists all of those if any of sizes has a GPU.
func newTagListers(client *doapi.Client, tag string, sizes []string) []doapi.Lister[godo.Droplet] {
	listers := []doapi.Lister[godo.Droplet]{bindLister(client.Droplets.ListByTag, tag)}
	if slices.ContainsFunc(sizes, func(size string) bool { return strings.HasPrefix(strings.ToLower(size), "gpu") }) {
		listers = append(listers, client.Droplets.ListWithGPUs)
	}
	return listers
}

func listSizes(spec api.Spec) []string {
	return lists.Map(spec.Groups, func(g api.Group) string { return g.Size })
}

// FilterDroplets makes the droplet poller use the cheapest listings that include every droplet of cluster.
func (c *Cache) FilterDroplets(cluster *state.Resolved) {
	tag := cluster.Listings.CanonicalTag(cluster.Name.ClusterTag())
	sizes := listSizes(cluster.Spec)
	hasUntaggedDroplet := false
	for _, d := range cluster.Droplets {
		sizes = append(sizes, d.Size)
		hasUntaggedDroplet = hasUntaggedDroplet || !slices.Contains(d.Tags, tag)
	}
	listers := newTagListers(c.client, tag, sizes)
	if hasUntaggedDroplet {
		listers[0] = c.client.Droplets.List
	}
	c.Droplets.setFilter(listers)
}

// FilterIPs makes the IP poller read only address, in one request, until clearFilter is called.
func (c *Cache) FilterIPs(address netip.Addr) (clearFilter func()) {
	listPage := func(ctx context.Context, _ *godo.ListOptions) ([]godo.ReservedIP, *godo.Response, error) {
		ips, err := readIP(ctx, c.client, address)
		return ips, &godo.Response{Meta: &godo.Meta{Total: len(ips)}}, err
	}
	c.IPs.setFilter([]doapi.Lister[godo.ReservedIP]{listPage})
	return func() { c.IPs.setFilter(nil) }
}

// readIP returns no item if address is not a reserved IP of the account.
func readIP(ctx context.Context, client *doapi.Client, address netip.Addr) ([]godo.ReservedIP, error) {
	if !address.IsValid() {
		return nil, nil
	}
	ip, err := doapi.Unwrap(client.ReservedIPs.Get(ctx, address.String()))
	if doapi.HasStatus(err, http.StatusNotFound) {
		return nil, nil
	}
	return []godo.ReservedIP{ip}, err
}
