package state

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// DigitalOcean's limits for one firewall.
const (
	maxRuleCount   = 50
	maxSourceCount = 1000 // in one rule
)

// allPorts is explicit, since the API has rejected both "0" and "all".
const allPorts = "1-65535"

var protocols = []api.Protocol{api.TCP, api.UDP, api.ICMP}

// ParseFirewallGroup returns the lower-case group of firewall, and whether cluster owns it.
// An owned firewall has the group's name and applies to the group's tag.
func ParseFirewallGroup(cluster store.ClusterName, firewall godo.Firewall) (group string, isOwned bool) {
	group, hasGroupName := cluster.ParseFirewallName(firewall.Name)
	if !hasGroupName || lists.ContainsFold(firewall.Tags, cluster.GroupTag(group)) {
		return group, hasGroupName
	}
	// While a group has no droplet, a cleanup of unused tags leaves its firewall with no target.
	hasNoTarget := len(firewall.Tags)+len(firewall.DropletIDs) == 0
	egress := godo.FirewallRequest{OutboundRules: NewUpdateRequest(firewall).OutboundRules}
	return group, hasNoTarget && HaveEqualRules(egress, godo.FirewallRequest{OutboundRules: allowAllEgress()})
}

// ListUnownedTargets describes the unowned droplets that firewall applies to. It must not be deleted if there are any.
func (c *Current) ListUnownedTargets(firewall godo.Firewall) []string {
	var targets []string
	for _, d := range lists.SortedValues(c.Listings.Droplets) {
		if c.Droplets[d.ID] != nil || IsDeleted(d) {
			continue
		}
		if appliesTo(firewall, d.ID, d.Tags) {
			targets = append(targets, fmt.Sprintf("%s (%d)", d.Name, d.ID))
		}
	}
	return targets
}

// HasDefaultSSHRule reports whether the existing firewall of group allows TCP port 22 from anywhere.
func (c *Current) HasDefaultSSHRule(group string) bool {
	return slices.ContainsFunc(c.Firewalls[strings.ToLower(group)].InboundRules, func(rule godo.InboundRule) bool {
		isSSH := rule.Protocol == string(api.TCP) && rule.PortRange == "22"
		return isSSH && rule.Action != godo.FirewallRuleActionDeny && rule.Sources != nil &&
			slices.Contains(rule.Sources.Addresses, "0.0.0.0/0")
	})
}

// NewFirewallRequest returns the firewall of g, which allows ingressRules, and every port from the cluster tag and
// from peerIPs. It is undocumented whether a tag matches traffic from a reserved IP, so the rules have both.
func (c *Current) NewFirewallRequest(
	g *api.Group, peerIPs []netip.Addr, ingressRules []api.Opening,
) (godo.FirewallRequest, error) {
	request := godo.FirewallRequest{
		Name: c.Name.FirewallName(g.Name), Tags: []string{c.Listings.CanonicalTag(c.Name.GroupTag(g.Name))},
		OutboundRules: allowAllEgress(),
	}
	peers := godo.Sources{
		Tags:      []string{c.Listings.CanonicalTag(c.Name.ClusterTag())},
		Addresses: lists.SortedUnique(lists.Map(peerIPs, netip.Addr.String)),
	}
	for _, protocol := range protocols {
		request.InboundRules = appendInboundRules(request.InboundRules, protocol, allPorts, peers)
	}
	for _, rule := range ingressRules {
		request.InboundRules = appendInboundRules(request.InboundRules, rule.Protocol, rule.Ports.String(),
			godo.Sources{
				Addresses: lists.Map(rule.From, netip.Prefix.String), LoadBalancerUIDs: rule.LoadBalancers,
				Tags: lists.Map(rule.Tags, c.Listings.CanonicalTag),
			})
	}
	if !slices.ContainsFunc(ingressRules, func(rule api.Opening) bool { return rule.Sensitive }) {
		request.OutboundRules[slices.Index(protocols, api.ICMP)].Destinations.Tags = request.Tags
	}
	if ruleCount := len(request.InboundRules) + len(request.OutboundRules); ruleCount > maxRuleCount {
		return request, NewGroupError(diag.InvalidFirewallRule, g,
			"its firewall would have %d rules, and DigitalOcean allows %d", ruleCount, maxRuleCount).
			WithHint(`join ports into ranges, like "8000-8099"`)
	}
	return request, nil
}

// IsLabeledPublic reports whether a firewall with outboundRules was saved without any sensitive source. The label is
// the group's tag among the destinations of ICMP. It allows nothing further, since all egress is allowed, and it is
// written in the same request as the sources that it describes.
func IsLabeledPublic(outboundRules []godo.OutboundRule) bool {
	return slices.ContainsFunc(outboundRules, func(rule godo.OutboundRule) bool {
		return rule.Destinations != nil && slices.ContainsFunc(rule.Destinations.Tags, store.IsInternalTag)
	})
}

