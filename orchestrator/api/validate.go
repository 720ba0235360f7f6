package api

import (
	"errors"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/pki"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

const (
	hostLabel = `[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?`
	// maxVolumeCount is DigitalOcean's limit for one droplet.
	maxVolumeCount = 15
)

var (
	groupNamePattern  = regexp.MustCompile(`^[a-zA-Z0-9_][a-zA-Z0-9_-]{0,62}$`)
	hostNamePattern   = regexp.MustCompile(`^(` + hostLabel + `\.)*` + hostLabel + `$`)
	clusterIDPattern  = regexp.MustCompile(`^[a-z0-9_-]{0,64}$`)
	userNamePattern   = regexp.MustCompile(`^[a-z_][a-z0-9_.-]{0,31}$`)
	slugPattern       = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._-]*$`)
	volumeNamePattern = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,23}$`)
	mountPathPattern  = regexp.MustCompile(`^(/[a-zA-Z0-9_.-]+)+$`)
	// systemPathPattern matches the paths that the boot has used before a volume is mounted.
	systemPathPattern = regexp.MustCompile(
		`^/(bin|boot|dev|etc|lib\w*|proc|root|run|sbin|sys|tmp|var/lib/(cloud|dpkg|systemd))(/|$)|` +
			`^/(home|usr|usr/(s?bin|lib|share)|var|var/(lib|log|tmp))$`)
)

// ValidateID returns an error if id is not valid as [Spec.ID].
func ValidateID(id string) error {
	if clusterIDPattern.MatchString(id) {
		return nil
	}
	return diag.Errorf(diag.InvalidSpec, "%q is not a valid cluster id", id).
		WithHint("use up to 64 lower-case letters, digits, hyphens and underscores")
}

// Validate returns the errors that can be found without an account and without rendering user_data.
func (s Spec) Validate() error {
	if err := s.validateCluster(); err != nil {
		return err
	}
	v := specValidator{
		spec: s, groupByFirewall: map[string]string{}, groupByNode: map[store.NodeKey]string{},
		isIPListed: map[netip.Addr]bool{},
	}
	for i := range s.Groups {
		g := &s.Groups[i]
		v.validateNames(g)
		v.validateSettings(g)
		v.validateAccess(g)
		v.validateReferences(g)
		v.validateVolumes(g)
		v.validateFiles(g)
		v.validateUniqueness(g)
	}
	if len(v.errs) > 0 {
		return errors.Join(v.errs...)
	}
	_, err := s.GroupsInDependencyOrder()
	return err
}

func (s Spec) validateCluster() error {
	if !store.ClusterName(s.Name).IsValid() {
		return diag.Errorf(diag.InvalidSpec, "%q is not a valid cluster name", s.Name).
			WithHint("use up to 63 lower-case letters, digits and inner hyphens")
	}
	if err := ValidateID(s.ID); err != nil {
		return err
	}
	if s.Key != "" {
		if err := pki.ValidateKey(s.Key); err != nil {
			return err
		}
	}
	nodeCount := 0
	for _, g := range s.Groups {
		nodeCount += len(g.Nodes)
	}
	if nodeCount > MaxNodes {
		return diag.Errorf(diag.InvalidSpec, "the cluster has %d nodes, and the limit is %d", nodeCount, MaxNodes).
			WithHint("split it into several clusters")
	}
	return nil
}

// A specValidator collects the errors of a spec's groups.
type specValidator struct {
	spec            Spec
	errs            []error
	groupByFirewall map[string]string
	groupByNode     map[store.NodeKey]string
	isIPListed      map[netip.Addr]bool
}

func (v *specValidator) addError(err error) { v.errs = append(v.errs, err) }

func newSpecError(g *Group, format string, args ...any) *diag.Error {
	return newGroupError(diag.InvalidSpec, g, format, args...)
}

func (v *specValidator) validateNames(g *Group) {
	if !groupNamePattern.MatchString(g.Name) {
		v.addError(newSpecError(g, "that is not a valid group name").
			WithHint("use up to 63 letters, digits, hyphens and underscores"))
		return
	}
	for _, name := range g.Nodes {
		if len(name) > 253 || !hostNamePattern.MatchString(name) {
			v.addError(newSpecError(g, "%q is not a valid droplet name", name).
				WithHint("a host name has letters, digits and inner hyphens, up to 63 between dots; " +
					"rename the group, or set names"))
			return
		}
	}
}

