package planner

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/suggest"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// A dropletTemplate is a group's settings, resolved against the catalog.
type dropletTemplate struct {
	// request has the fields and the tags that all droplets of the group share.
	request plan.DropletRequest
	sshKeys []godo.Key
}

// requestTemplateCatalog requests what checking the settings of groups needs.
func requestTemplateCatalog(groups []*api.Group) state.CatalogRequest {
	request := state.CatalogRequest{Regions: len(groups) > 0, Sizes: len(groups) > 0}
	for _, g := range groups {
		request.Images = append(request.Images, strings.ToLower(g.Image))
		request.VPCs = request.VPCs || g.VPC != ""
	}
	return request
}

// requestCreationCatalog also requests what creating droplets and volumes needs. SSH keys have their own rate limit.
func requestCreationCatalog(cluster *state.Resolved, groups []*api.Group) state.CatalogRequest {
	request := requestTemplateCatalog(groups)
	request.SSHKeys = slices.ContainsFunc(groups, func(g *api.Group) bool { return !g.HasNoSSHKeys() })
	for _, n := range cluster.Nodes {
		for _, block := range n.GroupSpec.Volumes {
			v := n.FindVolume(block)
			request.Regions = request.Regions || v == nil
			request.ResourceLimits = request.ResourceLimits || v == nil || v.Size < block.Size
		}
	}
	return request
}

// A placement is a group in one of its regions. Its droplets have the same template.
type placement struct {
	group  *api.Group
	region string
}

func getPlacement(n *state.Node) placement { return placement{n.GroupSpec, n.Region} }

// resolveTemplates rejects each of nodes whose droplet cannot be created.
func (d *draft) resolveTemplates(nodes []*state.Node) map[placement]dropletTemplate {
	templates := map[placement]dropletTemplate{}
	isReported := map[string]bool{} // groups inherit settings, and so their errors
	for _, p := range lists.Map(nodes, getPlacement) {
		if _, exists := templates[p]; exists {
			continue
		}
		g := p.group
		template := dropletTemplate{request: plan.DropletRequest{
			Region: d.findRegion(p).Slug, Size: d.findSize(g).Slug, IPv6: g.IPv6, Monitoring: g.Monitoring,
			Backups: g.Backups, Tags: d.listDesiredTags(g),
		}}
		err := errors.Join(d.checkRegion(p), d.checkSize(p), d.resolveSSHKeys(g, &template),
			d.resolveVPC(p, &template.request), d.resolveImage(p, &template.request))
		for _, single := range diag.Split(err) {
			if !isReported[single.Error()] {
				isReported[single.Error()] = true
				d.addError(&api.GroupError{Group: g.Name, Err: single})
			}
		}
		templates[p] = template
	}
	return templates
}

// newDropletRequest returns the request for the droplet of u. If that droplet exists, it is sent only if it disappears.
func (d *draft) newDropletRequest(u *nodeUpdate, template dropletTemplate) plan.DropletRequest {
	request := template.request
	request.Generation = u.node.State.LastRecord.Generation + 1
	request.IsReplacement = len(u.deleteAfterReady) > 0
	request.Arrival = u.node.NextArrival
	request.Tags = slices.Clone(request.Tags)
	if u.droplet != nil {
		request.Arrival = u.droplet.Arrival()
	} else {
		request.Tags = append(request.Tags, d.listInheritedTags(u)...)
	}
	// The unverified tag tells a resumed run whose boot to check, and which replacement has never served.
	if u.isReplacement() {
		request.Tags = append(request.Tags, d.cluster.Name.ReplacementTag(u.unverifiedKind, u.node.Key(),
			request.Generation))
	} else {
		request.AddsBatchTag = d.probes.Mode != plan.ProbeNone
	}
	return request
}

func (d *draft) findRegion(p placement) godo.Region {
	return d.cluster.Listings.Catalog.Regions[p.region]
}

func (d *draft) findSize(g *api.Group) godo.Size {
	return d.cluster.Listings.Catalog.Sizes[strings.ToLower(g.Size)]
}

// computeDropletCost returns the monthly price of a new droplet of g.
func (d *draft) computeDropletCost(g *api.Group) float64 {
	if g.Backups {
		return state.AddBackupCost(d.findSize(g).PriceMonthly)
	}
	return d.findSize(g).PriceMonthly
}

