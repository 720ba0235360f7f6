package cloudinit

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/internal/suggest"
)

var (
	misspelledHeaderPattern = regexp.MustCompile(`(?i)\A\s*#*!?\s*cloud[-_ ]?(config|init)`)
	pathlessShebangPattern  = regexp.MustCompile(`\A#![ \t]*[^\s/]*(?:\n|\z)`)
	filenamePattern         = regexp.MustCompile(`\A[\w./~-]*[./][\w-]+\s*\z`)
)

// checkContentType validates the header and content type of the current part.
// It returns true if cloud-init would process the part with the intended built-in handler.
func (c *checker) checkContentType() (canCheckContent bool) {
	const missingHeaderMessage = "no header is recognized, so cloud-init would ignore the content"
	rejectPart := func(line int, message, hint string) bool {
		c.addDiagnostic(line, newDiagnostic(checkHeader, message, hint))
		return false
	}
	contentType := c.part.effectiveType
	userText := c.part.Content[c.part.prefixLength:]
	headerType := detectContentType(userText)
	hasPathlessShebang := isExecutableType(contentType) && pathlessShebangPattern.MatchString(userText)
	lacksValidHeader := contentType == "" || hasPathlessShebang
	switch trimmed := strings.TrimSpace(userText); {
	case isEncoded(userText):
		return rejectPart(0, "the entire content is base64 or gzip, which DigitalOcean accepts but cloud-init ignores",
			"pass plain text, without base64encode, base64gzip or filebase64; flotilla compresses it if necessary")
	case strings.Contains(trimmed, "\r") && !strings.Contains(trimmed, "\n"):
		return rejectPart(1, "the line endings are CR only, so the node would read a single line",
			"save the file with LF or CRLF line endings")
	case contentType == "" && filenamePattern.MatchString(userText):
		return rejectPart(0, "the content is a file name, not the contents of the file",
			"read the file with file() or templatefile()")
	case lacksValidHeader && misspelledHeaderPattern.MatchString(userText):
		return rejectPart(1, missingHeaderMessage, "write the first line exactly as #cloud-config")
	case contentType == "" && jinjaHeaderPattern.MatchString(userText):
		return rejectPart(1, missingHeaderMessage, "write the first line exactly as ## template: jinja")
	case contentType == "":
		for i, line := range strings.Split(userText, "\n") {
			if detectContentType(strings.TrimSpace(line)) != "" {
				return rejectPart(i+1, "the header is not on the first line, so cloud-init would ignore the content",
					"move the header to line 1, above any comments")
			}
		}
		return rejectPart(1, missingHeaderMessage, "start with #cloud-config, or with #!/bin/sh for a script; "+
			"for a format such as Ignition, set boot { enabled = false }")
	case hasPathlessShebang:
		return rejectPart(1, "the #! line has no path, so the script would not start",
			"use an absolute interpreter path, such as #!/bin/bash")
	case !slices.Contains(listKnownTypes(), contentType):
		if slices.ContainsFunc(c.parts, func(part decodedPart) bool { return part.effectiveType == typePartHandler }) {
			return false
		}
		hint := "omit content_type, and start the text with a header such as #cloud-config"
		if match, ok := suggest.FindSimilar(contentType, listKnownTypes()); ok {
			hint = fmt.Sprintf("did you mean %q?", match)
		}
		return rejectPart(0, fmt.Sprintf("cloud-init ignores parts of type %q", contentType), hint)
	case !isHeaderCompatible(contentType, headerType, userText):
		return rejectPart(1, fmt.Sprintf("content_type is %s, but the header indicates %s", contentType, headerType),
			"omit content_type")
	}
	return true
}

// isHeaderCompatible reports whether the handler for contentType can process text, whose header indicates headerType.
func isHeaderCompatible(contentType, headerType, text string) bool {
	switch {
	case headerType == "", headerType == contentType, contentType == typeJinja,
		strings.HasPrefix(contentType, typeCloudConfig): // YAML parses any header as a comment
		return true
	case contentType == typePartHandler:
		return headerType == typeShellScript && !shellShebangPattern.MatchString(text)
	case isExecutableType(contentType):
		return headerType == typeShellScript || headerType == typeBoothook
	}
	return strings.HasPrefix(headerType, "text/x-include")
}

var gzipMagic = []byte{0x1f, 0x8b}

// isEncoded reports whether text is gzip, base64-encoded gzip, or base64-encoded cloud-init input.
func isEncoded(text string) bool {
	decoded, err := base64.StdEncoding.DecodeString(strings.TrimSpace(text))
	if err != nil {
		return strings.HasPrefix(text, string(gzipMagic))
	}
	normalized, _ := normalizeText(string(decoded))
	return bytes.HasPrefix(decoded, gzipMagic) || detectContentType(normalized) != "" || isMIME(normalized)
}
