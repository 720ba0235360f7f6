package cloudinit

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

// newSecretText returns user_data in which each «secret» of template is sensitive.
func newSecretText(template string) UserData {
	part := Part{Content: strings.NewReplacer("«", "", "»", "").Replace(template)}
	if part.Content != template {
		part.Redacted = regexp.MustCompile(`(?s)«.*?»`).ReplaceAllString(template, "(sensitive)")
	}
	return UserData{part}
}

func keepText(text string) string { return text }

func TestDiffRedactsOldAndNewSecrets(t *testing.T) {
	padding := strings.Repeat("# a line that compresses well\n", 3000)
	mimeMessage := func(script string) string {
		return "Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\n\n--b\n" +
			"Content-Type: text/x-shellscript\nContent-Transfer-Encoding: base64\n\n«" +
			base64.StdEncoding.EncodeToString([]byte(script)) + "»\n--b--\n"
	}
	typed := func(template string) UserData {
		userData := newSecretText(template)
		userData[0].ContentType = "text/cloud-config"
		return userData
	}
	tests := map[string]struct {
		previous, current UserData
		boot              Boot
		expected          string
	}{
		"changed secret": {
			previous: newSecretText("#!/bin/sh\na «old» b «x»\n"), current: newSecretText("#!/bin/sh\na «new» b «x»\n"),
			expected: "@@ -1,2 +1,2 @@\n #!/bin/sh\n-a (sensitive) b (sensitive)\n+a (sensitive) b (sensitive)\n",
		},
		"removed multiline secret, with CRLF and non-ASCII text": {
			previous: newSecretText("\r\n#!/bin/sh\r\né «one\r\ntwo» z\r\n"), current: Text("#!/bin/sh\n"),
			expected: "@@ -1,3 +1 @@\n #!/bin/sh\n-é (sensitive)\n-(sensitive) z\n",
		},
		"compressed part with no header": {
			previous: typed(padding + "a: «old»\n"), current: typed(padding + "a: «new»\n"),
			expected: "@@ -2999,4 +2999,4 @@\n" + strings.Repeat(" # a line that compresses well\n", 3) +
				"-a: (sensitive)\n+a: (sensitive)\n",
		},
		"secret inside an encoded MIME part": {
			previous: newSecretText(mimeMessage("#!/bin/sh\nold\n")), current: Text("#!/bin/sh\n"),
			expected: "@@ -1,2 +1 @@\n #!/bin/sh\n-(sensitive)\n",
		},
		"no MIME message to record secrets in": {
			previous: newSecretText("#!/bin/sh\n«old»\n"), current: Text("#!/bin/sh\n\x1b[2J\n"),
			boot: Boot{Disabled: true}, expected: "@@ -1,2 +1,2 @@\n #!/bin/sh\n-(line 2)\n+\\x1b[2J\n",
		},
		"renamed part": {
			previous: Text("#!/bin/sh\n"), current: UserData{{Content: "#!/bin/sh\n", Filename: "a.sh"}},
			expected: "@@ -1,2 +1,2 @@\n-[part text/x-shellscript]\n+[part text/x-shellscript a.sh]\n #!/bin/sh\n",
		},
		"no previous user_data": {current: Text("#!/bin/sh\n"), expected: "@@ -0,0 +1 @@\n+#!/bin/sh\n"},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			host := Host{Name: "a"}
			host.HostKey.Private = "the host key"
			encoded, err := test.previous.Encode(test.boot, host)
			if err != nil {
				t.Fatal(err)
			}
			actual, err := test.current.Diff(encoded, keepText)
			if diff := cmp.Diff(test.expected, actual); diff != "" || err != nil {
				t.Errorf("error %v, diff (-expected +actual):\n%s", err, diff)
			}
		})
	}
}

func TestRedactedDiffEqualsFullDiffWithoutSecrets(t *testing.T) {
	secretPattern := regexp.MustCompile(`secret\d`)
	drawUserData := func(t *rapid.T) UserData {
		lines := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
			format := rapid.SampledFrom([]string{"a%d", "b «secret%d»", "«secret%d» b «secret0» c"}).Draw(t, "format")
			return fmt.Sprintf(format, rapid.IntRange(0, 2).Draw(t, "number"))
		}), 0, 40).Draw(t, "lines")
		return newSecretText("#!/bin/sh\n" + strings.Join(lines, "\n"))
	}
	rapid.Check(t, func(t *rapid.T) {
		encoded, _ := drawUserData(t).Encode(Boot{}, Host{Name: "a"})
		current := drawUserData(t)
		full, _ := current.Diff(encoded, nil)
		redacted, err := current.Diff(encoded, keepText)
		if diff := cmp.Diff(secretPattern.ReplaceAllString(full, "(sensitive)"), redacted); diff != "" || err != nil {
			t.Fatalf("error %v, diff (-expected +actual):\n%s", err, diff)
		}
	})
}
