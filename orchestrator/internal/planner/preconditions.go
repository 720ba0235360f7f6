package planner

import (
	"errors"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// Check returns the errors in the nodes' user_data, probes and firewall rules. If the listings
// are sufficient for [Up], it also checks the slugs, the SSH keys, the VPCs and the projects.
func Check(renderer *userdata.Renderer, observation Observation) (warnings []error, err error) {
	d := newDraft(Up{}.Traits(), renderer, observation)
	d.checkUserData(d.cluster.Nodes, (*state.Node).Arrival, func(*state.Node) bool { return true })
	d.buildFirewallRequests(nil)
	d.checkProbes()
	if HasRequiredListings(Up{}, d.cluster) {
		d.checkProjects()
		d.resolveTemplates(listNodesToCreate(d.cluster))
	}
	return d.listWarnings(), errors.Join(d.errs...)
}

// checkUserData rejects user_data that cannot be rendered, or that fails a check and isSent.
// For other nodes a failed check is a warning, so that a new check never blocks a running cluster.
func (d *draft) checkUserData(
	nodes []*state.Node, getArrival func(*state.Node) api.Arrival, isSent func(*state.Node) bool,
) {
	var errs state.NodeErrors
	for i, rendering := range d.renderer.RenderAll(nodes, getArrival) {
		n := nodes[i]
		d.warnings.Add(n.Node, errors.Join(rendering.Warnings...))
		if isSent(n) {
			errs.Add(n.Node, rendering.Err())
		} else {
			d.warnings.Add(n.Node, errors.Join(rendering.CheckErrs...))
			errs.Add(n.Node, rendering.RenderErr)
		}
	}
	d.addError(errs.Err())
}

// checkProtection rejects a goal that removes resources. If deletesResources,
// the spec's protection applies even before it is recorded.
func (d *draft) checkProtection(deletesResources bool) {
	isProtectedBySpec := d.cluster.Spec.Protect && deletesResources
	if d.cluster.IsProtected() || isProtectedBySpec {
		d.addError(diag.Errorf(diag.ClusterProtected, "cluster %s is protected, so none of its resources is removed",
			d.cluster.Name).WithHint("to allow that, remove protect from the cluster block and run %s", diag.SuggestUp))
	}
}

// checkUnmanagedDroplets rejects a run beside an unmanaged droplet that may be a node, which could then run twice.
func (d *draft) checkUnmanagedDroplets() {
	name := d.cluster.Name
	disownHint := diag.Sprintf("to continue without it, delete it, rename it, or remove its tag %s", name.ClusterTag())
	for _, droplet := range lists.SortedValues(d.cluster.Droplets) {
		if droplet.IsImported() && droplet.Group == "" { // only an import adds that tag in a safe order
			d.addError(d.newUnfinishedImportError(droplet))
		}
	}
	for _, droplet := range d.cluster.UnmanagedDroplets {
		n := d.cluster.NodesByKey[store.NewNodeKey(droplet.Name)]
		switch {
		case droplet.IsPartiallyImported():
			d.addError(d.newUnfinishedImportError(droplet))
		case n == nil || !lists.ContainsFold(droplet.Tags, name.ClusterTag()):
		case droplet.Record.Generation == 0:
			err := newNodeError(diag.UnmanagedDroplet, n,
				"droplet %s (%d) has the cluster's tag and a node's name, but no record", droplet.Name, droplet.ID)
			if record := n.State.LastRecord; n.IsMissing() && record.Generation > 0 {
				err = err.WithHint("if it is that node's droplet, restore its tag %s", name.RecordTag(record))
			}
			d.addError(err.WithHints(disownHint))
		case n.IsMissing():
			d.addError(newNodeError(diag.UnmanagedDroplet, n,
				"droplet %s (%d) is a clone, and the node's own droplet is gone",
				droplet.Name, droplet.ID).WithHints(disownHint))
		}
	}
}

// checkInitialMembers rejects a new initial member whose user_data or files would differ from the running ones'.
func (d *draft) checkInitialMembers() {
	hasOtherUserData := func(n *state.Node) bool {
		if !n.HasInitialDroplet() {
			return false
		}
		return d.renderer.ComputeDrift(n, n.Droplet).HasSetting(store.SettingUserData) ||
			d.renderer.NeedsFileUpdate(n, n.Droplet)
	}
	pending := lists.Filter(d.cluster.Nodes, func(n *state.Node) bool { return n.NextArrival == api.Founding })
	for _, g := range state.ListGroups(pending) {
		differing := lists.Filter(d.cluster.NodesByGroup[g.Name], hasOtherUserData)
		if len(differing) == 0 {
			continue
		}
		err := state.NewGroupError(diag.InitialMembersDiffer, g, "its initial members would differ: the user_data "+
			"or a file has changed since %s booted, and other initial members are still to be created",
			lists.JoinTruncated(state.ListNames(differing))).
			WithHint("finish the bootstrap with the original file and variables, and change them afterwards")
		if len(d.cluster.Volumes) == 0 {
			err = err.WithHint("or recreate the cluster with %s and %s", diag.SuggestDownKeepIPs, diag.SuggestUp)
		}
		d.addError(err)
	}
}

// checkClusterExists returns an error that names the account's clusters, if the requested cluster is not among them.
func (d *draft) checkClusterExists() error {
	names := lists.Map(state.DiscoverAll(d.cluster.Listings), func(c *state.Current) string { return string(c.Name) })
	switch name := string(d.cluster.Name); {
	case slices.Contains(names, name):
		return nil
	case len(names) == 0:
		return diag.Errorf(diag.ClusterNotFound, "there is no cluster %s in this account, nor any other", name)
	default:
		return diag.Errorf(diag.ClusterNotFound, "there is no cluster %s in this account, which has %s",
			name, strings.Join(names, ", "))
	}
}
