package planner

import (
	"slices"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// Up gives every node a droplet and its IP, and waits for its probe.
// With Prune, it also deletes the nodes that were removed from the spec. With Rollout, it also updates the stale nodes.
type Up struct {
	Prune, Wait, Unchecked bool
	Volumes                api.VolumePolicy
	DeleteFirst, SetID     bool
	Rollout                bool
	Timeout                time.Duration // for each replacement droplet to become ready; 0 is no limit
}

var additiveGoals = []string{"up", "reserve"}

// Traits implements [Planner].
func (up Up) Traits() Traits {
	traits := Traits{Name: "up", CompatibleGoals: additiveGoals}
	if up.Prune {
		traits = Traits{Name: "up--prune"}
	}
	if up.Rollout {
		traits = Traits{Name: traits.Name + "--rollout"}
	}
	if up.SetID {
		traits.IDPolicy = RequireEqualIDIfSet
	}
	return traits
}

// RequestCatalog implements [Planner].
func (up Up) RequestCatalog(cluster *state.Resolved) state.CatalogRequest {
	request := requestCreationCatalog(cluster, state.ListGroups(listNodesToCreate(cluster)))
	if up.Rollout {
		request = up.newReplace().RequestCatalog(cluster)
	}
	for _, g := range state.ListGroups(cluster.Nodes) {
		if project, exists := findGroupProject(cluster, g); exists {
			request.ProjectIDs = append(request.ProjectIDs, project.ID)
		}
	}
	return request
}

// listNodesToCreate includes a node whose droplet is still being created, since that may disappear.
func listNodesToCreate(cluster *state.Resolved) []*state.Node {
	return lists.Filter(cluster.Nodes, func(n *state.Node) bool { return !n.IsCreated() })
}

// RequestProbes implements [Planner].
func (up Up) RequestProbes(renderer *userdata.Renderer) ProbeRequest {
	var request ProbeRequest
	if up.Prune && !up.Unchecked {
		request.merge(requestDecommissionProbes(renderer.Cluster))
	}
	if up.Rollout && !up.Unchecked {
		request.merge(up.newReplace().RequestProbes(renderer))
		request.merge(Resize{Stale: true}.RequestProbes(renderer))
	}
	return request
}

func (up Up) addSteps(d *draft) {
	up.checkOptions(d)
	dropletQuota := d.newDropletQuota(len(lists.Filter(d.cluster.Nodes, (*state.Node).IsMissing)))
	ipQuota := d.newIPQuota()
	if up.Prune {
		up.selectPruned(d, &dropletQuota, &ipQuota)
	}
	d.checkUserData(d.cluster.Nodes, (*state.Node).Arrival, (*state.Node).IsMissing)
	d.checkQuota(dropletQuota)
	d.checkQuota(ipQuota)
	d.checkInitialMembers()
	d.checkProbes()
	stages := up.selectStages(d)
	d.selectFileUpdates(stages)
	d.noteReleasedIPs()
	d.checkUnmanagedDroplets()
	d.noteUnownedResources()
	if !up.Prune {
		d.noteUnreconciled()
	}
	d.metadata = d.computeAllocationMetadata()
	d.metadata.IsProtected = d.cluster.Spec.Protect
	if up.SetID {
		d.metadata.ID = d.cluster.Spec.ID
	}
	diff := d.diffSetup()
	replacements := lists.Filter(d.updates, (*nodeUpdate).isReplacement)
	var targetActions []plan.Action
	if len(replacements) > 0 {
		targetActions = d.diffRolloutTargets(replacements)
		d.rollback = &rollbackPolicy{resume: up.suggestRollout()}
	}

	d.planHighWaterMarks()
	if d.prune.isFirst {
		d.planPrune(diff.firewalls)
	}
	if up.Rollout {
		d.planPendingDeletes(d.mayBeDeletedByRollout)
	} else {
		d.planPendingDeletes(isMarkedDeleting)
	}
	d.planSetup(diff, targetActions...)
	d.steps.Show(d.describeMissingHighWaterMark())
	up.planStages(d, stages, diff.firewalls)
	d.steps.AddParallel(plan.FindDuplicates{})
	d.planNodeCheck()
	d.planVerification(lists.Filter(d.updates, isStartup))
	// It may finish an interrupted replace.
	d.followUp = garbageCollection{deletesRolloutTargets: len(replacements) == 0}
}

func (up Up) checkOptions(d *draft) {
	if up.SetID && d.cluster.Spec.ID == "" {
		d.addError(diag.Errorf(diag.InvalidUsage, "there is no id to set").
			WithHint(`add id = "..." to the cluster block`))
	}
	if up.DeleteFirst && !up.Prune && !up.Rollout {
		d.addError(diag.Errorf(diag.InvalidUsage, "deleting first applies only to a prune or a rollout").
			WithHint("run %s or %s", diag.SuggestPrune, diag.SuggestRollout))
	}
	if up.Volumes != api.RejectVolumeRemoval && !up.Prune {
		d.addError(diag.Errorf(diag.InvalidUsage, "keeping or deleting volumes applies only to a prune").
			WithHint("run %s", diag.SuggestPrune))
	}
	switch {
	case up.Wait && up.Unchecked:
		d.addError(diag.Errorf(diag.InvalidUsage, "the boot probe cannot be both required and skipped").
			WithHint("omit %s or %s", diag.SuggestWait, diag.SuggestUnchecked))
	case up.Wait:
		d.probes.Mode = plan.ProbeReadyOrBoot
		d.checkBootProbes(state.ListGroups(d.cluster.Nodes), diag.Sprintf("omit %s", diag.SuggestWait))
	case up.Unchecked:
		d.probes.Mode = plan.ProbeNone
	}
}

// selectPruned sets d.prune. The nodes are deleted last, once the new nodes are ready,
// unless the new nodes need their quota and the user has allowed deleting first.
func (up Up) selectPruned(d *draft, dropletQuota, ipQuota *api.Quota) {
	d.prune = pruneScope{
		isEnabled: true, states: d.cluster.ListPrunable(), volumePolicy: up.Volumes,
		reasonCode: api.ReasonRemovedFromSpec, reason: "it was removed from the cluster file",
	}
	d.checkProtection(len(d.prune.states) > 0 || up.Volumes == api.DeleteVolumes)
	freedDropletCount := len(d.listPrunedDroplets())
	freedIPCount := len(d.findReleasedIPs())
	fitsBeforePrune := dropletQuota.Fits() && ipQuota.Fits()
	if freedDropletCount+freedIPCount > 0 && !fitsBeforePrune {
		dropletQuota.Used -= freedDropletCount
		ipQuota.Used -= freedIPCount
		if !up.DeleteFirst && dropletQuota.Fits() && ipQuota.Fits() {
			d.addError(diag.Errorf(diag.QuotaExceeded,
				"the account's limit on droplets or reserved IPs does not allow "+
					"the new nodes beside the nodes to prune").
				WithHint("ask DigitalOcean to raise the limit at %s", supportURL).
				WithHint("with %s the old nodes are deleted first, and are lost even if the new nodes fail",
					diag.SuggestDeleteFirst))
		}
		d.addNote(diag.DeletesFirst, "the account's limits do not allow the new nodes beside the old nodes, "+
			"so the old nodes are deleted first")
		d.setCluster(d.cluster.ResolveAfterPrune())
		d.prune.states = d.cluster.ListPrunable()
		d.prune.isFirst = true
	}
	d.noteQuorumLoss()
	d.selectDecommissioned()
}

// selectStartups returns an update for each node that is not in replaced.
func (up Up) selectStartups(d *draft, replaced []*state.Node) []*nodeUpdate {
	var startups []*nodeUpdate
	removedGroups := d.cluster.ListRemovedGroups()
	isSharedIPPending := map[*api.Group]bool{} // a skipped node passes the assignment to the next node of its group
	for _, n := range d.cluster.Nodes {
		needsIP := isSharedIPPending[n.GroupSpec] || d.cluster.NeedsIPAssignment(n, d.prune.states)
		isSharedIPPending[n.GroupSpec] = needsIP && n.SharesIP()
		if slices.Contains(replaced, n) {
			continue
		}
		if up.Unchecked && len(n.State.Droplets) == 1 && n.Droplet.IsOff && !d.mayBeStoppedByRun(n) {
			d.addResultNote(diag.NodePoweredOff, "%s is powered off, and is left unchanged", n.Name)
			continue
		}
		isSharedIPPending[n.GroupSpec] = false
		if n.IsMissing() && n.NextArrival == api.Joining && n.Index == 0 && len(removedGroups) > 0 {
			d.addNote(diag.GroupJoins, "group %s will join the existing cluster, because it may be group %s under a "+
				"new name; to bootstrap it separately, first prune that group in a run of its own",
				n.Group, lists.JoinTruncated(removedGroups))
		}
		startups = append(startups, up.newStartup(d, n, needsIP))
	}
	return startups
}

func (up Up) newStartup(d *draft, n *state.Node, needsIP bool) *nodeUpdate {
	u := newUpdate(n)
	switch {
	case !needsIP:
	case n.SharesIP() && !n.IsCreated() && n.Arrival() == api.Founding:
		u.ipAssignment = assignImmediately
	case n.SharesIP():
		u.ipAssignment = assignPreferReady
	default:
		u.ipAssignment = assignAlways
	}
	bootPolicy := d.selectBootPolicy(u)
	if up.Wait && bootPolicy == plan.BootOptional {
		bootPolicy = plan.BootRequired
		// checkBootProbes covers the groups that have no ready block.
		if reason := d.renderer.ExplainNoSSH(n.GroupSpec); reason != "" && n.GroupSpec.Ready != nil {
			d.addError(state.NewGroupError(diag.BootUnverified, n.GroupSpec,
				"its boot cannot be checked over SSH: %s", reason).
				WithHint("omit %s", diag.SuggestWait))
		}
	}
	u.readiness = d.newWaitReady(u, bootPolicy, plan.AdviseRecreate)
	if !n.IsMissing() {
		d.addError(d.checkRepairable(n))
		u.powersOn = n.Droplet.IsOff
	}
	return u
}
