package cli

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/examples"
	"github.com/flotilla/flotilla/orchestrator/clusterfile"
)

const (
	defaultExample = "basic"
	keyFileName    = "flotilla.key"
)

func (a *app) newInitCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init [EXAMPLE]",
		Short: "Write an example cluster file to the working directory",
		Long: "Writes an example to the working directory. It never overwrites a file.\n\n" +
			"Available examples: " + strings.Join(examples.Names(), ", ") + ". The default is " + defaultExample + ".",
		Example:   "  flotilla init\n  flotilla init etcd",
		Args:      acceptArgs(0, 1),
		ValidArgs: examples.Names(),
		RunE:      func(_ *cobra.Command, args []string) error { return a.runInit(args) },
	}
}

func (a *app) runInit(args []string) error {
	example := defaultExample
	if len(args) > 0 {
		example = strings.ToLower(args[0])
	}
	if names := examples.Names(); !slices.Contains(names, example) {
		return diag.Errorf(diag.InvalidUsage, "unknown example %q", example).
			WithClosestMatch(example, names).
			WithHint("the examples are %s", strings.Join(names, ", "))
	}
	if a.clusterFilePath != "." {
		return diag.Errorf(diag.InvalidUsage, "init writes to the working directory, and does not accept -f")
	}
	if _, err := os.Lstat(clusterfile.DefaultName + ".json"); err == nil {
		return diag.Errorf(diag.InvalidUsage, "%s.json already exists, so nothing was written", clusterfile.DefaultName)
	}

	files := generateExampleFiles(example)
	fileNames, err := createFiles(files)
	if err != nil {
		return err
	}
	if hasKeyFile := files[len(files)-1].name == keyFileName; hasKeyFile {
		if err := appendToGitignore(); err != nil {
			return err
		}
		a.stdout.Printf("Wrote %s, .gitignore.\n", fileNames)
		a.stdout.Printf("Keep %s secret and back it up: creating a droplet requires it.\n", keyFileName)
	} else {
		a.stdout.Printf("Wrote %s.\n", fileNames)
	}
	a.stdout.Printf("Run `flotilla up --simulate` to test the cluster file, or `flotilla plan` to see its cost.\n")
	return nil
}

// appendToGitignore adds the patterns of private key files to .gitignore, and creates that file if necessary.
func appendToGitignore() error {
	content := keyFileName + "\n*-key.pem\n"
	if existing, _ := os.ReadFile(".gitignore"); len(existing) > 0 && !bytes.HasSuffix(existing, []byte("\n")) {
		content = "\n" + content
	}
	return writeFile(outputFile{name: ".gitignore", content: content, mode: 0o666}, os.O_APPEND)
}

var clusterNamePattern = regexp.MustCompile(`(?m)^cluster \{\n  name( +)= .*\n`)

// generateExampleFiles returns the files of example with a random cluster id, so that two users of the same
// example cannot modify each other's cluster. If the example uses a key, the last file is a new random key.
func generateExampleFiles(example string) (files []outputFile) {
	idLine := fmt.Sprintf("  id  ${1}= %q # distinguishes clusters that have the same name\n",
		strings.ToLower(rand.Text()[:12]))
	usesKey := false
	embeddedPaths, _ := fs.Glob(examples.Files, example+"/*") // reading embedded files cannot fail
	for _, embeddedPath := range embeddedPaths {
		source, _ := examples.Files.ReadFile(embeddedPath)
		usesKey = usesKey || bytes.Contains(source, []byte(keyFileName))
		content := clusterNamePattern.ReplaceAllString(string(source), "${0}"+idLine)
		files = append(files, outputFile{name: path.Base(embeddedPath), content: content, mode: 0o666})
	}
	if usesKey {
		files = append(files, outputFile{name: keyFileName, content: rand.Text() + rand.Text() + "\n", mode: 0o600})
	}
	return files
}
