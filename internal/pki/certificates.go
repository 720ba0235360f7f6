package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

// Credentials are a certificate, its private key and the CA certificate, PEM-encoded.
type Credentials struct{ CA, Certificate, Key string }

type authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// deriveECDSAKey retries with the next counter value in the rare case that the scalar exceeds the curve order.
func (k *Key) deriveECDSAKey(purpose, name string) *ecdsa.PrivateKey {
	for counter := 0; ; counter++ {
		scalar := k.deriveBytes(32, purpose, strconv.Itoa(counter), name)
		if key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar); err == nil {
			return key
		}
	}
}

// signCertificate passes no random source to x509, so the certificate is deterministic.
func signCertificate(template, parent *x509.Certificate, subjectKey, signerKey *ecdsa.PrivateKey) *x509.Certificate {
	publicKeyHash := sha256.Sum256(must(subjectKey.PublicKey.Bytes()))
	serial := sha256.Sum256(fmt.Append(publicKeyHash[:], template.NotAfter.Unix(), template.IPAddresses))
	template.SubjectKeyId = publicKeyHash[:20]
	template.SerialNumber = new(big.Int).SetBytes(serial[:16])
	template.BasicConstraintsValid = true
	der := must(x509.CreateCertificate(nil, template, parent, subjectKey.Public(), signerKey))
	return must(x509.ParseCertificate(der))
}

func (k *Key) newAuthority() authority {
	key := k.deriveECDSAKey("ca", "")
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"flotilla"}, CommonName: k.clusterName},
		NotBefore: time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC),
		NotAfter:  time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC), // RFC 5280's value for no expiration
		IsCA:      true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	return authority{signCertificate(template, template, key, key), key}
}

// CA returns the cluster's CA certificate.
func (k *Key) CA() *x509.Certificate { return k.loadAuthority().certificate }

const (
	clockSkewAllowance  = 7 * 24 * time.Hour
	maxCommonNameLength = 64
)

func (k *Key) issueCertificate(purpose, name string, now time.Time, template *x509.Certificate) Credentials {
	key := k.deriveECDSAKey(purpose, name)
	ca := k.loadAuthority()
	issueDate := now.UTC().Truncate(24 * time.Hour)
	template.Subject = pkix.Name{CommonName: name[:min(len(name), maxCommonNameLength)]}
	template.NotBefore = issueDate.Add(-clockSkewAllowance)
	template.NotAfter = issueDate.AddDate(10, 0, 1)
	template.KeyUsage = x509.KeyUsageDigitalSignature
	return Credentials{
		CA:          encodePEM("CERTIFICATE", ca.certificate.Raw),
		Certificate: encodePEM("CERTIFICATE", signCertificate(template, ca.certificate, key, ca.key).Raw),
		Key:         encodePEM("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))),
	}
}

func encodePEM(blockType string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der}))
}

// IssueNodeCertificate returns credentials for server and client authentication of the node called name.
// ip is the node's reserved IP, or the zero value if it has none.
func (k *Key) IssueNodeCertificate(name string, ip netip.Addr, now time.Time) Credentials {
	name = strings.ToLower(name)
	template := &x509.Certificate{
		DNSNames: []string{name, "localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	if ip.IsValid() {
		template.IPAddresses = append(template.IPAddresses, ip.AsSlice())
	}
	return k.issueCertificate("node", name, now, template)
}

// IssueClientCertificate returns credentials that are valid only for client authentication.
func (k *Key) IssueClientCertificate(name string, now time.Time) Credentials {
	template := &x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	return k.issueCertificate("client", name, now, template)
}
