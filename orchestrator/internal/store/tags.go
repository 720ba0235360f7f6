package store

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/flotilla/flotilla/internal/lists"
)

const (
	// TagPrefix starts each of flotilla's own tags.
	TagPrefix    = "flotilla:"
	maxTagLength = 255
)

// A TagKind is the word that follows the version in a versioned tag.
type TagKind string

// The kinds of tags that have fields.
const (
	KindRecord         TagKind = "node"
	KindSegment        TagKind = "ledger"
	KindRolloutTargets TagKind = "replace"
	KindUserTagLabel   TagKind = "tag"
	KindPendingTag     TagKind = "owed"
	KindSSHKey         TagKind = "key"
	KindLogin          TagKind = "login"
	KindFiles          TagKind = "files"
	KindClusterID      TagKind = "id"
	KindKeyFingerprint TagKind = "trust"
	// KindUnverified is on a droplet from its creation until it has passed its probes.
	KindUnverified TagKind = "unverified"
	// KindGated replaces KindUnverified on a replacement droplet that blocks at boot until it has its IP.
	KindGated TagKind = "gated"

	KindVolumeLabel TagKind = "block"
	KindImported    TagKind = "imported"
	KindSnapshot    TagKind = "snapshot"
	// KindRestoring is on the new volumes and droplets of a restore. Deleting it commits the restore for all nodes.
	KindRestoring TagKind = "restoring"
)

// The kinds of tags that have no fields. See [ClusterName.FlagTag].
const (
	KindTeardown TagKind = "ending"   // exists while a down is unfinished
	KindProtect  TagKind = "protect"  // on each droplet of a protected cluster
	KindLeft     TagKind = "left"     // on a droplet whose leave has passed
	KindResizing TagKind = "resizing" // on a droplet that a resize must power on again
	KindBackups  TagKind = "backups"  // on a droplet whose backups were enabled in place
	KindArgon2   TagKind = "slow"     // on a droplet whose digest has [SchemeArgon2]
	KindDeleting TagKind = "deleting" // on a droplet, before its delete request is sent
	KindVolume   TagKind = "volume"   // on each volume
	KindAborting TagKind = "aborting" // exists while a rollback deletes the resources of a restore
)

// v2Kinds would be mishandled by a release that does not know them. Their version makes it reject the cluster.
var v2Kinds = []TagKind{
	KindClusterID, KindProtect, KindKeyFingerprint, KindArgon2, KindVolume,
	KindVolumeLabel, KindImported, KindSnapshot, KindRestoring, KindAborting,
}

// MetadataKinds are the kinds of [ClusterName.MetadataTags].
var MetadataKinds = []TagKind{KindClusterID, KindKeyFingerprint, KindProtect}

var (
	validTagPattern   = regexp.MustCompile(`^[a-zA-Z0-9_:-]{1,255}$`)
	tagVersionPattern = regexp.MustCompile(`^:(v\d+):`)
)

// IsValidTag reports whether DigitalOcean accepts tag as a name.
func IsValidTag(tag string) bool { return validTagPattern.MatchString(tag) }

// IsInternalTag reports whether tag is flotilla's own, of any cluster.
func IsInternalTag(tag string) bool { return strings.HasPrefix(strings.ToLower(tag), TagPrefix) }

// ClusterTag returns the tag that each of the cluster's droplets has.
func (c ClusterName) ClusterTag() string { return TagPrefix + string(c) }

// GroupTag returns the tag that each droplet of group has.
func (c ClusterName) GroupTag(group string) string {
	return c.ClusterTag() + ":group:" + strings.ToLower(group)
}

// ParseGroupTag returns the lower-case group in a result of [ClusterName.GroupTag].
func (c ClusterName) ParseGroupTag(tag string) (group string, ok bool) {
	return strings.CutPrefix(strings.ToLower(tag), c.GroupTag(""))
}

// FlagTag returns the tag of a kind that has no fields.
func (c ClusterName) FlagTag(kind TagKind) string { return c.formatTag(kind) }

