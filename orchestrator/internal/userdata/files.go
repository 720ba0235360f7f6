package userdata

import (
	"crypto/sha256"
	"errors"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// EvaluateFiles returns the validated managed files of self, which is n.
func (r *Renderer) EvaluateFiles(n *state.Node, self api.Self, view View) (files cloudinit.FileSet, err error) {
	g := n.GroupSpec
	if !g.HasFiles() {
		return files, nil
	}
	if g.Files != nil {
		files, err = g.Files(self, view.Cluster)
		if err != nil {
			return files, err
		}
	}
	if g.Hosts {
		files.Hosts = slices.Concat(files.Hosts, r.listHostsEntries(n, view))
	}
	return files, errors.Join(files.Validate(), r.CheckForClusterKey(files.Texts()))
}

// listHostsEntries gives each node its own reserved IP, or else the address at which n can reach its droplet.
func (r *Renderer) listHostsEntries(n *state.Node, view View) []cloudinit.HostsEntry {
	return lists.Map(r.Cluster.Nodes, func(peer *state.Node) cloudinit.HostsEntry {
		entry := cloudinit.HostsEntry{Name: peer.Name}
		switch {
		case peer.GroupSpec.ReservedIP == api.EachIP:
			entry.IP = view.Cluster.Nodes[peer.Position].IP
		case peer.Region == n.Region && strings.EqualFold(peer.GroupSpec.VPC, n.GroupSpec.VPC):
			entry.IP = view.Cluster.Droplets[peer.Group][peer.Index].PrivateIP
		default:
			entry.IP = view.Cluster.Droplets[peer.Group][peer.Index].PublicIP
		}
		return entry
	})
}

// A FilesDigest identifies a node's managed files. The zero value means that it has none.
type FilesDigest struct {
	// secretsSum is zero if the files have no secret.
	sum, secretsSum [sha256.Size]byte
}

func (d FilesDigest) hasSecrets() bool { return d.secretsSum != [sha256.Size]byte{} }

// NewFilesDigest returns the digest of files.
func NewFilesDigest(files cloudinit.FileSet) FilesDigest {
	var digest FilesDigest
	if !files.IsEmpty() {
		digest.sum = files.Sum()
	}
	if secrets := files.Texts().Secrets(); len(secrets) > 0 {
		digest.secretsSum = sumSecrets(lists.SortedUnique(secrets))
	}
	return digest
}

// ComputeFilesInput returns the input of a files tag. As in a record, the key or else Argon2 protects any secret.
func (r *Renderer) ComputeFilesInput(digest FilesDigest) string {
	sum := string(digest.sum[:])
	switch {
	case digest == FilesDigest{}:
		return ""
	case !digest.hasSecrets():
		return sum
	case r.Cluster.Key != nil:
		return string(r.Cluster.Key.DigestKey()) + sum
	}
	return string(r.cache.deriveKey(r.Cluster.Name, derivationKey{secretsSum: digest.secretsSum})) + sum
}

// HasOnlyFiles reports whether the tags of d show that it has the files with digest, and that no update is unfinished.
func (r *Renderer) HasOnlyFiles(d *state.Droplet, digest FilesDigest) bool {
	tags := r.Cluster.Name.ListFilesTags(d.Tags)
	if len(tags) == 0 {
		return digest == FilesDigest{}
	}
	return len(tags) == 1 && strings.EqualFold(tags[0], r.Cluster.Name.FilesTag(d.Record, r.ComputeFilesInput(digest)))
}

// NeedsFileUpdate reports whether the managed files of droplet d of n are known to differ from the spec.
func (r *Renderer) NeedsFileUpdate(n *state.Node, d *state.Droplet) bool {
	if !n.GroupSpec.HasFiles() {
		return !r.HasOnlyFiles(d, FilesDigest{})
	}
	rendering := r.Render(n, d.Arrival())
	return rendering.RenderErr == nil && r.CheckFilesKey(n) == nil && !r.HasOnlyFiles(d, rendering.Files)
}

// CheckFilesKey returns an error if the key is wrong, or is missing although the files of n have a secret.
func (r *Renderer) CheckFilesKey(n *state.Node) error {
	if !n.GroupSpec.HasFiles() {
		return nil
	}
	if r.Cluster.HasWrongKey() || r.Render(n, n.Arrival()).Files.hasSecrets() {
		return r.Cluster.CheckKey()
	}
	return nil
}

// DiffFiles compares the output of [cloudinit.FilesInspect] on the serving droplet of n with its files in view.
func (r *Renderer) DiffFiles(
	n *state.Node, view View, inspection string, showsSensitive bool,
) ([]cloudinit.FileDiff, error) {
	files, err := r.EvaluateFiles(n, view.NewSelf(n, n.Arrival()), view)
	if err != nil {
		return nil, err
	}
	if showsSensitive {
		return files.Diff(inspection, nil)
	}
	return files.Diff(inspection, r.NewRedactor(n, view))
}