// isRegionExcluded reports whether the region of p is available, and is not among offeredRegions.
func (d *draft) isRegionExcluded(p placement, offeredRegions []string) bool {
	region := d.findRegion(p)
	return region.Available && !slices.Contains(offeredRegions, region.Slug)
}

func (d *draft) checkRegion(p placement) error {
	region := d.findRegion(p)
	if region.Available {
		return nil
	}
	regions := d.cluster.Listings.Catalog.Regions
	available := lists.Filter(lists.SortedKeys(regions), func(slug string) bool { return regions[slug].Available })
	if region.Slug == "" {
		return diag.Errorf(diag.ResourceNotFound, "there is no region %q", p.region).
			WithClosestMatch(p.region, available)
	}
	return diag.Errorf(diag.ResourceUnavailable, "region %s accepts no new droplets", region.Slug).
		WithClosestMatch(p.region, available)
}

func (d *draft) checkSize(p placement) error {
	g := p.group
	switch size := d.findSize(g); {
	case size.Slug == "":
		return diag.Errorf(diag.ResourceNotFound, "there is no size %q for this account", g.Size).
			WithClosestMatch(g.Size, lists.SortedKeys(d.cluster.Listings.Catalog.Sizes))
	case !size.Available || d.isRegionExcluded(p, size.Regions):
		return diag.Errorf(diag.ResourceUnavailable, "size %s is not offered in %s", size.Slug, p.region).
			WithHint("it is in [%s]; the nearest size here is %q",
				strings.Join(size.Regions, ", "), suggest.FindClosest(g.Size, d.findRegion(p).Sizes))
	}
	return nil
}

func (d *draft) resolveVPC(p placement, request *plan.DropletRequest) error {
	g := p.group
	if g.VPC == "" {
		return nil
	}
	var otherNames []string
	for _, vpc := range lists.SortedValues(d.cluster.Listings.Catalog.VPCs) {
		switch {
		case !strings.EqualFold(vpc.ID, g.VPC) && !strings.EqualFold(vpc.Name, g.VPC):
			otherNames = append(otherNames, vpc.Name)
		case !strings.EqualFold(vpc.RegionSlug, p.region):
			return diag.Errorf(diag.ResourceUnavailable, "VPC %s is in %s, not in %s",
				vpc.Name, vpc.RegionSlug, p.region).WithHint("remove vpc to use the region's default")
		default:
			request.VPCID = vpc.ID
			return nil
		}
	}
	return diag.Errorf(diag.ResourceNotFound, "there is no VPC %q", g.VPC).WithClosestMatch(g.VPC, otherNames)
}

// planBackups changes the backups of an existing droplet, as a branch of steps.
// It disables only the backups that flotilla has enabled.
func (d *draft) planBackups(steps *plan.Sequence, u *nodeUpdate) {
	n := u.node
	isDesired := n.GroupSpec.Backups
	lacksBackups := u.waitsForCreation() || !u.droplet.HasBackups
	if isDesired && len(n.GroupSpec.Volumes) > 0 && lacksBackups {
		d.addNote(diag.VolumeNotBackedUp, "the backups of group %s cover only the boot disks, not the volumes", n.Group)
	}
	var change *api.Change
	switch {
	case u.waitsForCreation():
		return
	case isDesired && !u.droplet.HasBackups:
		cost := state.BackupCostRatio * u.droplet.MonthlyCost
		change = newChange(api.OpBackups, api.ReasonDiffers, n.Name, cost, "turn them on: daily, for $%.2f a month",
			cost)
	case !isDesired && u.droplet.HasOwnedBackups:
		cost := state.BackupCostRatio * u.droplet.MonthlyCost / (1 + state.BackupCostRatio)
		change = newChange(api.OpBackups, api.ReasonDiffers, n.Name, -cost, "turn them off")
	default:
		return
	}
	addDifference(change, "backups", strconv.FormatBool(!isDesired), strconv.FormatBool(isDesired))
	steps.AddParallel(plan.SetBackups{ID: u.droplet.ID, IsEnabled: isDesired}, change)
}
