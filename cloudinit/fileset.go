package cloudinit

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
)

// A FileSet has the managed files of one node: its first boot writes them, and updates keep them current.
type FileSet struct {
	Files []File
	// OnChange is a script that runs as root after files have changed, with one path on each line of
	// $FLOTILLA_CHANGED. Unless it starts with "#!", it runs in sh -e.
	OnChange Script
	// Hosts are entries for /etc/hosts.
	Hosts []HostsEntry
}

// A File is a managed text file.
type File struct {
	// Path is absolute.
	Path    string
	Content string
	// Redacted is Content with its secrets redacted, or empty if Content has no secrets.
	Redacted string
	// Mode is in octal. The default is "0644", or "0600" if Content has a secret.
	Mode string
	// Owner is USER or USER:GROUP. The default is root.
	Owner string
}

// A Script is the text of a command. Redacted is as in [File].
type Script struct{ Content, Redacted string }

// A HostsEntry is a line of /etc/hosts.
type HostsEntry struct {
	IP   netip.Addr
	Name string
}

const (
	hostsPath = "/etc/hosts"
	// stateDirectory has the state of fileset.sh, which stores OnChange under the name hookPath.
	stateDirectory = "/var/lib/flotilla"
	hookPath       = stateDirectory + "/on_change"
)

var (
	modePattern  = regexp.MustCompile(`^[0-7]{3,4}$`)
	ownerPattern = regexp.MustCompile(`^\w[\w.-]{0,31}(:\w[\w.-]{0,31})?$`)
)

// EffectiveMode returns the four digits of f.Mode, or of its default.
func (f File) EffectiveMode() string {
	switch {
	case f.Mode != "":
		return fmt.Sprintf("%04s", f.Mode)
	case f.Redacted != "":
		return "0600"
	}
	return "0644"
}

// Validate returns an error if the path, the mode or the owner of f is not valid.
func (f File) Validate() error {
	newError := func(format string, args ...any) *diag.Error {
		return diag.Errorf(diag.InvalidFile, "file %q: %s", f.Path, fmt.Sprintf(format, args...))
	}
	switch {
	case !path.IsAbs(f.Path):
		return newError("the path is relative").WithHint("start it with /")
	case strings.HasSuffix(f.Path, "/"):
		return newError("the path is a directory").WithHint("end it with the name of the file")
	case path.Clean(f.Path) != f.Path:
		return newError("the path is not in its shortest form").WithHint("write %q", path.Clean(f.Path))
	case strings.ContainsFunc(f.Path, unicode.IsControl):
		return newError("the path has a control character").WithHint("remove it")
	case strings.HasPrefix(f.Path+"/", stateDirectory+"/"):
		return newError("flotilla keeps its own state in %s", stateDirectory).WithHint("use another directory")
	case f.Mode != "" && !modePattern.MatchString(f.Mode):
		return newError("mode %q is not valid", f.Mode).WithHint(`use three or four octal digits, such as "0640"`)
	case f.Owner != "" && !ownerPattern.MatchString(f.Owner):
		return newError("owner %q is not valid", f.Owner).WithHint(`use USER or USER:GROUP, such as "root:haproxy"`)
	}
	return nil
}

// Validate returns an error for each file that is not valid, or whose path conflicts with another.
func (s FileSet) Validate() error {
	var errs []error
	isListed := map[string]bool{}
	for _, file := range s.Files {
		errs = append(errs, file.Validate())
		if isListed[file.Path] {
			errs = append(errs, diag.Errorf(diag.InvalidFile, "file %q is given twice", file.Path).
				WithHint("remove one"))
		}
		isListed[file.Path] = true
	}
	for _, file := range s.Files {
		for parent := path.Dir(file.Path); len(parent) > 1; parent = path.Dir(parent) {
			if isListed[parent] {
				errs = append(errs, diag.Errorf(diag.InvalidFile, "file %q is also the directory of file %q",
					parent, file.Path).WithHint("remove one"))
			}
		}
	}
	if isListed[hostsPath] && len(s.Hosts) > 0 {
		errs = append(errs, diag.Errorf(diag.InvalidFile, "file %q would overwrite the entries of hosts", hostsPath).
			WithHint("remove one"))
	}
	return errors.Join(errs...)
}

// IsEmpty reports whether s manages nothing.
func (s FileSet) IsEmpty() bool { return len(s.Files)+len(s.Hosts)+len(s.OnChange.Content) == 0 }

// Texts returns the content of each file and of OnChange, with its redaction.
func (s FileSet) Texts() UserData {
	return lists.Map(append(slices.Clone(s.Files), s.getHookFile()), func(file File) Part {
		return Part{Content: file.Content, Redacted: file.Redacted}
	})
}

// Redact returns s with its secrets redacted.
func (s FileSet) Redact() FileSet {
	s.Files = slices.Clone(s.Files)
	for i, file := range s.Files {
		s.Files[i].Content = cmp.Or(file.Redacted, file.Content)
	}
	s.OnChange.Content = cmp.Or(s.OnChange.Redacted, s.OnChange.Content)
	return s
}

// Sum returns a digest that is independent of the order of the files, and of line endings.
// Digests are stored in accounts, so a change to the result would update every node.
func (s FileSet) Sum() [sha256.Size]byte {
	files := append(slices.Clone(s.Files), s.getHookFile())
	slices.SortFunc(files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	hash := sha256.New()
	for _, file := range files {
		content, ranges := file.normalizeContent()
		fmt.Fprintf(hash, "%q %s %q %q %d %s",
			file.Path, file.EffectiveMode(), file.Owner, ranges, len(content), content)
	}
	fmt.Fprint(hash, s.FormatHosts())
	return [sha256.Size]byte(hash.Sum(nil))
}

// FormatHosts returns a line for each of s.Hosts.
func (s FileSet) FormatHosts() string {
	var text []byte
	for _, entry := range s.Hosts {
		text = append(entry.IP.AppendTo(text), ' ')
		text = append(append(text, entry.Name...), '\n')
	}
	return string(text)
}

func (s FileSet) getHookFile() File {
	return File{Path: hookPath, Content: s.OnChange.Content, Redacted: s.OnChange.Redacted}
}

// normalizeContent returns the content with LF line endings and no byte order mark, and its [sensitiveHeader] ranges.
func (f File) normalizeContent() (content, sensitiveRanges string) {
	convertText := func(text string) string { return strings.TrimPrefix(normalizeNewlines(text), "\ufeff") }
	content = convertText(f.Content)
	return content, formatSensitiveRanges(content, cmp.Or(convertText(f.Redacted), content))
}
