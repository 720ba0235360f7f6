package ui

import (
	"cmp"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/orchestrator/api"
)

// A PlanView is a plan, with what to print besides its changes.
type PlanView struct {
	*orchestrator.Plan
	Diffs []orchestrator.Diff
	// SuggestsDiff names --diff if any node's user_data or files differ.
	SuggestsDiff bool
	// ShowsNodes is false if the result of applying the plan follows, which has the node table.
	ShowsNodes bool
	// ShowsRules prints all inbound rules, and not only those that change.
	ShowsRules bool
}

// PrintPlan prints a plan.
func (p *Printer) PrintPlan(view PlanView) {
	p.Printf("Cluster %s, in account %s\n\n", view.Cluster.Name, view.Account)
	if view.ShowsNodes {
		p.PrintNodes(view.Report)
		if slices.ContainsFunc(view.Nodes, func(node orchestrator.NodeStatus) bool { return node.Placeholder }) {
			p.Printf("A placeholder is an IP that is not reserved yet. `flotilla reserve` reserves the IPs.\n\n")
		}
	}
	if view.ShowsRules {
		p.PrintIngressRules(view.Report)
	}
	p.printRemainingDifferences(view.Plan)
	p.PrintDiffs(view.Diffs)
	if len(view.Changes) == 0 {
		p.printEmptyPlanSummary(view.Report)
	} else {
		p.printChanges(view.Changes)
		p.printSSHKeys(view.SSHKeys)
		p.printQuotas(view.Plan)
		p.Printf("Monthly cost: %s now, %s after apply\n",
			formatDollars(view.Bill.Monthly), formatDollars(view.MonthlyCost))
	}
	p.PrintNotes(view.Notes...)
	hasStaleUserData := func(node orchestrator.NodeStatus) bool { return slices.Contains(node.Stale, "user_data") }
	if view.SuggestsDiff && slices.ContainsFunc(view.Nodes, hasStaleUserData) {
		p.PrintNotes("--diff shows how the user_data differs")
	}
	isFileUpdate := func(change orchestrator.Change) bool {
		return change.Op == api.OpUpdate && change.Code == api.ReasonDiffers
	}
	if view.SuggestsDiff && slices.ContainsFunc(view.Changes, isFileUpdate) {
		p.PrintNotes("--diff shows how the files differ")
	}
}

// printEmptyPlanSummary summarizes a plan without changes, whose cluster may still differ from its file.
func (p *Printer) printEmptyPlanSummary(report orchestrator.Report) {
	differingNodes := lists.Filter(report.Nodes, func(node orchestrator.NodeStatus) bool {
		return len(node.Stale) > 0 || node.Departed
	})
	isUnknown := slices.ContainsFunc(report.Nodes, func(node orchestrator.NodeStatus) bool { return node.StaleUnknown })
	switch {
	case report.MatchesSpec():
		p.Printf("No changes.\n")
	case len(differingNodes) == 1:
		p.Printf("Nothing to apply, but 1 node differs from the cluster file.\n")
	case len(differingNodes) > 1:
		p.Printf("Nothing to apply, but %d nodes differ from the cluster file.\n", len(differingNodes))
	case isUnknown:
		p.Printf("Nothing to apply, but it is unknown whether the nodes match the cluster file.\n")
	default:
		p.Printf("Nothing to apply, but the cluster differs from the cluster file.\n")
	}
}

// printQuotas prints each quota whose usage reaches minUsagePercent after plan is applied.
func (p *Printer) printQuotas(plan *orchestrator.Plan) {
	const minUsagePercent = 80
	for _, quota := range plan.Quotas {
		usageAfter := quota.Used + quota.Need
		if quota.Limit >= 0 && 100*usageAfter >= minUsagePercent*quota.Limit {
			p.Printf("Quota: %d %s in use, %d after apply (limit %d)\n",
				quota.Used, quota.What, usageAfter, quota.Limit)
		}
	}
}

// maxUngroupedChanges is the largest number of similar changes that are printed on separate rows.
const maxUngroupedChanges = 5

