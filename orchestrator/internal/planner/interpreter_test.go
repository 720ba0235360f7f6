package planner

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// An interpreter applies a plan's steps to a model, in their topological order, and checks the invariants at each.
type interpreter struct {
	model
	account *modelAccount
	// newDropletID is the droplet that a DropletRef with no ID refers to.
	newDropletID int
	isTeardown   bool
	// initial is the model before the first step.
	initial model
}

func (a *modelAccount) interpretPlan(m model, p *plan.Plan) (model, error) {
	i := &interpreter{model: m, initial: m, account: a, isTeardown: p.Goal == "down"}
	for _, step := range slices.Concat(p.Steps, p.StepsAfterUnlock) {
		if step.Effect == plan.EffectDestroy && len(step.ChangeIndexes) == 0 {
			return m, fmt.Errorf("destructive step %s is not shown in the plan", step.ID)
		}
		if err := i.applyAction(step.Action); err != nil {
			return m, fmt.Errorf("step %s: %w, in state %s", step.ID, err, i.model)
		}
	}
	return i.model, nil
}

func (i *interpreter) getID(ref plan.DropletRef) int { return cmp.Or(ref.ID, i.newDropletID) }

// canServe reports whether the droplet with id is running, with its volume and its own IP.
func (a *modelAccount) canServe(m model, id int) bool {
	hasIP := a.getGroup().ReservedIP != api.EachIP || m.ipDropletID == id
	hasVolume := !a.hasVolumes() || m.volumeDropletID == id
	return m.droplets[id].status == running && hasIP && hasVolume
}

func (i *interpreter) applyAction(action plan.Action) error {
	switch a := action.(type) {
	case plan.CreateDroplet:
		return i.createDroplet(a.Request)
	case plan.EnsureDropletActive:
		return i.activateDroplet(a)
	case plan.StopDroplet:
		i.droplets[a.ID].status = off
	case plan.StartDroplet:
		i.droplets[i.getID(a.DropletRef)].status = running
	case plan.MarkDeleting:
		for _, id := range a.IDs {
			if id < peerDropletID {
				i.droplets[id].isDeleting = true
			}
		}
	case plan.DeleteDroplet:
		return i.deleteDroplet(a)
	case plan.AssignIP:
		return i.assignIP(i.getID(a.DropletRef))
	case plan.EnsureSharedIP:
		return i.ensureSharedIP(a)
	case plan.DetachVolumes:
		return i.detachVolume(a.VolumeMove)
	case plan.AttachVolumes:
		err := i.detachVolume(a.VolumeMove)
		i.volumeDropletID = i.getID(a.Target)
		return err
	case plan.DeleteVolume, plan.ReleaseIP:
		if !i.isTeardown {
			return errors.New("the node's volume or IP is deleted")
		}
	case plan.WaitReady:
		return i.checkServing(a.DropletRef)
	case plan.CheckNodes:
		return i.checkNodes(a)
	default:
		i.applyTagAction(action)
	}
	return nil
}

func (i *interpreter) applyTagAction(action plan.Action) {
	switch a := action.(type) {
	case plan.CreateTags:
		for _, tag := range a.Tags {
			targets, _ := shop.ParseRolloutTargets(tag)
			i.lastOldGeneration = max(i.lastOldGeneration, targets[store.NewNodeKey(modelNode)])
		}
	case plan.DeleteTags:
		for _, tag := range slices.Concat(a.Batches...) {
			if shop.HasKind(tag, store.KindRolloutTargets) {
				i.lastOldGeneration = 0
			}
		}
	case plan.UpdateDropletTags:
		for _, change := range a.Changes {
			if shop.HasKind(change.Tag, store.KindDeleting) {
				i.droplets[change.DropletID].isDeleting = false
			}
		}
	case plan.MarkVerified:
		for _, ref := range a.Droplets {
			i.droplets[i.getID(ref)].isUnverified = false
		}
	}
}

