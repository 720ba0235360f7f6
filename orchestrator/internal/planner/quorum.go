package planner

import (
	"slices"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// requestQuorumProbes probes every quorum member of groups.
func requestQuorumProbes(cluster *state.Resolved, mode plan.ProbeMode, groups []string) ProbeRequest {
	request := ProbeRequest{Mode: mode}
	for _, group := range lists.SortedUnique(groups) {
		request.Droplets = append(request.Droplets, state.ListReachableDroplets(cluster.ListQuorumMembers(group)...)...)
	}
	return request
}

// checkQuorums rejects updates that would have to stop for an unready node, and makes each check its group again at
// run time. The nodes in repaired are put back in service before the first of updates.
func (d *draft) checkQuorums(updates []*nodeUpdate, repaired []*state.Node) {
	unreadyByGroup := map[string][]*state.Node{}
	memberCounts := map[string]int{}
	for _, n := range d.cluster.AllNodes() {
		if n.IsRemoved() && n.Droplet.HasLeft {
			continue
		}
		memberCounts[n.Group]++
		if !slices.Contains(repaired, n) && n.CheckReady(d.Health) != nil {
			unreadyByGroup[n.Group] = append(unreadyByGroup[n.Group], n)
		}
	}
	for _, u := range updates {
		group := u.node.Group
		disruptedIDs := u.listDisruptedIDs()
		u.checksQuorum = len(disruptedIDs) > 0 && memberCounts[group] != 1
		if err := u.node.CheckQuorum(disruptedIDs, unreadyByGroup[group], d.Health); err != nil {
			d.addError(err)
			delete(unreadyByGroup, group)
		}
		unreadyByGroup[group] = lists.Without(unreadyByGroup[group], u.node) // it is ready before the next update
	}
}

// isDisruptedByCutover reports whether the old droplet of u stops serving at the cutover, and not only at its deletion.
func (u *nodeUpdate) isDisruptedByCutover() bool {
	return u.ipAssignment == assignAlways || len(u.stopped) > 0
}

// planQuorumCheck waits until the group can lose the disrupted droplets of u.
func (d *draft) planQuorumCheck(steps *plan.Sequence, u *nodeUpdate, label string) {
	if u.checksQuorum {
		steps.Add(plan.CheckQuorum{
			NodeRef: u.getNodeRef(), Label: label, DisruptedIDs: u.listDisruptedIDs(),
			Probes: d.selectProbePolicy(u), Timeout: recoveryTimeout,
		})
	}
}
