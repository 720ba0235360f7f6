//go:build lab

package lab

import (
	"fmt"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

// buildRouterRules returns the nft commands that apply the account's reserved IPs and firewalls to the router.
func buildRouterRules(account *simulator.Account, hosts map[int]*host) string {
	commands := []string{
		"flush map ip lab inbound", "flush map ip lab outbound",
		"flush chain ip lab hairpins", "flush chain ip lab firewalls",
	}
	addObject := func(format string, args ...any) { commands = append(commands, fmt.Sprintf("add "+format, args...)) }
	for _, h := range lists.SortedValues(hosts) {
		addresses := h.PublicIP + "," + h.PrivateIP
		if h.reservedIP != "" && h.anchorIP != "" {
			addObject("element ip lab inbound { %s : %s }", h.reservedIP, h.anchorIP)
			addObject("element ip lab outbound { %s : %s }", h.anchorIP, h.reservedIP)
			addObject(`rule ip lab hairpins iifname "h%d" ip daddr %s drop`, h.ID, h.reservedIP)
			addresses += "," + h.reservedIP
		}
		hasFirewall := false
		for _, firewall := range account.Firewalls {
			if !hasAnyTag(account.Droplet(h.ID), firewall.Tags) {
				continue
			}
			hasFirewall = true
			for _, rule := range firewall.Inbound {
				if match := buildMatchExpression(account, rule); match != "" {
					addObject("rule ip lab firewalls ip daddr {%s} %s return", addresses, match)
				}
			}
		}
		if hasFirewall {
			addObject("rule ip lab firewalls ip daddr {%s} drop", addresses)
		}
	}
	return strings.Join(commands, "; ")
}

func hasAnyTag(droplet *simulator.Droplet, tags []string) bool {
	return slices.ContainsFunc(tags, func(tag string) bool { return slices.Contains(droplet.Tags, tag) })
}

// buildMatchExpression returns the nft expression for rule, or "" if rule has no IPv4 source. It assumes the worst
// case: a source tag does not match a droplet's reserved IP.
func buildMatchExpression(account *simulator.Account, rule simulator.Rule) string {
	sources := lists.Filter(rule.Sources.Addresses, func(source string) bool { return !strings.Contains(source, ":") })
	for _, droplet := range account.Droplets {
		if hasAnyTag(droplet, rule.Sources.Tags) {
			sources = append(sources, droplet.PublicIP, droplet.PrivateIP)
		}
	}
	if len(sources) == 0 {
		return ""
	}
	match := fmt.Sprintf("ip saddr {%s} ip protocol %s", strings.Join(sources, ","), rule.Protocol)
	if rule.Protocol == "icmp" {
		return match
	}
	return match + " th dport " + rule.Ports
}
