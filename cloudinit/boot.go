package cloudinit

import (
	"cmp"
	_ "embed"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/flotilla/flotilla/internal/lists"
)

// Boot configures the boot step, which writes /etc/flotilla/env, delays the user's scripts until the
// reserved IP is assigned, lets programs bind that IP, routes outbound connections through it, and
// restricts user_data that contains secrets to root. The zero value enables every feature.
type Boot struct {
	Disabled                    bool
	Wait                        time.Duration // the timeout for the IP assignment; default 10 minutes
	NoOutbound, NoBind, NoGuard bool
}

// A Host is the node that the boot step runs on.
type Host struct {
	Name   string
	IP     netip.Addr // the reserved IP, or the zero value
	Shared bool       // IP is shared by the group, so the node neither waits for it nor routes through it
	// Successor is true for a replacement droplet whose old droplet still exists. Unless IP is unset or shared,
	// the boot step then blocks all of the user's parts until IP is assigned, with no timeout.
	Successor bool
	Mounts    []Mount
	Image     string // the image slug, from which the checks infer /bin/sh and the existing users

	Files   FileSet
	TLS     struct{ CA, Certificate, Key string } // optional, in PEM format
	HostKey struct{ Private, Public string }      // an optional Ed25519 key for sshd
}

// A Mount is a volume's name at DigitalOcean and its mount path. Neither contains a space or a colon.
type Mount struct{ Volume, Folder string }

var (
	//go:embed boot.sh
	bootSource string
	//go:embed guard.sh
	guardSource string
	//go:embed volumes.sh
	volumesSource string

	commentOrIndentPattern = regexp.MustCompile(`(?m)^\t*(#.*\n|\n)?`)

	bootFunctions, bootSubcommands, _ = strings.Cut(minifyScript(bootSource), "\ncase $1 in\n")
	guardFunctions                    = minifyScript(guardSource)
	volumesFunctions                  = minifyScript(volumesSource)
)

const bootScriptPath = "/etc/flotilla/boot"

// The filenames of the boot step's parts. Scripts, including runcmd, run in filename order.
const (
	boothookFilename = "flotilla-boot"
	hostKeyFilename  = "flotilla-host-key"
	waitFilename     = "0-0-flotilla-wait"
)

func isBootPart(part decodedPart) bool {
	filenames := []string{boothookFilename, hostKeyFilename, waitFilename, hostsFilename, filesFilename}
	return slices.Contains(filenames, part.Filename)
}

// minifyScript removes comment lines, blank lines and indentation from source, because they count toward [MaxSize].
func minifyScript(source string) string { return commentOrIndentPattern.ReplaceAllString(source, "") }

// WaitLimit returns b.Wait, or its default.
func (b Boot) WaitLimit() time.Duration { return cmp.Or(b.Wait, 10*time.Minute) }

func (h Host) hasDedicatedIP() bool { return h.IP.IsValid() && !h.Shared }

// renderScript returns the script to install at bootScriptPath. The file is world-readable, so it contains no secret.
func (b Boot) renderScript(host Host, isGuarded bool) string {
	ip := ""
	if host.IP.IsValid() {
		ip = host.IP.String()
	}
	isOutboundEnabled := host.hasDedicatedIP() && !b.NoOutbound
	isBindEnabled := host.hasDedicatedIP() && !b.NoBind
	isWatchEnabled := isOutboundEnabled || isBindEnabled || isGuarded || len(host.Mounts) > 0
	isGatedOnIP := host.Successor && host.hasDedicatedIP()
	timeoutSeconds := max(int64(b.WaitLimit()/time.Second), 1)
	settings := fmt.Sprintf("name=%s ip=%s outbound=%t bind=%t wait=%d\nwatch=%t gated=%t\n",
		quoteShellWord(host.Name), quoteShellWord(ip), isOutboundEnabled, isBindEnabled, timeoutSeconds,
		isWatchEnabled, isGatedOnIP)

	functions := bootFunctions + "\n"
	if isGuarded {
		functions += guardFunctions
	}
	if len(host.Mounts) > 0 {
		entries := lists.Map(host.Mounts, func(mount Mount) string { return mount.Volume + ":" + mount.Folder })
		functions += "volumes=" + quoteShellWord(strings.Join(entries, " ")) + "\n" + volumesFunctions
	}
	return "#!/bin/sh\n" + settings + functions + "case $1 in\n" + bootSubcommands
}

// buildParts returns the parts of the boot step. They set no cloud-config key that userParts may also set,
// because one value would replace the other.
func (b Boot) buildParts(host Host, userParts []decodedPart, hasSecrets bool) []decodedPart {
	hasAnySecret := hasSecrets || host.TLS.Key != "" || host.HostKey.Private != ""
	isGuarded := !b.NoGuard && hasAnySecret
	// A boothook runs before sshd at every boot, so it waits for the IP only at a replacement droplet's first boot.
	boothook := "#cloud-boothook\n#!/bin/sh\numask 022\nmkdir -p /etc/flotilla\n"
	if host.TLS.Key != "" {
		boothook += fmt.Sprintf(`mkdir /etc/flotilla/tls 2>/dev/null && cd /etc/flotilla/tls && {
cat >ca.pem <<'END'
%sEND
cat >cert.pem <<'END'
%sEND
(umask 077; cat >key.pem) <<'END'
%sEND
}
`, host.TLS.CA, host.TLS.Certificate, host.TLS.Key)
	}
	boothook += fmt.Sprintf("cat >%[1]s <<'END'\n%[2]sEND\nchmod 755 %[1]s\nexec %[1]s start\n",
		bootScriptPath, b.renderScript(host, isGuarded))
	parts := []decodedPart{newBootPart(typeBoothook, boothookFilename, boothook)}
	if host.HostKey.Private != "" {
		config := fmt.Sprintf("#cloud-config\nssh_keys:\n  ed25519_private: %q\n  ed25519_public: %q\n",
			host.HostKey.Private, host.HostKey.Public+"\n")
		parts = append(parts, newBootPart(typeCloudConfig, hostKeyFilename, config))
	}
	parts = append(parts, host.Files.buildParts(host.Name)...)
	if !host.hasDedicatedIP() {
		return parts
	}

	const waitScript = "#!/bin/sh\nexec " + bootScriptPath + " wait\n"
	parts = append(parts, newBootPart(typeShellScript, waitFilename, waitScript))
	// The per-once, per-boot and per-instance scripts run earlier, starting with per-once.
	isEarlyScript := func(part decodedPart) bool {
		return strings.HasPrefix(part.effectiveType, typeShellScript+"-per-")
	}
	if slices.ContainsFunc(userParts, isEarlyScript) {
		parts = append(parts, newBootPart(typeShellScript+"-per-once", waitFilename, waitScript))
	}
	return parts
}

func newBootPart(contentType, filename, content string) decodedPart {
	return decodedPart{
		Part:          Part{Content: content, ContentType: contentType, Filename: filename},
		effectiveType: contentType,
	}
}

// quoteShellWord single-quotes text. It replaces newlines with spaces, so that text cannot terminate a here-document.
func quoteShellWord(text string) string { return quoteText(strings.ReplaceAll(text, "\n", " ")) }
