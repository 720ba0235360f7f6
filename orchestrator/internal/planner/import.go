package planner

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// Import makes existing droplets nodes, with their reserved IPs and their volumes. It only adds tags and firewalls.
type Import struct {
	Droplets  []api.DropletImport
	Volumes   []api.VolumeImport
	Unchecked bool
}

// Traits implements [Planner].
func (Import) Traits() Traits { return Traits{Name: "import"} }

// RequestCatalog implements [Planner].
func (i Import) RequestCatalog(cluster *state.Resolved) state.CatalogRequest {
	targets, _ := i.resolveTargets(cluster) // addSteps reports the error
	request := requestTemplateCatalog(state.ListGroups(listTargetNodes(targets)))
	request.VPCs = len(targets) > 0
	return request
}

// RequestProbes implements [Planner]. Firewalls add up, so one can close ports only on a droplet that has none.
func (i Import) RequestProbes(renderer *userdata.Renderer) ProbeRequest {
	request := ProbeRequest{ListenerNodes: map[*state.Droplet]*state.Node{}}
	targets, _ := i.resolveTargets(renderer.Cluster) // addSteps reports the error
	for _, target := range targets {
		if target.getsFirstFirewall(renderer.Cluster) {
			request.ListenerNodes[target.droplet] = target.node
		}
	}
	return request
}

func (i Import) addSteps(d *draft) {
	observed := d.cluster
	targets, err := i.resolveTargets(observed)
	d.addError(err)
	d.addError(observed.CheckKey())
	if observed.TeardownStarted {
		d.addError(diag.Errorf(diag.TeardownUnfinished, "a down of cluster %s is unfinished", observed.Name).
			WithHint("finish it first, or run %s", diag.SuggestUp))
	}
	if len(d.errs) > 0 {
		return
	}
	d.metadata = d.computeAllocationMetadata()
	templates := d.resolveTemplates(listTargetNodes(targets))
	if len(d.errs) == 0 {
		for _, target := range targets {
			d.addError(target.checkVPC(observed, templates[getPlacement(target.node)].request.VPCID))
		}
	}

	// The checks and the records are computed for the cluster as it will be.
	d.setCluster(previewImport(observed, targets))
	d.checkImportedNodes(targets)
	firewalls := i.diffFirewalls(d, targets)
	allocations := d.newImportAllocations(targets)
	records := lists.Map(targets, d.newRecordImport)
	d.noteImportLeftovers(targets)
	d.setCluster(observed)

	labels, volumeLabels, memberships := d.diffImportTags(targets)
	steps := d.steps
	for _, target := range targets {
		steps.Show(d.describeImport(target))
	}
	steps.AddParallel(plan.SaveRecords{Label: "metadata", Update: d.newShardUpdate()})
	d.writesProject = true
	if !observed.Exists() && d.metadata.ID != "" {
		d.checkIDIsUnused()
	}
	d.planRequiredTags(firewalls.referencedTags)

	// From the first label until the last group tag, up is rejected, since it would create the remaining nodes.
	// A resource shows the cluster's ID before the cluster owns it, since the project may not be listed yet.
	isMetadata := func(change store.TagChange) bool { return observed.Name.HasKind(change.Tag, store.MetadataKinds...) }
	steps.Add(plan.UpdateDropletTags{Label: "import_labels", Changes: labels})
	steps.AddParallel(plan.UpdateDropletTags{Label: "metadata", Changes: lists.Filter(memberships, isMetadata)})
	steps.AddParallel(plan.SaveRecords{Label: "allocations", Update: allocations})
	volumeSteps := steps.Fork("")
	volumeSteps.Add(plan.UpdateVolumeTags{Label: "metadata", Changes: lists.Filter(volumeLabels, isMetadata)})
	volumeSteps.Add(plan.UpdateVolumeTags{Label: "labels", Changes: slices.DeleteFunc(volumeLabels, isMetadata)})
	memberships = slices.DeleteFunc(memberships, isMetadata)
	steps.Join()
	addParallelSteps(steps, firewalls.puts)
	for index, target := range targets {
		if !target.isOwned() {
			steps.AddParallel(records[index], target.change)
		}
	}
	// A firewall applies by the group's tag, so every droplet must first have the cluster's tag, which it allows.
	isClusterTag := func(change store.TagChange) bool {
		return strings.EqualFold(change.Tag, observed.Name.ClusterTag())
	}
	steps.Add(plan.UpdateDropletTags{Label: "cluster", Changes: lists.Filter(memberships, isClusterTag)})
	steps.Add(plan.UpdateDropletTags{Label: "all", Changes: slices.DeleteFunc(memberships, isClusterTag)})
	if !d.builder.HasChanges() {
		steps.Show(d.describeMissingHighWaterMark())
	}
	d.followUp = garbageCollection{}
}

