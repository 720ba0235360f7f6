package store

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
)

// Stored is everything that an account stores about one cluster, with the precedence rules applied.
// It is decoded in two steps, since the projects determine which droplets' tags count:
// [DecodeProjects] and then [Stored.DecodeTags].
type Stored struct {
	Name     ClusterName
	Metadata Metadata
	Shards   map[int]StoredShard
	// ProjectID is the ID of shard 0, or "" if that does not exist.
	ProjectID      string
	HighWaterMarks HighWaterMarks
	Lease          *Lease

	Tags            []string // in the account's letter case
	Segments        []Segment
	NodeRecords     map[NodeKey]NodeRecord
	RolloutTargets  RolloutTargets
	PendingTags     []string // see [ClusterName.PendingTag]
	TeardownStarted bool

	// FormatErr is set if a later release has stored data that this release would mishandle.
	FormatErr error
}

// A StoredShard is a shard that exists.
type StoredShard struct {
	Shard
	ProjectID string
}

// A NodeRecord is what the tags and shards store about one node.
type NodeRecord struct {
	Claim   Claim
	History History
	// LastRecord is the node's newest record, or zero if it has none.
	LastRecord Record
	// MayHaveRun is true if the node was about to get a droplet, and its tags have been deleted since.
	MayHaveRun bool
}

// HadDroplet reports whether the node is known to have had a droplet at any time.
func (r NodeRecord) HadDroplet() bool {
	return r.LastRecord.Generation > 0 || r.History == HistoryHadDroplet
}

// DecodeProjects reads the cluster's shards and its lock from the account's projects.
func DecodeProjects(name ClusterName, projects map[string]godo.Project) *Stored {
	s := &Stored{
		Name: name, Shards: map[int]StoredShard{}, HighWaterMarks: HighWaterMarks{},
		NodeRecords: map[NodeKey]NodeRecord{}, RolloutTargets: RolloutTargets{},
	}
	for _, project := range projects {
		if project.Name != name.LockName() {
			s.decodeShard(project)
		} else if lease, ok := ParseLease(project.Description); ok {
			s.Lease = &lease
		}
	}
	for _, entry := range s.listShardEntries() {
		if saltPrefix, dropletID, ok := entry.ParseHighWaterMark(); ok {
			s.HighWaterMarks[saltPrefix] = dropletID
		}
	}
	return s
}

func (s *Stored) decodeShard(project godo.Project) {
	index, ok := s.Name.ParseShardName(project.Name)
	if !ok {
		return
	}
	shard, ok := ParseShard(project.Description)
	if !ok {
		return
	}
	s.Shards[index] = StoredShard{Shard: shard, ProjectID: project.ID}
	if index == 0 {
		s.ProjectID = project.ID
		s.Metadata = shard.Metadata
	}
	if shard.IsUnsupportedVersion {
		s.setFormatError("project " + project.Name)
	}
}

func (s *Stored) setFormatError(resource string) {
	s.FormatErr = diag.Errorf(diag.UnsupportedFormat,
		"cluster %s is stored in a format that this flotilla cannot read, in %s", s.Name, resource).
		WithHint("upgrade flotilla")
}

// listShardEntries returns none without shard 0, since other shards are then left over from an earlier cluster.
func (s *Stored) listShardEntries() []ShardEntry {
	if s.ProjectID == "" {
		return nil
	}
	var entries []ShardEntry
	for _, shard := range lists.SortedValues(s.Shards) {
		entries = append(entries, shard.Entries...)
	}
	return entries
}

// A TagSource is the input of [Stored.DecodeTags].
type TagSource struct {
	// AccountTags is the account's tag listing, by lower-case name.
	AccountTags map[string]godo.Tag
	// DropletTags are the tags of the owned droplets, in order of droplet ID. The listing may not show them yet.
	DropletTags []string
	// TagsUsedByOthers has the lower-case tags that unowned resources refer to.
	TagsUsedByOthers map[string]bool
	// IPs is the account's reserved IP listing.
	IPs map[netip.Addr]godo.ReservedIP
	// HasVolumes is true if the cluster owns a volume. VolumeTags are those volumes' tags.
	HasVolumes bool
	VolumeTags []string
}

