package planner

import (
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// A removal is the sequence that deletes the resources of one name.
type removal struct {
	name           string
	detail         string      // for the last event
	decommissioned *state.Node // if it is set, its leave runs first
	unmarkedIDs    []int       // the droplets to tag as deleting first
	// requests delete droplets and unassign IPs. completions wait for that, and delete IPs and volumes.
	requests, completions []pendingStep
}

// A removalSet has removals in the order of their first use. The zero value is empty.
type removalSet struct {
	removals []*removal
	byName   map[string]*removal
}

func (s *removalSet) ensureRemoval(name string) *removal {
	if s.byName == nil {
		s.byName = map[string]*removal{}
	}
	if s.byName[name] == nil {
		s.byName[name] = &removal{name: name}
		s.removals = append(s.removals, s.byName[name])
	}
	return s.byName[name]
}

// planRemovals runs the removals concurrently, except that nodes are decommissioned one at a time.
func (d *draft) planRemovals(set removalSet) {
	var lastDecommission plan.StepID
	for _, r := range set.removals {
		steps := d.steps.Fork(r.name)
		if r.decommissioned != nil {
			steps.After(lastDecommission)
			d.planDecommission(steps, r.decommissioned)
		}
		if len(r.unmarkedIDs) > 0 {
			steps.Add(plan.MarkDeleting{Label: r.name, IDs: r.unmarkedIDs})
		}
		addParallelSteps(steps, r.requests)
		steps.Join()
		addParallelSteps(steps, r.completions)
		finished := steps.Add(plan.FinishRemoval{Name: r.name, Detail: r.detail})
		if r.decommissioned != nil {
			lastDecommission = finished
		}
	}
	d.steps.Join()
}

func (d *draft) addDropletDeletion(r *removal, droplet *state.Droplet, change *api.Change) {
	r.requests = append(r.requests, pendingStep{d.newDropletDeletion(droplet), change})
	r.completions = append(r.completions, pendingStep{plan.WaitDropletDeleted{ID: droplet.ID}, change})
}

// newDropletDeletion also rejects the plan if droplet has an unowned volume.
func (d *draft) newDropletDeletion(droplet *state.Droplet) plan.DeleteDroplet {
	d.checkUnownedVolumes(droplet)
	return plan.DeleteDroplet{ID: droplet.ID, StopsFirst: d.cluster.MayHaveVolume(droplet)}
}

func (d *draft) addDuplicateDeletions(removals *removalSet) {
	for _, droplet := range d.cluster.Duplicates {
		r := removals.ensureRemoval(droplet.Name + " (duplicate)")
		r.unmarkedIDs = append(r.unmarkedIDs, droplet.ID)
		change := newChange(api.OpDelete, api.ReasonDuplicate, droplet.Name, -droplet.MonthlyCost,
			"%s is a duplicate, from a request that was sent twice", dropletID(droplet.ID))
		d.addDropletDeletion(r, droplet, change)
	}
}

// addSupersededDeletions finishes the deletes that an earlier run has started.
func (d *draft) addSupersededDeletions(removals *removalSet, states []*state.NodeState) {
	for _, s := range states {
		for _, droplet := range s.SupersededDroplets {
			change := newChange(api.OpDelete, api.ReasonResumed, droplet.Name, -droplet.MonthlyCost,
				"an earlier run started to delete %s", dropletID(droplet.ID))
			d.addDropletDeletion(removals.ensureRemoval(droplet.Name+" (superseded)"), droplet, change)
		}
	}
}

func (d *draft) addAbandonedDeletion(r *removal, droplet *state.Droplet) {
	r.detail = "only its unused replacement"
	r.unmarkedIDs = append(r.unmarkedIDs, droplet.ID)
	d.addDropletDeletion(r, droplet, newChange(api.OpDelete, api.ReasonNeverServed, droplet.Name, -droplet.MonthlyCost,
		"its replacement, %s, has never served", dropletID(droplet.ID)))
}

// planDeleteRequests sends the delete requests for droplets of u, which must be tagged as deleting.
func (d *draft) planDeleteRequests(steps *plan.Sequence, u *nodeUpdate, droplets []*state.Droplet) {
	steps.Join()
	for _, droplet := range droplets {
		steps.AddParallel(d.newDropletDeletion(droplet), u.change)
	}
	steps.Join()
}

// planDeleteWaits waits until droplets of u are no longer listed.
func planDeleteWaits(steps *plan.Sequence, u *nodeUpdate, droplets []*state.Droplet) {
	for _, droplet := range droplets {
		steps.AddParallel(plan.WaitDropletDeleted{ID: droplet.ID}, u.change)
	}
	steps.Join()
}

func isMarkedDeleting(droplet *state.Droplet) bool { return droplet.IsDeleting }

// mayBeDeletedByRollout allows for deletes without the tag: by format v2, or with a token that lacks droplet:update.
func (d *draft) mayBeDeletedByRollout(droplet *state.Droplet) bool {
	return droplet.IsDeleting || d.cluster.HasVerifiedReplacement(droplet)
}

// planPendingDeletes keeps the droplets of d.updates for which mayBeDeleted returns true,
// and that still exist after the run has waited for them. See [Result.PendingDeleteIDs].
func (d *draft) planPendingDeletes(mayBeDeleted func(*state.Droplet) bool) {
	action := plan.UpdateDropletTags{Label: "not_deleted"}
	var changes []*api.Change
	for _, u := range d.updates {
		for _, droplet := range lists.Filter(u.node.State.Droplets, mayBeDeleted) {
			d.pendingDeleteIDs = append(d.pendingDeleteIDs, droplet.ID)
			changes = append(changes, newChange(api.OpWait, api.ReasonResumed, droplet.Name, 0,
				"an earlier run may have deleted %s; it is kept if it still exists after 2 minutes",
				dropletID(droplet.ID)))
			if droplet.IsDeleting {
				tag := d.cluster.Name.FlagTag(store.KindDeleting)
				tagChange := store.TagChange{DropletID: droplet.ID, Tag: tag, IsRemoval: true}
				action.Changes = append(action.Changes, tagChange)
			}
		}
	}
	if len(changes) > 0 {
		d.steps.AddParallel(action, changes...)
	}
}
