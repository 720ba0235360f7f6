package simulator

import (
	"crypto/md5"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// An Account is the simulator's entire resource state. It can be serialized as JSON.
type Account struct {
	Droplets  []*Droplet  `json:"droplets"`
	IPs       []*IP       `json:"reserved_ips"`
	Projects  []*Project  `json:"projects"`
	Firewalls []*Firewall `json:"firewalls"`
	Tags      []*Tag      `json:"tags"`
	Keys      []*Key      `json:"ssh_keys"`
	Volumes   []*Volume   `json:"volumes"`
	Snapshots []*Snapshot `json:"snapshots,omitempty"`
	Images    []*Image    `json:"images,omitempty"`

	// DetachedWhileRunning names each volume whose droplet was running at a detach or droplet delete request.
	DetachedWhileRunning []string  `json:"torn_volumes"`
	Pending              []*Action `json:"pending"` // on droplets and volumes

	Released          []*IP     `json:"released_ips"` // still readable, no longer billed
	ReleasedAddresses []string  `json:"free_ips"`     // released addresses, oldest first
	Actions           []*Action `json:"actions"`
	// Counters from which IDs and addresses are generated.
	Serial              int `json:"serial"`
	CreatedDropletCount int `json:"droplets_made"`
	CreatedIPCount      int `json:"ips_made"`
}

// A Droplet stores every field of its create request, which the real API never returns.
type Droplet struct {
	ID         int      `json:"id"`
	Name       string   `json:"name"`
	Status     string   `json:"status"`
	Region     string   `json:"region"`
	Size       string   `json:"size"`
	Image      string   `json:"image"`
	VPC        string   `json:"vpc"`
	Project    string   `json:"project"`
	Tags       []string `json:"tags"`
	SSHKeys    []string `json:"ssh_keys"` // by name
	IPv6       bool     `json:"ipv6"`
	Monitoring bool     `json:"monitoring"`
	Backups    bool     `json:"backups"`
	Disk       int      `json:"disk,omitempty"` // in GiB; 0 means the disk size of Size
	UserData   string   `json:"user_data"`
	PublicIP   string   `json:"public_ip"`
	PrivateIP  string   `json:"private_ip"`

	CreatedAt           time.Time `json:"created_at"`
	ListedAt            time.Time `json:"listed_at,omitzero"`
	TaggedAt            time.Time `json:"tagged_at,omitzero"`
	ActiveAt            time.Time `json:"active_at,omitzero"`
	GoneAt              time.Time `json:"gone_at,omitzero"`
	ReportedActiveUntil time.Time `json:"seems_on_until,omitzero"`
}

// An IP is a reserved IP.
type IP struct {
	Address   string `json:"ip"`
	Region    string `json:"region"`
	Project   string `json:"project"`
	DropletID int    `json:"droplet_id"`

	Pending    *Action   `json:"pending,omitempty"`
	ListedAt   time.Time `json:"listed_at,omitzero"`
	ReadableAt time.Time `json:"readable_at,omitzero"`
	// Until StaleUntil, the API reports the IP as assigned to StaleDropletID.
	StaleUntil     time.Time `json:"stale_until,omitzero"`
	StaleDropletID int       `json:"stale_droplet_id,omitempty"`
}

// An Action is an asynchronous operation on a droplet, a volume or an IP.
type Action struct {
	ID         int       `json:"id"`
	Type       string    `json:"type"`
	Region     string    `json:"region"`
	IP         string    `json:"ip,omitempty"`
	DropletID  int       `json:"droplet_id,omitempty"`
	Volume     string    `json:"volume,omitempty"`
	TargetSize string    `json:"to,omitempty"` // the target size of a resize
	ShouldFail bool      `json:"fails,omitempty"`
	StartedAt  time.Time `json:"started_at"`
	EndsAt     time.Time `json:"ends_at"`
}

// A Project groups resources.
type Project struct {
	ID          string `json:"id"`
	Name        string `json:"name"`
	Description string `json:"description"`
	Purpose     string `json:"purpose"`
	IsDefault   bool   `json:"is_default"`

	CreatedAt     time.Time `json:"created_at"`
	ListedAt      time.Time `json:"listed_at,omitzero"`
	NonEmptyUntil time.Time `json:"full_until,omitzero"`
}

// A Tag has a case-insensitive name, stored in the letter case of its first use.
type Tag struct {
	Name     string    `json:"name"`
	ListedAt time.Time `json:"listed_at,omitzero"`
	UsableAt time.Time `json:"usable_at,omitzero"`
}

// A Key is an SSH key.
type Key struct {
	ID          int    `json:"id"`
	Name        string `json:"name"`
	Fingerprint string `json:"fingerprint"`
	PublicKey   string `json:"public_key"`

	UsableAt time.Time `json:"usable_at,omitzero"`
}

// PublicKey is the SSH key of a new simulated account. It has no private key.
const PublicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA simulated"

func findFirst[T any](items []*T, predicate func(*T) bool) *T {
	if i := slices.IndexFunc(items, predicate); i >= 0 {
		return items[i]
	}
	return nil
}

func filterItems[T any](items []T, predicate func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !predicate(item) })
}

