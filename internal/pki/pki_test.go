package pki

import (
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/crypto/ssh"
)

var (
	clusterKey = NewKey("shop", " 0123456789abcdef0123456789abcdef\r\n")
	issueTime  = time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)
	reservedIP = netip.MustParseAddr("203.0.113.11")
)

func parseCredentials(t *testing.T, credentials Credentials) tls.Certificate {
	t.Helper()
	keyPair, err := tls.X509KeyPair([]byte(credentials.Certificate), []byte(credentials.Key))
	if err != nil {
		t.Fatal(err)
	}
	return keyPair
}

func encodePrivateScalar(t *testing.T, credentials Credentials) string {
	t.Helper()
	return hex.EncodeToString(must(parseCredentials(t, credentials).PrivateKey.(*ecdsa.PrivateKey).Bytes()))
}

// An independent implementation of docs/trust.md computed the expected values. They must never be edited.
func TestDerivationMatchesTestVectors(t *testing.T) {
	privateKey, publicKey := clusterKey.DeriveHostKey("Shop-DB-0")
	signer := must(ssh.ParsePrivateKey([]byte(privateKey)))
	for name, test := range map[string]struct{ actual, expected string }{
		"fingerprint": {clusterKey.Fingerprint(), "e739ae8359ef30b6"},
		"digest key": {
			hex.EncodeToString(clusterKey.DigestKey()),
			"9ee43be8c04ade32e06176a65de5b42a85d8cabdd849abe76343848f34065679",
		},
		"secret of length 32": {clusterKey.DeriveSecret("db", 32), "ZoKIZrjLUVeuH0K4fKvrzBaq5Qsq6cuw"},
		"secret of length 8":  {clusterKey.DeriveSecret("db", 8), "JdSt7G4D"},
		"public host key": {
			publicKey, "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIMNYO3gEDoJf7n07yc7/feLVEY4PUwz4Sjg1IQebBY4a",
		},
		"private host key": {string(ssh.MarshalAuthorizedKey(signer.PublicKey())), publicKey + "\n"},
		"CA key": {
			hex.EncodeToString(must(clusterKey.loadAuthority().key.Bytes())),
			"3bf7231d76cdf2f83c9bf1da4c1cb7525583602744dc6b7e5e60b771f671e546",
		},
		"node key": {
			encodePrivateScalar(t, clusterKey.IssueNodeCertificate("Shop-DB-0", reservedIP, issueTime)),
			"fd444b4528f78c2765fa1d0a62274bc418a535c32606a3c19b3adc1680b50e6a",
		},
		"client key": {
			encodePrivateScalar(t, clusterKey.IssueClientCertificate("admin", issueTime)),
			"73c7b14662ab313a4de7888d86da8cc0324794a1ce2b7e8a8a5b71390f90a144",
		},
		"CA subject": {clusterKey.CA().Subject.String(), "CN=shop,O=flotilla"},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(test.expected, test.actual); diff != "" {
				t.Errorf("derived value (-expected +actual):\n%s", diff)
			}
		})
	}
}

func TestDeriveSecretIsAlphanumericAndDistinctPerLength(t *testing.T) {
	secretPattern := regexp.MustCompile(`^[A-Za-z][A-Za-z0-9]*$`)
	isPrefixUsed := map[string]bool{}
	for length := MinSecretLength; length <= MaxSecretLength; length++ {
		secret := clusterKey.DeriveSecret("a", length)
		if len(secret) != length || !secretPattern.MatchString(secret) || isPrefixUsed[secret[:MinSecretLength]] {
			t.Fatalf("secret is %q, expected %d characters that match %s, with a unique prefix",
				secret, length, secretPattern)
		}
		isPrefixUsed[secret[:MinSecretLength]] = true
	}
}

func TestCertificateVerificationChecksNameUsageTimeAndIssuer(t *testing.T) {
	roots := x509.NewCertPool()
	roots.AddCert(clusterKey.CA())
	const (
		serverAuth = x509.ExtKeyUsageServerAuth
		clientAuth = x509.ExtKeyUsageClientAuth
	)
	futureTime := issueTime.AddDate(40, 0, 0)
	node := clusterKey.IssueNodeCertificate("db-0", reservedIP, issueTime)
	futureNode := clusterKey.IssueNodeCertificate("db-9", netip.Addr{}, futureTime)
	client := clusterKey.IssueClientCertificate("admin", issueTime)
	clientWithNodeName := clusterKey.IssueClientCertificate("db-0", issueTime)
	otherClusterClient := NewKey("other", "0123456789abcdef0123456789abcdef").IssueClientCertificate("admin", issueTime)
	for name, test := range map[string]struct {
		credentials Credentials
		host        string
		usage       x509.ExtKeyUsage
		verifyTime  time.Time
		isValid     bool
	}{
		"clock skew of 6 days":      {node, "db-0", serverAuth, issueTime.Add(-6 * 24 * time.Hour), true},
		"reserved IP in year 10":    {node, reservedIP.String(), clientAuth, issueTime.AddDate(10, 0, 0), true},
		"loopback IP":               {node, "127.0.0.1", serverAuth, issueTime, true},
		"localhost":                 {node, "localhost", serverAuth, issueTime, true},
		"name of another node":      {node, "db-1", serverAuth, issueTime, false},
		"expired":                   {node, "db-0", serverAuth, issueTime.AddDate(10, 1, 0), false},
		"issued after 40 years":     {futureNode, "db-9", serverAuth, futureTime, true},
		"client":                    {client, "", clientAuth, issueTime, true},
		"client used as server":     {clientWithNodeName, "", serverAuth, issueTime, false},
		"client of another cluster": {otherClusterClient, "", clientAuth, issueTime, false},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := parseCredentials(t, test.credentials).Leaf.Verify(x509.VerifyOptions{
				Roots: roots, DNSName: test.host, KeyUsages: []x509.ExtKeyUsage{test.usage},
				CurrentTime: test.verifyTime,
			})
			if (err == nil) != test.isValid {
				t.Errorf("Verify returned %v, expected validity %t", err, test.isValid)
			}
		})
	}
}

func TestCertificatesPassStrictOpenSSLVerification(t *testing.T) {
	if _, err := exec.LookPath("openssl"); err != nil {
		t.Skip(err)
	}
	longName := strings.Repeat("a23456789.", 20) + "z"
	for name, credentials := range map[string]Credentials{
		"node":   clusterKey.IssueNodeCertificate(longName, reservedIP, time.Now()),
		"client": clusterKey.IssueClientCertificate("admin", time.Now()),
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			err := errors.Join(
				os.WriteFile("ca", []byte(credentials.CA), 0o600),
				os.WriteFile("leaf", []byte(credentials.Certificate), 0o600),
			)
			if err != nil {
				t.Fatal(err)
			}
			command := exec.CommandContext(t.Context(),
				"openssl", "verify", "-x509_strict", "-CAfile", "ca", "ca", "leaf")
			if output, err := command.CombinedOutput(); err != nil {
				t.Errorf("openssl verify: %v: %s", err, output)
			}
		})
	}
}
