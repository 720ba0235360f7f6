package probe

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"time"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/internal/sanitize"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// fileOperationTimeout leaves it to the run's deadline to limit on_change.
const fileOperationTimeout = 24 * time.Hour

// abortPattern separates the script's last line, which says why it has failed, from the output before that.
var abortPattern = regexp.MustCompile(`(?s)^(.*)flotilla: ([^\n]+)\n$`)

// RunFileOperation performs operation with files on droplet d of n. An error has the end of output, redacted.
func (h HealthChecker) RunFileOperation(
	ctx context.Context, n *state.Node, d *state.Droplet, operation cloudinit.FileOperation, files cloudinit.FileSet,
) (output string, err error) {
	target := h.NewTarget(n, d)
	parseResult := func(text string, err error) error {
		output = text
		if err == nil || operation == cloudinit.FilesInspect || operation == cloudinit.FilesRestore {
			return err // their output may have a secret that the spec no longer has
		}
		text = target.Redact(text)
		if match := abortPattern.FindStringSubmatch(text); match != nil {
			return wrapWithOutput(match[1], errors.New(sanitize.EscapeControls(match[2])))
		}
		return wrapWithOutput(text, err)
	}
	check := newSSHCheck(target, buildRootCommand(files.BuildScript(operation, n.Name)), parseResult)
	check.fileOperation = operation
	check.files = files
	timeout := fileOperationTimeout
	if operation == cloudinit.FilesCheck || operation == cloudinit.FilesInspect {
		timeout = inspectionTimeout
	}
	err = h.Client.RunCheck(ctx, check, timeout)
	return output, err
}

// InspectFiles returns the output of [cloudinit.FilesInspect] on the serving droplet of n, for its files in view.
func (h HealthChecker) InspectFiles(ctx context.Context, n *state.Node, view userdata.View) (string, error) {
	if n.Droplet.IsOff || n.Droplet.IsCreating {
		return "", n.CheckRunning(n.Droplet)
	}
	files, err := h.Renderer.EvaluateFiles(n, view.NewSelf(n, n.Arrival()), view)
	if err = cmp.Or(h.Renderer.CheckFilesKey(n), err); err != nil {
		return "", err
	}
	return h.RunFileOperation(ctx, n, n.Droplet, cloudinit.FilesInspect, files)
}
