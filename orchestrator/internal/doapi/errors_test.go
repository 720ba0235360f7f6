package doapi

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/flotilla/flotilla/diag"
)

func TestErrorCodeDependsOnResponse(t *testing.T) {
	const quotaMessage = "volume/snapshot capacity limit exceeded"
	for name, test := range map[string]struct {
		err      error
		expected diag.Code
	}{
		"401":           {&Error{Status: http.StatusUnauthorized}, diag.Unauthorized},
		"403":           {&Error{Status: http.StatusForbidden}, diag.Forbidden},
		"403 for quota": {&Error{Status: http.StatusForbidden, message: quotaMessage}, diag.QuotaExceeded},
		"429":           {&Error{Status: http.StatusTooManyRequests}, diag.APIError},
		"429 for quota": {&Error{Status: http.StatusTooManyRequests, message: quotaMessage}, diag.QuotaExceeded},
		"500":           {&Error{Status: http.StatusInternalServerError}, diag.APIError},
		"no response":   {fmt.Errorf("%w: EOF", ErrIndeterminate), diag.IndeterminateOutcome},
	} {
		t.Run(name, func(t *testing.T) {
			if actual := diag.CodeOf(WrapError("create volume", test.err)); actual != test.expected {
				t.Errorf("code is %s, expected %s", actual, test.expected)
			}
		})
	}
}
