package store

import (
	"encoding/base32"
	"encoding/base64"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/flotilla/flotilla/internal/lists"
)

// Some users delete every tag that is on no resource. Data that must survive that is also stored
// in shards, which are the descriptions of projects. Shard 0 is the cluster's own project.

const (
	maxShardLength = 255
	shardWarning   = " Do not edit."
)

// Metadata is what is stored about the cluster as a whole.
type Metadata struct {
	ID             string `json:"id,omitempty"`
	Creator        string `json:"creator,omitempty"` // USER@HOST
	KeyFingerprint string `json:"key_fingerprint,omitempty"`
	IsProtected    bool   `json:"is_protected,omitempty"`
	// IsReserving is true from before an IP is reserved until the allocation table has it.
	// Only then is an unassigned IP in the cluster's project an orphan of a lost response.
	IsReserving bool `json:"is_reserving,omitempty"`
}

// A ShardEntry is one name=value token of a shard: a high-water mark, or a backup of an allocation.
type ShardEntry string

// A Shard is the description of one of the cluster's projects. Only shard 0 has metadata.
type Shard struct {
	Metadata Metadata
	Entries  []ShardEntry
	// IsV1 is true for a shard of format v1, which does not record [Metadata.IsReserving].
	IsV1 bool
	// IsUnsupportedVersion is true if the shard has data that this release cannot read.
	IsUnsupportedVersion bool
}

// ShardName returns the name of the project that has the shard with that index.
func (c ClusterName) ShardName(index int) string {
	if index == 0 {
		return c.ProjectName()
	}
	return c.ProjectName() + "." + strconv.Itoa(index)
}

// ParseShardName returns the index in a result of [ClusterName.ShardName].
func (c ClusterName) ParseShardName(name string) (index int, ok bool) {
	index = parseNumber(strings.TrimPrefix(name, c.ProjectName()+"."))
	return index, index >= 0 && c.ShardName(index) == name
}

// IsInternalProject reports whether description belongs to a shard or a lock, of any cluster.
func IsInternalProject(description string) bool { return strings.HasPrefix(description, "flotilla v") }

func (s Shard) String() string {
	metadata := s.Metadata
	version := "v1"
	if metadata.ID != "" || metadata.KeyFingerprint != "" || metadata.IsProtected {
		version = "v2"
	}
	tokens := []string{"flotilla " + version + " addresses." + shardWarning}
	if metadata.ID != "" {
		tokens = append(tokens, "id="+metadata.ID)
	}
	if metadata.Creator != "" {
		tokens = append(tokens, "by="+metadata.Creator)
	}
	if metadata.KeyFingerprint != "" {
		tokens = append(tokens, "key="+metadata.KeyFingerprint)
	}
	if metadata.IsProtected {
		tokens = append(tokens, "protect=1")
	}
	if metadata.IsReserving {
		tokens = append(tokens, "reserving=1")
	}
	for _, entry := range s.Entries {
		tokens = append(tokens, string(entry))
	}
	return strings.Join(tokens, " ")
}

var shardPattern = regexp.MustCompile(`(?s)^flotilla v(\d+) addresses\.(.*)`)

// ParseShard decodes a project's description. It ignores words that a user may have added.
func ParseShard(description string) (shard Shard, ok bool) {
	match := shardPattern.FindStringSubmatch(description)
	if match == nil {
		return shard, false
	}
	version := parseNumber(match[1])
	shard.IsV1 = version == 1 && !strings.HasPrefix(match[2], shardWarning)
	shard.IsUnsupportedVersion = version > 2
	for token := range strings.FieldsSeq(match[2]) {
		name, value, isAssignment := strings.Cut(token, "=")
		_, _, isHighWaterMark := ShardEntry(token).ParseHighWaterMark()
		_, _, isAllocation := ShardEntry(token).ParseAllocation()
		switch {
		case isHighWaterMark || isAllocation:
			shard.Entries = append(shard.Entries, ShardEntry(token))
		case !isAssignment:
		case name == "id":
			shard.Metadata.ID = value
		case name == "by":
			shard.Metadata.Creator = value
		case name == "key":
			shard.Metadata.KeyFingerprint = value
		case name == "protect":
			shard.Metadata.IsProtected = true
		case name == "reserving":
			shard.Metadata.IsReserving = true
		case version == 2:
			shard.IsUnsupportedVersion = true
		}
	}
	return shard, true
}

// assignShards distributes metadata and entries over shards. An entry of previous moves only out of
// shard 0, so no entry is missing at any time if shard 0 is written last.
func assignShards(metadata Metadata, entries []ShardEntry, previous map[int]Shard) map[int]Shard {
	shards := map[int]Shard{0: {Metadata: metadata}}
	unassigned := map[ShardEntry]bool{}
	for _, entry := range entries {
		unassigned[entry] = true
	}
	tryAssign := func(entry ShardEntry, index int) bool {
		shard := shards[index]
		shard.Entries = append(slices.Clip(shard.Entries), entry)
		if len(shard.String()) > maxShardLength {
			return false
		}
		shards[index] = shard
		delete(unassigned, entry)
		return true
	}
	for _, index := range slices.Backward(lists.SortedKeys(previous)) {
		for _, entry := range previous[index].Entries {
			if unassigned[entry] {
				tryAssign(entry, index)
			}
		}
	}
	index := 0
	for _, entry := range lists.SortedKeys(unassigned) {
		for !tryAssign(entry, index) {
			index++
		}
	}
	return shards
}

// allocationEntryNames has the names for an owned and an external IP, and then the same for a node that had a droplet.
const allocationEntryNames = "obOB"

// NewAllocationEntry returns the backup of an allocation that has an IP. Of the histories it keeps
// only [HistoryHadDroplet], which in a backup means that the node may have had a droplet.
func NewAllocationEntry(key NodeKey, allocation Allocation) ShardEntry {
	nameIndex := 0
	if allocation.Claim.IsExternal {
		nameIndex++
	}
	if allocation.History == HistoryHadDroplet {
		nameIndex += 2
	}
	value, _ := base32.StdEncoding.DecodeString(strings.ToUpper(string(key))) // a key is a digest
	value = append(value, allocation.Claim.IP.AsSlice()...)
	return ShardEntry(allocationEntryNames[nameIndex:nameIndex+1] + "=" + base64.RawURLEncoding.EncodeToString(value))
}

// ParseAllocation decodes a result of [NewAllocationEntry].
func (e ShardEntry) ParseAllocation() (NodeKey, Allocation, bool) {
	const keySize = nodeKeyLength * 5 / 8
	name, text, _ := strings.Cut(string(e), "=")
	nameIndex := strings.Index(allocationEntryNames, name)
	value, err := base64.RawURLEncoding.DecodeString(text)
	if len(name) != 1 || nameIndex < 0 || err != nil || len(value) != keySize+net.IPv4len {
		return "", Allocation{}, false
	}
	allocation := Allocation{Claim: Claim{IP: netip.AddrFrom4([4]byte(value[keySize:])), IsExternal: nameIndex%2 == 1}}
	if nameIndex >= 2 {
		allocation.History = HistoryHadDroplet
	}
	return NodeKey(strings.ToLower(base32.StdEncoding.EncodeToString(value[:keySize]))), allocation, true
}
