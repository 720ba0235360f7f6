package planner

import (
	"slices"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// noteReleasedIPs names the nodes whose user_data contains an IP that has been released outside flotilla.
func (d *draft) noteReleasedIPs() {
	cluster := d.cluster
	var released []string
	for _, n := range cluster.ListNodesWithIPRequest() {
		if n.ReleasedIP.IsValid() {
			released = append(released, n.ReleasedIP.String()+" of "+n.Name)
		}
	}
	if len(released) == 0 {
		return
	}
	previous := cluster.ResolveWithReleasedIPs()
	previousRenderings := d.renderer.WithCluster(previous).RenderAll(previous.Nodes, (*state.Node).Arrival)
	renderings := d.renderer.RenderAll(cluster.Nodes, (*state.Node).Arrival)
	affected := lists.Filter(cluster.Nodes, func(n *state.Node) bool {
		rendering := renderings[n.Position]
		isChanged := rendering.RenderErr != nil || rendering.Sum != previousRenderings[n.Position].Sum
		isAffected := n.ReleasedIP.IsValid() || isChanged
		return !n.IsMissing() && isAffected
	})
	message := diag.Sprintf("%s was released outside flotilla, and may belong to another customer now",
		lists.JoinTruncated(released))
	if len(affected) > 0 {
		message = diag.Sprintf("%s; %s booted with it: run %s for a new IP, then %s",
			message, lists.JoinTruncated(state.ListNames(affected)), diag.SuggestUp, diag.SuggestReplaceStale)
	}
	d.addResultNote(diag.IPReleased, "%s", message)
}

// noteUnreconciled names the differences that an up does not fix by itself.
func (d *draft) noteUnreconciled() {
	cluster := d.cluster
	if cluster.HasWrongKey() {
		d.addNote(diag.KeyMismatch, "the key does not match the cluster's key, so it is unknown which nodes are stale")
	}
	if len(cluster.RemovedStates) > 0 {
		d.addNote(diag.PruneRequired,
			"removed from the cluster file, and unchanged: %s; %s deletes them with their IPs",
			lists.JoinTruncated(lists.Map(cluster.RemovedStates, cluster.GetNodeName)), diag.SuggestPrune)
	}
	if nodes := lists.Filter(cluster.Nodes, (*state.Node).HasObsoleteIP); len(nodes) > 0 {
		addresses := lists.Map(nodes, func(n *state.Node) string { return n.State.Claim.IP.String() })
		d.addNote(diag.PruneRequired, "IPs that the cluster file no longer requests: %s; %s releases them",
			lists.JoinTruncated(addresses), diag.SuggestPrune)
	}
	if slices.ContainsFunc(cluster.Nodes, func(n *state.Node) bool { return !n.IsMissing() && n.Droplet.IsResizing }) {
		d.addNote(diag.ResizeUnfinished, "a resize is unfinished; %s finishes it", diag.SuggestResizeStale)
	}
	if cluster.Restore != nil {
		d.noteUnfinishedRestore()
		return
	}
	if nodes := lists.Filter(cluster.RemovedNodes, (*state.Node).IsPartiallyReplaced); len(nodes) > 0 {
		d.addNote(diag.ReplaceUnfinished, "a replace of %s is unfinished; %s aborts it",
			lists.JoinTruncated(state.ListNames(nodes)), diag.SuggestAbort)
	}
	if nodes := lists.Filter(cluster.Nodes, (*state.Node).IsPartiallyReplaced); len(nodes) > 0 {
		d.addNote(diag.ReplaceUnfinished, "a replace is unfinished; %s finishes it, and %s aborts it",
			diag.SuggestReplace(state.ListNames(nodes)...), diag.SuggestAbort)
	}
}

// noteUnownedResources names the billed resources that appear to belong to the cluster and do not.
func (d *draft) noteUnownedResources() {
	cluster := d.cluster
	for _, droplet := range cluster.UnmanagedDroplets {
		if droplet.IsPartiallyImported() {
			d.addResultNote(diag.ImportUnfinished, "droplet %s (%d) does not belong to the cluster, since its import "+
				"or the undo of that is unfinished", droplet.Name, droplet.ID)
			continue
		}
		hasRecord := droplet.Record.Generation > 0
		description := "has the cluster's tag but no record"
		if hasRecord {
			description = "is a clone of one of the cluster's droplets"
		}
		// A bastion may have only the cluster's tag, so that the firewalls allow it.
		hasNodeName := cluster.NodesByKey[store.NewNodeKey(droplet.Name)] != nil
		if hasRecord || droplet.Group != "" || hasNodeName || d.isTeardown() {
			d.addResultNote(diag.UnmanagedDroplet, "droplet %s (%d) %s: it is left unchanged, and costs $%.2f a month",
				droplet.Name, droplet.ID, description, droplet.MonthlyCost)
		}
	}
	for _, address := range cluster.ListUnownedProjectIPs() {
		d.addResultNote(diag.ResourceKept, "%s is unassigned in project %s, but the cluster did not reserve it: "+
			"it is left unchanged, and costs $%.0f a month",
			address, cluster.Name.ProjectName(), state.UnassignedIPCost)
	}
}

// noteUninheritedFirewalls names each firewall that refers to droplet, and would not to its replacement.
func (d *draft) noteUninheritedFirewalls(droplet *state.Droplet) {
	for _, firewall := range d.cluster.Listings.ListUninheritedFirewalls(droplet) {
		d.addResultNote(diag.FirewallNotInherited, "firewall %s refers to droplet %s by its ID, "+
			"so a replacement droplet does not inherit it; use a tag there", firewall.Name, droplet.Name)
	}
}
