package ui

import (
	"net/netip"
	"strings"

	"github.com/flotilla/flotilla/orchestrator"
)

// A host is a node with an SSH address. The spec's validation ensures that its Name and Group need no quoting.
type host struct {
	orchestrator.NodeStatus
	address netip.Addr
}

// listHosts addresses each node by its reserved IP, which a replace preserves.
// If that IP is shared or is not assigned to the node, it uses the droplet's public IP.
func listHosts(report orchestrator.Report) (hosts []host) {
	for _, node := range report.Nodes {
		if node.Departed || !node.Droplet.PublicIP.IsValid() {
			continue
		}
		address := node.Droplet.PublicIP
		if node.HoldsIP && !node.SharesIP {
			address = node.IP
		}
		hosts = append(hosts, host{NodeStatus: node, address: address})
	}
	return hosts
}

// PrintAnsibleInventory prints an inventory in the INI format.
func (p *Printer) PrintAnsibleInventory(report orchestrator.Report) {
	p.Printf("# flotilla cluster %s\n", report.Cluster.Name)
	currentGroup := ""
	for _, host := range listHosts(report) {
		if host.Group != currentGroup {
			currentGroup = host.Group
			p.Printf("\n[%s]\n", formatAnsibleGroup(currentGroup, report.Nodes))
		}
		p.Printf("%s ansible_host=%s ansible_user=%s public_ip=%s private_ip=%s",
			host.Name, host.address, host.SSHUser, host.Droplet.PublicIP, formatAddress(host.Droplet.PrivateIP))
		if host.IP.IsValid() && !host.Placeholder {
			p.Printf(" reserved_ip=%s", host.IP)
		}
		p.Printf("\n")
	}
}

// formatAnsibleGroup replaces the hyphens in group, which Ansible warns about, with underscores.
// It returns group unchanged if the result would collide with the group of another node.
func formatAnsibleGroup(group string, nodes []orchestrator.NodeStatus) string {
	normalized := strings.ReplaceAll(group, "-", "_")
	for _, node := range nodes {
		if node.Group != group && strings.ReplaceAll(node.Group, "-", "_") == normalized {
			return group
		}
	}
	return normalized
}

// PrintSSHConfig prints a Host block for each node.
func (p *Printer) PrintSSHConfig(report orchestrator.Report) {
	p.Printf("# flotilla cluster %s\n", report.Cluster.Name)
	for _, host := range listHosts(report) {
		p.Printf("\nHost %s\n  HostName %s\n  User %s\n", host.Name, host.address, host.SSHUser)
	}
}

// PrintKnownHosts prints a known_hosts line for each node with a known host key, even if it has no droplet yet.
func (p *Printer) PrintKnownHosts(report orchestrator.Report) {
	p.Printf("# flotilla cluster %s\n", report.Cluster.Name)
	for _, node := range report.Nodes {
		if node.HostKey == "" {
			continue
		}
		hostNames := []string{strings.ToLower(node.Name)}
		if node.IP.IsValid() && !node.Placeholder {
			hostNames = append(hostNames, node.IP.String())
		}
		if node.Droplet.PublicIP.IsValid() {
			hostNames = append(hostNames, node.Droplet.PublicIP.String())
		}
		p.Printf("%s %s\n", strings.Join(hostNames, ","), node.HostKey)
	}
}
