package planner

import (
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// Status changes nothing. Its plan probes each node once.
type Status struct {
	// ByName takes the nodes from the account, and only the name from the spec. It runs no probe.
	ByName bool
}

// Traits implements [Planner].
func (s Status) Traits() Traits {
	traits := Traits{Name: "status", SkipsLock: true, AllowsUnfinishedRestore: true}
	if s.ByName {
		traits.Scope = ScopeAccount
		traits.IDPolicy = IgnoreID
	}
	return traits
}

// RequestCatalog implements [Planner].
func (Status) RequestCatalog(*state.Resolved) state.CatalogRequest { return state.CatalogRequest{} }

// RequestProbes implements [Planner].
func (Status) RequestProbes(*userdata.Renderer) ProbeRequest { return ProbeRequest{} }

func (s Status) addSteps(d *draft) {
	cluster := d.cluster
	for _, conflict := range cluster.IPConflicts {
		d.addResultNote(diag.CodeOf(conflict), "%s", diag.Flatten(conflict))
	}
	if cluster.Lease != nil {
		d.addResultNote(diag.LockHeld, "%s", cluster.Lease.DescribeState(d.Time))
	}
	if s.ByName {
		d.addError(d.checkClusterExists())
		if cluster.Restore != nil {
			d.noteUnfinishedRestore()
		} else if names := cluster.ListPartiallyReplaced(); len(names) > 0 {
			d.addResultNote(diag.ReplaceUnfinished, "a replace of %s is unfinished, and bills old and new droplets",
				lists.JoinTruncated(names))
		}
		d.noteUnownedResources()
		return
	}
	d.noteReleasedIPs()
	d.noteUnreconciled()
	d.noteUnownedResources()

	action := plan.ProbeDroplets{Probes: d.probes}
	for _, n := range lists.Filter(cluster.Nodes, (*state.Node).IsCreated) {
		if n.GroupSpec.Ready != nil && !n.Droplet.IsOff && !cluster.NeedsIPAssignment(n, nil) {
			action.Droplets = append(action.Droplets, newUpdate(n).getDropletRef())
		}
		if n.Droplet.IsDeleting {
			d.addResultNote(diag.DeletePending,
				"a run has started to delete droplet %d of %s; %s keeps or recreates it",
				n.Droplet.ID, n.Name, diag.SuggestUp)
		} else if n.LacksVolume(n.Droplet) {
			d.addResultNote(diag.NodeIncomplete, "a volume of %s is not attached to its droplet", n.Name)
		}
	}
	d.steps.Add(action)
}
