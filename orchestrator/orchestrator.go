package orchestrator

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/loopback"
	"github.com/flotilla/flotilla/orchestrator/internal/cache"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/lock"
	"github.com/flotilla/flotilla/orchestrator/internal/probe"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// Config has the options of [New]. Only Token is required.
type Config struct {
	Token     string
	APIURL    string            // default https://api.digitalocean.com
	Transport http.RoundTripper // must not retry, since that could repeat a create request
	// PublicKeys are the user's own SSH keys, as lines of an authorized_keys file, for groups that name none.
	PublicKeys []string
	// IdentityFiles has, for any of PublicKeys, the file that ssh offers to a droplet which has that key.
	IdentityFiles map[string]string
	// HostKeys is a directory in which each droplet's SSH host key is stored on first use, and then
	// checked. If it is empty, only host keys that are derived from the cluster's key are checked.
	HostKeys string

	// Pace returns how many times faster than DigitalOcean the API is, by which
	// every wait is shortened. Nil, or a result of 0, means 1.
	Pace func() float64
	// Prober is called concurrently, for each attempt of a probe, each login and each file operation. If it is nil,
	// the attempt's Try is called; but if Transport is a simulator, every attempt that would dial is skipped.
	Prober func(context.Context, Attempt) error

	OnEvent func(Event)       // is never called concurrently
	Wording func(Hint) string // formats each of [Report.Notes]; the default is the hint's String
	Logger  *slog.Logger      // gets one line for each request, without headers or body
}

// An Orchestrator works on one account. Its runs share one rate limiter, and it is safe for concurrent use.
type Orchestrator struct {
	config  Config
	client  *doapi.Client
	probes  *probe.Client
	process store.Process
	eventMu sync.Mutex
}

// New returns an orchestrator. It sends no request.
func New(config Config) (*Orchestrator, error) {
	if config.Prober == nil {
		config.Prober = newDefaultProber(config.Transport)
	}
	if config.Wording == nil {
		config.Wording = Hint.String
	}
	o := &Orchestrator{config: config, process: lock.DescribeProcess()}
	client, err := doapi.New(doapi.Config{
		Token: config.Token, URL: config.APIURL, Transport: config.Transport, Logger: config.Logger,
		TimeScale: config.Pace, OnThrottle: o.emitThrottleEvent,
	})
	if err != nil {
		return nil, err
	}
	o.client = client
	o.probes = probe.NewClient(config.Prober, client.Scale, config.HostKeys)
	return o, nil
}

// newDefaultProber dials no address from a transport which reports that it has no hosts.
func newDefaultProber(transport http.RoundTripper) func(context.Context, Attempt) error {
	simulated, isSimulated := transport.(interface{ HasHosts() bool })
	hasHosts := !isSimulated || simulated.HasHosts()
	return func(ctx context.Context, attempt Attempt) error {
		if attempt.Host != "" && !hasHosts && !loopback.Is(attempt.Host) {
			return fmt.Errorf("%w: this is a simulation", ErrNotProbed)
		}
		return attempt.Try(ctx)
	}
}

// Run observes, plans and applies. The result is nil only if the account was not read or the plan was
// rejected. Give ctx a deadline: nothing else limits the wait for a lock, a droplet or a probe.
func (o *Orchestrator) Run(ctx context.Context, spec Spec, goal Goal) (*Result, error) {
	snapshot, err := o.Observe(ctx, spec, goal)
	if err != nil {
		return nil, err
	}
	p, err := NewPlan(spec, goal, snapshot)
	if err != nil {
		return nil, err
	}
	return o.Apply(ctx, p)
}

// List returns every cluster in the account, including partially created ones, sorted by name.
func (o *Orchestrator) List(ctx context.Context) ([]Summary, error) {
	const requiresSnapshots = false
	listings, err := cache.ReadListings(ctx, o.client, requiresSnapshots)
	if err != nil {
		return nil, err
	}
	return lists.Map(state.DiscoverAll(listings), o.summarizeCluster), nil
}

func (o *Orchestrator) summarizeCluster(cluster *state.Current) Summary {
	summary := Summary{
		Name: string(cluster.Name), Created: cluster.CreatedAt, Bill: cluster.ComputeBill(),
		HalfReplaced: cluster.ListPartiallyReplaced(),
	}
	if cluster.Lease != nil {
		summary.Lock = cluster.Lease.DescribeState(o.client.Now())
	}
	for _, d := range cluster.UnmanagedDroplets {
		summary.Strays = append(summary.Strays, Stray{Droplet: d.Addresses(), Monthly: d.MonthlyCost})
	}
	return summary
}

// IdleIPs returns every unassigned, and therefore billed, reserved IP of the account, whichever cluster owns it.
func (o *Orchestrator) IdleIPs(ctx context.Context) ([]netip.Addr, error) {
	listings, err := cache.ReadIPs(ctx, o.client)
	if err != nil {
		return nil, err
	}
	return listings.ListUnassignedIPs(), nil
}

func (o *Orchestrator) emitEvent(event Event) {
	if o.config.OnEvent != nil {
		o.eventMu.Lock()
		defer o.eventMu.Unlock()
		o.config.OnEvent(event)
	}
}

func (o *Orchestrator) emitThrottleEvent(until time.Time) {
	delay := time.Until(until).Round(time.Second)
	o.emitEvent(Event{Until: until, Detail: "the token's rate limit is reached; waiting " + delay.String()})
}
