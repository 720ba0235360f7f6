package ui

import (
	"strings"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/sanitize"
	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/orchestrator/api"
)

// formatDifferences returns a line for each of differences.
func formatDifferences(differences []orchestrator.Difference) string {
	return strings.Join(lists.Map(differences, orchestrator.Difference.String), "\n")
}

// printRemainingDifferences prints the old and new values of the stale nodes that plan does not update.
func (p *Printer) printRemainingDifferences(plan *orchestrator.Plan) {
	isUpdated := map[string]bool{}
	for _, change := range plan.Changes {
		if change.Op == api.OpReplace || change.Op == api.OpResize {
			isUpdated[change.Node] = true
		}
	}
	remaining := lists.Filter(plan.Nodes, func(node orchestrator.NodeStatus) bool {
		return len(node.Differences) > 0 && !isUpdated[node.Name]
	})
	texts, nodesByText := lists.GroupBy(remaining, func(node orchestrator.NodeStatus) string {
		return formatDifferences(node.Differences)
	})
	if len(texts) == 0 {
		return
	}
	p.Printf("Stale, and not updated by this plan:\n")
	for _, text := range texts {
		names := lists.Map(nodesByText[text], func(node orchestrator.NodeStatus) string { return node.Name })
		p.Printf("  %s\n    %s\n", formatNameRanges(names), strings.ReplaceAll(text, "\n", "\n    "))
	}
	p.Printf("\n")
}

var colorsByDiffPrefix = map[byte]color{'-': red, '+': green, '@': cyan}

// PrintDiffs prints each diff under the names of its nodes.
func (p *Printer) PrintDiffs(diffs []orchestrator.Diff) {
	for _, diff := range diffs {
		nodes := formatNameRanges(diff.Nodes)
		if diff.Text == "" {
			p.Printf("The user_data of %s differs only in its encoding.\n\n", nodes)
			continue
		}
		if diff.Path == "" {
			p.Printf("--- user_data at boot: %s\n+++ user_data from the cluster file\n", nodes)
		} else {
			p.Printf("--- %s on %s\n+++ %[1]s from the cluster file\n", sanitize.EscapeControls(diff.Path), nodes)
		}
		for line := range strings.Lines(diff.Text) {
			text := strings.TrimSuffix(line, "\n")
			if code, hasColor := colorsByDiffPrefix[line[0]]; hasColor {
				text = p.colorize(code, text)
			}
			p.Printf("%s\n", text)
		}
		p.Printf("\n")
	}
}
