package planner

import (
	"slices"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// selectNodes returns the snapshot, and the nodes to restore from it in the spec's order.
func (r RestoreSnapshot) selectNodes(cluster *state.Resolved) (*state.Snapshot, []*state.Node, error) {
	snapshot, err := cluster.FindSnapshot(r.Name)
	if err != nil {
		return nil, nil, err
	}
	nodes, err := cluster.SelectNodes(r.Nodes)
	if err != nil {
		return nil, nil, err
	}
	keys, partsByNode := lists.GroupBy(snapshot.Parts, func(part *state.SnapshotPart) store.NodeKey {
		return part.Node
	})
	isAbsent := func(n *state.Node) bool { return partsByNode[n.Key()] == nil }
	if len(r.Nodes) > 0 {
		if absent := lists.Filter(nodes, isAbsent); len(absent) > 0 {
			return nil, nil, diag.Errorf(diag.SnapshotIncomplete, "snapshot %s has no volume of %s",
				snapshot.Name, lists.JoinTruncated(state.ListNames(absent))).
				WithHint("it has %s", lists.JoinTruncated(snapshot.Describe().Nodes))
		}
		return snapshot, nodes, nil
	}
	var removed []string
	for _, key := range keys {
		if cluster.NodesByKey[key] == nil {
			removed = append(removed, partsByNode[key][0].NodeName)
		}
	}
	if len(removed) > 0 {
		return nil, nil, diag.Errorf(diag.UnknownNode, "snapshot %s has %s, which the cluster file lacks",
			snapshot.Name, lists.JoinTruncated(removed)).WithHint("add those nodes, or name the nodes to restore")
	}
	return snapshot, slices.DeleteFunc(slices.Clone(nodes), isAbsent), nil
}

// isRestoreCommitted reports whether an earlier run has restored nodes from snapshot, and
// either has still to delete old droplets, or was a run of the same saved plan.
func (d *draft) isRestoreCommitted(snapshot *state.Snapshot, nodes []*state.Node) bool {
	isRestored := func(n *state.Node) bool {
		return slices.ContainsFunc(n.Volumes(), func(v *state.Volume) bool { return v.Snapshot == snapshot.Name })
	}
	if d.cluster.Restore != nil || len(lists.Filter(nodes, isRestored)) < len(nodes) {
		return false
	}
	isOnOldDroplet := func(v *state.Volume) bool {
		n := d.cluster.NodesByKey[v.Node]
		return slices.Contains(nodes, n) && slices.Contains(n.State.SupersededDroplets, d.cluster.Droplets[v.DropletID])
	}
	isApprovedDroplet := func(n *state.Node) bool {
		return d.Approval != nil && !n.IsMissing() && d.isNewDroplet(d.Approval, n.Droplet)
	}
	return slices.ContainsFunc(d.cluster.PreviousVolumes, isOnOldDroplet) ||
		slices.ContainsFunc(nodes, isApprovedDroplet)
}

func (r RestoreSnapshot) checkNodes(d *draft, snapshot *state.Snapshot, nodes []*state.Node) {
	cluster := d.cluster
	if !canResumeRestore(cluster, snapshot, nodes) {
		d.addError(d.newUnfinishedRestoreError())
		return
	}
	// An abort rolls back either a restore or a replace, so they are never unfinished together.
	for _, n := range lists.Filter(cluster.AllNodes(), (*state.Node).IsPartiallyReplaced) {
		if cluster.Restore == nil {
			d.addError(newNodeError(diag.ReplaceUnfinished, n, "%s has an unfinished replace", n.Name).
				WithHints(suggestFinishOrAbort(n)))
		}
	}
	d.addError(cluster.CheckKey())
	if snapshot.KeyFingerprint != "" && snapshot.KeyFingerprint != d.computeAllocationMetadata().KeyFingerprint {
		r.addCheckError(d, diag.Errorf(diag.KeyMismatch,
			"snapshot %s was created with another key, so its data may have other passwords", snapshot.Name).
			WithHint("use that key"))
	}
	for _, n := range nodes {
		r.checkNode(d, snapshot, n)
	}
	for _, g := range state.ListGroups(nodes) {
		d.checkPeersOutsideRestore(g.Name, nodes)
	}
	if !r.Unchecked {
		d.checkBootProbes(state.ListGroups(nodes), diag.Sprintf("%s skips this check", diag.SuggestUnchecked))
		d.addError(state.CheckNodes(listUnstartedNodes(cluster, nodes), d.checkMountPaths))
	}
}

// addCheckError rejects the plan, unless the restore is unchecked.
func (r RestoreSnapshot) addCheckError(d *draft, err *diag.Error) {
	if !r.Unchecked {
		d.addError(err.WithHint("%s restores it regardless", diag.SuggestUnchecked))
	}
}

// canResumeRestore reports whether restoring nodes from snapshot finishes the unfinished restore, if there is one.
func canResumeRestore(cluster *state.Resolved, snapshot *state.Snapshot, nodes []*state.Node) bool {
	restore := cluster.Restore
	if restore == nil {
		return true
	}
	resumedCount := len(nodes) - len(listUnstartedNodes(cluster, nodes))
	return restore.Snapshot == snapshot.Name && resumedCount == len(restore.Nodes) && !isRestoreRollingBack(cluster)
}

// isRestoreRollingBack reports whether a run has started to delete the resources of the unfinished restore.
func isRestoreRollingBack(cluster *state.Resolved) bool {
	return cluster.Restore.IsAborting || slices.ContainsFunc(cluster.ListRestoringDroplets(), isMarkedDeleting)
}

func (r RestoreSnapshot) checkNode(d *draft, snapshot *state.Snapshot, n *state.Node) {
	if n.IsImported() && len(r.Nodes) == 0 {
		d.addError(newNodeError(diag.OnlyCopyOfData, n,
			"%s was imported, and its boot disk is deleted only if the node is named", n.Name).
			WithHint("run %s", diag.SuggestRestore(snapshot.Name, snapshot.Describe().Nodes...)))
	}
	partCount := 0
	for _, block := range n.GroupSpec.Volumes {
		part := snapshot.FindPart(n.Key(), block.Name)
		if part == nil {
			r.addCheckError(d, newNodeError(diag.SnapshotIncomplete, n,
				"snapshot %s lacks volume %s of %s, which would be empty", snapshot.Name, block.Name, n.Name))
			continue
		}
		partCount++
		if part.Region != n.Region {
			d.addError(newNodeError(diag.VolumeImmutable, n, "snapshot %s of %s is in %s, and cannot move to %s",
				snapshot.Name, n.Name, part.Region, n.Region).WithHint("restore the region"))
		}
	}
	if partCount == 0 {
		d.addError(newNodeError(diag.SnapshotIncomplete, n, "snapshot %s has none of the volume blocks of %s",
			snapshot.Name, n.Name).WithHint("give its group the blocks that it had then"))
	}
}

// checkPeersOutsideRestore rejects a running member of group that is not among nodes, and names any other such member.
func (d *draft) checkPeersOutsideRestore(group string, nodes []*state.Node) {
	var running, stopped []string
	for _, peer := range d.cluster.ListQuorumMembers(group) {
		switch {
		case slices.Contains(nodes, peer):
		case slices.ContainsFunc(peer.State.Droplets, func(droplet *state.Droplet) bool { return !droplet.IsOff }):
			running = append(running, peer.Name)
		case !peer.IsMissing() || len(peer.Volumes()) > 0:
			stopped = append(stopped, peer.Name)
		}
	}
	if len(running) > 0 {
		d.addError(diag.Errorf(diag.PeerOutsideRestore,
			"%s of group %s is running outside the restore, and could overwrite the restored data",
			lists.JoinTruncated(running), group).
			WithHint("restore it too, power it off, or remove it from the cluster file and run %s", diag.SuggestPrune))
	}
	if len(stopped) > 0 {
		d.addResultNote(diag.PeerOutsideRestore, "%s is not restored, and could overwrite the restored data if it "+
			"starts with its own: prune it with %s first", lists.JoinTruncated(stopped), diag.SuggestDeleteVolumes)
	}
}

// describeUnfinishedRestore returns the ways to end the cluster's unfinished restore.
func (d *draft) describeUnfinishedRestore() diag.Message {
	restore := d.cluster.Restore
	if isRestoreRollingBack(d.cluster) {
		return diag.Sprintf("%s finishes its rollback", diag.SuggestAbort)
	}
	nodes := lists.Filter(d.cluster.Nodes, func(n *state.Node) bool { return restore.Nodes[n.Key()] })
	if len(d.cluster.ListRestoringDroplets()) == 0 {
		nodes = nil // it may not have created the volumes of all of its nodes
	}
	return diag.Sprintf("%s finishes it, and %s rolls it back",
		diag.SuggestRestore(restore.Snapshot, state.ListNames(nodes)...), diag.SuggestAbort)
}

func (d *draft) newUnfinishedRestoreError() error {
	return diag.Errorf(diag.RestoreUnfinished, "a restore of snapshot %s is unfinished", d.cluster.Restore.Snapshot).
		WithHints(d.describeUnfinishedRestore())
}

func (d *draft) noteUnfinishedRestore() {
	d.addResultNote(diag.RestoreUnfinished, "a restore of snapshot %s is unfinished; %s",
		d.cluster.Restore.Snapshot, d.describeUnfinishedRestore())
}
