package planner

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/sanitize"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// A ruleDiff has the entries that a plan adds to a group's firewall and removes from it. A peer that is a node's
// IP is given as that node's name, so that it is the same before and after the IP is reserved.
type ruleDiff struct {
	added, removed []state.FirewallEntry
}

// diffRules omits the IPs that the plan prunes or finds orphaned, which the plan revokes in any case.
func (d *draft) diffRules(existing, desired godo.FirewallRequest) ruleDiff {
	isRevoked := map[string]bool{}
	for _, address := range d.listPrunedIPs() {
		isRevoked[address] = true
	}
	for _, address := range d.cluster.ListFreeOrphanedIPs() {
		isRevoked[address.String()] = true
	}
	nodeNames := map[string]string{}
	for _, n := range slices.Backward(d.renderer.Views.Common.Cluster.Nodes) {
		nodeNames[n.IP.String()] = n.Name
	}
	nameNodes := func(entries []state.FirewallEntry) []state.FirewallEntry {
		entries = lists.Filter(entries, func(entry state.FirewallEntry) bool { return !isRevoked[entry.Peer] })
		for i, entry := range entries {
			if name, isNode := nodeNames[entry.Peer]; isNode {
				entries[i].Peer = nodePeerPrefix + name
			}
		}
		return entries
	}
	added, removed := state.DiffRules(existing, desired)
	return ruleDiff{added: nameNodes(added), removed: nameNodes(removed)}
}

const nodePeerPrefix = "node:"

// describeRuleDiff returns a difference for each set of rules of group that gain or lose the same peers.
func (d *draft) describeRuleDiff(group string, diff ruleDiff) []api.Difference {
	redactPeer := d.newPeerRedactor(group)
	var differences []api.Difference
	for _, rule := range describeEntries(diff.removed, redactPeer) {
		differences = append(differences, api.Difference{Setting: "rule", Old: rule})
	}
	for _, rule := range describeEntries(diff.added, redactPeer) {
		differences = append(differences, api.Difference{Setting: "rule", New: rule})
	}
	return differences
}

// newPeerRedactor returns a function that redacts a peer which is a secret of the spec. Unless neither the existing
// firewall of group nor its rules have a sensitive source, it also redacts each source that no public rule has.
func (d *draft) newPeerRedactor(group string) func(state.FirewallEntry) string {
	if d.cluster.Spec.ShowSensitive {
		return func(entry state.FirewallEntry) string { return entry.Peer }
	}
	isSecret := map[string]bool{}
	if d.cluster.Spec.Secrets != nil {
		for _, secret := range d.cluster.Spec.Secrets() {
			isSecret[state.NormalizeSource(strings.ToLower(strings.TrimSpace(secret)))] = true
		}
	}
	var rules []api.Rule
	if nodes := d.cluster.NodesByGroup[group]; len(nodes) > 0 && nodes[0].GroupSpec.Allow != nil {
		rules, _ = nodes[0].GroupSpec.Allow(d.renderer.Views.Common.Cluster) // buildFirewallRequests reports an error
	}
	mayHaveSecret := !state.IsLabeledPublic(d.cluster.Firewalls[strings.ToLower(group)].OutboundRules) ||
		slices.ContainsFunc(rules, func(rule api.Rule) bool { return rule.Sensitive })
	isPublic := d.findPublicPeers(rules)
	return func(entry state.FirewallEntry) string {
		mayBeSecret := mayHaveSecret && !isPublic[entry.Peer] && !strings.HasPrefix(entry.Peer, nodePeerPrefix)
		if isSecret[entry.Peer] || mayBeSecret {
			return sanitize.Redacted
		}
		return entry.Peer
	}
}

// findPublicPeers returns the cluster's own peers, and the sources of each of rules that is not sensitive.
func (d *draft) findPublicPeers(rules []api.Rule) map[string]bool {
	sources := godo.Sources{Addresses: lists.Map(api.Anywhere(), netip.Prefix.String)}
	sources.Tags = []string{d.cluster.Name.ClusterTag()}
	for address := range d.cluster.Claims {
		sources.Addresses = append(sources.Addresses, address.String())
	}
	for _, rule := range rules {
		if !rule.Sensitive {
			prefixes := lists.Map(rule.From, netip.Prefix.Masked)
			sources.Addresses = append(sources.Addresses, lists.Map(prefixes, netip.Prefix.String)...)
			sources.Tags = append(sources.Tags, rule.Tags...)
			sources.LoadBalancerUIDs = append(sources.LoadBalancerUIDs, rule.LoadBalancers...)
		}
	}
	isPublic := map[string]bool{}
	for _, peer := range state.ListSources(sources) {
		isPublic[strings.ToLower(peer)] = true
	}
	return isPublic
}

// describeEntries returns lines such as "tcp 80, tcp 443 from 192.0.2.0/24".
func describeEntries(entries []state.FirewallEntry, redactPeer func(state.FirewallEntry) string) []string {
	rules, entriesByRule := lists.GroupBy(entries, func(entry state.FirewallEntry) state.FirewallEntry {
		entry.Peer = ""
		return entry
	})
	suffixes, rulesBySuffix := lists.GroupBy(rules, func(rule state.FirewallEntry) string {
		peers := describePeers(lists.Map(entriesByRule[rule], redactPeer))
		if rule.IsOutbound {
			return " to " + peers
		}
		return " from " + peers
	})
	return lists.Map(suffixes, func(suffix string) string {
		return strings.Join(lists.Map(rulesBySuffix[suffix], state.FirewallEntry.DescribeTraffic), ", ") + suffix
	})
}

func describePeers(peers []string) string {
	peers = lists.SortedUnique(peers)
	if slices.Equal(peers, lists.Map(api.Anywhere(), netip.Prefix.String)) {
		return "anywhere"
	}
	names := lists.Map(peers, func(peer string) string { return strings.TrimPrefix(peer, nodePeerPrefix) })
	slices.SortFunc(names, lists.CompareNames)
	return strings.Join(names, ", ")
}

// describeRevocation adds to change the entries that firewall has for sources.
func (d *draft) describeRevocation(change *api.Change, group string, firewall godo.Firewall, sources []string) {
	if remaining, isChanged := state.RevokeSources(firewall, sources); isChanged {
		_, removed := state.DiffRules(state.NewUpdateRequest(firewall), remaining)
		change.Differences = append(change.Differences, d.describeRuleDiff(group, ruleDiff{removed: removed})...)
	}
}
