package state

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/pki"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// CheckID rejects a spec that is for another cluster of the same name.
func (r *Resolved) CheckID() error {
	if r.Exists() && r.Metadata.ID != r.Spec.ID {
		return r.newIDMismatchError()
	}
	return r.CheckIDIfSet()
}

// CheckIDIfSet is [Resolved.CheckID], but a cluster that has no ID accepts any.
func (r *Resolved) CheckIDIfSet() error {
	switch {
	case !r.Exists():
		return nil
	case r.Metadata.ID == "":
		return r.checkOverlap()
	case r.Metadata.ID != r.Spec.ID:
		return r.newIDMismatchError()
	}
	return nil
}

func (r *Resolved) newIDMismatchError() error {
	remedy := diag.Sprintf("copy id = %q into your cluster block", r.Metadata.ID)
	if r.Metadata.ID == "" {
		remedy = diag.Sprintf("run %s to give it that id", diag.SuggestSetID)
	}
	return r.newMismatchError(fmt.Sprintf("it has %s, and yours has %s", formatID(r.Metadata.ID), formatID(r.Spec.ID))).
		WithHint("rename yours; or, if that cluster is yours, %s", remedy)
}

// checkOverlap rejects a spec that has no node and no group in common with a cluster that has no ID.
func (r *Resolved) checkOverlap() error {
	groups := r.Spec.Groups
	if r.PreviousNodes != nil {
		groups = r.previousGroups
		if groups == nil { // a Down may be given only the name and the ID
			return nil
		}
	}
	states := lists.SortedValues(r.NodeStates)
	if len(r.Volumes) == 0 && !slices.ContainsFunc(states, (*NodeState).hasResources) {
		return nil
	}
	hasDroplets := findGroupsWithDroplets(states)
	for _, g := range groups {
		if hasDroplets[strings.ToLower(g.Name)] || lists.ContainsFold(r.Tags, r.Name.GroupTag(g.Name)) {
			return nil
		}
		for _, name := range g.Nodes {
			key := store.NewNodeKey(name)
			if r.NodeStates[key] != nil || r.Volumes[key] != nil {
				return nil
			}
		}
	}
	return r.newMismatchError("it has no id, and no node or group in common with yours").
		WithHint("rename yours; or, to rename that cluster's only group, "+
			"first add an id to its unchanged file and run %s", diag.SuggestSetID)
}

func (r *Resolved) newMismatchError(difference string) *diag.Error {
	origin := "created by " + cmp.Or(r.Metadata.Creator, "an unknown user")
	if !r.CreatedAt.IsZero() {
		origin += r.CreatedAt.UTC().Format(" on 2006-01-02 at 15:04 UTC")
	}
	return diag.Wrap(fmt.Errorf("%w named %s, %s: %s", api.ErrClusterIDMismatch, r.Name, origin, difference))
}

func formatID(id string) string {
	if id == "" {
		return "no id"
	}
	return fmt.Sprintf("id %q", id)
}

// DescribeCreator returns whom to ask for the cluster's key.
func (c *Current) DescribeCreator() string {
	return cmp.Or(c.Metadata.Creator, "the cluster's creator")
}

// IsKeyInUse reports whether a droplet or a volume was created with the recorded key.
func (c *Current) IsKeyInUse() bool {
	return c.Metadata.KeyFingerprint != "" && len(c.Droplets)+len(c.Volumes) > 0
}

func (r *Resolved) resolveKey() {
	if r.Spec.Key == "" {
		return
	}
	key := pki.NewKey(r.Spec.Name, r.Spec.Key)
	if !r.IsKeyInUse() || key.Fingerprint() == r.Metadata.KeyFingerprint {
		r.Key = key
	}
}

// HasWrongKey reports whether the spec has a key that is not the cluster's.
func (r *Resolved) HasWrongKey() bool { return r.Spec.Key != "" && r.Key == nil }

// CheckKey returns an error if a new droplet would not trust the existing droplets.
func (r *Resolved) CheckKey() error {
	if r.Spec.KeyMissing != nil {
		return r.Spec.KeyMissing
	}
	if r.Key != nil || !r.IsKeyInUse() {
		return nil
	}
	const consequence = "a new droplet would not trust the others"
	err := diag.Errorf(diag.KeyMissing, "cluster %s was created with a key, and none is given: %s", r.Name, consequence)
	if r.HasWrongKey() {
		err = diag.Errorf(diag.KeyMismatch, "the key does not match the key of cluster %s: %s", r.Name, consequence)
	}
	recovery := diag.Sprintf("%s and %s recreate the cluster with a new key and empty disks",
		diag.SuggestDownKeepIPs, diag.SuggestUp)
	if len(r.Volumes) > 0 {
		recovery = diag.Sprintf("copy the data on the volumes to a new cluster")
	}
	return err.WithHint("get that key from %s; if it is lost, %s", r.DescribeCreator(), recovery)
}