func (v *specValidator) validateSettings(g *Group) {
	v.validateRegions(g)
	v.validateSlug(g, "size", g.Size, "s-1vcpu-1gb")
	if !isImageName(g.Image) {
		v.validateSlug(g, "image", g.Image, "ubuntu-24-04-x64")
	}
	for _, tag := range g.Tags {
		if !store.IsValidTag(tag) || store.IsInternalTag(tag) {
			v.addError(newSpecError(g, "%q is not a valid tag", tag).
				WithHint("use letters, digits, colons, hyphens and underscores, and do not start with %q",
					store.TagPrefix))
		}
	}
	for _, name := range g.SkipChecks {
		if !slices.Contains(cloudinit.Checks(), name) {
			v.addError(newSpecError(g, "skip_checks has %q, which is not a check", name).
				WithHint("the checks are %s", strings.Join(cloudinit.Checks(), ", ")))
		}
	}
	hasUnusableIPs := g.ReservedIP == NoIP && len(g.IPs) > 0
	hasSeveralSharedIPs := g.ReservedIP == SharedIP && len(g.IPs) > 1
	if hasUnusableIPs || hasSeveralSharedIPs {
		v.addError(newSpecError(g, "ips lists more addresses than reserved_ip gives the group"))
	}
}

func (v *specValidator) validateSlug(g *Group, setting, value, example string) {
	if len(g.Nodes) > 0 && !slugPattern.MatchString(value) {
		v.addError(newSpecError(g, "%s is %q", setting, value).
			WithHint("set it to a slug, like %s = %q", setting, example))
	}
}

func (v *specValidator) validateRegions(g *Group) {
	if len(g.Regions) == 0 {
		v.validateSlug(g, "region", g.Region, "nyc3")
		return
	}
	if len(g.Regions) != len(g.Nodes) {
		v.addError(newSpecError(g, "Regions has %d entries for %d nodes", len(g.Regions), len(g.Nodes)))
	}
	regions := lists.SortedUnique(lists.Map(g.Regions, strings.ToLower))
	for _, region := range regions {
		v.validateSlug(g, "region", region, "nyc3")
	}
	if len(regions) > 1 && g.ReservedIP == SharedIP {
		v.addError(newSpecError(g, "its nodes are in %s, but a shared IP cannot move between regions",
			lists.JoinTruncated(regions)).WithHint(`use one region, or reserved_ip = "each"`))
	}
}

func (v *specValidator) validateAccess(g *Group) {
	if g.TLS && v.spec.Key == "" && v.spec.KeyMissing == nil {
		v.addError(newSpecError(g, "tls needs the cluster to have a key").
			WithHint(`add key = file("flotilla.key") to the cluster block`))
	} else if g.TLS && g.Boot.Disabled {
		v.addError(newSpecError(g, "tls needs the boot step, which writes its files"))
	}
	if !userNamePattern.MatchString(g.User()) {
		v.addError(newSpecError(g, "%q is not a valid user name", g.SSHUser).
			WithHint("use up to 32 lower-case letters, digits, dots, hyphens and underscores, and start with a letter"))
	}
	if slices.ContainsFunc(g.SSHKeys, func(key string) bool { return strings.Contains(key, "PRIVATE KEY") }) {
		v.addError(newSpecError(g, "ssh_keys contains a private key").
			WithHint("use the public key, from the file that ends in .pub"))
	}
}

func (v *specValidator) validateReferences(g *Group) {
	for _, name := range slices.Concat(g.DependsOn, g.UsesDroplets) {
		if v.spec.findGroup(name) == nil {
			groupNames := lists.Map(v.spec.Groups, func(g Group) string { return g.Name })
			v.addError(newSpecError(g, "there is no group %q", name).WithClosestMatch(name, groupNames))
		}
	}
}

