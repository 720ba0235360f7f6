package plan

import (
	"strconv"
	"time"

	"github.com/flotilla/flotilla/orchestrator/api"
)

// A DropletRequest has the parameters of a create request, except for the user_data and the
// record tag. The executor renders those, once the addresses that they contain exist.
type DropletRequest struct {
	Generation int         `json:"generation"`
	Arrival    api.Arrival `json:"arrival"`
	// IsReplacement is true if the node has another droplet until this one is ready.
	IsReplacement bool `json:"is_replacement,omitempty"`

	Region          string   `json:"region"`
	Size            string   `json:"size"`
	ImageSlug       string   `json:"image_slug,omitempty"`
	ImageID         int      `json:"image_id,omitempty"`
	VPCID           string   `json:"vpc_id,omitempty"`
	SSHFingerprints []string `json:"ssh_fingerprints,omitempty"`
	// HasNewSSHKey is true if the plan uploads one of the keys, which the API may reject for a while.
	HasNewSSHKey bool `json:"has_new_ssh_key,omitempty"`
	IPv6         bool `json:"ipv6,omitempty"`
	Monitoring   bool `json:"monitoring,omitempty"`
	Backups      bool `json:"backups,omitempty"`

	Tags []string `json:"tags"`
	// AddsBatchTag marks the droplet as unverified, with a tag that the run's droplets share.
	AddsBatchTag bool      `json:"adds_batch_tag,omitempty"`
	Volumes      VolumeSet `json:"volumes,omitzero"`
}

// CreateDroplet creates a surge droplet, and does not wait for it. If the API rejects the
// request for lack of quota, it succeeds and leaves the creation to [EnsureDropletActive].
type CreateDroplet struct {
	NodeRef
	Request DropletRequest `json:"request"`
}

// Info implements [Action].
func (a CreateDroplet) Info() ActionInfo { return newInfo(EffectWrite, "droplet.create", a.Name) }

// EnsureDropletActive creates a node's droplet unless that exists, and waits until it is active.
// It creates the droplet again if that disappears.
type EnsureDropletActive struct {
	NodeRef
	// ExistingID is a droplet that an earlier run has created, or 0.
	ExistingID int `json:"existing_id,omitempty"`
	// Request is nil if no droplet may be created.
	Request *DropletRequest `json:"request,omitempty"`
	// IsSurge is true if the droplet was probably created long enough ago to be active.
	IsSurge bool `json:"is_surge,omitempty"`
	// PrecedesAssignment reserves rate-limit capacity for the request that assigns the node's IP.
	PrecedesAssignment bool `json:"precedes_assignment,omitempty"`
}

// Info implements [Action].
func (a EnsureDropletActive) Info() ActionInfo {
	return newInfo(EffectWrite, "droplet.ensure_active", a.Name)
}

// StopDroplet shuts a droplet down, and cuts its power if it ignores that.
type StopDroplet struct {
	ID int `json:"id"`
	// IsTemporary first tags the droplet as resizing, so that a later run
	// powers it on. It also powers the droplet on if the step fails.
	IsTemporary bool `json:"is_temporary,omitempty"`
	// CreationTimeout, in API time, limits the wait for a droplet that is being created. The step then succeeds.
	CreationTimeout time.Duration `json:"creation_timeout,omitempty"`
}

// Info implements [Action].
func (a StopDroplet) Info() ActionInfo {
	return newInfo(EffectDestroy, "droplet.stop", strconv.Itoa(a.ID))
}

// StartDroplet powers a droplet on, unless it is running.
type StartDroplet struct {
	DropletRef
	// WaitsForShutdown first lets a shutdown from an earlier run or step finish.
	WaitsForShutdown bool `json:"waits_for_shutdown,omitempty"`
	// PersistsAfterFailure continues to try, even if the run is interrupted.
	PersistsAfterFailure bool `json:"persists_after_failure,omitempty"`
}

// Info implements [Action].
func (a StartDroplet) Info() ActionInfo { return newInfo(EffectWrite, "droplet.start", a.Name) }

// ResizeDroplet changes the size of a stopped droplet, and powers it on if that fails.
// It never grows the disk, which could not be undone.
type ResizeDroplet struct {
	ID   int    `json:"id"`
	Size string `json:"size"`
}

// ResizeTimeoutPerGB is what DigitalOcean advises to allow, since the disk may move to another host.
const ResizeTimeoutPerGB = time.Minute

// Info implements [Action].
func (a ResizeDroplet) Info() ActionInfo {
	return newInfo(EffectWrite, "droplet.resize", strconv.Itoa(a.ID))
}

// SetBackups enables or disables a droplet's backups.
type SetBackups struct {
	ID        int  `json:"id"`
	IsEnabled bool `json:"is_enabled"`
}

// Info implements [Action].
func (a SetBackups) Info() ActionInfo {
	return newInfo(EffectWrite, "droplet.set_backups", strconv.Itoa(a.ID))
}

// MarkDeleting tags droplets before [DeleteDroplet], since a deleted droplet is listed as unchanged until it
// disappears. All droplets of a node are tagged in one request, so that none appears to supersede another.
type MarkDeleting struct {
	Label string `json:"label"`
	IDs   []int  `json:"ids"`
}

// Info implements [Action].
func (a MarkDeleting) Info() ActionInfo {
	return newInfo(EffectWrite, "droplet.mark_deleting", a.Label)
}

// DeleteDroplet sends a delete request.
type DeleteDroplet struct {
	ID int `json:"id"`
	// StopsFirst is true if the droplet may have a volume, which must not be detached while it runs.
	StopsFirst bool `json:"stops_first,omitempty"`
}

// Info implements [Action].
func (a DeleteDroplet) Info() ActionInfo {
	return newInfo(EffectDestroy, "droplet.delete", strconv.Itoa(a.ID))
}

// WaitDropletDeleted waits until a droplet is no longer listed, and resends the delete request if necessary.
type WaitDropletDeleted struct {
	ID int `json:"id"`
}

// Info implements [Action].
func (a WaitDropletDeleted) Info() ActionInfo {
	return newInfo(EffectDestroy, "droplet.wait_deleted", strconv.Itoa(a.ID))
}

// MoveToProject moves droplets to one of the user's projects, which a create request cannot do.
type MoveToProject struct {
	Label       string       `json:"label"`
	ProjectID   string       `json:"project_id"`
	ProjectName string       `json:"project_name"`
	Droplets    []DropletRef `json:"droplets"`
}

// Info implements [Action].
func (a MoveToProject) Info() ActionInfo { return newInfo(EffectWrite, "droplet.move", a.Label) }

// UploadSSHKey adds a public key to the account. flotilla never deletes it.
type UploadSSHKey struct {
	Name        string `json:"name"`
	Fingerprint string `json:"fingerprint"`
	PublicKey   string `json:"public_key"`
}

// Info implements [Action].
func (a UploadSSHKey) Info() ActionInfo { return newInfo(EffectWrite, "ssh_key.upload", a.Fingerprint) }
