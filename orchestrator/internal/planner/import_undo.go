package planner

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// UndoImport gives back the imported droplets of nodes, with the IPs and the volumes that they came with.
type UndoImport struct {
	Nodes     []string
	Unchecked bool
}

// An undoScope is what an [UndoImport] gives back.
type undoScope struct {
	keys     []store.NodeKey
	droplets []*state.Droplet
	volumes  []*state.Volume
	ips      []netip.Addr
}

// Traits implements [Planner].
func (UndoImport) Traits() Traits { return Traits{Name: "import--undo"} }

// RequestCatalog implements [Planner].
func (UndoImport) RequestCatalog(*state.Resolved) state.CatalogRequest { return state.CatalogRequest{} }

// RequestProbes implements [Planner]. It reads the clients of each remaining node that has the cluster's firewall.
func (undo UndoImport) RequestProbes(renderer *userdata.Renderer) ProbeRequest {
	cluster := renderer.Cluster
	request := ProbeRequest{ListenerNodes: map[*state.Droplet]*state.Node{}}
	for _, n := range lists.Filter(cluster.Nodes, (*state.Node).IsCreated) {
		_, hasFirewall := cluster.Firewalls[n.Droplet.Group]
		if hasFirewall && !undo.Unchecked && !lists.ContainsFold(undo.Nodes, n.Name) {
			request.ListenerNodes[n.Droplet] = n
		}
	}
	return request
}

// addSteps reverses the steps of [Import].
func (undo UndoImport) addSteps(d *draft) {
	cluster := d.cluster
	steps := d.steps
	if len(undo.Nodes) == 0 {
		d.addError(diag.Errorf(diag.InvalidUsage, "there is no node whose import to undo"))
	}
	var scope undoScope
	for _, name := range lists.UniqueBy(undo.Nodes, store.NewNodeKey) {
		d.addError(d.addToUndo(&scope, name))
	}
	if len(d.errs) > 0 || len(scope.keys) == 0 {
		return
	}
	unassignments := d.selectReturnedIPs(&scope)
	d.checkClientsOfRemainingNodes(scope.droplets)
	groupTags, otherTags := d.diffUndoTags(scope.droplets)
	steps.Add(plan.UpdateDropletTags{Label: "groups", Changes: groupTags})
	addParallelSteps(steps, unassignments)
	steps.Add(plan.UpdateDropletTags{Label: "all", Changes: otherTags})
	planTagDeletion(steps, "records", nil, cluster.ListRecordTags(func(record store.Record) bool {
		return slices.ContainsFunc(scope.droplets, func(droplet *state.Droplet) bool {
			return droplet.Record == record
		})
	}))
	steps.AddParallel(plan.UpdateVolumeTags{Label: "all", Changes: d.diffUndoVolumeTags(scope)})
	steps.AddParallel(plan.SaveRecords{Label: "allocations", Update: d.newUndoAllocations(scope)})
	steps.Join()

	labelTags := lists.Map(scope.droplets, func(droplet *state.Droplet) string {
		return cluster.Name.ImportTag(droplet.Import)
	})
	d.planUndoFirewalls(scope)
	if d.leavesNothing(scope) {
		change := newChange(api.OpTidy, api.ReasonObsolete, "", 0, "remove flotilla's records of the cluster")
		isLabel := func(tag string) bool { return lists.ContainsFold(labelTags, tag) }
		planTagDeletion(steps, "all", change, slices.DeleteFunc(slices.Clone(cluster.Tags), isLabel))
		steps.Add(plan.DeleteProjects{ProjectID: cluster.ProjectID}, change)
		planTagDeletion(steps, "import_labels", nil, labelTags)
		return
	}
	planTagDeletion(steps, "import_labels", nil, labelTags)
	d.followUp = garbageCollection{}
}

