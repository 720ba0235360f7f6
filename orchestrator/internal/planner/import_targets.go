package planner

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// An importTarget is a droplet, and the node that it becomes.
type importTarget struct {
	node    *state.Node
	droplet *state.Droplet
	label   store.ImportLabel
	volumes []importedVolume

	// isComplete is true if an earlier run has finished the import. Otherwise change may describe it.
	isComplete bool
	change     *api.Change
}

type importedVolume struct {
	godo.Volume
	label store.VolumeLabel
}

// isOwned reports whether an earlier run has given the droplet its record.
func (t *importTarget) isOwned() bool { return t.droplet.Record.Generation > 0 }

func listTargetNodes(targets []*importTarget) []*state.Node {
	return lists.Map(targets, func(target *importTarget) *state.Node { return target.node })
}

func newImportError(format string, args ...any) *diag.Error {
	return diag.Errorf(diag.ImportRejected, format, args...)
}

// resolveTargets returns the targets in the spec's order, or else every reason why one cannot be imported.
func (i Import) resolveTargets(cluster *state.Resolved) ([]*importTarget, error) {
	if len(i.Droplets) == 0 {
		return nil, diag.Errorf(diag.InvalidUsage, "there is no droplet to import")
	}
	if cluster.Listings.VolumesForbidden { // a droplet then shows none
		return nil, state.ErrVolumesForbidden
	}
	others := lists.Filter(state.DiscoverAll(cluster.Listings), func(other *state.Current) bool {
		return other.Name != cluster.Name
	})
	var targets []*importTarget
	var errs []error
	for _, pair := range i.Droplets {
		n, nodeErr := cluster.FindNode(pair.Node)
		droplet, dropletErr := findDroplet(cluster, pair.Droplet)
		if nodeErr != nil || dropletErr != nil {
			errs = append(errs, nodeErr, dropletErr)
			continue
		}
		target := &importTarget{node: n, droplet: droplet}
		err := cmp.Or(target.checkIsUnique(targets), target.checkOtherClusters(cluster, others),
			target.checkDroplet(cluster), target.resolveLabel(cluster), target.resolveVolumes(cluster, i.Volumes))
		errs = append(errs, err)
		targets = append(targets, target)
	}
	if err := cmp.Or(errors.Join(errs...), i.checkVolumeReferences(targets)); err != nil {
		return nil, err
	}
	slices.SortFunc(targets, func(a, b *importTarget) int { return a.node.Position - b.node.Position })
	return targets, nil
}

// findDroplet returns the account's droplet with that ID, or else its only droplet with that name.
func findDroplet(cluster *state.Resolved, reference string) (*state.Droplet, error) {
	droplets := cluster.Listings.Droplets
	if id, _ := strconv.Atoi(reference); !state.IsDeleted(droplets[id]) {
		return cluster.DecodeDroplet(droplets[id]), nil
	}
	var ids []int
	for id, listed := range droplets {
		if strings.EqualFold(listed.Name, reference) && !state.IsDeleted(listed) {
			ids = append(ids, id)
		}
	}
	switch len(ids) {
	case 0:
		names := lists.Map(lists.SortedValues(droplets), func(listed godo.Droplet) string { return listed.Name })
		return nil, diag.Errorf(diag.ResourceNotFound, "the account has no droplet %q", reference).
			WithClosestMatch(reference, names)
	case 1:
		return cluster.DecodeDroplet(droplets[ids[0]]), nil
	}
	return nil, newImportError("the account has %d droplets named %q", len(ids), reference).
		WithHint("use one of their IDs: %s", lists.JoinTruncated(lists.Map(lists.SortedUnique(ids), strconv.Itoa)))
}

func (t *importTarget) checkIsUnique(earlier []*importTarget) error {
	for _, other := range earlier {
		if other.node == t.node || other.droplet.ID == t.droplet.ID {
			return diag.Errorf(diag.InvalidUsage, "node %s or droplet %s is given twice", t.node.Name, t.droplet.Name).
				WithHint("give each node one droplet")
		}
	}
	return nil
}

