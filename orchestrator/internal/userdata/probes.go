package userdata

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// A Probe is a valid [api.Probe], with the endpoint that it dials.
type Probe struct {
	api.Probe
	// Host and Port are zero for a Command or a Func.
	Host string
	Port int
}

// EvaluateReady returns the readiness probe of n for droplet d. The group of n must have Ready.
func (r *Renderer) EvaluateReady(n *state.Node, d *state.Droplet, view View) (Probe, error) {
	self := view.NewSelf(n, d.Arrival())
	self.Droplet = d.Addresses()
	cluster := view.Cluster
	if n.SharesIP() { // the shared IP would reach its assigned droplet, whichever droplet is probed
		cluster = view.substituteIP(self.IP, d.PublicIP)
		self.IP = d.PublicIP
	}
	var validated Probe
	evaluated, err := n.GroupSpec.Ready(self, cluster)
	if err == nil {
		validated, err = r.validateProbe(evaluated, n, d)
	}
	if errors.Is(err, api.ErrNoKey) {
		err = diag.Wrap(fmt.Errorf("its ready probe cannot run: %w", api.ErrNoKey)).
			WithHint("get the key from %s", r.Cluster.DescribeCreator())
	}
	return validated, err
}

// A Hook is a group's Leave or Drain.
type Hook = func(api.Self, *api.Cluster) (api.Probe, error)

// EvaluateHook returns the probe that hook gives for droplet d of n.
func (r *Renderer) EvaluateHook(hook Hook, n *state.Node, d *state.Droplet, cluster *api.Cluster) (Probe, error) {
	evaluated, err := hook(api.Self{Node: n.Node, Arrival: d.Arrival(), Droplet: d.Addresses()}, cluster)
	if err != nil {
		return Probe{}, err
	}
	return r.validateProbe(evaluated, n, d)
}

func (r *Renderer) validateProbe(p api.Probe, n *state.Node, d *state.Droplet) (Probe, error) {
	isSet := []bool{p.TCP != 0, p.HTTP != "", p.SSH != "", len(p.Command) > 0, p.Func != nil}
	switch {
	case len(lists.Without(isSet, false)) != 1:
		return Probe{}, diag.Errorf(diag.InvalidProbe, "a ready probe needs exactly one of tcp, http, ssh and command")
	case p.TCP < 0 || p.TCP > 65535:
		return Probe{}, diag.Errorf(diag.InvalidProbe, "the ready probe's tcp is not a port from 1 to 65535")
	case p.TCP != 0:
		return Probe{p, d.PublicIP.String(), p.TCP}, nil
	case p.SSH != "":
		return Probe{p, d.PublicIP.String(), sshPort}, nil
	case p.HTTP == "":
		return Probe{Probe: p}, nil
	}
	defaultPorts := map[string]int{"http": 80, "https": 443}
	parsed, err := url.Parse(p.HTTP)
	if err != nil || parsed.Hostname() == "" || defaultPorts[parsed.Scheme] == 0 {
		return Probe{}, diag.Errorf(diag.InvalidProbe,
			"the ready probe's http is not a URL that starts with http:// or https://")
	}
	if parsed.Scheme == "https" && n.GroupSpec.TLS && r.Cluster.Key == nil {
		return Probe{}, api.ErrNoKey
	}
	port, _ := strconv.Atoi(parsed.Port()) // 0 if the URL has none
	return Probe{p, parsed.Hostname(), cmp.Or(port, defaultPorts[parsed.Scheme])}, nil
}
