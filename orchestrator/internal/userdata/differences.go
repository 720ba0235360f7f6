package userdata

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// A record has only a digest of each setting. An old value therefore comes from the
// droplet's listing, or is the candidate that matches that digest.

const (
	unknownValue = "(unknown)"
	noValue      = "(none)"
	defaultValue = "(default)"
)

// ListDifferences returns the old and the new value of each setting in drift, which is that of droplet d of n.
func (r *Renderer) ListDifferences(n *state.Node, d *state.Droplet, drift Drift) []api.Difference {
	var differences []api.Difference
	for _, setting := range drift.Settings {
		difference := api.Difference{Setting: setting}
		difference.Old, difference.New = r.describeSetting(store.Setting(setting), n, d)
		differences = append(differences, difference)
	}
	return differences
}

func (r *Renderer) describeSetting(setting store.Setting, n *state.Node, d *state.Droplet) (oldValue, newValue string) {
	g := n.GroupSpec
	listed := r.Cluster.Listings.Droplets[d.ID]
	switch setting {
	case SettingSize:
		return d.Size, strings.ToLower(g.Size)
	case settingRegion:
		return d.Region, n.Region
	case settingLeave:
		return "has left", "member"
	case store.SettingImage:
		return describeImage(listed.Image, d.Record), strings.ToLower(g.Image)
	case store.SettingVPC:
		if d.Record.HasSetting(setting, formatVPC("")) {
			return defaultValue, g.VPC
		}
		return cmp.Or(listed.VPCUUID, unknownValue), cmp.Or(g.VPC, defaultValue)
	case store.SettingSSHKeys:
		return r.describeDropletKeys(d), describeSSHKeys(g.SSHKeys)
	case store.SettingIPv6:
		return strconv.FormatBool(!g.IPv6), strconv.FormatBool(g.IPv6)
	case store.SettingMonitoring:
		return strconv.FormatBool(!g.Monitoring), strconv.FormatBool(g.Monitoring)
	case store.SettingTLS:
		return strconv.FormatBool(!g.TLS), strconv.FormatBool(g.TLS)
	case store.SettingBoot:
		return describeRecordedBoot(d.Record, g.Boot), describeBoot(g.Boot)
	case store.SettingIP:
		return describeRecordedIP(n, d.Record), describeIP(n.IP, g.ReservedIP)
	case store.SettingVolumes:
		return describeRecordedVolumes(n, d), describeVolumes(g.Volumes)
	default:
		return "", ""
	}
}

// describeImage prefers the reference that the droplet was created with. An image loses its slug to a newer build.
func describeImage(image *godo.Image, record store.Record) string {
	if image == nil {
		return unknownValue
	}
	id := strconv.Itoa(image.ID)
	if record.HasSetting(store.SettingImage, id) {
		return id
	}
	return cmp.Or(image.Slug, strings.TrimSpace(image.Distribution+" "+image.Name), id)
}

// describeDropletKeys names the keys of d if the account's keys have been read, and otherwise counts them.
func (r *Renderer) describeDropletKeys(d *state.Droplet) string {
	var names []string
	for _, key := range lists.SortedValues(r.Cluster.Listings.Catalog.SSHKeys) {
		if slices.Contains(d.SSHFingerprints, store.ComputeSSHFingerprint(key.PublicKey)) {
			names = append(names, key.Name)
		}
	}
	if unnamedCount := len(d.SSHFingerprints) - len(names); unnamedCount > 0 {
		names = append(names, "("+strconv.Itoa(unnamedCount)+" unnamed)")
	}
	if d.Record.HasSetting(store.SettingSSHKeys, formatSSHKeys([]string{})) {
		return noValue
	}
	return cmp.Or(strings.Join(names, ", "), unknownValue)
}

func describeSSHKeys(references []string) string {
	var names []string
	for _, reference := range references {
		keys := state.ParsePublicKeys(reference)
		if len(keys) == 0 {
			names = append(names, reference)
		}
		for _, key := range keys {
			names = append(names, key.Name)
		}
	}
	return cmp.Or(strings.Join(names, ", "), noValue)
}

