package store

import (
	"regexp"
	"strings"
)

// MaxSnapshotNameLength keeps the tags that contain a snapshot's name within their limit.
const MaxSnapshotNameLength = 40

// maxSnapshotNodeLength limits the node's name in a label, which is only for display.
const maxSnapshotNodeLength = 100

var snapshotNamePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]*$`)

// IsValidSnapshotName reports whether a snapshot may have that lower-case name.
func IsValidSnapshotName(name string) bool {
	return len(name) <= MaxSnapshotNameLength && snapshotNamePattern.MatchString(name)
}

// A SnapshotLabel identifies the snapshot of one volume. It is that resource's name, since it has no description.
type SnapshotLabel struct {
	Snapshot string
	Node     NodeKey
	Block    string
	NodeName string
}

// FormatSnapshotLabel encodes label.
func (c ClusterName) FormatSnapshotLabel(label SnapshotLabel) string {
	nodeName := label.NodeName[:min(len(label.NodeName), maxSnapshotNodeLength)]
	return strings.Join([]string{c.ProjectName(), label.Snapshot, string(label.Node), label.Block, nodeName}, ".")
}

var snapshotLabelPattern = regexp.MustCompile(`^([a-z0-9_-]+)\.([a-z2-7]{8})\.([a-z0-9_-]+)\.([a-zA-Z0-9.-]+)$`)

// ParseSnapshotLabel decodes a result of [ClusterName.FormatSnapshotLabel].
func (c ClusterName) ParseSnapshotLabel(name string) (SnapshotLabel, bool) {
	fields, hasPrefix := strings.CutPrefix(name, c.ProjectName()+".")
	match := snapshotLabelPattern.FindStringSubmatch(fields)
	if !hasPrefix || match == nil {
		return SnapshotLabel{}, false
	}
	return SnapshotLabel{match[1], NodeKey(match[2]), match[3], match[4]}, true
}

// SnapshotTag shows that the cluster has that snapshot, without the scope to list snapshots.
// keyFingerprint is that of the key which the data was written with, if any.
func (c ClusterName) SnapshotTag(snapshot, keyFingerprint string) string {
	return strings.TrimSuffix(c.formatTag(KindSnapshot, snapshot, keyFingerprint), ":")
}

// ParseSnapshotTag decodes a result of [ClusterName.SnapshotTag].
func (c ClusterName) ParseSnapshotTag(tag string) (snapshot, keyFingerprint string, ok bool) {
	fields, ok := c.parseFields(tag, KindSnapshot)
	snapshot, keyFingerprint, _ = strings.Cut(fields, ":")
	return snapshot, keyFingerprint, ok
}

// IsSnapshotTag reports whether the lower-case tag is a result of [ClusterName.SnapshotTag], for any cluster.
func IsSnapshotTag(tag string) bool {
	cluster, ok := ParseClusterName(tag)
	return ok && cluster.HasKind(tag, KindSnapshot)
}

// RestoringTag marks the resources of an unfinished restore of snapshot.
func (c ClusterName) RestoringTag(snapshot string) string {
	return c.formatTag(KindRestoring, snapshot)
}

// FindRestoringTag returns the snapshot in a result of [ClusterName.RestoringTag] among tags, or "".
func (c ClusterName) FindRestoringTag(tags []string) (snapshot string) {
	for _, tag := range tags {
		if snapshot, ok := c.parseFields(tag, KindRestoring); ok {
			return snapshot
		}
	}
	return ""
}
