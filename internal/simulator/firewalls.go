package simulator

import (
	"net/http"
	"regexp"
	"slices"
	"time"
)

// A Firewall is a cloud firewall.
type Firewall struct {
	ID         string   `json:"id"`
	Name       string   `json:"name"`
	Tags       []string `json:"tags"`
	DropletIDs []int    `json:"droplet_ids"`
	Inbound    []Rule   `json:"inbound_rules"`
	Outbound   []Rule   `json:"outbound_rules"`

	ListedAt time.Time `json:"listed_at,omitzero"`
}

// A Rule allows ingress from Sources or egress to Destinations.
type Rule struct {
	Protocol     string  `json:"protocol"`
	Ports        string  `json:"ports"`
	Action       string  `json:"action,omitempty"` // any value other than "deny" allows
	Sources      Targets `json:"sources,omitzero"`
	Destinations Targets `json:"destinations,omitzero"`
}

// Targets are the sources or destinations of a rule.
type Targets struct {
	Addresses     []string `json:"addresses,omitempty"`
	Tags          []string `json:"tags,omitempty"`
	LoadBalancers []string `json:"load_balancer_uids,omitempty"`
}

var firewallNamePattern = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9.-]+$`)

func (s *Simulator) newFirewallHandler(handle func(*http.Request, *Firewall) apiResponse) handlerFunc {
	return newResourceHandler(func(r *http.Request) *Firewall {
		return findFirst(s.account.Firewalls, func(f *Firewall) bool { return f.ID == r.PathValue("id") })
	}, handle)
}

func renderFirewall(firewall *Firewall) object {
	return object{
		"id": firewall.ID, "name": firewall.Name, "status": "succeeded", "pending_changes": []object{},
		"tags": cloneNonNil(firewall.Tags), "droplet_ids": cloneNonNil(firewall.DropletIDs),
		"inbound_rules": cloneNonNil(firewall.Inbound), "outbound_rules": cloneNonNil(firewall.Outbound),
	}
}

func (s *Simulator) listFirewalls(r *http.Request) apiResponse {
	firewalls := filterItems(s.account.Firewalls, func(f *Firewall) bool { return isPast(f.ListedAt) })
	return paginate(r, "firewalls", firewalls, renderFirewall)
}

func getFirewall(_ *http.Request, firewall *Firewall) apiResponse {
	return apiResponse{http.StatusOK, object{"firewall": renderFirewall(firewall)}}
}

// decodeFirewall returns the firewall in the body of r, or nil and an error response if it is invalid.
func (s *Simulator) decodeFirewall(r *http.Request, id string) (*Firewall, apiResponse) {
	firewall, ok := decodeBody[Firewall](r)
	isDuplicate := func(other *Firewall) bool { return other.ID != id && other.Name == firewall.Name }
	switch {
	case !ok || !firewallNamePattern.MatchString(firewall.Name):
		return nil, badRequestResponse
	case slices.ContainsFunc(s.account.Firewalls, isDuplicate):
		return nil, newErrorResponse(http.StatusConflict, "conflict", "duplicate name")
	case len(firewall.Inbound)+len(firewall.Outbound) > 50, len(firewall.Tags) > 5, len(firewall.DropletIDs) > 10:
		return nil, new422Response("too many rules, tags or droplets")
	}
	referencedTags := slices.Clone(firewall.Tags)
	for _, rules := range [][]Rule{firewall.Inbound, firewall.Outbound} {
		for i, rule := range rules {
			tags := slices.Concat(rule.Sources.Tags, rule.Destinations.Tags)
			targetCount := len(tags) + len(rule.Sources.Addresses) + len(rule.Destinations.Addresses) +
				len(rule.Sources.LoadBalancers)
			if targetCount == 0 || targetCount > 1000 {
				return nil, new422Response("a rule needs 1 to 1000 sources or destinations")
			}
			hasAllPorts := rule.Ports == "0" || rule.Ports == "all"
			if s.hasFault(StrictPorts) && hasAllPorts {
				return nil, new422Response("You must specify a positive value for ports.")
			}
			if rule.Protocol == "icmp" || rule.Ports == "all" {
				rules[i].Ports = "0"
			}
			referencedTags = append(referencedTags, tags...)
		}
	}
	for _, tag := range referencedTags {
		if s.account.findTag(tag) == nil {
			return nil, new422Response("tag " + tag + " does not exist")
		}
	}
	firewall.ID = id
	return &firewall, apiResponse{}
}

func (s *Simulator) createFirewall(r *http.Request) apiResponse {
	firewall, rejection := s.decodeFirewall(r, formatUUID(s.account.allocateSerial()))
	if firewall == nil {
		return rejection
	}
	firewall.ListedAt = s.computeListedAt()
	s.account.Firewalls = append(s.account.Firewalls, firewall)
	return apiResponse{http.StatusAccepted, object{"firewall": renderFirewall(firewall)}}
}

func (s *Simulator) updateFirewall(r *http.Request, existing *Firewall) apiResponse {
	firewall, rejection := s.decodeFirewall(r, existing.ID)
	if firewall == nil {
		return rejection
	}
	*existing = *firewall
	return getFirewall(r, firewall)
}

func (s *Simulator) deleteFirewall(_ *http.Request, firewall *Firewall) apiResponse {
	s.account.Firewalls = slices.DeleteFunc(s.account.Firewalls, func(f *Firewall) bool { return f == firewall })
	return noContentResponse
}
