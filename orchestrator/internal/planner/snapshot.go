package planner

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// CreateSnapshot snapshots the volumes of nodes, concurrently.
type CreateSnapshot struct {
	Name  string
	Nodes []string // or groups; none selects all
}

// snapshotResumeTimeout is how long after its first part a snapshot can be completed.
const snapshotResumeTimeout = plan.MinSnapshotInterval

// Traits implements [Planner].
func (CreateSnapshot) Traits() Traits {
	return Traits{Name: "snapshot_create", RequiresSnapshots: true}
}

// RequestCatalog implements [Planner].
func (CreateSnapshot) RequestCatalog(*state.Resolved) state.CatalogRequest {
	return state.CatalogRequest{ResourceLimits: true}
}

// RequestProbes implements [Planner].
func (CreateSnapshot) RequestProbes(*userdata.Renderer) ProbeRequest { return ProbeRequest{} }

func (c CreateSnapshot) addSteps(d *draft) {
	cluster := d.cluster
	name := strings.ToLower(c.Name)
	if err := c.checkName(d); err != nil {
		d.addError(err)
		return
	}
	existing := cmp.Or(cluster.Snapshots[name], &state.Snapshot{})
	tags := cluster.Name.MetadataTags(store.Metadata{ID: cluster.Metadata.ID})
	tags = append(tags, cluster.Name.SnapshotTag(name, cluster.Metadata.KeyFingerprint))
	d.steps.Add(plan.CreateTags{Label: "snapshot", Tags: tags})

	_, snapshotsByVolume := lists.GroupBy(lists.SortedValues(cluster.Listings.Snapshots),
		func(snapshot godo.Snapshot) string { return snapshot.ResourceID })
	addedSize := 0
	for _, n := range c.selectNodes(d) {
		for _, v := range n.Volumes() {
			if existing.FindPart(n.Key(), v.Block) != nil {
				continue
			}
			d.addError(d.checkSnapshotLimits(n, v, snapshotsByVolume[v.ID]))
			addedSize += v.Size
			label := store.SnapshotLabel{Snapshot: name, Node: n.Key(), Block: v.Block, NodeName: n.Name}
			cost := state.ComputeSnapshotCost(float64(v.Size))
			d.steps.Fork(n.Name).Add(plan.CreateSnapshot{
				NodeRef: newNodeRef(n), Block: v.Block, VolumeID: v.ID, Label: cluster.Name.FormatSnapshotLabel(label),
				Tags: tags,
			}, newChange(api.OpSnapshot, api.ReasonRequested, n.Name, cost,
				"of volume %s, for at most $%.2f a month", v.Block, cost))
		}
	}
	d.checkCapacity(addedSize)
	if len(existing.Parts) > 0 {
		d.addResultNote(diag.SnapshotExists, "snapshot %s was started %s ago, and only the volumes that it lacks "+
			"are added", name, d.formatAge(existing.CreatedAt()))
	}
}

func (c CreateSnapshot) checkName(d *draft) error {
	name := strings.ToLower(c.Name)
	existing := d.cluster.Snapshots[name]
	switch {
	case !store.IsValidSnapshotName(name):
		return diag.Errorf(diag.InvalidUsage, "%q is not a valid name for a snapshot", c.Name).
			WithHint("use up to %d letters, digits, hyphens and underscores, starting with a letter or a digit",
				store.MaxSnapshotNameLength)
	case d.cluster.Listings.SnapshotsForbidden:
		return state.ErrSnapshotsForbidden
	case existing != nil && d.Time.Sub(existing.CreatedAt()) > snapshotResumeTimeout:
		return diag.Errorf(diag.SnapshotExists, "cluster %s already has a snapshot %s, from %s ago",
			d.cluster.Name, name, d.formatAge(existing.CreatedAt())).
			WithHint("choose another name, or run %s", diag.SuggestDeleteSnapshot(name))
	}
	return nil
}

func (d *draft) formatAge(createdAt time.Time) time.Duration {
	return max(d.Time.Sub(createdAt), 0).Round(time.Second)
}

// selectNodes returns the selected nodes that have volumes. It names each whose data is not all on those.
func (c CreateSnapshot) selectNodes(d *draft) []*state.Node {
	selected, err := d.cluster.SelectNodes(c.Nodes)
	d.addError(err)
	hasVolumes := func(n *state.Node) bool { return len(n.Volumes()) > 0 }
	nodes := lists.Filter(selected, hasVolumes)
	skipped := state.ListNames(slices.DeleteFunc(slices.Clone(selected), hasVolumes))
	isNamedNodeSkipped := len(skipped) > 0 && len(c.Nodes) > 0
	switch {
	case err != nil:
	case len(nodes) == 0 || isNamedNodeSkipped:
		d.addError(diag.Errorf(diag.SnapshotIncomplete, "there is no volume to snapshot on %s",
			cmp.Or(lists.JoinTruncated(skipped), "any node")).
			WithHint("a snapshot has only volumes: give the group a volume block, and run %s", diag.SuggestUp))
	case len(skipped) > 0:
		d.addResultNote(diag.SnapshotIncomplete, "not in the snapshot, for lack of a volume: %s",
			lists.JoinTruncated(skipped))
	}
	isUnmounted := func(n *state.Node) bool { return !n.IsMissing() && !n.MountsVolumes() }
	if unmounted := lists.Filter(nodes, isUnmounted); len(unmounted) > 0 {
		d.addResultNote(diag.SnapshotIncomplete, "%s has not been replaced since it got its volume, "+
			"so its data may be on its boot disk and not in the snapshot",
			lists.JoinTruncated(state.ListNames(unmounted)))
	}
	return nodes
}

