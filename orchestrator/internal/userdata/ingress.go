package userdata

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/digitalocean/godo"
	"github.com/google/uuid"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

const sshPort = 22

// ListIngressRules returns the effective inbound rules of g, one for each port range.
// cluster is the argument for g.Allow.
func (r *Renderer) ListIngressRules(g *api.Group, cluster *api.Cluster) ([]api.Opening, error) {
	if g.NoFirewall {
		return []api.Opening{{Group: g.Name, From: api.Anywhere()}}, nil
	}
	merged, err := evaluateAllow(g, cluster)
	if err != nil {
		return nil, err
	}
	merged = addDefaultRule(merged, api.Opening{Group: g.Name, Protocol: api.ICMP})
	// A droplet with no SSH key has an emailed root password, so its port 22 is closed unless it is open already.
	if r.Cluster.HasDefaultSSHRule(g.Name) || r.hasSSHKey(g) {
		merged = addDefaultRule(merged, api.Opening{Group: g.Name, Protocol: api.TCP, Ports: api.Port(sshPort)})
	}
	var rules []api.Opening
	for _, rule := range merged {
		slices.SortFunc(rule.From, netip.Prefix.Compare)
		rule.From = slices.Compact(rule.From)
		rule.Tags = lists.SortedUnique(rule.Tags)
		rule.LoadBalancers = lists.SortedUnique(rule.LoadBalancers)
		if len(rule.From)+len(rule.Tags)+len(rule.LoadBalancers) > 0 {
			rules = append(rules, rule)
		}
	}
	return rules, nil
}

// NewFirewallRequest returns the firewall of g. It allows the nodes' IPs in view, and extraPeerIPs.
func (r *Renderer) NewFirewallRequest(
	g *api.Group, view View, extraPeerIPs []netip.Addr,
) (godo.FirewallRequest, error) {
	rules, err := r.ListIngressRules(g, view.Cluster)
	if err != nil {
		return godo.FirewallRequest{}, err
	}
	peerIPs := slices.Clone(extraPeerIPs)
	for _, n := range view.Cluster.Nodes {
		if n.IP.IsValid() {
			peerIPs = append(peerIPs, n.IP)
		}
	}
	return r.Cluster.NewFirewallRequest(g, peerIPs, rules)
}

// NewPartialFirewallRequest is [Renderer.NewFirewallRequest] without the sources that are placeholders.
func (r *Renderer) NewPartialFirewallRequest(g *api.Group, extraPeerIPs []netip.Addr) (godo.FirewallRequest, error) {
	request, err := r.NewFirewallRequest(g, r.Views.Common, extraPeerIPs)
	var placeholders []string
	for _, rule := range request.InboundRules {
		for _, source := range lists.Map(rule.Sources.Addresses, state.NormalizeSource) {
			if maxLengthPlaceholders.Contains(state.ParseSource(source).Addr()) {
				placeholders = append(placeholders, source)
			}
		}
	}
	remaining, _ := state.RevokeSources(godo.Firewall{InboundRules: request.InboundRules}, placeholders)
	request.InboundRules = remaining.InboundRules
	return request, err
}

// evaluateAllow returns the rules of g.Allow, merged by protocol and port range.
func evaluateAllow(g *api.Group, cluster *api.Cluster) ([]api.Opening, error) {
	if g.Allow == nil {
		return nil, nil
	}
	rules, err := g.Allow(cluster)
	if err != nil {
		return nil, err
	}
	var merged []api.Opening
	for _, rule := range rules {
		rule.Protocol = cmp.Or(rule.Protocol, api.TCP)
		if err := validateRule(rule); err != nil {
			return nil, &api.GroupError{Group: g.Name, Err: err}
		}
		if rule.Protocol == api.ICMP {
			rule.Ports = []api.PortRange{{}}
		}
		for _, ports := range rule.Ports {
			index := slices.IndexFunc(merged, func(o api.Opening) bool {
				return o.Protocol == rule.Protocol && o.Ports == ports
			})
			if index < 0 {
				index = len(merged)
				merged = append(merged, api.Opening{Group: g.Name, Protocol: rule.Protocol, Ports: ports})
			}
			target := &merged[index]
			target.From = append(target.From, lists.Map(rule.From, netip.Prefix.Masked)...)
			target.Tags = append(target.Tags, rule.Tags...)
			target.LoadBalancers = append(target.LoadBalancers, rule.LoadBalancers...)
			target.Sensitive = target.Sensitive || rule.Sensitive
		}
	}
	return merged, nil
}

