package ui

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/template"
	"github.com/flotilla/flotilla/orchestrator"
)

// PrintNodes prints a table with a row for each node.
func (p *Printer) PrintNodes(report orchestrator.Report) {
	if len(report.Nodes) == 0 {
		return
	}
	rows := [][]string{{"NODE", "IP", "STATE", "DROPLET", "PUBLIC IP", "PRIVATE IP", ""}}
	for _, node := range report.Nodes {
		rows = append(rows, formatNodeRow(node))
	}
	const dropletColumn, publicIPColumn, privateIPColumn = 3, 4, 5
	if slices.ContainsFunc(report.Nodes, isReachableOnlyByPublicIP) {
		p.printTable("", rows, dropletColumn, privateIPColumn)
	} else {
		p.printTable("", rows, dropletColumn, publicIPColumn, privateIPColumn)
	}
	p.Printf("\n")
}

func isReachableOnlyByPublicIP(node orchestrator.NodeStatus) bool {
	lacksDedicatedIP := !node.IP.IsValid() || node.SharesIP
	return node.Droplet.ID != 0 && lacksDedicatedIP
}

func formatNodeRow(node orchestrator.NodeStatus) []string {
	ip := formatAddress(node.IP)
	if node.Placeholder {
		ip += " (placeholder)"
	}
	dropletID := "-"
	if node.Droplet.ID != 0 {
		dropletID = strconv.Itoa(node.Droplet.ID)
	}
	var details []string
	if node.Imported {
		details = append(details, "imported")
	}
	if len(node.OtherDroplets) > 0 {
		details = append(details, formatCount(len(node.OtherDroplets), "more droplet"))
	}
	if len(node.Stale) > 0 {
		details = append(details, "stale: "+strings.Join(node.Stale, ", "))
	} else if node.StaleUnknown {
		details = append(details, "stale: unknown")
	}
	if node.FilesOutdated {
		details = append(details, "files outdated")
	}
	state := string(node.State)
	if node.ProbeFailed {
		state = "not ready"
	}
	return []string{
		node.Name, ip, state, dropletID, formatAddress(node.Droplet.PublicIP),
		formatAddress(node.Droplet.PrivateIP), strings.Join(details, "; "),
	}
}

// PrintIngressRules prints the traffic that the firewalls allow from outside the cluster.
func (p *Printer) PrintIngressRules(report orchestrator.Report) {
	if len(report.Openings) == 0 {
		return
	}
	var rows [][]string
	for _, rule := range report.Openings {
		ports := formatPorts(rule)
		sources := "from " + formatSources(rule)
		// Rules with the same group and sources share a row, up to half the terminal width.
		rowIndex := slices.IndexFunc(rows, func(row []string) bool {
			hasSpace := len(rule.Group)+len(row[1])+len(ports) < p.terminalWidth/2
			return row[0] == rule.Group && row[2] == sources && hasSpace
		})
		if rowIndex >= 0 {
			rows[rowIndex][1] += ", " + ports
		} else {
			rows = append(rows, []string{rule.Group, ports, sources})
		}
	}
	p.Printf("Inbound rules (nodes can always reach each other):\n")
	p.printTable("  ", rows)
	p.Printf("\n")
}

func formatPorts(rule orchestrator.Opening) string {
	switch rule.Protocol {
	case "":
		return "everything (no firewall)"
	case orchestrator.ICMP:
		return string(rule.Protocol)
	default:
		return string(rule.Protocol) + " " + rule.Ports.String()
	}
}

func formatSources(rule orchestrator.Opening) string {
	const maxPrefixCount = 6
	switch {
	case rule.Sensitive:
		return template.Redacted
	case slices.Equal(rule.From, orchestrator.Anywhere()):
		return "anywhere"
	}
	var sources []string
	for _, prefix := range rule.From[:min(len(rule.From), maxPrefixCount)] {
		sources = append(sources, strings.TrimSuffix(prefix.String(), fmt.Sprint("/", prefix.Addr().BitLen())))
	}
	if len(rule.From) > maxPrefixCount {
		sources = append(sources, fmt.Sprintf("and %d more", len(rule.From)-maxPrefixCount))
	}
	for _, tag := range rule.Tags {
		sources = append(sources, "tag:"+tag)
	}
	for _, id := range rule.LoadBalancers {
		sources = append(sources, "load_balancer:"+id)
	}
	return strings.Join(sources, ", ")
}

