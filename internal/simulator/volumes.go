package simulator

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// A Volume is a block storage volume, which persists after its droplet is deleted.
type Volume struct {
	ID          string   `json:"id"`
	Name        string   `json:"name"`
	Description string   `json:"description"`
	Region      string   `json:"region"`
	Size        int      `json:"size_gigabytes"`
	Filesystem  string   `json:"filesystem_type"`
	Tags        []string `json:"tags"`
	DropletID   int      `json:"droplet_id"`
	// SnapshotID is the snapshot that the volume was created from, if any.
	SnapshotID string `json:"snapshot_id,omitempty"`
	// StaleDropletID, if set, is reported in droplet_ids instead of DropletID.
	StaleDropletID int `json:"stale_droplet_id,omitempty"`

	ListedAt time.Time `json:"listed_at,omitzero"`
	DetachAt time.Time `json:"free_at,omitzero"` // when it is detached from a deleted droplet
}

const (
	maxVolumeSize        = 16384
	maxVolumesPerDroplet = 15
	regionWithoutVolumes = "nyc2"
)

var volumeNamePattern = regexp.MustCompile(`^[a-z][a-z0-9-]{0,63}$`)

// AddVolume adds a volume that is attached to droplet.
func (a *Account) AddVolume(name string, droplet *Droplet) *Volume {
	volume := &Volume{
		ID: formatUUID(a.allocateSerial()), Name: name, Region: droplet.Region, Size: 1, DropletID: droplet.ID,
	}
	a.Volumes = append(a.Volumes, volume)
	return volume
}

// Volume returns the volume whose ID is id, or nil.
func (a *Account) Volume(id string) *Volume {
	return findFirst(a.Volumes, func(v *Volume) bool { return v.ID == id })
}

// ListVolumesByDroplet returns the volumes that are attached to dropletID.
func (a *Account) ListVolumesByDroplet(dropletID int) []*Volume {
	return filterItems(a.Volumes, func(v *Volume) bool { return v.DropletID == dropletID })
}

func (s *Simulator) newVolumeHandler(handle func(*http.Request, *Volume) apiResponse) handlerFunc {
	return newResourceHandler(func(r *http.Request) *Volume { return s.account.Volume(r.PathValue("id")) }, handle)
}

func renderVolume(volume *Volume) object {
	fields := object{
		"id": volume.ID, "name": volume.Name, "description": volume.Description, "region": renderRegion(volume.Region),
		"size_gigabytes": volume.Size, "filesystem_type": volume.Filesystem,
		"tags": cloneNonNil(volume.Tags), "droplet_ids": nil,
	}
	if id := cmp.Or(volume.StaleDropletID, volume.DropletID); id != 0 {
		fields["droplet_ids"] = []int{id}
	}
	return fields
}

func (s *Simulator) listVolumes(r *http.Request) apiResponse {
	volumes := filterItems(s.account.Volumes, func(v *Volume) bool { return isPast(v.ListedAt) })
	return paginate(r, "volumes", volumes, renderVolume)
}

func getVolume(_ *http.Request, volume *Volume) apiResponse {
	return apiResponse{http.StatusOK, object{"volume": renderVolume(volume)}}
}

func (s *Simulator) createVolume(r *http.Request) apiResponse {
	volume, ok := decodeBody[Volume](r)
	snapshot := s.account.Snapshot(volume.SnapshotID)
	if snapshot != nil { // the spec says that the requested size does not apply
		volume.Size = snapshot.MinDiskSize
		volume.Filesystem = snapshot.Filesystem
	}
	isDuplicate := func(other *Volume) bool { return other.Name == volume.Name && other.Region == volume.Region }
	switch {
	case !ok || !volumeNamePattern.MatchString(volume.Name) || volume.Size < 1 || volume.Size > maxVolumeSize ||
		!slices.Contains([]string{"", "ext4", "xfs"}, volume.Filesystem):
		return badRequestResponse
	case !slices.Contains(availableRegions, volume.Region) || volume.Region == regionWithoutVolumes:
		return new422Response("Volumes are not available in this region.")
	case volume.SnapshotID != "" && snapshot == nil:
		return notFoundResponse
	case snapshot != nil && snapshot.Region != volume.Region:
		return new422Response("The snapshot is in another region.")
	case slices.ContainsFunc(s.account.Volumes, isDuplicate):
		return newErrorResponse(http.StatusConflict, "conflict", "a volume with that name already exists")
	case s.config.VolumeLimit > 0 && len(s.account.Volumes) >= s.config.VolumeLimit, s.isOverCapacity(volume.Size):
		return s.newQuotaResponse()
	}
	for _, tag := range volume.Tags {
		s.account.addTag(tag, s.computeListedAt())
	}
	volume.ID = formatUUID(s.account.allocateSerial())
	volume.DropletID = 0
	volume.ListedAt = s.computeListedAt()
	s.account.Volumes = append(s.account.Volumes, &volume)
	return apiResponse{http.StatusCreated, object{"volume": renderVolume(&volume)}}
}

