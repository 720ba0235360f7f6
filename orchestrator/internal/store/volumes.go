package store

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/digitalocean/godo"
)

const volumeDescriptionFormat = "flotilla v2 volume %s %s %s"

// VolumeDescription returns a volume's ownership label. It is part of the create request, and is immutable.
func (c ClusterName) VolumeDescription(node NodeKey, block string) string {
	return fmt.Sprintf(volumeDescriptionFormat, c, node, block)
}

var invalidVolumeNamePattern = regexp.MustCompile(`^[^a-z]+|[^a-z0-9]+`)

// VolumeName returns the name by which a node finds the device. Names are unique in a region,
// so a resent request cannot create a second volume.
func (c ClusterName) VolumeName(node, block string) string {
	return formatVolumePrefix(node, block) + c.formatVolumeSuffix(NewNodeKey(node), block)
}

// RestoredVolumeName is [ClusterName.VolumeName] for a volume whose label has that serial.
func (c ClusterName) RestoredVolumeName(node, block string, serial int) string {
	return formatVolumePrefix(node, block) + c.formatVolumeSuffix(NewNodeKey(node), block+":"+strconv.Itoa(serial))
}

func formatVolumePrefix(node, block string) string {
	prefix := strings.ToLower(node[:min(len(node), 30)] + "-" + block)
	return strings.TrimLeft(invalidVolumeNamePattern.ReplaceAllString(prefix, "-"), "-")
}

func (c ClusterName) formatVolumeSuffix(node NodeKey, block string) string {
	return "-" + ComputeDigest(8, string(c), string(node), block)
}

// A VolumeLabel identifies a node's volume. A volume cannot be renamed, so one that was
// imported or restored has its label in a tag.
type VolumeLabel struct {
	Node  NodeKey
	Block string
	// Serial orders the volumes of one node and block. The highest is in use. It is 0 if the volume has no such tag.
	Serial int
	// Snapshot is the name of the snapshot that the volume was restored from, if any.
	Snapshot string
}

// IsImported reports whether the cluster did not create the volume.
func (l VolumeLabel) IsImported() bool { return l.Serial > 0 && l.Snapshot == "" }

// VolumeLabelTag encodes label. The digest of volumeName keeps a copy of the tag from labelling another volume.
func (c ClusterName) VolumeLabelTag(label VolumeLabel, volumeName string) string {
	tag := c.formatTag(KindVolumeLabel, string(label.Node), label.Block, strconv.Itoa(label.Serial),
		ComputeDigest(8, volumeName), label.Snapshot)
	return strings.TrimSuffix(tag, ":")
}

var volumeLabelPattern = regexp.MustCompile(`^(\w{8}):([\w-]+):(\d{1,9}):\w{8}:?([\w-]*)$`)

// ParseVolume decodes the ownership label of v, from a tag or else from its description.
// A clone has another name, and is unowned.
func (c ClusterName) ParseVolume(v godo.Volume) (label VolumeLabel, isOwned bool) {
	for _, tag := range v.Tags {
		fields, _ := c.parseFields(tag, KindVolumeLabel)
		if match := volumeLabelPattern.FindStringSubmatch(fields); match != nil {
			tagged := VolumeLabel{NodeKey(match[1]), match[2], parseNumber(match[3]), match[4]}
			if strings.EqualFold(tag, c.VolumeLabelTag(tagged, v.Name)) {
				return tagged, true
			}
		}
	}
	var cluster ClusterName
	_, err := fmt.Sscanf(v.Description, volumeDescriptionFormat, &cluster, &label.Node, &label.Block)
	return label, err == nil && cluster == c && strings.HasSuffix(v.Name, c.formatVolumeSuffix(label.Node, label.Block))
}

// FormatDevicePath returns the block device of the volume with volumeName, on a droplet.
func FormatDevicePath(volumeName string) string {
	return "/dev/disk/by-id/scsi-0DO_Volume_" + volumeName
}
