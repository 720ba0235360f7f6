package cloudinit

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/internal/lists"
)

// A FileDiff describes how one file on a node differs from its [File].
type FileDiff struct {
	// Path is a file's path, "on_change" or "hosts".
	Path string
	// Text has a line for a differing mode or owner, and then the hunks of a unified diff.
	Text string
}

// An inspectedFile is the output of [FilesInspect] for one path.
type inspectedFile struct {
	// stat has the mode, the user and the group, and then their IDs. It is nil if the file does not exist.
	stat    []string
	content string
	// committed is what flotilla last wrote to the path, if anything. ranges locates its secrets.
	committed, ranges string
}

// hostsName is the path under which [FilesInspect] prints the entries of /etc/hosts.
const hostsName = "hosts"

// Diff returns the differences from a node's files, as [FilesInspect] has printed them, to s. That includes manual
// edits. redactSecrets is as in [UserData.Diff].
func (s FileSet) Diff(inspection string, redactSecrets func(string) string) ([]FileDiff, error) {
	inspected, err := parseInspection(inspection)
	if err != nil {
		return nil, err
	}
	// These two are compared with what was committed, and have no mode.
	inspected[hookPath].content = inspected[hookPath].committed
	inspected[hostsName].content = inspected[hostsName].committed
	inspected[hostsName].ranges = noSensitiveRanges
	desired := map[string]File{hookPath: s.getHookFile(), hostsName: {Content: s.FormatHosts()}}
	for _, file := range s.Files {
		desired[file.Path] = file
	}

	var diffs []FileDiff
	for _, path := range lists.SortedKeys(inspected) {
		file, isDesired := desired[path]
		content, ranges := file.normalizeContent()
		hunks, err := formatHunks(inspected[path].splitLines(), splitTextLines(content, ranges, 0), redactSecrets)
		if err != nil {
			return nil, err
		}
		text := hunks
		switch exists := inspected[path].stat != nil; {
		case exists && isDesired:
			text = describeAttributes(inspected[path].stat, file) + hunks
		case exists:
			text = "removed\n" + hunks
		case isDesired && path != hookPath && path != hostsName:
			text = "created with mode " + file.EffectiveMode() + "\n" + hunks
		}
		if text != "" {
			diffs = append(diffs, FileDiff{Path: strings.TrimPrefix(path, stateDirectory+"/"), Text: text})
		}
	}
	return diffs, nil
}

func parseInspection(output string) (map[string]*inspectedFile, error) {
	const statFieldCount = 5
	files := map[string]*inspectedFile{hookPath: {}, hostsName: {}}
	file := &inspectedFile{}
	for line := range strings.Lines(output) {
		kind, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		encodedFields := map[string]*string{
			"=content": &file.content, "=copy": &file.committed, "=ranges": &file.ranges,
		}
		switch {
		case kind == "=path":
			file = &inspectedFile{}
			files[value] = file
		case kind == "=stat" && len(strings.Fields(value)) == statFieldCount:
			file.stat = strings.Fields(value)
		case encodedFields[kind] != nil:
			decoded, err := base64.StdEncoding.DecodeString(value)
			if err != nil {
				return nil, fmt.Errorf("the node's output is not valid: %w", err)
			}
			*encodedFields[kind] = string(decoded)
		}
	}
	return files, nil
}

// splitLines redacts each line as the committed text has it. Another line is shown only if that text has no secret.
func (f *inspectedFile) splitLines() []diffLine {
	if f.ranges == noSensitiveRanges {
		return splitTextLines(f.content, noSensitiveRanges, 0)
	}
	redactedLines := map[string]string{}
	for _, line := range splitTextLines(f.committed, f.ranges, 0) {
		if _, exists := redactedLines[line.text]; !exists || line.redacted != line.text {
			redactedLines[line.text] = line.redacted
		}
	}
	lines := splitTextLines(f.content, "", 0)
	for i, line := range lines {
		lines[i].redacted = cmp.Or(redactedLines[line.text], line.redacted)
	}
	return lines
}

// describeAttributes returns a line for the mode and for the owner, if stat differs from file in those.
func describeAttributes(stat []string, file File) string {
	var text string
	if mode := fmt.Sprintf("%04s", stat[0]); mode != file.EffectiveMode() {
		text += fmt.Sprintf("mode: %q -> %q\n", mode, file.EffectiveMode())
	}
	owner := cmp.Or(file.Owner, "root")
	user, group, hasGroup := strings.Cut(owner, ":")
	isGroupEqual := !hasGroup || slices.Contains([]string{stat[2], stat[4]}, group)
	if !isGroupEqual || !slices.Contains([]string{stat[1], stat[3]}, user) {
		text += fmt.Sprintf("owner: %q -> %q\n", stat[1]+":"+stat[2], owner)
	}
	return text
}
