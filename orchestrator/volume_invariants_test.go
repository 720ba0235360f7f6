package orchestrator

import (
	"cmp"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/internal/simulator"
)

// volumeHistory records the volumes that a scenario has observed.
type volumeHistory struct {
	nodes           map[string]string // by ID, the node of each volume that must not be deleted
	isDeletable     map[string]bool   // by ID
	firstDropletIDs map[string]int    // by ID, the first active droplet that it was attached to
}

func parseVolumeNode(volume *simulator.Volume) string { return strings.Split(volume.Name, "-data-")[0] }

func (s *scenario) relaxVolumeExpectations(goal Goal) {
	up, _ := goal.(Up)
	down, _ := goal.(Down)
	volumes := s.Account().Volumes
	for index, volume := range volumes {
		node := parseVolumeNode(volume)
		isPrevious := slices.ContainsFunc(volumes[index+1:], func(other *simulator.Volume) bool {
			return parseVolumeNode(other) == node && !isRestoring(other.Tags)
		})
		isUnused := isPrevious || !s.hasNode(node)
		isPruned := up.Volumes == DeleteVolumes && isUnused
		if down.Volumes == DeleteVolumes || isPruned {
			s.volumes.isDeletable[volume.ID] = true
		}
	}
}

func (s *scenario) checkVolumes(account *simulator.Account) {
	if s.volumes.nodes == nil {
		s.volumes = volumeHistory{map[string]string{}, map[string]bool{}, map[string]int{}}
	}
	hasEmptyVolume := map[string]bool{} // by node, of those that were neither imported nor restored
	for _, volume := range account.Volumes {
		node := parseVolumeNode(volume)
		if volume.SnapshotID == "" && volume.Description != "" {
			s.assertEqual("invariant 10: a duplicate volume of "+node, hasEmptyVolume[node], false)
			hasEmptyVolume[node] = true
		}
		if droplet := account.Droplet(volume.DropletID); droplet != nil && droplet.Status == "active" {
			s.assertEqual("invariant 10: the droplet attached to the volume of "+node, droplet.Name, node)
			s.volumes.firstDropletIDs[volume.ID] = cmp.Or(s.volumes.firstDropletIDs[volume.ID], droplet.ID)
			isBootstrap := parseUserData(droplet)["arrival"] == string(Founding)
			isUsed := s.volumes.firstDropletIDs[volume.ID] < droplet.ID || volume.SnapshotID != ""
			s.assertEqual("a droplet bootstraps on a used volume", isBootstrap && isUsed, false)
			if !isRestoring(volume.Tags) { // a rollback deletes those
				s.volumes.nodes[volume.ID] = node
			}
		}
	}
	for id, node := range s.volumes.nodes {
		s.assertEqual("invariant 10: a volume of "+node, s.volumes.isDeletable[id] || account.Volume(id) != nil, true)
	}
}
