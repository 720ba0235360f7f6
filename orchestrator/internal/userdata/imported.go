package userdata

import (
	"hash/crc32"
	"net/netip"

	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// ImportArrival is the arrival in the record of an imported droplet. It is also that of the node's next droplet.
const ImportArrival = api.Replacing

// DescribeImport returns the digest scheme and the values to record for an imported droplet of n.
func (r *Renderer) DescribeImport(n *state.Node) (store.Scheme, store.SettingValues, error) {
	r = r.getImportRenderer()
	rendering := r.Render(n, ImportArrival)
	if rendering.Scheme == store.SchemeHostKey { // the droplet has a host key of its own
		rendering.Scheme = store.SchemeKeyed
	}
	placeholder := *n
	placeholder.Node = r.Views.Common.NewSelf(n, ImportArrival).Node
	return rendering.Scheme, r.ListSettingValues(&placeholder, rendering), rendering.RenderErr
}

// getImportRenderer returns a renderer whose addresses depend only on the spec. An imported droplet has not
// booted with any address, so an edit makes it stale, and the import or the replacement of a peer does not.
func (r *Renderer) getImportRenderer() *Renderer {
	if r.importRenderer.Load() == nil {
		views := divideIntoViews(r.Cluster, buildAddresslessCluster(r.Cluster))
		r.importRenderer.CompareAndSwap(nil, &Renderer{Cluster: r.Cluster, Views: views, cache: r.cache})
	}
	return r.importRenderer.Load()
}

// buildAddresslessCluster gives values that are part of the stored format, and must never change.
func buildAddresslessCluster(cluster *state.Resolved) *api.Cluster {
	full := &api.Cluster{Name: cluster.Spec.Name, Droplets: map[string][]api.Droplet{}}
	for _, n := range cluster.Nodes {
		node := n.Node
		owner := cluster.ListNodesSharingIP(n)[0]
		switch g := n.GroupSpec; {
		case owner.Index < len(g.IPs):
			node.IP = g.IPs[owner.Index]
		case g.ReservedIP != api.NoIP:
			node.IP = newNamedPlaceholder("reserved " + owner.Name)
		}
		full.Nodes = append(full.Nodes, node)
		full.Droplets[n.Group] = append(full.Droplets[n.Group], api.Droplet{
			ID: int(crc32.ChecksumIEEE([]byte(n.Name))), Name: n.Name,
			PublicIP: newNamedPlaceholder("public " + n.Name), PrivateIP: newNamedPlaceholder("private " + n.Name),
		})
	}
	return full
}

func newNamedPlaceholder(name string) netip.Addr {
	sum := crc32.ChecksumIEEE([]byte(name))
	return netip.AddrFrom4([4]byte{240, byte(sum >> 16), byte(sum >> 8), byte(sum)})
}
