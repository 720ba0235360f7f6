package state

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/digitalocean/godo"
	"golang.org/x/crypto/ssh"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/sanitize"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// Listings has the resources of a whole account, by ID. A nil map has not been read.
type Listings struct {
	Projects  map[string]godo.Project
	Droplets  map[int]godo.Droplet
	Volumes   map[string]godo.Volume
	Firewalls map[string]godo.Firewall
	Tags      map[string]godo.Tag // by lower-case name
	IPs       map[netip.Addr]godo.ReservedIP
	// VolumesForbidden is true if the token may not list volumes, which a cluster without volumes does not need.
	VolumesForbidden bool

	// Snapshots are read only if a goal needs them, or a tag shows that a cluster has any.
	Snapshots map[string]godo.Snapshot
	// SnapshotsForbidden is true if the token may not list snapshots.
	SnapshotsForbidden bool

	Catalog Catalog
}

// IsComplete reports whether every listing outside the catalog has been read.
func (l Listings) IsComplete() bool {
	return l.Projects != nil && l.Droplets != nil && l.Volumes != nil && l.Firewalls != nil && l.Tags != nil &&
		l.IPs != nil
}

// CanonicalTag returns tag in the account's letter case, which paths and filters need.
func (l Listings) CanonicalTag(tag string) string {
	return cmp.Or(l.Tags[strings.ToLower(tag)].Name, tag)
}

// FindProject returns the project with that ID or name, or else with that name in another letter case.
func (l Listings) FindProject(reference string) (match godo.Project, exists bool) {
	for _, project := range lists.SortedValues(l.Projects) {
		if project.ID == reference || project.Name == reference {
			return project, true
		}
		if strings.EqualFold(project.Name, reference) {
			match = project
		}
	}
	return match, match.ID != ""
}

// ListUnassignedIPs returns the account's reserved IPs that are on no droplet, in order.
func (l Listings) ListUnassignedIPs() []netip.Addr {
	addresses := slices.SortedFunc(maps.Keys(l.IPs), netip.Addr.Compare)
	return lists.Filter(addresses, func(address netip.Addr) bool { return l.IPs[address].Droplet == nil })
}

// A Catalog has the listings that only some plans need. A nil map has not been read.
type Catalog struct {
	Regions map[string]godo.Region
	Sizes   map[string]godo.Size
	VPCs    map[string]*godo.VPC
	SSHKeys map[int]godo.Key
	// ResourceLimits has the team's limits by resource. It is empty if the token may not read them.
	ResourceLimits map[string]int64
	// Images has, for each requested slug or ID, that image under the same key. If there is
	// no such image, it has all images by slug or else by ID, for finding one by its name.
	Images map[string]map[string]godo.Image
	// ProjectResources has the resources of each requested project ID, by URN.
	ProjectResources map[string]map[string]godo.ProjectResource
}

// A CatalogRequest selects parts of a [Catalog].
type CatalogRequest struct {
	Regions, Sizes, VPCs, SSHKeys, ResourceLimits bool
	Images, ProjectIDs                            []string
}

// FindMissing returns the part of request that c lacks, without duplicates.
func (c Catalog) FindMissing(request CatalogRequest) CatalogRequest {
	isImageMissing := func(reference string) bool { return c.Images[reference] == nil }
	isProjectMissing := func(id string) bool { return c.ProjectResources[id] == nil }
	return CatalogRequest{
		Regions:        request.Regions && c.Regions == nil,
		Sizes:          request.Sizes && c.Sizes == nil,
		VPCs:           request.VPCs && c.VPCs == nil,
		SSHKeys:        request.SSHKeys && c.SSHKeys == nil,
		ResourceLimits: request.ResourceLimits && c.ResourceLimits == nil,
		Images:         lists.SortedUnique(lists.Filter(request.Images, isImageMissing)),
		ProjectIDs:     lists.SortedUnique(lists.Filter(request.ProjectIDs, isProjectMissing)),
	}
}

// Satisfies reports whether c has everything that request selects.
func (c Catalog) Satisfies(request CatalogRequest) bool {
	missing := c.FindMissing(request)
	isListingMissing := missing.Regions || missing.Sizes || missing.VPCs || missing.SSHKeys || missing.ResourceLimits
	return !isListingMissing && len(missing.Images)+len(missing.ProjectIDs) == 0
}

// An Account has the status and the limits of the token's account.
type Account struct {
	Name string // the team and the user
	// ID is the UUID of the team, or else of the user. It is never shown or saved, so that it can key digests.
	ID string
	// LockReason is set if DigitalOcean has locked the account.
	LockReason string
	// A limit is [UnknownLimit] if the API omits it.
	DropletLimit, IPLimit, VolumeLimit int
}

// UnknownLimit is the value of [api.Quota.Limit] that every demand fits.
const UnknownLimit = -1

// A UserKey is one of the user's own SSH public keys.
type UserKey struct {
	Fingerprint  string
	IdentityFile string // the file for ssh to offer, if it is known
	// IsMissingFromAccount is true if the account's keys have been read, and do not include this key.
	IsMissingFromAccount bool
}

// ParseUserKeys parses lines of an authorized_keys file. identityFiles has the private key's file for a line.
func (c Catalog) ParseUserKeys(lines []string, identityFiles map[string]string) []UserKey {
	isInAccount := map[string]bool{}
	for _, key := range c.SSHKeys {
		isInAccount[store.ComputeSSHFingerprint(key.PublicKey)] = true
	}
	var keys []UserKey
	for _, line := range lines {
		if fingerprint := store.ComputeSSHFingerprint(line); fingerprint != "" {
			isMissing := len(c.SSHKeys) > 0 && !isInAccount[fingerprint]
			keys = append(keys, UserKey{fingerprint, identityFiles[line], isMissing})
		}
	}
	return keys
}

// ParsePublicKeys returns the keys in an entry of ssh_keys that is the text of a .pub file. They have no ID.
func ParsePublicKeys(text string) []godo.Key {
	var keys []godo.Key
	remaining := []byte(text)
	for {
		key, comment, _, rest, err := ssh.ParseAuthorizedKey(remaining)
		if err != nil {
			return keys
		}
		fingerprint := ssh.FingerprintLegacyMD5(key)
		keys = append(keys, godo.Key{
			Name: cmp.Or(sanitize.EscapeControls(comment), fingerprint), Fingerprint: fingerprint,
			PublicKey: strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key))),
		})
		remaining = rest
	}
}

// IsDeleted reports whether d is archived, or is the zero value that a listing gives for a missing ID.
func IsDeleted(d godo.Droplet) bool { return d.ID == 0 || d.Status == "archive" }

// HasBackups reports whether the backups of d are enabled.
func HasBackups(d godo.Droplet) bool { return slices.Contains(d.Features, "backups") }

// GetAssignedDropletID returns the ID of the droplet that ip is assigned to, or 0.
func GetAssignedDropletID(ip godo.ReservedIP) int { return cmp.Or(ip.Droplet, &godo.Droplet{}).ID }

// GetAttachedDropletID returns the ID of the droplet that v names, or 0. The API's value can be stale.
func GetAttachedDropletID(v godo.Volume) int { return cmp.Or(v.DropletIDs...) }

// GetRegionSlug returns "" for a nil region.
func GetRegionSlug(region *godo.Region) string { return cmp.Or(region, &godo.Region{}).Slug }

// ParseAddress returns the zero address for text that is not an address.
func ParseAddress(text string) netip.Addr {
	address, _ := netip.ParseAddr(text)
	return address
}

// ListingPageSize is the maximum number of items that one request lists.
const ListingPageSize = 200
