package planner

import (
	"slices"
	"strconv"
	"strings"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

const maxCreatorLength = 64

// computeStoredMetadata returns the metadata that a plan keeps, or the initial metadata of a new cluster.
func (d *draft) computeStoredMetadata() store.Metadata {
	if !d.cluster.Exists() {
		creator := strings.ToValidUTF8(d.User[:min(len(d.User), maxCreatorLength)], "")
		return store.Metadata{ID: d.cluster.Spec.ID, Creator: creator}
	}
	metadata := d.cluster.Metadata
	metadata.IsReserving = false
	return metadata
}

// computeAllocationMetadata returns the metadata for a plan that allocates IPs, which also records the spec's key.
func (d *draft) computeAllocationMetadata() store.Metadata {
	cluster := d.cluster
	metadata := d.computeStoredMetadata()
	metadata.IsProtected = cluster.IsProtected()
	if cluster.Key != nil {
		metadata.KeyFingerprint = cluster.Key.Fingerprint()
	} else if !cluster.IsKeyInUse() && cluster.Spec.KeyMissing == nil {
		metadata.KeyFingerprint = ""
	}
	return metadata
}

// newShardUpdate returns an update that stores d.metadata, and changes no allocation.
func (d *draft) newShardUpdate() store.Update {
	pendingNodes := lists.Map(listNodes(d.updates), (*state.Node).Key)
	return store.Update{Metadata: d.metadata, PendingNodes: pendingNodes}
}

// planMetadata stores d.metadata, as branches of d.steps. It precedes the creation of any billed resource.
func (d *draft) planMetadata() {
	cluster := d.cluster
	stored := cluster.Metadata
	desired := d.metadata
	save := plan.SaveRecords{Label: "metadata", Update: d.newShardUpdate()}
	save.Update.Metadata.IsReserving = slices.ContainsFunc(cluster.Nodes, (*state.Node).NeedsIP)
	var changes []*api.Change
	switch {
	case desired.IsProtected && !stored.IsProtected:
		changes = append(changes, describeProtection(desired))
	case !desired.IsProtected && cluster.IsProtected():
		save.RemovesProtection = true
		changes = append(changes, describeProtection(desired))
	case stored.IsReserving:
		changes = append(changes, newUnfinishedRecordsChange())
	}
	if desired.KeyFingerprint != stored.KeyFingerprint && len(cluster.Droplets) > 0 && len(d.updates) > 0 {
		changes = append(changes, newChange(api.OpKey, api.ReasonDiffers, "", 0, "record the key's fingerprint"))
	}
	isIDNew := desired.ID != stored.ID || !cluster.Exists()
	if desired.ID != "" && isIDNew {
		d.checkIDIsUnused()
	}
	if desired.ID != stored.ID && cluster.Exists() {
		change := newChange(api.OpID, api.ReasonDiffers, "", 0, "record the id %q", desired.ID)
		changes = append(changes, addDifference(change, "id", strconv.Quote(stored.ID), strconv.Quote(desired.ID)))
	}
	d.steps.AddParallel(save, changes...)
	d.writesProject = true
}

func describeProtection(desired store.Metadata) *api.Change {
	reason := "remove the protection"
	if desired.IsProtected {
		reason = "block removing or pruning the cluster"
	}
	change := newChange(api.OpProtect, api.ReasonDiffers, "", 0, "%s", reason)
	return addDifference(change, "protect", strconv.FormatBool(!desired.IsProtected),
		strconv.FormatBool(desired.IsProtected))
}

func newUnfinishedRecordsChange() *api.Change {
	return newChange(api.OpTidy, api.ReasonResumed, "", 0, "finish the records of an earlier run")
}

// describeMissingHighWaterMark returns a change that makes a plan run, so that its garbage collection stores the mark.
func (d *draft) describeMissingHighWaterMark() *api.Change {
	if d.cluster.Metadata.IsReserving || !d.cluster.LacksHighWaterMark() {
		return nil
	}
	return newUnfinishedRecordsChange()
}

// checkIDIsUnused rejects an ID that the account has under another name, since a renamed cluster would be created
// twice.
func (d *draft) checkIDIsUnused() {
	name := d.cluster.Name
	id := d.cluster.Spec.ID
	for _, other := range state.DiscoverAll(d.cluster.Listings) {
		if other.Name != name && other.Exists() && other.Metadata.ID == id {
			d.addError(diag.Errorf(diag.ClusterIDInUse,
				"id %q already belongs to cluster %s, so cluster %s cannot have it",
				id, other.Name, name).
				WithHint("a cluster cannot be renamed: to keep using it, set name back to %q", other.Name).
				WithHint("for staging and production from one file, give each its own id, "+
					`as in id = "%s-${var.env}"`, id))
		}
	}
}

// newAllocationUpdate returns an update that writes the segments and the shards.
func (d *draft) newAllocationUpdate() store.Update {
	update := d.newShardUpdate()
	update.WritesSegments = true
	// A run that only adds resources does not wait until all droplets of an interrupted run are listed.
	update.AddsHighWaterMarks = len(d.prune.states) > 0 || slices.ContainsFunc(d.updates, (*nodeUpdate).isReplacement)
	return update
}

// newDesiredAllocations returns the update that stores the claim and the history of each node in the spec.
func (d *draft) newDesiredAllocations() store.Update {
	update := d.newAllocationUpdate()
	update.DropsRemovedInitialMembers = true
	update.Claims = map[store.NodeKey]store.Claim{}
	update.Histories = map[store.NodeKey]store.History{}
	for _, n := range d.cluster.Nodes {
		if n.IP.IsValid() {
			update.Claims[n.Key()] = n.DesiredClaim()
		}
		switch {
		case n.NextArrival == api.Founding:
			update.Histories[n.Key()] = store.HistoryInitialMember
		case n.State.HadDroplet():
		case n.NextArrival == api.Replacing:
			update.Histories[n.Key()] = store.HistoryHadDroplet
		case len(n.GroupSpec.Volumes) > 0:
			update.Histories[n.Key()] = store.HistoryJoining
		default:
			update.Histories[n.Key()] = store.HistoryNone
		}
	}
	return update
}

// listInitialMemberRecords returns the records that an interrupted prune has left of nodes that now bootstrap their
// group.
func (d *draft) listInitialMemberRecords() []string {
	if !slices.ContainsFunc(d.cluster.Nodes, func(n *state.Node) bool { return n.NextArrival == api.Founding }) {
		return nil
	}
	return d.cluster.ListRecordTags(func(record store.Record) bool {
		n := d.cluster.NodesByKey[record.Node]
		return n != nil && n.NextArrival == api.Founding
	})
}

// planAllocations stores the desired allocations, and then deletes what an interrupted down has left.
// It adds one branch of d.steps. A plan can have it twice, so label must differ.
func (d *draft) planAllocations(label string, change *api.Change) {
	cluster := d.cluster
	steps := d.steps.Fork("")
	planTagDeletion(steps, label+"/previous_records", nil, d.listInitialMemberRecords())
	steps.Add(plan.SaveRecords{Label: label, Update: d.newDesiredAllocations(), KeepsReservingIfResent: true}, change)
	if cluster.TeardownStarted {
		var historyTags []string
		if cluster.IsTornDown() {
			historyTags = cluster.ListTags(store.KindRecord, store.KindRolloutTargets)
		}
		steps.Add(plan.DeleteTags{Label: label + "/teardown", Batches: cluster.OrderTeardownTags(historyTags)})
	}
}

func (d *draft) describeInterruptedTeardown() *api.Change {
	if !d.cluster.TeardownStarted {
		return nil
	}
	return newChange(api.OpTidy, api.ReasonResumed, "", 0, "a down was interrupted")
}

// canStoreAllocationsEarly is false if older records would have to be deleted first.
func (d *draft) canStoreAllocationsEarly() bool {
	return !d.cluster.TeardownStarted && !d.prune.isFirst && len(d.listInitialMemberRecords()) == 0
}

// planEarlyAllocations stores each node's history before its volume is created,
// so that a resumed run knows the volume to be unused.
func (d *draft) planEarlyAllocations() {
	segmentTags, _ := d.cluster.DiffSegments(d.cluster.ApplyUpdate(d.newDesiredAllocations()))
	d.steps.AddParallel(plan.CreateTags{Label: "allocations", Tags: segmentTags})
}

// newHighWaterMarkSave returns the action that stores the high-water mark of the droplets that the run has created.
func (d *draft) newHighWaterMarkSave() plan.SaveRecords {
	update := d.newShardUpdate()
	update.AddsHighWaterMarks = true
	return plan.SaveRecords{Label: "high_water_marks", Update: update, KeepsReservingIfResent: true}
}

// deletesDroplets reports whether any of d.updates deletes a droplet.
func (d *draft) deletesDroplets() bool {
	return slices.ContainsFunc(d.updates, func(u *nodeUpdate) bool { return len(u.listDeleted())+len(u.abandoned) > 0 })
}

// planHighWaterMarks is [draft.planMissingHighWaterMarks] if any of d.updates deletes a droplet.
func (d *draft) planHighWaterMarks() {
	if d.deletesDroplets() {
		d.planMissingHighWaterMarks()
	}
}

// planMissingHighWaterMarks stores the highest droplet ID of each batch, as a branch of d.steps, before any droplet
// is deleted. Otherwise a clone, which has the same record, would be treated as owned once its source is gone.
func (d *draft) planMissingHighWaterMarks() {
	if d.cluster.LacksHighWaterMark() {
		update := d.newShardUpdate()
		update.Metadata = d.cluster.Metadata
		update.AddsHighWaterMarks = true
		d.steps.AddParallel(plan.SaveRecords{Label: "high_water_marks", Update: update})
	}
}