func (v *specValidator) validateFiles(g *Group) {
	if g.HasFiles() && g.Boot.Disabled {
		v.addError(newSpecError(g, "file, on_change and hosts need the boot step, which writes the files"))
	}
	if !g.Hosts {
		return
	}
	if g.ReservedIP != EachIP {
		v.addError(newSpecError(g, "hosts needs the addresses of the group's nodes before their droplets exist").
			WithHint(`use reserved_ip = "each"`))
		return
	}
	for _, name := range v.spec.ListGroupsWithoutOwnIPs() {
		if !slices.Contains(g.UsesDroplets, name) {
			v.addError(newSpecError(g, "Hosts needs the droplets of group %s", name).
				WithHint("add it to UsesDroplets"))
		}
	}
}

func (v *specValidator) validateUniqueness(g *Group) {
	firewall := store.ClusterName(v.spec.Name).FirewallName(g.Name)
	if other, exists := v.groupByFirewall[firewall]; exists {
		v.addError(newSpecError(g, "its name is the same as %q, or differs only in case", other).
			WithHint("rename one of the groups"))
	}
	v.groupByFirewall[firewall] = g.Name
	for _, name := range g.Nodes {
		key := store.NewNodeKey(name)
		if other, exists := v.groupByNode[key]; exists {
			v.addError(newSpecError(g, "node name %q is also used in group %q", name, other).
				WithHint("names must differ by more than case"))
			break
		}
		v.groupByNode[key] = g.Name
	}
	for _, ip := range g.IPs {
		if v.isIPListed[ip] || !ip.Is4() {
			v.addError(newSpecError(g, "%s in ips is listed twice, or is not an IPv4 address", ip))
		}
		v.isIPListed[ip] = true
	}
}

func (v *specValidator) validateVolumes(g *Group) {
	if len(g.Volumes) > maxVolumeCount {
		v.addError(newSpecError(g, "it has %d volumes, and the limit for a droplet is %d",
			len(g.Volumes), maxVolumeCount))
		return
	}
	for i, volume := range g.Volumes {
		if err := validateVolume(g, volume, g.Volumes[:i]); err != nil {
			v.addError(err)
		}
	}
}

func validateVolume(g *Group, volume Volume, previous []Volume) error {
	mountPath := volume.MountPath()
	switch {
	case !volumeNamePattern.MatchString(volume.Name):
		return newSpecError(g, "%q is not a valid volume name", volume.Name).
			WithHint("use up to 24 lower-case letters, digits, hyphens and underscores, and start with a letter")
	case volume.Size < 1 || volume.Size > MaxVolumeSize:
		return newSpecError(g, "volume %q: size must be from 1 to %d GiB, got %d",
			volume.Name, MaxVolumeSize, volume.Size)
	case volume.FilesystemType() != "ext4" && volume.FilesystemType() != "xfs":
		return newSpecError(g, `volume %q: filesystem must be "ext4" or "xfs", got %q`, volume.Name, volume.Filesystem)
	case !mountPathPattern.MatchString(mountPath) || systemPathPattern.MatchString(mountPath):
		return newSpecError(g, "volume %q: it cannot be mounted at %q", volume.Name, mountPath).
			WithHint("use a dedicated directory, like /var/lib/mysql, " +
				"of letters, digits, dots, hyphens and underscores")
	case volume.Mount != "" && g.Boot.Disabled:
		return newSpecError(g, "volume %q: mount needs the boot step", volume.Name).
			WithHint("remove mount, and mount the volume yourself")
	}
	for _, other := range previous {
		otherPath := other.MountPath()
		if other.Name == volume.Name {
			return newSpecError(g, "volume %q is defined twice", volume.Name)
		}
		if strings.HasPrefix(mountPath+"/", otherPath+"/") || strings.HasPrefix(otherPath+"/", mountPath+"/") {
			return newSpecError(g, "volume %q: mount path %q overlaps mount path %q of volume %q",
				volume.Name, mountPath, otherPath, other.Name)
		}
	}
	return nil
}

// isImageName reports whether one of the account's own images can have that name, which is free text.
func isImageName(name string) bool {
	return name != "" && name == strings.TrimSpace(name) && !strings.ContainsFunc(name, unicode.IsControl)
}
