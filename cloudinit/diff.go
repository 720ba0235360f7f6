package cloudinit

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/sanitize"
)

// A diffLine is a line of text, without its newline.
type diffLine struct {
	text string
	// redacted is text without its secrets, or only the line's number if it is unknown which text is secret.
	redacted string
}

// Diff returns the hunks of a unified diff from previous, which is a result of [UserData.Encode], to u. It omits the
// boot step, and escapes control characters. If redactSecrets is nil, it shows secrets. Otherwise it redacts
// those of u and those that previous has recorded, and applies redactSecrets to each removed line.
func (u UserData) Diff(previous string, redactSecrets func(string) string) (string, error) {
	oldParts, oldProblems := Text(previous).decodeParts()
	newParts, newProblems := u.decodeParts()
	if len(oldProblems)+len(newProblems) > 0 { // a problem may quote a secret
		return "", errors.New("its MIME message cannot be parsed")
	}
	oldParts = slices.DeleteFunc(oldParts, isBootPart)
	u.recordSensitiveRanges(newParts)
	hasTitles := max(len(oldParts), len(newParts)) > 1 || slices.ContainsFunc(slices.Concat(oldParts, newParts),
		hasHeaders)
	return formatHunks(splitDiffLines(oldParts, hasTitles), splitDiffLines(newParts, hasTitles), redactSecrets)
}

func formatHunks(oldLines, newLines []diffLine, redactSecrets func(string) string) (string, error) {
	oldText := joinDiffLines(oldLines)
	diff, err := udiff.ToUnifiedDiff("", "", oldText, udiff.Lines(oldText, joinDiffLines(newLines)), contextLineCount)
	if err != nil || len(diff.Hunks) == 0 {
		return "", err
	}
	if redactSecrets != nil {
		redactHunks(diff.Hunks, oldLines, newLines, redactSecrets)
	}
	_, hunks, _ := strings.Cut(diff.String(), "+++ \n")
	return sanitize.EscapeControls(hunks), nil
}

const contextLineCount = 3

// hasHeaders reports whether part has a setting that its content does not show.
func hasHeaders(part decodedPart) bool {
	return part.Filename != "" || part.MergeType != "" ||
		part.effectiveType != detectContentType(part.addImpliedHeader())
}

// splitDiffLines returns the lines of parts. With hasTitles, each part starts with a line that has its headers.
func splitDiffLines(parts []decodedPart, hasTitles bool) []diffLine {
	var lines []diffLine
	for _, part := range parts {
		if hasTitles {
			title := fmt.Sprint(lists.Without([]string{"part", part.effectiveType, part.Filename, part.MergeType}, ""))
			lines = append(lines, diffLine{text: title, redacted: title})
		}
		lines = append(lines, splitTextLines(part.addImpliedHeader(), part.sensitiveRanges, len(lines))...)
	}
	return lines
}

// splitTextLines returns the lines of content, which follow precedingCount others. sensitiveRanges may be empty.
func splitTextLines(content, sensitiveRanges string, precedingCount int) []diffLine {
	var lines []diffLine
	isSensitive, isRecorded := findSensitiveBytes(content, sensitiveRanges)
	for line := range strings.Lines(content) {
		text := strings.TrimSuffix(line, "\n")
		redacted := fmt.Sprintf("(line %d)", precedingCount+len(lines)+1)
		if isRecorded {
			redacted = redactLine(text, isSensitive)
		}
		lines = append(lines, diffLine{text: text, redacted: redacted})
		isSensitive = isSensitive[len(line):]
	}
	return lines
}

func joinDiffLines(lines []diffLine) string {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(line.text + "\n")
	}
	return text.String()
}

// redactHunks replaces each line of hunks with its redacted form. An unchanged line is redacted as in newLines.
func redactHunks(hunks []*udiff.Hunk, oldLines, newLines []diffLine, redactSecrets func(string) string) {
	addedLineCount := 0 // less the removed lines, in the earlier hunks
	for _, hunk := range hunks {
		oldIndex := hunk.FromLine - 1
		newIndex := oldIndex + addedLineCount
		for i, line := range hunk.Lines {
			if line.Kind == udiff.Delete {
				hunk.Lines[i].Content = redactSecrets(oldLines[oldIndex].redacted) + "\n"
			} else {
				hunk.Lines[i].Content = newLines[newIndex].redacted + "\n"
				newIndex++
			}
			if line.Kind != udiff.Insert {
				oldIndex++
			}
		}
		addedLineCount = newIndex - oldIndex
	}
}
