package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/cache"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/parallel"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

func (t *task) reportProgress(action plan.ReportProgress) {
	t.config.OnEvent(api.Event{
		Detail:    fmt.Sprintf("%d of %d nodes done", action.DoneCount, action.TotalCount),
		DoneCount: action.DoneCount, TotalCount: action.TotalCount,
	})
}

func (t *task) finishNode(action plan.FinishNode) {
	address := t.getNodeIP(t.getNode(action.NodeRef))
	switch {
	case action.IsRolledBack:
		t.enterStage(api.StageFailed, "rolled back to droplet %d", t.getDroplet(action.DropletRef).ID)
	case action.IsReservation:
		t.enterStage(api.StageDone, "%s", address)
	case t.stage != "":
		t.enterStage(api.StageDone, "%s", cmp.Or(address, t.getDroplet(action.DropletRef).PublicIP))
	}
}

func (t *task) finishRemoval(action plan.FinishRemoval) {
	if t.stage != "" {
		t.enterStage(api.StageRemoved, "%s", action.Detail)
	}
}

func (t *task) waitForRateLimit(ctx context.Context, action plan.WaitForRateLimit) error {
	const interval = 30 * time.Second
	for t.client.RemainingRequests() < action.RequestCount {
		t.config.OnEvent(api.Event{
			Until: time.Now().Add(t.client.Scale(interval)),
			Detail: fmt.Sprintf("the token has %d requests left this hour; waiting for %d before %s is taken down",
				t.client.RemainingRequests(), action.RequestCount, action.Name),
		})
		err := t.client.Wait(ctx, interval)
		if err == nil {
			_, err = t.client.GetAccount(ctx) // every response has the count
		}
		if err != nil {
			return doapi.WrapError("wait for the rate limit", err)
		}
	}
	return nil
}

func (t *task) findDuplicates(ctx context.Context) error {
	if !t.cache.HasResentCreate() {
		return nil
	}
	return t.refreshDropletsAndIPs(ctx, cache.NoInterval)
}

func (t *task) refreshDropletsAndIPs(ctx context.Context, interval cache.Interval) error {
	return parallel.Do(
		func() error { return t.cache.Droplets.Refresh(ctx, interval) },
		func() error { return t.cache.IPs.Refresh(ctx, interval) },
	)
}

func (t *task) reloadListings(ctx context.Context, action plan.ReloadListings) error {
	if action.RetryCount > 0 {
		if err := t.client.Wait(ctx, doapi.ComputeBackoff(action.RetryCount-1, 8*time.Second)); err != nil {
			return doapi.WrapError("wait for the deletion of the cluster's project and tags", err)
		}
	}
	return t.cache.Reload(ctx)
}

// nodeCheckTimeout allows for listings that lag behind an action.
const nodeCheckTimeout = 15 * time.Second

func (t *task) checkNodes(ctx context.Context, action plan.CheckNodes) error {
	shuttingDown := lists.Filter(action.Nodes, func(node plan.ExpectedNode) bool { return node.MayBeShuttingDown })
	err := parallel.Each(shuttingDown, func(node plan.ExpectedNode) error {
		return t.waitForShutdown(ctx, t.getDroplet(node.DropletRef).ID)
	})
	if err != nil {
		return err
	}
	deadline := time.Now().Add(t.client.Scale(nodeCheckTimeout))
	for {
		var failures state.NodeErrors
		for _, node := range action.Nodes {
			failures.Add(api.Node{Name: node.Name}, t.checkNodeResources(node))
		}
		if failures.Err() == nil || time.Now().After(deadline) {
			return failures.Err()
		}
		if err := t.refreshDropletsAndIPs(ctx, t.cache.NewInterval(3*time.Second)); err != nil {
			return errors.Join(err, failures.Err())
		}
	}
}

func (t *task) checkNodeResources(expected plan.ExpectedNode) error {
	n := t.getNode(expected.NodeRef)
	id := t.getDroplet(expected.DropletRef).ID
	d := t.cache.Droplets.Get(id)
	assignedID := state.GetAssignedDropletID(t.cache.IPs.Get(t.getNodeIP(n)))
	isSharedIPAssigned := n.SharesIP() && assignedID != 0
	hasIP := n.GroupSpec.ReservedIP == api.NoIP || assignedID == id || isSharedIPAssigned
	isDetached := func(volumeID string) bool { return !slices.Contains(d.VolumeIDs, volumeID) }
	var err *diag.Error
	switch {
	case state.IsDeleted(d):
		err = diag.Errorf(diag.NodeMissing, "droplet %d has been deleted", id)
	case isOff(d):
		err = diag.Errorf(diag.NodePoweredOff, "droplet %d is powered off", id)
	case !hasIP:
		err = diag.Errorf(diag.NodeIncomplete, "droplet %d does not have its reserved IP", id)
	case slices.ContainsFunc(t.listVolumeIDs(expected.NodeRef, expected.Volumes), isDetached):
		err = diag.Errorf(diag.NodeIncomplete, "droplet %d does not have its volume", id)
	default:
		return nil
	}
	return err.WithHint("run %s", diag.SuggestUp)
}