// addToUndo adds the imported droplet and volumes of the node with that name to scope, and shows them.
func (d *draft) addToUndo(scope *undoScope, name string) error {
	cluster := d.cluster
	key := store.NewNodeKey(name)
	owned := cmp.Or(cluster.NodeStates[key], &state.NodeState{}).AllDroplets()
	unfinished := lists.Filter(cluster.UnmanagedDroplets, (*state.Droplet).IsPartiallyImported)
	droplets := lists.Filter(slices.Concat(owned, unfinished), func(droplet *state.Droplet) bool {
		return droplet.Import.Node == key
	})
	volumes := lists.Filter(cluster.Volumes[key], func(v *state.Volume) bool {
		isWithDroplet := len(droplets) > 0 || d.isOnUnownedDroplet(v) // a down may have deleted the import label
		return v.IsImported() && isWithDroplet
	})
	switch {
	case len(owned) > 1 && len(droplets) > 0:
		return diag.Errorf(diag.ReplaceUnfinished, "%s has an unfinished replace", name).
			WithHint("run %s first", diag.SuggestAbort)
	case len(owned) > 0 && !owned[0].IsImported():
		return newImportError("the droplet of %s was created by flotilla, so there is no import to undo", name)
	case len(droplets)+len(volumes) == 0:
		_, err := cluster.FindNode(name)
		d.addResultNote(diag.NodeUnchanged, "%s has no imported droplet", name)
		return err
	}
	for _, droplet := range droplets {
		cost := 0.0
		if !droplet.IsPartiallyImported() {
			cost = -droplet.MonthlyCost
		}
		d.steps.Show(newChange(api.OpUndoImport, api.ReasonRequested, name, cost,
			"%s, named %s, keeps running outside the cluster", dropletID(droplet.ID), droplet.Name))
	}
	for _, v := range volumes {
		d.steps.Show(newChange(api.OpUndoImport, api.ReasonRequested, name, -state.ComputeVolumeCost(v.Size),
			"volume %s", v.Name))
	}
	scope.keys = append(scope.keys, key)
	scope.droplets = append(scope.droplets, droplets...)
	scope.volumes = append(scope.volumes, volumes...)
	return nil
}

// selectReturnedIPs sets scope.ips, and returns the steps that take the cluster's own IPs off the droplets.
func (d *draft) selectReturnedIPs(scope *undoScope) (unassignments []pendingStep) {
	cluster := d.cluster
	isShared := func(address netip.Addr) bool {
		return slices.ContainsFunc(cluster.AllNodes(), func(n *state.Node) bool {
			return n.State.Claim.IP == address && !n.IsMissing() && !slices.Contains(scope.keys, n.Key())
		})
	}
	for _, droplet := range scope.droplets {
		if address := droplet.Import.IP; address.IsValid() && !isShared(address) {
			scope.ips = append(scope.ips, address)
			d.steps.Show(newChange(api.OpUndoImport, api.ReasonRequested, "", 0, "IP %s", address))
		}
	}
	for _, droplet := range scope.droplets {
		switch address := cluster.IPByDroplet[droplet.ID]; {
		case !cluster.IsClaimed(address) || slices.Contains(scope.ips, address):
		case isShared(address):
			d.addError(newImportError("droplet %s has %s, which other nodes share", droplet.Name, address).
				WithHint("undo the import of those too, or first move the IP to one of them with a failover"))
		default:
			unassignments = append(unassignments, pendingStep{
				plan.UnassignIP{IP: address, DropletID: droplet.ID, Label: "for_undo"},
				newChange(api.OpUnassign, api.ReasonRequested, droplet.Name, state.UnassignedIPCost,
					"%s did not come with it, and stays in the cluster", address),
			})
		}
	}
	return unassignments
}

// diffUndoTags removes every tag that the cluster has added, except for the record and the import label.
func (d *draft) diffUndoTags(droplets []*state.Droplet) (groupTags, otherTags []store.TagChange) {
	name := d.cluster.Name
	for _, droplet := range droplets {
		for _, tag := range droplet.Tags {
			removal := store.TagChange{DropletID: droplet.ID, Tag: tag, IsRemoval: true}
			_, isOwned := name.ParseTagVersion(tag)
			switch _, isGroupTag := name.ParseGroupTag(tag); {
			case isGroupTag:
				groupTags = append(groupTags, removal)
			case name.HasKind(tag, store.KindRecord, store.KindImported):
			case isOwned || lists.ContainsFold(droplet.Tags, name.UserTagLabel(tag)):
				otherTags = append(otherTags, removal)
			}
		}
	}
	return groupTags, otherTags
}

