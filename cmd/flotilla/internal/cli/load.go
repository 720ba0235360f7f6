package cli

import (
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/orchestrator/clusterfile"
)

// loadSpec loads the cluster file and evaluates its spec.
func (a *app) loadSpec() (*clusterfile.File, orchestrator.Spec, error) {
	file, err := a.loadFile()
	if err != nil {
		return nil, orchestrator.Spec{}, err
	}
	spec, err := file.Spec()
	if spec.Name != "" {
		a.document.Cluster = &spec.Name
	}
	return file, spec, err
}

// loadFile parses the cluster file and prints its warnings.
func (a *app) loadFile() (*clusterfile.File, error) {
	file, err := a.parseFile()
	if err != nil {
		return nil, err
	}
	a.stderr.PrintNotes(file.Warnings...)
	a.reportWarnings(file.FindEmptySecrets())
	return file, nil
}

// readFile parses the cluster file. Commands call it through a.parseFile, since standard input can be read only once.
func (a *app) readFile() (*clusterfile.File, error) {
	return clusterfile.Load(a.clusterFilePath, clusterfile.Options{
		Inputs:        a.inputs,
		Environ:       os.Environ(),
		Stdin:         a.stdin,
		ShowSensitive: a.showSensitive,
		StandIn:       a.allowPlaceholderKey || a.simulate,
	})
}

// appendUnreportedErrors joins nodeErr with each error in fileErr that is not already quoted in nodeErr.
func appendUnreportedErrors(nodeErr, fileErr error) error {
	reported := diag.Split(nodeErr)
	errs := slices.Clone(reported)
	for _, candidate := range diag.Split(fileErr) {
		containsCandidate := func(err error) bool { return strings.Contains(err.Error(), candidate.Error()) }
		if !slices.ContainsFunc(reported, containsCandidate) {
			errs = append(errs, candidate)
		}
	}
	return errors.Join(errs...)
}
