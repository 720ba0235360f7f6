// Package doctest runs the code blocks of a Markdown page and checks their output.
package doctest

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	codeBlockPattern = regexp.MustCompile("(?ms)^```(\\w+)(?: (file)=(\\S+))?\n(.*?)^```$")
	// Droplets are created concurrently, so their IDs and addresses are nondeterministic.
	nondeterministicPattern = regexp.MustCompile(`300000\d+|198\.51\.100\.\d+|10\.108\.0\.\d+`)
)

// ExtractProse returns page without its fenced code blocks.
func ExtractProse(page string) string { return codeBlockPattern.ReplaceAllString(page, "") }

// RunPage writes each code block marked file=NAME to that file, and runs each console block with env.
// A command's output must match the block, in which a "..." line matches any text.
func RunPage(t *testing.T, page string, env []string) {
	t.Helper()
	directory := t.TempDir()
	unusedFileName := ""
	for _, block := range codeBlockPattern.FindAllStringSubmatch(page, -1) {
		language, attribute, fileName, body := block[1], block[2], block[3], block[4]
		if strings.HasPrefix(body, "$ flotilla init") {
			directory = t.TempDir()
		}
		switch {
		case attribute == "file":
			unusedFileName = fileName
			if err := os.WriteFile(filepath.Join(directory, fileName), []byte(body), 0o600); err != nil {
				t.Fatal(err)
			}
		case language == "hcl":
			t.Errorf("hcl block has no file=NAME attribute, so it is not tested:\n%s", body)
		case language == "console":
			unusedFileName = ""
			runConsoleBlock(t, env, directory, body)
		}
	}
	if unusedFileName != "" {
		t.Errorf("no console block follows the last file block, %s", unusedFileName)
	}
}

func runConsoleBlock(t *testing.T, env []string, directory, transcript string) {
	t.Helper()
	for _, step := range strings.Split("\n"+transcript, "\n$ ")[1:] {
		commandLine, expectedOutput, _ := strings.Cut(step, "\n")
		command := exec.CommandContext(t.Context(), "sh", "-c", commandLine)
		command.Dir = directory
		command.Env = env
		output, err := command.CombinedOutput()
		if isErrorExpected := strings.Contains(expectedOutput, "error:"); (err != nil) != isErrorExpected {
			t.Fatalf("%s returned %v (error expected: %t)\n%s", commandLine, err, isErrorExpected, output)
		}
		remainingOutput := "\n" + nondeterministicPattern.ReplaceAllString(string(output), "N")
		for fragment := range strings.SplitSeq(nondeterministicPattern.ReplaceAllString(expectedOutput, "N"), "...\n") {
			_, suffix, found := strings.Cut(remainingOutput, strings.TrimRight("\n"+fragment, "\n"))
			if !found {
				t.Fatalf("%s: expected output:\n%s\nactual output:\n%s", commandLine, fragment, output)
			}
			remainingOutput = suffix
		}
	}
}
