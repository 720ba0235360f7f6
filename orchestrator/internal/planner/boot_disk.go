package planner

import (
	"errors"
	"fmt"
	"slices"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// A replace deletes a boot disk. These checks protect data that may be nowhere else.

// listMountPathDroplets returns the droplets of n that may have data where its replacement would mount a volume.
func listMountPathDroplets(cluster *state.Resolved, n *state.Node) []*state.Droplet {
	if n.GroupSpec.Stateless || len(n.GroupSpec.Volumes) == 0 || n.IsMissing() || n.HasOrphanedReplacement() {
		return nil
	}
	newest := n.State.NewestDroplet()
	isResumed := newest.UnverifiedTag != "" && n.MatchesVolumes(newest.Record)
	return lists.Filter(n.State.Droplets, func(droplet *state.Droplet) bool {
		wasChecked := droplet.IsOff && isResumed // by the interrupted replace that shut it down
		hasNeverServed := droplet != n.Droplet && droplet != n.State.Droplets[0] && !cluster.MayServe(droplet)
		hasMountedVolumes := n.MatchesVolumes(droplet.Record) && !droplet.IsImported()
		return !droplet.IsCreating && !hasMountedVolumes && !wasChecked && !hasNeverServed
	})
}

// checkMountPaths rejects the replacement of n if it has data where a new volume would be mounted.
func (d *draft) checkMountPaths(n *state.Node) error {
	for _, droplet := range listMountPathDroplets(d.cluster, n) {
		result, wasChecked := d.MountPaths[droplet.ID]
		switch {
		case !wasChecked:
			return ErrSnapshotMismatch
		case errors.Is(result, api.ErrNotProbed):
			d.addNote(diag.ProbeSkipped, "the check of the mount paths of group %s was %s", n.Group, result)
		case result != nil:
			return newMountPathError(n, result)
		}
	}
	return nil
}

func newMountPathError(n *state.Node, result error) error {
	err := diag.Errorf(diag.MountPathUnverified, "its boot disk may have data at the mount path of a new volume, "+
		"and that cannot be checked over SSH: %s", result.Error())
	if diag.HasCode(result, diag.MountPathHasData) {
		err = diag.Wrap(fmt.Errorf("%w, and a replace would delete that data with the boot disk", result)).
			WithHint("to copy it, run %s to attach the volume; then on the node stop the service, mount %s "+
				"at a temporary path, copy the data there with cp -a, and mount it at its own path",
				diag.SuggestUp, store.FormatDevicePath("*"))
	}
	if len(n.State.Droplets) > 1 {
		err = err.WithHint("an earlier replace is unfinished, so run %s first", diag.SuggestAbort)
	}
	return err.WithHint("if that data is not needed, set stateless = true in the group, or add %s",
		diag.SuggestUnchecked)
}

// checkOnlyCopies warns of an update that deletes the only copy of a node's data, and rejects it in a protected
// cluster.
func (d *draft) checkOnlyCopies(replacements []*nodeUpdate) {
	isProtected := d.cluster.IsProtected() || d.cluster.Spec.Protect
	for _, u := range replacements {
		n := u.node
		if !n.HasOnlyCopy() || len(u.listDeleted()) == 0 {
			continue
		}
		// Once a first volume is attached, the mount path check decides.
		hasVolume := len(n.GroupSpec.Volumes) > 0 && len(n.Droplet.VolumeIDs) > 0
		isVerifiedByProbe := hasVolume && d.probes.Mode != plan.ProbeNone
		if !isProtected || isVerifiedByProbe {
			d.addNote(diag.OnlyCopyOfData,
				"%s has no peer and was created with no volume, so its boot disk may have the only copy of its data",
				n.Name)
			continue
		}
		d.addError(newNodeError(diag.OnlyCopyOfData, n,
			"cluster %s is protected, and the boot disk of %s may have the "+
				"only copy of its data: the node has no volume and no peer", d.cluster.Name, n.Name).
			WithHint("add a volume, attach it with %s and copy the data to it", diag.SuggestUp).
			WithHint("or, if there is no data to keep, set stateless = true in group %s", n.Group))
	}
}

// noteSkippedOnlyCopies names the stale nodes that a replace of the stale nodes skips.
func (d *draft) noteSkippedOnlyCopies(targets []*state.Node) {
	for _, n := range d.cluster.Nodes {
		switch {
		case !n.IsReplacedOnlyByName() || !needsReplacement(d.renderer, n, n.Droplet) || slices.Contains(targets, n):
		case n.IsImported():
			d.addResultNote(diag.OnlyCopyOfData, "%s is skipped, since it was imported and its boot disk was not "+
				"built from the cluster file; %s replaces it", n.Name, diag.SuggestReplace(n.Name))
		default:
			d.addResultNote(diag.OnlyCopyOfData,
				"%s is skipped, since its boot disk may have the only copy of its data; "+
					"if it has none to keep, set stateless = true in group %s", n.Name, n.Group)
		}
	}
}
