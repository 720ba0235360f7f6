package clusterfile

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/orchestrator/api"
)

// Identity returns a spec without groups, which is sufficient for [orchestrator.Down].
func (f *File) Identity() (orchestrator.Spec, error) {
	name, err := f.Name()
	d := f.rootScope.newDecoder(f.cluster)
	spec := orchestrator.Spec{
		Name: name, ID: strings.ToLower(d.decodeString("id", "")), Protect: d.decodeBool("protect", false),
	}
	if idErr := api.ValidateID(spec.ID); idErr != nil {
		d.addError(d.newAttributeError("id", "is not valid").WithHints(diag.Hints(idErr)...))
	}
	return spec, diag.JoinDistinct(err, d.joinErrors())
}

// Spec evaluates the attributes that do not depend on addresses. The other attributes
// are evaluated when the orchestrator calls the functions in the spec.
func (f *File) Spec() (orchestrator.Spec, error) {
	spec, err := f.Identity()
	spec.Secrets = f.listSecrets
	spec.ShowSensitive = f.engine.ShowSensitive
	spec.Key = f.key.text
	spec.KeyMissing = f.key.missingErr
	clusterDecoder := f.rootScope.newDecoder(f.cluster)
	defaults := clusterDecoder.decodeSettings(orchestrator.Group{})
	errs := []error{err, f.key.invalidErr, clusterDecoder.joinErrors()}
	nodeCount := 0
	for _, groupBlock := range f.groups {
		group, err := f.decodeGroup(groupBlock, spec.Name, defaults)
		spec.Groups = append(spec.Groups, group)
		errs = append(errs, err)
		nodeCount += len(group.Nodes)
		if nodeCount > api.MaxNodes {
			break // Validate rejects the spec
		}
	}
	if err := diag.JoinDistinct(errs...); err != nil {
		return spec, err
	}
	if err := addHostsDependencies(spec); err != nil {
		return spec, f.Locate(err)
	}
	return spec, f.Locate(spec.Validate())
}

func (f *File) decodeGroup(source *block, clusterName string, defaults orchestrator.Group) (orchestrator.Group, error) {
	d := f.rootScope.newDecoder(source)
	group := d.decodeSettings(defaults)
	group.Name = source.label
	group.Nodes = d.decodeNodeNames(clusterName)
	d.decodeRegions(&group)
	group.IPs = d.decodeExternalIPs()
	group.Stateless = d.decodeBool("stateless", false)
	d.decodeBlocks("volume", func(child *decoder) { group.Volumes = append(group.Volumes, child.decodeVolume()) })
	group.DependsOn = d.decodeDependencies()
	group.UsesDroplets = f.findDropletReferences(source)
	f.bindCallbacks(&group, d)
	f.bindFiles(&group, d)
	return group, d.joinErrors()
}

// decodeSettings returns group with its inherited settings overridden by the attributes of the block.
func (d *decoder) decodeSettings(group orchestrator.Group) orchestrator.Group {
	group.Size = d.decodeString("size", group.Size)
	group.Image = d.decodeString("image", group.Image)
	group.VPC = d.decodeString("vpc", group.VPC)
	group.Project = d.decodeString("project", group.Project)
	group.Tags = d.decodeStrings("tags", group.Tags)
	group.SSHKeys = d.decodeStrings("ssh_keys", group.SSHKeys)
	group.SSHUser = d.decodeString("ssh_user", group.SSHUser)
	group.ReservedIP = d.decodeIPMode(group.ReservedIP)
	group.SkipChecks = slices.Concat(group.SkipChecks, d.decodeStrings("skip_checks", nil))
	group.TLS = d.decodeBool("tls", group.TLS)
	group.IPv6 = d.decodeBool("ipv6", group.IPv6)
	group.Monitoring = d.decodeBool("monitoring", group.Monitoring)
	group.Backups = d.decodeBool("backups", group.Backups)
	group.NoFirewall = !d.decodeBool("firewall", !group.NoFirewall)
	d.decodeSingleBlock("boot", func(child *decoder) { child.decodeBootSettings(&group) })
	return group
}

// decodeRegions evaluates the region of each node of group, or only once if it does not depend on the node.
func (d *decoder) decodeRegions(group *orchestrator.Group) {
	var regions []string
	for index, name := range group.Nodes {
		nodeScope := d.scope.file.newRegionScope(orchestrator.Node{Name: name, Group: group.Name, Index: index})
		region, err := nodeScope.evaluateRegion(d.block)
		if err != nil {
			d.addError(err)
			return
		}
		regions = append(regions, strings.ToLower(region))
		if !nodeScope.hasResolvedNode() {
			break
		}
	}
	if distinct := lists.SortedUnique(regions); len(distinct) == 1 {
		group.Region = distinct[0]
	} else {
		group.Regions = regions
	}
}

// evaluateRegion returns the region of groupBlock, or else that of the cluster block.
func (s *scope) evaluateRegion(groupBlock *block) (string, error) {
	d := s.newDecoder(groupBlock)
	if region := d.decodeString("region", ""); region != "" || d.hasErrors() {
		return region, d.joinErrors()
	}
	d = s.newDecoder(s.file.cluster)
	region := d.decodeString("region", "")
	return region, d.joinErrors()
}

func (d *decoder) decodeBootSettings(group *orchestrator.Group) {
	boot := &group.Boot
	boot.Disabled = !d.decodeBool("enabled", !boot.Disabled)
	boot.NoOutbound = !d.decodeBool("outbound", !boot.NoOutbound)
	boot.NoBind = !d.decodeBool("bind", !boot.NoBind)
	boot.NoGuard = !d.decodeBool("guard", !boot.NoGuard)
	if text := d.decodeString("wait", ""); text != "" {
		waitTimeout, err := time.ParseDuration(strings.ToLower(text))
		if err != nil || waitTimeout < time.Second {
			d.addError(d.newAttributeError("wait",
				`must be a duration of at least 1s, such as "10m" or "90s", got %q`, text))
		}
		boot.Wait = waitTimeout
	}
}

