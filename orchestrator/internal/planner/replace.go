package planner

import (
	"slices"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// Replace gives nodes a new droplet on the same IP, one node at a time.
type Replace struct {
	Nodes       []string // or groups
	Stale       bool
	DeleteFirst bool
	Unchecked   bool
	NoRollback  bool
	Timeout     time.Duration // for each new droplet to become ready; 0 is no limit

	// includesLargerDisks makes Stale select a node that cannot be resized, since its disk exceeds the new size's.
	includesLargerDisks bool
}

// Traits implements [Planner].
func (Replace) Traits() Traits { return Traits{Name: "replace"} }

// RequestCatalog implements [Planner].
func (r Replace) RequestCatalog(cluster *state.Resolved) state.CatalogRequest {
	nodes := lists.Filter(cluster.Nodes, func(n *state.Node) bool { return r.Stale || isNamed(cluster, r.Nodes, n) })
	return requestCreationCatalog(cluster, state.ListGroups(nodes))
}

// RequestProbes implements [Planner]. It probes every member of each group that may have a node replaced.
func (r Replace) RequestProbes(renderer *userdata.Renderer) ProbeRequest {
	if r.Unchecked {
		return ProbeRequest{}
	}
	cluster := renderer.Cluster
	if r.Stale {
		renderer.PrefetchDrift(cluster.Nodes)
	}
	var affectedGroups []string
	var mountPathDroplets []*state.Droplet
	groups, _ := cluster.Spec.GroupsInDependencyOrder() // the spec has been validated
	for _, g := range groups {
		targets := lists.Filter(cluster.NodesByGroup[g.Name], func(n *state.Node) bool {
			return r.isTarget(renderer, n)
		})
		usesAffected := slices.ContainsFunc(g.UsesDroplets,
			func(name string) bool { return slices.Contains(affectedGroups, name) })
		becomesAffected := r.Stale && usesAffected
		if len(targets) > 0 || becomesAffected {
			affectedGroups = append(affectedGroups, g.Name)
		}
		for _, n := range targets {
			mountPathDroplets = append(mountPathDroplets, listMountPathDroplets(cluster, n)...)
		}
	}
	request := requestQuorumProbes(cluster, plan.ProbeReadyOrBoot, affectedGroups)
	request.MountPathDroplets = mountPathDroplets
	return request
}

func (r Replace) addSteps(d *draft) {
	d.followUp = garbageCollection{}
	if r.Unchecked {
		d.probes.Mode = plan.ProbeNone
	}
	r.checkTargets(d)
	if len(d.errs) > 0 {
		return
	}
	d.updates = r.selectUpdates(d)
	if len(d.updates) == 0 {
		d.noteUnreconciled()
		if slices.ContainsFunc(d.cluster.Nodes,
			func(n *state.Node) bool { return len(n.State.SupersededDroplets) > 0 }) {
			d.planCleanup(nil)
		}
		return
	}
	d.checkAddresses(listNodes(d.updates))
	d.checkUnmanagedDroplets()
	d.checkProbes()
	r.prepareRollout(d, d.updates)
	r.checkRollout(d, d.updates, nil)
	d.noteReleasedIPs()
	d.metadata = d.computeAllocationMetadata()
	diff := d.diffSetup()
	targetActions := d.diffRolloutTargets(d.updates)

	d.planHighWaterMarks()
	d.planPendingDeletes(d.mayBeDeletedByRollout)
	d.planSetup(diff, targetActions...)
	d.progress.TotalCount = len(d.updates)
	d.planRollout(d.updates, r.Timeout)
	addParallelSteps(d.steps, diff.firewalls.reattachments)
	d.steps.Join()
	addParallelSteps(d.steps, diff.firewalls.revocations)
	d.steps.Join()
	d.steps.AddParallel(plan.FindDuplicates{})
	d.planNodeCheck()
	if !r.NoRollback {
		d.rollback = &rollbackPolicy{}
		if len(r.Nodes) == 0 {
			d.rollback.resume = diag.SuggestReplaceStale
		}
	}
}

// planNodeReplacement replaces the droplet of one node. timeout limits the steps that can be rolled back.
func (d *draft) planNodeReplacement(r *rollout, u *nodeUpdate, timeout time.Duration) {
	replacement := u.getDropletRef()
	steps := r.newSequence(u)
	if u.isSurge && u.droplet == nil {
		steps.SetPhase(plan.PhaseProvision, plan.Deadline{Timeout: timeout})
		steps.Add(plan.CreateDroplet{NodeRef: u.getNodeRef(), Request: u.request}, u.change)
	}
	deadline := plan.Deadline{Timeout: timeout, From: r.beginUpdate(steps, u, d.estimateRequestCount(u))}

	// Prepare. Unless a surge droplet exists, there is nothing to roll back yet.
	if u.isSurge {
		steps.SetPhase(plan.PhaseProvision, deadline)
	} else if u.droplet == nil {
		d.planQuorumCheck(steps, u, "before_create")
	}
	d.planSharedIPEviction(steps, u, "first")
	if !u.isSurge && u.droplet == nil {
		d.planDrain(steps, u) // a replacement that is not gated acts as the node as soon as it boots
	}
	addParallelSteps(steps, u.volumeCreations)
	if len(u.deleteAfterReady) == 0 {
		addParallelSteps(steps, u.volumeGrowths)
	}
	if len(u.deleteBeforeCreate) > 0 {
		steps.Add(plan.MarkDeleting{Label: u.node.Name + "/first", IDs: state.ListDropletIDs(u.deleteBeforeCreate)})
	}
	d.planDeleteRequests(steps, u, u.deleteBeforeCreate)
	planDeleteWaits(steps, u, u.deleteBeforeCreate)

	// Provision the replacement, and check that the group can lose the old droplet.
	steps.SetPhase(plan.PhaseProvision, deadline)
	if u.waitsForCreation() {
		steps.Add(newEnsureActive(u), u.change)
	} else if len(u.deleteAfterReady) > 0 {
		steps.Add(plan.StartDroplet{DropletRef: replacement}, u.change) // a user may have powered it off since the plan
	}
	steps.Show(u.change)
	steps.After(r.lastDeleteRequest)
	if u.isDisruptedByCutover() {
		d.planQuorumCheck(steps, u, "")
	}
	if u.isSurge {
		d.planDrain(steps, u)
	}
	if len(u.stopped) > 0 {
		d.planSharedIPEviction(steps, u, "before_stop")
	}

	// Cut over: move the IP, the tags and the volumes, and wait until the replacement is ready.
	steps.SetPhase(plan.PhaseCutover, deadline)
	planStops(steps, u)
	if len(u.deleteAfterReady) > 0 {
		addParallelSteps(steps, u.volumeGrowths) // the API may grow a volume only while its droplet is off
		steps.Join()
	}
	d.planBackups(steps, u)
	planVolumeDetachment(steps, u)
	steps.AddParallel(plan.CopyManualTags{DropletRef: replacement}) // a load balancer may select droplets by tag
	d.planIPMove(steps, u, d.newRolloutAssignment(u))
	planVolumeAttachment(steps, u)
	if u.readiness != nil {
		steps.Add(*u.readiness)
	}
	if !u.isDisruptedByCutover() {
		d.planQuorumCheck(steps, u, "")
	}

	// Commit: delete the old droplets. The unverified tag is deleted first, so a later
	// run knows that no old droplet has been deleted while that tag exists.
	steps.SetPhase(plan.PhaseCommit, plan.Deadline{})
	d.planForcedSharedIPEviction(steps, u)
	d.planDependentFileUpdates(steps, u)
	r.endCutover(steps, u)
	planDeletingMark(steps, u)
	steps.AddParallel(plan.MarkVerified{Label: u.node.Name, Droplets: []plan.DropletRef{replacement},
		KeepsBatchTags: true})
	d.planDeleteRequests(steps, u, u.deleteAfterReady)
	r.lastDeleteRequest = steps.Position()
	planDeleteWaits(steps, u, u.deleteAfterReady)

	d.planProjectMove(steps, u)
	if u.isSurge && !r.isLastUpdate() {
		steps.AddParallel(plan.DeleteSupersededRecords{NodeRef: u.getNodeRef()}) // during the next update, to save time
	}
	d.planSharedIPRecovery(steps, u, "last")
	r.endUpdate(steps, u)
}

// planDeletingMark tags u.deleteAfterReady as deleting, as a branch of steps.
func planDeletingMark(steps *plan.Sequence, u *nodeUpdate) {
	if len(u.deleteAfterReady) > 0 {
		steps.AddParallel(plan.MarkDeleting{Label: u.node.Name, IDs: state.ListDropletIDs(u.deleteAfterReady)})
	}
}
