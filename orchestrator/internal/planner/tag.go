package planner

import (
	"slices"
	"strings"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// planTagDeletion adds a step that deletes tags, unless there are none. change may be nil.
func planTagDeletion(steps *plan.Sequence, label string, change *api.Change, tags []string) {
	if len(tags) > 0 {
		steps.Add(plan.DeleteTags{Label: label, Batches: [][]string{tags}}, change)
	}
}

// planRequiredTags creates, as a branch of d.steps, the tags that must exist before the first billed resource:
// firewallTags, and those whose version makes a release that cannot read the cluster reject it.
func (d *draft) planRequiredTags(firewallTags []string) {
	name := d.cluster.Name
	tags := append(name.MetadataTags(d.metadata), name.ClusterTag())
	if slices.ContainsFunc(d.updates, func(u *nodeUpdate) bool { return len(u.volumeCreations) > 0 }) {
		tags = append(tags, name.FlagTag(store.KindVolume))
	}
	for _, tag := range firewallTags {
		if !lists.ContainsFold(tags, tag) {
			tags = append(tags, tag)
		}
	}
	d.steps.AddParallel(plan.CreateTags{Label: "required", Tags: tags})
}

// listDesiredTags returns the tags that each droplet of g must have, besides its record.
func (d *draft) listDesiredTags(g *api.Group) []string {
	name := d.cluster.Name
	tags := append([]string{name.ClusterTag(), name.GroupTag(g.Name)}, name.MetadataTags(d.metadata)...)
	if g.User() != "root" {
		tags = append(tags, name.LoginTag(g.User()))
	}
	for _, tag := range g.Tags {
		if !lists.ContainsFold(tags, tag) {
			tags = append(tags, name.UserTagLabel(tag), tag)
		}
	}
	return lists.Map(tags, d.cluster.Listings.CanonicalTag)
}

// diffTags returns the changes that give droplet the desired tags. It keeps the tags that users have added.
func (d *draft) diffTags(droplet *state.Droplet, desired []string) []store.TagChange {
	name := d.cluster.Name
	var changes []store.TagChange
	for _, tag := range desired {
		isOriginalTag := func(original string) bool { return name.UserTagLabel(original) == strings.ToLower(tag) }
		if droplet.IsImported() && slices.ContainsFunc(droplet.Tags, isOriginalTag) {
			continue // without a label, neither an edit nor an undo removes a tag that the droplet came with
		}
		if !lists.ContainsFold(droplet.Tags, tag) {
			changes = append(changes, store.TagChange{DropletID: droplet.ID, Tag: tag})
		}
	}
	for _, tag := range droplet.Tags {
		if lists.ContainsFold(desired, tag) {
			continue
		}
		_, isGroupTag := name.ParseGroupTag(tag)
		isFromSpec := !store.IsInternalTag(tag) && lists.ContainsFold(droplet.Tags, name.UserTagLabel(tag))
		if isGroupTag || isFromSpec || name.HasKind(tag, store.KindUserTagLabel, store.KindProtect, store.KindLogin) {
			changes = append(changes, store.TagChange{DropletID: droplet.ID, Tag: tag, IsRemoval: true})
		}
	}
	return changes
}

// planDropletTags gives the existing droplets the spec's tags and current records, as a branch of d.steps.
func (d *draft) planDropletTags() {
	cluster := d.cluster
	action := plan.UpdateDropletTags{Label: "all", SyncsRecords: true}
	protectTag := cluster.Name.FlagTag(store.KindProtect)
	for _, s := range cluster.RemovedStates {
		for _, droplet := range s.Droplets {
			if !d.metadata.IsProtected && slices.Contains(droplet.Tags, protectTag) {
				action.Changes = append(action.Changes, store.TagChange{DropletID: droplet.ID, Tag: protectTag,
					IsRemoval: true})
			}
		}
	}
	var changes []*api.Change
	for _, g := range state.ListGroups(cluster.Nodes) {
		desired := d.listDesiredTags(g)
		for _, n := range cluster.NodesByGroup[g.Name] {
			var tagChanges []store.TagChange
			for _, droplet := range n.State.Droplets {
				tagChanges = append(tagChanges, d.diffTags(droplet, desired)...)
			}
			action.Changes = append(action.Changes, tagChanges...)
			changes = append(changes, d.describeTagChanges(n, tagChanges))
		}
	}
	d.steps.AddParallel(action, changes...)
}

// describeTagChanges returns nil if there is nothing to show. A change of the cluster's metadata has its own entry.
func (d *draft) describeTagChanges(n *state.Node, tagChanges []store.TagChange) *api.Change {
	stored := d.cluster.Metadata
	changesMetadata := d.metadata.IsProtected != stored.IsProtected || d.metadata.ID != stored.ID ||
		d.metadata.KeyFingerprint != stored.KeyFingerprint
	var userChanges []string
	changesInternalTag := len(n.DiffRecordTags()) > 0
	for _, change := range tagChanges {
		if !store.IsInternalTag(change.Tag) {
			userChanges = append(userChanges, change.String())
		} else if !changesMetadata || !d.cluster.Name.HasKind(change.Tag, store.MetadataKinds...) {
			changesInternalTag = true
		}
	}
	if len(userChanges) == 0 && !changesInternalTag {
		return nil
	}
	if len(userChanges) == 0 {
		return newChange(api.OpTag, api.ReasonDiffers, n.Name, 0, "flotilla's own tags")
	}
	oldTags := lists.Filter(n.Droplet.Tags, isUserTag)
	newTags := slices.Clone(oldTags)
	for _, change := range tagChanges {
		newTags = lists.Without(newTags, change.Tag)
		if isUserTag(change.Tag) && !change.IsRemoval {
			newTags = append(newTags, change.Tag)
		}
	}
	change := newChange(api.OpTag, api.ReasonDiffers, n.Name, 0, "%s", strings.Join(userChanges, ", "))
	return addDifference(change, "tags", formatTags(oldTags), formatTags(newTags))
}

func isUserTag(tag string) bool { return !store.IsInternalTag(tag) }

func formatTags(tags []string) string {
	return "[" + strings.Join(lists.SortedUnique(tags), ", ") + "]"
}

// describeManualTags adds to u.change the tags that users have added to the old droplets.
func describeManualTags(u *nodeUpdate) {
	if tags := u.node.ListManualTags(u.listDeleted()); len(tags) > 0 {
		appendReason(u.change, "; the new droplet gets its tags %s", lists.JoinTruncated(tags))
	}
}

// planPendingTags records the manual tags of each droplet that is deleted before its replacement exists.
// It adds branches of d.steps.
func (d *draft) planPendingTags() {
	for _, u := range d.updates {
		var pendingTags []string
		for _, tag := range u.node.ListManualTags(u.deleteBeforeCreate) {
			pendingTags = append(pendingTags, d.cluster.Name.PendingTag(u.node.Key(), tag))
		}
		if len(pendingTags) > 0 {
			d.steps.AddParallel(plan.CreateTags{Label: "pending/" + u.node.Name, Tags: pendingTags})
		}
	}
}

// listInheritedTags returns the manual tags that the new droplet of u gets because its old droplet is deleted first.
func (d *draft) listInheritedTags(u *nodeUpdate) []string {
	tags := u.node.ListManualTags(u.deleteBeforeCreate)
	if pendingTags := d.cluster.PendingTags; u.node.IsMissing() && len(pendingTags) > 0 {
		for _, tag := range lists.SortedValues(d.cluster.Listings.Tags) {
			if slices.Contains(pendingTags, d.cluster.Name.PendingTag(u.node.Key(), tag.Name)) {
				tags = append(tags, tag.Name)
			}
		}
	}
	return tags
}
