package store

import (
	"testing"

	"github.com/digitalocean/godo"
)

// Anyone with a token can write a tag or a description. Whatever is decoded must survive encoding unchanged.

func FuzzTagsRoundTrip(f *testing.F) {
	const cluster = ClusterName("c")
	key := NewNodeKey("a")
	f.Add(cluster.RecordTag(Record{Node: key, Generation: 1, Arrival: "founding", Salt: NewSalt(NewBatch())}))
	f.Add(cluster.SegmentTags(1, AllocationTable{key: {History: HistoryHadDroplet}})[0])
	f.Add(cluster.SSHKeyTag("3b:16:bf:e4:8b:00:8b:b8:59:8c:a9:d3:f0:19:45:fa", "g"))
	f.Add(cluster.LoginTag("a.b"))
	f.Fuzz(func(t *testing.T, tag string) {
		if record, ok := cluster.ParseRecord(tag); ok {
			record.DiffSettings(nil)
			record.Batch()
			reparsed, _ := cluster.ParseRecord(cluster.RecordTag(record))
			assertEqual(t, record, reparsed)
		}
		_, isSegment := cluster.ParseSegment(tag)
		_, isRolloutTarget := cluster.ParseRolloutTargets(tag)
		_, isSSHKey := cluster.ParseSSHKeyTag(tag)
		_, isLogin := cluster.ParseLoginTag(tag)
		cluster.ParseMetadataTags([]string{tag})
		_, isOwned := cluster.ParseTagVersion(tag)
		_, isImport := cluster.ParseImportTag(tag)
		_, _, isSnapshot := cluster.ParseSnapshotTag(tag)
		isParsed := isSegment || isRolloutTarget || isSSHKey || isLogin || isImport || isSnapshot
		if !isOwned && isParsed {
			t.Errorf("%q is decoded, but does not belong to the cluster", tag)
		}
	})
}

func FuzzDescriptionsRoundTrip(f *testing.F) {
	const cluster = ClusterName("c")
	highWaterMark := NewHighWaterMarkEntry("ab", 7)
	f.Add(Lease{}.String())
	f.Add(Shard{Metadata: Metadata{ID: "a", IsProtected: true}, Entries: []ShardEntry{highWaterMark}}.String())
	f.Add(Shard{Entries: []ShardEntry{"o=AAAAAAAAAAAA"}}.String())
	f.Add(cluster.VolumeDescription(NewNodeKey("a"), "data"))
	f.Fuzz(func(t *testing.T, description string) {
		cluster.ParseVolume(godo.Volume{Name: "a", Description: description, Tags: []string{description}})
		cluster.ParseSnapshotLabel(description)
		if lease, ok := ParseLease(description); ok {
			lease.DescribeHolder()
			reparsed, _ := ParseLease(lease.String())
			assertEqual(t, lease.String(), reparsed.String())
		}
		if shard, ok := ParseShard(description); ok && !shard.IsUnsupportedVersion && !shard.IsV1 {
			reparsed, _ := ParseShard(shard.String())
			assertEqual(t, shard, reparsed)
		}
	})
}
