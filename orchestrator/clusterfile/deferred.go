package clusterfile

import (
	"net/netip"
	"strconv"
	"strings"

	"github.com/zclconf/go-cty/cty"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/template"
	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/orchestrator/api"
)

type probeFunc = func(orchestrator.Self, *orchestrator.Cluster) (orchestrator.Probe, error)

// bindCallbacks sets the functions of group that evaluate the attributes that depend on addresses.
func (f *File) bindCallbacks(group *orchestrator.Group, d *decoder) {
	groupBlock := d.block
	if d.hasAttribute("user_data") && len(groupBlock.listChildren("part")) > 0 {
		d.addError(d.newAttributeError("user_data", "cannot be set together with part blocks").
			WithHint("move the value of user_data to another part block"))
	}
	group.UserData = func(self orchestrator.Self, cluster *orchestrator.Cluster) (cloudinit.UserData, error) {
		nodeDecoder := f.getClusterScope(cluster).newNodeScope(self).newDecoder(groupBlock)
		userData := nodeDecoder.decodeUserData()
		return userData, nodeDecoder.joinErrors()
	}
	group.Allow = func(cluster *orchestrator.Cluster) ([]orchestrator.Rule, error) {
		return f.getClusterScope(cluster).evaluateRules(f.cluster, groupBlock)
	}
	group.Ready = f.bindProbe(d, "ready")
	group.Leave = f.bindProbe(d, "leave")
	group.Drain = f.bindProbe(d, "drain")
}

// bindProbe returns nil if the group has no block of blockType, which is determined in the load phase.
func (f *File) bindProbe(d *decoder, blockType string) probeFunc {
	hasBlock := false
	d.decodeSingleBlock(blockType, func(child *decoder) {
		hasBlock = true
		if blockType != "ready" && len(child.attributes) == 0 {
			child.addError(child.newAttributeError("ssh", "or %s.command must be set", blockType))
		}
	})
	if !hasBlock {
		return nil
	}
	return func(self orchestrator.Self, cluster *orchestrator.Cluster) (orchestrator.Probe, error) {
		return f.getClusterScope(cluster).newNodeScope(self).evaluateProbe(d.block, blockType)
	}
}

func (s *scope) evaluateProbe(groupBlock *block, blockType string) (orchestrator.Probe, error) {
	var probe orchestrator.Probe
	d := s.newDecoder(groupBlock)
	d.decodeBlocks(blockType, func(child *decoder) { probe = child.decodeProbe() })
	return probe, d.joinErrors()
}

// evaluateRules decodes the allow blocks of parents.
func (s *scope) evaluateRules(parents ...*block) ([]orchestrator.Rule, error) {
	var rules []orchestrator.Rule
	var errs []error
	for _, parent := range parents {
		d := s.newDecoder(parent)
		d.decodeBlocks("allow", func(child *decoder) { rules = append(rules, child.decodeRule()) })
		errs = append(errs, d.errs...)
	}
	return rules, diag.JoinDistinct(errs...)
}

func (d *decoder) decodeUserData() (parts cloudinit.UserData) {
	if d.hasAttribute("user_data") {
		if part, isSet := d.decodePart("user_data"); isSet {
			return cloudinit.UserData{part}
		}
	}
	d.decodeBlocks("part", func(child *decoder) {
		part, _ := child.decodePart("content")
		part.ContentType = child.decodeString("content_type", "")
		part.Filename = child.decodeString("filename", "")
		part.MergeType = child.decodeString("merge_type", "")
		parts = append(parts, part)
	})
	return parts
}

func (d *decoder) decodePart(attributeName string) (part cloudinit.Part, isSet bool) {
	value, isSet := d.decodeValue(attributeName, cty.String)
	if isSet {
		part.Content, part.Redacted, _ = template.ConvertToText(value) // cannot fail for a string
	}
	part.Shown = d.scope.file.engine.ShowSensitive
	part.Values = lists.Map(d.interpolations, convertInterpolation)
	return part, isSet
}

func convertInterpolation(source template.Interpolation) cloudinit.Value {
	return cloudinit.Value{Name: source.Name, Lead: source.LinePrefix, Text: source.Text, Secret: source.IsSecret}
}

