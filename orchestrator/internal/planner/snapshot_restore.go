package planner

import (
	"slices"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// RestoreSnapshot gives nodes new volumes from a snapshot, and new droplets, all at once.
//
// Everything that it creates has the restoring tag, and the old droplets keep the previous volumes. So a
// rollback only has to power those on, and deleting that one tag commits the restore for all nodes.
type RestoreSnapshot struct {
	Name      string
	Nodes     []string // or groups; none selects all in the snapshot
	Unchecked bool
}

// A volumeSource has what a node's volumes are restored from.
type volumeSource struct {
	snapshot *state.Snapshot
	// observed is the node with its old droplet and its volumes.
	observed *state.Node
}

// Traits implements [Planner].
func (RestoreSnapshot) Traits() Traits {
	return Traits{Name: "snapshot_restore", RequiresSnapshots: true, AllowsUnfinishedRestore: true}
}

// RequestCatalog implements [Planner].
func (r RestoreSnapshot) RequestCatalog(cluster *state.Resolved) state.CatalogRequest {
	_, nodes, _ := r.selectNodes(cluster) // addSteps reports the error
	request := requestCreationCatalog(cluster, state.ListGroups(nodes))
	request.ResourceLimits = len(nodes) > 0
	return request
}

// RequestProbes implements [Planner]. An old droplet need not be ready: its boot probe only shows that SSH works.
func (r RestoreSnapshot) RequestProbes(renderer *userdata.Renderer) ProbeRequest {
	if r.Unchecked {
		return ProbeRequest{}
	}
	cluster := renderer.Cluster
	_, nodes, _ := r.selectNodes(cluster) // addSteps reports the error
	request := ProbeRequest{Mode: plan.ProbeReadyOrBoot}
	for _, n := range listUnstartedNodes(cluster, nodes) {
		if n.GroupSpec.Ready == nil {
			request.Droplets = append(request.Droplets, state.ListReachableDroplets(n)...)
		}
		request.MountPathDroplets = append(request.MountPathDroplets, listMountPathDroplets(cluster, n)...)
	}
	return request
}

// listUnstartedNodes omits the nodes that an interrupted restore has checked, and may have shut down.
func listUnstartedNodes(cluster *state.Resolved, nodes []*state.Node) []*state.Node {
	return lists.Filter(nodes, func(n *state.Node) bool { return !cluster.IsRestoring(n.Key()) })
}

func (r RestoreSnapshot) addSteps(d *draft) {
	observed := d.renderer
	d.probes.Mode = plan.ProbeReadyOrBoot
	if r.Unchecked {
		d.probes.Mode = plan.ProbeNone
	}
	d.followUp = garbageCollection{}
	snapshot, nodes, err := r.selectNodes(d.cluster)
	if err != nil {
		d.addError(err)
		return
	}
	if d.isRestoreCommitted(snapshot, nodes) {
		d.addResultNote(diag.NodeUnchanged, "an earlier run has restored snapshot %s, so it is not restored again",
			snapshot.Name)
		d.planCommittedRestore(nodes)
		return
	}
	r.checkNodes(d, snapshot, nodes)
	if len(d.errs) > 0 {
		return
	}

	// From here on, the nodes are planned as if they had lost their droplets and their volumes.
	d.setCluster(d.cluster.ResolveForRestore(nodes))
	for _, n := range nodes {
		d.updates = append(d.updates, d.newRestoreStartup(&volumeSource{snapshot, n}))
	}
	d.checkRestoreStartups()
	d.metadata = d.computeAllocationMetadata()
	diff := d.diffSetup()
	oldDroplets := lists.Map(d.updates, d.describeRestore)

	planTagDeletion(d.steps, "obsolete", nil, d.cluster.ListTags(store.KindAborting, store.KindRolloutTargets))
	d.planMissingHighWaterMarks()
	d.planSetup(diff)
	d.planRestoreOutage(slices.Concat(oldDroplets...), diff.firewalls.reattachments)
	d.planRestoreCommit(snapshot, slices.Concat(oldDroplets...))
	d.rollback = &rollbackPolicy{restore: r.newRollback(observed.Cluster, nodes)}

	d.setCluster(observed.Cluster)
	for _, u := range d.updates {
		u.node = u.source.observed
	}
}

// planCommittedRestore plans what follows the commit of an earlier run's restore of nodes.
func (d *draft) planCommittedRestore(nodes []*state.Node) {
	usesNodes := func(n *state.Node) bool {
		isUsed := func(restored *state.Node) bool { return slices.Contains(n.GroupSpec.UsesDroplets, restored.Group) }
		return slices.ContainsFunc(nodes, isUsed) && n.IsCreated() && d.renderer.NeedsFileUpdate(n, n.Droplet)
	}
	if outdated := lists.Filter(d.cluster.Nodes, usesNodes); len(outdated) > 0 {
		d.addResultNote(diag.FileUpdateFailed,
			"the files of %s may have the addresses of the old droplets; %s updates them",
			lists.JoinTruncated(state.ListNames(outdated)), diag.SuggestUp)
	}
	d.planCleanup(nil)
}

// newRestoreStartup returns the update that creates the node's new droplet, or continues with an earlier run's.
func (d *draft) newRestoreStartup(source *volumeSource) *nodeUpdate {
	n := d.cluster.NodesByKey[source.observed.Key()]
	u := newUpdate(n)
	u.source = source
	u.powersOn = !u.waitsForCreation() // a rollback may have shut it down
	isInGroup := func(other *nodeUpdate) bool { return other.node.GroupSpec == n.GroupSpec }
	isSharedIPTaken := n.SharesIP() && slices.ContainsFunc(d.updates, isInGroup)
	if n.GroupSpec.ReservedIP != api.NoIP && !isSharedIPTaken {
		u.ipAssignment = assignAlways
	}
	u.readiness = d.newWaitReady(u, d.selectBootPolicy(u), plan.AdviseLogs)
	if u.readiness != nil {
		u.readiness.MayReachOldDroplet = false // that is off
	}
	return u
}

func (d *draft) checkRestoreStartups() {
	nodes := listNodes(d.updates)
	d.checkUserData(nodes, (*state.Node).Arrival, (*state.Node).IsMissing)
	d.checkQuota(d.newDropletQuota(len(lists.Filter(nodes, (*state.Node).IsMissing))))
	d.checkQuota(d.newIPQuota())
	d.checkProbes()
	d.checkUnmanagedDroplets()
	if missing := d.listMissingDependencies(nodes); len(missing) > 0 {
		d.addError(state.NewAddressMissingError(state.ListNames(missing)))
	}
}

// newVolumeRestoration returns the action that creates the volume of u for block.
func (d *draft) newVolumeRestoration(u *nodeUpdate, block api.Volume) (plan.CreateVolume, *api.Change) {
	n := u.node
	snapshot := u.source.snapshot
	name := d.cluster.Name
	label := store.VolumeLabel{
		Node: n.Key(), Block: block.Name, Serial: u.source.observed.GetNextSerial(block), Snapshot: snapshot.Name,
	}
	action := d.newCreateVolume(n, block)
	action.VolumeName = name.RestoredVolumeName(n.Name, block.Name, label.Serial)
	action.Tags = append(action.Tags, name.VolumeLabelTag(label, action.VolumeName), name.RestoringTag(snapshot.Name))
	d.addError(d.checkVolumeName(n, action.VolumeName))
	origin := "; it is empty, since snapshot " + snapshot.Name + " lacks it"
	if part := snapshot.FindPart(n.Key(), block.Name); part != nil {
		action.SnapshotID = part.ID
		action.Filesystem = ""
		action.Size = max(block.Size, part.VolumeSize)
		origin = ", from snapshot " + snapshot.Name
	}
	change := newChange(api.OpVolume, api.ReasonFromSnapshot, n.Name, state.ComputeVolumeCost(action.Size),
		"create %s, of %d GiB%s", block.Name, action.Size, origin)
	if u.source.observed.FindVolume(block) != nil {
		appendReason(change, "; the previous volume is kept")
	}
	return action, change
}

// An oldDroplet is shut down before a restore's new droplets start, and deleted once those are ready.
type oldDroplet struct {
	*state.Droplet
	node   string
	change *api.Change
}

// describeRestore completes the request and the change of u, and returns the node's old droplets.
func (d *draft) describeRestore(u *nodeUpdate) []oldDroplet {
	n := u.source.observed
	droplets := n.State.ListOldDroplets()
	u.request.Tags = append(u.request.Tags, d.cluster.Name.RestoringTag(u.source.snapshot.Name))
	u.request.Tags = append(u.request.Tags, n.ListManualTags(droplets)...)
	if u.droplet == nil {
		*u.change = *newChange(api.OpCreate, api.ReasonFromSnapshot, n.Name, u.change.MonthlyCost,
			"a new droplet, on the restored volumes")
	} else if u.change == nil {
		u.change = newChange(api.OpWait, api.ReasonResumed, n.Name, 0, "finishing an interrupted restore")
	}
	return lists.Map(droplets, func(droplet *state.Droplet) oldDroplet {
		d.noteUninheritedFirewalls(droplet)
		return oldDroplet{droplet, n.Name, newChange(api.OpDelete, api.ReasonFromSnapshot, n.Name, -droplet.MonthlyCost,
			"%s is shut down first, and is deleted with its disk once all nodes are ready", dropletID(droplet.ID))}
	})
}

// planRestoreOutage creates all volumes, then stops all old droplets, and only then starts the new droplets.
func (d *draft) planRestoreOutage(oldDroplets []oldDroplet, reattachments []pendingStep) {
	steps := d.steps
	for _, u := range d.updates {
		addParallelSteps(steps.Fork(u.node.Name), slices.Concat(u.volumeCreations, u.volumeGrowths))
		u.volumeCreations = nil
		u.volumeGrowths = nil
	}
	if len(oldDroplets) > 0 {
		names := lists.Map(oldDroplets, func(old oldDroplet) string { return old.node })
		d.addNote(diag.RestoreOutage, "this is an outage: %s will be down together until the new droplets are ready, "+
			"and what was written since the snapshot will be only on the previous volumes", lists.JoinTruncated(names))
		d.extraTimeout += restartTimeout
		requestCount := ipMoveRequestCount + powerCycleRequestCount + restoreRequestCount*len(oldDroplets)
		steps.Add(plan.WaitForRateLimit{
			NodeRef: d.updates[0].getNodeRef(), RequestCount: min(requestCount, maxReservedRequestCount),
		})
	}
	steps.Join()
	for _, old := range oldDroplets {
		steps.Fork(old.node).Add(plan.StopDroplet{ID: old.ID}, old.change)
	}
	steps.Join()
	d.planStartups(stage{startups: d.updates, precedesCommit: true}, reattachments)
	d.planNodeCheck()
	steps.Join()
}

// restoreRequestCount counts the writes for one node of a restore, and for its rollback.
const restoreRequestCount = 10

// planRestoreCommit tags the old droplets as deleting first, so that every run deletes them after the commit.
// It deletes them last, since they show a resumed run that the snapshot has been restored.
func (d *draft) planRestoreCommit(snapshot *state.Snapshot, oldDroplets []oldDroplet) {
	steps := d.steps
	steps.SetPhase(plan.PhaseCommit, plan.Deadline{})
	if len(oldDroplets) > 0 {
		ids := lists.Map(oldDroplets, func(old oldDroplet) int { return old.ID })
		steps.Add(plan.MarkDeleting{Label: "restored", IDs: ids})
	}
	planTagDeletion(steps, "restoring", nil, []string{d.cluster.Name.RestoringTag(snapshot.Name)})
	for _, u := range d.updates {
		d.planDependentFileUpdates(steps, u)
	}
	d.planProjectMoves(d.updates)
	var removals removalSet
	for _, old := range oldDroplets {
		d.addDropletDeletion(removals.ensureRemoval(old.node+" (old)"), old.Droplet, old.change)
	}
	d.planRemovals(removals)
	steps.AddParallel(plan.FindDuplicates{})
	d.planVerification(d.updates)
}
