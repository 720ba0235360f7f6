package cloudinit

import (
	"os/exec"
	"strings"
	"testing"
)

func TestBootStepWaitsAndRoutesOnlyForDedicatedIP(t *testing.T) {
	tests := map[string]struct {
		host             Host
		expectedSettings string
		expectsWait      bool
	}{
		"dedicated IP": {
			host: testHost, expectedSettings: "ip='203.0.113.11' outbound=true bind=true wait=600", expectsWait: true,
		},
		"shared IP": {
			host:             Host{IP: testHost.IP, Shared: true},
			expectedSettings: "ip='203.0.113.11' outbound=false bind=false wait=600",
		},
		"no IP": {expectedSettings: "ip='' outbound=false bind=false wait=600"},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			encoded, err := UserData{}.Encode(Boot{}, test.host)
			if err != nil {
				t.Fatal(err)
			}
			_, remainder, _ := strings.Cut(encoded, "' ip=")
			settings, _, _ := strings.Cut("ip="+remainder, "\n")
			if settings != test.expectedSettings {
				t.Errorf("settings are %q, expected %q", settings, test.expectedSettings)
			}
			if hasWaitPart := strings.Contains(encoded, "flotilla-wait"); hasWaitPart != test.expectsWait {
				t.Errorf("hasWaitPart = %t, expected %t", hasWaitPart, test.expectsWait)
			}
		})
	}
}

func TestBootStepPassesShellcheck(t *testing.T) {
	if _, err := exec.LookPath("shellcheck"); err != nil {
		t.Skip(err)
	}
	const hasSecrets = true
	host := Host{Name: "it's\nEND", IP: testHost.IP, Mounts: []Mount{{"a", "/b"}}}
	boothook := strings.TrimPrefix(Boot{}.buildParts(host, nil, hasSecrets)[0].Content, "#cloud-boothook\n")
	_, bootScript, _ := strings.Cut(boothook, "<<'END'\n")
	bootScript, _, _ = strings.Cut(bootScript, "\nEND\n")
	for name, text := range map[string]string{"boothook": boothook, "boot script": bootScript} {
		t.Run(name, func(t *testing.T) {
			if !strings.Contains(text, "sync_route") {
				t.Errorf("expected the function sync_route in:\n%s", text)
			}
			command := exec.CommandContext(t.Context(), "shellcheck", "--shell=sh", "--exclude=SC1091,SC2317", "-")
			command.Stdin = strings.NewReader(text)
			if output, err := command.CombinedOutput(); err != nil {
				t.Errorf("shellcheck failed: %v\n%s", err, output)
			}
		})
	}
}
