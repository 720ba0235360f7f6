package compatibility_test

import (
	"net/http"
	"testing"

	"github.com/flotilla/flotilla/simulator"
)

func TestSimulatorFunctionsAndTypes(*testing.T) {
	assertAssignable[func(simulator.Config) *simulator.API](simulator.New)

	var api simulator.API
	assertAssignable[func() float64](api.Pace)
	assertAssignable[func(*http.Request) (*http.Response, error)](api.RoundTrip)

	var config simulator.Config
	assertType[float64](&config.Speed)
	assertType[int](&config.DropletLimit)
	assertType[int](&config.IPLimit)
}