// appendInboundRules splits sources over as many rules as maxSourceCount requires.
func appendInboundRules(
	rules []godo.InboundRule, protocol api.Protocol, ports string, sources godo.Sources,
) []godo.InboundRule {
	for len(sources.Addresses)+len(sources.Tags)+len(sources.LoadBalancerUIDs) > 0 {
		capacity := max(maxSourceCount-len(sources.Tags)-len(sources.LoadBalancerUIDs), 0)
		addressCount := min(len(sources.Addresses), capacity)
		chunk := sources
		chunk.Addresses = sources.Addresses[:addressCount]
		rules = append(rules, godo.InboundRule{
			Protocol: string(protocol), PortRange: formatPorts(protocol, ports), Sources: &chunk,
		})
		sources = godo.Sources{Addresses: sources.Addresses[addressCount:]}
	}
	return rules
}

// allowAllEgress is needed because a firewall with no outbound rule blocks all egress.
func allowAllEgress() []godo.OutboundRule {
	var rules []godo.OutboundRule
	for _, protocol := range protocols {
		rules = append(rules, godo.OutboundRule{
			Protocol: string(protocol), PortRange: formatPorts(protocol, allPorts),
			Destinations: &godo.Destinations{Addresses: lists.Map(api.Anywhere(), netip.Prefix.String)},
		})
	}
	return rules
}

// formatPorts returns ports as a request must have them. ICMP has none.
func formatPorts(protocol api.Protocol, ports string) string {
	switch {
	case protocol == api.ICMP:
		return ""
	case ports == "" || ports == "0" || ports == "all":
		return allPorts
	}
	return ports
}

// NewUpdateRequest returns a request that would leave firewall unchanged.
func NewUpdateRequest(firewall godo.Firewall) godo.FirewallRequest {
	request := godo.FirewallRequest{Name: firewall.Name, Tags: firewall.Tags, DropletIDs: firewall.DropletIDs}
	for _, rule := range firewall.InboundRules {
		rule.PortRange = formatPorts(api.Protocol(rule.Protocol), rule.PortRange)
		rule.Sources = cmp.Or(rule.Sources, &godo.Sources{})
		request.InboundRules = append(request.InboundRules, rule)
	}
	for _, rule := range firewall.OutboundRules {
		rule.PortRange = formatPorts(api.Protocol(rule.Protocol), rule.PortRange)
		rule.Destinations = cmp.Or(rule.Destinations, &godo.Destinations{})
		request.OutboundRules = append(request.OutboundRules, rule)
	}
	return request
}

// HaveEqualRules reports whether a and b allow the same traffic, however their rules are split or ordered.
func HaveEqualRules(a, b godo.FirewallRequest) bool {
	return maps.Equal(flattenRules(a), flattenRules(b))
}

// A FirewallEntry is one combination of a rule and a source or destination, in lower case.
type FirewallEntry struct {
	IsOutbound, IsDenied bool
	Protocol             api.Protocol
	Ports                string // empty for ICMP
	// Peer is an address, a prefix, or KIND:ID.
	Peer string
}

// DiffRules returns the entries that only desired has, and those that only existing has, in a stable order.
func DiffRules(existing, desired godo.FirewallRequest) (added, removed []FirewallEntry) {
	existingEntries := flattenRules(existing)
	desiredEntries := flattenRules(desired)
	return subtractEntries(desiredEntries, existingEntries), subtractEntries(existingEntries, desiredEntries)
}

func subtractEntries(entries, excluded map[FirewallEntry]bool) []FirewallEntry {
	difference := lists.Filter(slices.Collect(maps.Keys(entries)), func(e FirewallEntry) bool { return !excluded[e] })
	slices.SortFunc(difference, compareEntries)
	return difference
}

// compareEntries puts inbound entries first.
func compareEntries(a, b FirewallEntry) int {
	switch {
	case a.IsOutbound == b.IsOutbound:
		return cmp.Or(strings.Compare(a.DescribeTraffic(), b.DescribeTraffic()), strings.Compare(a.Peer, b.Peer))
	case a.IsOutbound:
		return 1
	}
	return -1
}

// PortRange returns the entry's ports, which are zero for ICMP.
func (e FirewallEntry) PortRange() api.PortRange {
	firstText, lastText, _ := strings.Cut(e.Ports, "-")
	first, _ := strconv.Atoi(firstText)
	last, _ := strconv.Atoi(lastText)
	return api.PortRange{First: first, Last: max(first, last)}
}

// DescribeTraffic returns the entry without its direction and its peer, as in "tcp 443".
func (e FirewallEntry) DescribeTraffic() string {
	traffic := strings.TrimSpace(string(e.Protocol) + " " + e.Ports)
	if e.IsDenied {
		return "deny " + traffic
	}
	return traffic
}

