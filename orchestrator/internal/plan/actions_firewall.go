package plan

import (
	"net/netip"
)

// PutFirewall creates or updates a group's firewall. The executor evaluates the rules,
// since they contain addresses that the run reserves, and may be sensitive.
type PutFirewall struct {
	Group string `json:"group"`
	// ExistingID is empty to create the firewall.
	ExistingID string `json:"existing_id,omitempty"`
	// ExtraPeerIPs are allowed besides the IPs of the spec's nodes.
	ExtraPeerIPs []netip.Addr `json:"extra_peer_ips,omitempty"`
	// OmitsMissingIPs skips the nodes that have no IP yet. Otherwise every IP must exist.
	OmitsMissingIPs bool `json:"omits_missing_ips,omitempty"`
}

// Info implements [Action].
func (a PutFirewall) Info() ActionInfo { return newInfo(EffectWrite, "firewall.put", a.Group) }

// ReattachFirewall restores the target of a group's firewall, after the group's first droplets exist.
// Until then the group's tag was on no resource, so a cleanup of unused tags may have deleted it.
type ReattachFirewall struct {
	Group        string       `json:"group"`
	ExtraPeerIPs []netip.Addr `json:"extra_peer_ips,omitempty"`
}

// Info implements [Action].
func (a ReattachFirewall) Info() ActionInfo {
	return newInfo(EffectWrite, "firewall.reattach", a.Group)
}

// RevokeFirewallSources removes addresses or tags from inbound rules. It precedes
// the release of an IP, which DigitalOcean may then give to another customer.
type RevokeFirewallSources struct {
	// Group is in lower case. If it is empty, every owned firewall is changed.
	Group   string   `json:"group,omitempty"`
	Label   string   `json:"label"`
	Sources []string `json:"sources"`
}

// Info implements [Action].
func (a RevokeFirewallSources) Info() ActionInfo {
	return newInfo(EffectWrite, "firewall.revoke", a.Group, a.Label)
}

// DeleteFirewall deletes a firewall.
type DeleteFirewall struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

// Info implements [Action].
func (a DeleteFirewall) Info() ActionInfo { return newInfo(EffectDestroy, "firewall.delete", a.ID) }