func (i *interpreter) createDroplet(request plan.DropletRequest) error {
	i.newDropletID = request.Generation
	if i.droplets[i.newDropletID].status != absent {
		return errors.New("the generation exists already")
	}
	i.droplets[i.newDropletID] = modelDroplet{status: creating, isUnverified: true}
	if request.Volumes.Len() == 0 {
		return nil
	}
	if i.volumeDropletID != 0 {
		return errors.New("the create request has a volume that is attached")
	}
	i.volumeDropletID = i.newDropletID
	return nil
}

func (i *interpreter) activateDroplet(action plan.EnsureDropletActive) (err error) {
	i.newDropletID = cmp.Or(i.newDropletID, action.ExistingID)
	if i.newDropletID == 0 {
		err = i.createDroplet(*action.Request)
	}
	i.droplets[i.newDropletID].status = running
	return err
}

func (i *interpreter) deleteDroplet(action plan.DeleteDroplet) error {
	if action.ID >= peerDropletID {
		return nil
	}
	droplet := i.droplets[action.ID]
	canServe := func(id int) bool { return i.account.canServe(i.model, id) }
	wasServing := canServe(action.ID)
	switch {
	case !droplet.isDeleting:
		return errors.New("the droplet is not tagged as deleting")
	case i.volumeDropletID == action.ID && droplet.status == running && !action.StopsFirst:
		return errors.New("the droplet is deleted while it runs with its volume")
	}
	i.removeDroplet(action.ID)
	// A superseded droplet's delete may have been sent already, so only a delete that this plan starts counts.
	isStartedByPlan := !i.isTeardown && !i.initial.droplets[action.ID].isDeleting
	if isStartedByPlan && wasServing && !slices.ContainsFunc(i.listDropletIDs(), canServe) {
		return errors.New("the only serving droplet is deleted")
	}
	return nil
}

func (i *interpreter) assignIP(id int) error {
	if id < peerDropletID && slices.Contains([]dropletStatus{absent, creating}, i.droplets[id].status) {
		return errors.New("the IP is assigned to a droplet that is not active")
	}
	i.ipDropletID = id
	return nil
}

func (i *interpreter) ensureSharedIP(action plan.EnsureSharedIP) error {
	isEligible := func(id int) bool { return id != 0 && !slices.Contains(action.ExcludedIDs, id) }
	switch id := i.ipDropletID; {
	case id >= peerDropletID, isEligible(id) && !i.droplets[id].isDeleting:
		return nil
	}
	preferredID := i.getID(*action.Preferred)
	switch {
	case preferredID >= peerDropletID:
		return i.assignIP(peerDropletID)
	case isEligible(preferredID) && action.SkipsProbe,
		isEligible(preferredID) && i.account.canServe(i.model, preferredID):
		return i.assignIP(preferredID)
	case len(i.account.getGroup().Nodes) > 1:
		return i.assignIP(peerDropletID)
	case action.AcceptsUnready && preferredID != 0:
		return i.assignIP(preferredID)
	}
	return nil
}

func (i *interpreter) detachVolume(move plan.VolumeMove) error {
	sourceID := i.volumeDropletID
	if sourceID == 0 || sourceID == i.getID(move.Target) {
		return nil
	}
	if i.droplets[sourceID].status != off || !slices.Contains(move.SourceIDs, sourceID) {
		return errors.New("the volume is on a droplet that the plan has not stopped")
	}
	i.volumeDropletID = 0
	return nil
}

func (i *interpreter) checkServing(ref plan.DropletRef) error {
	if ref.Name == modelNode && !i.account.canServe(i.model, i.getID(ref)) {
		return errors.New("the droplet is not running with its IP and its volume")
	}
	return nil
}

func (i *interpreter) checkNodes(action plan.CheckNodes) error {
	if i.account.getGroup().ReservedIP == api.SharedIP && i.ipDropletID == 0 {
		return errors.New("the shared IP is unassigned")
	}
	var errs []error
	for _, node := range action.Nodes {
		errs = append(errs, i.checkServing(node.DropletRef))
	}
	return errors.Join(errs...)
}
