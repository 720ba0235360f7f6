package userdata

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/sanitize"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// A Renderer evaluates the spec's functions for one resolved cluster. It is safe for concurrent use.
type Renderer struct {
	Cluster *state.Resolved
	// Views have placeholders of the maximum length.
	Views Views

	cache *Cache
	// noSSHReasons caches the results of [Renderer.ExplainNoSSH], by *api.Group.
	noSSHReasons sync.Map
	// importRenderer caches the result of [Renderer.getImportRenderer].
	importRenderer atomic.Pointer[Renderer]
}

// NewRenderer returns a renderer for cluster that shares cache.
func NewRenderer(cluster *state.Resolved, cache *Cache) *Renderer {
	return &Renderer{Cluster: cluster, Views: NewViews(cluster, NewMaxLengthPlaceholder), cache: cache}
}

// WithCluster returns a renderer for another state of the same spec.
func (r *Renderer) WithCluster(cluster *state.Resolved) *Renderer {
	return NewRenderer(cluster, r.cache)
}

// WithReplacements returns a renderer whose views have those droplets for those nodes. Nil is a droplet to be created.
func (r *Renderer) WithReplacements(replacements map[*state.Node]*state.Droplet) *Renderer {
	return &Renderer{Cluster: r.Cluster, Views: newViews(r.Cluster, NewMaxLengthPlaceholder, replacements),
		cache: r.cache}
}

// A Rendering is what planning needs to know about one node's user_data.
type Rendering struct {
	Sum [sha256.Size]byte
	// Scheme is the digest scheme of a droplet that is created with this user_data.
	Scheme store.Scheme
	Files  FilesDigest
	// RenderErr is set if the user_data or the files could not be rendered.
	RenderErr error
	// CheckErrs are set if it was rendered and must not be sent.
	CheckErrs []error
	Warnings  []error

	secretsSum [sha256.Size]byte
	// authorizesSSHKey is computed only for a group that gives its droplets no SSH key.
	authorizesSSHKey bool
}

// Err joins RenderErr and CheckErrs.
func (r Rendering) Err() error { return errors.Join(append([]error{r.RenderErr}, r.CheckErrs...)...) }

// CreationParameters are the inputs of a droplet's user_data that the spec does not have.
type CreationParameters struct {
	Arrival api.Arrival
	Time    time.Time // dates the certificate
	// IsReplacement is true if the node still has another droplet.
	IsReplacement bool
}

// placeholderTime dates the certificates of user_data that is only checked and measured.
var placeholderTime = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// Render renders and checks the user_data of n for arrival, or returns the cached result.
func (r *Renderer) Render(n *state.Node, arrival api.Arrival) Rendering {
	view := r.Views.ForGroup(n.Group)
	rendering, isCached := r.cache.getRendering(renderingKey{view.NewSelf(n, arrival), view.sum})
	if !isCached {
		_, rendering = r.encode(n, CreationParameters{Arrival: arrival, Time: placeholderTime}, view)
	}
	return rendering
}

// RenderAll renders nodes on all cores, each for the arrival that getArrival returns.
func (r *Renderer) RenderAll(nodes []*state.Node, getArrival func(*state.Node) api.Arrival) []Rendering {
	renderings := make([]Rendering, len(nodes))
	// After one oversized result, the rest of its group is skipped, since rendering those could take minutes.
	var oversizedByGroup sync.Map
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for i, n := range nodes {
		workers.Go(func() error {
			if oversized, exists := oversizedByGroup.Load(n.Group); exists {
				renderings[i] = oversized.(Rendering)
				return nil
			}
			renderings[i] = r.Render(n, getArrival(n))
			if errors.Is(renderings[i].Err(), cloudinit.ErrTooLarge) {
				oversizedByGroup.Store(n.Group, renderings[i])
			}
			return nil
		})
	}
	_ = workers.Wait() // the errors are in renderings
	return renderings
}

// Encode returns the user_data for the request that creates a droplet of n.
func (r *Renderer) Encode(n *state.Node, parameters CreationParameters, view CompleteView) (string, Rendering) {
	return r.encode(n, parameters, view.view)
}

func (r *Renderer) encode(n *state.Node, parameters CreationParameters, view View) (string, Rendering) {
	self := view.NewSelf(n, parameters.Arrival)
	userData, err := Evaluate(n, self, view)
	files, filesErr := r.EvaluateFiles(n, self, view)
	encoded := ""
	rendering := Rendering{RenderErr: diag.JoinDistinct(err, filesErr)}
	if rendering.RenderErr == nil {
		host := r.NewHost(n, userData, self, parameters.Time)
		host.Successor = parameters.IsReplacement
		host.Files = files
		rendering = r.checkUserData(n, userData, host)
		rendering.Files = NewFilesDigest(files)
		encoded, err = userData.Encode(n.GroupSpec.Boot, host)
		if err != nil && !slices.Contains(rendering.CheckErrs, err) {
			rendering.CheckErrs = append(rendering.CheckErrs, err)
		}
	}
	r.cache.putRendering(renderingKey{self, view.sum}, rendering)
	return encoded, rendering
}

