package planner

import (
	"slices"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// A pruneScope is what a prune or a down removes. The zero value removes nothing.
type pruneScope struct {
	isEnabled bool
	// states have their IP released and, if they are not in the spec, their droplets deleted.
	states []*state.NodeState
	// decommissioned are the nodes among states that run their group's leave first, one at a time.
	decommissioned []*state.Node
	// fileUpdates are the remaining nodes whose files are updated after every leave, and before any deletion.
	fileUpdates []*nodeUpdate
	// volumePolicy applies to their volumes, and to any other volume that the spec does not have.
	volumePolicy api.VolumePolicy
	// isFirst removes them before any node is created.
	isFirst bool
	// followsRollout removes them after the stale nodes are updated, and not before.
	followsRollout bool
	keepsIPs       bool

	reasonCode api.ReasonCode
	reason     string
}

func (d *draft) isTeardown() bool { return d.traits.Scope == ScopeDestroy }

// listPrunedDroplets returns the droplets that are deleted with their nodes.
func (d *draft) listPrunedDroplets() []*state.Droplet {
	var droplets []*state.Droplet
	for _, s := range d.prune.states {
		if d.cluster.NodesByKey[s.Key] == nil {
			droplets = append(droplets, s.Droplets...)
		}
	}
	return droplets
}

// planPrune removes d.prune, and the firewalls that only those nodes needed.
func (d *draft) planPrune(firewalls firewallDiff) {
	steps := d.steps
	if len(d.prune.fileUpdates) > 0 {
		d.planSharedIPEvictions()
		for _, n := range d.prune.decommissioned {
			steps.Join()
			d.planDecommission(steps.Fork(n.Name), n)
		}
		d.prune.decommissioned = nil
		d.planFileUpdates(steps, "", d.prune.fileUpdates)
	}

	// Record what the removal would erase, and stop trusting the IPs that it releases.
	d.planDeletingMarks()
	addParallelSteps(steps, firewalls.revocations)
	steps.Show(firewalls.prunedRuleChanges...)
	if d.prune.isFirst {
		// A group's new nodes must claim its shared IP before the old nodes are deleted.
		d.planAllocations("before_prune", nil)
	}
	d.planSharedIPEvictions()
	steps.Join()

	var removals removalSet
	for _, n := range d.prune.decommissioned {
		removals.ensureRemoval(n.Name).decommissioned = n
	}
	d.addSupersededDeletions(&removals, d.prune.states)
	d.addPrunedDeletions(&removals)
	if d.prune.isEnabled {
		d.addVolumeDeletions(&removals)
	}
	d.addIPReleases(&removals)
	d.planRemovals(removals)

	addParallelSteps(steps, firewalls.lateDeletions)
	steps.Join()
	if len(d.prune.states) > 0 {
		d.planRecordDeletion()
	}
}

// planDeletingMarks tags the pruned droplets in one request. It omits a decommissioned node, which may yet be kept.
func (d *draft) planDeletingMarks() {
	droplets := lists.Filter(d.listPrunedDroplets(), func(droplet *state.Droplet) bool {
		return !slices.Contains(d.prune.decommissioned, d.cluster.GetNode(droplet.Record.Node))
	})
	if len(droplets) > 0 {
		d.steps.AddParallel(plan.MarkDeleting{Label: "pruned", IDs: state.ListDropletIDs(droplets)})
	}
}

func (d *draft) addPrunedDeletions(removals *removalSet) {
	for _, droplet := range d.listPrunedDroplets() {
		r := removals.ensureRemoval(d.cluster.GetNodeName(d.cluster.NodeStates[droplet.Record.Node]))
		if r.decommissioned != nil {
			r.unmarkedIDs = append(r.unmarkedIDs, droplet.ID)
		}
		d.addDropletDeletion(r, droplet, newChange(api.OpDelete, d.prune.reasonCode, r.name, -droplet.MonthlyCost,
			"%s; %s and its disk are lost", d.prune.reason, dropletID(droplet.ID)))
	}
}

// planRecordDeletion removes the pruned nodes from the allocation table, and then deletes their records.
func (d *draft) planRecordDeletion() {
	update := d.newAllocationUpdate()
	update.Removed = store.AllocationTable{}
	releasedIPs := d.findReleasedIPs()
	var change *api.Change
	for _, s := range d.prune.states {
		last := store.Allocation{Claim: s.Claim}
		if s.HadDroplet() {
			last.History = store.HistoryHadDroplet
		}
		update.Removed[s.Key] = last
		deletesDroplet := len(s.Droplets) > 0 && d.cluster.NodesByKey[s.Key] == nil
		if releasedIPs[s.Claim.IP] == nil && !deletesDroplet {
			change = newChange(api.OpTidy, api.ReasonObsolete, "", 0, "delete the records of IPs that no node has")
		}
	}
	recordTags := d.cluster.ListRecordTags(func(record store.Record) bool {
		_, isPruned := update.Removed[record.Node]
		return isPruned && d.cluster.NodesByKey[record.Node] == nil
	})
	d.steps.Add(plan.SaveRecords{Label: "pruned", Update: update, KeepsReservingIfResent: true}, change)
	d.steps.Add(plan.UpdateDropletTags{Label: "pruned", SyncsRecords: true})
	planTagDeletion(d.steps, "pruned", nil, recordTags)
}
