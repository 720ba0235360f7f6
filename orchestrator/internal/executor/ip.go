package executor

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/cache"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// recentListingAge is the age up to which [plan.RefreshUnlessRecent] uses the first listing. It allows for one probe.
const recentListingAge = 12 * time.Second

// reserveIPs accepts any unassigned IP in the cluster's project and the region for any of the nodes.
func (t *task) reserveIPs(ctx context.Context, action plan.ReserveIPs) error {
	cluster := t.Cluster()
	nodes := lists.Map(action.Nodes, t.getNode)
	isUnavailable := map[netip.Addr]bool{}
	for address := range cluster.IPs {
		isUnavailable[address] = true
	}
	for _, address := range cluster.ListFreeOrphanedIPs() {
		delete(isUnavailable, address)
	}
	for _, n := range nodes {
		delete(isUnavailable, n.ReleasedIP)
		t.config.OnEvent(api.Event{Node: n.Name, Stage: api.StageReserving})
	}
	reserved, err := t.cache.IPs.CreateOnce(ctx, cache.Creation[godo.ReservedIP]{
		Count: len(nodes),
		Matches: func(ip godo.ReservedIP) bool {
			return ip.ProjectID == cluster.ProjectID && state.GetRegionSlug(ip.Region) == action.Region &&
				ip.Droplet == nil && !isUnavailable[state.ParseAddress(ip.IP)]
		},
		Send: func() (godo.ReservedIP, error) {
			request := &godo.ReservedIPCreateRequest{Region: action.Region, ProjectID: cluster.ProjectID}
			ip, err := doapi.Unwrap(t.client.ReservedIPs.Create(ctx, request))
			region := &godo.Region{Slug: action.Region}
			return godo.ReservedIP{IP: ip.IP, Region: region, ProjectID: cluster.ProjectID}, err
		},
		OnIndeterminate: func() {
			t.config.OnEvent(api.Event{Detail: "no valid response; polling for the IP before resending the request"})
		},
	})
	if err != nil {
		return doapi.WrapError("reserve an IP in "+action.Region, err)
	}
	addresses := lists.Map(reserved, func(ip godo.ReservedIP) netip.Addr { return state.ParseAddress(ip.IP) })
	t.updateOverrides(func(overrides *state.Overrides) {
		for n, address := range distributeAddresses(nodes, addresses) {
			for _, member := range t.planned.ListNodesSharingIP(n) {
				overrides.IPs[member.Key()] = address
			}
		}
	})
	return nil
}

// distributeAddresses gives addresses to nodes in ascending order. The API may reissue an
// address that was released outside flotilla, and that address returns to its node.
func distributeAddresses(nodes []*state.Node, addresses []netip.Addr) map[*state.Node]netip.Addr {
	remaining := slices.SortedFunc(slices.Values(addresses), netip.Addr.Compare)
	byNode := map[*state.Node]netip.Addr{}
	for _, n := range nodes {
		if index := slices.Index(remaining, n.ReleasedIP); index >= 0 {
			byNode[n] = n.ReleasedIP
			remaining = slices.Delete(remaining, index, index+1)
		}
	}
	for _, n := range nodes {
		if !byNode[n].IsValid() {
			byNode[n] = remaining[0]
			remaining = remaining[1:]
		}
	}
	return byNode
}

func (t *task) assignIP(ctx context.Context, action plan.AssignIP) (err error) {
	address := t.getNodeIP(t.getNode(action.NodeRef))
	if action.PollsSingleIP {
		clearFilter := t.cache.FilterIPs(address)
		defer clearFilter()
	}
	isRecent := t.client.Now().Sub(t.config.ObservedAt) <= recentListingAge
	if action.Refresh == plan.RefreshImmediately {
		err = t.cache.IPs.Refresh(ctx, cache.NoInterval)
	} else if action.Refresh == plan.RefreshUnlessNew || !isRecent {
		err = t.refreshIP(ctx, address)
	}
	if err != nil {
		return err
	}
	id := t.getDroplet(action.DropletRef).ID
	isTarget := func(assignedID int) bool { return assignedID == id }
	return t.assignUntil(ctx, address, id, t.newAssignInterval(action.Polling), isTarget)
}

// refreshIP lists the IPs again, since a user may have moved address, unless this run has reserved it.
func (t *task) refreshIP(ctx context.Context, address netip.Addr) error {
	if t.cache.IPs.IsCreatedByRun(address) {
		return nil
	}
	return t.cache.IPs.Refresh(ctx, t.cache.NewInterval(time.Second))
}

