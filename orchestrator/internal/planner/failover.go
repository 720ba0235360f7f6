package planner

import (
	"slices"
	"strings"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// Failover moves a group's shared IP to a node or, given a group's name, to a ready standby. No other failure
// in the cluster may block or delay it, so it ignores the lock and reads little besides the droplets and that IP.
type Failover struct {
	Node      string
	Unchecked bool
}

// Traits implements [Planner].
func (f Failover) Traits() Traits {
	return Traits{Name: "failover", SkipsLock: true, AllowsUnfinishedRestore: true, MinimalReadTarget: &f.Node}
}

// RequestCatalog implements [Planner].
func (Failover) RequestCatalog(*state.Resolved) state.CatalogRequest { return state.CatalogRequest{} }

// RequestProbes implements [Planner].
func (f Failover) RequestProbes(renderer *userdata.Renderer) ProbeRequest {
	standbys, _ := f.listStandbys(renderer.Cluster) // addSteps reports the error
	request := ProbeRequest{Mode: plan.ProbeReadyOrOptionalBoot, Droplets: standbys, StopsAtFirstReady: true}
	if f.Unchecked {
		request.Mode = plan.ProbeNone
	}
	return request
}

func (f Failover) addSteps(d *draft) {
	target, err := f.selectTarget(d)
	d.addError(err)
	if target == nil {
		return
	}
	u := newUpdate(d.cluster.NodesByKey[target.Record.Node])
	u.ipAssignment = assignAlways
	d.describeIPAssignment(u)
	d.updates = []*nodeUpdate{u}

	d.planIPUnassignments()
	d.steps.Join()
	steps := d.steps.Fork(u.node.Name)
	steps.Add(plan.AssignIP{
		DropletRef: u.getDropletRef(), Refresh: plan.RefreshUnlessRecent, Polling: plan.PollFixed, PollsSingleIP: true,
	}, u.ipChange)
	steps.Add(plan.FinishNode{DropletRef: u.getDropletRef()})
}

// FindGroup returns the group of the node with that name, or else the group with that name, or nil.
func FindGroup(spec api.Spec, name string) *api.Group {
	var match *api.Group
	for i, g := range spec.Groups {
		if lists.ContainsFold(g.Nodes, name) {
			return &spec.Groups[i]
		}
		if strings.EqualFold(g.Name, name) && len(g.Nodes) > 0 {
			match = &spec.Groups[i]
		}
	}
	return match
}

// listStandbys returns the droplets that the IP may move to. It returns none, and no error, if f.Node has the IP.
func (f Failover) listStandbys(cluster *state.Resolved) ([]*state.Droplet, error) {
	named, err := cluster.FindNode(f.Node)
	g := FindGroup(cluster.Spec, f.Node)
	if g == nil {
		return nil, err
	}
	nodes := cluster.NodesByGroup[g.Name]
	first := nodes[0]
	assigned := cluster.FindAssignedDroplet(first.IP)
	isTargetMissing := named != nil && !named.IsCreated()
	switch {
	case !first.SharesIP():
		return nil, diag.Errorf(diag.NoSharedIP, "group %s has no shared IP to move", g.Name).
			WithHint(`failover is for a group with reserved_ip = "shared"`)
	case !cluster.IsClaimed(first.IP) || isTargetMissing:
		return nil, diag.Errorf(diag.NodeMissing, "%s is not up", f.Node).WithHint("run %s", diag.SuggestUp)
	case cluster.IPs[first.IP].IsOnUnownedDroplet:
		return nil, cluster.NewUnownedAssignmentError(first)
	case named != nil && named.Droplet == assigned && !assigned.IsOff && !cluster.IPs[first.IP].IsLocked:
		return nil, nil
	case named != nil:
		return []*state.Droplet{named.Droplet}, nil
	}
	var standbys []*state.Droplet
	for _, n := range nodes {
		if !n.IsMissing() && !slices.Contains(n.State.Droplets, assigned) {
			standbys = append(standbys, n.Droplet)
		}
	}
	if len(standbys) == 0 {
		return nil, diag.Errorf(diag.NoStandby, "group %s has no standby that is up", g.Name).
			WithHint("run %s", diag.SuggestUp)
	}
	return standbys, nil
}

// selectTarget returns the first standby that is ready. It returns nil, and no error, if the IP need not move.
func (f Failover) selectTarget(d *draft) (*state.Droplet, error) {
	standbys, err := f.listStandbys(d.cluster)
	if err != nil {
		return nil, err
	}
	var errs state.NodeErrors
	for _, droplet := range standbys {
		n := d.cluster.NodesByKey[droplet.Record.Node]
		result, wasProbed := d.Health[droplet.ID]
		switch {
		case !wasProbed:
			return nil, ErrSnapshotMismatch
		case result == nil:
			return droplet, nil
		case n.CheckRunning(droplet) != nil:
			errs.Add(n.Node, diag.Errorf(diag.NodeNotReady, "%w, so nothing would respond at %s", result, n.IP).
				WithHint("run %s", diag.SuggestUp))
		default:
			errs.Add(n.Node, diag.Errorf(diag.NodeNotReady, "it is not ready: %s", result.Error()).
				WithHints(diag.Hints(result)...).
				WithHint("with %s, the IP moves there regardless", diag.SuggestUnchecked))
		}
	}
	return nil, errs.Err()
}
