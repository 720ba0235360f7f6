package cli

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"

	"github.com/flotilla/flotilla/internal/loopback"
	"github.com/flotilla/flotilla/orchestrator"
)

// A simulatorDetector is an HTTP transport that reads the response headers of `flotilla simulator`.
type simulatorDetector struct {
	timeScale  atomic.Pointer[float64]
	hasNoHosts atomic.Bool // the simulator's droplet addresses are not backed by hosts
}

// installSimulatorDetector makes config adopt the time scale of a simulator at config.APIURL, and skip probes of
// its simulated addresses. The headers are trusted only if config.APIURL is a loopback address;
// otherwise it returns nil.
func installSimulatorDetector(config *orchestrator.Config) *simulatorDetector {
	if apiURL, err := url.Parse(config.APIURL); err != nil || !loopback.Is(apiURL.Hostname()) {
		return nil
	}
	detector := &simulatorDetector{}
	detector.timeScale.Store(new(1.0))
	config.Transport = detector
	config.Pace = func() float64 { return *detector.timeScale.Load() }
	config.Prober = detector.runProbe
	return detector
}

func (d *simulatorDetector) runProbe(ctx context.Context, attempt orchestrator.Attempt) error {
	if d.hasNoHosts.Load() && attempt.Host != "" && !loopback.Is(attempt.Host) {
		return fmt.Errorf("%w: the simulator's addresses are unreachable", orchestrator.ErrNotProbed)
	}
	return attempt.Try(ctx)
}

func (d *simulatorDetector) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if timeScale, err := strconv.ParseFloat(response.Header.Get("Simulator-Speed"), 64); err == nil {
		d.timeScale.Store(&timeScale)
		d.hasNoHosts.Store(response.Header.Get("Simulator-Hosts") == "false")
	}
	return response, nil
}
