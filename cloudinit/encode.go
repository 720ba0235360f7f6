package cloudinit

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// MaxSize is DigitalOcean's size limit for user_data, in bytes.
const MaxSize = 64 << 10

// ErrTooLarge matches the [Problem] for encoded user_data that exceeds [MaxSize].
var ErrTooLarge = errors.New("too large for DigitalOcean's limit of 64 KiB")

// Encode returns the user_data for host's create request. The result is ASCII, includes the boot step,
// and is compressed only if it would otherwise exceed [MaxSize]. Any error is a [Problem].
func (u UserData) Encode(boot Boot, host Host) (string, error) {
	parts, decodeErrors := u.decodeParts()
	if len(decodeErrors) > 0 {
		return "", decodeErrors[0]
	}
	u.recordSensitiveRanges(parts)
	if boot.Disabled {
		if len(parts) == 0 {
			return "", nil
		}
		if text, ok := u.encodeUnwrapped(parts); ok && isPrintableASCII(text) && len(text) <= MaxSize {
			return text, nil
		}
		if isOtherFormat(parts) {
			return encodeOtherFormat(u[0].Content)
		}
	} else {
		hasSecrets := len(u.Secrets())+len(host.Files.Texts().Secrets()) > 0
		parts = append(boot.buildParts(host, parts, hasSecrets), parts...)
	}

	encoded := joinMIME(parts, noCompression)
	if len(encoded) > MaxSize {
		encoded = joinMIME(parts, gzipCompression)
	}
	if len(encoded) > MaxSize { // only a diff needs the ranges
		for i := range parts {
			parts[i].sensitiveRanges = ""
		}
		encoded = joinMIME(parts, gzipCompression)
	}
	if len(encoded) <= MaxSize {
		return encoded, nil
	}
	diagnostic := newTooLargeDiagnostic(len(encoded))
	isIncompressible := func(part decodedPart) bool { return !isPrintableASCII(part.Content) || part.MergeType != "" }
	if slices.ContainsFunc(parts, isIncompressible) {
		diagnostic.Hint += "; a part with non-ASCII text or a merge_type cannot be compressed"
	}
	return "", diagnostic
}

// encodeUnwrapped returns the normalized text of u, and whether cloud-init can process it without a MIME wrapper.
func (u UserData) encodeUnwrapped(parts []decodedPart) (text string, ok bool) {
	normalized := u.Tidy()
	if len(normalized) != 1 {
		return "", false
	}
	source := normalized[0]
	text = source.Content
	isSelfContained := text == parts[0].Content
	if isMIME(text) {
		// cloud-init detects a MIME message by this header.
		isSelfContained = strings.Contains(strings.ToLower(text[:min(len(text), mimeDetectionLength)]), "mime-version:")
	}
	return text, isSelfContained && source.ContentType == "" && source.Filename == "" && source.MergeType == ""
}

// isOtherFormat reports whether parts is a single text for a program other than cloud-init, such as Ignition.
func isOtherFormat(parts []decodedPart) bool {
	return len(parts) == 1 && parts[0].effectiveType == "" && parts[0].label == "" &&
		!misspelledHeaderPattern.MatchString(parts[0].Content)
}

func encodeOtherFormat(text string) (string, error) {
	if len(text) > MaxSize {
		return "", newTooLargeDiagnostic(len(text))
	}
	if offset := strings.IndexFunc(text, func(r rune) bool { return r > unicode.MaxASCII }); offset >= 0 {
		return "", Problem{
			Line:    findLineNumber(text, offset),
			Message: "DigitalOcean corrupts non-ASCII text, and only cloud-init formats can be MIME-encoded",
			Hint:    `use the format's escape sequences, such as \u00e9 in JSON or YAML`,
		}
	}
	return text, nil
}

func newTooLargeDiagnostic(size int) Problem {
	return Problem{
		Message:    ErrTooLarge.Error(),
		Detail:     fmt.Sprintf("%d bytes encoded, %d over the limit", size, size-MaxSize),
		Hint:       "download large files at boot instead of embedding them",
		isTooLarge: true,
	}
}