func (t *importTarget) checkOtherClusters(cluster *state.Resolved, others []*state.Current) error {
	droplet := t.droplet
	address := cluster.IPByDroplet[droplet.ID]
	for _, other := range others {
		isOnDroplet := func(v *state.Volume) bool { return v.DropletID == droplet.ID }
		resource := ""
		switch decoded := other.DecodeDroplet(cluster.Listings.Droplets[droplet.ID]); {
		case decoded.Record.Generation > 0 || decoded.IsImported():
		case other.IsClaimed(address):
			resource = "the IP of "
		case slices.ContainsFunc(other.AllVolumes(), isOnDroplet):
			resource = "a volume of "
		default:
			continue
		}
		return newImportError("%sdroplet %s (%d) belongs to cluster %s", resource, droplet.Name, droplet.ID, other.Name)
	}
	return nil
}

func (t *importTarget) checkDroplet(cluster *state.Resolved) error {
	n := t.node
	droplet := t.droplet
	isResumed := droplet.Import.Node == n.Key()
	isOtherDroplet := func(other *state.Droplet) bool { return other.ID != droplet.ID || !isResumed }
	isOtherImport := func(other *state.Droplet) bool {
		return other.IsPartiallyImported() && other.Import.Node == n.Key() && other.ID != droplet.ID
	}
	existing := slices.Concat(lists.Filter(n.State.AllDroplets(), isOtherDroplet),
		lists.Filter(cluster.UnmanagedDroplets, isOtherImport))
	isTaken := t.isOwned() || droplet.IsImported()
	switch {
	case len(existing) > 0:
		return newImportError("%s already has droplet %s (%d)", n.Name, existing[0].Name, existing[0].ID).
			WithHint("choose a node that has none, as by raising the group's count").WithNode(n.Name)
	case t.isOwned() && cluster.Droplets[droplet.ID] == nil:
		return newImportError("droplet %s (%d) is a clone of one of the cluster's droplets", droplet.Name, droplet.ID).
			WithHint("first remove its tags that start with %s", store.TagPrefix)
	case isTaken && !isResumed:
		return newImportError("droplet %s (%d) belongs to another node of this cluster", droplet.Name, droplet.ID)
	case droplet.Region != n.Region:
		return newImportError("droplet %s is in %s, but %s must be in %s", droplet.Name, droplet.Region, n.Name,
			n.Region).
			WithHint("change the region of group %s", n.Group).WithNode(n.Name)
	case droplet.IsCreating:
		return newImportError("droplet %s is still being created", droplet.Name).WithHint("wait until it is active")
	}
	return nil
}

// checkVPC rejects a droplet whose replacement would be in another VPC. vpcID is "" for the region's default.
func (t *importTarget) checkVPC(cluster *state.Resolved, vpcID string) error {
	vpc := cluster.Listings.Catalog.VPCs[cluster.Listings.Droplets[t.droplet.ID].VPCUUID]
	if vpc == nil || vpc.ID == vpcID {
		return nil
	}
	if vpc.Default && vpcID == "" {
		return nil
	}
	return newImportError("droplet %s is in VPC %s, and its replacement would be in another", t.droplet.Name, vpc.Name).
		WithHint("set vpc = %q in group %s", vpc.Name, t.node.Group).WithNode(t.node.Name)
}

// resolveLabel sets t.label, unless the droplet's reserved IP cannot be the node's.
func (t *importTarget) resolveLabel(cluster *state.Resolved) error {
	n := t.node
	address := cluster.IPByDroplet[t.droplet.ID]
	switch {
	case !address.IsValid() || address == n.IP:
	case n.GroupSpec.ReservedIP == api.NoIP:
		return newImportError("droplet %s has the reserved IP %s, and group %s has none", t.droplet.Name, address,
			n.Group).
			WithHint("remove reserved_ip from the group").WithNode(n.Name)
	case n.IP.IsValid():
		return newImportError("droplet %s has the reserved IP %s, but %s has %s", t.droplet.Name, address, n.Name,
			n.IP).
			WithHint("a node keeps its IP: choose a node that has none; if the cluster has no droplet yet, " +
				"a down releases its IPs").WithNode(n.Name)
	case cluster.IsClaimed(address) && cluster.Claims[address] != store.Claim{IP: address, IsExternal: true},
		cluster.IsIPDesired(address):
		return newImportError("%s, the IP of droplet %s, belongs to another node of this cluster", address,
			t.droplet.Name)
	}
	if n.State.Claim.IP == address { // it does not come with the droplet
		address = netip.Addr{}
	}
	t.label = cmp.Or(t.droplet.Import, store.NewImportLabel(n.Key(), t.droplet.ID, address, n.GroupSpec.Size))
	return nil
}

