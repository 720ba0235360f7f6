// Package simulator is a fake of the DigitalOcean API endpoints that flotilla
// uses, for testing programs that use the library. It creates no real
// resources, and the addresses that it allocates are not routable.
package simulator

import (
	"cmp"
	"net/http"

	"github.com/flotilla/flotilla/internal/simulator"
)

// Config describes a simulated account. The zero value is a new account that runs in real time.
type Config struct {
	Speed                 float64 // time scale, as a multiple of real time; default 1
	DropletLimit, IPLimit int     // default 3 each
}

// An API serves one account, which accepts any token and has one SSH key, "laptop".
type API struct {
	api   *simulator.Simulator
	speed float64
}

// New returns the API of an empty account.
func New(config Config) *API {
	speed := cmp.Or(max(config.Speed, 0), 1)
	api := simulator.New(simulator.Config{Speed: speed, DropletLimit: config.DropletLimit, IPLimit: config.IPLimit})
	return &API{api, speed}
}

// RoundTrip implements [http.RoundTripper] without opening a socket.
func (a *API) RoundTrip(r *http.Request) (*http.Response, error) { return a.api.RoundTrip(r) }

// Pace returns the time scale, for the orchestrator's Config.Pace.
func (a *API) Pace() float64 { return a.speed }

// HasHosts reports false, so that an orchestrator with this transport dials none of the simulated addresses.
func (a *API) HasHosts() bool { return false }