func describeBoot(boot cloudinit.Boot) string {
	if boot.Disabled {
		return "off"
	}
	options := []string{"wait " + boot.WaitLimit().String()}
	if boot.NoOutbound {
		options = append(options, "no outbound")
	}
	if boot.NoBind {
		options = append(options, "no bind")
	}
	if boot.NoGuard {
		options = append(options, "no guard")
	}
	return strings.Join(options, ", ")
}

// describeRecordedBoot tries every combination of options, with the wait of desired or whole minutes up to an hour.
func describeRecordedBoot(record store.Record, desired cloudinit.Boot) string {
	waits := []time.Duration{desired.WaitLimit()}
	for wait := time.Minute; wait <= time.Hour; wait += time.Minute {
		waits = append(waits, wait)
	}
	for _, wait := range waits {
		for bits := range 16 {
			boot := cloudinit.Boot{
				Wait: wait, NoOutbound: bits&1 != 0, NoBind: bits&2 != 0, NoGuard: bits&4 != 0, Disabled: bits&8 != 0,
			}
			if record.HasSetting(store.SettingBoot, formatBoot(boot)) {
				return describeBoot(boot)
			}
		}
	}
	return unknownValue
}

func describeIP(address netip.Addr, mode api.IPMode) string {
	description := "a new IP"
	if address.IsValid() {
		description = address.String()
	}
	switch mode {
	case api.NoIP:
		return noValue
	case api.SharedIP:
		return description + " (shared)"
	default:
		return description
	}
}

func describeRecordedIP(n *state.Node, record store.Record) string {
	if record.HasSetting(store.SettingIP, formatIP(&api.Group{}, netip.Addr{})) {
		return noValue
	}
	for _, address := range []netip.Addr{record.Claim.IP, n.ReleasedIP} {
		for _, mode := range []api.IPMode{api.EachIP, api.SharedIP} {
			if record.HasSetting(store.SettingIP, formatIP(&api.Group{ReservedIP: mode}, address)) {
				return describeIP(address, mode)
			}
		}
	}
	return unknownValue
}

func describeVolumes(blocks []api.Volume) string {
	mounts := lists.Map(blocks, func(block api.Volume) string { return block.Name + " at " + block.MountPath() })
	return cmp.Or(strings.Join(mounts, ", "), noValue)
}

// describeRecordedVolumes tries the volumes of n at their default mount paths, and then at those of the spec.
func describeRecordedVolumes(n *state.Node, d *state.Droplet) string {
	if !d.Record.HasVolumes() {
		return noValue
	}
	attached := lists.Filter(n.Volumes(), func(v *state.Volume) bool { return v.DropletID == d.ID })
	blocks := lists.Map(attached, func(v *state.Volume) api.Volume { return api.Volume{Name: v.Block} })
	matchesRecord := func() bool { return d.Record.HasSetting(store.SettingVolumes, state.FormatMounts(blocks)) }
	if matchesRecord() {
		return describeVolumes(blocks)
	}
	for _, desired := range n.GroupSpec.Volumes {
		if index := slices.Index(blocks, api.Volume{Name: desired.Name}); index >= 0 {
			blocks[index] = desired
		}
	}
	if matchesRecord() {
		return describeVolumes(blocks)
	}
	names := lists.Map(blocks, func(block api.Volume) string { return block.Name + " at " + unknownValue })
	return cmp.Or(strings.Join(names, ", "), unknownValue)
}

// Diff returns the unified diff from previous, which the serving droplet of n booted with, to its user_data in view.
func (r *Renderer) Diff(n *state.Node, view View, previous string, showsSensitive bool) (string, error) {
	userData, err := Evaluate(n, view.NewSelf(n, n.Arrival()), view)
	if err = cmp.Or(err, r.CheckForClusterKey(userData)); err != nil {
		return "", err
	}
	if showsSensitive {
		return userData.Diff(previous, nil)
	}
	return userData.Diff(previous, r.NewRedactor(n, view))
}
