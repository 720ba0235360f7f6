package api

import (
	"net/netip"
	"slices"
	"time"

	"github.com/flotilla/flotilla/diag"
)

// A Report describes a cluster at one point in time.
type Report struct {
	Cluster *Cluster
	// Nodes has the spec's nodes, and then the nodes that were removed from the spec.
	Nodes    []NodeStatus
	Openings []Opening
	Bill     Bill
	// Notes has the text of each note in Diagnostics.
	Notes []string
	// Warnings are user_data errors that may be intended, or that affect no droplet about to be created.
	Warnings []error
	// Diagnostics has the notes and the warnings, with their codes.
	Diagnostics []Diagnostic
	// WrongKey is true if the spec's key is not the key that the cluster's droplets were created with.
	WrongKey bool
}

// MatchesSpec reports whether it is known that no node is stale, awaits pruning, or is partially updated.
// A cluster matches its spec if that holds, and the plan of an up has no changes.
func (r Report) MatchesSpec() bool {
	differs := func(node NodeStatus) bool {
		return len(node.Stale) > 0 || node.StaleUnknown || node.FilesOutdated || node.Departed
	}
	unreconciledCodes := []diag.Code{
		diag.PruneRequired, diag.ReplaceUnfinished, diag.ResizeUnfinished, diag.NodePoweredOff,
		diag.RestoreUnfinished, diag.ImportUnfinished,
	}
	isUnreconciled := func(note Diagnostic) bool { return slices.Contains(unreconciledCodes, note.Code) }
	return !slices.ContainsFunc(r.Nodes, differs) && !slices.ContainsFunc(r.Diagnostics, isUnreconciled)
}

// A State is the progress of a node.
type State string

// The states. All but StateOff are in order of progress.
const (
	StateMissing  State = "missing"
	StateCreating State = "creating"
	StateActive   State = "active"
	StateAssigned State = "assigned"
	StateReady    State = "ready" // its probe has passed
	StateOff      State = "off"
)

// A NodeStatus is a node with its existing resources.
type NodeStatus struct {
	Node
	// Droplet is zero if the node has none.
	Droplet Droplet
	// OtherDroplets are the IDs of the node's further droplets, while a replace is unfinished.
	OtherDroplets []int
	State         State
	// HoldsIP is true if IP is assigned to Droplet. SharesIP is true if IP belongs to the whole group.
	HoldsIP, SharesIP bool
	// Stale names the settings in which Droplet differs from the spec.
	Stale []string
	// Differences has the old and the new value of each of Stale.
	Differences []Difference
	// StaleUnknown is true if Stale cannot be computed, as when the user_data cannot be rendered.
	StaleUnknown bool
	// FilesOutdated is true if the managed files of Droplet differ from the spec, or their update was interrupted.
	FilesOutdated bool
	// ReplaceByNameOnly is true if the node is imported, or its boot disk may have the only
	// copy of its data, so that a replace of the stale nodes skips it.
	ReplaceByNameOnly bool
	// Imported is true if the cluster did not create Droplet.
	Imported bool
	// Unready is true if the node is not running, lacks its IP or a volume, or has failed its probe.
	Unready bool
	// ProbeFailed is true if Droplet is running, and failed the last probe that was run on it.
	ProbeFailed bool
	// Volumes are the node's existing volumes.
	Volumes []VolumeStatus
	// HostKey is the SSH host key in known_hosts format, if it is derived from the cluster's key.
	HostKey string
	SSHUser string
	// Departed is true if the node was removed from the spec. Index is then meaningless.
	Departed bool
}

// A VolumeStatus is an existing volume of a node.
type VolumeStatus struct {
	ID, Name string
	// Block is the name of its [Volume] in the spec.
	Block string
	// Size is in GiB.
	Size int
}

// A Bill lists a cluster's billed resources. Costs are in dollars per month.
type Bill struct {
	// Droplets, IPs and Volumes are counts.
	Droplets, IPs, Volumes int
	KeptVolumes            []KeptVolume
	// Snapshots are sorted oldest first.
	Snapshots []VolumeSnapshot
	// HasUnlistedSnapshots is true if the cluster has snapshots that the token may not list. Monthly excludes them.
	HasUnlistedSnapshots bool
	// IdleIPs are unassigned, and therefore billed. IdleMonthly is their part of Monthly.
	IdleIPs     []netip.Addr
	IdleMonthly float64
	// Monthly is at list prices. It excludes traffic, and backups that were enabled outside flotilla.
	Monthly float64
}

// A KeptVolume is attached to none of the cluster's droplets, and is still billed.
type KeptVolume struct {
	Name string
	// Size is in GiB.
	Size    int
	Monthly float64
	// IsPrevious is true if a restore or an import has given its node another volume.
	IsPrevious bool
}

// A VolumeSnapshot is a named set of snapshots, one for each volume of some nodes.
type VolumeSnapshot struct {
	Name    string
	Created time.Time
	Nodes   []string
	// Size is the billed size, in GiB.
	Size    float64
	Monthly float64
}

// A Summary describes one cluster of an account.
type Summary struct {
	Name string
	// Created is zero if only tags are left of the cluster.
	Created time.Time
	Bill    Bill
	// Lock describes the holder of the cluster's lock, if there is one.
	Lock string
	// HalfReplaced names the nodes that an unfinished replace has left with more than one droplet.
	HalfReplaced []string
	// Strays are not included in Bill.
	Strays []Stray
}

// A Stray is an unmanaged droplet: it has a cluster's tags, as a clone does, and the cluster does not own it.
type Stray struct {
	Droplet
	Monthly float64
}

// A Quota is one of the account's limits, with a plan's demand on it.
type Quota struct {
	// What is "droplets", "reserved IPs", "volumes" or "GiB of volumes".
	What string
	// Used is the current usage, and Need is what the plan adds.
	Used, Need int
	// Limit is -1 if the API does not report it.
	Limit int
}

// Fits reports whether the limit allows Need more.
func (q Quota) Fits() bool { return q.Need <= 0 || q.Limit < 0 || q.Used+q.Need <= q.Limit }
