//go:build unix

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/flotilla/flotilla/internal/doctest"
	"github.com/flotilla/flotilla/internal/simulator"
)

var (
	linkPattern        = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	commandNamePattern = regexp.MustCompile(`(?m)^  ([a-z]+)  +([A-Z].*)`)
)

// readPages returns the content of each Markdown page by path.
func readPages(t *testing.T) map[string]string {
	t.Helper()
	rootPaths, _ := filepath.Glob("../../*.md")
	docsPaths, _ := filepath.Glob("../../docs/*.md")
	pages := map[string]string{}
	for _, path := range append(rootPaths, docsPaths...) {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		pages[path] = string(content)
	}
	return pages
}

// TestDocsCommandsMatchOutput runs each page's commands against a new account.
// The tutorial requires nodes that boot, so the integration tests run it.
func TestDocsCommandsMatchOutput(t *testing.T) {
	t.Parallel()
	pages := readPages(t)
	delete(pages, filepath.FromSlash("../../docs/tutorial.md"))
	for path, content := range pages {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			f, err := newFixture(t.TempDir(), simulator.Config{DropletLimit: 10, IPLimit: 10}, t.Cleanup)
			if err != nil {
				t.Fatal(err)
			}
			doctest.RunPage(t, content, f.env)
		})
	}
}

func TestDocsLinksResolve(t *testing.T) {
	pages := readPages(t)
	for path, content := range pages {
		for _, match := range linkPattern.FindAllStringSubmatch(doctest.ExtractProse(content), -1) {
			link, relativePath, fragment := match[0], match[1], match[2]
			targetPath := path
			if relativePath != "" {
				targetPath = filepath.Join(filepath.Dir(path), relativePath)
			}
			heading := "# " + strings.ReplaceAll(fragment, "-", " ") + "\n"
			if _, err := os.Stat(targetPath); err != nil {
				t.Errorf("%s: link %s: %v", path, link, err)
			} else if fragment != "" && !strings.Contains(strings.ToLower(pages[targetPath]), heading) {
				t.Errorf("%s: link %s: %s has no heading %q", path, link, targetPath, heading)
			}
		}
	}
}

func readHelp(t *testing.T, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), "flotilla", append(args, "--help")...).Output()
	if err != nil {
		t.Fatal(err)
	}
	return string(output)
}

func TestHelpPagesStartWithSummaryFitTerminalAndHaveExample(t *testing.T) {
	const minCommandCount, maxWidth = 20, 80
	matches := commandNamePattern.FindAllStringSubmatch(readHelp(t), -1)
	if len(matches) < minCommandCount {
		t.Errorf("found %d commands, expected at least %d: %q", len(matches), minCommandCount, matches)
	}
	pages := []string{readHelp(t), readHelp(t, "completion", "zsh")}
	for _, subcommand := range []string{"create", "list", "restore", "delete"} {
		pages = append(pages, readHelp(t, "snapshot", subcommand))
	}
	for _, match := range matches {
		name, summary := match[1], match[2]
		page := readHelp(t, name)
		pages = append(pages, page)
		if !strings.HasPrefix(page, summary+".\n") {
			t.Errorf("the help text of %s does not start with %q", name, summary)
		}
		if name != "help" && !strings.Contains(page, "Examples:") {
			t.Errorf("the help text of %s has no example", name)
		}
	}
	for line := range strings.SplitSeq(strings.Join(pages, ""), "\n") {
		if len(line) > maxWidth {
			t.Errorf("a line of help text has %d columns: %s", len(line), line)
		}
	}
}

// TestReadmeSimulationsRunInAnyOrder runs the README's simulations in each rotation of their order, with one cache.
func TestReadmeSimulationsRunInAnyOrder(t *testing.T) {
	t.Parallel()
	repository, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	scripts := []string{
		`cd "$REPOSITORY" && flotilla up -f examples/etcd --simulate --yes`,
		`flotilla init etcd && flotilla up --simulate --yes && flotilla down --simulate --yes`,
		`flotilla init etcd && flotilla up --simulate --yes`,
	}
	for first := range scripts {
		t.Run(strconv.Itoa(first), func(t *testing.T) {
			t.Parallel()
			env := []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "REPOSITORY=" + repository}
			for _, script := range slices.Concat(scripts[first:], scripts[:first]) {
				command := exec.CommandContext(t.Context(), "sh", "-c", script)
				command.Dir = t.TempDir()
				command.Env = env
				if output, err := command.CombinedOutput(); err != nil {
					t.Fatalf("%s: %v\n%s", script, err, output)
				}
			}
		})
	}
}
