package plan

import (
	"strings"

	"github.com/flotilla/flotilla/orchestrator/api"
)

// An Approval has everything that a saved plan permits. It lists writes and not steps, since the plan
// that resumes an interrupted run has other steps, and must be covered by the same approval.
type Approval struct {
	// Salt keys the approval's digests, together with the account's ID. That ID is not saved, so a digest
	// confirms a guess only for a reader who also has access to the account.
	Salt string `json:"salt"`
	// Settings has the spec's values that are never secret, by their description.
	Settings map[string]string `json:"settings"`
	// Inputs has a digest of each other part of the spec, by the part's description.
	Inputs map[string]string `json:"inputs"`
	Writes []Write           `json:"writes"`
	// NewDroplets has, by node name, the droplet that the plan creates, or puts in an older droplet's place.
	NewDroplets map[string]NewDroplet `json:"new_droplets,omitempty"`
	// Addresses has the IPs and the droplets that user_data and firewalls are rendered from, by their description.
	Addresses map[string]string `json:"addresses,omitempty"`
	// SSHKeys has the fingerprints for each group's new droplets, since the default keys differ between machines.
	SSHKeys map[string][]string `json:"ssh_keys,omitempty"`
	// OnlyCopyNodes are not replaced, even once the plan has given them a peer.
	OnlyCopyNodes []string `json:"only_copy_nodes,omitempty"`
	Order         Order    `json:"order"`
}

// A Write is one change to one of the user's resources. Writes to flotilla's own records are not listed.
type Write struct {
	Type   string `json:"type"` // RESOURCE.VERB
	Target string `json:"target"`
	Value  string `json:"value,omitempty"`
}

func (w Write) String() string {
	return strings.TrimSpace(w.Type + " " + w.Target + " " + w.Value)
}

// A NewDroplet identifies a droplet whose ID may not exist yet.
type NewDroplet struct {
	// ID is set if an earlier run has created the droplet.
	ID int `json:"id,omitempty"`
	// Generation is the lowest that the droplet can have. It is higher if a run has had to create it again.
	Generation int         `json:"generation"`
	Arrival    api.Arrival `json:"arrival"`
}
