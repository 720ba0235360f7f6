package cloudinit

import (
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/flotilla/flotilla/diag"
)

// A testNode runs the scripts of a file set in a temporary root directory.
type testNode struct {
	t    *testing.T
	root string
}

const (
	testNodeName = "shop-web-0"
	// logChanges appends the changed paths to /changes, as one line.
	logChanges = `echo "[" $FLOTILLA_CHANGED "]" >>"$FLOTILLA_ROOT/changes"`
)

func newTestNode(t *testing.T) testNode {
	if runtime.GOOS != "linux" {
		t.Skip("the scripts need the stat of Linux")
	}
	return testNode{t, t.TempDir()}
}

func (n testNode) runScript(script string) (string, error) {
	command := exec.CommandContext(n.t.Context(), "sh", "-c", `eval "$(cat)" </dev/null`)
	command.Stdin = strings.NewReader(script)
	command.Env = append(os.Environ(), "FLOTILLA_ROOT="+n.root)
	output, err := command.CombinedOutput()
	return string(output), err
}

func (n testNode) mustRun(set FileSet, operations ...FileOperation) (output string) {
	n.t.Helper()
	for _, operation := range operations {
		var err error
		output, err = n.runScript(set.BuildScript(operation, testNodeName))
		if err != nil {
			n.t.Fatalf("%s: %v\n%s", operation, err, output)
		}
	}
	return output
}

func (n testNode) writeFile(path, content string) {
	n.t.Helper()
	if err := os.MkdirAll(filepath.Dir(n.root+path), 0o755); err != nil {
		n.t.Fatal(err)
	}
	if err := os.WriteFile(n.root+path, []byte(content), 0o644); err != nil {
		n.t.Fatal(err)
	}
}

func (n testNode) assertContent(path, expected string) {
	n.t.Helper()
	if content, err := os.ReadFile(n.root + path); string(content) != expected {
		n.t.Errorf("%s has %q (%v), expected %q", path, content, err, expected)
	}
}

// assertFiles compares every file under /etc with expected, whose entries are "PATH MODE CONTENT".
func (n testNode) assertFiles(expected ...string) {
	n.t.Helper()
	var files []string
	_ = filepath.Walk(n.root+"/etc", func(path string, info fs.FileInfo, err error) error { // /etc may not exist
		if err == nil && !info.IsDir() {
			content, _ := os.ReadFile(path)
			path = strings.TrimPrefix(path, n.root)
			files = append(files, fmt.Sprintf("%s %o %s", path, info.Mode().Perm(), content))
		}
		return nil
	})
	if !slices.Equal(files, expected) {
		n.t.Errorf("the files are %q, expected %q", files, expected)
	}
}

func newFileSet(pathsAndContents ...string) FileSet {
	set := FileSet{OnChange: Script{Content: logChanges}}
	for pair := range slices.Chunk(pathsAndContents, 2) {
		set.Files = append(set.Files, File{Path: pair[0], Content: pair[1]})
	}
	return set
}

func TestUpdateWritesOnlyChangedFilesAndRemovesUnlisted(t *testing.T) {
	node := newTestNode(t)
	node.mustRun(newFileSet("/etc/a", "1", "/etc/d/b", "1", "/etc/c", "1"), FilesApply, FilesCommit)
	set := newFileSet("/etc/a", "2", "/etc/c", "1", "/etc/secret", "hunter2")
	set.Files[2].Redacted = "(sensitive)"
	node.mustRun(set, FilesApply, FilesCommit, FilesApply, FilesCommit)
	node.assertFiles("/etc/a 644 2", "/etc/c 644 1", "/etc/secret 600 hunter2")
	set.Files[1].Mode = "750"
	node.mustRun(set, FilesApply, FilesCommit)
	set.OnChange.Content += " # edited"
	node.mustRun(set, FilesApply, FilesCommit)
	node.assertContent("/changes", "[ /etc/a /etc/d/b /etc/c ]\n[ /etc/a /etc/secret /etc/d/b ]\n[ /etc/c ]\n[ ]\n")
	node.mustRun(FileSet{}, FilesApply, FilesCommit)
	node.assertFiles()
}

