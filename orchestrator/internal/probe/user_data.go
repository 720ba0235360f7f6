package probe

import (
	"context"
	"encoding/base64"
	"strings"

	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// userDataScript prints cloud-init's copy of the user_data. The prefix separates it from a login script's output.
const userDataScript = `data=$(base64 /var/lib/cloud/instance/user-data.txt) || exit 1
printf '%s\n' "$data" | sed 's/^/=data /'`

// ReadUserData returns the user_data that the serving droplet of n has booted with. The API does not return that.
func (h HealthChecker) ReadUserData(ctx context.Context, n *state.Node) (string, error) {
	if n.Droplet.IsOff || n.Droplet.IsCreating {
		return "", n.CheckRunning(n.Droplet)
	}
	var userData []byte
	parseOutput := func(output string, err error) error {
		var encoded, otherOutput strings.Builder
		for line := range strings.Lines(output) {
			if data, isData := strings.CutPrefix(line, "=data "); isData {
				encoded.WriteString(data)
			} else {
				otherOutput.WriteString(line)
			}
		}
		if err == nil {
			userData, err = base64.StdEncoding.DecodeString(encoded.String())
		}
		return wrapWithOutput(otherOutput.String(), err)
	}
	check := newSSHCheck(h.NewTarget(n, n.Droplet), buildRootCommand(userDataScript), parseOutput)
	err := h.Client.RunCheck(ctx, check, inspectionTimeout)
	return string(userData), err
}
