package planner

import (
	"slices"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// A setupDiff has the differences that up and replace apply around their node updates.
type setupDiff struct {
	firewalls  firewallDiff
	keyUploads []pendingStep
	// createsVolumesFirst creates the volumes before the IPs, and not in each node's sequence.
	createsVolumesFirst bool
}

// diffSetup compares the cluster's resources with the spec, and completes each of d.updates.
func (d *draft) diffSetup() setupDiff {
	d.checkProjects()
	creating := listNodes(lists.Filter(d.updates, (*nodeUpdate).waitsForCreation))
	templates := d.resolveTemplates(creating)
	if len(creating) > 0 {
		d.addError(d.cluster.CheckKey())
	}
	for p, template := range templates {
		d.sshKeyNames[p.group.Name] = listKeyNames(template.sshKeys)
	}
	for _, u := range d.updates {
		if u.waitsForCreation() {
			u.request = d.newDropletRequest(u, templates[getPlacement(u.node)])
		}
		describeUpdate(u, d.computeDropletCost(u.node.GroupSpec))
		d.describeReplacedValues(u)
		d.diffVolumeAttachments(u)
		describeManualTags(u)
		d.describeIPAssignment(u)
		for _, droplet := range u.listDeleted() {
			d.noteUninheritedFirewalls(droplet)
		}
	}
	diff := setupDiff{keyUploads: listKeyUploads(templates)}
	diff.createsVolumesFirst = d.diffVolumes()
	diff.firewalls = d.diffFirewalls()
	return diff
}

// planSetup adds the steps that precede the node updates. It runs extraActions with the changes to existing droplets.
func (d *draft) planSetup(diff setupDiff, extraActions ...plan.Action) {
	steps := d.steps
	d.planCleanup(d.cluster.ListNodesWithoutIP())

	// Everything that the IPs, the volumes and the firewalls refer to.
	d.planMetadata()
	d.planRequiredTags(diff.firewalls.referencedTags)
	addParallelSteps(steps, diff.keyUploads)
	if diff.createsVolumesFirst {
		d.planEarlyAllocations()
	}
	steps.Join()

	if diff.createsVolumesFirst {
		for _, u := range d.updates {
			addParallelSteps(steps.Fork(u.node.Name), u.volumeCreations)
			u.volumeCreations = nil
		}
		steps.Join()
	}
	d.planIPReservations()

	// From here on, every reserved IP is known.
	addParallelSteps(steps, diff.firewalls.puts)
	d.planAllocations("allocations", d.describeInterruptedTeardown())
	d.describeExternalIPs()
	steps.Join()

	d.planDropletTags()
	d.planPendingTags()
	d.planIPUnassignments()
	for _, action := range extraActions {
		steps.AddParallel(action)
	}
	steps.Join()
	addParallelSteps(steps, diff.firewalls.earlyDeletions)
	steps.Join()
}

// planCleanup deletes what resent requests and interrupted runs have left, to free quota.
// It keeps the orphaned IPs that nodesWithoutIP can use.
func (d *draft) planCleanup(nodesWithoutIP []*state.Node) {
	d.planOrphanRevocations()
	d.steps.Join()

	var removals removalSet
	d.addDuplicateDeletions(&removals)
	isKept := func(s *state.NodeState) bool { return !slices.Contains(d.prune.states, s) }
	d.addSupersededDeletions(&removals, lists.Filter(lists.SortedValues(d.cluster.NodeStates), isKept))
	for _, u := range d.updates {
		for _, droplet := range u.abandoned {
			d.addAbandonedDeletion(removals.ensureRemoval(u.node.Name+" (unused)"), droplet)
		}
	}
	d.addOrphanReleases(&removals, nodesWithoutIP)
	d.planRemovals(removals)
}
