package state

import (
	"slices"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

func (c *Current) discoverVolumes() {
	dropletIDs := findAttachedDropletIDs(c.Listings)
	for _, v := range lists.SortedValues(c.Listings.Volumes) {
		if label, isOwned := c.Name.ParseVolume(v); isOwned {
			c.addVolume(&Volume{
				VolumeLabel: label, ID: v.ID, Name: v.Name, Region: GetRegionSlug(v.Region), Tags: v.Tags,
				Filesystem: v.FilesystemType, Size: int(v.SizeGigaBytes), DropletID: dropletIDs[v.ID],
				IsRestoring: c.Name.FindRestoringTag(v.Tags) != "",
			})
			c.addToRestore(label.Node, v.Tags)
			c.ResourceCount++
		}
		c.addTagsUsedByOthers(lists.Without(v.Tags, c.Name.FlagTag(store.KindVolume)))
	}
}

// addVolume gives each block of a node the volume with the highest serial.
func (c *Current) addVolume(v *Volume) {
	volumes := c.Volumes[v.Node]
	switch index := slices.IndexFunc(volumes, func(other *Volume) bool { return other.Block == v.Block }); {
	case index < 0:
		c.Volumes[v.Node] = append(volumes, v)
	case volumes[index].Serial < v.Serial:
		c.PreviousVolumes = append(c.PreviousVolumes, volumes[index])
		volumes[index] = v
	default:
		c.PreviousVolumes = append(c.PreviousVolumes, v)
	}
}

// findAttachedDropletIDs returns each volume's droplet ID, by volume ID. A volume's droplet_ids can be stale,
// so the droplets' volume_ids take precedence. droplet_ids is used only for a droplet that is unlisted or new.
func findAttachedDropletIDs(listings Listings) map[string]int {
	dropletIDs := map[string]int{}
	for _, v := range listings.Volumes {
		if d := listings.Droplets[GetAttachedDropletID(v)]; IsDeleted(d) || d.Status == "new" {
			dropletIDs[v.ID] = GetAttachedDropletID(v)
		}
	}
	for _, d := range listings.Droplets {
		for _, volumeID := range d.VolumeIDs {
			dropletIDs[volumeID] = d.ID
		}
	}
	return dropletIDs
}
