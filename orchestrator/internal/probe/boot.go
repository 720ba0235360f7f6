package probe

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/sanitize"
)

var (
	// ErrBootFailed means that cloud-init has finished with an error in the user's parts, or the boot step failed.
	ErrBootFailed = diag.Errorf(diag.BootFailed, "its boot failed")
	// ErrNoCloudInit means that cloud-init is absent or disabled on the droplet.
	ErrNoCloudInit = diag.Errorf(diag.NoCloudInit, "the droplet does not run cloud-init")
	// ErrBooting means that cloud-init is still running.
	ErrBooting = diag.Errorf(diag.BootInProgress, "cloud-init has not finished")
)

// bootScript prints cloud-init's result file, which is written when the last stage ends, then each
// failed boothook, which cloud-init only logs, and then cloud-init's output up to the failure.
// It omits boothooks that are named in the vendor data, since they are DigitalOcean's.
const bootScript = `[ -d /run/cloud-init ] && [ ! -e /run/cloud-init/disabled ] || { echo =absent; exit; }
result=/run/cloud-init/result.json left=%d
until [ -e $result ] || [ -e /run/flotilla.failed ] || [ $left = 0 ]; do sleep 1; left=$((left - 1)); done
sed 's/^/=failed /' /run/flotilla.failed 2>/dev/null
[ -e $result ] || exit 0
echo "=result $(tr -d '\n' <$result)"
sed -n 's|.*WARNING.*Boothooks script .*/\(.*\) execution error$|\1|p' /var/log/cloud-init.log | sort -u |
while read -r hook; do
	grep -qsF "filename=\"$hook\"" /var/lib/cloud/instance/vendor-data.txt || echo "=boothook $hook"
done
sed -E '/^ci-info:/d; /vendor/b; /WARNING.*(Running module .* failed|Boothooks script)/q' \
	/var/log/cloud-init-output.log | tail -n 15 | sed 's/^/=log /'`

func quoteShellWord(text string) string { return "'" + strings.ReplaceAll(text, "'", `'"'"'`) + "'" }

// buildRootCommand returns a command that runs script in sh regardless of the login shell, with sudo if permitted.
// printf is a builtin, so script is in no program's arguments.
func buildRootCommand(script string) string {
	const wrapper = `if [ "$(id -u)" != 0 ] && sudo -n true 2>/dev/null; then exec sudo -n sh -c "$1"; fi; eval "$1"`
	return "printf %s " + quoteShellWord(script) + " | sh -c " + quoteShellWord(wrapper) + " sh " +
		quoteShellWord(evalStdinCommand)
}

// NewBootCheck returns the boot probe: cloud-init has finished, and neither the user's
// parts nor the boot step failed. It waits on the droplet for up to timeout.
func NewBootCheck(target Target, timeout time.Duration) Check {
	script := buildRootCommand(fmt.Sprintf(bootScript, int(timeout.Seconds())))
	check := newSSHCheck(target, script, func(output string, err error) error {
		return parseBootOutput(output, err, target.Redact)
	})
	check.isLongPoll = timeout > 0
	return check
}

// vendorScriptsPattern matches an error of cloud-init's vendor scripts module, in either spelling of its name.
var vendorScriptsPattern = regexp.MustCompile(`^\('scripts[-_]vendor'`)

func parseBootOutput(output string, err error, redact func(string) string) error {
	if err != nil {
		return wrapWithOutput(redact(output), err)
	}
	isFinished := false
	var failures, logLines []string
	for line := range strings.Lines(output) {
		marker, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch marker {
		case "=absent":
			return ErrNoCloudInit
		case "=result":
			var result struct{ V1 struct{ Errors []string } }
			isFinished = json.Unmarshal([]byte(value), &result) == nil
			failures = append(failures, slices.DeleteFunc(result.V1.Errors, vendorScriptsPattern.MatchString)...)
		case "=boothook":
			failures = append(failures, "boothook "+value)
		case "=failed": // the boot step failed, which prevents cloud-init from finishing
			return fmt.Errorf("%w: %s", ErrBootFailed, sanitize.EscapeControls(value))
		case "=log":
			logLines = append(logLines, "\n  | "+value)
		}
	}
	switch {
	case !isFinished:
		return ErrBooting
	case len(failures) > 0:
		modules := strings.Join(strings.Fields(redact(strings.Join(failures, "; "))), " ")
		return diag.Errorf(diag.BootFailed, "%w: %.300s", ErrBootFailed, sanitize.EscapeControls(modules)).
			WithHint("its output so far:%s", sanitize.EscapeControls(redact(strings.Join(logLines, ""))))
	}
	return nil
}

// BuildLogScript returns a command that prints the output of the boot step and of cloud-init.
func BuildLogScript(follow bool) string {
	const (
		journalCommand = "journalctl -q -t flotilla --no-pager"
		outputLogPath  = "/var/log/cloud-init-output.log"
	)
	if follow {
		return buildRootCommand(journalCommand + " -f -n all & tail -F -n +1 " + outputLogPath + "; kill $!")
	}
	return buildRootCommand(journalCommand + "; tail -c 1000000 " + outputLogPath)
}

// NewBootLogCheck returns a check that stores the output of [BuildLogScript] in log.
func NewBootLogCheck(target Target, log *string) Check {
	const follow = false
	return newSSHCheck(target, BuildLogScript(follow), func(output string, err error) error {
		*log = sanitize.EscapeControls(target.Redact(output))
		return err
	})
}
