package store

import (
	"cmp"
	"fmt"
	"regexp"
)

// HighWaterMarks has, for a batch or a whole salt, the highest ID of a droplet that flotilla created with it.
// A droplet with that salt and a higher ID is a clone, even after its source droplet is deleted.
type HighWaterMarks map[string]int

// NewHighWaterMarkEntry encodes one high-water mark.
func NewHighWaterMarkEntry(saltPrefix string, dropletID int) ShardEntry {
	return ShardEntry(fmt.Sprintf("made=%s:%d", saltPrefix, dropletID))
}

var highWaterMarkPattern = regexp.MustCompile(`^made=(\w{1,32}):(\d{1,18})$`)

// ParseHighWaterMark decodes a result of [NewHighWaterMarkEntry].
func (e ShardEntry) ParseHighWaterMark() (saltPrefix string, dropletID int, ok bool) {
	match := highWaterMarkPattern.FindStringSubmatch(string(e))
	if match == nil {
		return "", 0, false
	}
	return match[1], parseNumber(match[2]), true
}

// Covers reports whether dropletID is at most the mark of the record's salt or, if that has none, of its batch.
func (m HighWaterMarks) Covers(record Record, dropletID int) bool {
	batch, _ := record.Batch()
	return dropletID <= cmp.Or(m[record.Salt], m[batch], dropletID)
}

// IsKnownClone reports whether dropletID exceeds the mark of the record's whole salt.
func (m HighWaterMarks) IsKnownClone(record Record, dropletID int) bool {
	return dropletID > cmp.Or(m[record.Salt], dropletID)
}

// A TaggedDroplet is a droplet that has the cluster's tags.
type TaggedDroplet struct {
	ID      int
	Record  Record
	IsOwned bool
}

// Update returns the marks of m that still apply to any of droplets, and a new mark below each clone.
// With addsBatches it also marks each unmarked batch, which is safe only if all of its droplets are listed.
// The unowned droplets must come in order of ID.
func (m HighWaterMarks) Update(droplets []TaggedDroplet, addsBatches bool) HighWaterMarks {
	updated := HighWaterMarks{}
	for _, d := range droplets {
		batch, hasBatch := d.Record.Batch()
		if m[batch] > 0 {
			updated[batch] = m[batch]
		} else if addsBatches && hasBatch && d.IsOwned {
			updated[batch] = max(updated[batch], d.ID)
		}
		salt := d.Record.Salt
		if m[salt] > 0 {
			updated[salt] = m[salt]
		} else if salt != "" && !d.IsOwned && updated[salt] == 0 {
			updated[salt] = d.ID - 1
		}
	}
	return updated
}
