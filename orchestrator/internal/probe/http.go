package probe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/pki"
	"github.com/flotilla/flotilla/orchestrator/api"
)

func checkHTTP(ctx context.Context, url string, target Target) error {
	ctx, cancel := context.WithTimeout(ctx, 2*dialTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	request.Close = true // the IP may be reassigned before the next attempt
	response, err := newTransport(ctx, request.URL.Hostname(), target).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return errors.New(response.Status)
	}
	return nil
}

func newTransport(ctx context.Context, host string, target Target) http.RoundTripper {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true}
	if target.TLS != nil && target.TLS.Key != nil {
		transport.TLSClientConfig = target.TLS.newConfig(host, target.Droplet)
	}
	if !target.SharedIP.IsValid() {
		return transport
	}
	// If host is or resolves to the shared IP, dial the droplet's public IP instead. The Host
	// header and the name that is verified in the certificate are unchanged.
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip4", host) // the request itself reports a failure
	if slices.Contains(lists.Map(addresses, netip.Addr.Unmap), target.SharedIP) {
		transport.Proxy = nil
		transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			_, port, _ := net.SplitHostPort(address) // the transport always passes host:port
			return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(target.Droplet.PublicIP.String(), port))
		}
	}
	return transport
}

// TLSIdentity has the parameters for verifying a node's certificate.
type TLSIdentity struct {
	Key  *pki.Key // nil if the cluster key is unavailable
	Node string
	IP   netip.Addr
}

// newConfig returns a configuration that trusts the cluster's CA and the system's CAs. A node's certificate
// omits its droplet's addresses, so if host is any address of the node, the node name is verified instead.
func (t *TLSIdentity) newConfig(host string, droplet api.Droplet) *tls.Config {
	expectedName := host
	ip, err := netip.ParseAddr(host)
	isNodeAddress := ip == t.IP || ip == droplet.PublicIP || ip == droplet.PrivateIP
	if err == nil && isNodeAddress {
		expectedName = t.Node
	}
	return &tls.Config{
		InsecureSkipVerify: true, // VerifyConnection verifies the certificate instead
		VerifyConnection: func(state tls.ConnectionState) error {
			leaf := state.PeerCertificates[0]
			options := x509.VerifyOptions{DNSName: host, Intermediates: x509.NewCertPool()}
			for _, certificate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(certificate)
			}
			if leaf.CheckSignatureFrom(t.Key.CA()) == nil {
				options.DNSName = expectedName
				options.Roots = x509.NewCertPool()
				options.Roots.AddCert(t.Key.CA())
			}
			_, err := leaf.Verify(options)
			return err
		},
		GetClientCertificate: func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			issued := t.Key.IssueClientCertificate("flotilla", time.Now())
			pair, err := tls.X509KeyPair([]byte(issued.Certificate), []byte(issued.Key))
			if request.SupportsCertificate(&pair) != nil { // the server requires a certificate from another CA
				pair = tls.Certificate{}
			}
			return &pair, err
		},
	}
}
