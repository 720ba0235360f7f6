package orchestrator

import (
	"cmp"
	"time"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/internal/sanitize"
	"github.com/flotilla/flotilla/orchestrator/internal/planner"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// A Preview renders the nodes' user_data, with placeholders for the addresses that do not exist yet.
type Preview struct {
	Cluster *Cluster
	// ShowSensitive lets [Preview.Encode] show the private keys that the boot step is given, and the files' secrets.
	ShowSensitive bool
	// Warnings are set by [Preview.Check], to the errors that may be intended.
	Warnings []error
	// WrongKey is true if the spec's key is not the key that the snapshot's droplets were created with.
	WrongKey bool

	observation planner.Observation
	renderer    *userdata.Renderer
	views       userdata.Views
}

// NewPreview previews spec on the account in snapshot, or on an empty account if snapshot is nil.
func NewPreview(spec Spec, snapshot *Snapshot) (*Preview, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	snapshot = cmp.Or(snapshot, &Snapshot{})
	traits := planner.Up{}.Traits()
	cluster := traits.Resolve(spec, snapshot.listings, state.Overrides{})
	if err := traits.CheckAccess(cluster); err != nil {
		return nil, err
	}
	views := userdata.NewViews(cluster, userdata.NewDisplayPlaceholder)
	return &Preview{
		Cluster: views.Full, WrongKey: cluster.HasWrongKey(),
		observation: snapshot.observation, renderer: userdata.NewRenderer(cluster, userdata.NewCache()), views: views,
	}, nil
}

// Self returns the node with that name.
func (p *Preview) Self(name string) (Self, error) {
	n, err := p.renderer.Cluster.FindNode(name)
	if err != nil {
		return Self{}, err
	}
	return p.views.Common.NewSelf(n, n.Arrival()), nil
}

// UserData returns the user_data of self, without the boot step. Its only check is for the cluster's key.
func (p *Preview) UserData(self Self) (cloudinit.UserData, error) {
	n, err := p.renderer.Cluster.FindNode(self.Name)
	if err != nil {
		return nil, err
	}
	userData, err := userdata.Evaluate(n, self, p.views.ForGroup(n.Group))
	return userData, cmp.Or(err, p.renderer.CheckForClusterKey(userData))
}

// Files returns the managed files of self, with their secrets redacted unless [Preview.ShowSensitive] is set.
func (p *Preview) Files(self Self) (cloudinit.FileSet, error) {
	n, err := p.renderer.Cluster.FindNode(self.Name)
	if err != nil {
		return cloudinit.FileSet{}, err
	}
	files, err := p.renderer.EvaluateFiles(n, self, p.views.ForGroup(n.Group))
	if !p.ShowSensitive {
		files = files.Redact()
	}
	return files, err
}

// Encode returns userData as it would be sent for self, with the result of [Preview.Files].
func (p *Preview) Encode(self Self, userData cloudinit.UserData) (string, error) {
	n, err := p.renderer.Cluster.FindNode(self.Name)
	if err != nil {
		return "", err
	}
	if err := p.renderer.Cluster.Spec.KeyMissing; err != nil { // the boot step would lack its keys
		return "", err
	}
	host := p.renderer.NewHost(n, userData, self, time.Now())
	host.Files, err = p.Files(self)
	if err != nil {
		return "", err
	}
	for _, privateKey := range []*string{&host.TLS.Key, &host.HostKey.Private} {
		if *privateKey != "" && !p.ShowSensitive {
			*privateKey = sanitize.Redacted + "\n"
		}
	}
	return userData.Encode(n.GroupSpec.Boot, host)
}

// Check returns every error in the nodes' user_data, probes and firewall rules. If the snapshot
// was observed for [Up], it also checks the slugs, the SSH keys, the VPCs and the projects.
func (p *Preview) Check() (err error) {
	p.Warnings, err = planner.Check(userdata.NewRenderer(p.renderer.Cluster, userdata.NewCache()), p.observation)
	return err
}