// addDefaultRule prepends rule, with every source, unless one of rules covers its port.
func addDefaultRule(rules []api.Opening, rule api.Opening) []api.Opening {
	if slices.ContainsFunc(rules, func(o api.Opening) bool { return o.Covers(rule.Protocol, rule.Ports.First) }) {
		return rules
	}
	rule.From = api.Anywhere()
	return slices.Insert(rules, 0, rule)
}

func validateRule(rule api.Rule) error {
	const code = diag.InvalidFirewallRule
	invalidPorts := lists.Filter(rule.Ports, func(ports api.PortRange) bool {
		return ports.First < 1 || ports.First > ports.Last || ports.Last > 65535
	})
	switch {
	case rule.Protocol != api.TCP && rule.Protocol != api.UDP && rule.Protocol != api.ICMP:
		return diag.Errorf(code, "a firewall cannot filter protocol %q", rule.Protocol).WithHint("use tcp, udp or icmp")
	case rule.Protocol == api.ICMP && len(rule.Ports) > 0:
		return diag.Errorf(code, "an allow rule for %s cannot have ports", rule.Protocol)
	case slices.ContainsFunc(rule.From, func(prefix netip.Prefix) bool { return !prefix.IsValid() }):
		return diag.Errorf(code, "an allow rule for %s has an address that is not valid", rule.Protocol)
	case slices.ContainsFunc(rule.Tags, func(tag string) bool { return !store.IsValidTag(tag) }):
		return diag.Errorf(code, "an allow rule has a tag that is not valid").
			WithHint("use letters, digits, colons, hyphens and underscores")
	case slices.ContainsFunc(rule.LoadBalancers, func(id string) bool { return uuid.Validate(id) != nil }):
		return diag.Errorf(code, "an allow rule names a load balancer by something other than its id").
			WithHint("`doctl compute load-balancer list` shows the ids")
	case len(invalidPorts) > 0:
		names := lists.JoinTruncated(lists.Map(invalidPorts, api.PortRange.String))
		return diag.Errorf(code, "%s is not a port or a range of ports", names).WithHint("use ports from 1 to 65535")
	}
	return nil
}

// hasSSHKey reports whether the settings or the user_data of g authorize any SSH key.
func (r *Renderer) hasSSHKey(g *api.Group) bool {
	return !g.HasNoSSHKeys() || slices.ContainsFunc(r.Cluster.NodesByGroup[g.Name], func(n *state.Node) bool {
		return r.Render(n, n.Arrival()).authorizesSSHKey
	})
}

// ExplainNoSSH returns why the spec allows no SSH login to g, or "" if it allows one.
func (r *Renderer) ExplainNoSSH(g *api.Group) string {
	if reason, isCached := r.noSSHReasons.Load(g); isCached {
		return reason.(string)
	}
	reason := ""
	rules, _ := r.ListIngressRules(g, r.Views.Common.Cluster) // the firewall's plan reports an invalid rule
	if !r.hasSSHKey(g) {
		reason = "it has no SSH key"
	} else if !slices.ContainsFunc(rules, func(rule api.Opening) bool { return rule.Covers(api.TCP, sshPort) }) {
		reason = "its firewall closes port 22"
	}
	r.noSSHReasons.Store(g, reason)
	return reason
}