// isOverCapacity reports whether extraSize GiB more would exceed [Config.VolumeCapacity].
func (s *Simulator) isOverCapacity(extraSize int) bool {
	total := extraSize
	for _, v := range s.account.Volumes {
		total += v.Size
	}
	for _, snapshot := range s.account.Snapshots {
		total += snapshot.MinDiskSize
	}
	return total > s.config.VolumeCapacity
}

func (s *Simulator) newQuotaResponse() apiResponse {
	const message = "volume/snapshot capacity limit exceeded"
	if s.hasFault(VolumeQuota429) {
		return newErrorResponse(http.StatusTooManyRequests, "too_many_requests", message)
	}
	return newErrorResponse(http.StatusForbidden, "forbidden", message)
}

func (s *Simulator) deleteVolume(_ *http.Request, volume *Volume) apiResponse {
	if volume.DropletID != 0 || s.hasPendingAction(volume) {
		return newErrorResponse(http.StatusConflict, "conflict", "attached volume cannot be deleted")
	}
	s.account.Volumes = slices.DeleteFunc(s.account.Volumes, func(other *Volume) bool { return other == volume })
	return noContentResponse
}

func (s *Simulator) hasPendingAction(volume *Volume) bool {
	return findFirst(s.account.Pending, func(a *Action) bool { return a.Volume == volume.ID }) != nil
}

func (s *Simulator) createVolumeAction(r *http.Request, volume *Volume) apiResponse {
	req, ok := decodeBody[struct {
		Type      string `json:"type"`
		DropletID int    `json:"droplet_id"`
		Size      int    `json:"size_gigabytes"`
	}](r)
	droplet := s.account.Droplet(cmp.Or(req.DropletID, volume.DropletID))
	isDropletBusy := droplet != nil && s.hasPendingEvent(droplet)
	switch {
	case !ok || !slices.Contains([]string{"attach", "detach", "resize"}, req.Type):
		return badRequestResponse
	case req.Type != "resize" && droplet == nil:
		return notFoundResponse
	case s.hasPendingAction(volume) || isDropletBusy:
		return pendingEventResponse
	case req.Type == "attach" && volume.DropletID != 0, req.Type == "attach" && volume.Region != droplet.Region:
		return new422Response("This volume is already attached, or is in another region")
	case req.Type == "attach" && len(s.account.ListVolumesByDroplet(droplet.ID)) >= maxVolumesPerDroplet:
		return new422Response("cannot attach more volumes to the Droplet")
	case req.Type == "detach" && volume.DropletID != droplet.ID:
		return new422Response("Attachment not found")
	case req.Type == "resize" && req.Size <= volume.Size, req.Type == "resize" && req.Size > maxVolumeSize:
		return new422Response("A volume can only grow.")
	case req.Type == "resize" && s.isOverCapacity(req.Size-volume.Size):
		return s.newQuotaResponse()
	case req.Type == "resize" && s.hasFault(GrowsOnlyWhenOff) && droplet != nil && droplet.Status != "off":
		return new422Response("The Droplet must be powered off.")
	}
	action := &Action{
		Type: req.Type + "_volume", Region: volume.Region, Volume: volume.ID, TargetSize: strconv.Itoa(req.Size),
	}
	if droplet != nil {
		action.DropletID = droplet.ID
	}
	if req.Type == "detach" {
		s.account.recordDetachWhileRunning(droplet)
	}
	s.startPendingAction(action, s.config.Profile.Attach)
	return apiResponse{http.StatusAccepted, object{"action": s.renderAction(action)}}
}

// recordDetachWhileRunning adds droplet's volumes to DetachedWhileRunning if it is active. The API allows the detach.
func (a *Account) recordDetachWhileRunning(droplet *Droplet) {
	for _, v := range a.ListVolumesByDroplet(droplet.ID) {
		if droplet.Status == "active" {
			a.DetachedWhileRunning = append(a.DetachedWhileRunning, v.Name)
		}
	}
}

// hasInvalidVolumes reports whether req.Volumes cannot be attached to the new droplet.
func (s *Simulator) hasInvalidVolumes(req dropletRequest) bool {
	return len(req.Volumes) > maxVolumesPerDroplet || slices.ContainsFunc(req.Volumes, func(id string) bool {
		volume := s.account.Volume(id)
		return volume == nil || volume.Region != req.Region || volume.DropletID != 0 || s.hasPendingAction(volume)
	})
}
