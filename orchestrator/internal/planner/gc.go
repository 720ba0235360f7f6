package planner

import (
	"slices"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// A garbageCollection follows a plan that has created resources. It deletes
// the duplicates of resent requests, and the records that are obsolete.
type garbageCollection struct {
	// deletesRolloutTargets also deletes the targets of a replace that has been finished by other means.
	deletesRolloutTargets bool
}

func (garbageCollection) Traits() Traits { return Traits{Name: "gc", AllowsUnfinishedRestore: true} }

func (garbageCollection) RequestCatalog(*state.Resolved) state.CatalogRequest {
	return state.CatalogRequest{}
}

func (garbageCollection) RequestProbes(*userdata.Renderer) ProbeRequest { return ProbeRequest{} }

func (gc garbageCollection) addSteps(d *draft) {
	d.planCleanup(nil)

	update := store.Update{Metadata: d.computeStoredMetadata(), AddsHighWaterMarks: true, EndsReservation: true}
	if len(d.cluster.DiffUpdate(update)) > 0 {
		d.steps.AddParallel(plan.SaveRecords{Label: "gc", Update: update},
			newChange(api.OpTidy, api.ReasonObsolete, "", 0, "update the cluster's project"))
	}
	tags := listObsoleteTags(d.cluster)
	if gc.deletesRolloutTargets {
		tags = append(tags, d.filterFinishedTargetTags(d.cluster.ListTags(store.KindRolloutTargets))...)
	}
	planTagDeletion(d.steps.Fork(""), "obsolete", newChange(api.OpTidy, api.ReasonObsolete, "", 0,
		"delete obsolete records"), tags)
}

// listObsoleteTags returns the cluster's tags that no longer carry information.
func listObsoleteTags(cluster *state.Resolved) []string {
	tags := cluster.ExcludeTagsUsedByOthers(slices.Concat(listUnusedTags(cluster),
		cluster.ListRecordTags(cluster.IsSuperseded)))
	if !slices.ContainsFunc(cluster.Nodes, (*state.Node).IsMissing) {
		tags = append(tags, cluster.PendingTags...)
	}
	if len(cluster.Volumes) == 0 {
		tags = append(tags, cluster.ListTags(store.KindVolume)...)
	}
	if cluster.Restore == nil {
		tags = append(tags, cluster.ListTags(store.KindRestoring, store.KindAborting)...)
	}
	tags = append(tags, lists.Filter(cluster.Tags, cluster.IsUnusedSnapshotTag)...)
	metadata := cluster.Metadata
	metadata.IsProtected = cluster.IsProtected()
	for _, tag := range cluster.ListTags(store.MetadataKinds...) {
		if !lists.ContainsFold(cluster.Name.MetadataTags(metadata), tag) {
			tags = append(tags, tag)
		}
	}
	return tags
}

// listUnusedTags returns the tags that have a meaning only on a resource, and are on none of the cluster's droplets.
func listUnusedTags(cluster *state.Resolved) []string {
	isInUse := map[string]bool{}
	for _, droplet := range cluster.Droplets {
		for _, tag := range droplet.Tags {
			isInUse[tag] = true
		}
	}
	tags := cluster.ListTags(store.KindDeleting, store.KindUnverified, store.KindGated, store.KindFiles,
		store.KindImported, store.KindVolumeLabel)
	if len(cluster.Droplets) > 0 {
		tags = append(tags, cluster.ListTags(store.KindSSHKey)...)
	}
	return lists.Filter(tags, func(tag string) bool { return !isInUse[tag] })
}
