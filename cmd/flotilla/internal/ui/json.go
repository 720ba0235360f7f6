package ui

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/orchestrator/api"
)

// A Document is the --json output of every command that operates on a cluster.
type Document struct {
	Cluster     *string                    `json:"cluster"`
	Nodes       []nodeJSON                 `json:"nodes"`
	Changes     []changeJSON               `json:"changes"`
	Outputs     map[string]json.RawMessage `json:"outputs"`
	KeptVolumes []volumeJSON               `json:"kept_volumes,omitempty"`
	Snapshots   []snapshotJSON             `json:"snapshots,omitempty"`
	MonthlyCost float64                    `json:"monthly_cost"`
	// PlannedMonthlyCost is omitted by a command that does not plan.
	PlannedMonthlyCost *float64         `json:"planned_monthly_cost,omitempty"`
	Diffs              []diffJSON       `json:"diffs,omitempty"`
	Notes              []string         `json:"notes"`
	Warnings           []string         `json:"warnings,omitempty"`
	Errors             []string         `json:"errors"`
	Diagnostics        []diagnosticJSON `json:"diagnostics"`
}

type diagnosticJSON struct {
	Severity api.Severity  `json:"severity"`
	Code     diag.Code     `json:"code"`
	Message  string        `json:"message"`
	Hints    []string      `json:"hints"`
	Node     string        `json:"node,omitempty"`
	Position diag.Position `json:"position,omitzero"`
}

type nodeJSON struct {
	Name            string           `json:"name"`
	Group           *string          `json:"group"`
	Index           *int             `json:"index"` // null for a node that was removed from the cluster file
	IP              *netip.Addr      `json:"ip"`
	IPIsPlaceholder bool             `json:"ip_is_placeholder"`
	DropletID       *int             `json:"droplet_id"`
	OtherDropletIDs []int            `json:"other_droplet_ids,omitempty"`
	PublicIP        *netip.Addr      `json:"public_ip"`
	PrivateIP       *netip.Addr      `json:"private_ip"`
	State           string           `json:"state"`
	ProbeFailed     bool             `json:"probe_failed"`
	IsStale         *bool            `json:"stale"`
	StaleReasons    []string         `json:"stale_reasons"`
	Differences     []differenceJSON `json:"differences"`
	FilesOutdated   bool             `json:"files_outdated"`
	IsImported      bool             `json:"imported,omitempty"`
	Volumes         []nodeVolumeJSON `json:"volumes"`
}

type nodeVolumeJSON struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Block   string `json:"block"`
	SizeGiB int    `json:"size"`
}

type differenceJSON struct {
	Setting string  `json:"setting"`
	Old     *string `json:"old"`
	New     *string `json:"new"`
}

type diffJSON struct {
	Nodes []string `json:"nodes"`
	Path  string   `json:"path,omitempty"`
	Diff  string   `json:"diff"`
}

type volumeJSON struct {
	Name        string  `json:"name"`
	SizeGiB     int     `json:"size"`
	MonthlyCost float64 `json:"monthly_cost"`
}

type changeJSON struct {
	Op          string           `json:"op"`
	Node        *string          `json:"node"`
	Code        api.ReasonCode   `json:"code"`
	Reason      string           `json:"reason"`
	Differences []differenceJSON `json:"differences"`
}

// NewDocument returns a document whose lists encode as [] instead of null.
func NewDocument() *Document {
	return &Document{
		Nodes:       []nodeJSON{},
		Changes:     []changeJSON{},
		Outputs:     map[string]json.RawMessage{},
		Notes:       []string{},
		Errors:      []string{},
		Diagnostics: []diagnosticJSON{},
	}
}

// SetReport replaces the cluster name, cost, kept volumes, notes and nodes with the values in report.
func (d *Document) SetReport(report orchestrator.Report) {
	d.Cluster = &report.Cluster.Name
	d.MonthlyCost = report.Bill.Monthly
	d.KeptVolumes = convertKeptVolumes(report.Bill)
	d.Snapshots = convertSnapshots(report.Bill)
	d.Notes = append([]string{}, report.Notes...)
	d.Diagnostics = slices.DeleteFunc(d.Diagnostics, func(diagnostic diagnosticJSON) bool {
		return diagnostic.Severity == api.SeverityNote
	})
	d.addDiagnostics(lists.Filter(report.Diagnostics, func(diagnostic api.Diagnostic) bool {
		return diagnostic.Severity == api.SeverityNote
	}))
	d.Nodes = []nodeJSON{}
	for _, node := range report.Nodes {
		d.Nodes = append(d.Nodes, newNodeJSON(node))
	}
}

