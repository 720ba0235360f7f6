package cloudinit

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/flotilla/flotilla/diag"
)

// mustEncode returns the encoding of input, and the user's parts decoded from that encoding.
func mustEncode(t *testing.T, input UserData, boot Boot) (encoded string, userParts UserData) {
	t.Helper()
	encoded, err := input.Encode(boot, testHost)
	if err != nil || !isPrintableASCII(encoded) || len(encoded) > MaxSize {
		t.Fatalf("Encode = %.200q, %v; expected at most %d bytes of ASCII", encoded, err, MaxSize)
	}
	parts, err := splitMIME(encoded, decodedPart{})
	if err != nil {
		t.Fatal(err)
	}
	for _, part := range parts {
		if !strings.Contains(part.Filename, "flotilla") {
			userParts = append(userParts, part.Part)
		}
	}
	return encoded, userParts
}

func TestEncodeNormalizesParts(t *testing.T) {
	largeBody := strings.Repeat("# a line that repeats\n", 5000)
	largeConfig := newCloudConfig(largeBody)
	tests := map[string]struct{ input, expected UserData }{
		"byte order mark and CRLF": {
			Text("\ufeff\r\n  #!/bin/sh\r\necho né 🚀\r\n"),
			UserData{{Content: "#!/bin/sh\necho né 🚀\n", ContentType: typePlainText}},
		},
		"script without shebang": {
			UserData{{Content: "ls", ContentType: typeShellScript, Filename: "é\n.sh"}},
			UserData{{Content: "#!/bin/sh\nls", ContentType: typeShellScript, Filename: "é\n.sh"}},
		},
		"jinja header overrides content type": {
			UserData{{Content: "## template: jinja\n#cloud-config", ContentType: typeCloudConfig}},
			UserData{{Content: "## template: jinja\n#cloud-config", ContentType: typePlainText}},
		},
		"jinja template without header": {
			UserData{{Content: "#cloud-config", ContentType: typeJinja}},
			UserData{{Content: "## template: jinja\n#cloud-config", ContentType: typeJinja}},
		},
		"compressed":                {largeConfig, largeConfig},
		"compressed without header": {UserData{{Content: largeBody, ContentType: typeCloudConfig}}, largeConfig},
		"MIME message": {Text(mimeMessage), UserData{
			{Content: "runcmd: [ls]", ContentType: typeCloudConfig, MergeType: "list(append)+dict()+str()"},
			{Content: "#!/bin/sh\necho hé\n", ContentType: typePlainText, Filename: "hi.sh"},
		}},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			encoded, actual := mustEncode(t, test.input, Boot{})
			if diff := cmp.Diff(test.expected, actual); diff != "" {
				t.Errorf("parts differ (-expected +actual):\n%s", diff)
			}
			isOversized := len(test.input[0].Content) > MaxSize
			if isCompressed := strings.Contains(encoded, "x-gzip"); isCompressed != isOversized {
				t.Errorf("isCompressed = %t, expected %t", isCompressed, isOversized)
			}
		})
	}
}

func TestEncodeRejectsOversizedUserData(t *testing.T) {
	randomBytes := make([]byte, 60<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(randomBytes)
	tests := map[string]struct{ comment, expectedSubstring string }{
		"random content":    {base64.StdEncoding.EncodeToString(randomBytes), "bytes encoded"},
		"non-ASCII content": {strings.Repeat("é", 30<<10), "cannot be compressed"},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			_, err := Text("#!/bin/sh\n# "+test.comment).Encode(Boot{}, testHost)
			if description := diag.Describe(err); !strings.Contains(description, test.expectedSubstring) {
				t.Errorf("error is %q, expected the substring %q", description, test.expectedSubstring)
			}
			if code := diag.CodeOf(err); code != diag.UserDataTooLarge || !errors.Is(err, ErrTooLarge) {
				t.Errorf("error %v has code %s, expected ErrTooLarge with code %s", err, code, diag.UserDataTooLarge)
			}
		})
	}
}

func TestProblemClassificationIgnoresMessage(t *testing.T) {
	err := Problem{Message: ErrTooLarge.Error()}
	if errors.Is(err, ErrTooLarge) {
		t.Error("a Problem matches ErrTooLarge by its message, expected no match")
	}
	if code := diag.CodeOf(err); code != diag.InvalidUserData {
		t.Errorf("code is %s, expected %s", code, diag.InvalidUserData)
	}
}

var disabledBoot = Boot{Disabled: true}

func TestEncodeWithBootDisabledReturnsInputUnchanged(t *testing.T) {
	tests := map[string]string{
		"empty":        "",
		"script":       "#!/bin/sh\nls\n",
		"Ignition":     `{"ignition": {"version": "3.4.0"}}`,
		"Talos":        "version: v1alpha1\nmachine: {}\n",
		"MIME message": mimeMessage,
	}
	for name, text := range tests {
		t.Run(name, func(t *testing.T) {
			if encoded, err := Text(text).Encode(disabledBoot, testHost); encoded != text || err != nil {
				t.Errorf("Encode = %q, %v; expected %q", encoded, err, text)
			}
			if diagnostics := Text(text).Check(disabledBoot, testHost); text != "" && diagnostics != nil {
				t.Errorf("Check = %v, expected no diagnostics", diagnostics)
			}
		})
	}
}

func TestEncodeWithBootDisabledWrapsNonASCIIScript(t *testing.T) {
	const content = "#!/bin/sh\necho é"
	if _, parts := mustEncode(t, Text(content), disabledBoot); len(parts) != 1 || parts[0].Content != content {
		t.Errorf("parts are %v, expected 1 part with content %q", parts, content)
	}
}

func TestEncodeWithBootDisabledAddsMissingMIMEVersion(t *testing.T) {
	input := Text(strings.Replace(mimeMessage, "MIME-Version: 1.0\n", "", 1))
	if _, parts := mustEncode(t, input, disabledBoot); len(parts) != 2 {
		t.Errorf("parts are %v, expected 2 parts", parts)
	}
}

func TestCheckWithBootDisabledReportsMisspelledHeader(t *testing.T) {
	if Text("# cloud-config").Check(disabledBoot, testHost) == nil {
		t.Error("Check returned no diagnostics, expected a header error")
	}
}

func TestEncodeWithBootDisabledRejectsNonASCIIInOtherFormat(t *testing.T) {
	const expected = "line 2: DigitalOcean corrupts non-ASCII"
	if _, err := Text("{\n\"é\": 1}").Encode(disabledBoot, testHost); !strings.Contains(fmt.Sprint(err), expected) {
		t.Errorf("error is %v, expected the substring %q", err, expected)
	}
}
