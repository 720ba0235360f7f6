// Package pki derives a cluster's secrets, certificates and host keys from the cluster key. The
// derivation is part of the stored format, which docs/trust.md describes: it must never change.
package pki

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"encoding/pem"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"golang.org/x/crypto/ssh"

	"github.com/flotilla/flotilla/diag"
)

const minKeyLength = 32

// KeygenCommand is a shell command that generates a cluster key.
const KeygenCommand = "(umask 077; openssl rand -hex 32 >flotilla.key)"

// A Key is the root of a cluster's key derivation. It is safe for concurrent use.
type Key struct {
	clusterName   string
	rootKey       []byte
	loadAuthority func() authority
}

// ValidateKey returns an error if text has fewer than minKeyLength characters, ignoring surrounding whitespace.
func ValidateKey(text string) error {
	if length := utf8.RuneCountInString(strings.TrimSpace(text)); length < minKeyLength {
		return diag.Errorf(diag.InvalidKey, "the cluster's key has %d characters, expected at least %d",
			length, minKeyLength).WithHint("generate a key with: %s", KeygenCommand)
	}
	return nil
}

// NewKey returns the key of the cluster called clusterName. Whitespace around text is ignored.
func NewKey(clusterName, text string) *Key {
	rootKey := must(hkdf.Extract(sha256.New, []byte(strings.TrimSpace(text)), []byte("flotilla v2 "+clusterName)))
	key := &Key{clusterName: clusterName, rootKey: rootKey}
	key.loadAuthority = sync.OnceValue(key.newAuthority)
	return key
}

// must panics if err is not nil. It is for calls that fail only if this package passes invalid arguments.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// deriveBytes expands the root key to length bytes. The first label is the purpose, and the
// remaining labels distinguish outputs for that purpose. Only the last label may be user input.
func (k *Key) deriveBytes(length int, labels ...string) []byte {
	return must(hkdf.Expand(sha256.New, k.rootKey, strings.Join(labels, "\x00"), length))
}

// Fingerprint returns an identifier of the key that reveals no key material.
func (k *Key) Fingerprint() string { return hex.EncodeToString(k.deriveBytes(8, "fingerprint")) }

// DigestKey returns the key for user_data digests, which prevents offline guessing of user_data from a digest.
func (k *Key) DigestKey() []byte { return k.deriveBytes(sha256.Size, "digest") }

// The length limits of a secret. YAML could parse a shorter secret as a non-string value.
const (
	MinSecretLength = 8
	MaxSecretLength = 1024
)

// DeriveSecret returns an alphanumeric string of length characters that starts with a letter.
func (k *Key) DeriveSecret(name string, length int) string {
	const (
		alphabet    = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
		letterCount = 52
	)
	var secret []byte
	// Rejection sampling avoids modulo bias, so many more bytes than length are derived.
	for _, derivedByte := range k.deriveBytes(2*length+256, "secret", strconv.Itoa(length), name) {
		i := int(derivedByte % 64)
		isAllowedDigit := i < len(alphabet) && len(secret) > 0
		if i < letterCount || isAllowedDigit {
			secret = append(secret, alphabet[i])
		}
	}
	return string(secret[:length])
}

// DeriveHostKey returns node's SSH host key: privateKey in OpenSSH format, and publicKey as in a known_hosts file.
func (k *Key) DeriveHostKey(node string) (privateKey, publicKey string) {
	key := ed25519.NewKeyFromSeed(k.deriveBytes(ed25519.SeedSize, "host", strings.ToLower(node)))
	publicKeyLine := ssh.MarshalAuthorizedKey(must(ssh.NewPublicKey(key.Public())))
	block := must(ssh.MarshalPrivateKey(key, ""))
	// The format stores a random check integer twice, to detect a wrong passphrase.
	// Zeroing both copies makes user_data deterministic.
	const (
		checkOffset = 98
		checkLength = 8
	)
	clear(block.Bytes[checkOffset:][:checkLength])
	return string(pem.EncodeToMemory(block)), strings.TrimSpace(string(publicKeyLine))
}
