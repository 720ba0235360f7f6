//go:build unix

package probe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/flotilla/flotilla/internal/pki"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

func newTestClient() *Client {
	prober := func(ctx context.Context, attempt api.Attempt) error { return attempt.Try(ctx) }
	return NewClient(prober, func(d time.Duration) time.Duration { return d }, "")
}

var loopbackTarget = Target{Droplet: api.Droplet{PublicIP: netip.MustParseAddr("127.0.0.1")}}

// installFakeSSH installs script as ssh on the PATH. script receives the remote command in $command.
func installFakeSSH(t *testing.T, script string) {
	t.Helper()
	directory := t.TempDir()
	script = "#!/bin/sh\nfor command; do :; done\n" + script
	if err := os.WriteFile(filepath.Join(directory, "ssh"), []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", directory+":"+os.Getenv("PATH"))
}

func TestSSHCheckClassifiesOutputAndExitCode(t *testing.T) {
	const (
		loginScript          = `exec sh -c "$command"`
		warningScript        = "echo flotilla-ran; echo status: done; exit 2"
		forcedCommandMessage = "ran a forced command instead of the requested command"
	)
	for _, test := range []struct{ name, sshScript, command, expected string }{
		{"success", loginScript, "true", "<nil>"},
		{"command failure", loginScript, "echo no quorum; exit 3", `exit status 3: "no quorum"`},
		{
			"command prints an authentication error", loginScript,
			"echo 'x: Permission denied (publickey).'; false", "exit status 1",
		},
		{"forced command", "echo Please wait while we get your droplet ready", "true", forcedCommandMessage},
		{"forced command echoes the request", `echo "$command"`, "true", forcedCommandMessage},
		{
			"key rejected", "echo 'root@host: Permission denied (publickey).' >&2; exit 255",
			"true", "rejects the SSH keys",
		},
		{"exit code 2 from cloud-init status", warningScript, "cloud-init status --wait", "<nil>"},
		{"exit code 2 from another command", warningScript, "./mine", "exit status 2"},
	} {
		t.Run(test.name, func(t *testing.T) {
			installFakeSSH(t, test.sshScript)
			check := NewCheck(userdata.Probe{Probe: api.Probe{SSH: test.command}}, loopbackTarget)
			err := newTestClient().RunCheck(t.Context(), check, time.Minute)
			if !strings.Contains(fmt.Sprint(err), test.expected) {
				t.Errorf("RunCheck() = %v, expected it to contain %q", err, test.expected)
			}
		})
	}
}

func TestSSHCheckUsesIdentitiesOnlyAfterTooManyAuthFailures(t *testing.T) {
	installFakeSSH(t, `case "$*" in *IdentitiesOnly=yes*"-i /keys/other"*) exec sh -c "$command";; esac
		echo 'Received disconnect: 2: Too many authentication failures' >&2; exit 255`)
	target := loopbackTarget
	target.IdentityFiles = []string{"/keys/other"}
	client := newTestClient()
	check := NewCheck(userdata.Probe{Probe: api.Probe{SSH: "true"}}, target)
	if err := client.RunCheck(t.Context(), check, time.Minute); !errors.Is(err, ErrKeyRejected) {
		t.Errorf("first RunCheck() = %v, expected %v", err, ErrKeyRejected)
	}
	if err := client.RunCheck(t.Context(), check, time.Minute); err != nil {
		t.Errorf("second RunCheck() = %v, expected nil", err)
	}
}

func TestParseBootOutputReportsOnlyUserFailures(t *testing.T) {
	const (
		vendorFailure = `"('scripts_vendor', RuntimeError('Runparts: 1 failures (install-do-agent)'))"`
		userFailure   = `"('scripts-user', RuntimeError('Runparts: 1 failures (runcmd)'))"`
	)
	formatResult := func(failures ...string) string {
		return `=result {"v1": {"errors": [` + strings.Join(failures, ",") + "]}}\n"
	}
	for _, test := range []struct {
		name, output string
		expected     error
	}{
		{"login banner", "Welcome!\n" + formatResult(), nil},
		{"vendor script failure", formatResult(vendorFailure), nil},
		{"user script failure", formatResult(vendorFailure, userFailure), ErrBootFailed},
		{"boothook failure", formatResult() + "=boothook part-003\n", ErrBootFailed},
		{"no result", "", ErrBooting},
		{"truncated result", "=result {", ErrBooting},
		{"cloud-init absent", "=absent\n", ErrNoCloudInit},
	} {
		t.Run(test.name, func(t *testing.T) {
			if err := parseBootOutput(test.output, nil, strings.Clone); !errors.Is(err, test.expected) {
				t.Errorf("parseBootOutput(%q) = %v, expected %v", test.output, err, test.expected)
			}
		})
	}
}

func TestRunCheckLimitsLoginsToFivePerThirtySeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var loginTimes []time.Time
		client := NewClient(func(context.Context, api.Attempt) error {
			mu.Lock()
			defer mu.Unlock()
			loginTimes = append(loginTimes, time.Now())
			return nil
		}, func(d time.Duration) time.Duration { return d }, "")
		tcpCheck := NewCheck(userdata.Probe{Probe: api.Probe{TCP: 22}, Host: "127.0.0.1", Port: 22}, loopbackTarget)
		var attempts sync.WaitGroup
		for _, check := range slices.Repeat([]Check{tcpCheck, NewBootCheck(loopbackTarget, 0)}, 8) {
			attempts.Go(func() { _ = client.RunCheck(t.Context(), check, time.Second) })
		}
		attempts.Wait()
		for i := range 16 - 5 {
			if elapsed := loginTimes[i+5].Sub(loginTimes[i]); elapsed <= 30*time.Second {
				t.Errorf("6 logins in %s, expected more than 30s", elapsed)
			}
		}
	})
}

