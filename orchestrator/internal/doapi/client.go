// Package doapi configures godo for billable operations: a shared rate limiter,
// a retry policy that never duplicates a resource, complete paginated listings,
// and a token that is sent only to the configured API URL.
package doapi

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/digitalocean/godo"
	"golang.org/x/oauth2"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/loopback"
)

// Config holds the parameters of [New]. Only Token is required.
type Config struct {
	Token     string
	URL       string
	Transport http.RoundTripper
	Logger    *slog.Logger
	TimeScale func() float64
	// OnThrottle is called when a 429 pauses all requests.
	OnThrottle func(until time.Time)
}

// A Client is a godo client together with the API's clock and rate limiter.
type Client struct {
	*godo.Client
	*Clock
	limiter *rateLimiter
}

// New returns a client. It sends no request.
func New(config Config) (*Client, error) {
	if config.Token == "" || strings.ContainsFunc(config.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, diag.Errorf(diag.InvalidConfig,
			"the API token is empty, or contains a space, a control character or a non-ASCII character")
	}
	baseURL, err := url.Parse(cmp.Or(config.URL, "https://api.digitalocean.com"))
	if err != nil || baseURL.Host == "" || baseURL.User != nil {
		return nil, diag.Errorf(diag.InvalidConfig,
			"the API URL is invalid: expected a URL such as https://api.digitalocean.com, with no credentials")
	}
	isNotLoopbackHTTP := baseURL.Scheme != "http" || !loopback.Is(baseURL.Hostname())
	if baseURL.Scheme != "https" && isNotLoopbackHTTP {
		return nil, diag.Errorf(diag.InvalidConfig, "the token would be sent unencrypted to %s", baseURL).
			WithHint("use https; http is allowed only for loopback addresses")
	}
	baseURL.Path = strings.TrimSuffix(strings.TrimSuffix(baseURL.Path, "/"), "/v2")

	if config.Transport == nil {
		pooledTransport := http.DefaultTransport.(*http.Transport).Clone()
		pooledTransport.MaxIdleConnsPerHost = maxRequestsPerMinute
		config.Transport = pooledTransport
	}
	clock := &Clock{timeScale: config.TimeScale}
	limiter := newRateLimiter(clock)
	// godo's retries are not enabled, because they resend POST requests.
	client := godo.NewClient(&http.Client{
		Transport: &oauth2.Transport{
			Source: oauth2.StaticTokenSource(&oauth2.Token{AccessToken: config.Token}),
			Base:   &transport{Config: config, baseURL: baseURL, clock: clock, limiter: limiter},
		},
		// oauth2 would add the token to a redirected request, regardless of its host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	})
	// Some of godo's paths are absolute and would replace baseURL.Path, so the transport prepends it.
	client.BaseURL = &url.URL{Scheme: baseURL.Scheme, Host: baseURL.Host, Path: "/"}
	client.UserAgent = "flotilla " + client.UserAgent
	return &Client{Client: client, Clock: clock, limiter: limiter}, nil
}

// MinPollInterval returns the minimum interval between polls that the rate limiter can sustain.
func (c *Client) MinPollInterval() time.Duration { return c.limiter.computePollInterval() }

// RemainingRequests returns the token's remaining hourly request count, as of the last response.
func (c *Client) RemainingRequests() int { return c.limiter.readHourlyRemaining() }

// ReserveWrite keeps polls from using the rate-limit slot of one expected write, until release is called.
func (c *Client) ReserveWrite() (release func()) {
	c.limiter.addReservedWrites(1)
	return func() { c.limiter.addReservedWrites(-1) }
}

// An Account is like [godo.Account], except that a limit which the response omits is nil.
type Account struct {
	UUID            string         `json:"uuid"`
	Email           string         `json:"email"`
	Status          string         `json:"status"`
	StatusMessage   string         `json:"status_message"`
	Team            *godo.TeamInfo `json:"team"`
	DropletLimit    *int           `json:"droplet_limit"`
	FloatingIPLimit *int           `json:"floating_ip_limit"`
	ReservedIPLimit *int           `json:"reserved_ip_limit"`
	VolumeLimit     int            `json:"volume_limit"` // 0 if unlimited or omitted
}

// GetAccount reads the token's account.
func (c *Client) GetAccount(ctx context.Context) (Account, error) {
	var root struct {
		Account Account `json:"account"`
	}
	request, err := c.NewRequest(ctx, http.MethodGet, "v2/account", nil)
	if err == nil {
		_, err = c.Do(ctx, request, &root)
	}
	return root.Account, err
}

// A ResourceLimit is one of the team's limits, such as volume_global_capacity_bytes.
type ResourceLimit struct {
	Resource string `json:"resource"`
	Limit    int64  `json:"limit"`
}

// ListResourceLimits returns the team's limits, or nil if the response is a 403 or a 404.
func (c *Client) ListResourceLimits(ctx context.Context) ([]ResourceLimit, error) {
	var root struct {
		Limits []ResourceLimit `json:"resource_limits"`
	}
	request, err := c.NewRequest(ctx, http.MethodGet, "v2/account/resource_limits?per_page=200", nil)
	if err != nil {
		return nil, err
	}
	_, err = c.Do(ctx, request, &root)
	if HasStatus(err, http.StatusForbidden, http.StatusNotFound) {
		return nil, nil
	}
	return root.Limits, err
}
