package api

import (
	"cmp"
	"path"
)

// A Volume is a block storage volume that each node of a group has. It outlives the node's droplet.
type Volume struct {
	// Name has lower-case letters, digits, hyphens and underscores.
	Name string
	// Size is in GiB, and can only grow.
	Size int
	// Mount is the mount path. The default is /mnt/NAME.
	Mount string
	// Filesystem is "ext4", which is the default, or "xfs".
	Filesystem string
}

// MaxVolumeSize is DigitalOcean's limit on [Volume.Size].
const MaxVolumeSize = 16384

// MountPath returns Mount, or its default.
func (v Volume) MountPath() string { return path.Clean(cmp.Or(v.Mount, "/mnt/"+v.Name)) }

// FilesystemType returns Filesystem, or its default.
func (v Volume) FilesystemType() string { return cmp.Or(v.Filesystem, "ext4") }

// A VolumePolicy selects what happens to the volumes of nodes that are removed.
type VolumePolicy int

// The volume policies.
const (
	RejectVolumeRemoval VolumePolicy = iota // a node that has volumes is not removed
	KeepVolumes                             // they are attached again if their node returns
	DeleteVolumes
)
