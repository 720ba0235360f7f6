package store

import (
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// An ImportLabel is on a droplet that the cluster did not create. An import adds it first, and
// an undo removes it last, so a droplet that has it and no record is in the middle of either.
type ImportLabel struct {
	Node NodeKey
	// DropletID keeps the label from applying to a clone.
	DropletID int
	// IP is the reserved IP that came with the droplet, if any.
	IP netip.Addr
	// sizeDigest identifies the group's size at the time of the import.
	sizeDigest string
}

// NewImportLabel returns the label of a droplet for node, whose group has groupSize.
func NewImportLabel(node NodeKey, dropletID int, ip netip.Addr, groupSize string) ImportLabel {
	return ImportLabel{node, dropletID, ip, ComputeDigest(digestLength, strings.ToLower(groupSize))}
}

// HasGroupSize reports whether the droplet was imported into a group of that size.
func (l ImportLabel) HasGroupSize(size string) bool {
	return l == NewImportLabel(l.Node, l.DropletID, l.IP, size)
}

// ImportTag encodes label.
func (c ClusterName) ImportTag(label ImportLabel) string {
	return c.formatTag(KindImported, string(label.Node), strconv.Itoa(label.DropletID),
		Claim{IP: label.IP}.String(), label.sizeDigest)
}

var importLabelPattern = regexp.MustCompile(`^(\w{8}):(\d{1,18}):` + claimSyntax + `:(\w+)$`)

// ParseImportTag decodes a result of [ClusterName.ImportTag].
func (c ClusterName) ParseImportTag(tag string) (ImportLabel, bool) {
	fields, ok := c.parseFields(tag, KindImported)
	if !ok {
		return ImportLabel{}, false
	}
	match := importLabelPattern.FindStringSubmatch(fields)
	if match == nil {
		return ImportLabel{}, false
	}
	return ImportLabel{NodeKey(match[1]), parseNumber(match[2]), parseClaim(match[3]).IP, match[4]}, true
}
