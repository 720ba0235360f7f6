package state

import (
	"net/netip"

	"github.com/flotilla/flotilla/orchestrator/api"
)

// A Listener is a port on which a droplet accepts traffic from other hosts.
type Listener struct {
	Protocol api.Protocol
	Port     int
	// Clients are the hosts that have a TCP connection to it, or have just closed one.
	Clients []netip.Addr
}

// A ListenerResult has a droplet's listeners, or why they could not be read.
type ListenerResult struct {
	Listeners []Listener
	Err       error
}
