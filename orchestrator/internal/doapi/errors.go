package doapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/diag"
)

// ErrIndeterminate marks a request that may or may not have taken effect.
var ErrIndeterminate error = diag.Errorf(diag.IndeterminateOutcome, "no valid response")

// An Error is a response with a non-2xx status.
type Error struct {
	Status  int
	message string
	hint    string
}

func (e *Error) Error() string {
	return fmt.Sprintf("DigitalOcean returned status %d: %s", e.Status, e.message)
}

// Code returns the diagnostic code for the response.
func (e *Error) Code() diag.Code {
	isQuotaStatus := e.Status == http.StatusForbidden || e.Status == http.StatusTooManyRequests
	switch {
	case e.Status == http.StatusUnauthorized:
		return diag.Unauthorized
	case isQuotaStatus && strings.Contains(e.message, "capacity limit"): // retries never depend on the message
		return diag.QuotaExceeded
	case e.Status == http.StatusForbidden:
		return diag.Forbidden
	default:
		return diag.APIError
	}
}

// Hints returns the remediation for the status, or nil if there is none.
func (e *Error) Hints() []diag.Message {
	if e.hint == "" {
		return nil
	}
	return []diag.Message{diag.Sprintf("%s", e.hint)}
}

// Is makes a 5xx or 408 response match [ErrIndeterminate].
func (e *Error) Is(target error) bool {
	mayHaveTakenEffect := e.Status >= 500 || e.Status == http.StatusRequestTimeout
	return target == ErrIndeterminate && mayHaveTakenEffect
}

func newError(request *http.Request, response *http.Response, body []byte) *Error {
	var envelope struct{ Message, Error string }
	_ = json.Unmarshal(body, &envelope) // a proxy's error page is not JSON, so the status text is used
	apiErr := &Error{
		Status:  response.StatusCode,
		message: cmp.Or(envelope.Message, envelope.Error, http.StatusText(response.StatusCode)),
	}
	switch code := apiErr.Code(); {
	case code == diag.Unauthorized:
		apiErr.hint = "the token is invalid or has expired; create a token at " +
			"https://cloud.digitalocean.com/account/api/tokens"
	case code == diag.QuotaExceeded:
		apiErr.hint = "the account's volume quota is full; request an increase at " +
			"https://cloud.digitalocean.com/support"
	case code == diag.Forbidden:
		apiErr.hint = explainForbidden(request)
	case apiErr.Status/100 == 3:
		apiErr.hint = "the token is never sent across a redirect; set the API URL to the redirect target"
	}
	return apiErr
}

// HasStatus reports whether err wraps an [Error] whose status is in statuses.
func HasStatus(err error, statuses ...int) bool {
	apiErr, ok := errors.AsType[*Error](err)
	return ok && slices.Contains(statuses, apiErr.Status)
}

// WrapError prefixes err with operation, which replaces the method and URL of a [url.Error]. A nil err returns nil.
func WrapError(operation string, err error) error {
	if err == nil {
		return nil
	}
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	return fmt.Errorf("%s: %w", operation, err)
}

// IgnoreNotFound returns the error of a godo delete call, or nil if its status is 404.
func IgnoreNotFound[Response any](_ Response, err error) error {
	if HasStatus(err, http.StatusNotFound) {
		return nil
	}
	return err
}
