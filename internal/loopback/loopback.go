// Package loopback detects loopback hosts.
package loopback

import (
	"net/netip"
	"strings"
)

// Is reports whether host is "localhost" or a loopback IP address.
func Is(host string) bool {
	address, err := netip.ParseAddr(host)
	isLoopbackAddress := err == nil && address.IsLoopback()
	return strings.EqualFold(host, "localhost") || isLoopbackAddress
}