// previewImport returns cluster as it is once targets have their labels and their records.
func previewImport(cluster *state.Resolved, targets []*importTarget) *state.Resolved {
	name := cluster.Name
	listings := cluster.Listings
	listings.Droplets = maps.Clone(listings.Droplets)
	listings.Volumes = maps.Clone(listings.Volumes)
	overrides := state.Overrides{IPs: map[store.NodeKey]netip.Addr{}}
	for _, target := range targets {
		listed := listings.Droplets[target.droplet.ID]
		listed.Tags = slices.Concat(listed.Tags, []string{name.ClusterTag(), name.ImportTag(target.label)})
		if !target.isOwned() {
			listed.Tags = append(listed.Tags, name.RecordTag(store.Record{
				Node: target.node.Key(), Generation: target.node.State.LastRecord.Generation + 1,
				Arrival: string(userdata.ImportArrival), Claim: target.node.State.Claim, Salt: "0", Digests: "0",
			}))
		}
		listings.Droplets[listed.ID] = listed
		for _, v := range target.volumes {
			v.Tags = slices.Concat(v.Tags, []string{name.VolumeLabelTag(v.label, v.Name)})
			listings.Volumes[v.ID] = v.Volume
		}
		if address := cluster.IPByDroplet[listed.ID]; address.IsValid() && address != target.node.IP {
			overrides.IPs[target.node.Key()] = address
		}
	}
	return state.Resolve(cluster.Spec, state.Discover(name, listings, overrides))
}

// checkImportedNodes rejects what would make a later run reject the cluster.
func (d *draft) checkImportedNodes(targets []*importTarget) {
	var sharers []string
	for _, target := range targets {
		n := d.cluster.NodesByKey[target.node.Key()]
		sharers = append(sharers, d.cluster.ListNodesSharingIP(n)[0].Name)
		_, _, err := d.renderer.DescribeImport(n)
		d.addError(state.CheckNodes([]*state.Node{n}, func(*state.Node) error { return err }))
		for _, block := range n.GroupSpec.Volumes {
			if v := n.FindVolume(block); v != nil {
				d.addError(d.checkVolume(n, block, v))
			}
		}
	}
	for _, conflict := range d.cluster.IPConflicts {
		if slices.Contains(sharers, api.NewDiagnostics(api.SeverityError, conflict)[0].Node) {
			d.addError(conflict)
		}
	}
}

// newImportAllocations stores the claims and the histories of the groups of targets, and of no other group.
func (d *draft) newImportAllocations(targets []*importTarget) store.Update {
	groups := lists.Map(targets, func(target *importTarget) string { return target.node.Group })
	isOutside := func(key store.NodeKey) bool { return !slices.Contains(groups, d.cluster.NodesByKey[key].Group) }
	update := d.newDesiredAllocations()
	maps.DeleteFunc(update.Histories, func(key store.NodeKey, _ store.History) bool { return isOutside(key) })
	maps.DeleteFunc(update.Claims, func(key store.NodeKey, claim store.Claim) bool {
		return isOutside(key) || d.cluster.IPs[claim.IP].IsOnUnownedDroplet
	})
	return update
}