func matchesVolume(v godo.Volume, reference string) bool {
	return strings.EqualFold(v.Name, reference) || v.ID == reference
}

// resolveVolumes gives each volume of the droplet a block: the one that it has, the one
// that references give it, or else the only remaining block if it is the only remaining volume.
func (t *importTarget) resolveVolumes(cluster *state.Resolved, references []api.VolumeImport) error {
	n := t.node
	blocks := slices.Clone(n.GroupSpec.Volumes)
	takeBlock := func(v godo.Volume, label store.VolumeLabel) bool {
		index := slices.IndexFunc(blocks, func(block api.Volume) bool { return block.Name == label.Block })
		if index < 0 {
			return false
		}
		if label.Node == "" {
			label = store.VolumeLabel{Node: n.Key(), Block: label.Block, Serial: n.GetNextSerial(blocks[index])}
		}
		blocks = slices.Delete(blocks, index, index+1)
		t.volumes = append(t.volumes, importedVolume{v, label})
		return true
	}
	var remaining []godo.Volume
	for _, id := range slices.Sorted(slices.Values(t.droplet.VolumeIDs)) {
		v := cluster.Listings.Volumes[id]
		label, isOwned := cluster.Name.ParseVolume(v)
		index := slices.IndexFunc(references, func(r api.VolumeImport) bool { return matchesVolume(v, r.Volume) })
		isCurrent := func(current *state.Volume) bool { return current.ID == id }
		switch {
		case v.ID == "":
			return newImportError("volume %s of droplet %s is not listed yet", id, t.droplet.Name).WithHint("try again")
		case isOwned && !slices.ContainsFunc(n.Volumes(), isCurrent):
			return newImportError("volume %s of droplet %s belongs to this cluster, and not to %s",
				v.Name, t.droplet.Name, n.Name).WithHint("unmount and detach it first")
		case isOwned:
			takeBlock(v, label)
		case index < 0:
			remaining = append(remaining, v)
		case !takeBlock(v, store.VolumeLabel{Block: strings.ToLower(references[index].Block)}):
			return newImportError("%s has no free volume block %q for volume %s", n.Name, references[index].Block,
				v.Name).
				WithClosestMatch(references[index].Block, listBlockNames(blocks))
		}
	}
	if len(remaining) == 1 && len(blocks) == 1 {
		takeBlock(remaining[0], store.VolumeLabel{Block: blocks[0].Name})
		return nil
	}
	return t.checkRemainingVolumes(remaining, blocks)
}

func listBlockNames(blocks []api.Volume) []string {
	return lists.Map(blocks, func(block api.Volume) string { return block.Name })
}

// checkRemainingVolumes rejects a volume with no block, since a replacement droplet would not get that.
func (t *importTarget) checkRemainingVolumes(volumes []godo.Volume, freeBlocks []api.Volume) error {
	if len(volumes) == 0 {
		return nil
	}
	names := lists.JoinTruncated(lists.Map(volumes, func(v godo.Volume) string { return v.Name }))
	err := newImportError("volume %s of droplet %s matches no block of %s", names, t.droplet.Name, t.node.Name)
	if len(freeBlocks) < len(volumes) {
		return err.WithHint("give group %s a volume block for each volume", t.node.Group)
	}
	return err.WithHint("choose among %s with %s", lists.JoinTruncated(listBlockNames(freeBlocks)),
		diag.SuggestImportVolumes)
}

// checkVolumeReferences rejects a reference that has no effect.
func (i Import) checkVolumeReferences(targets []*importTarget) error {
	var volumes []importedVolume
	for _, target := range targets {
		volumes = append(volumes, target.volumes...)
	}
	names := lists.Map(volumes, func(v importedVolume) string { return v.Name })
	var errs []error
	for _, reference := range i.Volumes {
		switch index := slices.IndexFunc(volumes, func(v importedVolume) bool {
			return matchesVolume(v.Volume, reference.Volume)
		}); {
		case index < 0:
			errs = append(errs,
				diag.Errorf(diag.ResourceNotFound, "none of the droplets has a volume %q", reference.Volume).
					WithClosestMatch(reference.Volume, names))
		case !strings.EqualFold(volumes[index].label.Block, reference.Block):
			errs = append(errs, newImportError("volume %s is already block %s, and cannot be %s too",
				volumes[index].Name, volumes[index].label.Block, reference.Block))
		}
	}
	return errors.Join(errs...)
}
