// Package simulator is a stateful fake of the DigitalOcean API endpoints that
// flotilla uses. It has its own JSON types, so that a bug in flotilla's use of
// godo is not repeated on the server side.
//
// It starts no goroutine and no timer: each asynchronous operation stores its
// end time, and each request first completes the operations that are due.
package simulator

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing/iotest"
	"time"
)

// A Span is the range from which a random duration is drawn.
type Span struct{ Min, Max time.Duration }

// A Profile holds the latency of each API operation.
type Profile struct {
	Request              time.Duration
	Boot, Assign, Delete Span
	// Attach is also the duration of a volume detach or resize.
	Attach, Shutdown, PowerOn, Resize time.Duration
}

// DefaultProfile is the profile that flotilla's published benchmarks use.
var DefaultProfile = Profile{
	Request: 300 * time.Millisecond,
	Boot:    Span{25 * time.Second, 45 * time.Second},
	Assign:  Span{3 * time.Second, 10 * time.Second},
	Delete:  Span{5 * time.Second, 12 * time.Second},
	Attach:  5 * time.Second, Shutdown: 8 * time.Second, PowerOn: 10 * time.Second, Resize: time.Minute,
}

// Config describes a simulated API. Its zero value is a new account that
// runs in real time with no faults.
type Config struct {
	Profile Profile // default DefaultProfile
	Speed   float64 // time scale, as a multiple of real time; default 1
	Seed    uint64

	DropletLimit, IPLimit int      // default 3 each, as on a new account
	VolumeLimit           int      // default unlimited
	VolumeCapacity        int      // total of all volumes, in GiB; default 1 PiB
	MissingScopes         []string // such as "tag:create"

	Faults    []Fault
	FaultRate float64 // the probability of each intermittent fault; default 0.1
	// Intercept may return a fault to inject into a request. It is called before the
	// request takes effect, and may block.
	Intercept func(*http.Request) Fault

	BootDurations map[string]time.Duration // by droplet name; overrides Profile.Boot
	// HasHosts is true if servers listen at the droplets' addresses, so that
	// clients may dial them.
	HasHosts bool
}

// A Simulator serves one account, as an [http.Handler] or, with no socket, as
// an [http.RoundTripper].
type Simulator struct {
	config Config
	routes *http.ServeMux

	mu          sync.Mutex
	account     Account
	random      *rand.Rand
	rateLimiter rateLimiter
	stats       Stats
}

// Stats counts the requests that a simulator has received.
type Stats struct{ Requests, Writes, Throttled int }

// New returns a simulator whose account has a default project and one SSH key.
func New(config Config) *Simulator {
	config.Profile = cmp.Or(config.Profile, DefaultProfile)
	config.Speed = cmp.Or(config.Speed, 1)
	config.DropletLimit = cmp.Or(config.DropletLimit, 3)
	config.IPLimit = cmp.Or(config.IPLimit, 3)
	config.VolumeCapacity = cmp.Or(config.VolumeCapacity, 1<<20)
	config.FaultRate = cmp.Or(config.FaultRate, 0.1)
	s := &Simulator{config: config, random: rand.New(rand.NewPCG(config.Seed, 0))}
	s.account.AddProject("default", "").IsDefault = true
	s.account.AddKey("laptop", PublicKey)
	s.routes = s.newRoutes()
	return s
}

// Edit calls modify on the current account, as an out-of-band change:
// it counts as no request, and listings show its result immediately.
func (s *Simulator) Edit(modify func(*Account)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.completeDueOperations(time.Now())
	modify(&s.account)
}

// Account returns a deep copy of the account, including resources that listings do not show yet.
func (s *Simulator) Account() (account *Account) {
	s.Edit(func(a *Account) { account = a.clone() })
	return account
}

// HasHosts returns [Config.HasHosts], which an orchestrator reads from its transport.
func (s *Simulator) HasHosts() bool { return s.config.HasHosts }

// Stats returns the current request counts.
func (s *Simulator) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stats
}

// ServeHTTP implements [http.Handler].
func (s *Simulator) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	recorder, fault := s.simulateRequest(r)
	if recorder == nil {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), recorder.Header())
	w.Header().Set("Content-Length", strconv.Itoa(recorder.Body.Len()))
	w.WriteHeader(recorder.Code)
	if fault == TruncatedBody {
		recorder.Body.Truncate(recorder.Body.Len() / 2)
	}
	_, _ = recorder.Body.WriteTo(w) // fails only if the client has disconnected
}

