//go:build lab

package lab

import (
	"bytes"
	"os"
	"sync"
	"syscall"
	"time"
)

// A packetCapture records the packets that pass through the router, except the responses of the router's HTTP server.
type packetCapture struct {
	lab     *environment
	mu      sync.Mutex
	packets []byte
}

func (e *environment) startPacketCapture() *packetCapture {
	const allProtocols = syscall.ETH_P_ALL << 8 // in network byte order
	fd, err := syscall.Socket(syscall.AF_PACKET,
		syscall.SOCK_DGRAM|syscall.SOCK_NONBLOCK|syscall.SOCK_CLOEXEC, allProtocols)
	e.requireNoError(err)
	socket := os.NewFile(uintptr(fd), "packet-capture")
	e.t.Cleanup(func() { e.requireNoError(socket.Close()) })
	capture := &packetCapture{lab: e}
	go capture.readPackets(socket)
	return capture
}

func (c *packetCapture) readPackets(socket *os.File) {
	const (
		sourcePortOffset = 20
		httpServerPort   = "\x1f\x90" // 8080
	)
	buffer := make([]byte, 1<<16)
	for {
		length, err := socket.Read(buffer)
		if err != nil {
			return
		}
		if bytes.HasPrefix(buffer[sourcePortOffset:], []byte(httpServerPort)) {
			continue
		}
		c.mu.Lock()
		c.packets = append(c.packets, buffer[:length]...)
		c.mu.Unlock()
	}
}

// hasPlaintext reports whether a captured packet contains text. It first sends a sentinel between two hosts, to
// verify that the capture works.
func (c *packetCapture) hasPlaintext(text string) bool {
	c.lab.t.Helper()
	const sentinel = "plaintext-sentinel"
	account := c.lab.api.Account()
	destinationIP := account.FindIPByDroplet(account.Droplets[1].ID).Address
	c.lab.waitForOutput(account.Droplets[0].Name, "bash -c 'echo "+sentinel+" >/dev/tcp/"+destinationIP+"/22'", "")
	time.Sleep(time.Second)
	c.mu.Lock()
	defer c.mu.Unlock()
	if !bytes.Contains(c.packets, []byte(sentinel)) {
		c.lab.t.Errorf("the packet capture does not contain the sentinel %q", sentinel)
	}
	return bytes.Contains(c.packets, []byte(text))
}
