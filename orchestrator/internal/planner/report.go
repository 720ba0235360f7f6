package planner

import (
	"errors"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// Report describes the cluster as the plan found it. formatNote returns the text of a note.
func (r *Result) Report(formatNote func(diag.Message) string) api.Report {
	report := r.draft.describeCluster()
	report.Warnings = r.draft.listWarnings()
	setDiagnostics(&report, r.Plan.Diagnostics, formatNote)
	if r.draft.traits.MinimalReadTarget != nil { // a failover cancels the probes that it no longer needs
		return report
	}
	for i, status := range report.Nodes {
		result := r.draft.Health[status.Droplet.ID]
		hasFailed := result != nil && !state.IsProbeUnavailable(result)
		report.Nodes[i].ProbeFailed = hasFailed && isRunning(status)
	}
	return report
}

// ReportOutcome describes cluster, which is the state that a run of the plan has left.
func (r *Result) ReportOutcome(
	cluster *state.Resolved, findings plan.Findings, formatNote func(diag.Message) string,
) api.Report {
	final := newDraft(r.draft.traits, r.draft.renderer.WithCluster(cluster), r.draft.Observation)
	if final.traits.Scope == ScopeSpec {
		final.noteUnreconciled()
	}
	report := final.describeCluster()
	notes := slices.Concat(r.draft.resultNotes, findings.Notes, final.notes)
	if len(findings.UnverifiedBoots) > 0 { // the last line of the output
		notes = append(notes, describeUnverifiedBoots(findings.UnverifiedBoots))
	}
	setDiagnostics(&report, removeDuplicateNotes(notes), formatNote)
	for i := range cluster.Nodes {
		status := &report.Nodes[i]
		isReady, wasProbed := findings.IsReady[status.Droplet.ID]
		if isReady && !status.Unready {
			status.State = api.StateReady
		} else if wasProbed {
			status.Unready = true
			status.ProbeFailed = !isReady && isRunning(*status)
		}
	}
	return report
}

func isRunning(status api.NodeStatus) bool {
	return status.State == api.StateActive || status.State == api.StateAssigned
}

func setDiagnostics(report *api.Report, diagnostics []api.Diagnostic, formatNote func(diag.Message) string) {
	report.Diagnostics = diagnostics
	for _, diagnostic := range diagnostics {
		if diagnostic.Severity == api.SeverityNote {
			report.Notes = append(report.Notes, formatNote(diagnostic.Message))
		}
	}
}

func describeUnverifiedBoots(nodesByReason map[string][]string) api.Diagnostic {
	var parts []string
	for _, reason := range lists.SortedKeys(nodesByReason) {
		nodes := slices.SortedFunc(slices.Values(nodesByReason[reason]), lists.CompareNames)
		parts = append(parts, lists.JoinTruncated(nodes)+" ("+reason+")")
	}
	return api.NewNote(diag.BootUnverified, "the boot was not verified on %s", strings.Join(parts, "; "))
}

// listDiagnostics returns the draft's notes and warnings.
func (d *draft) listDiagnostics() []api.Diagnostic {
	return append(removeDuplicateNotes(d.notes), api.NewDiagnostics(api.SeverityWarning,
		errors.Join(d.listWarnings()...))...)
}

func removeDuplicateNotes(notes []api.Diagnostic) []api.Diagnostic {
	return lists.UniqueBy(notes, func(note api.Diagnostic) string { return note.Message.String() })
}

// listWarnings omits a warning that is also an error, for another node.
func (d *draft) listWarnings() []error {
	isError := map[string]bool{}
	for _, err := range d.errs {
		if nodeErr, isNodeError := errors.AsType[*api.NodeError](err); isNodeError {
			isError[nodeErr.Err.Error()] = true
		}
	}
	return lists.Filter(diag.Split(d.warnings.Err()),
		func(err error) bool { return !isError[errors.Unwrap(err).Error()] })
}

func (d *draft) describeCluster() api.Report {
	cluster := d.cluster
	views := userdata.NewViews(cluster, userdata.NewDisplayPlaceholder)
	report := api.Report{Cluster: views.Full, Bill: cluster.ComputeBill(), WrongKey: cluster.HasWrongKey()}
	// A failover has no time to render a large cluster, and does not list the firewalls.
	comparesSpec := d.traits.MinimalReadTarget == nil && d.traits.Scope != ScopeAccount
	if comparesSpec {
		report.Openings = d.listIngressRules(views)
		d.renderer.PrefetchDrift(cluster.Nodes)
	}
	for _, n := range cluster.Nodes {
		status := d.describeNode(n, views.Full.Nodes[n.Position])
		status.StaleUnknown = !n.IsMissing()
		if comparesSpec && !n.IsMissing() {
			drift := d.renderer.ComputeDrift(n, n.Droplet)
			status.Stale = drift.Settings
			status.Differences = d.renderer.ListDifferences(n, n.Droplet, drift)
			status.StaleUnknown = drift.IsUnknown
			status.FilesOutdated = d.renderer.NeedsFileUpdate(n, n.Droplet)
		}
		report.Nodes = append(report.Nodes, status)
	}
	for _, s := range cluster.RemovedStates {
		report.Nodes = append(report.Nodes, d.describeRemovedNode(s))
	}
	return report
}

// describeNode returns the status of n. displayed is n with a placeholder for a missing IP.
func (d *draft) describeNode(n *state.Node, displayed api.Node) api.NodeStatus {
	status := d.newNodeStatus(displayed, n.Droplet)
	status.Volumes = describeVolumes(n.Volumes())
	status.SharesIP = n.SharesIP()
	status.SSHUser = n.GroupSpec.User()
	status.Unready = !n.IsInService()
	if d.traits.Scope == ScopeAccount {
		status.Unready = status.Unready || n.Droplet.LacksAllVolumes()
	} else {
		status.ReplaceByNameOnly = n.IsReplacedOnlyByName()
	}
	if !n.IsMissing() {
		status.Imported = n.Droplet.IsImported()
		status.HostKey = d.renderer.GetHostKey(n, n.Droplet)
	} else if d.cluster.Key != nil && !n.GroupSpec.Boot.Disabled {
		_, status.HostKey = d.cluster.Key.DeriveHostKey(n.Name)
	}
	return status
}

func (d *draft) describeRemovedNode(s *state.NodeState) api.NodeStatus {
	cluster := d.cluster
	node := api.Node{Name: cluster.GetNodeName(s), IP: s.Claim.IP, Region: cluster.IPs[s.Claim.IP].Region}
	droplet := cluster.FindServingDroplet(s)
	if droplet != nil {
		node.Group = droplet.Group
		node.Region = droplet.Region
	}
	previous, isInSpec := cluster.PreviousNodes[s.Key]
	if isInSpec {
		node.Group = previous.Group
		node.Index = previous.Index
	}
	status := d.newNodeStatus(node, droplet)
	status.Volumes = describeVolumes(cluster.Volumes[s.Key])
	status.Departed = !isInSpec
	status.Unready = d.traits.Scope == ScopeAccount
	return status
}

func describeVolumes(volumes []*state.Volume) []api.VolumeStatus {
	return lists.Map(volumes, func(v *state.Volume) api.VolumeStatus {
		return api.VolumeStatus{ID: v.ID, Name: v.Name, Block: v.Block, Size: v.Size}
	})
}

func (d *draft) newNodeStatus(node api.Node, droplet *state.Droplet) api.NodeStatus {
	if droplet == nil {
		return api.NodeStatus{Node: node, State: api.StateMissing}
	}
	status := api.NodeStatus{
		Node: node, Droplet: droplet.Addresses(), State: api.StateActive,
		OtherDroplets: state.ListDropletIDs(lists.Without(d.cluster.NodeStates[droplet.Record.Node].AllDroplets(),
			droplet)),
		HoldsIP: node.IP.IsValid() && d.cluster.IPByDroplet[droplet.ID] == node.IP,
	}
	switch {
	case droplet.IsCreating:
		status.State = api.StateCreating
	case droplet.IsOff:
		status.State = api.StateOff
	case status.HoldsIP:
		status.State = api.StateAssigned
	}
	return status
}
