package plan

import "time"

// UpdateFiles delivers the managed files of some nodes of Group, one node at a time, and stops at the first failure.
// The executor selects the order, since a plan does not probe the nodes: those that are not ready come first.
// It skips a droplet whose files turn out to be current.
type UpdateFiles struct {
	Group    string       `json:"group"`
	Label    string       `json:"label,omitempty"`
	Droplets []DropletRef `json:"droplets"`
	// Replacements give their addresses to the files, in place of their nodes' serving droplets.
	Replacements []DropletRef `json:"replacements,omitempty"`
	// Exempt do not count for the group's quorum, since they may not become ready before this update.
	Exempt []NodeRef   `json:"exempt,omitempty"`
	Probes ProbePolicy `json:"probes"`
	// Timeout limits each wait for a node to be reachable or ready, in API time.
	Timeout time.Duration `json:"timeout"`
}

// Info implements [Action].
func (a UpdateFiles) Info() ActionInfo { return newInfo(EffectWrite, "files.update", a.Group, a.Label) }
