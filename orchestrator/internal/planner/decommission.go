package planner

import (
	"slices"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// listNodesToDecommission returns the removed nodes whose group is in the spec and has a leave.
func listNodesToDecommission(cluster *state.Resolved) []*state.Node {
	return lists.Filter(cluster.RemovedNodes, func(n *state.Node) bool { return n.GroupSpec.Leave != nil })
}

func hasPendingLeave(n *state.Node) bool { return !n.Droplet.HasLeft }

// requestDecommissionProbes probes each group that has a node to decommission.
func requestDecommissionProbes(cluster *state.Resolved) ProbeRequest {
	groups := lists.Map(listNodesToDecommission(cluster), func(n *state.Node) string { return n.Group })
	return requestQuorumProbes(cluster, plan.ProbeReadyOrBoot, groups)
}

// selectDecommissioned sets d.prune.decommissioned. As in a rollout, the nodes that are not ready come first.
func (d *draft) selectDecommissioned() {
	var nodes []*state.Node
	for _, n := range listNodesToDecommission(d.cluster) {
		peers := d.cluster.NodesByGroup[n.Group]
		if d.prune.isFirst {
			peers = lists.Filter(peers, (*state.Node).IsCreated)
		}
		if len(peers) == 0 {
			d.addNote(diag.LeaveSkipped, "the leave of group %s is skipped, since none of its running nodes is kept",
				n.Group)
		} else {
			nodes = append(nodes, n)
		}
	}
	getPriority := func(n *state.Node) int {
		switch {
		case n.Droplet.HasLeft:
			return 0
		case n.CheckReady(d.Health) != nil:
			return 1
		}
		return 2
	}
	slices.SortStableFunc(nodes, func(a, b *state.Node) int { return getPriority(a) - getPriority(b) })
	d.prune.decommissioned = nodes
	if leaving := lists.Filter(nodes, hasPendingLeave); len(leaving) > 0 && d.probes.Mode != plan.ProbeNone {
		d.addError(d.cluster.CheckKey()) // a probe may need it
		d.checkBootProbes(state.ListGroups(leaving), diag.Sprintf("%s skips this check", diag.SuggestUnchecked))
	}
}

// planDecommission runs the leave of n, records that it has passed, and revokes the node's IP from the firewalls.
func (d *draft) planDecommission(steps *plan.Sequence, n *state.Node) {
	if hasPendingLeave(n) {
		isUnchecked := d.probes.Mode == plan.ProbeNone
		if !isUnchecked {
			steps.Add(plan.CheckQuorum{
				NodeRef: newNodeRef(n), DisruptedIDs: state.ListDropletIDs(n.State.Droplets), Timeout: recoveryTimeout,
				Probes: plan.ProbePolicy{Mode: plan.ProbeReadyOrBoot, ReportsBootResult: true},
			})
		}
		droplet := plan.DropletRef{NodeRef: newNodeRef(n), ID: n.Droplet.ID}
		steps.Add(plan.RunLeave{DropletRef: droplet, IgnoresFailure: isUnchecked},
			newChange(api.OpLeave, api.ReasonRemovedFromSpec, n.Name, 0, "runs the leave of group %s", n.Group))
	}
	if n.IP.IsValid() && !d.cluster.IsIPDesired(n.IP) {
		steps.AddParallel(plan.RevokeFirewallSources{Label: n.Name, Sources: []string{n.IP.String()}})
	}
	leftTag := store.TagChange{DropletID: n.Droplet.ID, Tag: d.cluster.Name.FlagTag(store.KindLeft)}
	steps.AddParallel(plan.UpdateDropletTags{Label: n.Name, Changes: []store.TagChange{leftTag}})
	steps.Join()
}

// noteQuorumLoss warns of a prune that removes half or more of a group that has no leave block.
func (d *draft) noteQuorumLoss() {
	hadDroplet := func(n *state.Node) bool { return n.State.HadDroplet() }
	for _, g := range state.ListGroups(d.cluster.Nodes) {
		members := lists.Filter(d.cluster.ListQuorumMembers(g.Name), hadDroplet)
		removedCount := len(lists.Filter(members, (*state.Node).IsRemoved))
		if g.Leave == nil && removedCount > 0 && 2*removedCount >= len(members) {
			d.addNote(diag.QuorumAtRisk,
				"group %s may lose its quorum: %d of its %d nodes are removed, and it has no leave block",
				g.Name, removedCount, len(members))
		}
	}
}
