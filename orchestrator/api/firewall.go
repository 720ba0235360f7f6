package api

import (
	"fmt"
	"net/netip"
	"strconv"
)

// A Rule allows inbound traffic. A rule that covers TCP port 22, or ICMP, replaces
// the default rule for that, which allows every source.
type Rule struct {
	// Protocol defaults to TCP.
	Protocol Protocol
	Ports    []PortRange
	// From are source addresses. See [Anywhere]. A rule with no From, Tags or LoadBalancers allows nothing.
	From []netip.Prefix
	// Tags allow the droplets that have them. LoadBalancers are IDs.
	Tags, LoadBalancers []string
	// Sensitive keeps the sources out of plans and reports, also after the rule is removed.
	Sensitive bool
}

// A Protocol is an IP protocol that a firewall can filter.
type Protocol string

// The protocols. ICMP has no ports.
const (
	TCP  Protocol = "tcp"
	UDP  Protocol = "udp"
	ICMP Protocol = "icmp"
)

// A PortRange includes both First and Last.
type PortRange struct{ First, Last int }

// Port returns the range that has only port.
func Port(port int) PortRange { return PortRange{port, port} }

func (p PortRange) String() string {
	if p.First == p.Last {
		return strconv.Itoa(p.First)
	}
	return fmt.Sprintf("%d-%d", p.First, p.Last)
}

// Anywhere returns the prefixes of all IPv4 and IPv6 addresses.
func Anywhere() []netip.Prefix {
	return []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
}

// An Opening is an effective inbound rule of a group: one port range, with all of its sources outside the cluster.
type Opening struct {
	Group string
	// Protocol is empty if the group has no firewall, so that every port is open.
	Protocol Protocol
	// Ports is zero for ICMP.
	Ports               PortRange
	From                []netip.Prefix
	Tags, LoadBalancers []string
	// Sensitive is true if From must not be shown.
	Sensitive bool
}

// Covers reports whether the rule applies to port and protocol.
func (o Opening) Covers(protocol Protocol, port int) bool {
	if o.Protocol == "" {
		return true
	}
	return o.Protocol == protocol && o.Ports.First <= port && port <= o.Ports.Last
}