func TestContentAndPathStayText(t *testing.T) {
	node := newTestNode(t)
	const path = `/etc/it's a "$(file)" *\n`
	const content = "\n'$(exit 1)' `false` \\n\\c %s naïve\x00\x017\rEND\n\n"
	node.mustRun(newFileSet(path, "\ufeff"+strings.ReplaceAll(content, "\n", "\r\n")), FilesApply, FilesCommit)
	node.assertFiles(path + " 644 " + content)
	node.mustRun(FileSet{}, FilesApply, FilesCommit)
	node.assertFiles()
}

func TestRestoreUndoesFailedUpdate(t *testing.T) {
	node := newTestNode(t)
	node.writeFile("/etc/unmanaged", "0")
	node.mustRun(newFileSet("/etc/a", "1", "/etc/b", "1"), FilesApply, FilesCommit)
	set := newFileSet("/etc/a", "2", "/etc/new", "2", "/etc/unmanaged", "2")
	set.OnChange.Content += "\ngrep 1 \"$FLOTILLA_ROOT/etc/a\"\necho unreachable if grep fails"
	if output, err := node.runScript(set.BuildScript(FilesApply, testNodeName)); err == nil {
		t.Fatalf("apply succeeded although on_change failed: %s", output)
	}
	node.mustRun(set, FilesRestore)
	node.assertFiles("/etc/a 644 1", "/etc/b 644 1", "/etc/unmanaged 644 0")
	node.assertContent("/changes",
		"[ /etc/a /etc/b ]\n"+strings.Repeat("[ /etc/a /etc/new /etc/unmanaged /etc/b ]\n", 2))
}

func TestRestoreRunsCommittedOnChange(t *testing.T) {
	node := newTestNode(t)
	node.mustRun(newFileSet("/etc/a", "1"), FilesApply, FilesCommit)
	set := newFileSet("/etc/a", "1")
	set.OnChange.Content = `ls -A "$FLOTILLA_ROOT/etc"; false`
	output, _ := node.runScript(set.BuildScript(FilesApply, ""))
	if !strings.HasPrefix(output, "a\nflotilla: on_change") {
		t.Errorf("apply printed %q, expected only the managed file and the failure", output)
	}
	node.mustRun(set, FilesRestore)

	// An update is interrupted, and the next fails before it has staged its files.
	node.mustRun(newFileSet("/etc/a", "2"), FilesApply)
	set.Files[0].Owner = "no-such-user"
	_, _ = node.runScript(set.BuildScript(FilesApply, "")) // TestUnknownOwnerChangesNoFile checks the failure
	node.mustRun(set, FilesRestore)
	node.assertFiles("/etc/a 644 1")
	node.assertContent("/changes", "[ /etc/a ]\n[ ]\n[ /etc/a ]\n[ /etc/a ]\n")
}

func TestLatestUpdateSupersedesBlockedAndWaitingUpdates(t *testing.T) {
	node := newTestNode(t)
	blocked := newFileSet("/etc/a", "1")
	blocked.OnChange.Content = "sleep 600"
	results := make(chan error, 2)
	startUpdate := func(prefix string, set FileSet, startedPath string) {
		go func() {
			_, err := node.runScript(prefix + set.BuildScript(FilesApply, ""))
			results <- err
		}()
		for _, err := os.Stat(node.root + startedPath); err != nil; _, err = os.Stat(node.root + startedPath) {
			time.Sleep(10 * time.Millisecond)
		}
	}
	startUpdate("", blocked, "/run/flotilla.lock.hook")
	startUpdate(`sleep() { : >"$FLOTILLA_ROOT/waiting"; command sleep 1; };`, newFileSet("/etc/a", "2"), "/waiting")
	script := "sleep() { command sleep 0.01; };" + newFileSet("/etc/a", "3").BuildScript(FilesApply, "")
	if output, err := node.runScript(script); err != nil {
		t.Fatalf("the latest update failed: %v\n%s", err, output)
	}
	node.mustRun(FileSet{}, FilesCommit)
	if blockedErr, waitingErr := <-results, <-results; blockedErr == nil || waitingErr == nil {
		t.Errorf("the earlier updates returned %v and %v, expected two errors", blockedErr, waitingErr)
	}
	node.assertFiles("/etc/a 644 3")
}

