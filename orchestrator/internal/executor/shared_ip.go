package executor

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/orchestrator/internal/cache"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

func (t *task) ensureSharedIP(ctx context.Context, action plan.EnsureSharedIP) error {
	n := t.getNode(action.NodeRef)
	address := t.getNodeIP(n)
	if err := t.refreshIP(ctx, address); err != nil {
		return err
	}
	interval := t.cache.NewInterval(time.Second)
	if t.cache.IPs.Get(address).Locked { // it is being moved
		isUnlocked := func(listing map[netip.Addr]godo.ReservedIP) bool { return !listing[address].Locked }
		if _, err := t.cache.IPs.WaitUntil(ctx, interval, 2*cache.ConsistencyTimeout, isUnlocked); err != nil {
			return err
		}
	}
	cluster := t.Cluster()
	// A droplet of a removed node still serves its group.
	canKeepIP := func(id int) bool {
		d := cluster.Droplets[id]
		if d == nil || d.IsDeleting || slices.Contains(action.ExcludedIDs, id) {
			return false
		}
		if member := cluster.NodesByKey[d.Record.Node]; member != nil {
			return member.Group == n.Group
		}
		return d.Record.Claim.IP == address
	}
	if canKeepIP(cluster.IPs[address].DropletID) {
		return nil
	}
	target := t.selectSharedIPTarget(ctx, action, cluster)
	if target == nil {
		return context.Cause(ctx)
	}
	isAcceptable := func(id int) bool { return id == target.ID || canKeepIP(id) }
	return t.assignUntil(ctx, address, target.ID, t.cache.NewInterval(time.Second), isAcceptable)
}

// selectSharedIPTarget returns nil to leave the IP where it is.
func (t *task) selectSharedIPTarget(
	ctx context.Context, action plan.EnsureSharedIP, cluster *state.Resolved,
) *state.Droplet {
	n := t.getNode(action.NodeRef)
	checker := t.newHealthChecker(action.Probes)
	var preferred *state.Droplet
	if action.Preferred != nil {
		preferred = t.getDroplet(*action.Preferred)
	}
	excludedIDs := action.ExcludedIDs
	if preferred != nil {
		preferred = cmp.Or(cluster.Droplets[preferred.ID], preferred) // it may have got its volumes, or been powered on
		if !slices.Contains(excludedIDs, preferred.ID) {
			if action.SkipsProbe || checker.ProbeOnce(ctx, n, preferred) == nil {
				return preferred
			}
		}
		excludedIDs = append(slices.Clone(excludedIDs), preferred.ID)
	}
	var candidates []*state.Droplet
	for _, member := range cluster.NodesByGroup[n.Group] {
		if d := member.Droplet; member.IsCreated() && !d.IsOff && !d.IsDeleting && !slices.Contains(excludedIDs, d.ID) {
			candidates = append(candidates, d)
		}
	}
	results := checker.ProbeUntilFirstReady(ctx, cluster, candidates)
	for _, d := range candidates {
		if results[d.ID] == nil {
			return d
		}
	}
	if !action.AcceptsUnready {
		return nil
	}
	return cmp.Or(preferred, cmp.Or(candidates...))
}
