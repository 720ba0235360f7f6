package store

import (
	"crypto/rand"
	"encoding/hex"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// A Claim is a node's reserved IP. The zero value means that the node has none.
type Claim struct {
	IP netip.Addr `json:"ip,omitzero"`
	// IsExternal is true if the cluster did not reserve IP, and so never releases it.
	IsExternal bool `json:"is_external,omitempty"`
}

const claimSyntax = `(n|[ob][0-9a-f]{8})`

func (c Claim) String() string {
	switch {
	case !c.IP.IsValid():
		return "n"
	case c.IsExternal:
		return "b" + hex.EncodeToString(c.IP.AsSlice())
	}
	return "o" + hex.EncodeToString(c.IP.AsSlice())
}

// parseClaim decodes a match of claimSyntax.
func parseClaim(text string) Claim {
	octets, _ := hex.DecodeString(text[1:])
	ip, _ := netip.AddrFromSlice(octets)
	return Claim{IP: ip, IsExternal: text[0] == 'b'}
}

// A Record is the ownership tag that a droplet is created with. The tag outlives the droplet.
type Record struct {
	Node       NodeKey
	Generation int // counts the node's droplets
	Revision   int // counts changes of Claim
	Arrival    string
	Claim      Claim
	Salt       string
	Digests    string // the [Scheme], and then the settings' digests joined by hyphens
}

var recordPattern = regexp.MustCompile(
	`^(\w{8}):(\d{1,9}):(\d{1,9}):(founding|joining|replacing):` + claimSyntax + `:(\w+):([\w-]+)$`)

// RecordTag encodes record.
func (c ClusterName) RecordTag(record Record) string {
	return c.formatTag(KindRecord, string(record.Node), strconv.Itoa(record.Generation), strconv.Itoa(record.Revision),
		record.Arrival, record.Claim.String(), record.Salt, record.Digests)
}

// ParseRecord decodes a result of [ClusterName.RecordTag].
func (c ClusterName) ParseRecord(tag string) (Record, bool) {
	fields, ok := c.parseFields(tag, KindRecord)
	if !ok {
		return Record{}, false
	}
	match := recordPattern.FindStringSubmatch(fields)
	if match == nil {
		return Record{}, false
	}
	return Record{
		Node: NodeKey(match[1]), Generation: parseNumber(match[2]), Revision: parseNumber(match[3]),
		Arrival: match[4], Claim: parseClaim(match[5]), Salt: match[6], Digests: match[7],
	}, true
}

// IsNewerThan reports whether r supersedes other, which is a record of the same node.
func (r Record) IsNewerThan(other Record) bool {
	isLaterRevision := r.Generation == other.Generation && r.Revision > other.Revision
	return r.Generation > other.Generation || isLaterRevision
}

// A salt starts with its run's batch, so that one high-water mark covers all droplets of that run.
const (
	batchLength = 6
	saltLength  = 14
)

// NewBatch returns a random prefix for the salts of one run.
func NewBatch() string { return strings.ToLower(rand.Text()[:batchLength]) }

// NewSalt returns a random salt for one create request of batch.
func NewSalt(batch string) string {
	return batch + strings.ToLower(rand.Text()[:saltLength-batchLength])
}

// Batch returns the prefix of the salt that identifies its run. A format v1 salt has none, and is returned whole.
func (r Record) Batch() (batch string, ok bool) {
	if len(r.Salt) != saltLength {
		return r.Salt, false
	}
	return r.Salt[:batchLength], true
}
