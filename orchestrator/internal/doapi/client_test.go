package doapi

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
)

const testToken = "dop_v1_secret"

func newTestClient(t *testing.T, config Config) *Client {
	t.Helper()
	config.Token = testToken
	client, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func getDropletID(droplet godo.Droplet) int { return droplet.ID }

func TestNewAllowsHTTPOnlyForLoopback(t *testing.T) {
	for apiURL, isValid := range map[string]bool{
		"https://api.example.com":      true,
		"http://127.0.0.1:8080":        true,
		"http://[::1]:1/v2/":           true,
		"http://LOCALHOST":             true,
		"http://api.example.com":       false,
		"http://127.0.0.1.example.com": false,
		"api.example.com":              false,
		"ftp://localhost":              false,
	} {
		t.Run(apiURL, func(t *testing.T) {
			_, err := New(Config{Token: testToken, URL: apiURL})
			if isValid && err != nil {
				t.Errorf("New returned %v, expected no error", err)
			}
			if !isValid && diag.CodeOf(err) != diag.InvalidConfig {
				t.Errorf("New returned %v, expected an error with code %s", err, diag.InvalidConfig)
			}
		})
	}
}

func TestClientSendsTokenOnlyToAPIURL(t *testing.T) {
	var leakCount atomic.Int32
	otherServer := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { leakCount.Add(1) }))
	defer otherServer.Close()
	apiServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/proxy/v2/droplets":
			fmt.Fprintf(w, `{"droplets":[{"id":%s}],"meta":{"total":2},"links":{"pages":{"next":%q}}}`,
				r.FormValue("page"), otherServer.URL+"?page=2")
		case "/proxy/v2/projects":
			http.Redirect(w, r, otherServer.URL, http.StatusTemporaryRedirect)
		default:
			http.Error(w, `{"message":"bad `+r.Header.Get("Authorization")+`"}`, http.StatusBadRequest)
		}
	}))
	defer apiServer.Close()

	var log bytes.Buffer
	client := newTestClient(t, Config{URL: apiServer.URL + "/proxy", Logger: slog.New(slog.NewTextHandler(&log, nil))})
	droplets, err := ListAll(t.Context(), client.Droplets.List, getDropletID)
	if len(droplets) != 2 || err != nil {
		t.Errorf("ListAll with a link to another host returned %v, %v, expected 2 droplets", droplets, err)
	}
	_, _, err = client.Projects.List(t.Context(), nil)
	if !strings.Contains(diag.Describe(err), "never sent across a redirect") {
		t.Errorf("redirected request returned %v, expected the redirect hint", err)
	}
	_, err = client.GetAccount(t.Context())
	if output := fmt.Sprint(err, &log); strings.Contains(output, testToken) ||
		!strings.Contains(output, "GET /v2/account") {
		t.Errorf("expected the error and log to contain GET /v2/account and no token, got: %s", output)
	}
	if leakCount.Load() > 0 {
		t.Errorf("the other server received %d requests, expected 0", leakCount.Load())
	}
}
