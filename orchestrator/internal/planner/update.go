package planner

import (
	"slices"
	"strconv"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// A nodeUpdate is what a plan does to one node.
type nodeUpdate struct {
	node *state.Node
	// droplet serves once the update is done. If it is nil, the update creates one.
	droplet *state.Droplet

	// abandoned are replacements that have never served. They are deleted before any node is updated.
	abandoned []*state.Droplet
	// deleteBeforeCreate are deleted to free quota, and deleteAfterReady once the new droplet is ready.
	deleteBeforeCreate, deleteAfterReady []*state.Droplet
	// stopped are shut down before the cutover. They may include droplet.
	stopped      []*state.Droplet
	powersOn     bool
	ipAssignment ipAssignment
	// unverifiedKind is the kind of the tag for a new droplet in a replace, and is empty otherwise.
	unverifiedKind store.TagKind
	// isInRollout is true for a replacement or a resize, and false for a startup or a restore.
	isInRollout bool
	// isRestore is true if droplet is an old droplet to which the node returns.
	isRestore bool
	// isRollback is true for a restore that follows a failure in the same run.
	isRollback bool

	// isSurge is true if the replacement droplet blocks at boot until it is assigned the IP. It can then be
	// created as soon as the first startAfterIndex updates have finished.
	isSurge         bool
	startAfterIndex int
	checksQuorum    bool
	// readiness is nil if the droplet is not probed.
	readiness *plan.WaitReady
	// source is set if the node's volumes are created from a snapshot.
	source *volumeSource

	// reasonCode and reason explain why the node's droplet changes.
	reasonCode api.ReasonCode
	reason     string
	// change describes what happens to the node's droplets, and is nil if nothing does.
	change *api.Change
	// ipChange and volumeChange are change itself, unless they describe something else.
	ipChange, volumeChange *api.Change

	request plan.DropletRequest
	// volumes are the volumes that the droplet must have in the end.
	volumes plan.VolumeSet
	// movesVolumes is true if volumes are attached to the droplet after its creation.
	movesVolumes                   bool
	volumeCreations, volumeGrowths []pendingStep
}

// An ipAssignment selects when an update's droplet is assigned its node's IP.
type ipAssignment int

// The last three are for a shared IP, which stays on any droplet of the group that is not disrupted.
const (
	assignNever ipAssignment = iota
	assignAlways
	assignImmediately // as soon as the droplet is active
	assignPreferReady // if the droplet is ready, or no other droplet is
	assignOnEviction  // likewise, but only if the IP is unassigned or on a disrupted droplet
)

// newUpdate returns an update that leaves n on its serving droplet.
func newUpdate(n *state.Node) *nodeUpdate { return &nodeUpdate{node: n, droplet: n.Droplet} }

// waitsForCreation reports whether the update creates its droplet, or waits for an earlier run's create request.
func (u *nodeUpdate) waitsForCreation() bool { return u.droplet == nil || u.droplet.IsCreating }

// isReplacement reports whether the update is part of a replace.
func (u *nodeUpdate) isReplacement() bool { return u.unverifiedKind != "" }

// isRecovery reports whether the update returns its node to an old droplet, or to a snapshot.
func (u *nodeUpdate) isRecovery() bool { return u.isRestore || u.source != nil }

// listDeleted returns the old droplets that the update deletes.
func (u *nodeUpdate) listDeleted() []*state.Droplet {
	return slices.Concat(u.deleteBeforeCreate, u.deleteAfterReady)
}

// listDisruptedIDs returns the droplets that stop serving, permanently or temporarily.
func (u *nodeUpdate) listDisruptedIDs() []int {
	return lists.SortedUnique(state.ListDropletIDs(slices.Concat(u.listDeleted(), u.stopped)))
}

func newNodeRef(n *state.Node) plan.NodeRef { return plan.NodeRef{Name: n.Name, Key: n.Key()} }

func (u *nodeUpdate) getNodeRef() plan.NodeRef { return newNodeRef(u.node) }

func (u *nodeUpdate) getDropletRef() plan.DropletRef {
	if u.waitsForCreation() {
		return plan.DropletRef{NodeRef: u.getNodeRef()}
	}
	return plan.DropletRef{NodeRef: u.getNodeRef(), ID: u.droplet.ID}
}

func listNodes(updates []*nodeUpdate) []*state.Node {
	return lists.Map(updates, func(u *nodeUpdate) *state.Node { return u.node })
}

// describeUpdate sets u.change. dropletCost is the price of a droplet that the update creates.
func describeUpdate(u *nodeUpdate, dropletCost float64) {
	name := u.node.Name
	deleted := u.listDeleted()
	deletedIDs := lists.JoinTruncated(lists.Map(state.ListDropletIDs(deleted), strconv.Itoa))
	cost := -state.SumDropletCosts(deleted)
	if u.droplet == nil {
		cost += dropletCost
	}
	switch {
	case u.isRestore && len(deleted) > 0:
		u.change = newChange(api.OpDelete, api.ReasonRestored, name, cost,
			"its new droplet %s and that disk are lost; the old droplet, %d, is kept", deletedIDs, u.droplet.ID)
	case len(u.deleteBeforeCreate) > 0:
		u.change = newChange(api.OpReplace, u.reasonCode, name, cost, "%s; its old disk is lost; "+
			"the droplet limit is reached, so the old droplet is deleted first, with no rollback", u.reason)
	case len(deleted) > 1:
		u.change = newChange(api.OpReplace, u.reasonCode, name, cost,
			"%s; the disks of its droplets %s are lost", u.reason, deletedIDs)
	case len(deleted) > 0:
		u.change = newChange(api.OpReplace, u.reasonCode, name, cost, "%s; its old disk is lost", u.reason)
	case u.droplet == nil && u.node.NextArrival == api.Replacing:
		u.change = newChange(api.OpCreate, api.ReasonLost, name, cost, "its droplet is gone; replacing")
	case u.droplet == nil && u.node.NextArrival == api.Joining:
		u.change = newChange(api.OpCreate, api.ReasonMissing, name, cost, "no droplet yet; joining")
	case u.droplet == nil:
		u.change = newChange(api.OpCreate, api.ReasonMissing, name, cost, "no droplet yet")
	case u.powersOn && u.droplet.IsOff:
		u.change = newChange(api.OpWait, api.ReasonResumed, name, 0, "its droplet is powered on again")
	case u.reason != "":
		u.change = newChange(api.OpWait, u.reasonCode, name, 0, "%s", u.reason)
	case u.droplet.IsCreating:
		u.change = newChange(api.OpWait, api.ReasonResumed, name, 0, "its droplet is still being created")
	}
}

// describeReplacedValues adds to u.change the settings in which the new droplet differs from the node's oldest.
func (d *draft) describeReplacedValues(u *nodeUpdate) {
	n := u.node
	if !u.isReplacement() || u.change == nil || n.IsMissing() {
		return
	}
	oldest := n.State.Droplets[0]
	u.change.Differences = d.renderer.ListDifferences(n, oldest, d.renderer.ComputeDrift(n, oldest))
	if isDesired := n.GroupSpec.Backups; u.droplet == nil && oldest.HasBackups != isDesired {
		addDifference(u.change, "backups", strconv.FormatBool(!isDesired), strconv.FormatBool(isDesired))
	}
}

// newEnsureActive returns the action that gives u its active droplet.
func newEnsureActive(u *nodeUpdate) plan.EnsureDropletActive {
	action := plan.EnsureDropletActive{
		NodeRef: u.getNodeRef(), IsSurge: u.isSurge, PrecedesAssignment: u.ipAssignment != assignNever,
	}
	if u.droplet != nil {
		action.ExistingID = u.droplet.ID
	}
	if !u.isRestore {
		action.Request = &u.request
	}
	return action
}

// newStart returns the action that powers on the droplet of u.
func newStart(u *nodeUpdate) plan.StartDroplet {
	mayBeShuttingDown := !u.droplet.IsOff && !slices.Contains(u.stopped, u.droplet)
	return plan.StartDroplet{DropletRef: u.getDropletRef(), WaitsForShutdown: mayBeShuttingDown}
}

// planStops shuts down the droplets in u.stopped.
func planStops(steps *plan.Sequence, u *nodeUpdate) {
	for _, droplet := range u.stopped {
		steps.AddParallel(plan.StopDroplet{ID: droplet.ID}, u.change)
	}
	steps.Join()
}

// planNodeCheck fails a run that would end with one of its nodes off, or without its IP or a volume.
func (d *draft) planNodeCheck() {
	var expected []plan.ExpectedNode
	for _, u := range d.updates {
		node := plan.ExpectedNode{DropletRef: u.getDropletRef(), Volumes: u.volumes}
		if u.droplet != nil && !u.powersOn {
			wasInCutover := len(u.droplet.VolumeIDs) > 0 && len(u.node.State.Droplets) > 1
			node.MayBeShuttingDown = u.droplet.IsResizing || wasInCutover
		}
		expected = append(expected, node)
	}
	if len(expected) > 0 {
		d.steps.AddParallel(plan.CheckNodes{Nodes: expected})
	}
}
