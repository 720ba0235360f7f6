//go:build lab

package lab

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
)

// printSourceIP is a script that prints the source address of a host's outbound connections.
const printSourceIP = "curl -sm 1 http://192.0.2.2:8080/whoami"

func (e *environment) startHTTPServer() {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp4", ":8080")
	e.requireNoError(err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(e.handleRequest))
	e.requireNoError(server.Listener.Close())
	server.Listener = listener
	server.Start()
	e.t.Cleanup(server.Close)
}

// handleRequest serves the package repository, the metadata service, and /whoami, which returns the source address.
func (e *environment) handleRequest(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, "/repo/") {
		http.FileServer(http.Dir(os.Getenv("FLOTILLA_LAB_ROOT"))).ServeHTTP(w, r)
		return
	}
	sourceIP, _, _ := net.SplitHostPort(r.RemoteAddr)
	body := ""
	if r.URL.Path == "/whoami" {
		body = sourceIP
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, h := range e.hosts {
		if sourceIP == h.PublicIP || sourceIP == h.reservedIP {
			body = cmp.Or(body, h.lookUpMetadata(strings.TrimPrefix(r.URL.Path, "/metadata/v1/")))
		}
	}
	if body == "" {
		http.NotFound(w, r)
		return
	}
	fmt.Fprint(w, body)
}

// lookUpMetadata returns the value that DigitalOcean's metadata service has for path, or "" if there is none.
func (h *host) lookUpMetadata(path string) string {
	gateway := ""
	if h.anchorIP != "" {
		gateway = "10.17.0.1"
	}
	valuesByPath := map[string]string{
		"interfaces/public/0/ipv4/address":        h.PublicIP,
		"interfaces/private/0/ipv4/address":       h.PrivateIP,
		"interfaces/public/0/anchor_ipv4/address": h.anchorIP,
		"interfaces/public/0/anchor_ipv4/gateway": gateway,
		"user-data":                   h.UserData,
		"reserved_ip/ipv4/active":     strconv.FormatBool(h.reservedIP != ""),
		"reserved_ip/ipv4/ip_address": h.reservedIP,
	}
	return valuesByPath[path]
}