// SetPlan sets the report of plan, and adds its changes.
func (d *Document) SetPlan(plan *orchestrator.Plan) {
	d.SetReport(plan.Report)
	d.PlannedMonthlyCost = &plan.MonthlyCost
	for _, change := range plan.Changes {
		d.Changes = append(d.Changes, changeJSON{
			Op: string(change.Op), Node: convertZeroToNil(change.Node), Code: change.Code, Reason: change.Reason,
			Differences: convertDifferences(change.Differences),
		})
	}
}

// SetDiffs sets the diffs of the nodes' user_data and managed files.
func (d *Document) SetDiffs(diffs []orchestrator.Diff) {
	d.Diffs = lists.Map(diffs, func(diff orchestrator.Diff) diffJSON {
		return diffJSON{Nodes: diff.Nodes, Path: diff.Path, Diff: diff.Text}
	})
}

func convertDifferences(differences []orchestrator.Difference) []differenceJSON {
	return lists.Map(differences, func(d orchestrator.Difference) differenceJSON {
		return differenceJSON{Setting: d.Setting, Old: convertZeroToNil(d.Old), New: convertZeroToNil(d.New)}
	})
}

func convertNodeVolume(volume orchestrator.VolumeStatus) nodeVolumeJSON {
	return nodeVolumeJSON{ID: volume.ID, Name: volume.Name, Block: volume.Block, SizeGiB: volume.Size}
}

// AddErrors adds each error that err joins, with its hints.
func (d *Document) AddErrors(err error) {
	for _, diagnostic := range diag.Split(err) {
		d.Errors = append(d.Errors, diag.DescribeWith(diagnostic, formatSuggestion))
	}
	d.addDiagnostics(api.NewDiagnostics(api.SeverityError, err))
}

// AddWarnings adds each of warnings.
func (d *Document) AddWarnings(warnings []error) {
	d.Warnings = append(d.Warnings, lists.Map(warnings, error.Error)...)
	d.addDiagnostics(api.NewDiagnostics(api.SeverityWarning, errors.Join(warnings...)))
}

func (d *Document) addDiagnostics(diagnostics []api.Diagnostic) {
	for _, diagnostic := range diagnostics {
		d.Diagnostics = append(d.Diagnostics, diagnosticJSON{
			Severity: diagnostic.Severity, Code: diagnostic.Code, Message: FormatHint(diagnostic.Message),
			Hints: lists.Map(diagnostic.Hints, FormatHint), Node: diagnostic.Node, Position: diagnostic.Position,
		})
	}
}

func newNodeJSON(node orchestrator.NodeStatus) nodeJSON {
	result := nodeJSON{
		Name:            node.Name,
		Group:           convertZeroToNil(node.Group),
		IP:              convertZeroToNil(node.IP),
		IPIsPlaceholder: node.Placeholder,
		DropletID:       convertZeroToNil(node.Droplet.ID),
		OtherDropletIDs: node.OtherDroplets,
		PublicIP:        convertZeroToNil(node.Droplet.PublicIP),
		PrivateIP:       convertZeroToNil(node.Droplet.PrivateIP),
		State:           string(node.State),
		StaleReasons:    append([]string{}, node.Stale...),
		ProbeFailed:     node.ProbeFailed,
		Differences:     convertDifferences(node.Differences),
		IsImported:      node.Imported,
		FilesOutdated:   node.FilesOutdated,
		Volumes:         lists.Map(node.Volumes, convertNodeVolume),
	}
	if !node.Departed {
		result.Index = &node.Index
	}
	if !node.StaleUnknown {
		result.IsStale = new(len(node.Stale) > 0)
	}
	return result
}

func convertKeptVolumes(bill orchestrator.Bill) []volumeJSON {
	return lists.Map(bill.KeptVolumes, func(volume orchestrator.KeptVolume) volumeJSON {
		return volumeJSON{Name: volume.Name, SizeGiB: volume.Size, MonthlyCost: volume.Monthly}
	})
}

// convertZeroToNil returns a pointer to value, or nil if value is zero, so that zero encodes as null.
func convertZeroToNil[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

// unescapedControlPattern matches DEL and the C1 controls, which JSON does not escape and a terminal interprets.
var unescapedControlPattern = regexp.MustCompile(`[\x7f-\x9f]`)

// PrintJSON prints value as one indented JSON document.
func PrintJSON[T any](p *Printer, value T) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(value)
	p.Printf("%s", unescapedControlPattern.ReplaceAllStringFunc(text.String(), func(control string) string {
		return fmt.Sprintf(`\u%04x`, []rune(control)[0])
	}))
	return cmp.Or(err, p.Err())
}
