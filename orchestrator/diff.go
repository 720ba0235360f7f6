package orchestrator

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/probe"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// A Diff is a unified diff from what Nodes have to what the spec gives them.
type Diff struct {
	Nodes []string
	// Path is empty for the user_data. Otherwise it is a managed file's path, "on_change" or "hosts".
	Path string
	// Text has the hunks, after a line for a file's mode or owner. Its control characters are escaped.
	Text string
}

// DiffOptions are the options of [Orchestrator.Diff].
type DiffOptions struct {
	// ShowSensitive shows secrets, and the removed lines for which a droplet has not recorded which text is secret.
	ShowSensitive bool
}

// Diff reads over SSH the user_data of each node that is stale in it, and every node's managed files, which shows
// manual edits too. It returns each distinct diff once, and a warning for each node that cannot be read.
// It writes nothing.
func (o *Orchestrator) Diff(
	ctx context.Context, spec Spec, options DiffOptions,
) (diffs []Diff, warnings []error, err error) {
	checker, err := o.observeForSSH(ctx, spec)
	if err != nil {
		return nil, nil, err
	}
	defer o.probes.ReuseConnections()()
	cluster := checker.Renderer.Cluster
	checker.Renderer.PrefetchDrift(cluster.Nodes)
	views := userdata.NewViews(cluster, userdata.NewDisplayPlaceholder)
	var nodeDiffers []*nodeDiffer
	var reads sync.WaitGroup
	for _, n := range slices.DeleteFunc(slices.Clone(cluster.Nodes), (*state.Node).IsMissing) {
		differ := &nodeDiffer{checker: checker, node: n, view: views.ForGroup(n.Group), options: options}
		nodeDiffers = append(nodeDiffers, differ)
		reads.Go(func() { differ.err = errors.Join(differ.diffUserData(ctx), differ.diffFiles(ctx)) })
	}
	reads.Wait()
	diffs, warnings = mergeDiffs(nodeDiffers)
	return diffs, warnings, context.Cause(ctx)
}

// A nodeDiffer collects the diffs of one node.
type nodeDiffer struct {
	checker probe.HealthChecker
	node    *state.Node
	view    userdata.View
	options DiffOptions

	diffs []Diff
	err   error
}

func (d *nodeDiffer) diffUserData(ctx context.Context) error {
	renderer := d.checker.Renderer
	if !renderer.ComputeDrift(d.node, d.node.Droplet).HasSetting(store.SettingUserData) {
		return nil
	}
	var text string
	previous, err := d.checker.ReadUserData(ctx, d.node)
	if err == nil {
		text, err = renderer.Diff(d.node, d.view, previous, d.options.ShowSensitive)
	}
	if err != nil {
		return diag.Errorf(diag.DiffUnavailable, "its user_data cannot be compared: %s", err)
	}
	d.diffs = append(d.diffs, Diff{Nodes: []string{d.node.Name}, Text: text})
	return nil
}

func (d *nodeDiffer) diffFiles(ctx context.Context) error {
	renderer := d.checker.Renderer
	if !d.node.GroupSpec.HasFiles() && !renderer.NeedsFileUpdate(d.node, d.node.Droplet) {
		return nil
	}
	var fileDiffs []cloudinit.FileDiff
	inspection, err := d.checker.InspectFiles(ctx, d.node, d.view)
	if err == nil {
		fileDiffs, err = renderer.DiffFiles(d.node, d.view, inspection, d.options.ShowSensitive)
	}
	if err != nil {
		return diag.Errorf(diag.DiffUnavailable, "its files cannot be compared: %s", err)
	}
	for _, diff := range fileDiffs {
		d.diffs = append(d.diffs, Diff{Nodes: []string{d.node.Name}, Path: diff.Path, Text: diff.Text})
	}
	return nil
}

func mergeDiffs(nodeDiffers []*nodeDiffer) (merged []Diff, warnings []error) {
	var failures state.NodeErrors
	var diffs []Diff
	for _, differ := range nodeDiffers {
		failures.Add(differ.node.Node, differ.err)
		diffs = append(diffs, differ.diffs...)
	}
	type diffKey struct{ path, text string }
	keys, diffsByKey := lists.GroupBy(diffs, func(diff Diff) diffKey { return diffKey{diff.Path, diff.Text} })
	for _, key := range keys {
		nodes := lists.Map(diffsByKey[key], func(diff Diff) string { return diff.Nodes[0] })
		merged = append(merged, Diff{Nodes: nodes, Path: key.path, Text: key.text})
	}
	return merged, diag.Split(failures.Err())
}
