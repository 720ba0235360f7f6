package store

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/flotilla/flotilla/internal/lists"
)

const shop = ClusterName("shop")

var exampleIP = netip.MustParseAddr("203.0.113.11")

func assertEqual[T any](t *testing.T, expected, actual T) {
	t.Helper()
	equateAddresses := cmp.Comparer(func(a, b netip.Addr) bool { return a == b })
	if diff := cmp.Diff(expected, actual, equateAddresses); diff != "" {
		t.Errorf("(-expected +actual):\n%s", diff)
	}
}

// These strings are what format v1 stores, and must never be edited.
func TestFormatV1RoundTrips(t *testing.T) {
	const (
		recordTag  = "flotilla:shop:v1:node:onyemhgp:2:1:founding:ocb00710b:aaaaaaaaaa:mdo354-0"
		segmentTag = "flotilla:shop:v1:ledger:2:cgh4ly57nv-onyemhgpocb00710bf-vleru4dvbcb00710c"
		targetTag  = "flotilla:shop:v1:replace:onyemhgp2"
		leaseText  = "flotilla v1 lock: up--prune by ops@desk pid 7 machine - nonce abcdefghijkl until 1"
	)
	key := NewNodeKey("Shop-Web-0")

	record, _ := shop.ParseRecord(recordTag)
	assertEqual(t, Record{key, 2, 1, "founding", Claim{IP: exampleIP}, "aaaaaaaaaa", "mdo354-0"}, record)
	assertEqual(t, recordTag, shop.RecordTag(record))

	segment, _ := shop.ParseSegment(segmentTag)
	assertEqual(t, Allocation{Claim{IP: exampleIP}, HistoryInitialMember}, segment.Allocations[key])
	assertEqual(t, []string{segmentTag}, shop.SegmentTags(segment.Serial, segment.Allocations))

	targets, _ := shop.ParseRolloutTargets(targetTag)
	assertEqual(t, RolloutTargets{key: 2}, targets)
	assertEqual(t, []string{targetTag}, shop.RolloutTargetTags(targets))

	lease, _ := ParseLease(leaseText)
	assertEqual(t, "`up --prune` by ops@desk (pid 7)", lease.DescribeHolder())
	assertEqual(t, leaseText, lease.String())

	assertEqual(t, "flotilla:shop:v1:tag:czdxncga", shop.UserTagLabel("Blue"))
	assertEqual(t, "flotilla.shop.web.1", shop.FirewallName("Web_1"))
}

// These strings are what format v2 stores, and must never be edited.
func TestFormatV2RoundTrips(t *testing.T) {
	const description = "flotilla v2 addresses. Do not edit. id=ours by=ops@desk protect=1 reserving=1 " +
		"O=c3BGHM_LAHEL made=abcdef:3000000007"
	shard, _ := ParseShard(description)
	assertEqual(t, Shard{
		Metadata: Metadata{ID: "ours", Creator: "ops@desk", IsProtected: true, IsReserving: true},
		Entries:  []ShardEntry{"O=c3BGHM_LAHEL", "made=abcdef:3000000007"},
	}, shard)
	assertEqual(t, description, shard.String())

	key, allocation, _ := shard.Entries[0].ParseAllocation()
	assertEqual(t, AllocationTable{"onyemhgp": {Claim{IP: exampleIP}, "v"}}, AllocationTable{key: allocation})
	assertEqual(t, shard.Entries[0], NewAllocationEntry(key, allocation))

	saltPrefix, dropletID, _ := shard.Entries[1].ParseHighWaterMark()
	assertEqual(t, HighWaterMarks{"abcdef": 3000000007}, HighWaterMarks{saltPrefix: dropletID})

	assertEqual(t, []string{"flotilla:shop:v2:id:ours", "flotilla:shop:v2:protect"}, shop.MetadataTags(shard.Metadata))
	assertEqual(t, "flotilla.shop.3", shop.ShardName(3))
}

func TestParseTagVersionRejectsOtherClustersTags(t *testing.T) {
	tests := map[string]bool{
		"flotilla:shop": true, "Flotilla:Shop:group:web": true, "flotilla:shop:v9:x": true,
		"flotilla:shop-eu": false, "flotilla:shop-eu:v1:ending": false, "flotilla:shop:mine": false, "shop": false,
	}
	for tag, expected := range tests {
		t.Run(tag, func(t *testing.T) {
			_, isOwned := shop.ParseTagVersion(tag)
			assertEqual(t, expected, isOwned)
		})
	}
}

func TestAssignShardsMovesEntriesOnlyOutOfShardZero(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	shards := map[int]Shard{}
	previousIndexes := map[ShardEntry]int{}
	for range 200 {
		var entries []ShardEntry
		for i := range 100 {
			if random.IntN(4) > 0 {
				entries = append(entries, NewHighWaterMarkEntry("abcdef", i+1))
			}
		}
		metadata := Metadata{ID: strings.Repeat("x", random.IntN(65)), IsReserving: random.IntN(2) == 0}
		shards = assignShards(metadata, entries, shards)
		indexes := map[ShardEntry]int{}
		for index, shard := range shards {
			if len(shard.String()) > 255 {
				t.Fatalf("shard %d is too long: %s", index, shard)
			}
			parsed, _ := ParseShard(shard.String())
			for _, entry := range parsed.Entries {
				indexes[entry] = index
				if previous := previousIndexes[entry]; previous != 0 && previous != index {
					t.Fatalf("%s has moved from shard %d to shard %d", entry, previous, index)
				}
			}
		}
		assertEqual(t, len(entries), len(indexes))
		previousIndexes = indexes
	}
}

func TestDiffRecordsOrdersWrites(t *testing.T) {
	key := NewNodeKey("a")
	table := AllocationTable{key: {Claim: Claim{IP: exampleIP}}}
	oldSegment, _ := shop.ParseSegment(shop.SegmentTags(1, AllocationTable{key: {History: HistoryJoining}})[0])
	var manyEntries []ShardEntry
	for i := range 20 {
		manyEntries = append(manyEntries, NewHighWaterMarkEntry("abcdef", i+1))
	}
	tests := map[string]struct {
		segments []Segment
		entries  []ShardEntry
		expected []string
	}{
		"new cluster": {expected: []string{"create tag, put shard 0"}},
		"superseded segment": {segments: []Segment{oldSegment}, expected: []string{"create tag",
			"delete tag, put shard 0"}},
		"two shards": {entries: manyEntries, expected: []string{"create tag, put shard 1", "put shard 0"}},
	}
	formatWrite := func(write Write) string {
		return map[WriteKind]string{
			CreateTag: "create tag", DeleteTag: "delete tag", PutShard: fmt.Sprint("put shard ", write.ShardIndex),
		}[write.Kind]
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			stored := Stored{Name: shop, Segments: test.segments}
			var batches []string
			for _, batch := range stored.DiffRecords(Records{table, &ShardContents{Entries: test.entries}}) {
				batches = append(batches, strings.Join(lists.Map(batch, formatWrite), ", "))
			}
			assertEqual(t, test.expected, batches)
		})
	}
}