// PendingTag records that the next droplet of node must get userTag, which a user had added to its previous droplet.
func (c ClusterName) PendingTag(node NodeKey, userTag string) string {
	return c.formatTag(KindPendingTag, string(node), ComputeDigest(8, strings.ToLower(userTag)))
}

// BatchTag marks the droplets that one up creates as unverified.
func (c ClusterName) BatchTag(batch string) string { return c.formatTag(KindUnverified, batch) }

// ReplacementTag marks one droplet of a replace as unverified. kind is [KindUnverified] or [KindGated].
func (c ClusterName) ReplacementTag(kind TagKind, node NodeKey, generation int) string {
	return c.formatTag(kind, string(node), strconv.Itoa(generation))
}

// FilesTag records that the droplet with record has, or may have, the managed files with digestInput.
// The empty digestInput means no files. The salt makes the tag unique to the droplet.
func (c ClusterName) FilesTag(record Record, digestInput string) string {
	return c.formatTag(KindFiles, string(record.Node), ComputeDigest(8, record.Salt, string(KindFiles), digestInput))
}

// ListFilesTags returns each of tags that is a result of [ClusterName.FilesTag].
func (c ClusterName) ListFilesTags(tags []string) []string {
	return lists.Filter(tags, func(tag string) bool { return c.HasKind(tag, KindFiles) })
}

// LoginTag records the SSH user, for commands that have no spec. A tag cannot contain a dot.
func (c ClusterName) LoginTag(user string) string {
	return c.formatTag(KindLogin, strings.Split(user, ".")...)
}

// ParseLoginTag returns the user in a result of [ClusterName.LoginTag].
func (c ClusterName) ParseLoginTag(tag string) (user string, ok bool) {
	user, ok = c.parseFields(tag, KindLogin)
	return strings.ReplaceAll(user, ":", "."), ok
}

// MetadataTags returns a copy of metadata for each droplet, which survives the deletion of the cluster's project.
func (c ClusterName) MetadataTags(metadata Metadata) []string {
	var tags []string
	if metadata.ID != "" {
		tags = append(tags, c.formatTag(KindClusterID, metadata.ID))
	}
	if metadata.KeyFingerprint != "" {
		tags = append(tags, c.formatTag(KindKeyFingerprint, metadata.KeyFingerprint))
	}
	if metadata.IsProtected {
		tags = append(tags, c.FlagTag(KindProtect))
	}
	return tags
}

// ParseMetadataTags is the inverse of [ClusterName.MetadataTags]. It ignores other tags.
func (c ClusterName) ParseMetadataTags(tags []string) Metadata {
	var metadata Metadata
	for _, tag := range tags {
		if id, ok := c.parseFields(tag, KindClusterID); ok {
			metadata.ID = id
		}
		if fingerprint, ok := c.parseFields(tag, KindKeyFingerprint); ok {
			metadata.KeyFingerprint = fingerprint
		}
		if c.HasKind(tag, KindProtect) {
			metadata.IsProtected = true
		}
	}
	return metadata
}

// UserTagLabel accompanies each userTag from the spec. It distinguishes a tag that was removed
// from the spec from a tag that a user added manually.
func (c ClusterName) UserTagLabel(userTag string) string {
	return c.formatTag(KindUserTagLabel, ComputeDigest(8, strings.ToLower(userTag)))
}

// SSHKeyTag records an SSH key that a droplet was created with.
// group is the group that named the key, or "" if the droplet got it by default.
func (c ClusterName) SSHKeyTag(fingerprint, group string) string {
	return strings.TrimSuffix(c.formatTag(KindSSHKey, fingerprint, strings.ToLower(group)), ":")
}

// ParseSSHKeyTag returns the fingerprint in a result of [ClusterName.SSHKeyTag].
func (c ClusterName) ParseSSHKeyTag(tag string) (fingerprint string, ok bool) {
	fields, ok := c.parseFields(tag, KindSSHKey)
	fingerprint, _, _ = strings.Cut(fields, ":")
	return fingerprint, ok
}

