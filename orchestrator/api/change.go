package api

// A Change is one entry of a plan.
type Change struct {
	Op Op `json:"op"`
	// Node is empty if the change applies to the whole cluster.
	Node string     `json:"node,omitempty"`
	Code ReasonCode `json:"code"`
	// Reason explains the change to a person. Programs use Code.
	Reason string `json:"reason"`
	// GenericReason is Reason without droplet IDs and addresses, so it is equal for similar changes.
	GenericReason string `json:"generic_reason"`
	// Differences are the values that the change replaces.
	Differences []Difference `json:"differences,omitempty"`
	// MonthlyCost is what the change adds to the bill, in dollars.
	MonthlyCost float64 `json:"monthly_cost,omitempty"`
}

// A Difference is the old and the new value of a setting. Old is empty for an addition, and New for a removal.
// Both are empty for user_data, which only the droplet has. A sensitive value is redacted.
type Difference struct {
	Setting string `json:"setting"`
	Old     string `json:"old,omitempty"`
	New     string `json:"new,omitempty"`
}

func (d Difference) String() string {
	switch {
	case d.Old == "" && d.New == "":
		return d.Setting + ": changed"
	case d.Old == "":
		return "+ " + d.Setting + ": " + d.New
	case d.New == "":
		return "- " + d.Setting + ": " + d.Old
	}
	return d.Setting + ": " + d.Old + " -> " + d.New
}

// An Op is the operation of a [Change].
type Op string

// The operations.
const (
	OpReserve        Op = "reserve"
	OpCreate         Op = "create" // also reserves and assigns the node's IP
	OpAssign         Op = "assign"
	OpUnassign       Op = "unassign"
	OpReplace        Op = "replace"
	OpUpdate         Op = "update" // delivers managed files over SSH
	OpTag            Op = "tag"
	OpMove           Op = "move" // to a project
	OpFirewall       Op = "firewall"
	OpProtect        Op = "protect" // sets or removes the protection
	OpVolume         Op = "volume"  // creates, attaches or grows a volume
	OpDeleteVolume   Op = "delete_volume"
	OpImport         Op = "import"
	OpUndoImport     Op = "undo_import" // gives an imported resource back
	OpSnapshot       Op = "snapshot"
	OpDeleteSnapshot Op = "delete_snapshot"
	OpResize         Op = "resize"
	OpBackups        Op = "backups"
	OpKey            Op = "key"    // records the fingerprint of the cluster's key
	OpID             Op = "id"     // records the ID of a cluster that had none
	OpUpload         Op = "upload" // an SSH key
	OpLeave          Op = "leave"
	OpDelete         Op = "delete"
	OpRelease        Op = "release"
	OpWait           Op = "wait" // for a droplet, or for another run
	OpTidy           Op = "tidy" // garbage collection of flotilla's own tags and projects
)

// A ReasonCode is the cause of a [Change]. Its value never changes, but a later release may add codes.
type ReasonCode string

// The reason codes.
const (
	ReasonMissing         ReasonCode = "missing"           // the resource does not exist yet
	ReasonLost            ReasonCode = "lost"              // it existed, and was deleted or released
	ReasonDiffers         ReasonCode = "differs"           // it differs from the spec, and is updated in place
	ReasonStale           ReasonCode = "stale"             // the droplet differs from the spec
	ReasonStaleDependency ReasonCode = "stale_dependency"  // it uses addresses of droplets that are replaced
	ReasonRequested       ReasonCode = "requested"         // the goal names the node
	ReasonUnassigned      ReasonCode = "unassigned"        // an IP or a volume is not on the node's droplet
	ReasonExternalIP      ReasonCode = "external_ip"       // an existing IP becomes the node's
	ReasonRemovedFromSpec ReasonCode = "removed_from_spec" // the spec no longer has the resource
	ReasonTeardown        ReasonCode = "teardown"          // the whole cluster is removed
	ReasonResumed         ReasonCode = "resumed"           // an earlier run was interrupted
	ReasonRestored        ReasonCode = "restored"          // the node returns to its old droplet
	ReasonFromSnapshot    ReasonCode = "from_snapshot"     // the node is restored from a snapshot
	ReasonDuplicate       ReasonCode = "duplicate"         // a resent request created the resource twice
	ReasonNeverServed     ReasonCode = "never_served"      // the replacement droplet was never in service
	ReasonObsolete        ReasonCode = "obsolete"          // flotilla's records are out of date
	ReasonLockHeld        ReasonCode = "lock_held"         // another run has the lock, or has left it
)