// PrintCost prints the cluster's resource counts and monthly cost.
func (p *Printer) PrintCost(report orchestrator.Report) {
	bill := report.Bill
	resources := formatCount(bill.Droplets, "droplet")
	if bill.Volumes > 0 {
		resources += ", " + formatCount(bill.Volumes, "volume")
	}
	p.Printf("Cluster %s has %s and %s, for %s a month.\n",
		report.Cluster.Name, resources, formatCount(bill.IPs, "reserved IP"), formatDollars(bill.Monthly))
	p.PrintNotes(append(describeKeptVolumes(bill), describeSnapshots(bill)...)...)
	if unassignedCount := len(bill.IdleIPs); unassignedCount > 0 {
		verb := "are"
		if unassignedCount == 1 {
			verb = "is"
		}
		p.Printf("%s %s unassigned; each unassigned IP costs %s a month.\n",
			formatCount(unassignedCount, "IP"), verb, formatDollars(bill.IdleMonthly/float64(unassignedCount)))
	}
}

func describeKeptVolumes(bill orchestrator.Bill) []string {
	return lists.Map(bill.KeptVolumes, func(volume orchestrator.KeptVolume) string {
		description := fmt.Sprintf("volume %s is kept: %d GiB, for %s a month",
			volume.Name, volume.Size, formatDollars(volume.Monthly))
		if volume.IsPrevious {
			description += "; its node has a newer volume, so `flotilla up --prune --delete-volumes` deletes it"
		}
		return description
	})
}

// PrintConsoleHint prints how to log in to the first node that has no SSH key, if there is one.
func (p *Printer) PrintConsoleHint(report orchestrator.Report, spec orchestrator.Spec) {
	for _, host := range listHosts(report) {
		if hasNoSSHKeys(spec, host.Group) {
			p.Printf("Log in to %s, which has no SSH key, through DigitalOcean's console.\n", host.Name)
			return
		}
	}
}

// PrintSSHHint prints the command that logs in to the first node that has an SSH key and port 22 open.
func (p *Printer) PrintSSHHint(report orchestrator.Report, spec orchestrator.Spec) {
	for _, host := range listHosts(report) {
		isSSHRule := func(rule orchestrator.Opening) bool {
			return rule.Group == host.Group && rule.Covers(orchestrator.TCP, 22)
		}
		if !hasNoSSHKeys(spec, host.Group) && slices.ContainsFunc(report.Openings, isSSHRule) {
			p.Printf("To log in, run %s\n", p.scope.qualifyCommands("`flotilla ssh "+host.Name+"`"))
			return
		}
	}
}

func hasNoSSHKeys(spec orchestrator.Spec, groupName string) bool {
	return slices.ContainsFunc(spec.Groups, func(group orchestrator.Group) bool {
		return group.Name == groupName && group.HasNoSSHKeys()
	})
}

// PrintStaleNotes prints the command that updates each stale node.
func (p *Printer) PrintStaleNotes(report orchestrator.Report) {
	staleCount := 0
	var nodesToReplaceByName []orchestrator.NodeStatus
	for _, node := range report.Nodes {
		switch {
		case len(node.Stale) == 0:
		case node.ReplaceByNameOnly && !slices.Equal(node.Stale, []string{"size"}):
			nodesToReplaceByName = append(nodesToReplaceByName, node)
		default:
			staleCount++
		}
	}
	if slices.ContainsFunc(report.Nodes, func(node orchestrator.NodeStatus) bool { return node.StaleUnknown }) {
		p.PrintNotes("staleness cannot be evaluated without the cluster key and every variable that user_data uses")
	}
	if staleCount > 0 {
		p.PrintNotes(fmt.Sprintf("%s unchanged; `flotilla up --rollout` updates one at a time",
			formatCount(staleCount, "stale node")))
	}
	for _, node := range nodesToReplaceByName {
		reason := "it has no volume and no peer, so `flotilla replace %[1]s` deletes the only copy of its data"
		if node.Imported {
			reason = "it was imported, so `flotilla replace %[1]s` deletes a disk that the cluster file has not built"
		}
		p.PrintNotes(fmt.Sprintf("%s is stale, and is replaced only by name: "+reason, node.Name))
	}
}
