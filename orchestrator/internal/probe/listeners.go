package probe

import (
	"context"
	"encoding/hex"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// socketScript prints the kernel's socket tables, which needs neither root nor any network tool.
const socketScript = `sed 's/^/=tcp /' /proc/net/tcp && sed 's/^/=udp /' /proc/net/udp || exit
[ ! -e /proc/net/tcp6 ] || { sed 's/^/=tcp /' /proc/net/tcp6 && sed 's/^/=udp /' /proc/net/udp6; }`

// The states of a socket, as the kernel prints them.
const (
	socketEstablished = "01"
	socketTimeWait    = "06"
	socketUnconnected = "07"
	socketListening   = "0A"
)

// dhcpClientPorts receive only responses, which a firewall always allows.
var dhcpClientPorts = []uint16{68, 546}

// ReadListeners returns the listeners of each droplet in nodes, which has the node to log in as.
func (h HealthChecker) ReadListeners(
	ctx context.Context, nodes map[*state.Droplet]*state.Node,
) map[int]state.ListenerResult {
	return collectResults(slices.Collect(maps.Keys(nodes)), func(d *state.Droplet) (result state.ListenerResult) {
		if d.IsOff {
			return state.ListenerResult{Err: state.ErrPoweredOff}
		}
		parseOutput := func(output string, err error) error {
			result.Listeners = parseListeners(output)
			return wrapWithOutput(output, err)
		}
		check := newSSHCheck(h.NewTarget(nodes[d], d), buildRootCommand(socketScript), parseOutput)
		result.Err = h.Client.RunCheck(ctx, check, inspectionTimeout)
		return result
	})
}

// parseListeners returns the listeners in the output of socketScript, in order.
func parseListeners(output string) []state.Listener {
	ports := map[api.Protocol][]int{}
	clients := map[int][]netip.Addr{} // by TCP port
	for line := range strings.Lines(output) {
		fields := strings.Fields(line) // =PROTOCOL INDEX LOCAL REMOTE STATE ...
		if len(fields) < 5 {
			continue
		}
		protocol := api.Protocol(strings.TrimPrefix(fields[0], "="))
		local := parseSocketAddress(fields[2])
		port := int(local.Port())
		switch socketState := fields[4]; {
		case !local.IsValid() || local.Addr().IsLoopback():
		case protocol == api.TCP && socketState == socketListening,
			protocol == api.UDP && socketState == socketUnconnected && !slices.Contains(dhcpClientPorts, local.Port()):
			ports[protocol] = append(ports[protocol], port)
		case protocol == api.TCP && socketState == socketEstablished,
			protocol == api.TCP && socketState == socketTimeWait:
			if remote := parseSocketAddress(fields[3]).Addr(); remote != local.Addr() {
				clients[port] = append(clients[port], remote)
			}
		}
	}
	var listeners []state.Listener
	for _, port := range lists.SortedUnique(ports[api.TCP]) {
		slices.SortFunc(clients[port], netip.Addr.Compare)
		listeners = append(listeners,
			state.Listener{Protocol: api.TCP, Port: port, Clients: slices.Compact(clients[port])})
	}
	for _, port := range lists.SortedUnique(ports[api.UDP]) {
		listeners = append(listeners, state.Listener{Protocol: api.UDP, Port: port})
	}
	return listeners
}

// parseSocketAddress decodes ADDRESS:PORT in hex. The address has little-endian words of four bytes.
func parseSocketAddress(text string) netip.AddrPort {
	addressText, portText, _ := strings.Cut(text, ":")
	octets, _ := hex.DecodeString(addressText) // a header line gives an invalid result
	for word := range slices.Chunk(octets, 4) {
		slices.Reverse(word)
	}
	address, _ := netip.AddrFromSlice(octets)
	port, _ := strconv.ParseUint(portText, 16, 16)
	return netip.AddrPortFrom(address.Unmap(), uint16(port))
}