// Droplet returns the droplet whose ID is id, or nil.
func (a *Account) Droplet(id int) *Droplet {
	i, ok := slices.BinarySearchFunc(a.Droplets, id, func(d *Droplet, id int) int { return d.ID - id })
	if !ok {
		return nil
	}
	return a.Droplets[i]
}

// FindDropletByName returns the oldest droplet whose Name is name, or nil.
func (a *Account) FindDropletByName(name string) *Droplet {
	return findFirst(a.Droplets, func(d *Droplet) bool { return d.Name == name })
}

// IP returns the reserved IP whose Address is address, or nil.
func (a *Account) IP(address string) *IP {
	return findFirst(a.IPs, func(ip *IP) bool { return ip.Address == address })
}

// FindIPByDroplet returns the reserved IP that is assigned to dropletID, or nil.
func (a *Account) FindIPByDroplet(dropletID int) *IP {
	return findFirst(a.IPs, func(ip *IP) bool { return ip.DropletID == dropletID })
}

func (a *Account) findProject(id string) *Project {
	return findFirst(a.Projects, func(p *Project) bool {
		isDefaultMatch := id == "default" && p.IsDefault
		return p.ID == id || isDefaultMatch
	})
}

func (a *Account) findTag(name string) *Tag {
	return findFirst(a.Tags, func(t *Tag) bool { return strings.EqualFold(t.Name, name) })
}

// AddDroplet adds an active droplet in nyc3.
func (a *Account) AddDroplet(name string, tags ...string) *Droplet {
	a.CreatedDropletCount++
	droplet := &Droplet{
		ID:   3_000_000_000 + a.CreatedDropletCount, // real IDs exceed 2³¹
		Name: name, Status: "active", Region: "nyc3", Size: "s-1vcpu-1gb", Image: "ubuntu-24-04-x64",
		Project:   a.findProject("default").ID,
		PublicIP:  allocateAddress(a.CreatedDropletCount, "198.51.100.0", "198.18.0.0"),
		PrivateIP: allocateAddress(a.CreatedDropletCount, "10.108.0.0", "10.108.0.0"),
		CreatedAt: time.Now(),
	}
	for _, name := range tags {
		droplet.Tags = append(droplet.Tags, a.addTag(name, time.Time{}).Name)
	}
	a.Droplets = append(a.Droplets, droplet)
	return droplet
}

// AddIP reserves an IP in the default project.
func (a *Account) AddIP(region string) *IP {
	a.CreatedIPCount++
	ip := &IP{
		Address: allocateAddress(a.CreatedIPCount, "203.0.113.0", "198.19.0.0"), Region: region,
		Project: a.findProject("default").ID,
	}
	a.IPs = append(a.IPs, ip)
	return ip
}

// AddProject adds an empty project.
func (a *Account) AddProject(name, description string) *Project {
	project := &Project{
		ID: formatUUID(a.allocateSerial()), Name: name, Description: description, Purpose: "Other",
		CreatedAt: time.Now(),
	}
	a.Projects = append(a.Projects, project)
	return project
}

// AddKey adds an SSH key. It returns nil if publicKey is not a valid line of
// an authorized_keys file.
func (a *Account) AddKey(name, publicKey string) *Key {
	fields := strings.Fields(publicKey)
	if len(fields) < 2 {
		return nil
	}
	blob, err := base64.StdEncoding.DecodeString(fields[1])
	if err != nil {
		return nil
	}
	fingerprint := strings.ReplaceAll(fmt.Sprintf("% x", md5.Sum(blob)), " ", ":")
	key := &Key{ID: a.allocateSerial(), Name: name, Fingerprint: fingerprint, PublicKey: strings.TrimSpace(publicKey)}
	a.Keys = append(a.Keys, key)
	return key
}

