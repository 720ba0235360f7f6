package cloudinit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/internal/sanitize"
)

// sensitiveHeader is a MIME header that records which bytes of a part are secret, so that a later diff can redact a
// secret that the inputs no longer have. Its value is [noSensitiveRanges], or a FIRST-END for each range. Both
// offsets count back from the end of the part, since compression may prepend a line.
const (
	sensitiveHeader   = "X-Flotilla-Sensitive"
	noSensitiveRanges = "none"
)

// recordSensitiveRanges sets the sensitiveRanges of parts, which are decoded from u.
func (u UserData) recordSensitiveRanges(parts []decodedPart) {
	redactedParts := parts
	if slices.ContainsFunc(u, func(part Part) bool { return part.Redacted != "" }) {
		hidden := slices.Clone(u)
		for i := range hidden {
			hidden[i].Shown = false
		}
		redactedParts, _ = hidden.Redact().decodeParts() // a part that is lost makes every part secret
	}
	for i, part := range parts {
		redacted := sanitize.Redacted
		if len(redactedParts) == len(parts) {
			redacted = redactedParts[i].Content
		}
		parts[i].sensitiveRanges = formatSensitiveRanges(part.Content, redacted)
	}
}

// formatSensitiveRanges returns the ranges of content that redacted lacks, or all of it if the two do not align.
func formatSensitiveRanges(content, redacted string) string {
	if content == redacted {
		return noSensitiveRanges
	}
	wholeRange := fmt.Sprintf("%d-0", len(content))
	publicSegments := strings.Split(redacted, sanitize.Redacted)
	remainder, hasPrefix := strings.CutPrefix(content, publicSegments[0])
	suffix := publicSegments[len(publicSegments)-1]
	if len(publicSegments) == 1 || !hasPrefix || !strings.HasSuffix(remainder, suffix) {
		return wholeRange
	}
	var ranges []string
	for _, separator := range publicSegments[1 : len(publicSegments)-1] {
		index := strings.Index(remainder[:len(remainder)-len(suffix)], separator)
		if index < 0 {
			return wholeRange
		}
		ranges = append(ranges, fmt.Sprintf("%d-%d", len(remainder), len(remainder)-index))
		remainder = remainder[index+len(separator):]
	}
	ranges = append(ranges, fmt.Sprintf("%d-%d", len(remainder), len(suffix)))
	return strings.Join(ranges, "\n ") // a folded header has no limit on its length
}

// findSensitiveBytes returns whether each byte of content is in ranges. ok is false if ranges is absent or invalid.
func findSensitiveBytes(content, ranges string) (isSensitive []bool, ok bool) {
	isSensitive = make([]bool, len(content))
	if ranges == noSensitiveRanges {
		return isSensitive, true
	}
	for field := range strings.FieldsSeq(ranges) {
		var first, end int
		if _, err := fmt.Sscanf(field, "%d-%d", &first, &end); err != nil || end < 0 || first > len(content) {
			return isSensitive, false
		}
		for offset := first; offset > end; offset-- {
			isSensitive[len(content)-offset] = true
		}
	}
	return isSensitive, ranges != ""
}

// redactLine replaces each run of bytes of line for which isSensitive is true.
func redactLine(line string, isSensitive []bool) string {
	var redacted strings.Builder
	for i := range len(line) {
		if !isSensitive[i] {
			redacted.WriteByte(line[i])
		} else if i == 0 || !isSensitive[i-1] {
			redacted.WriteString(sanitize.Redacted)
		}
	}
	return redacted.String()
}
