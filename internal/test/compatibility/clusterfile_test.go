package compatibility_test

import (
	"io"
	"testing"

	"github.com/zclconf/go-cty/cty"

	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/orchestrator/clusterfile"
)

func TestClusterfileFunctionsAndTypes(*testing.T) {
	assertAssignable[func(string, clusterfile.Options) (*clusterfile.File, error)](clusterfile.Load)

	var file clusterfile.File
	assertType[[]string](&file.Warnings)
	assertAssignable[func(*orchestrator.Cluster) error](file.Check)
	assertAssignable[func(string, *orchestrator.Cluster, *orchestrator.Self) (cty.Value, error)](file.Eval)
	assertAssignable[func() (orchestrator.Spec, error)](file.Identity)
	assertAssignable[func(error) error](file.Locate)
	assertAssignable[func() (string, error)](file.Name)
	assertAssignable[func(*orchestrator.Cluster) []clusterfile.Output](file.Outputs)
	assertAssignable[func() (orchestrator.Spec, error)](file.Spec)

	var input clusterfile.Input
	assertType[string](&input.Assignment)
	assertType[string](&input.File)

	var options clusterfile.Options
	assertType[[]clusterfile.Input](&options.Inputs)
	assertType[[]string](&options.Environ)
	assertType[io.Reader](&options.Stdin)
	assertType[bool](&options.ShowSensitive)
	assertType[bool](&options.StandIn)

	var output clusterfile.Output
	assertType[string](&output.Name)
	assertType[cty.Value](&output.Value)
	assertType[error](&output.Err)
}
