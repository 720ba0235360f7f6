package store

import (
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/flotilla/flotilla/internal/lists"
)

// A History is what the allocation table records about a node's earlier droplets.
type History string

// The histories.
const (
	HistoryNone          History = ""
	HistoryInitialMember History = "f" // its group bootstraps with it
	HistoryJoining       History = "j" // it joins its group, with a new volume
	HistoryHadDroplet    History = "v" // it had a droplet, whose record is gone
)

// An Allocation is one node's entry in the allocation table.
type Allocation struct {
	Claim   Claim   `json:"claim,omitzero"`
	History History `json:"history,omitempty"`
}

// An AllocationTable records which node has which reserved IP, and whether the node has had a droplet.
type AllocationTable map[NodeKey]Allocation

// AddUnownedIP lists ip as an address that is in the cluster's project and does not belong to the cluster.
func (t AllocationTable) AddUnownedIP(ip netip.Addr) {
	t[NewUnownedIPKey(ip)] = Allocation{Claim: Claim{IP: ip, IsExternal: true}}
}

// A Segment is one tag of the allocation table. If two have an entry for a node, the higher Serial takes precedence.
type Segment struct {
	Tag         string
	Serial      int
	Allocations AllocationTable
}

var allocationPattern = regexp.MustCompile(`^(\w{8})` + claimSyntax + `([fjv]?)$`)

// SegmentTags encodes table as segments with that serial.
func (c ClusterName) SegmentTags(serial int, table AllocationTable) []string {
	var items []string
	for _, key := range lists.SortedKeys(table) {
		items = append(items, string(key)+table[key].Claim.String()+string(table[key].History))
	}
	return splitIntoTags(c.formatTag(KindSegment, strconv.Itoa(serial)), items)
}

// ParseSegment decodes one result of [ClusterName.SegmentTags].
func (c ClusterName) ParseSegment(tag string) (Segment, bool) {
	fields, ok := c.parseFields(tag, KindSegment)
	if !ok {
		return Segment{}, false
	}
	serial, items, _ := strings.Cut(fields, ":")
	segment := Segment{Tag: tag, Serial: parseNumber(serial), Allocations: AllocationTable{}}
	for item := range strings.SplitSeq(items, "-") {
		if match := allocationPattern.FindStringSubmatch(item); match != nil {
			segment.Allocations[NodeKey(match[1])] = Allocation{parseClaim(match[2]), History(match[3])}
		}
	}
	return segment, true
}