func (d *draft) newRecordImport(target *importTarget) plan.RecordImport {
	n := d.cluster.NodesByKey[target.node.Key()]
	return plan.RecordImport{
		DropletRef: plan.DropletRef{NodeRef: newNodeRef(n), ID: target.droplet.ID},
		Generation: n.State.LastRecord.Generation, Claim: n.DesiredClaim(),
	}
}

// diffImportTags returns the import labels, the volumes' tags, and the tags that all droplets of a group have.
func (d *draft) diffImportTags(targets []*importTarget) (labels, volumeLabels, memberships []store.TagChange) {
	name := d.cluster.Name
	for _, target := range targets {
		droplet := *target.droplet
		if !droplet.IsImported() {
			labels = append(labels, store.TagChange{DropletID: droplet.ID, Tag: name.ImportTag(target.label)})
		}
		droplet.Import = target.label
		changes := d.diffTags(&droplet, d.listDesiredTags(target.node.GroupSpec))
		memberships = append(memberships, changes...)
		for _, v := range target.volumes {
			for _, tag := range append(d.listVolumeTags(), name.VolumeLabelTag(v.label, v.Name)) {
				if v.label.IsImported() && !lists.ContainsFold(v.Tags, tag) {
					volumeLabels = append(volumeLabels, store.TagChange{VolumeID: v.ID, Tag: tag})
				}
			}
		}
		target.isComplete = target.isOwned() && len(changes) == 0
	}
	return labels, volumeLabels, memberships
}

// describeImport sets and returns target.change, which is nil if the droplet has been imported.
func (d *draft) describeImport(target *importTarget) *api.Change {
	droplet := target.droplet
	node := target.node.Name
	switch {
	case target.isComplete:
		return nil
	case target.isOwned():
		return newChange(api.OpImport, api.ReasonResumed, node, 0, "finishing an interrupted import")
	}
	target.change = newChange(api.OpImport, api.ReasonRequested, node, droplet.MonthlyCost, "%s, named %s",
		dropletID(droplet.ID), droplet.Name)
	if address := d.cluster.IPByDroplet[droplet.ID]; address.IsValid() {
		appendReason(target.change, "; its IP %s", address)
	}
	for _, v := range target.volumes {
		appendReason(target.change, "; its volume %s as %s", v.Name, v.label.Block)
		if _, isOwned := d.cluster.Name.ParseVolume(v.Volume); !isOwned {
			target.change.MonthlyCost += state.ComputeVolumeCost(int(v.SizeGigaBytes))
		}
	}
	d.addResultNote(diag.ResourcesImported, "a down or a prune now deletes the imported droplets, and their IPs and "+
		"volumes like any others; if Terraform manages them, remove them from its state with `terraform state rm`")
	return target.change
}

// noteImportLeftovers names what an import leaves to other goals, since it changes no droplet.
func (d *draft) noteImportLeftovers(targets []*importTarget) {
	var incomplete []string
	for _, target := range targets {
		n := d.cluster.NodesByKey[target.node.Key()]
		d.noteUninheritedFirewalls(target.droplet)
		if needsResize(n) {
			d.addResultNote(diag.NodeUnchanged, "%s keeps its size %s until it is resized or replaced by name, "+
				"although group %s has %s", n.Name, n.Droplet.Size, n.Group, n.GroupSpec.Size)
		}
		if n.LacksIP() || len(target.volumes) < len(n.GroupSpec.Volumes) || n.GroupSpec.HasFiles() {
			incomplete = append(incomplete, n.Name)
		}
	}
	if len(incomplete) > 0 {
		d.addResultNote(diag.NodeIncomplete, "%s gives %s the files, the IP and the volumes that it still lacks",
			diag.SuggestUp, lists.JoinTruncated(incomplete))
	}
}

func (d *draft) newUnfinishedImportError(droplet *state.Droplet) error {
	node := "NODE"
	if n := d.cluster.NodesByKey[droplet.Import.Node]; n != nil {
		node = n.Name
	}
	return diag.Errorf(diag.ImportUnfinished, "the import of droplet %s (%d), or its undo, is unfinished",
		droplet.Name, droplet.ID).WithHint("run that import again, or run %s", diag.SuggestUndoImport(node))
}