func TestUnknownOwnerChangesNoFile(t *testing.T) {
	node := newTestNode(t)
	set := newFileSet("/etc/a", "1", "/etc/b", "1")
	set.Files[1].Owner = "no-such-user"
	output, err := node.runScript(set.BuildScript(FilesApply, testNodeName))
	if err == nil || !strings.Contains(output, "cannot give /etc/b the owner no-such-user") {
		t.Errorf("apply returned %v, and printed %q", err, output)
	}
	node.mustRun(set, FilesRestore)
	node.assertFiles()
	node.assertContent("/changes", "")
}

// The script kills itself before each command that changes the file system.
func TestUpdateKilledAtAnyCommandIsFinishedOrReverted(t *testing.T) {
	const killer = `count() { n=$((n + 1)); [ $n != %d ] || kill -9 $$; command "$@"; }
mv() { count mv "$@"; }; rm() { count rm "$@"; }; cp() { count cp "$@"; }; tail() { count tail "$@"; }; n=0
`
	previous := newFileSet("/etc/a", "1", "/etc/b", "1")
	updated := newFileSet("/etc/a", "2", "/etc/c", "2")
	for commandNumber, isKilled := 1, true; isKilled; commandNumber++ {
		for _, isReverted := range []bool{false, true} {
			node := newTestNode(t)
			node.mustRun(previous, FilesApply, FilesCommit)
			script := fmt.Sprintf(killer, commandNumber) + updated.BuildScript(FilesApply, "") + "commit_update"
			_, err := node.runScript(script)
			isKilled = err != nil
			if isReverted {
				node.mustRun(previous, FilesApply, FilesCommit)
				node.assertFiles("/etc/a 644 1", "/etc/b 644 1")
				continue
			}
			node.mustRun(updated, FilesApply, FilesCommit)
			node.assertFiles("/etc/a 644 2", "/etc/c 644 2")
			changes, _ := os.ReadFile(node.root + "/changes")
			if !strings.HasSuffix(string(changes), "/a /etc/c /etc/b ]\n") {
				t.Errorf("after a kill at command %d, on_change has logged %q", commandNumber, changes)
			}
		}
	}
}

func TestHostsEntriesReplaceLoopbackNameAndAreRemovable(t *testing.T) {
	const templatePath = "/etc/cloud/templates/hosts.debian.tmpl"
	const hosts = "127.0.1.1 shop-web-0 shop-web-0\n127.0.0.1 localhost\n"
	const template = "## template:jinja\n127.0.1.1 {{fqdn}} {{hostname}}\n"
	node := newTestNode(t)
	node.writeFile("/etc/hosts", strings.TrimSpace(hosts))
	node.writeFile(templatePath, template)
	set := newFileSet()
	for _, address := range []string{"203.0.113.9", "203.0.113.11"} {
		set.Hosts = []HostsEntry{{netip.MustParseAddr(address), testNodeName}}
		node.mustRun(set, FilesApply, FilesCommit, FilesApply, FilesCommit)
	}
	const entry = "203.0.113.11 shop-web-0 #flotilla\n"
	node.assertContent("/etc/hosts", "#flotilla "+hosts+entry)
	node.assertContent(templatePath, "## template:jinja\n#flotilla 127.0.1.1 {{fqdn}} {{hostname}}\n"+entry)
	node.assertContent("/changes", "[ /etc/hosts ]\n[ /etc/hosts ]\n")
	node.mustRun(FileSet{}, FilesApply, FilesCommit)
	node.assertFiles(templatePath+" 644 "+template, "/etc/hosts 644 "+hosts)
}

