package planner

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// A firewallDiff has the steps that give each group its firewall, by their position in a plan.
type firewallDiff struct {
	// referencedTags must exist before puts.
	referencedTags []string
	// puts follow the reservation of the IPs, and reattachments the creation of the droplets.
	puts, reattachments []pendingStep
	// earlyDeletions precede the node updates. revocations precede a prune, and lateDeletions follow it.
	earlyDeletions, revocations, lateDeletions []pendingStep
	// prunedRuleChanges describe the rules that a prune removes, including those that a decommission revokes.
	prunedRuleChanges []*api.Change
}

// buildFirewallRequests returns the request of each group that has a firewall, and rejects invalid rules.
func (d *draft) buildFirewallRequests(extraPeerIPs []netip.Addr) map[*api.Group]godo.FirewallRequest {
	requests := map[*api.Group]godo.FirewallRequest{}
	var errs []error
	for _, g := range state.ListGroups(d.cluster.Nodes) {
		if g.NoFirewall {
			continue
		}
		request, err := d.renderer.NewFirewallRequest(g, d.renderer.Views.Common, extraPeerIPs)
		if err == nil {
			requests[g] = request
		}
		errs = append(errs, err)
	}
	d.addError(diag.JoinDistinct(errs...)) // every group has the cluster's rules
	return requests
}

// listIngressRules omits a group whose rules are invalid, which buildFirewallRequests reports.
func (d *draft) listIngressRules(views userdata.Views) []api.Opening {
	var rules []api.Opening
	for _, g := range state.ListGroups(d.cluster.Nodes) {
		groupRules, _ := d.renderer.ListIngressRules(g, views.Common.Cluster)
		for _, rule := range groupRules {
			rule.Sensitive = rule.Sensitive && !d.cluster.Spec.ShowSensitive
			rules = append(rules, rule)
		}
	}
	return rules
}

// listExtraPeerIPs lets a node that awaits pruning connect until it is deleted.
func (d *draft) listExtraPeerIPs() []netip.Addr {
	var addresses []netip.Addr
	for _, s := range d.cluster.ListPrunable() {
		if !d.prune.isFirst && len(s.Droplets) > 0 && d.cluster.HasIP(s.Claim.IP) {
			addresses = append(addresses, s.Claim.IP)
		}
	}
	return addresses
}

func (d *draft) diffFirewalls() firewallDiff {
	cluster := d.cluster
	extraPeerIPs := d.listExtraPeerIPs()
	var diff firewallDiff
	requests := d.buildFirewallRequests(extraPeerIPs)
	undesired := maps.Clone(cluster.Firewalls)
	for _, g := range state.ListGroups(cluster.Nodes) {
		request, isDesired := requests[g]
		if !isDesired {
			continue
		}
		delete(undesired, strings.ToLower(g.Name))
		d.diffDesiredFirewall(&diff, plan.PutFirewall{Group: g.Name, ExtraPeerIPs: extraPeerIPs}, request)
		if !slices.ContainsFunc(cluster.NodesByGroup[g.Name], func(n *state.Node) bool { return !n.IsMissing() }) {
			action := plan.ReattachFirewall{Group: g.Name, ExtraPeerIPs: extraPeerIPs}
			diff.reattachments = append(diff.reattachments, pendingStep{action: action})
		}
	}
	for _, group := range lists.SortedKeys(undesired) {
		d.diffUndesiredFirewall(&diff, group)
	}
	d.noteUnownedFirewallRules()
	return diff
}

func (d *draft) diffDesiredFirewall(diff *firewallDiff, put plan.PutFirewall, request godo.FirewallRequest) {
	group := strings.ToLower(put.Group)
	firewall, exists := d.cluster.Firewalls[group]
	change := newChange(api.OpFirewall, api.ReasonDiffers, "", 0, "update the firewall of group %s", group)
	if !exists {
		change = newChange(api.OpFirewall, api.ReasonMissing, "", 0, "create the firewall of group %s", group)
		for _, other := range d.cluster.Listings.Firewalls {
			if other.Name == request.Name {
				d.addError(store.NewNameTakenError("firewall", other.Name).WithHint("rename it, or the cluster"))
			}
		}
	}
	isMislabeled := state.IsLabeledPublic(firewall.OutboundRules) && !state.IsLabeledPublic(request.OutboundRules)
	isCurrent := exists && firewall.Status != "failed" && lists.ContainsFold(firewall.Tags, request.Tags[0]) &&
		state.HaveEqualRules(state.NewUpdateRequest(firewall), request) && !isMislabeled
	if !isCurrent {
		put.ExistingID = firewall.ID
		d.ruleDiffs[put.Group] = d.diffRules(state.NewUpdateRequest(firewall), request)
		change.Differences = d.describeRuleDiff(put.Group, d.ruleDiffs[put.Group])
		if isMislabeled && len(change.Differences) == 0 {
			appendReason(change, ", to record that a source is sensitive")
		}
		diff.puts = append(diff.puts, pendingStep{put, change})
		diff.referencedTags = append(diff.referencedTags, state.ListReferencedTags(request)...)
		if !d.prune.isFirst {
			firewall.InboundRules = request.InboundRules // the rules at the time of the prune
		}
	}
	diff.addRevocation(group, firewall, d.listPrunedSources(), change)
	d.describeRevocation(change, put.Group, d.cluster.Firewalls[group], d.listPrunedIPs())
	if len(change.Differences) > 0 {
		diff.prunedRuleChanges = append(diff.prunedRuleChanges, change)
	}
}

