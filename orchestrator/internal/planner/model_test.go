package planner

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// A model is one node of cluster shop, reduced to what planning depends on. Its peers are always in service.

const (
	shop      = store.ClusterName("shop")
	modelNode = "a"
	// peerDropletID is the ID of the first peer's droplet. The model node's droplets have their generation as ID.
	peerDropletID = 100
	modelBatch    = "aaaaaa"
)

type dropletStatus int

const (
	absent dropletStatus = iota
	creating
	running
	off
)

type modelDroplet struct {
	status                            dropletStatus
	isDeleting, isStale, isUnverified bool
}

type model struct {
	// droplets is indexed by ID. Index 0 is unused, and the last two are for new droplets.
	droplets [6]modelDroplet
	// ipDropletID and volumeDropletID are 0 if the resource is on no droplet.
	ipDropletID, volumeDropletID int
	// lastOldGeneration is the stored rollout target, or 0.
	lastOldGeneration int
}

func (m model) String() string {
	var parts []string
	for _, id := range m.listDropletIDs() {
		parts = append(parts, fmt.Sprintf("%d:%+v", id, m.droplets[id]))
	}
	return fmt.Sprintf("%s ip:%d volume:%d target:%d", parts, m.ipDropletID, m.volumeDropletID, m.lastOldGeneration)
}

func (m model) listDropletIDs() []int {
	var ids []int
	for id, droplet := range m.droplets {
		if droplet.status != absent {
			ids = append(ids, id)
		}
	}
	return ids
}

func (m *model) removeDroplet(id int) {
	m.droplets[id] = modelDroplet{}
	if m.ipDropletID == id {
		m.ipDropletID = 0
	}
	if m.volumeDropletID == id {
		m.volumeDropletID = 0
	}
}

// A modelAccount builds the listings for models of one group configuration.
type modelAccount struct {
	spec  api.Spec
	cache *userdata.Cache
	// tags caches the result of listTags.
	tags map[dropletTagsKey][]string
}

type dropletTagsKey struct {
	node       string
	generation int
	isStale    bool
}

func newModelAccount(mode api.IPMode, nodes []string, volumes []api.Volume) *modelAccount {
	group := api.Group{
		Name: "db", Nodes: nodes, ReservedIP: mode, Volumes: volumes, NoFirewall: true, Stateless: true,
		Settings: api.Settings{Region: "nyc3", Size: "small", Image: "debian", SSHKeys: []string{"laptop"}},
	}
	return &modelAccount{
		spec: api.Spec{Name: string(shop), Groups: []api.Group{group}}, cache: userdata.NewCache(),
		tags: map[dropletTagsKey][]string{},
	}
}

func (a *modelAccount) getGroup() *api.Group { return &a.spec.Groups[0] }

func (a *modelAccount) hasVolumes() bool { return len(a.getGroup().Volumes) > 0 }

func (a *modelAccount) getClaim(node string) store.Claim {
	index := slices.Index(a.getGroup().Nodes, node)
	switch a.getGroup().ReservedIP {
	case api.NoIP:
		return store.Claim{}
	case api.SharedIP:
		index = 0
	default:
	}
	return store.Claim{IP: netip.AddrFrom4([4]byte{203, 0, 113, byte(11 + index)})}
}

// listTags returns the tags of a droplet. A stale droplet was created from another image.
func (a *modelAccount) listTags(key dropletTagsKey) []string {
	if a.tags[key] == nil {
		group := *a.getGroup()
		if key.isStale {
			group.Image = "previous"
		}
		cluster := Up{}.Traits().Resolve(a.spec, state.Listings{}, state.Overrides{})
		renderer := userdata.NewRenderer(cluster, a.cache)
		rendering := renderer.Render(cluster.Nodes[0], api.Founding)
		claim := a.getClaim(key.node)
		n := *cluster.Nodes[0]
		n.IP = claim.IP
		n.GroupSpec = &group
		values := renderer.ListSettingValues(&n, rendering)
		record := store.Record{
			Node: store.NewNodeKey(key.node), Generation: key.generation, Arrival: string(api.Replacing), Claim: claim,
			Salt: fmt.Sprintf("%s%08d", modelBatch, key.generation),
		}
		if key.generation == 1 {
			record.Arrival = string(api.Founding)
		}
		record.Digests = store.EncodeDigests(store.SchemePlain, record.Salt, values)
		a.tags[key] = []string{shop.ClusterTag(), shop.GroupTag("db"), shop.RecordTag(record)}
	}
	return slices.Clone(a.tags[key])
}

var (
	modelRegion  = godo.Region{Slug: "nyc3", Available: true}
	modelCatalog = state.Catalog{
		Regions: map[string]godo.Region{"nyc3": modelRegion},
		Sizes: map[string]godo.Size{
			"small": {Slug: "small", Available: true, Regions: []string{"nyc3"}, PriceMonthly: 6, Disk: 25},
			"large": {Slug: "large", Available: true, Regions: []string{"nyc3"}, PriceMonthly: 12, Disk: 50},
		},
		Images:  map[string]map[string]godo.Image{"debian": {"debian": {Regions: []string{"nyc3"}}}},
		SSHKeys: map[int]godo.Key{1: {ID: 1, Name: "laptop", Fingerprint: "00:01", PublicKey: "ssh-ed25519 AAAA"}},
	}
)