// DecodeTags completes s. For a node's claim, a segment of the allocation table overrides its backup in
// a shard, which overrides the node's newest record: a run writes them in that order.
func (s *Stored) DecodeTags(source TagSource) {
	for _, tag := range s.selectOwnedTags(source) {
		s.decodeTag(tag)
	}
	if s.ProjectID == "" {
		s.Metadata = s.recoverMetadata(source)
	}
	for _, entry := range s.listShardEntries() {
		key, allocation, ok := entry.ParseAllocation()
		if _, exists := source.IPs[allocation.Claim.IP]; ok && exists {
			node := s.NodeRecords[key]
			node.Claim = allocation.Claim
			node.MayHaveRun = allocation.History == HistoryHadDroplet
			s.NodeRecords[key] = node
		}
	}
	slices.SortStableFunc(s.Segments, func(a, b Segment) int { return a.Serial - b.Serial })
	for _, segment := range s.Segments {
		for key, allocation := range segment.Allocations {
			s.NodeRecords[key] = NodeRecord{
				Claim: allocation.Claim, History: allocation.History, LastRecord: s.NodeRecords[key].LastRecord,
			}
		}
	}
	if s.TeardownStarted && len(source.DropletTags) == 0 {
		s.discardHistory(source.IPs)
	}
}

// selectOwnedTags returns the cluster's tags, sorted by lower-case name.
func (s *Stored) selectOwnedTags(source TagSource) []string {
	candidates := map[string]string{}
	prefix := s.Name.ClusterTag()
	for lowerName, tag := range source.AccountTags {
		if strings.HasPrefix(lowerName, prefix) {
			candidates[lowerName] = tag.Name
		}
	}
	for _, tag := range source.DropletTags {
		candidates[strings.ToLower(tag)] = tag
	}
	var owned []string
	for _, lowerName := range lists.SortedKeys(candidates) {
		version, isOwned := s.Name.ParseTagVersion(lowerName)
		switch {
		case !isOwned:
		case !s.Name.IsSupportedTag(lowerName):
			s.setFormatError("tag " + lowerName)
		// A user may put the cluster tag or a group tag on other resources, which deleting it would change.
		case version != "" || !source.TagsUsedByOthers[lowerName]:
			owned = append(owned, candidates[lowerName])
		}
	}
	return owned
}

func (s *Stored) decodeTag(tag string) {
	s.Tags = append(s.Tags, tag)
	if record, ok := s.Name.ParseRecord(tag); ok {
		node := s.NodeRecords[record.Node]
		if record.IsNewerThan(node.LastRecord) {
			node.LastRecord = record
			node.Claim = record.Claim
		}
		s.NodeRecords[record.Node] = node
	}
	if segment, ok := s.Name.ParseSegment(tag); ok {
		s.Segments = append(s.Segments, segment)
	}
	targets, _ := s.Name.ParseRolloutTargets(tag)
	for key, generation := range targets {
		s.RolloutTargets[key] = max(s.RolloutTargets[key], generation)
	}
	if s.Name.HasKind(tag, KindPendingTag) {
		s.PendingTags = append(s.PendingTags, tag)
	}
	if s.Name.HasKind(tag, KindTeardown) {
		s.TeardownStarted = true
	}
}

// recoverMetadata reads the metadata of a cluster that has no project. The droplets' tags take precedence
// over unused tags. Without droplets, the key counts only if volumes have data that was written with it.
func (s *Stored) recoverMetadata(source TagSource) Metadata {
	if len(source.DropletTags) > 0 {
		return s.Name.ParseMetadataTags(source.DropletTags)
	}
	metadata := s.Name.ParseMetadataTags(slices.Concat(source.VolumeTags, s.Tags))
	if source.HasVolumes {
		return Metadata{ID: metadata.ID, KeyFingerprint: metadata.KeyFingerprint}
	}
	return Metadata{ID: metadata.ID}
}

// discardHistory applies a teardown that has deleted every droplet: only claims on existing IPs remain.
func (s *Stored) discardHistory(ips map[netip.Addr]godo.ReservedIP) {
	clear(s.RolloutTargets)
	for key, node := range s.NodeRecords {
		s.NodeRecords[key] = NodeRecord{}
		if _, exists := ips[node.Claim.IP]; exists {
			s.NodeRecords[key] = NodeRecord{Claim: node.Claim}
		}
	}
}

// ListTags returns the cluster's tags that have one of kinds.
func (s *Stored) ListTags(kinds ...TagKind) []string {
	return lists.Filter(s.Tags, func(tag string) bool { return s.Name.HasKind(tag, kinds...) })
}

// ListRecordTags returns the tags of the records for which matches returns true.
func (s *Stored) ListRecordTags(matches func(Record) bool) []string {
	var tags []string
	for _, tag := range s.Tags {
		if record, ok := s.Name.ParseRecord(tag); ok && matches(record) {
			tags = append(tags, tag)
		}
	}
	return tags
}
