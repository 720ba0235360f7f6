// Package cloudinit validates user_data as cloud-init parses it, adds flotilla's boot step,
// and encodes the result as ASCII, which DigitalOcean delivers unchanged.
package cloudinit

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/flotilla/flotilla/internal/sanitize"
)

// UserData is the user's part of a node's user_data. It may be empty.
type UserData []Part

// A Part is a cloud-config, a script, or a complete MIME message.
type Part struct {
	Content string
	// ContentType is optional if Content starts with a header such as "#cloud-config" or "#!".
	ContentType string
	Filename    string
	MergeType   string
	// Redacted is Content with its secrets redacted, or empty if Content has no secrets.
	// A [Problem] quotes only lines that Redacted contains.
	Redacted string
	// Shown disables redaction in output. The boot step still restricts the user_data to root.
	Shown bool
	// Values are the values that a template interpolated into Content. Each must be parsed unchanged.
	Values []Value
}

// Text returns user_data with a single part.
func Text(content string) UserData { return UserData{{Content: content}} }

// Redact returns u with its secrets redacted.
func (u UserData) Redact() UserData {
	redacted := slices.Clone(u)
	for i, part := range redacted {
		if !part.Shown {
			redacted[i].Content = cmp.Or(part.Redacted, part.Content)
		}
	}
	return redacted
}

// Secrets returns the substrings of each part's Content that are redacted in its Redacted.
// Digests stored in accounts depend on the result, so it must never change.
func (u UserData) Secrets() (secrets []string) {
	for _, part := range u {
		publicSegments := strings.Split(normalizeNewlines(part.Redacted), sanitize.Redacted)
		lastIndex := len(publicSegments) - 1
		if lastIndex == 0 {
			continue
		}
		remainder := strings.TrimPrefix(normalizeNewlines(part.Content), publicSegments[0])
		remainder = strings.TrimSuffix(remainder, publicSegments[lastIndex])
		for _, separator := range publicSegments[1:lastIndex] {
			var secret string
			secret, remainder, _ = strings.Cut(remainder, separator)
			secrets = append(secrets, secret)
		}
		secrets = append(secrets, remainder)
	}
	return secrets
}

// Tidy returns u normalized: with LF line endings, no whitespace before a header, and no blank parts.
func (u UserData) Tidy() UserData {
	var normalized UserData
	for _, part := range u {
		part.Content, _ = normalizeText(part.Content)
		if strings.TrimSpace(part.Content) != "" {
			normalized = append(normalized, part)
		}
	}
	return normalized
}

// Sum returns the digest of the normalized parts. It is independent of the boot step and the encoding.
// Digests are stored in accounts, so the result must never change.
func (u UserData) Sum() [sha256.Size]byte {
	hash := sha256.New()
	for _, part := range u.Tidy() {
		fmt.Fprintf(hash, "%q %q %q %d %s",
			part.ContentType, part.Filename, part.MergeType, len(part.Content), part.Content)
	}
	return [sha256.Size]byte(hash.Sum(nil))
}

func normalizeNewlines(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

// normalizeText converts CRLF to LF, and removes a byte order mark and any whitespace before a header.
func normalizeText(text string) (normalized string, removedLineCount int) {
	text = strings.TrimPrefix(normalizeNewlines(text), "\ufeff")
	trimmed := strings.TrimLeftFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
	if detectContentType(trimmed) == "" && !isMIME(trimmed) {
		return text, 0 // the first line's indentation may be significant
	}
	return trimmed, strings.Count(text[:len(text)-len(trimmed)], "\n")
}