// diffUndoVolumeTags includes each volume that an interrupted run has left with tags and no label.
func (d *draft) diffUndoVolumeTags(scope undoScope) []store.TagChange {
	listed := d.cluster.Listings.Volumes
	ids := lists.Map(scope.volumes, func(v *state.Volume) string { return v.ID })
	for _, droplet := range scope.droplets {
		for _, id := range droplet.VolumeIDs {
			if _, isOwned := d.cluster.Name.ParseVolume(listed[id]); !isOwned {
				ids = append(ids, id)
			}
		}
	}
	var changes []store.TagChange
	for _, id := range ids {
		for _, tag := range listed[id].Tags {
			if _, isOwned := d.cluster.Name.ParseTagVersion(tag); isOwned {
				changes = append(changes, store.TagChange{VolumeID: id, Tag: tag, IsRemoval: true})
			}
		}
	}
	return changes
}

// newUndoAllocations removes the claims on scope.ips. A node keeps the history that it had before the import.
func (d *draft) newUndoAllocations(scope undoScope) store.Update {
	update := store.Update{Metadata: d.cluster.Metadata, WritesSegments: true}
	if d.leavesNothing(scope) {
		update.Table = store.AllocationTable{}
		update.PrecedesProjectDeletion = true
		return update
	}
	update.Removed = store.AllocationTable{}
	update.Histories = map[store.NodeKey]store.History{}
	for key, s := range d.cluster.NodeStates {
		history := s.History
		if slices.Contains(scope.keys, key) && s.LastRecord.Generation > 1 {
			history = store.HistoryHadDroplet
			update.Histories[key] = history
		}
		if slices.Contains(scope.ips, s.Claim.IP) {
			update.Removed[key] = store.Allocation{Claim: s.Claim, History: history}
		}
	}
	return update
}

// planUndoFirewalls deletes the firewall of each group that has no droplet left, and revokes scope.ips from the others.
func (d *draft) planUndoFirewalls(scope undoScope) {
	cluster := d.cluster
	isInUse := map[string]bool{}
	for _, droplet := range cluster.Droplets {
		isInUse[droplet.Group] = isInUse[droplet.Group] || !slices.Contains(scope.droplets, droplet)
	}
	sources := lists.Map(scope.ips, netip.Addr.String)
	for _, group := range lists.SortedKeys(cluster.Firewalls) {
		firewall := cluster.Firewalls[group]
		if !isInUse[group] && len(cluster.ListUnownedTargets(firewall)) == 0 {
			d.steps.AddParallel(plan.DeleteFirewall{ID: firewall.ID, Name: firewall.Name},
				newChange(api.OpFirewall, api.ReasonRequested, "", 0, "delete the firewall of group %s", group))
			continue
		}
		d.steps.AddParallel(plan.RevokeFirewallSources{Group: group, Label: "undo", Sources: sources})
		if isInUse[group] {
			d.addResultNote(diag.PortsChanged,
				"the firewalls of the remaining nodes treat a droplet that is given back like any outside the cluster")
		}
	}
	d.steps.Join()
}

// leavesNothing reports whether scope has all of the cluster's droplets, volumes and IPs, and it has no snapshot.
func (d *draft) leavesNothing(scope undoScope) bool {
	cluster := d.cluster
	unfinished := lists.Filter(cluster.UnmanagedDroplets, (*state.Droplet).IsPartiallyImported)
	isKeptIP := func(address netip.Addr) bool { return !slices.Contains(scope.ips, address) }
	return len(cluster.Droplets)+len(unfinished) == len(scope.droplets) &&
		len(cluster.AllVolumes()) == len(scope.volumes) && !slices.ContainsFunc(cluster.ListOwnedIPs(), isKeptIP) &&
		len(cluster.ListTags(store.KindSnapshot)) == 0
}
