package planner

import (
	"cmp"
	"slices"
	"time"

	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

const (
	// maxSurge is the maximum number of replacement droplets that wait for their node's update.
	maxSurge = 10
	// recoveryTimeout is how long a group may take to recover from the previous update, as in a leader election.
	recoveryTimeout = time.Minute
	// sparsePollingThreshold is the number of updates above which frequent polls would exhaust the hourly rate limit.
	sparsePollingThreshold = 200
)

// A rollout orders node updates. Creates and deletes may overlap, but cutovers never do.
type rollout struct {
	builder *plan.Builder
	// ready[i] and finished[i] end once the first i nodes are ready, and once their updates have finished.
	ready, finished []plan.StepID
	// lastSurge is the latest surge create. Those are sent in order, so that none takes the quota of an earlier node.
	lastSurge plan.StepID
	// lastDeleteRequest is the latest request to delete an old droplet. The next
	// cutover waits for it, or an abort could have to restore two nodes at once.
	lastDeleteRequest plan.StepID
	// progress counts the updates of all rollouts of the plan. It is reported only if there are several.
	progress *plan.ReportProgress
}

// newRollout starts a rollout after the steps so far.
func (d *draft) newRollout() *rollout {
	start := d.steps.Position()
	if d.progress.DoneCount == 0 && d.progress.TotalCount > 1 {
		start = d.steps.Add(d.progress)
	}
	return &rollout{
		builder: d.builder, ready: []plan.StepID{start}, finished: []plan.StepID{start},
		lastSurge: start, lastDeleteRequest: start, progress: &d.progress,
	}
}

// planRollout replaces or resizes the droplet of each of updates, in order. timeout is for each replacement.
func (d *draft) planRollout(updates []*nodeUpdate, timeout time.Duration) {
	r := d.newRollout()
	for _, u := range updates {
		if u.isReplacement() {
			d.planNodeReplacement(r, u, timeout)
		} else {
			d.planNodeResize(r, u)
		}
	}
	d.steps.After(r.getEnd())
}

// newSequence returns the sequence of the next update. That of a surge update starts before the previous one has ended.
func (r *rollout) newSequence(u *nodeUpdate) *plan.Sequence {
	index := len(r.finished) - 1
	if !u.isSurge {
		return r.builder.NewSequence(u.node.Name, r.finished[index])
	}
	return r.builder.NewSequence(u.node.Name, r.lastSurge, r.finished[u.startAfterIndex],
		r.ready[max(index+1-maxSurge, 0)])
}

// beginUpdate waits until the previous node is ready and requestCount requests are left.
// It returns the step from which the update's timeout counts.
func (r *rollout) beginUpdate(steps *plan.Sequence, u *nodeUpdate, requestCount int) plan.StepID {
	steps.SetPhase(plan.PhaseNone, plan.Deadline{})
	if u.isSurge {
		r.lastSurge = steps.Position()
		steps.After(r.ready[len(r.ready)-1])
	}
	if requestCount > 0 {
		steps.Add(plan.WaitForRateLimit{NodeRef: u.getNodeRef(), RequestCount: requestCount})
	}
	return steps.Add(plan.BeginUpdate{NodeRef: u.getNodeRef(), WaitsForDelete: len(u.deleteBeforeCreate) > 0})
}

// endCutover lets the next update begin.
func (r *rollout) endCutover(steps *plan.Sequence, u *nodeUpdate) {
	r.ready = append(r.ready, steps.Add(plan.EndCutover{NodeRef: u.getNodeRef()}))
}

func (r *rollout) endUpdate(steps *plan.Sequence, u *nodeUpdate) {
	steps.Add(plan.FinishNode{DropletRef: u.getDropletRef(), IsRolledBack: u.isRollback})
	steps.After(r.getEnd())
	r.progress.DoneCount++
	if r.progress.TotalCount > 1 {
		steps.Add(*r.progress)
	}
	r.finished = append(r.finished, steps.Add(plan.EndUpdate{NodeRef: u.getNodeRef()}))
}

// isLastUpdate reports whether the update that is being planned is the plan's last.
func (r *rollout) isLastUpdate() bool { return r.progress.DoneCount+1 == r.progress.TotalCount }

// getEnd returns the step that ends once all updates so far have finished.
func (r *rollout) getEnd() plan.StepID { return r.finished[len(r.finished)-1] }

// These count the requests of a step and of its rollback, with one page for each poll.
const (
	ipMoveRequestCount     = 120 // with the lock's renewals during a probe that times out
	powerCycleRequestCount = 160 // with a shutdown that takes its whole timeout
	volumeMoveRequestCount = 40
	// maxReservedRequestCount is half of the hourly limit.
	maxReservedRequestCount = 2500
)

// estimateRequestCount returns how many requests u needs so that the hourly limit cannot stall it while its node is
// down.
func (d *draft) estimateRequestCount(u *nodeUpdate) int {
	if len(u.listDisruptedIDs()) == 0 {
		return 0
	}
	count := ipMoveRequestCount
	if len(u.stopped)+len(u.deleteBeforeCreate) > 0 {
		pageCount := 1 + len(d.cluster.Droplets)/state.ListingPageSize
		count += pageCount * (powerCycleRequestCount + volumeMoveRequestCount*len(u.node.GroupSpec.Volumes))
	}
	return min(count, maxReservedRequestCount)
}

// sortUpdates puts first the updates that disrupt no ready droplet, and last the node that has a shared IP.
// The approved order takes precedence, even if that IP has moved since.
func (d *draft) sortUpdates(updates []*nodeUpdate) {
	getPriority := func(u *nodeUpdate) int {
		n := u.node
		switch {
		case !n.DisruptsReadyDroplet(u.listDisruptedIDs(), d.Health):
			return 0
		case n.SharesIP() && slices.Contains(n.State.Droplets, d.cluster.FindAssignedDroplet(n.IP)):
			return 2
		}
		return 1
	}
	slices.SortStableFunc(updates, func(a, b *nodeUpdate) int {
		approvedIndexes := d.ApprovedOrder.UpdateIndexes
		return cmp.Or(approvedIndexes[a.node.Name]-approvedIndexes[b.node.Name], getPriority(a)-getPriority(b))
	})
}