// ComputeSSHFingerprint returns a digest of the key in a line of an authorized_keys file, or "" if the line has none.
func ComputeSSHFingerprint(publicKey string) string {
	if fields := strings.Fields(publicKey); len(fields) > 1 {
		return ComputeDigest(16, fields[1])
	}
	return ""
}

// ParseTagVersion returns the format version of tag, and whether tag belongs to the cluster.
// The cluster tag and the group tags have the empty version.
func (c ClusterName) ParseTagVersion(tag string) (version string, isOwned bool) {
	rest, hasPrefix := strings.CutPrefix(strings.ToLower(tag), c.ClusterTag())
	if !hasPrefix {
		return "", false
	}
	if match := tagVersionPattern.FindStringSubmatch(rest); match != nil {
		return match[1], true
	}
	return "", rest == "" || strings.HasPrefix(rest, ":group:")
}

// IsSupportedTag reports whether this release may change a cluster that has tag. A later release
// adds a kind to v1 if it is safe to ignore, and otherwise to v2.
func (c ClusterName) IsSupportedTag(tag string) bool {
	version, _ := c.ParseTagVersion(tag)
	return version == "" || version == "v1" || c.HasKind(tag, v2Kinds...)
}

// HasKind reports whether tag belongs to the cluster and has one of kinds.
func (c ClusterName) HasKind(tag string, kinds ...TagKind) bool {
	for _, kind := range kinds {
		rest, hasKind := c.cutKind(tag, kind)
		isWholeField := rest == "" || rest[0] == ':'
		if hasKind && isWholeField {
			return true
		}
	}
	return false
}

// parseFields returns the text that follows kind in tag.
func (c ClusterName) parseFields(tag string, kind TagKind) (fields string, ok bool) {
	rest, ok := c.cutKind(tag, kind)
	if !ok {
		return "", false
	}
	return strings.CutPrefix(rest, ":")
}

// cutKind returns the lower-case tag without the prefix that formatTag gives to kind.
func (c ClusterName) cutKind(tag string, kind TagKind) (rest string, ok bool) {
	rest = strings.ToLower(tag)
	for _, prefix := range [...]string{TagPrefix, string(c), ":", kind.getVersion(), ":", string(kind)} {
		rest, ok = strings.CutPrefix(rest, prefix)
		if !ok {
			return "", false
		}
	}
	return rest, true
}

func (c ClusterName) formatTag(kind TagKind, fields ...string) string {
	return strings.Join(append([]string{c.ClusterTag(), kind.getVersion(), string(kind)}, fields...), ":")
}

func (k TagKind) getVersion() string {
	if slices.Contains(v2Kinds, k) {
		return "v2"
	}
	return "v1"
}

// splitIntoTags distributes items over as few tags with prefix as the length limit allows.
func splitIntoTags(prefix string, items []string) []string {
	var tags []string
	for _, item := range items {
		last := len(tags) - 1
		if last >= 0 && len(tags[last])+1+len(item) <= maxTagLength {
			tags[last] += "-" + item
		} else {
			tags = append(tags, prefix+":"+item)
		}
	}
	return tags
}

// RolloutTargets has, for each node of an unfinished replace, the last generation to delete.
type RolloutTargets map[NodeKey]int

// RolloutTargetTags encodes targets.
func (c ClusterName) RolloutTargetTags(targets RolloutTargets) []string {
	var items []string
	for _, key := range lists.SortedKeys(targets) {
		items = append(items, string(key)+strconv.Itoa(targets[key]))
	}
	return splitIntoTags(c.formatTag(KindRolloutTargets), items)
}

// ParseRolloutTargets decodes one result of [ClusterName.RolloutTargetTags].
func (c ClusterName) ParseRolloutTargets(tag string) (RolloutTargets, bool) {
	fields, ok := c.parseFields(tag, KindRolloutTargets)
	if !ok {
		return nil, false
	}
	targets := RolloutTargets{}
	for item := range strings.SplitSeq(fields, "-") {
		if len(item) > nodeKeyLength {
			targets[NodeKey(item[:nodeKeyLength])] = parseNumber(item[nodeKeyLength:])
		}
	}
	return targets, true
}
