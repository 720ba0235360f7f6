package clusterfile_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"

	"github.com/flotilla/flotilla/internal/simulator"
	"github.com/flotilla/flotilla/internal/template"
	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/orchestrator/clusterfile"
)

const clusterBlock = `cluster {
  name   = "k"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "ubuntu-24-04-x64"
}
`

// A fileSet maps filenames to contents.
type fileSet map[string]string

// writeFiles writes files to a temporary directory, and returns its path.
func writeFiles(t *testing.T, files fileSet) string {
	t.Helper()
	dir := t.TempDir()
	for filename, content := range files {
		if err := os.WriteFile(filepath.Join(dir, filename), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// validateCluster performs the checks of `flotilla validate`.
func validateCluster(dir string, options clusterfile.Options) (*clusterfile.File, *orchestrator.Preview, error) {
	file, err := clusterfile.Load(dir, options)
	if err != nil {
		return nil, nil, err
	}
	spec, err := file.Spec()
	if err != nil {
		return nil, nil, err
	}
	preview, err := orchestrator.NewPreview(spec, nil)
	if err != nil {
		return nil, nil, err
	}
	return file, preview, file.Locate(errors.Join(preview.Check(), file.Check(preview.Cluster)))
}

// assertJSONValue evaluates expression, for node k-a-1 if it exists, and compares its JSON encoding with expected.
func assertJSONValue(t *testing.T, dir string, options clusterfile.Options, expression, expected string) {
	t.Helper()
	file, preview, err := validateCluster(dir, options)
	if err != nil {
		t.Fatal(err)
	}
	var self *orchestrator.Self
	if node, err := preview.Self("k-a-1"); err == nil {
		self = &node
	}
	value, err := file.Eval("jsonencode("+expression+")", preview.Cluster, self)
	if err != nil {
		t.Fatal(err)
	}
	assertEqual(t, expression, expected, template.Reveal(value).AsString())
}

func assertEqual[T any](t *testing.T, subject string, expected, actual T) {
	t.Helper()
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("%s (-expected +actual):\n%s", subject, diff)
	}
}

// createCluster runs Up for the cluster file in dir, and returns the simulated account.
func createCluster(t *testing.T, dir string, prepareAccount func(*simulator.Account)) (account *simulator.Account) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		api := simulator.New(simulator.Config{})
		api.Edit(prepareAccount)
		client, err := orchestrator.New(orchestrator.Config{
			Token: "t", Transport: api, PublicKeys: []string{simulator.PublicKey},
			Prober: func(context.Context, orchestrator.Attempt) error { return orchestrator.ErrNotProbed },
		})
		if err != nil {
			t.Fatal(err)
		}
		file, err := clusterfile.Load(dir, clusterfile.Options{})
		if err != nil {
			t.Fatal(err)
		}
		spec, err := file.Spec()
		if err == nil {
			_, err = client.Run(context.Background(), spec, orchestrator.Up{})
		}
		if err != nil {
			t.Fatal(err)
		}
		account = api.Account()
	})
	return account
}