func (a *modelAccount) buildListings(m model) state.Listings {
	shard := store.Shard{Entries: []store.ShardEntry{store.NewHighWaterMarkEntry(modelBatch, 999)}}
	listings := state.Listings{
		Projects: map[string]godo.Project{"p": {ID: "p", Name: shop.ProjectName(), Description: shard.String()}},
		Droplets: map[int]godo.Droplet{}, Volumes: map[string]godo.Volume{}, Tags: map[string]godo.Tag{},
		IPs: map[netip.Addr]godo.ReservedIP{}, Catalog: modelCatalog,
	}
	// The record of the node's first droplet outlives that droplet.
	tags := a.listTags(dropletTagsKey{node: modelNode, generation: 1})
	if m.lastOldGeneration > 0 {
		targets := store.RolloutTargets{store.NewNodeKey(modelNode): m.lastOldGeneration}
		tags = append(tags, shop.RolloutTargetTags(targets)...)
	}
	for _, id := range m.listDropletIDs() {
		listings.Droplets[id] = a.newDroplet(modelNode, id, id, m.droplets[id])
	}
	if first := m.droplets[1]; first.status != absent && first.isStale {
		tags = slices.Delete(tags, 2, 3)
	}
	for _, tag := range tags {
		listings.Tags[tag] = godo.Tag{Name: tag}
	}
	for index, peer := range a.getGroup().Nodes[1:] {
		id := peerDropletID + index
		listings.Droplets[id] = a.newDroplet(peer, id, 1, modelDroplet{status: running})
		a.addResources(listings, peer, id, id)
	}
	a.addResources(listings, modelNode, m.ipDropletID, m.volumeDropletID) // last, since it decides a shared IP
	return listings
}

func (a *modelAccount) newDroplet(node string, id, generation int, droplet modelDroplet) godo.Droplet {
	tags := a.listTags(dropletTagsKey{node, generation, droplet.isStale})
	if droplet.isDeleting {
		tags = append(tags, shop.FlagTag(store.KindDeleting))
	}
	if droplet.isUnverified {
		kind := store.KindUnverified
		if a.getGroup().ReservedIP == api.EachIP {
			kind = store.KindGated
		}
		tags = append(tags, shop.ReplacementTag(kind, store.NewNodeKey(node), generation))
	}
	size := modelCatalog.Sizes["small"]
	return godo.Droplet{
		ID: id, Name: node, Region: &modelRegion, SizeSlug: size.Slug, Size: &size, Disk: size.Disk, Tags: tags,
		Status: [...]string{creating: "new", running: "active", off: "off"}[droplet.status],
	}
}

func (a *modelAccount) addResources(listings state.Listings, node string, ipDropletID, volumeDropletID int) {
	if address := a.getClaim(node).IP; address.IsValid() {
		ip := godo.ReservedIP{IP: address.String(), Region: &modelRegion, ProjectID: "p"}
		if ipDropletID != 0 {
			ip.Droplet = new(listings.Droplets[ipDropletID])
		}
		listings.IPs[address] = ip
	}
	if !a.hasVolumes() {
		return
	}
	volume := godo.Volume{
		ID: "volume-" + node, Name: shop.VolumeName(node, "data"), Region: &modelRegion, SizeGigaBytes: 10,
		Description: shop.VolumeDescription(store.NewNodeKey(node), "data"),
	}
	if volumeDropletID != 0 {
		volume.DropletIDs = []int{volumeDropletID}
		droplet := listings.Droplets[volumeDropletID]
		droplet.VolumeIDs = []string{volume.ID}
		listings.Droplets[volumeDropletID] = droplet
	}
	listings.Volumes[volume.ID] = volume
}

// newRenderer resolves listings for goal. For a resize, the spec has a larger size than the droplets.
func (a *modelAccount) newRenderer(goal Planner, listings state.Listings) *userdata.Renderer {
	spec := a.spec
	if _, isResize := goal.(Resize); isResize {
		spec.Groups = slices.Clone(spec.Groups)
		spec.Groups[0].Size = "large"
	}
	return userdata.NewRenderer(goal.Traits().Resolve(spec, listings, state.Overrides{}), a.cache)
}

// planGoal plans goal with the probe results of healthy software: a droplet is ready if it is running with its volume.
func planGoal(goal Planner, renderer *userdata.Renderer) *Result {
	observation := Observation{
		Account: state.Account{DropletLimit: 25, IPLimit: 10, VolumeLimit: state.UnknownLimit},
		Health:  state.ProbeResults{},
	}
	for _, droplet := range goal.RequestProbes(renderer).Droplets {
		observation.Health[droplet.ID] = renderer.Cluster.GetNode(droplet.Record.Node).CheckRunning(droplet)
	}
	return PlanUnderLock(goal, renderer, observation)
}
