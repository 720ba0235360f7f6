package plan

import (
	"net/netip"
	"strconv"
)

// ReserveIPs gives each of Nodes an IP in Region. It uses orphaned IPs before it reserves new ones.
type ReserveIPs struct {
	Region string    `json:"region"`
	Nodes  []NodeRef `json:"nodes"`
}

// Info implements [Action].
func (a ReserveIPs) Info() ActionInfo { return newInfo(EffectWrite, "ip.reserve", a.Region) }

// AssignIP assigns a node's IP to a droplet, and polls until the API shows that.
type AssignIP struct {
	DropletRef
	Label   string        `json:"label,omitempty"`
	Refresh RefreshPolicy `json:"refresh"`
	Polling PollPolicy    `json:"polling"`
	// PollsSingleIP reads this IP alone, and not the listing.
	PollsSingleIP bool `json:"polls_single_ip,omitempty"`
}

// Info implements [Action].
func (a AssignIP) Info() ActionInfo { return newInfo(EffectWrite, "ip.assign", a.Name, a.Label) }

// A RefreshPolicy selects whether an IP is read again before it is assigned.
type RefreshPolicy string

// The refresh policies.
const (
	RefreshImmediately  RefreshPolicy = "immediately"
	RefreshUnlessNew    RefreshPolicy = "unless_new"    // no user can have moved an IP that this run has reserved
	RefreshUnlessRecent RefreshPolicy = "unless_recent" // also not if the listing is only seconds old
)

// A PollPolicy selects the poll interval of an assignment.
type PollPolicy string

// The poll policies.
const (
	PollBackground PollPolicy = "background" // slowly while other droplets boot, since nothing waits for this node
	PollBlocking   PollPolicy = "blocking"   // quickly, since other steps wait
	PollSparse     PollPolicy = "sparse"     // slowly enough for the hourly limit, in a long sequence of assignments
	PollFixed      PollPolicy = "fixed"      // every 2 s
)

// EnsureSharedIP moves a group's shared IP to a droplet that stays, unless it is on one. A failover or
// keepalived may move that IP at any time, so the executor reads it again and only then selects the droplet.
type EnsureSharedIP struct {
	// NodeRef is any node of the group.
	NodeRef
	Label string `json:"label"`
	// Preferred is probed first, if it is set and exists by then.
	Preferred *DropletRef `json:"preferred,omitempty"`
	// ExcludedIDs are the droplets that are about to be stopped or deleted.
	ExcludedIDs []int `json:"excluded_ids,omitempty"`
	// AcceptsUnready selects an unready droplet if none is ready. Otherwise the IP is then left where it is.
	AcceptsUnready bool `json:"accepts_unready,omitempty"`
	// SkipsProbe selects Preferred without probing it.
	SkipsProbe bool        `json:"skips_probe,omitempty"`
	Probes     ProbePolicy `json:"probes"`
}

// Info implements [Action].
func (a EnsureSharedIP) Info() ActionInfo {
	return newInfo(EffectWrite, "ip.ensure_shared", a.Name, a.Label)
}

// UnassignIP takes an IP off a droplet. It does nothing if the IP has moved to another droplet.
type UnassignIP struct {
	IP        netip.Addr `json:"ip"`
	DropletID int        `json:"droplet_id"`
	Label     string     `json:"label"`
}

// Info implements [Action].
func (a UnassignIP) Info() ActionInfo {
	return newInfo(EffectDestroy, "ip.unassign", a.IP.String(), strconv.Itoa(a.DropletID), a.Label)
}

// ReleaseIP releases an IP once it is unassigned. It does nothing if the IP has moved to an unowned droplet.
type ReleaseIP struct {
	IP netip.Addr `json:"ip"`
	// DropletID is the droplet that had the IP when the plan was computed, or 0.
	DropletID int `json:"droplet_id,omitempty"`
}

// Info implements [Action].
func (a ReleaseIP) Info() ActionInfo { return newInfo(EffectDestroy, "ip.release", a.IP.String()) }
