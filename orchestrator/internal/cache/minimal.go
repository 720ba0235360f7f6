package cache

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/parallel"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// ReadMinimalListings reads the cluster's droplets, the projects and the shared IP of g, in two
// round trips. It infers the other IPs from the droplets. g may be nil.
func ReadMinimalListings(
	ctx context.Context, client *doapi.Client, spec api.Spec, g *api.Group,
) (state.Listings, error) {
	cluster := store.ClusterName(spec.Name)
	projects := make(chan map[string]godo.Project, 1)
	go func() { projects <- readProjectsWithTimeout(ctx, client) }()

	listings := state.Listings{IPs: map[netip.Addr]godo.ReservedIP{}}
	droplets := newDropletSource(client)
	droplets.listers = newTagListers(client, cluster.ClusterTag(), listSizes(spec))
	var sharedIP netip.Addr
	readSharedIP := func() (err error) {
		sharedIP, err = findSharedIP(ctx, client, cluster, g)
		if err != nil {
			return err
		}
		ips, err := readIP(ctx, client, sharedIP)
		for _, ip := range ips {
			listings.IPs[sharedIP] = ip
		}
		return doapi.WrapError("read "+sharedIP.String(), err)
	}
	if err := parallel.Do(droplets.newReader(ctx, &listings.Droplets), readSharedIP); err != nil {
		return listings, SelectMainError(err)
	}
	listings.Projects = <-projects
	for _, d := range listings.Droplets {
		if address := state.ParseDropletRecord(cluster, d).Claim.IP; address.IsValid() && address != sharedIP {
			inferIP(listings.IPs, address, d)
		}
	}
	return listings, nil
}

// readProjectsWithTimeout returns nil on failure. The projects identify the cluster and its clones,
// but must not delay a failover.
func readProjectsWithTimeout(ctx context.Context, client *doapi.Client) map[string]godo.Project {
	ctx, cancel := context.WithTimeout(ctx, max(client.Scale(2*time.Second), time.Second))
	defer cancel()
	projects, err := newProjectSource(client).read(ctx)
	if err != nil {
		return nil
	}
	return projects
}

// findSharedIP returns the IP in the records of the droplets of g.
// The group's listing has one page, where the cluster's may have several.
func findSharedIP(
	ctx context.Context, client *doapi.Client, cluster store.ClusterName, g *api.Group,
) (address netip.Addr, err error) {
	if g == nil {
		return address, nil
	}
	members := newDropletSource(client)
	members.listers = newTagListers(client, cluster.GroupTag(g.Name), []string{g.Size})
	droplets, err := members.read(ctx)
	keys := lists.Map(g.Nodes, store.NewNodeKey)
	for _, d := range lists.SortedValues(droplets) {
		if record := state.ParseDropletRecord(cluster, d); record.Claim.IP.IsValid() && slices.Contains(keys,
			record.Node) {
			address = record.Claim.IP
		}
	}
	return address, err
}

// inferIP adds address, which the record of d claims, to ips. A droplet lists an assigned IP among its addresses.
func inferIP(ips map[netip.Addr]godo.ReservedIP, address netip.Addr, d godo.Droplet) {
	ip := godo.ReservedIP{IP: address.String(), Region: d.Region, Droplet: ips[address].Droplet}
	for _, network := range cmp.Or(d.Networks, &godo.Networks{}).V4 {
		if network.IPAddress == ip.IP {
			ip.Droplet = &d
		}
	}
	ips[address] = ip
}
