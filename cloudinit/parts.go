package cloudinit

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// The content types of parts.
const (
	typeCloudConfig = "text/cloud-config"
	typeShellScript = "text/x-shellscript"
	typeBoothook    = "text/cloud-boothook"
	typeJinja       = "text/jinja2"
	typePartHandler = "text/part-handler" // registers additional content types with cloud-init
	typePlainText   = "text/plain"        // cloud-init detects the type from the header
)

// headers are the prefixes that cloud-init recognizes. Of two overlapping prefixes, the longer is first.
var headers = []struct{ prefix, contentType string }{
	{"#cloud-config-archive", "text/cloud-config-archive"},
	{"#cloud-config-jsonp", "text/cloud-config-jsonp"},
	{"#cloud-config", typeCloudConfig},
	{"#!", typeShellScript},
	{"#cloud-boothook", typeBoothook},
	{"## template: jinja", typeJinja},
	{"#include-once", "text/x-include-once-url"},
	{"#include", "text/x-include-url"},
	{"#part-handler", typePartHandler},
}

var scriptTypes = []string{
	typeShellScript, typeShellScript + "-per-boot", typeShellScript + "-per-instance", typeShellScript + "-per-once",
}

func isExecutableType(contentType string) bool {
	return contentType == typeBoothook || slices.Contains(scriptTypes, contentType)
}

func listKnownTypes() []string {
	knownTypes := slices.Clone(scriptTypes)
	for _, header := range headers {
		knownTypes = append(knownTypes, header.contentType)
	}
	return knownTypes
}

// detectContentType returns the content type of text's header, or "" if text has no known header.
func detectContentType(text string) string {
	for _, header := range headers {
		if len(text) >= len(header.prefix) && strings.EqualFold(text[:len(header.prefix)], header.prefix) {
			return header.contentType
		}
	}
	return ""
}

// A decodedPart is a single MIME part as cloud-init reads it.
type decodedPart struct {
	Part
	label         string // identifies the part in diagnostics; empty if the user_data has a single part
	effectiveType string // the content type that cloud-init uses for the part
	lineOffset    int    // converts a line number of Content to a line number of the user's text
	prefixLength  int    // the number of bytes that flotilla prepended to Content
	launchIndex   string
	// sensitiveRanges is the value of the part's [sensitiveHeader], and is empty if it has none.
	sensitiveRanges string
}

// decodeParts normalizes the parts of u, and replaces each MIME message with its own parts,
// because cloud-init discards a message that is embedded as a single part.
func (u UserData) decodeParts() (parts []decodedPart, diagnostics []Problem) {
	for i, source := range u {
		if source.Shown {
			source.Redacted = ""
		}
		outerPart := decodedPart{Part: source}
		if len(u) > 1 {
			outerPart.label = fmt.Sprintf("part %d", i+1)
		}
		innerParts := []decodedPart{outerPart}
		if text, _ := normalizeText(source.Content); isMIME(text) {
			var err error
			innerParts, err = splitMIME(text, outerPart)
			if err != nil {
				diagnostic := newDiagnostic("", "the MIME message cannot be parsed",
					"check its boundary lines, or use a part block for each MIME part")
				diagnostics = append(diagnostics, diagnostic.withDetail(err.Error()).withLocation(outerPart, 0))
			}
		}
		for _, part := range innerParts {
			part.Content, part.lineOffset = normalizeText(part.Content)
			if strings.TrimSpace(part.Content) != "" {
				part.resolveType()
				parts = append(parts, part)
			}
		}
	}
	return parts, diagnostics
}

var jinjaHeaderPattern = regexp.MustCompile(`(?i)\A##\s*template:`)

// resolveType sets p.effectiveType, and prepends the header or shebang that the type requires if it is missing.
func (p *decodedPart) resolveType() {
	mediaType, _, _ := strings.Cut(p.ContentType, ";")
	p.ContentType = strings.ToLower(strings.TrimSpace(mediaType))
	headerType := detectContentType(p.Content)
	switch {
	case p.ContentType == "", p.ContentType == typePlainText, p.ContentType == "text/x-not-multipart",
		headerType != "" && p.ContentType == typeShellScript,
		headerType == typeJinja: // with any other content type, the template would run unrendered
		p.effectiveType = headerType
		p.ContentType = typePlainText
	default:
		p.effectiveType = p.ContentType
	}

	if p.effectiveType == typeJinja && !jinjaHeaderPattern.MatchString(p.Content) {
		p.prependLine("## template: jinja\n")
	}
	scriptText := p.Content
	if p.effectiveType == typeBoothook && headerType == typeBoothook {
		scriptText = strings.TrimSpace(scriptText[len("#cloud-boothook"):])
	}
	if isExecutableType(p.effectiveType) && !strings.HasPrefix(scriptText, "#!") {
		p.ContentType = p.effectiveType
		p.prependLine("#!/bin/sh\n")
	}
}

func (p *decodedPart) prependLine(line string) {
	p.Content = line + p.Content
	p.prefixLength = len(line)
	p.lineOffset--
}
