package store

import (
	"crypto/sha256"
	"encoding/base32"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/flotilla/flotilla/diag"
)

const namePrefix = "flotilla."

// A ClusterName generates and parses the names and tags of a cluster's resources.
// It has no colon and no dot, so one cluster's names are never a prefix of another's.
type ClusterName string

var clusterNamePattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

// IsValid reports whether a cluster may have this name.
func (c ClusterName) IsValid() bool { return clusterNamePattern.MatchString(string(c)) }

// ParseClusterName returns the cluster in the name of a tag or a project.
func ParseClusterName(resourceName string) (cluster ClusterName, ok bool) {
	for _, prefix := range []string{TagPrefix, namePrefix} {
		if rest, hasPrefix := strings.CutPrefix(resourceName, prefix); hasPrefix {
			separator := prefix[len(prefix)-1:]
			name, _, _ := strings.Cut(rest, separator)
			return ClusterName(name), ClusterName(name).IsValid()
		}
	}
	return "", false
}

// ProjectName returns the name of the project in which the cluster's IPs are reserved.
func (c ClusterName) ProjectName() string { return namePrefix + string(c) }

// DisownedProjectName returns the new name for the project with projectID, if it cannot be deleted.
func (c ClusterName) DisownedProjectName(projectID string) string {
	return "left by flotilla cluster " + string(c) + " (" + ComputeDigest(6, projectID) + ")"
}

// LockName returns the name of the project that is the cluster's lock.
func (c ClusterName) LockName() string { return c.ProjectName() + ".lock" }

// FirewallName returns the name of the firewall of group. A firewall's name cannot have an underscore.
func (c ClusterName) FirewallName(group string) string {
	return c.ProjectName() + "." + strings.ToLower(strings.ReplaceAll(group, "_", "."))
}

// ParseFirewallName returns the lower-case group in a result of [ClusterName.FirewallName].
func (c ClusterName) ParseFirewallName(name string) (group string, ok bool) {
	group, ok = strings.CutPrefix(name, c.ProjectName()+".")
	return strings.ReplaceAll(group, ".", "_"), ok
}

// NewNameTakenError returns the error for an unowned resource that has a name which the cluster needs.
func NewNameTakenError(resourceType, name string) *diag.Error {
	return diag.Errorf(diag.NameTaken, "%s %q was not created by flotilla, which needs that name", resourceType, name)
}

// A NodeKey is a digest of a node's name, which may be too long for a tag or contain dots.
type NodeKey string

const nodeKeyLength = 8

// NewNodeKey returns the key of the node with that name, in any letter case.
func NewNodeKey(name string) NodeKey {
	return NodeKey(ComputeDigest(nodeKeyLength, strings.ToLower(name)))
}

// NewUnownedIPKey returns the key under which the allocation table lists an unowned IP in the cluster's
// project. Without that entry, the IP would be taken for an orphan once it was unassigned.
func NewUnownedIPKey(ip netip.Addr) NodeKey { return NewNodeKey("ip " + ip.String()) }

// ComputeDigest hashes fields into length characters that are valid in a tag, in any letter case.
func ComputeDigest(length int, fields ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(fields, "\x00")))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:length])
}

// parseNumber returns 0 for text that is not a decimal number.
func parseNumber(text string) int {
	number, _ := strconv.Atoi(text)
	return number
}
