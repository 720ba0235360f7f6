package probe

import (
	"fmt"
	"strings"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// ErrPathHasData means that a mount path has files that are not on its volume.
var ErrPathHasData = diag.Errorf(diag.MountPathHasData, "has data that is not on its volume")

// mountPathScript defines check PATH DEVICE, which prints PATH unless it is empty, absent or a mount of DEVICE.
const mountPathScript = `check() {
	[ -d "$(dirname "$1")" ] && [ ! -x "$(dirname "$1")" ] && { echo "cannot read $1"; exit 1; }
	[ -e "$1" ] || return 0
	mounted=$(mountpoint -d "$1/" 2>/dev/null) && [ "$mounted" = "$(mountpoint -x "$2" 2>/dev/null)" ] && return
	files=$(ls -A "$1/") || exit 1
	[ -z "$files" ] || echo "=data $1"
}
`

// NewMountPathCheck returns a check that passes if each path in mounts is empty or has its volume mounted.
func NewMountPathCheck(target Target, mounts []cloudinit.Mount) Check {
	var script strings.Builder
	script.WriteString(mountPathScript)
	for _, mount := range mounts {
		devicePath := store.FormatDevicePath(mount.Volume)
		fmt.Fprintln(&script, "check", quoteShellWord(mount.Folder), quoteShellWord(devicePath))
	}
	return newSSHCheck(target, buildRootCommand(script.String()), parseMountPathOutput)
}

func parseMountPathOutput(output string, err error) error {
	if err != nil {
		return wrapWithOutput(output, err)
	}
	for line := range strings.Lines(output) {
		if path, hasData := strings.CutPrefix(strings.TrimSpace(line), "=data "); hasData {
			return fmt.Errorf("%+q %w", path, ErrPathHasData)
		}
	}
	return nil
}