func TestDiffShowsManualEditsAndNoSecret(t *testing.T) {
	node := newTestNode(t)
	node.writeFile("/etc/unmanaged", "token=hunter1\n")
	previous := newFileSet("/etc/public", "a\n", "/etc/secret", "user=me\npassword=hunter2\n")
	previous.Files[1].Redacted = "user=me\npassword=(sensitive)\n"
	node.mustRun(previous, FilesApply, FilesCommit)
	node.writeFile("/etc/public", "a\nmanual\n")
	node.writeFile("/etc/secret", "user=me\npassword=hunter2\nold_password=hunter3\n")

	set := newFileSet("/etc/public", "a\n", "/etc/unmanaged", "")
	set.Files[0].Mode = "0640"
	for i := range set.Files {
		set.Files[i].Owner = fmt.Sprint(os.Getuid())
	}
	diffs, err := set.Diff(node.mustRun(set, FilesInspect), strings.Clone)
	expected := []FileDiff{
		{"/etc/public", "mode: \"0644\" -> \"0640\"\n@@ -1,2 +1 @@\n a\n-manual\n"},
		{"/etc/secret", "removed\n@@ -1,3 +0,0 @@\n-user=me\n-password=(sensitive)\n-(line 3)\n"},
		{"/etc/unmanaged", "@@ -1 +0,0 @@\n-(line 1)\n"},
	}
	if err != nil || !slices.Equal(diffs, expected) {
		t.Errorf("Diff returned %q and %v, expected %q", diffs, err, expected)
	}
}

func TestValidateRejectsInvalidFiles(t *testing.T) {
	tests := map[string][]File{
		"is relative":         {{Path: "etc/a"}},
		"is a directory":      {{Path: "/etc/"}},
		"shortest form":       {{Path: "/etc//a"}},
		"control character":   {{Path: "/etc/a\nb"}},
		"its own state":       {{Path: "/var/lib/flotilla/a"}},
		`mode "0999"`:         {{Path: "/a", Mode: "0999"}},
		`owner "--reference"`: {{Path: "/a", Owner: "--reference"}},
		"given twice":         {{Path: "/a"}, {Path: "/a"}},
		"also the directory":  {{Path: "/a/b/c"}, {Path: "/a"}},
		"entries of hosts":    {{Path: "/etc/hosts"}},
	}
	for expected, files := range tests {
		err := FileSet{Files: files, Hosts: []HostsEntry{{}}}.Validate()
		if !diag.HasCode(err, diag.InvalidFile) || !strings.Contains(err.Error(), expected) {
			t.Errorf("Validate returned %v for %+v, expected %q", err, files, expected)
		}
	}
}

func TestFileScriptsPassShellcheck(t *testing.T) {
	if _, err := exec.LookPath("shellcheck"); err != nil {
		t.Skip(err)
	}
	set := newFileSet("/etc/a", "1")
	set.Hosts = []HostsEntry{{testHost.IP, testNodeName}}
	scripts := []string{checkScript, set.BuildScript(FilesApply, testNodeName), set.BuildScript(FilesInspect, "")}
	for _, part := range set.buildParts(testNodeName) {
		scripts = append(scripts, strings.TrimPrefix(part.Content, "#cloud-boothook\n"))
	}
	for _, script := range scripts {
		command := exec.CommandContext(t.Context(), "shellcheck", "--shell=sh", "--severity=warning", "-")
		command.Stdin = strings.NewReader(script)
		if output, err := command.CombinedOutput(); err != nil {
			t.Errorf("shellcheck failed: %v\n%s", err, output)
		}
	}
}
