package orchestrator

import (
	"regexp"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/pki"
)

// Credentials are a certificate, its private key and the CA's certificate, in PEM.
type Credentials struct{ CA, Certificate, Key string }

var clientNamePattern = regexp.MustCompile(`^[a-zA-Z0-9_][a-zA-Z0-9_.@-]{0,63}$`)

func parseClusterKey(spec Spec) (*pki.Key, error) {
	switch {
	case spec.KeyMissing != nil:
		return nil, spec.KeyMissing
	case spec.Key == "":
		return nil, diag.Errorf(diag.KeyMissing, "the cluster has no key").
			WithHint(`add key = file("flotilla.key") to the cluster block`)
	}
	return pki.NewKey(spec.Name, spec.Key), pki.ValidateKey(spec.Key)
}

// ClientCertificate returns a certificate for name that the nodes of spec trust. It needs the
// spec's Key, and is valid for ten years.
func ClientCertificate(spec Spec, name string) (Credentials, error) {
	key, err := parseClusterKey(spec)
	if err != nil {
		return Credentials{}, err
	}
	if !clientNamePattern.MatchString(name) {
		return Credentials{}, diag.Errorf(diag.InvalidUsage, "%q is not a valid client name", name).
			WithHint("use up to 64 letters, digits, dots, hyphens, underscores and @")
	}
	return Credentials(key.IssueClientCertificate(name, time.Now())), nil
}

// Secret derives length letters and digits from name and the spec's Key and Name. The first character is a letter.
func Secret(spec Spec, name string, length int) (string, error) {
	key, err := parseClusterKey(spec)
	if err != nil {
		return "", err
	}
	if length < pki.MinSecretLength || length > pki.MaxSecretLength {
		return "", diag.Errorf(diag.InvalidUsage, "a secret's length must be from %d to %d, got %d",
			pki.MinSecretLength, pki.MaxSecretLength, length)
	}
	return key.DeriveSecret(name, length), nil
}