// RoundTrip implements [http.RoundTripper].
func (s *Simulator) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		defer r.Body.Close()
	}
	recorder, fault := s.simulateRequest(r.Clone(r.Context()))
	if recorder == nil {
		return nil, cmp.Or(r.Context().Err(), io.ErrUnexpectedEOF)
	}
	response := recorder.Result()
	response.Request = r
	if fault == TruncatedBody && recorder.Body.Len() > 0 {
		truncatedBody := io.LimitReader(response.Body, int64(recorder.Body.Len()/2))
		response.Body = io.NopCloser(io.MultiReader(truncatedBody, iotest.ErrReader(io.ErrUnexpectedEOF)))
	}
	return response, nil
}

// simulateRequest handles r with latency and transport faults. A nil recorder means a dropped connection.
func (s *Simulator) simulateRequest(r *http.Request) (*httptest.ResponseRecorder, Fault) {
	var body []byte
	if r.Body != nil {
		var err error
		body, err = io.ReadAll(r.Body)
		if err != nil {
			return nil, ""
		}
	}
	r.Body = io.NopCloser(bytes.NewReader(body))

	// A sent request takes effect even if its context is cancelled.
	oneWayLatency := s.scaleDuration(s.config.Profile.Request) / 2
	time.Sleep(oneWayLatency)
	fault := s.selectTransportFault(r)
	recorder := s.handleRequest(r, fault)
	if fault == Hang {
		sleep(r.Context(), s.scaleDuration(10*time.Minute))
	}
	isConnected := sleep(r.Context(), oneWayLatency)
	if !isConnected || fault == Hang || fault == DroppedConnection {
		return nil, fault
	}
	return recorder, fault
}

func (s *Simulator) handleRequest(r *http.Request, fault Fault) *httptest.ResponseRecorder {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	s.completeDueOperations(now)

	w := httptest.NewRecorder()
	if strings.HasPrefix(r.URL.Path, "/simulator/") {
		s.routes.ServeHTTP(w, r)
		return w
	}
	s.stats.Requests++
	if r.Method != http.MethodGet {
		s.stats.Writes++
	}
	w.Header().Set("Date", now.UTC().Format(http.TimeFormat))
	w.Header().Set("X-Request-Id", formatUUID(s.stats.Requests))
	w.Header().Set("Simulator-Speed", fmt.Sprint(s.config.Speed))
	w.Header().Set("Simulator-Hosts", strconv.FormatBool(s.config.HasHosts))

	token, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	switch {
	case !ok || token == "":
		newErrorResponse(http.StatusUnauthorized, "Unauthorized", "Unable to authenticate you").writeTo(w)
	case !s.allowRequest(r, w.Header(), now):
		s.stats.Throttled++
		newErrorResponse(http.StatusTooManyRequests, "too_many_requests", "API rate limit exceeded.").writeTo(w)
	case fault == ErrorBefore, fault == ErrorAfter:
		if fault == ErrorAfter {
			s.routes.ServeHTTP(httptest.NewRecorder(), r)
		}
		serverErrorResponse.writeTo(w)
	default:
		s.routes.ServeHTTP(w, r)
	}
	return w
}

func (s *Simulator) scaleDuration(duration time.Duration) time.Duration {
	return time.Duration(float64(duration) / s.config.Speed)
}

func (s *Simulator) computeEndTime(duration time.Duration) time.Time {
	return time.Now().Add(s.scaleDuration(duration))
}

func isPast(instant time.Time) bool { return !time.Now().Before(instant) }

// Durations returns the boot, IP assignment and deletion times of the droplet
// called name. They depend only on Config.Seed and name, so that two clients
// can be benchmarked on the same workload.
func (s *Simulator) Durations(name string) (bootDuration, assignDuration, deleteDuration time.Duration) {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	random := rand.New(rand.NewPCG(s.config.Seed, hash.Sum64()))
	drawDuration := func(span Span) time.Duration {
		return span.Min + time.Duration(random.Float64()*float64(span.Max-span.Min))
	}
	profile := s.config.Profile
	bootDuration = cmp.Or(s.config.BootDurations[name], drawDuration(profile.Boot))
	assignDuration = drawDuration(profile.Assign)
	deleteDuration = drawDuration(profile.Delete)
	return bootDuration, assignDuration, deleteDuration
}

// sleep blocks for duration. It returns false if ctx is cancelled first.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}
