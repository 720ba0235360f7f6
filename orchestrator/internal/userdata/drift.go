package userdata

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// The settings that are compared with the droplet's current value, and not with a digest.
// So a droplet that a user has resized to match the spec has no drift.
const (
	SettingSize   = "size"
	settingRegion = "region"
	// settingLeave differs for a node that is in the spec again after its leave has run.
	settingLeave = "leave"
)

// Drift lists the settings in which a droplet differs from the spec.
type Drift struct {
	Settings []string
	// IsUnknown is true if the user_data cannot be rendered, or its digest needs a key that is unavailable.
	IsUnknown bool
}

// IsStale reports whether any setting is known to differ.
func (d Drift) IsStale() bool { return len(d.Settings) > 0 }

// HasSetting reports whether setting is known to differ.
func (d Drift) HasSetting(setting store.Setting) bool {
	return slices.Contains(d.Settings, string(setting))
}

// ComputeDrift compares droplet d of n with the droplet that the spec would give for the same arrival.
func (r *Renderer) ComputeDrift(n *state.Node, d *state.Droplet) Drift {
	if d.IsImported() {
		r = r.getImportRenderer()
	}
	rendering := r.Render(n, d.Arrival())
	if rendering.RenderErr != nil || r.Cluster.HasWrongKey() {
		return Drift{IsUnknown: true}
	}
	scheme := d.Record.Scheme()
	digestInput, ok := r.computeDigestInput(rendering, scheme, r.Cluster.Spec.ID)
	if !ok {
		return Drift{IsUnknown: true}
	}
	values := listSettingValues(n, r.Views.Common.NewSelf(n, d.Arrival()).IP, digestInput)
	changed := d.Record.DiffSettings(values)
	// An Argon2 digest depends on the cluster's ID, which may have been set after d was created.
	if scheme == store.SchemeArgon2 && r.Cluster.Spec.ID != "" && slices.Contains(changed, store.SettingUserData) {
		values[store.SettingUserData], _ = r.computeDigestInput(rendering, scheme, "")
		changed = d.Record.DiffSettings(values)
	}

	var drift Drift
	for _, setting := range lists.Without(changed, store.SettingBackups) { // up changes backups in place
		drift.Settings = append(drift.Settings, string(setting))
	}
	if n.HasStaleSize(d) {
		drift.Settings = append(drift.Settings, SettingSize)
	}
	if !strings.EqualFold(d.Region, n.Region) {
		drift.Settings = append(drift.Settings, settingRegion)
	}
	if d.HasLeft {
		drift.Settings = append(drift.Settings, settingLeave)
	}
	return drift
}

// PrefetchDrift does the slow part of [Renderer.ComputeDrift] for the nodes' serving droplets, on all cores.
func (r *Renderer) PrefetchDrift(nodes []*state.Node) {
	nodes = lists.Filter(nodes, func(n *state.Node) bool { return !n.IsMissing() })
	var derivations sync.WaitGroup
	for i, rendering := range r.RenderAll(nodes, (*state.Node).Arrival) {
		if nodes[i].Droplet.Record.Scheme() == store.SchemeArgon2 && rendering.RenderErr == nil {
			derivations.Go(func() { r.computeDigestInput(rendering, store.SchemeArgon2, r.Cluster.Spec.ID) })
		}
	}
	derivations.Wait()
}

// ListSettingValues returns the values to record for a new droplet of n that has rendering.
func (r *Renderer) ListSettingValues(n *state.Node, rendering Rendering) store.SettingValues {
	// The rendering's scheme needs a key only if the cluster has that key.
	digestInput, _ := r.computeDigestInput(rendering, rendering.Scheme, r.Cluster.Spec.ID)
	return listSettingValues(n, n.IP, digestInput)
}

// computeDigestInput returns the value of [store.SettingUserData] under scheme. ok is false if that needs an
// unavailable key. clusterID is the ID that the cluster had when the droplet was created.
func (r *Renderer) computeDigestInput(
	rendering Rendering, scheme store.Scheme, clusterID string,
) (digestInput string, ok bool) {
	sum := string(rendering.Sum[:])
	switch {
	case scheme == store.SchemePlain:
		return sum, true
	case scheme == store.SchemeArgon2:
		return string(r.cache.deriveKey(r.Cluster.Name, derivationKey{rendering.secretsSum, clusterID})) + sum, true
	case r.Cluster.Key == nil:
		return "", false
	}
	return string(r.Cluster.Key.DigestKey()) + sum, true
}

// listSettingValues returns values that are part of the stored format, and must never change.
func listSettingValues(n *state.Node, ip netip.Addr, digestInput string) store.SettingValues {
	g := n.GroupSpec
	return store.SettingValues{
		store.SettingUserData:    digestInput,
		store.SettingImage:       strings.ToLower(g.Image),
		store.SettingVPC:         formatVPC(g.VPC),
		store.SettingSSHKeys:     formatSSHKeys(g.SSHKeys),
		store.SettingIPv6:        strconv.FormatBool(g.IPv6),
		store.SettingMonitoring:  strconv.FormatBool(g.Monitoring),
		store.SettingBackups:     strconv.FormatBool(g.Backups),
		store.SettingBoot:        formatBoot(g.Boot),
		store.SettingIP:          formatIP(g, ip),
		store.SettingTLS:         strconv.FormatBool(g.TLS),
		store.SettingVolumes:     state.FormatMounts(g.Volumes),
		store.SettingVolumeNames: n.FormatVolumeNames(),
	}
}

// formatVPC has a prefix, since the empty value would match any VPC.
func formatVPC(reference string) string { return "=" + strings.ToLower(reference) }

// formatSSHKeys ignores the comments and line endings of public keys.
func formatSSHKeys(references []string) string {
	if references == nil {
		return ""
	}
	var normalized []string
	for _, reference := range references {
		keys := state.ParsePublicKeys(reference)
		if len(keys) == 0 {
			normalized = append(normalized, strings.ToLower(reference))
		}
		for _, key := range keys {
			normalized = append(normalized, key.Fingerprint)
		}
	}
	slices.Sort(normalized)
	return fmt.Sprintf("%q", normalized)
}

func formatBoot(boot cloudinit.Boot) string {
	if boot.Disabled {
		return "off"
	}
	value := fmt.Sprint(boot.WaitLimit().Seconds(), boot.NoOutbound)
	// An option that format v1 lacks is recorded only if it differs from its default.
	if boot.NoBind {
		value += " no bind"
	}
	if boot.NoGuard {
		value += " no guard"
	}
	return value
}

// formatIP has the IP parameters of the boot step.
func formatIP(g *api.Group, ip netip.Addr) string {
	if g.Boot.Disabled {
		return ""
	}
	return fmt.Sprintf("%x %t", ip.AsSlice(), g.ReservedIP == api.SharedIP)
}