// assignUntil assigns address to the droplet with id, until it is on a droplet for which isAcceptable returns true.
func (t *task) assignUntil(
	ctx context.Context, address netip.Addr, id int, interval cache.Interval, isAcceptable func(assignedID int) bool,
) error {
	isDone := func(ip godo.ReservedIP, _ bool) bool {
		return !ip.Locked && isAcceptable(state.GetAssignedDropletID(ip))
	}
	if isDone(t.cache.IPs.Get(address), true) {
		return nil
	}
	if target := t.cache.Droplets.Get(id); target.Name != "" && target.Name != t.node {
		t.enterStage(api.StageAssigning, "%s to %s", address, target.Name)
	} else {
		t.enterStage(api.StageAssigning, "%s", address)
	}
	startTime := time.Now()
	t.activity.assigningCount.Add(1)
	err := t.cache.IPs.ApplyUntil(ctx, address, cache.Action[godo.ReservedIP]{
		Interval: interval,
		IsDone:   isDone,
		Send:     func(ip godo.ReservedIP) error { return t.sendAssign(ctx, ip, id) },
	})
	t.activity.assigningCount.Add(-1)
	t.activity.lastAssignDuration.Store(int64(time.Since(startTime)))
	return doapi.WrapError("assign "+address.String(), err)
}

func (t *task) sendAssign(ctx context.Context, ip godo.ReservedIP, id int) error {
	switch {
	case ip.Locked:
		return cache.ErrDeferred
	case ip.IP == "":
		return diag.Errorf(diag.IPReleased, "it has been released outside flotilla").
			WithHint("run %s for a new IP", diag.SuggestUp)
	// The first two conditions avoid resolving the whole account for each node.
	case ip.Droplet != nil && t.planned.Droplets[ip.Droplet.ID] == nil && t.isOnUnownedDroplet(ip):
		return diag.Errorf(diag.IPOnUnownedDroplet,
			"it has been moved to droplet %s (%d), which does not belong to this cluster",
			ip.Droplet.Name, ip.Droplet.ID)
	}
	return discardAction(t.client.ReservedIPActions.Assign(ctx, ip.IP, id))
}

func (t *task) isOnUnownedDroplet(ip godo.ReservedIP) bool {
	return t.Cluster().IPs[state.ParseAddress(ip.IP)].IsOnUnownedDroplet
}

func (t *task) unassignIP(ctx context.Context, action plan.UnassignIP) error {
	if err := t.refreshIP(ctx, action.IP); err != nil {
		return err
	}
	err := t.cache.IPs.ApplyUntil(ctx, action.IP, cache.Action[godo.ReservedIP]{
		Interval: t.cache.NewInterval(time.Second),
		IsDone:   func(ip godo.ReservedIP, _ bool) bool { return state.GetAssignedDropletID(ip) != action.DropletID },
		Send: func(ip godo.ReservedIP) error {
			if ip.Locked {
				return cache.ErrDeferred
			}
			return discardAction(t.client.ReservedIPActions.Unassign(ctx, ip.IP))
		},
	})
	return doapi.WrapError(fmt.Sprintf("unassign %s from droplet %d", action.IP, action.DropletID), err)
}

// releaseIP polls every second, since the IP is billed from the moment that its droplet is deleted.
func (t *task) releaseIP(ctx context.Context, action plan.ReleaseIP) error {
	if action.DropletID == 0 {
		t.enterStage(api.StageReleasing, "%s", action.IP)
	}
	if err := t.refreshIP(ctx, action.IP); err != nil {
		return err
	}
	err := t.cache.IPs.ApplyUntil(ctx, action.IP, cache.Action[godo.ReservedIP]{
		Interval: t.cache.NewInterval(time.Second),
		IsDone: func(ip godo.ReservedIP, exists bool) bool {
			hasMoved := ip.Droplet != nil && ip.Droplet.ID != action.DropletID
			if !exists {
				return true
			}
			return hasMoved && t.isOnUnownedDroplet(ip)
		},
		Send: func(ip godo.ReservedIP) error {
			if ip.Locked || ip.Droplet != nil {
				return cache.ErrDeferred
			}
			_, err := t.client.ReservedIPs.Delete(ctx, ip.IP)
			return err
		},
	})
	return doapi.WrapError("release "+action.IP.String(), err)
}