// A groupingKey is a change without its node name, droplet IDs and IP addresses.
type groupingKey struct {
	op                  orchestrator.Op
	code                orchestrator.ReasonCode
	reason, differences string
}

func computeGroupingKey(change orchestrator.Change) groupingKey {
	return groupingKey{change.Op, change.Code, change.GenericReason, formatDifferences(change.Differences)}
}

// printChanges groups similar changes into one row that names every node, at the index of the first change.
func (p *Printer) printChanges(changes []orchestrator.Change) {
	nodesByKey := map[groupingKey][]string{}
	for _, change := range changes {
		if change.Node != "" {
			key := computeGroupingKey(change)
			nodesByKey[key] = append(nodesByKey[key], change.Node)
		}
	}
	var rows [][]string
	isPrinted := map[groupingKey]bool{}
	for _, change := range changes {
		op := p.colorize(selectOpColor(change), string(change.Op))
		key := computeGroupingKey(change)
		switch nodes := nodesByKey[key]; {
		case len(nodes) <= maxUngroupedChanges || change.Node == "":
			rows = append(rows, []string{op, cmp.Or(change.Node, "-"), change.Reason})
		case isPrinted[key]:
			continue
		default:
			isPrinted[key] = true
			nodes = slices.Compact(nodes) // a node may have two droplets
			rows = append(rows, []string{op, formatCount(len(nodes), "node"),
				formatNameRanges(nodes) + ": " + key.reason})
		}
		isNewFirewall := change.Op == api.OpFirewall && change.Code == api.ReasonMissing // its rules are printed above
		if key.differences != "" && !isNewFirewall {
			rows[len(rows)-1][2] += "\n" + key.differences
		}
	}
	p.Printf("Changes:\n")
	p.printTable("  ", rows)
	p.Printf("\n")
}

// PrintDestructiveSummary prints the disks, volumes and IPs that plan deletes. It precedes the confirmation prompt.
func (p *Printer) PrintDestructiveSummary(plan *orchestrator.Plan) {
	p.Printf("This plan modifies cluster %s in account %s.\n", plan.Cluster.Name, plan.Account)
	nodesByResource := map[string][]string{}
	for _, change := range plan.Changes {
		switch change.Op {
		case "delete", "replace":
			nodesByResource["boot disk"] = append(nodesByResource["boot disk"], change.Node)
		case "delete_volume":
			nodesByResource["volume"] = append(nodesByResource["volume"], change.Node)
		case "delete_snapshot":
			nodesByResource["snapshot"] = append(nodesByResource["snapshot"], change.Node)
		case "release":
			nodesByResource["IP"] = append(nodesByResource["IP"], cmp.Or(change.Node, "no node"))
		default:
		}
	}
	if len(nodesByResource) == 0 {
		p.Printf("No disk is deleted and no IP is released.\n")
		return
	}
	var rows [][]string
	for _, resource := range []string{"snapshot", "volume", "boot disk", "IP"} {
		if nodes := nodesByResource[resource]; len(nodes) > 0 {
			label := p.colorize(red, formatCount(len(nodes), resource))
			rows = append(rows, []string{label, "of " + formatNameRanges(slices.Compact(nodes))})
		}
	}
	p.Printf("Permanently deleted:\n")
	p.printTable("  ", rows)
}

// printSSHKeys prints the SSH keys of new droplets. Groups with the same keys share a line.
func (p *Printer) printSSHKeys(keysByGroup map[string][]string) {
	groupsByKeys := map[string][]string{}
	for _, group := range lists.SortedKeys(keysByGroup) {
		keys := cmp.Or(strings.Join(keysByGroup[group], ", "), "none")
		groupsByKeys[keys] = append(groupsByKeys[keys], group)
	}
	for _, keys := range lists.SortedKeys(groupsByKeys) {
		p.Printf("SSH keys for %s: %s\n", lists.JoinTruncated(groupsByKeys[keys]), keys)
	}
}

func selectOpColor(change orchestrator.Change) color {
	switch change.Op {
	case "create", "reserve", "import", "snapshot":
		return green
	case "delete", "delete_volume", "delete_snapshot", "release", "unassign", "replace":
		return red
	default:
		return yellow
	}
}
