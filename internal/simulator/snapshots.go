package simulator

import (
	"net/http"
	"slices"
	"time"
)

// A Snapshot is a copy of a volume, which persists after that volume is deleted.
type Snapshot struct {
	ID          string   `json:"id"`
	Name        string   `json:"name"`
	Tags        []string `json:"tags"`
	VolumeID    string   `json:"volume_id"`
	Region      string   `json:"region"`
	MinDiskSize int      `json:"min_disk_size"` // the volume's size, in GiB
	Filesystem  string   `json:"filesystem_type"`

	CreatedAt time.Time `json:"created_at"`
	ListedAt  time.Time `json:"listed_at,omitzero"`
}

const (
	maxSnapshotsPerVolume = 25
	minSnapshotInterval   = 10 * time.Minute
	// snapshotUsageRatio is the billed part of a volume. The real API bills the blocks that have been written.
	snapshotUsageRatio = 0.5
)

// Snapshot returns the snapshot whose ID is id, or nil.
func (a *Account) Snapshot(id string) *Snapshot {
	return findFirst(a.Snapshots, func(s *Snapshot) bool { return s.ID == id })
}

// AddSnapshot adds a snapshot of volume.
func (a *Account) AddSnapshot(name string, volume *Volume) *Snapshot {
	snapshot := &Snapshot{
		ID: formatUUID(a.allocateSerial()), Name: name, VolumeID: volume.ID, Region: volume.Region,
		MinDiskSize: volume.Size, Filesystem: volume.Filesystem, CreatedAt: time.Now(),
	}
	a.Snapshots = append(a.Snapshots, snapshot)
	return snapshot
}

func renderSnapshot(snapshot *Snapshot) object {
	return object{
		"id": snapshot.ID, "name": snapshot.Name, "created_at": formatTimestamp(snapshot.CreatedAt),
		"regions": []string{snapshot.Region}, "resource_id": snapshot.VolumeID, "resource_type": "volume",
		"min_disk_size": snapshot.MinDiskSize, "size_gigabytes": snapshotUsageRatio * float64(snapshot.MinDiskSize),
		"tags": cloneNonNil(snapshot.Tags),
	}
}

func (s *Simulator) listSnapshots(r *http.Request) apiResponse {
	listsVolumes := r.URL.Query().Get("resource_type") != "droplet"
	isListed := func(snapshot *Snapshot) bool { return listsVolumes && isPast(snapshot.ListedAt) }
	return paginate(r, "snapshots", filterItems(s.account.Snapshots, isListed), renderSnapshot)
}

// createSnapshot accepts a name that is in use. The statuses for the two limits are undocumented.
func (s *Simulator) createSnapshot(r *http.Request, volume *Volume) apiResponse {
	req, ok := decodeBody[Snapshot](r)
	existing := filterItems(s.account.Snapshots, func(other *Snapshot) bool { return other.VolumeID == volume.ID })
	isRecent := func(other *Snapshot) bool { return time.Since(other.CreatedAt) < minSnapshotInterval }
	switch {
	case !ok || req.Name == "":
		return badRequestResponse
	case len(req.Tags) > 0 && !s.hasScope("tag:create"):
		return forbiddenResponse
	case len(existing) >= maxSnapshotsPerVolume:
		return new422Response("The volume has the maximum number of snapshots.")
	case slices.ContainsFunc(existing, isRecent):
		return new422Response("A volume can have only one snapshot in 10 minutes.")
	case s.isOverCapacity(volume.Size):
		return s.newQuotaResponse()
	}
	snapshot := s.account.AddSnapshot(req.Name, volume)
	snapshot.ListedAt = s.computeListedAt()
	for _, tag := range req.Tags {
		snapshot.Tags = append(snapshot.Tags, s.account.addTag(tag, s.computeListedAt()).Name)
	}
	return apiResponse{http.StatusCreated, object{"snapshot": renderSnapshot(snapshot)}}
}

func (s *Simulator) deleteSnapshot(r *http.Request) apiResponse {
	snapshot := s.account.Snapshot(r.PathValue("id"))
	if snapshot == nil {
		return notFoundResponse
	}
	s.account.Snapshots = slices.DeleteFunc(s.account.Snapshots, func(other *Snapshot) bool {
		return other == snapshot
	})
	return noContentResponse
}
