package planner

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// selectProbePolicy returns the policy for u. A rollout uses the boot probe for a group that has no ready block.
func (d *draft) selectProbePolicy(u *nodeUpdate) plan.ProbePolicy {
	if u.isInRollout && d.probes.Mode != plan.ProbeNone {
		return plan.ProbePolicy{Mode: plan.ProbeReadyOrBoot}
	}
	return d.probes
}

// selectBootPolicy requires the boot probe of a droplet that this run or an unfinished run has created.
func (d *draft) selectBootPolicy(u *nodeUpdate) plan.BootPolicy {
	isNew := u.waitsForCreation() || len(u.deleteAfterReady) > 0 || u.droplet.UnverifiedTag != ""
	if !isNew || d.probes.Mode == plan.ProbeNone {
		return plan.BootIgnored
	}
	return plan.BootOptional
}

// newWaitReady returns nil if the droplet of u has no probe to pass.
func (d *draft) newWaitReady(u *nodeUpdate, bootPolicy plan.BootPolicy, advice plan.FailureAdvice) *plan.WaitReady {
	probes := d.selectProbePolicy(u)
	if bootPolicy == plan.BootIgnored && !probes.Mode.AppliesTo(u.node.GroupSpec, d.renderer) {
		return nil
	}
	return &plan.WaitReady{
		DropletRef: u.getDropletRef(), Probes: probes, Boot: bootPolicy, Advice: advice,
		MayReachOldDroplet: d.mayReachOldDroplet(u),
	}
}

// mayReachOldDroplet reports whether the node's own IP may have just been on another droplet.
// Any other droplet of the node counts, since the run that moved the IP may have been interrupted.
func (d *draft) mayReachOldDroplet(u *nodeUpdate) bool {
	n := u.node
	if !n.IP.IsValid() || n.SharesIP() || n.IsMissing() {
		return false
	}
	assigned := d.cluster.FindAssignedDroplet(n.IP)
	isIPOnOtherDroplet := assigned != nil && assigned != u.droplet
	return len(n.State.Droplets) > 1 || n.State.Droplets[0] != u.droplet || isIPOnOtherDroplet
}

// checkProbes rejects a ready probe, a leave or a drain that could never pass.
func (d *draft) checkProbes() {
	full := d.renderer.Views.Full
	if probed := lists.Filter(d.cluster.Nodes,
		func(n *state.Node) bool { return n.GroupSpec.Ready != nil }); len(probed) > 0 {
		groupByHost := map[string]string{}
		for _, n := range full.Nodes {
			groupByHost[full.Droplets[n.Group][n.Index].PublicIP.String()] = n.Group
			groupByHost[n.IP.String()] = n.Group
		}
		rules := d.listIngressRules(d.renderer.Views)
		d.addError(state.CheckNodes(probed, func(n *state.Node) error {
			return d.checkReadyProbe(n, groupByHost,
				rules)
		}))
	}
	for _, g := range state.ListGroups(d.cluster.Nodes) {
		n := *d.cluster.NodesByGroup[g.Name][0]
		n.Node = full.Nodes[n.Position]
		for _, hook := range []userdata.Hook{g.Leave, g.Drain} {
			if hook != nil {
				_, err := d.renderer.EvaluateHook(hook, &n, d.newPlaceholderDroplet(&n), full)
				d.addError(err)
			}
		}
	}
}

// checkReadyProbe evaluates the probe of n, and checks that rules allow it if it dials a host in groupByHost.
func (d *draft) checkReadyProbe(n *state.Node, groupByHost map[string]string, rules []api.Opening) error {
	ready, err := d.renderer.EvaluateReady(n, d.newPlaceholderDroplet(n), d.renderer.Views.ForGroup(n.Group))
	if d.probes.Mode == plan.ProbeNone && errors.Is(err, api.ErrNoKey) {
		return nil
	}
	group, dialsNode := groupByHost[ready.Host]
	if !dialsNode {
		return err
	}
	rules = lists.Filter(rules, func(rule api.Opening) bool {
		return rule.Group == group && rule.Covers(api.TCP,
			ready.Port)
	})
	if len(rules) == 0 {
		return diag.Errorf(diag.ProbeBlocked, "the firewall of group %s would block the ready probe on port %d",
			group, ready.Port).WithHint("add allow { ports = [%d] }, or probe with ssh", ready.Port)
	}
	allowsEverySource := func(rule api.Opening) bool { return len(rule.From) > 0 && rule.From[0].Bits() == 0 }
	if n.Index == 0 && !slices.ContainsFunc(rules, allowsEverySource) {
		d.addNote(diag.ProbeBlocked, "the firewall of group %s will block the ready probe on port %d, "+
			"unless this machine is among the addresses that it allows", group, ready.Port)
	}
	return nil
}

// newPlaceholderDroplet returns a droplet with the addresses that the views have for n.
func (d *draft) newPlaceholderDroplet(n *state.Node) *state.Droplet {
	droplet := d.renderer.Views.Full.Droplets[n.Group][n.Index]
	return &state.Droplet{
		ID: droplet.ID, Name: droplet.Name, PublicIP: droplet.PublicIP, PrivateIP: droplet.PrivateIP,
		Record: store.Record{Arrival: string(n.Arrival())},
	}
}

// checkProbeCanRun returns an error if the ready probe of n lacks the key or a variable.
func (d *draft) checkProbeCanRun(n *state.Node) error {
	if n.GroupSpec.Ready == nil {
		return nil
	}
	if _, err := d.renderer.EvaluateReady(n, n.Droplet, d.renderer.Views.ForGroup(n.Group)); err != nil {
		return diag.Wrap(err).WithHint("%s skips the probe", diag.SuggestUnchecked)
	}
	return nil
}

// checkBootProbes rejects each of groups that has no ready block, unless the boot probe is available.
func (d *draft) checkBootProbes(groups []*api.Group, alternative diag.Message) {
	for _, g := range groups {
		if g.Ready != nil {
			continue
		}
		if reason := cmp.Or(d.renderer.ExplainNoSSH(g), d.explainNoBootProbe(g)); reason != "" {
			d.addError(state.NewGroupError(diag.BootUnverified, g,
				"it has no ready block, and its boot cannot be checked over SSH: %s", reason).
				WithHint("give it a ready block; or %s", alternative))
		}
	}
}

// explainNoBootProbe returns "" if the boot probe has run on any running droplet of g, or there is none.
func (d *draft) explainNoBootProbe(g *api.Group) string {
	reason := ""
	for _, droplet := range state.ListReachableDroplets(d.cluster.NodesByGroup[g.Name]...) {
		switch result := d.Health[droplet.ID]; {
		case d.cluster.GetNode(droplet.Record.Node).CheckRunning(droplet) != nil:
		case result == nil, diag.HasCode(result, diag.BootFailed, diag.BootInProgress):
			return ""
		case diag.HasCode(result, diag.NoCloudInit, diag.SSHNotInstalled):
			reason = result.Error()
		default:
			reason = fmt.Sprintf("no node accepts a login (%s: %v)", droplet.Name, result)
		}
	}
	return reason
}