func (r *Renderer) checkUserData(n *state.Node, userData cloudinit.UserData, host cloudinit.Host) Rendering {
	g := n.GroupSpec
	secrets := lists.SortedUnique(userData.Secrets())
	rendering := Rendering{
		Sum: userData.Sum(), secretsSum: sumSecrets(secrets),
		authorizesSSHKey: g.HasNoSSHKeys() && userData.AuthorizesSSHKey(),
	}
	switch {
	case host.HostKey.Private != "":
		rendering.Scheme = store.SchemeHostKey
	case r.Cluster.Key != nil:
		rendering.Scheme = store.SchemeKeyed
	case len(secrets) > 0:
		rendering.Scheme = store.SchemeArgon2
	}
	if err := r.CheckForClusterKey(userData); err != nil {
		rendering.CheckErrs = []error{err} // any other error might quote the key
		return rendering
	}
	for _, problem := range userData.Check(g.Boot, host, g.SkipChecks...) {
		if problem.Warning {
			rendering.Warnings = append(rendering.Warnings, problem)
		} else {
			rendering.CheckErrs = append(rendering.CheckErrs, problem)
		}
	}
	return rendering
}

func sumSecrets(secrets []string) [sha256.Size]byte {
	return sha256.Sum256(fmt.Appendf(nil, "%q", secrets))
}

// Evaluate returns the user_data of self, which is n, unchecked and without the boot step.
func Evaluate(n *state.Node, self api.Self, view View) (cloudinit.UserData, error) {
	if n.GroupSpec.UserData == nil {
		return nil, nil
	}
	return n.GroupSpec.UserData(self, view.Cluster)
}

// CheckForClusterKey rejects userData that would send the cluster's key to a node.
func (r *Renderer) CheckForClusterKey(userData cloudinit.UserData) error {
	key := strings.TrimSpace(r.Cluster.Spec.Key)
	for _, part := range userData {
		if key != "" && strings.Contains(part.Content, key) {
			return diag.Errorf(diag.KeyInUserData,
				"the user_data contains the cluster's key, which must never reach a node").
				WithHint(`derive what the node needs with secret("NAME")`)
		}
	}
	return nil
}

// NewHost returns the boot step's parameters for n. now dates its certificate.
func (r *Renderer) NewHost(n *state.Node, userData cloudinit.UserData, self api.Self, now time.Time) cloudinit.Host {
	g := n.GroupSpec
	host := cloudinit.Host{Name: self.Name, IP: self.IP, Shared: n.SharesIP(), Image: g.Image, Mounts: r.ListMounts(n)}
	key := r.Cluster.Key
	if key != nil && g.TLS {
		host.TLS = key.IssueNodeCertificate(self.Name, self.IP, now)
	}
	if key != nil && !g.Boot.Disabled && !userData.SetsHostKeys() {
		host.HostKey.Private, host.HostKey.Public = key.DeriveHostKey(self.Name)
	}
	return host
}

// ListMounts returns the name and the mount path of each volume of n.
func (r *Renderer) ListMounts(n *state.Node) []cloudinit.Mount {
	var mounts []cloudinit.Mount
	for _, block := range n.GroupSpec.Volumes {
		mounts = append(mounts, cloudinit.Mount{Volume: n.GetVolumeName(block), Folder: block.MountPath()})
	}
	return mounts
}

// GetHostKey returns the public host key that droplet d of n was created with, or "" if that is unknown.
func (r *Renderer) GetHostKey(n *state.Node, d *state.Droplet) string {
	if d.Record.Scheme() != store.SchemeHostKey || r.Cluster.Key == nil {
		return ""
	}
	_, publicKey := r.Cluster.Key.DeriveHostKey(n.Name)
	return publicKey
}

// NewRedactor returns a function that redacts the secrets of the spec, and of the user_data and files of n.
func (r *Renderer) NewRedactor(n *state.Node, view View) func(string) string {
	self := view.NewSelf(n, n.Arrival())
	userData, _ := Evaluate(n, self, view) // without a result, no secret is known
	if !r.Cluster.Spec.ShowSensitive {
		files, _ := r.EvaluateFiles(n, self, view)
		userData = slices.Concat(userData, files.Texts())
	}
	hidden := lists.Filter(userData, func(part cloudinit.Part) bool { return !part.Shown })
	secrets := cloudinit.UserData(hidden).Secrets()
	if r.Cluster.Spec.Secrets != nil {
		secrets = append(secrets, r.Cluster.Spec.Secrets()...)
	}
	return sanitize.NewRedactor(secrets)
}