func TestHTTPCheckDialsDropletInsteadOfSharedIP(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.Host, "127.0.0.9:") {
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	standby := loopbackTarget
	standby.SharedIP = netip.MustParseAddr("127.0.0.9") // no server listens on this address
	url := strings.Replace(server.URL, "127.0.0.1", "127.0.0.9", 1)
	check := NewCheck(userdata.Probe{Probe: api.Probe{HTTP: url}}, standby)
	if err := newTestClient().RunCheck(t.Context(), check, time.Minute); err != nil {
		t.Error(err)
	}
}

func TestHTTPCheckVerifiesNodeNameWithClusterCA(t *testing.T) {
	const secret = "0123456789abcdef0123456789abcdef"
	clusterKey := pki.NewKey("shop", secret)
	issued := clusterKey.IssueNodeCertificate("db-0", netip.Addr{}, time.Now())
	pair, _ := tls.X509KeyPair([]byte(issued.Certificate), []byte(issued.Key))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.TLS = &tls.Config{
		Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAndVerifyClientCert,
		ClientCAs: x509.NewCertPool(),
	}
	server.TLS.ClientCAs.AddCert(clusterKey.CA())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	for _, test := range []struct {
		name     string
		identity *TLSIdentity
		expected string
	}{
		{"matching node name", &TLSIdentity{Key: clusterKey, Node: "db-0"}, "<nil>"},
		{"node name mismatch", &TLSIdentity{Key: clusterKey, Node: "db-1"}, "valid for db-0, localhost, not db-1"},
		{"CA mismatch", &TLSIdentity{Key: pki.NewKey("other", secret), Node: "db-0"}, "unknown authority"},
	} {
		t.Run(test.name, func(t *testing.T) {
			target := loopbackTarget
			target.TLS = test.identity
			check := NewCheck(userdata.Probe{Probe: api.Probe{HTTP: server.URL}}, target)
			err := newTestClient().RunCheck(t.Context(), check, time.Minute)
			if !strings.Contains(fmt.Sprint(err), test.expected) {
				t.Errorf("RunCheck() = %v, expected it to contain %q", err, test.expected)
			}
		})
	}
}