func flattenRules(request godo.FirewallRequest) map[FirewallEntry]bool {
	entries := map[FirewallEntry]bool{}
	addRule := func(isOutbound bool, action godo.FirewallRuleAction, protocol, ports string, peers godo.Sources) {
		for _, peer := range ListSources(peers) {
			entries[FirewallEntry{
				IsOutbound: isOutbound, IsDenied: strings.EqualFold(string(action),
					string(godo.FirewallRuleActionDeny)),
				Protocol: api.Protocol(strings.ToLower(protocol)), Ports: ports, Peer: strings.ToLower(peer),
			}] = true
		}
	}
	for _, rule := range request.InboundRules {
		addRule(false, rule.Action, rule.Protocol, rule.PortRange, *rule.Sources)
	}
	for _, rule := range request.OutboundRules {
		destinations := godo.Sources(*rule.Destinations)
		// The label of IsLabeledPublic is not a rule.
		destinations.Tags = slices.DeleteFunc(slices.Clone(destinations.Tags), store.IsInternalTag)
		addRule(true, rule.Action, rule.Protocol, rule.PortRange, destinations)
	}
	return entries
}

// ListSources returns each of sources as an address, a prefix, or KIND:ID.
func ListSources(sources godo.Sources) []string {
	addKind := func(kind string, ids []string) []string {
		return lists.Map(ids, func(id string) string { return kind + ":" + id })
	}
	return slices.Concat(lists.Map(sources.Addresses, NormalizeSource), addKind("tag", sources.Tags),
		addKind("droplet", lists.Map(sources.DropletIDs, strconv.Itoa)),
		addKind("load_balancer", sources.LoadBalancerUIDs), addKind("kubernetes", sources.KubernetesIDs))
}

// NormalizeSource returns a prefix that has one address as that address.
func NormalizeSource(source string) string {
	if !strings.Contains(source, "/") {
		return source
	}
	if prefix, err := netip.ParsePrefix(source); err == nil && prefix.IsSingleIP() {
		return prefix.Addr().String()
	}
	return source
}

// ParseSource returns the addresses of source, which is an address or a prefix. Otherwise the result is invalid.
func ParseSource(source string) netip.Prefix {
	if address := ParseAddress(source); address.IsValid() {
		return netip.PrefixFrom(address, address.BitLen())
	}
	prefix, _ := netip.ParsePrefix(source)
	return prefix
}

// ListAppliedFirewalls returns the firewalls that apply to the droplet with that ID and those tags.
func (l Listings) ListAppliedFirewalls(dropletID int, tags []string) []godo.Firewall {
	return lists.Filter(lists.SortedValues(l.Firewalls), func(firewall godo.Firewall) bool {
		return appliesTo(firewall, dropletID, tags)
	})
}

func appliesTo(firewall godo.Firewall, dropletID int, tags []string) bool {
	hasTag := slices.ContainsFunc(firewall.Tags, func(tag string) bool { return lists.ContainsFold(tags, tag) })
	return hasTag || slices.Contains(firewall.DropletIDs, dropletID)
}

// ListUninheritedFirewalls returns the firewalls that refer to d by its ID, and so would not to its replacement.
func (l Listings) ListUninheritedFirewalls(d *Droplet) []godo.Firewall {
	allowsDroplet := func(rule godo.InboundRule) bool {
		return rule.Sources != nil && slices.Contains(rule.Sources.DropletIDs, d.ID)
	}
	return lists.Filter(lists.SortedValues(l.Firewalls), func(firewall godo.Firewall) bool {
		appliesOnlyByID := slices.Contains(firewall.DropletIDs, d.ID) && !appliesTo(firewall, 0, d.Tags)
		return appliesOnlyByID || slices.ContainsFunc(firewall.InboundRules, allowsDroplet)
	})
}

// RevokeSources returns a request for firewall without sources, which are addresses and lower-case tags.
func RevokeSources(firewall godo.Firewall, sources []string) (request godo.FirewallRequest, isChanged bool) {
	isRevoked := map[string]bool{}
	for _, source := range sources {
		isRevoked[source] = true
	}
	isKept := func(source string) bool { return !isRevoked[strings.ToLower(NormalizeSource(source))] }
	request = NewUpdateRequest(firewall)
	var keptRules []godo.InboundRule
	for _, rule := range request.InboundRules {
		kept := *rule.Sources
		kept.Addresses = lists.Filter(kept.Addresses, isKept)
		kept.Tags = lists.Filter(kept.Tags, isKept)
		if len(kept.Addresses)+len(kept.Tags) < len(rule.Sources.Addresses)+len(rule.Sources.Tags) {
			isChanged = true
		}
		rule.Sources = &kept
		if len(ListSources(kept)) > 0 { // the API rejects a rule with no source
			keptRules = append(keptRules, rule)
		}
	}
	request.InboundRules = keptRules
	return request, isChanged
}

// ListReferencedTags returns the target, source and destination tags of request. The API requires each to exist.
func ListReferencedTags(request godo.FirewallRequest) []string {
	tags := slices.Clone(request.Tags)
	for _, rule := range request.InboundRules {
		tags = append(tags, rule.Sources.Tags...)
	}
	for _, rule := range request.OutboundRules {
		tags = append(tags, rule.Destinations.Tags...)
	}
	return lists.SortedUnique(tags)
}