func (a *Account) addTag(name string, listedAt time.Time) *Tag {
	tag := a.findTag(name)
	if tag == nil {
		tag = &Tag{Name: name, ListedAt: listedAt}
		a.Tags = append(a.Tags, tag)
	}
	return tag
}

// RemoveDroplet deletes a droplet immediately and unassigns its IP. Its tags are not deleted.
func (a *Account) RemoveDroplet(id int) {
	a.Droplets = slices.DeleteFunc(a.Droplets, func(d *Droplet) bool { return d.ID == id })
	if ip := a.FindIPByDroplet(id); ip != nil {
		ip.DropletID = 0
	}
}

// RemoveIP releases an IP immediately.
func (a *Account) RemoveIP(address string) {
	a.IPs = slices.DeleteFunc(a.IPs, func(ip *IP) bool { return ip.Address == address })
	a.ReleasedAddresses = append(a.ReleasedAddresses, address)
}

// RemoveUnusedTags deletes every tag that is on no droplet, no volume and no snapshot.
func (a *Account) RemoveUnusedTags() {
	for _, tag := range slices.Clone(a.Tags) {
		if findFirst(a.Droplets, func(d *Droplet) bool { return slices.Contains(d.Tags, tag.Name) }) == nil &&
			findFirst(a.Volumes, func(v *Volume) bool { return slices.Contains(v.Tags, tag.Name) }) == nil &&
			findFirst(a.Snapshots, func(s *Snapshot) bool { return slices.Contains(s.Tags, tag.Name) }) == nil {
			a.removeTag(tag.Name)
		}
	}
}

func (a *Account) removeTag(name string) {
	a.Tags = slices.DeleteFunc(a.Tags, func(t *Tag) bool { return t.Name == name })
	for _, d := range a.Droplets {
		d.Tags = deleteName(d.Tags, name)
	}
	for _, v := range a.Volumes {
		v.Tags = deleteName(v.Tags, name)
	}
	for _, snapshot := range a.Snapshots {
		snapshot.Tags = deleteName(snapshot.Tags, name)
	}
	for _, f := range a.Firewalls {
		f.Tags = deleteName(f.Tags, name)
	}
}

func deleteName(names []string, name string) []string {
	return slices.DeleteFunc(names, func(n string) bool { return n == name })
}

func (a *Account) allocateSerial() int {
	a.Serial++
	return a.Serial
}

func (a *Account) clone() *Account {
	var copied Account
	if err := json.Unmarshal(mustMarshal(a), &copied); err != nil {
		panic(err)
	}
	return &copied
}

// allocateAddress returns the address for index: in the /24 at base or, once that is exhausted,
// in the larger range at overflowBase. Neither range is routable on the internet.
func allocateAddress(index int, base, overflowBase string) string {
	offset := index + 10
	if offset > 254 {
		base = overflowBase
	}
	octets := netip.MustParseAddr(base).As4()
	octets[2] += byte(offset / 255)
	octets[3] = byte(offset % 255)
	return netip.AddrFrom4(octets).String()
}

func formatUUID(serial int) string { return fmt.Sprintf("00000000-0000-4000-8000-%012x", serial) }

// completeDueOperations applies every state change that is due at or before now.
func (s *Simulator) completeDueOperations(now time.Time) {
	account := &s.account
	for _, ip := range account.IPs {
		if ip.Pending != nil && !now.Before(ip.Pending.EndsAt) {
			s.completeIPAction(ip)
		}
	}
	for _, d := range slices.Clone(account.Droplets) {
		switch {
		case !d.GoneAt.IsZero() && !now.Before(d.GoneAt):
			account.RemoveDroplet(d.ID)
		case d.Status == "new" && !now.Before(d.ActiveAt):
			d.Status = "active"
		}
	}
	s.completePendingActions(now)
	account.Released = slices.DeleteFunc(account.Released, func(ip *IP) bool { return !now.Before(ip.StaleUntil) })
}