// diffUndesiredFirewall deletes the firewall of a group that needs none, unless that group still has droplets.
func (d *draft) diffUndesiredFirewall(diff *firewallDiff, group string) {
	cluster := d.cluster
	firewall := cluster.Firewalls[group]
	isInSpec := slices.ContainsFunc(cluster.Nodes, func(n *state.Node) bool {
		return strings.EqualFold(n.Group,
			group)
	})
	hasRemovedDroplets := false
	for _, s := range cluster.RemovedStates {
		for _, droplet := range s.Droplets {
			hasRemovedDroplets = hasRemovedDroplets || droplet.Group == group
		}
	}
	isEarlyDeletionSafe := isInSpec || !hasRemovedDroplets || d.prune.isFirst
	isDeletedEarly := !d.isTeardown() && isEarlyDeletionSafe
	if !d.isTeardown() && !isDeletedEarly && len(d.prune.states) == 0 {
		return
	}
	sources := d.listPrunedSources()
	if targets := cluster.ListUnownedTargets(firewall); len(targets) > 0 {
		d.addResultNote(diag.ResourceKept, "firewall %s is kept, because it also applies to droplet %s",
			firewall.Name, lists.JoinTruncated(targets))
		if !isInSpec {
			sources = append(sources, lists.Map(slices.Collect(maps.Keys(cluster.Claims)), netip.Addr.String)...)
		}
		if tag := cluster.Name.ClusterTag(); d.isTeardown() && !cluster.TagsUsedByOthers[tag] {
			sources = append(sources, tag)
		}
		change := newChange(api.OpFirewall, api.ReasonRemovedFromSpec, "", 0,
			"remove the cluster's addresses from the firewall of group %s", group)
		diff.addRevocation(group, firewall, lists.SortedUnique(sources), change)
		d.describeRevocation(change, group, firewall, sources)
		return
	}
	change := newChange(api.OpFirewall, cmp.Or(d.prune.reasonCode, api.ReasonRemovedFromSpec), "", 0,
		"delete the firewall of group %s", group)
	diff.addRevocation(group, firewall, sources, change)
	deletion := pendingStep{plan.DeleteFirewall{ID: firewall.ID, Name: firewall.Name}, change}
	if isDeletedEarly {
		diff.earlyDeletions = append(diff.earlyDeletions, deletion)
	} else {
		diff.lateDeletions = append(diff.lateDeletions, deletion)
	}
}

// addRevocation removes sources from the firewall of group, if firewall has any of them.
func (diff *firewallDiff) addRevocation(group string, firewall godo.Firewall, sources []string, change *api.Change) {
	if _, isChanged := state.RevokeSources(firewall, sources); isChanged {
		action := plan.RevokeFirewallSources{Group: group, Label: "pruned", Sources: sources}
		diff.revocations = append(diff.revocations, pendingStep{action, change})
	}
}

// listPrunedSources is [draft.listPrunedIPs] without the IP of a decommissioned node, which must still reach its group.
func (d *draft) listPrunedSources() []string {
	return lists.Filter(d.listPrunedIPs(), func(address string) bool {
		return !slices.ContainsFunc(d.prune.decommissioned,
			func(n *state.Node) bool { return n.IP.String() == address })
	})
}

// listPrunedIPs returns the IPs of d.prune that no node keeps, including any that was released outside flotilla.
func (d *draft) listPrunedIPs() []string {
	var addresses []string
	for _, s := range d.prune.states {
		if address := s.Claim.IP; address.IsValid() && !d.cluster.IsIPDesired(address) {
			addresses = append(addresses, address.String())
		}
	}
	return lists.SortedUnique(addresses)
}

// planOrphanRevocations removes the orphaned IPs from the firewalls, as branches of d.steps.
// An interrupted run may have saved its firewalls and not its allocations.
func (d *draft) planOrphanRevocations() {
	sources := lists.Map(d.cluster.ListFreeOrphanedIPs(), netip.Addr.String)
	if len(sources) == 0 {
		return
	}
	for _, group := range lists.SortedKeys(d.cluster.Firewalls) {
		if _, isChanged := state.RevokeSources(d.cluster.Firewalls[group], sources); isChanged {
			d.steps.AddParallel(plan.RevokeFirewallSources{Group: group, Label: "orphaned", Sources: sources})
		}
	}
}

// noteUnownedFirewallRules names each unowned firewall that allows an IP which the plan releases.
func (d *draft) noteUnownedFirewallRules() {
	released := lists.Map(slices.Collect(maps.Keys(d.findReleasedIPs())), netip.Addr.String)
	if len(released) == 0 {
		return
	}
	for _, firewall := range lists.SortedValues(d.cluster.Listings.Firewalls) {
		_, isOwned := state.ParseFirewallGroup(d.cluster.Name, firewall)
		if _, allowsReleased := state.RevokeSources(firewall, released); allowsReleased && !isOwned {
			d.addResultNote(diag.StaleFirewallRule,
				"firewall %s does not belong to the cluster, and allows an IP that is released: remove that IP",
				firewall.Name)
		}
	}
}
