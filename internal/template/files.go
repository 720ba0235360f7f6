package template

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"

	"github.com/flotilla/flotilla/diag"
)

func (e *Engine) newFileFunctions() functionTable {
	functions := functionTable{
		"file": newPathFunction(cty.String, func(path cty.Value) (cty.Value, error) {
			text, err := e.readTextFile(path)
			return cty.StringVal(string(text)), err
		}),
		"filebase64": e.newFileContentFunction(base64.StdEncoding.EncodeToString),
		"fileexists": newPathFunction(cty.Bool, e.hasFile),
		"fileset":    newFunction(cty.Set(cty.String), e.globFiles, cty.String, cty.String),
		"abspath": newPathFunction(cty.String, func(path cty.Value) (cty.Value, error) {
			absolutePath, err := filepath.Abs(e.resolvePath(path))
			return cty.StringVal(filepath.ToSlash(absolutePath)), err
		}),
	}
	for name, computeDigest := range digestsByName {
		functions["file"+name] = e.newFileContentFunction(computeDigest)
	}
	return functions
}

// newPathFunction passes path to impl with its marks, so that errors can redact a sensitive path.
func newPathFunction(resultType cty.Type, impl func(path cty.Value) (cty.Value, error)) function.Function {
	spec := newSpec(resultType, func(args []cty.Value) (cty.Value, error) {
		value, err := impl(args[0])
		if err != nil {
			return cty.NilVal, err
		}
		return value.WithSameMarks(args[0]), nil
	}, cty.String)
	spec.Params[0].AllowMarked = true
	return function.New(spec)
}

func (e *Engine) newFileContentFunction(encodeContent func([]byte) string) function.Function {
	return newPathFunction(cty.String, func(path cty.Value) (cty.Value, error) {
		data, err := e.readFile(path)
		return cty.StringVal(encodeContent(data)), err
	})
}

func (e *Engine) readFile(path cty.Value) ([]byte, error) {
	filename := e.resolvePath(path)
	data, err := e.fileCache.getOrCompute(filename, func() ([]byte, error) {
		file, err := os.Open(filename)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		return readLimited(file)
	})
	return data, e.wrapFileError(path, err)
}

func (e *Engine) readTextFile(path cty.Value) ([]byte, error) {
	data, err := e.readFile(path)
	if err != nil {
		return nil, err
	}
	text, err := decodeText(data)
	return text, e.wrapFileError(path, err)
}

func (e *Engine) wrapFileError(path cty.Value, err error) error {
	if err == nil {
		return nil
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	filename := e.resolvePath(path)
	if path.IsMarked() && !e.ShowSensitive {
		filename = Redacted
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = diag.Errorf(diag.MissingInput, "%w", err).WithHint("paths are relative to the cluster file")
	}
	return safeError{fmt.Errorf("cannot read %s: %w", filename, err)}
}

func (e *Engine) hasFile(path cty.Value) (cty.Value, error) {
	info, err := os.Stat(e.resolvePath(path))
	if errors.Is(err, fs.ErrNotExist) {
		return cty.False, nil
	}
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("not a regular file")
	}
	return cty.True, e.wrapFileError(path, err)
}

func (e *Engine) globFiles(args []cty.Value) (cty.Value, error) {
	// The pattern may start with "..", which an fs.FS rejects.
	baseDir, pattern := doublestar.SplitPattern(path.Clean(args[1].AsString()))
	fileSystem := os.DirFS(filepath.Join(e.resolvePath(args[0]), baseDir))
	matches, err := doublestar.Glob(fileSystem, pattern, doublestar.WithFilesOnly())
	if err != nil || len(matches) == 0 {
		return cty.SetValEmpty(cty.String), err
	}
	var filenames []cty.Value
	for _, match := range matches {
		filenames = append(filenames, cty.StringVal(path.Join(baseDir, match)))
	}
	return cty.SetVal(filenames), nil
}

func (e *Engine) resolvePath(path cty.Value) string {
	unmarked, _ := path.Unmark()
	filename := expandHomeDir(unmarked.AsString())
	if filepath.IsAbs(filename) {
		return filepath.Clean(filename)
	}
	return filepath.Join(e.baseDir, filename)
}

func expandHomeDir(filename string) string {
	homeDir, err := os.UserHomeDir()
	lacksHomePrefix := filename != "~" && !strings.HasPrefix(filepath.ToSlash(filename), "~/")
	if err != nil || lacksHomePrefix {
		return filename
	}
	return filepath.Join(homeDir, filename[1:])
}
