package planner

import (
	"errors"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// Reserve only reserves the IPs.
type Reserve struct{}

// Traits implements [Planner].
func (Reserve) Traits() Traits { return Traits{Name: "reserve", CompatibleGoals: additiveGoals} }

// RequestCatalog implements [Planner].
func (Reserve) RequestCatalog(cluster *state.Resolved) state.CatalogRequest {
	return requestTemplateCatalog(state.ListGroups(listNodesToCreate(cluster)))
}

// RequestProbes implements [Planner].
func (Reserve) RequestProbes(*userdata.Renderer) ProbeRequest { return ProbeRequest{} }

func (Reserve) addSteps(d *draft) {
	nodesWithoutIP := d.cluster.ListNodesWithoutIP()
	d.noteReleasedIPs()
	if len(nodesWithoutIP) > 0 {
		d.checkMissingNodes()
	}
	d.metadata = d.computeAllocationMetadata()

	d.planCleanup(nodesWithoutIP)
	d.planMetadata()
	d.planRequiredTags(nil)
	d.planIPReservations()
	d.planAllocations("allocations", nil)
	d.describeExternalIPs()
	d.steps.Add(plan.UpdateDropletTags{Label: "all", SyncsRecords: true})
	for _, n := range nodesWithoutIP {
		d.steps.Fork(n.Name).Add(plan.FinishNode{DropletRef: plan.DropletRef{NodeRef: newNodeRef(n)},
			IsReservation: true})
	}
	d.steps.Add(plan.FindDuplicates{})
	d.followUp = garbageCollection{}
}

// checkMissingNodes rejects the reservation if the missing nodes could not be created, since their IPs would be billed.
func (d *draft) checkMissingNodes() {
	missing := lists.Filter(d.cluster.Nodes, (*state.Node).IsMissing)
	d.resolveTemplates(listNodesToCreate(d.cluster))
	d.checkQuota(d.newDropletQuota(len(missing)))
	d.checkQuota(d.newIPQuota())
	var errs state.NodeErrors
	for i, rendering := range d.renderer.RenderAll(missing, (*state.Node).Arrival) {
		for _, err := range diag.Split(rendering.Err()) {
			if !errors.Is(err, api.ErrInputMissing) {
				errs.Add(missing[i].Node, err)
			}
		}
	}
	d.addError(errs.Err())
}
