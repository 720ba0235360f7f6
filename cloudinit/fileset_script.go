package cloudinit

import (
	_ "embed"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/internal/lists"
)

var (
	//go:embed fileset.sh
	fileSetSource string
	//go:embed fileset_inspect.sh
	inspectSource string

	fileSetFunctions = minifyScript(fileSetSource)
	inspectFunctions = minifyScript(inspectSource)
)

// A FileOperation is one step in an update of a node's [FileSet].
type FileOperation string

// The file operations.
const (
	// FilesCheck changes nothing, and fails until the first boot has finished.
	FilesCheck FileOperation = "check"
	// FilesApply writes the files that differ, removes those that the set no longer has, and runs OnChange.
	FilesApply FileOperation = "apply"
	// FilesCommit discards the previous files.
	FilesCommit FileOperation = "commit"
	// FilesRestore restores the previous files, prints [RestoredMarker], and runs the previous OnChange, or else this.
	FilesRestore FileOperation = "restore"
	// FilesInspect changes nothing, and prints the input of [FileSet.Diff].
	FilesInspect FileOperation = "inspect"
)

// RestoredMarker is the line that [FilesRestore] prints before it runs OnChange.
const RestoredMarker = "flotilla: restored\n"

const checkScript = `[ -n "${FLOTILLA_ROOT-}" ] || [ "$(id -u)" = 0 ] || { echo the user cannot sudo; exit 1; }
cd "${FLOTILLA_ROOT-}/run/cloud-init" 2>/dev/null || exit 0
[ -e result.json ] || [ -e disabled ] || [ -e ../flotilla.failed ] || { echo cloud-init has not finished; exit 1; }`

// BuildScript returns the sh script that performs operation on the node with that name. It must run as root.
// It contains the secrets of s, and passes none of them to a program as an argument.
func (s FileSet) BuildScript(operation FileOperation, nodeName string) string {
	switch operation {
	case FilesCheck:
		return checkScript
	case FilesApply:
		return fileSetFunctions + "first_boot=\nbegin_update\n" + s.buildHookCall() + s.buildHostsCall(nodeName) +
			s.buildFileCalls() + "apply_update\n"
	case FilesInspect:
		calls := lists.Map(s.Files, func(file File) string { return "inspect_path " + quoteText(file.Path) + "\n" })
		return inspectFunctions + "inspect_committed\n" + strings.Join(calls, "")
	default:
		return fileSetFunctions + "acquire_lock\n" + string(operation) + "_update\n"
	}
}

func (s FileSet) buildHostsCall(nodeName string) string {
	if slices.ContainsFunc(s.Files, func(file File) bool { return file.Path == hostsPath }) {
		return ""
	}
	return "put_hosts " + quoteText(regexp.QuoteMeta(nodeName)) + " " + quoteText(s.FormatHosts()) + "\n"
}

func (s FileSet) buildFileCalls() string {
	var calls strings.Builder
	for _, file := range s.Files {
		fmt.Fprintf(&calls, "put_file %s %s %s %s\n",
			quoteText(file.Path), formatContentArgs(file), file.EffectiveMode(), quoteText(file.Owner))
	}
	return calls.String()
}

func (s FileSet) buildHookCall() string {
	return "put_hook " + formatContentArgs(s.getHookFile()) + "\n"
}

// formatContentArgs escapes the content for printf %b. The script stays ASCII, so that cloud-init can decompress it.
func formatContentArgs(file File) string {
	content, ranges := file.normalizeContent()
	var escaped strings.Builder
	for i := range len(content) {
		if content[i] == '\\' || !isPrintableASCII(content[i:i+1]) {
			fmt.Fprintf(&escaped, `\0%03o`, content[i])
		} else {
			escaped.WriteByte(content[i])
		}
	}
	return quoteText(ranges) + " " + quoteText(escaped.String())
}

// quoteText returns text as one shell word.
func quoteText(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// The filenames of the parts that write a [FileSet] at first boot. The script follows all of the user's.
const (
	hostsFilename = "flotilla-hosts"
	filesFilename = "zzzzzzzz-flotilla-files"
)

// A boothook runs at every boot. It leaves its transaction open, so that /etc/hosts is among the changed paths.
const hostsBoothook = `#cloud-boothook
#!/bin/sh
mkdir "${FLOTILLA_ROOT-}/var/lib/cloud/instance/flotilla-hosts" 2>/dev/null || exit 0
%sfirst_boot=true
begin_update
%sfor_each_path "$next/staged" replace_target
`

// cloud-init continues after a script has failed, and until the stage ends only its log shows that.
const firstBootScript = `#!/bin/sh
%sfirst_boot=true
[ "${1-}" = --force ] ||
! tac "$root/var/log/cloud-init.log" | sed "/running 'modules:final'/q" |
grep -qE "^Command: \['/var/lib/cloud/(instance/scripts|scripts/per-[a-z]+)/[^/]*'\]" ||
abort_update "the files are not written, because a script has failed; after a manual repair, run: $0 --force"
begin_update
%sapply_update
commit_update
`

// buildParts returns the parts that write s at the first boot of the node with that name.
func (s FileSet) buildParts(nodeName string) []decodedPart {
	if s.IsEmpty() {
		return nil
	}
	script := fmt.Sprintf(firstBootScript, fileSetFunctions, s.buildHookCall()+s.buildFileCalls())
	parts := []decodedPart{newBootPart(typeShellScript, filesFilename, script)}
	if len(s.Hosts) > 0 {
		boothook := fmt.Sprintf(hostsBoothook, fileSetFunctions, s.buildHostsCall(nodeName))
		parts = append(parts, newBootPart(typeBoothook, hostsFilename, boothook))
	}
	return parts
}
