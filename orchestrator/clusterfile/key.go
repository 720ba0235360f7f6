package clusterfile

import (
	"errors"
	"fmt"
	"strings"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/pki"
	"github.com/flotilla/flotilla/internal/template"
	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/orchestrator/api"
)

// A clusterKey is the result of evaluating the key attribute. text and the errors are zero if the attribute is unset.
type clusterKey struct {
	text          string
	missingErr    error // the key file or the value of the key variable is not available
	suppressedErr error // the same condition, when text is placeholderKey
	invalidErr    error
	isLoaded      bool // loadKey has returned, so secret() can be called
}

// placeholderKey is an input to key derivation, so changing it changes the secrets of simulated clusters.
const placeholderKey = "flotilla's stand-in for a key that is missing"

const defaultSecretLength = 32

// A missingKeyError matches [api.ErrNoKey], and has the text of the wrapped error.
type missingKeyError struct{ error }

func (e missingKeyError) Unwrap() error      { return e.error }
func (missingKeyError) Is(target error) bool { return target == api.ErrNoKey }

// loadKey evaluates the key attribute. It stores any error in f.key, for the commands that require the key.
func (f *File) loadKey(canUsePlaceholder bool) {
	clusterName := ""
	f.engine.DefineFunction("secret", function.Spec{
		Params:   []function.Parameter{{Name: "name", Type: cty.String}},
		VarParam: &function.Parameter{Name: "length", Type: cty.Number},
		Type:     function.StaticReturnType(cty.String),
		Impl:     func(args []cty.Value, _ cty.Type) (cty.Value, error) { return f.deriveSecret(clusterName, args) },
	})
	clusterName, _ = f.Name() // Spec reports the error
	d := f.rootScope.newDecoder(f.cluster)
	value, isSet := d.decodeValue("key", cty.String)
	switch err := d.joinErrors(); {
	case isSet:
		f.key.text = strings.TrimSpace(template.Reveal(value).AsString())
		if err := pki.ValidateKey(f.key.text); err != nil {
			f.key = clusterKey{invalidErr: template.Errorf(diag.InvalidKey, d.locateAttribute("key"), "%w", err)}
		}
	case errors.Is(err, orchestrator.ErrInputMissing) && canUsePlaceholder:
		f.key.text = placeholderKey
		f.key.suppressedErr = err
		f.Warnings = append(f.Warnings, "the cluster's key is missing, so a placeholder key is used")
	case errors.Is(err, orchestrator.ErrInputMissing):
		cause := codeOverrideError{diag.KeyMissing, err}
		f.key.missingErr = missingKeyError{diag.Errorf(diag.KeyMissing, "the cluster's key is missing: %w", cause).
			WithHint("get the key from the cluster's creator; for a new cluster, generate a key with: %s",
				pki.KeygenCommand)}
	default:
		f.key.invalidErr = err
	}
	f.key.isLoaded = true
}

// deriveSecret implements secret(name, length).
func (f *File) deriveSecret(clusterName string, args []cty.Value) (cty.Value, error) {
	length := defaultSecretLength
	switch {
	case !f.key.isLoaded:
		return cty.NilVal,
			diag.Errorf(diag.DependencyCycle, "the cluster's name and key cannot be derived from its key")
	case f.key.invalidErr != nil:
		return cty.NilVal, f.key.invalidErr
	case len(args) > 2:
		return cty.NilVal, fmt.Errorf("expected a name and an optional length, got %d arguments", len(args))
	case len(args) == 2:
		var isValid bool
		length, isValid = convertToInt(args[1], pki.MaxSecretLength)
		if !isValid {
			length = 0 // orchestrator.Secret reports the valid range
		}
	}
	spec := orchestrator.Spec{Name: clusterName, Key: f.key.text, KeyMissing: f.key.missingErr}
	secret, err := orchestrator.Secret(spec, args[0].AsString(), length)
	f.derivedSecrets.Store(secret, true)
	return template.MarkSensitive(cty.StringVal(secret)), err
}

// markKeySensitive marks each string in value that contains the cluster key, regardless of its origin.
func (f *File) markKeySensitive(value cty.Value) cty.Value {
	if f.key.text == "" || value == cty.NilVal {
		return value
	}
	marked, _ := cty.Transform(value, func(_ cty.Path, element cty.Value) (cty.Value, error) { // never fails
		if text, _, err := template.ConvertToText(element); err == nil && strings.Contains(text, f.key.text) {
			return template.MarkSensitive(element), nil
		}
		return element, nil
	})
	return marked
}
