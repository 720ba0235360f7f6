package cloudinit

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"mime/quotedprintable"
	"net/mail"
	"net/textproto"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxDecompressedSize prevents a small gzip part from exhausting memory.
	maxDecompressedSize = 16 << 20
	// mimeDetectionLength is the number of leading bytes that are searched for MIME headers.
	mimeDetectionLength = 4096
)

var (
	mimeHeaderPattern = regexp.MustCompile(`(?i)\A(?:from .*\n)?(?:[a-z-]+:.*\n(?:[ \t].*\n)*)*?` +
		`(?:content-type:\s*multipart/|mime-version:)`)
	gzipTypes = []string{
		"application/gzip", "application/gzip-compressed", "application/gzipped", "application/x-compress",
		"application/x-compressed", "application/x-gunzip", "application/x-gzip", "application/x-gzip-compressed",
	}
)

func isMIME(text string) bool {
	return mimeHeaderPattern.MatchString(text[:min(len(text), mimeDetectionLength)])
}

// splitMIME returns the decoded parts of the message text. They inherit the label, redaction and values of outerPart.
func splitMIME(text string, outerPart decodedPart) ([]decodedPart, error) {
	if strings.HasPrefix(text, "From ") { // the mbox envelope line, which Python's email package may add
		_, text, _ = strings.Cut(text, "\n")
	}
	message, err := mail.ReadMessage(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	parts, err := readEntity(textproto.MIMEHeader(message.Header), message.Body)
	if err != nil {
		return nil, err
	}
	for i := range parts {
		parts[i].label = strings.TrimSpace(fmt.Sprintf("%s MIME part %d", outerPart.label, i+1))
		parts[i].Redacted = outerPart.Redacted
		parts[i].Values = outerPart.Values
	}
	return parts, nil
}

func readEntity(header textproto.MIMEHeader, body io.Reader) ([]decodedPart, error) {
	contentType, params, _ := mime.ParseMediaType(header.Get("Content-Type")) // the default is text/plain
	if strings.HasPrefix(contentType, "multipart/") {
		return readMultipart(body, params["boundary"])
	}
	switch strings.ToLower(header.Get("Content-Transfer-Encoding")) {
	case "base64":
		body = base64.NewDecoder(base64.StdEncoding, body)
	case "quoted-printable":
		body = quotedprintable.NewReader(body)
	}
	if slices.Contains(gzipTypes, contentType) {
		var err error
		body, err = gzip.NewReader(body)
		if err != nil {
			return nil, err
		}
		contentType = ""
	}
	content, err := io.ReadAll(io.LimitReader(body, maxDecompressedSize+1))
	if len(content) > maxDecompressedSize {
		return nil, errors.New("the decoded size of a part exceeds 16 MiB")
	}
	_, disposition, _ := mime.ParseMediaType(header.Get("Content-Disposition"))
	return []decodedPart{{
		Part: Part{
			Content: string(content), ContentType: contentType, Filename: disposition["filename"],
			MergeType: cmp.Or(header.Get("Merge-Type"), header.Get("X-Merge-Type")),
		},
		launchIndex: header.Get("Launch-Index"), sensitiveRanges: header.Get(sensitiveHeader),
	}}, err
}

func readMultipart(body io.Reader, boundary string) (parts []decodedPart, err error) {
	// Python accepts a message with no closing boundary, and such messages are common.
	closingBoundary := strings.NewReader("\n--" + boundary + "--\n")
	reader := multipart.NewReader(io.MultiReader(body, closingBoundary), boundary)
	for {
		part, err := reader.NextRawPart()
		if errors.Is(err, io.EOF) {
			if len(parts) == 0 {
				return nil, errors.New("no line matches the boundary parameter")
			}
			return parts, nil
		}
		if err != nil {
			return nil, err
		}
		innerParts, err := readEntity(part.Header, part)
		if err != nil {
			return nil, err
		}
		parts = append(parts, innerParts...)
	}
}

// isPrintableASCII reports whether text needs no transfer encoding. Newlines and tabs are allowed.
func isPrintableASCII(text string) bool {
	for i := range len(text) {
		b := text[i]
		isControl := b < ' ' && b != '\n' && b != '\t'
		if b > '~' || isControl {
			return false
		}
	}
	return true
}

type compressionMode int

const (
	noCompression compressionMode = iota
	gzipCompression
)

// joinMIME returns an ASCII multipart message that contains parts. The result is deterministic.
func joinMIME(parts []decodedPart, compression compressionMode) string {
	const estimatedHeaderSize = 256
	hash := sha256.New()
	size := 0
	for _, part := range parts {
		hash.Write([]byte(part.Content))
		size += len(part.Content) + estimatedHeaderSize
	}
	boundary := fmt.Sprintf("flotilla-%.8x", hash.Sum(nil)) // content cannot contain its own hash

	var message strings.Builder
	message.Grow(size)
	fmt.Fprintf(&message, "Content-Type: multipart/mixed; boundary=%q\nMIME-Version: 1.0\n", boundary)
	for _, part := range parts {
		contentType := part.ContentType + `; charset="utf-8"`
		encoding := "7bit"
		body := part.Content
		if !isPrintableASCII(body) {
			// cloud-init corrupts non-ASCII text in a gzip part, and discards it in an 8bit part.
			encoding = "base64"
			body = encodeBase64Lines([]byte(body))
		} else if compression == gzipCompression {
			if compressed, ok := compressPart(part); ok {
				contentType = "application/x-gzip"
				encoding = "base64"
				body = compressed
			}
		}
		fmt.Fprintf(&message, "\n--%s\nContent-Type: %s\nContent-Transfer-Encoding: %s\n",
			boundary, contentType, encoding)
		if part.Filename != "" {
			fmt.Fprintf(&message, "Content-Disposition: %s\n",
				mime.FormatMediaType("attachment", map[string]string{"filename": part.Filename}))
		}
		if part.MergeType != "" {
			// Q-encoding leaves a valid merge type unchanged.
			fmt.Fprintf(&message, "X-Merge-Type: %s\n", mime.QEncoding.Encode("utf-8", part.MergeType))
		}
		if index, err := strconv.Atoi(part.launchIndex); err == nil {
			fmt.Fprintf(&message, "Launch-Index: %d\n", index)
		}
		if part.sensitiveRanges != "" {
			fmt.Fprintf(&message, "%s: %s\n", sensitiveHeader, part.sensitiveRanges)
		}
		message.WriteByte('\n')
		message.WriteString(body)
	}
	fmt.Fprintf(&message, "\n--%s--\n", boundary)
	return message.String()
}

// compressPart returns part.Content as base64-encoded gzip, and whether that is shorter and equivalent.
// cloud-init ignores the type and merge headers of a gzip part, so the content must declare its own type,
// and a part with a merge type is not compressed.
func compressPart(part decodedPart) (string, bool) {
	text := part.addImpliedHeader()
	if detectContentType(text) != part.effectiveType || part.MergeType != "" {
		return "", false
	}
	var buffer bytes.Buffer
	writer := gzip.NewWriter(&buffer)
	_, _ = writer.Write([]byte(text)) // writes to a bytes.Buffer cannot fail
	_ = writer.Close()
	compressed := encodeBase64Lines(buffer.Bytes())
	return compressed, len(compressed) < len(part.Content)
}

// addImpliedHeader returns p.Content, with the header of a cloud-config if only its content type declares that.
func (p *decodedPart) addImpliedHeader() string {
	if p.effectiveType == typeCloudConfig && detectContentType(p.Content) == "" {
		return "#cloud-config\n" + p.Content
	}
	return p.Content
}

func encodeBase64Lines(data []byte) string {
	const bytesPerLine = 57 // 76 base64 characters
	var lines []byte
	for chunk := range slices.Chunk(data, bytesPerLine) {
		lines = append(base64.StdEncoding.AppendEncode(lines, chunk), '\n')
	}
	return string(lines)
}
