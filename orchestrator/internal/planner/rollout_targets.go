package planner

import (
	"slices"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// A replace stores its targets before it changes any node, so that a later run can finish or abort it.

// diffRolloutTargets returns the actions that store updates as targets, and adds the action that deletes them.
func (d *draft) diffRolloutTargets(updates []*nodeUpdate) []plan.Action {
	cluster := d.cluster
	added := store.RolloutTargets{}
	updatesByKey := map[store.NodeKey]*nodeUpdate{}
	for _, u := range updates {
		key := u.node.Key()
		updatesByKey[key] = u
		lastGeneration := u.node.State.LastRecord.Generation
		storedGeneration, isStored := cluster.RolloutTargets[key]
		isRecordOutdated := !isStored || storedGeneration < lastGeneration
		if u.droplet == nil && isRecordOutdated {
			added[key] = lastGeneration
		} else if !isStored {
			added[key] = u.droplet.Record.Generation - 1
		}
	}
	addedTags := cluster.Name.RolloutTargetTags(added)
	allTags := append(cluster.ListTags(store.KindRolloutTargets), addedTags...)
	// On a droplet, a tag survives a cleanup of unused tags, after which finished nodes would be replaced again.
	for _, tag := range allTags {
		targets, _ := cluster.Name.ParseRolloutTargets(tag)
		for key := range targets {
			if u := updatesByKey[key]; u != nil {
				u.request.Tags = append(u.request.Tags, tag)
			}
		}
	}
	// This is the very last write, so that a replace which is interrupted before it is not started again.
	d.actionsAfterUnlock = append(d.actionsAfterUnlock,
		plan.DeleteTags{Label: "rollout_targets", Batches: [][]string{d.filterFinishedTargetTags(allTags)}})
	// The deleting tag is created now, so that the first delete need not wait for it.
	addedTags = append(addedTags, cluster.Name.FlagTag(store.KindDeleting))
	return []plan.Action{plan.CreateTags{Label: "rollout_targets", Tags: addedTags}}
}

// filterFinishedTargetTags returns the tags whose targets are all finished once d.updates are.
func (d *draft) filterFinishedTargetTags(tags []string) []string {
	updated := listNodes(d.updates)
	isUnfinished := func(key store.NodeKey) bool {
		n := d.cluster.NodesByKey[key]
		return n != nil && n.IsPartiallyReplaced() && !slices.Contains(updated, n)
	}
	return lists.Filter(tags, func(tag string) bool {
		targets, _ := d.cluster.Name.ParseRolloutTargets(tag)
		return !slices.ContainsFunc(lists.SortedKeys(targets), isUnfinished)
	})
}

// planRolloutDeletion deletes all rollout targets, and each record that is newer than its node's remaining droplets.
// otherDeleted are the droplets that the plan deletes outside d.updates.
func (d *draft) planRolloutDeletion(otherDeleted []*state.Droplet) {
	isDeleted := map[*state.Droplet]bool{}
	for _, droplet := range otherDeleted {
		isDeleted[droplet] = true
	}
	for _, u := range d.updates {
		for _, droplet := range u.deleteAfterReady {
			isDeleted[droplet] = true
		}
	}
	newestKept := map[store.NodeKey]int{}
	for _, droplet := range d.cluster.Droplets {
		if key := droplet.Record.Node; !isDeleted[droplet] {
			newestKept[key] = max(newestKept[key], droplet.Record.Generation)
		}
	}
	recordTags := d.cluster.ListRecordTags(func(record store.Record) bool {
		return newestKept[record.Node] > 0 && record.Generation > newestKept[record.Node]
	})
	change := newChange(api.OpTidy, api.ReasonObsolete, "", 0, "delete the records of the replace")
	planTagDeletion(d.steps, "rollout", change, append(d.cluster.ListTags(store.KindRolloutTargets), recordTags...))
}