func (d *decoder) decodeNodeNames(clusterName string) []string {
	previousErrorCount := len(d.errs)
	names := d.decodeStrings("names", nil)
	countValue, hasCount := d.decodeNonsensitive("count", cty.Number)
	hasNewErrors := len(d.errs) > previousErrorCount
	hasSizeAttribute := d.hasAttribute("count") || d.hasAttribute("names")
	switch {
	case hasCount && names != nil:
		d.addError(d.newAttributeError("count", "cannot be set together with names"))
	case hasCount:
		if count, ok := convertToInt(countValue, api.MaxNodes); ok {
			return orchestrator.NodeNames(clusterName, d.label, count)
		}
		d.addError(d.newAttributeError("count", "must be an integer from 0 to the limit of %d nodes", api.MaxNodes))
	case names == nil && !hasNewErrors && hasSizeAttribute:
		nullAttribute := "count"
		if !d.hasAttribute(nullAttribute) {
			nullAttribute = "names"
		}
		d.addError(d.newAttributeError(nullAttribute, "is null").
			WithHint("set a value, or omit the attribute for a single node"))
	case names == nil:
		return orchestrator.NodeNames(clusterName, d.label, 1)
	}
	return names
}

func (d *decoder) decodeVolume() orchestrator.Volume {
	volume := orchestrator.Volume{
		Name: strings.ToLower(d.label), Mount: d.decodeString("mount", ""),
		Filesystem: strings.ToLower(d.decodeString("filesystem", "")),
	}
	size, isValid := d.decodeNonsensitive("size", cty.Number)
	if isValid {
		volume.Size, isValid = convertToInt(size, api.MaxVolumeSize)
	}
	isSizeInvalid := !isValid || volume.Size == 0
	if isSizeInvalid && !d.hasErrors() {
		d.addError(d.newAttributeError("size", "must be an integer from 1 to %d (GiB)", api.MaxVolumeSize))
	}
	return volume
}

var ipModesByName = map[string]orchestrator.IPMode{
	"each": orchestrator.EachIP, "none": orchestrator.NoIP, "shared": orchestrator.SharedIP,
}

func (d *decoder) decodeIPMode(defaultMode orchestrator.IPMode) orchestrator.IPMode {
	value, isSet := d.decodeNonsensitive("reserved_ip", cty.String)
	if !isSet {
		return defaultMode
	}
	mode, ok := ipModesByName[strings.ToLower(value.AsString())]
	if !ok {
		d.addError(d.newAttributeError("reserved_ip", `must be "each", "none" or "shared", got %q`, value.AsString()))
	}
	return mode
}

func (d *decoder) decodeExternalIPs() (ips []netip.Addr) {
	for _, text := range d.decodeStrings("ips", nil) {
		ip, err := netip.ParseAddr(strings.TrimSpace(text))
		if err != nil {
			d.addError(d.newAttributeError("ips", "contains %q, which is not an IP address", text))
		}
		ips = append(ips, ip)
	}
	return ips
}

func (d *decoder) decodeDependencies() (groupNames []string) {
	if !d.hasAttribute("depends_on") {
		return nil
	}
	exprs, diags := hcl.ExprList(d.attributes["depends_on"].Expr)
	isValid := !diags.HasErrors()
	for _, expr := range exprs {
		reference, diags := hcl.AbsTraversalForExpr(expr)
		name, hasMember := getMemberName(reference)
		isValid = isValid && !diags.HasErrors() && hasMember && len(reference) == 2 && reference.RootName() == "group"
		groupNames = append(groupNames, name)
	}
	if !isValid {
		d.addError(d.newAttributeError("depends_on", "must be a list of group references, such as [group.db]"))
	}
	return groupNames
}

// findDropletReferences returns the names of the groups whose droplets are referenced
// by the user_data, on_change, or part, file and ready blocks of group, directly or through locals.
func (f *File) findDropletReferences(group *block) []string {
	isGroupReferenced := map[string]bool{}
	isLocalVisited := map[string]bool{}
	var visitExpression func(expr hcl.Expression, iteratorName string)
	visitExpression = func(expr hcl.Expression, iteratorName string) {
		for _, reference := range expr.Variables() {
			switch name, hasMember := getMemberName(reference); {
			case reference.RootName() == iteratorName:
			case reference.RootName() == "local" && f.locals[name] != nil && !isLocalVisited[name]:
				isLocalVisited[name] = true
				visitExpression(f.locals[name].Expr, "")
			case reference.RootName() == "droplet" && hasMember:
				isGroupReferenced[name] = true
			case reference.RootName() == "droplet": // the group is not statically known, so assume every group
				for _, groupName := range f.ListGroupNames() {
					isGroupReferenced[groupName] = true
				}
			}
		}
	}
	for _, name := range []string{"user_data", "on_change"} {
		if attribute := group.attributes[name]; attribute != nil {
			visitExpression(attribute.Expr, "")
		}
	}
	children := slices.Concat(group.listChildren("part"), group.listChildren("file"), group.listChildren("ready"))
	for _, child := range children {
		if child.forEach != nil {
			visitExpression(child.forEach, "")
		}
		for _, attribute := range child.attributes {
			visitExpression(attribute.Expr, child.iteratorName)
		}
	}
	return lists.SortedKeys(isGroupReferenced)
}