func (d *decoder) isRedacted(value cty.Value) bool {
	return template.IsSensitive(value) && !d.scope.file.engine.ShowSensitive
}

func (d *decoder) decodeRule() orchestrator.Rule {
	rule := orchestrator.Rule{Protocol: api.Protocol(strings.ToLower(d.decodeString("protocol", "tcp")))}
	ports := d.decodeStrings("ports", nil)
	if ports == nil && rule.Protocol != orchestrator.ICMP && !d.hasErrors() {
		d.addError(d.newAttributeError("ports", "is required").
			WithHint(`write ports = [443], or ports = ["1-65535"] for all ports`))
	}
	for _, text := range ports {
		portRange, ok := parsePortRange(text)
		if !ok {
			d.addError(d.newAttributeError("ports",
				`contains %q, which is neither a port nor a range such as "30000-32767"`, text))
		}
		rule.Ports = append(rule.Ports, portRange)
	}
	if d.hasAttribute("from") {
		d.decodeRuleSources(&rule)
	} else {
		rule.From = orchestrator.Anywhere()
	}
	return rule
}

func parsePortRange(text string) (orchestrator.PortRange, bool) {
	firstText, lastText, isRange := strings.Cut(strings.ReplaceAll(text, " ", ""), "-")
	if !isRange {
		lastText = firstText
	}
	first, firstErr := strconv.Atoi(firstText)
	last, lastErr := strconv.Atoi(lastText)
	return orchestrator.PortRange{First: first, Last: last}, firstErr == nil && lastErr == nil
}

// decodeRuleSources decodes the from attribute into rule.
func (d *decoder) decodeRuleSources(rule *orchestrator.Rule) {
	sources, ok := d.decodeValue("from", cty.List(cty.String))
	if !ok {
		// Treating null as unset, as other attributes do, would allow every source address.
		if !d.hasErrors() {
			d.addError(d.newAttributeError("from", "is null").
				WithHint("write [] to allow no source, or omit the attribute to allow every source"))
		}
		return
	}
	rule.Sensitive = template.IsSensitive(sources)
	for _, source := range convertToStrings(sources) {
		source = strings.TrimSpace(source)
		switch sourceType, name, _ := strings.Cut(source, ":"); strings.ToLower(sourceType) {
		case "tag":
			rule.Tags = append(rule.Tags, name)
			continue
		case "load_balancer":
			rule.LoadBalancers = append(rule.LoadBalancers, strings.ToLower(name))
			continue
		}
		prefix, err := parseAddressOrPrefix(source)
		if err != nil {
			if d.isRedacted(sources) {
				source = template.Redacted
			}
			d.addError(d.newAttributeError("from",
				"contains %q, which is neither an IP address nor a CIDR block such as 192.0.2.0/24", source).
				WithHint(`from also accepts "tag:NAME" and "load_balancer:ID"`))
		}
		rule.From = append(rule.From, prefix)
	}
}

func parseAddressOrPrefix(text string) (netip.Prefix, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return address.Prefix(address.BitLen())
	}
	return netip.ParsePrefix(text)
}

func (d *decoder) decodeProbe() orchestrator.Probe {
	const maxPort = 65535
	probe := orchestrator.Probe{Dir: d.scope.file.dir}
	revealAttribute := func(name string, expectedType cty.Type) (cty.Value, bool) {
		value, ok := d.decodeValue(name, expectedType)
		if !ok {
			return value, false
		}
		probe.Sensitive = probe.Sensitive || d.isRedacted(value)
		return template.Reveal(value), true
	}
	if value, ok := d.decodeNonsensitive("tcp", cty.Number); ok {
		port, isValid := convertToInt(value, maxPort)
		if !isValid || port == 0 {
			d.addError(d.newAttributeError("tcp", "must be a port from 1 to %d", maxPort))
		}
		probe.TCP = port
	}
	if value, ok := revealAttribute("http", cty.String); ok {
		probe.HTTP = value.AsString()
	}
	if value, ok := revealAttribute("ssh", cty.String); ok {
		probe.SSH = value.AsString()
	}
	if value, ok := revealAttribute("command", cty.List(cty.String)); ok {
		probe.Command = convertToStrings(value)
	}
	return probe
}
