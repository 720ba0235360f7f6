package planner

import (
	"strings"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// Down deletes everything that the cluster owns. It works in rounds: each plan ends by reading the whole account,
// from which the next plan is computed. So every deletion is confirmed, and a resource that is listed late is deleted
// too.
type Down struct {
	KeepIPs bool
	AnyID   bool
	Volumes api.VolumePolicy

	round int
}

// expectedRoundCount is the number of plans with changes that a down needs if no listing lags.
const expectedRoundCount = 2

// Traits implements [Planner].
func (down Down) Traits() Traits {
	traits := Traits{
		Name: "down", Scope: ScopeDestroy, CompatibleGoals: []string{"down"}, AllowsUnfinishedRestore: true,
	}
	if down.AnyID {
		traits.IDPolicy = IgnoreID
	}
	return traits
}

// RequestCatalog implements [Planner].
func (Down) RequestCatalog(*state.Resolved) state.CatalogRequest { return state.CatalogRequest{} }

// RequestProbes implements [Planner].
func (Down) RequestProbes(*userdata.Renderer) ProbeRequest { return ProbeRequest{} }

func (down Down) addSteps(d *draft) {
	cluster := d.cluster
	steps := d.steps
	d.prune = pruneScope{
		isEnabled: true, states: cluster.RemovedStates, volumePolicy: down.Volumes, keepsIPs: down.KeepIPs,
		reasonCode: api.ReasonTeardown, reason: "the cluster is being removed",
	}
	if down.round == 0 {
		d.checkProtection(cluster.ResourceCount > 0)
		d.noteUnownedResources()
		if err := d.checkClusterExists(); err != nil {
			d.addResultNote(diag.ClusterNotFound, "%s", err.Error())
		}
	}
	d.metadata = d.computeStoredMetadata()
	firewalls := d.diffFirewalls()
	teardown := d.diffTeardown()

	d.planOrphanRevocations()
	steps.Join()
	d.planDeletingMarks()
	addParallelSteps(steps, firewalls.revocations)
	d.planTeardownStart(teardown)
	steps.Join()

	var removals removalSet
	d.addDuplicateDeletions(&removals)
	d.addSupersededDeletions(&removals, d.prune.states)
	d.addPrunedDeletions(&removals)
	d.addVolumeDeletions(&removals)
	d.addOrphanReleases(&removals, nil)
	d.addIPReleases(&removals)
	d.planRemovals(removals)
	addParallelSteps(steps, firewalls.lateDeletions)
	steps.Join()

	// An IP or a droplet is owned only while a tag or a project says so. Those are deleted in a round with nothing
	// else left.
	if d.builder.HasDestructiveStep() {
		steps.Show(teardown.recordChange, teardown.projectChange)
	} else {
		d.planTeardownEnd(teardown)
	}
	if d.builder.HasChanges() {
		steps.Add(plan.ReloadListings{RetryCount: max(down.round+1-expectedRoundCount, 0)})
	}
	down.round++
	d.followUp = down
}

// A teardownDiff has the records that a down deletes, and those that it keeps.
type teardownDiff struct {
	// recordChange is nil if no tag changes, and projectChange if no project is deleted.
	recordChange, projectChange *api.Change
	deletedTags                 []string
	keptAllocations             store.AllocationTable
	// keepsProject is true if an IP or a volume is kept, which then still belongs to the cluster.
	keepsProject bool
}

func (d *draft) diffTeardown() teardownDiff {
	cluster := d.cluster
	diff := teardownDiff{keptAllocations: store.AllocationTable{}}
	for key, allocation := range cluster.Allocations() {
		if d.prune.keepsIPs && cluster.HasIP(allocation.Claim.IP) {
			diff.keptAllocations[key] = store.Allocation{Claim: allocation.Claim}
		}
	}
	keptKinds := []store.TagKind{store.KindSegment, store.KindTeardown} // those have their own steps
	if d.keepsAnyVolume() {
		keptKinds = append(keptKinds, store.KindVolume)
	}
	if len(cluster.Snapshots) > 0 || cluster.HasUnlistedSnapshots() {
		keptKinds = append(keptKinds, store.KindClusterID)
	}
	diff.keepsProject = len(diff.keptAllocations) > 0 || d.keepsAnyVolume()
	if diff.keepsProject {
		keptKinds = append(keptKinds, store.KindClusterID, store.KindKeyFingerprint)
	} else if len(cluster.Shards) > 0 {
		diff.projectChange = newChange(api.OpTidy, api.ReasonTeardown, "", 0, "delete project %s",
			cluster.Name.ProjectName())
	}
	diff.deletedTags = lists.Filter(cluster.Tags, func(tag string) bool {
		return !cluster.Name.HasKind(tag, keptKinds...) && !labelsKeptData(cluster, tag)
	})

	deletesSegments := len(diff.keptAllocations) == 0 && len(cluster.Segments) > 0
	if len(diff.deletedTags) == 0 && !cluster.TeardownStarted && !deletesSegments {
		return diff
	}
	diff.recordChange = newChange(api.OpTidy, api.ReasonTeardown, "", 0, "remove flotilla's records of the cluster")
	if len(diff.keptAllocations) > 0 {
		appendReason(diff.recordChange, ", except which node has which IP")
	}
	for _, address := range cluster.ListOwnedIPs() {
		if d.prune.keepsIPs && cluster.FindAssignedDroplet(address) != nil {
			diff.recordChange.MonthlyCost += state.UnassignedIPCost // billed once its droplet is deleted
		}
	}
	return diff
}

// labelsKeptData reports whether tag is needed to recognize a volume or a snapshot that exists.
func labelsKeptData(cluster *state.Resolved, tag string) bool {
	switch name := cluster.Name; {
	case name.HasKind(tag, store.KindSnapshot):
		return !cluster.IsUnusedSnapshotTag(tag)
	case name.HasKind(tag, store.KindVolumeLabel):
		return cluster.TagsUsedByOthers[strings.ToLower(tag)]
	default:
		return name.HasKind(tag, store.KindRestoring, store.KindAborting) && cluster.Restore != nil
	}
}

func (d *draft) newTeardownSave(teardown teardownDiff, label string, table store.AllocationTable) plan.SaveRecords {
	update := store.Update{
		Metadata: d.metadata, Table: table, WritesSegments: true, AddsHighWaterMarks: true,
		PrecedesProjectDeletion: !teardown.keepsProject,
	}
	return plan.SaveRecords{Label: label, Update: update}
}

// planTeardownStart stores what deleting the droplets would erase: their claims, and which IPs in the project are
// unowned.
func (d *draft) planTeardownStart(teardown teardownDiff) {
	cluster := d.cluster
	if teardown.recordChange == nil {
		return
	}
	steps := d.steps.Fork("")
	save := d.newTeardownSave(teardown, "teardown_start", cluster.Allocations())
	save.Update.WritesSegments = d.prune.keepsIPs || len(cluster.ListUnclaimedIPs()) > len(cluster.OrphanedIPs)
	steps.Add(save)
	if len(cluster.NodeStates) > 0 && !cluster.TeardownStarted {
		steps.Add(plan.CreateTags{Label: "teardown", Tags: []string{cluster.Name.FlagTag(store.KindTeardown)}})
	}
}

// planTeardownEnd deletes the teardown tag after all other tags, since the node history is ignored only while it
// exists. It deletes the projects last, since their high-water marks must outlive the records.
func (d *draft) planTeardownEnd(teardown teardownDiff) {
	cluster := d.cluster
	if teardown.recordChange != nil {
		planTagDeletion(d.steps, "all", teardown.recordChange, teardown.deletedTags)
		d.steps.Add(d.newTeardownSave(teardown, "teardown_end", teardown.keptAllocations), teardown.recordChange)
		if len(cluster.NodeStates) > 0 || cluster.TeardownStarted {
			teardownTag := cluster.Listings.CanonicalTag(cluster.Name.FlagTag(store.KindTeardown))
			planTagDeletion(d.steps, "teardown", teardown.recordChange, []string{teardownTag})
		}
	}
	if teardown.projectChange != nil {
		d.steps.Add(plan.DeleteProjects{ProjectID: cluster.ProjectID}, teardown.projectChange)
	}
}