// checkSnapshotLimits counts all existing snapshots of v, including those that the cluster does not own.
func (d *draft) checkSnapshotLimits(n *state.Node, v *state.Volume, existing []godo.Snapshot) error {
	if len(existing) >= plan.MaxSnapshotsPerVolume {
		return newNodeError(diag.SnapshotLimit, n, "volume %s of %s has %d snapshots, and DigitalOcean allows %d",
			v.Block, n.Name, len(existing), plan.MaxSnapshotsPerVolume).
			WithHint("delete one; %s shows those of the cluster", diag.SuggestListSnapshots)
	}
	for _, snapshot := range existing {
		if age := d.formatAge(state.ParseCreationTime(snapshot)); age < plan.MinSnapshotInterval {
			return newNodeError(diag.SnapshotLimit, n,
				"volume %s of %s has a snapshot from %s ago, and DigitalOcean allows one in %.0f minutes",
				v.Block, n.Name, age, plan.MinSnapshotInterval.Minutes()).
				WithHint("try again in %s", plan.MinSnapshotInterval-age)
		}
	}
	return nil
}

// ListSnapshots changes nothing. Its report has the cluster's snapshots.
type ListSnapshots struct{}

// Traits implements [Planner].
func (ListSnapshots) Traits() Traits {
	return Traits{Name: "snapshot_list", RequiresSnapshots: true, SkipsLock: true, AllowsUnfinishedRestore: true}
}

// RequestCatalog implements [Planner].
func (ListSnapshots) RequestCatalog(*state.Resolved) state.CatalogRequest {
	return state.CatalogRequest{}
}

// RequestProbes implements [Planner].
func (ListSnapshots) RequestProbes(*userdata.Renderer) ProbeRequest { return ProbeRequest{} }

func (ListSnapshots) addSteps(d *draft) {
	if d.cluster.Listings.SnapshotsForbidden {
		d.addError(state.ErrSnapshotsForbidden)
	}
}

// DeleteSnapshot deletes all parts of a snapshot.
type DeleteSnapshot struct{ Name string }

// Traits implements [Planner].
func (DeleteSnapshot) Traits() Traits {
	return Traits{Name: "snapshot_delete", RequiresSnapshots: true, AllowsUnfinishedRestore: true}
}

// RequestCatalog implements [Planner].
func (DeleteSnapshot) RequestCatalog(*state.Resolved) state.CatalogRequest {
	return state.CatalogRequest{}
}

// RequestProbes implements [Planner].
func (DeleteSnapshot) RequestProbes(*userdata.Renderer) ProbeRequest { return ProbeRequest{} }

func (del DeleteSnapshot) addSteps(d *draft) {
	cluster := d.cluster
	name := strings.ToLower(del.Name)
	tags := lists.Filter(cluster.Tags, func(tag string) bool {
		snapshot, _, ok := cluster.Name.ParseSnapshotTag(tag)
		return ok && snapshot == name
	})
	change := newChange(api.OpTidy, api.ReasonResumed, "", 0, "delete the records of snapshot %s", name)
	switch snapshot, err := cluster.FindSnapshot(del.Name); {
	case diag.HasCode(err, diag.SnapshotNotFound) && len(tags) > 0: // an earlier run has deleted its parts
	case diag.HasCode(err, diag.SnapshotNotFound) && d.Approval != nil:
		return
	case err != nil:
		d.addError(err)
		return
	case cluster.Restore != nil && cluster.Restore.Snapshot == name:
		d.addError(d.newUnfinishedRestoreError())
		return
	default:
		change = nil
		for _, part := range snapshot.Parts {
			d.steps.AddParallel(plan.DeleteSnapshot{ID: part.ID}, newChange(api.OpDeleteSnapshot, api.ReasonRequested,
				part.NodeName, -state.ComputeSnapshotCost(part.BilledSize),
				"snapshot %s of volume %s is lost", name, part.Block))
		}
	}
	planTagDeletion(d.steps, "id", nil, del.listTagsKeptForSnapshot(cluster))
	planTagDeletion(d.steps, "snapshot", change, tags)
}

// listTagsKeptForSnapshot returns the ID that a down has left, if the cluster has nothing but the snapshot.
func (del DeleteSnapshot) listTagsKeptForSnapshot(cluster *state.Resolved) []string {
	remaining := *cluster.Current
	remaining.Snapshots = maps.Clone(remaining.Snapshots)
	delete(remaining.Snapshots, strings.ToLower(del.Name))
	if remaining.Exists() {
		return nil
	}
	return cluster.ListTags(store.KindClusterID)
}
