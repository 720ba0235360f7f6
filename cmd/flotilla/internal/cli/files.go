package cli

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/flotilla/flotilla/diag"
)

// An outputFile is a file that a command writes to the working directory.
type outputFile struct {
	name    string
	content string
	mode    fs.FileMode
}

// createFiles writes files and returns their comma-separated names. It writes nothing if any of them exists.
func createFiles(files []outputFile) (string, error) {
	for _, file := range files {
		if _, err := os.Lstat(file.name); err == nil {
			return "", diag.Errorf(diag.InvalidUsage, "%s already exists, so nothing was written", file.name).
				WithHint("use an empty directory")
		}
	}
	var names []string
	for _, file := range files {
		if err := writeFile(file, os.O_EXCL); err != nil {
			return "", err
		}
		names = append(names, file.name)
	}
	return strings.Join(names, ", "), nil
}

func writeFile(file outputFile, openFlag int) error {
	handle, err := os.OpenFile(file.name, os.O_WRONLY|os.O_CREATE|openFlag, file.mode)
	if err != nil {
		return err
	}
	_, err = handle.WriteString(file.content)
	return errors.Join(err, handle.Close())
}

// prepareCachePath returns the path of a file in flotilla's cache directory, and creates its parent directories.
func prepareCachePath(elements ...string) (string, error) {
	cacheDir, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(append([]string{cacheDir, "flotilla"}, elements...)...)
	return path, os.MkdirAll(filepath.Dir(path), 0o700)
}
