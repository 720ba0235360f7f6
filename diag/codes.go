package diag

// A Code identifies the cause of an error, a warning or a note. Its value never changes,
// but a later release may add codes, and may replace [Unknown] with a more specific one.
type Code string

// General codes.
const (
	Unknown     Code = "unknown"     // no more specific code applies
	Internal    Code = "internal"    // a bug in flotilla
	Interrupted Code = "interrupted" // the context was cancelled, as by a signal
	Timeout     Code = "timeout"     // a deadline passed
)

// Invalid input. Nothing was changed.
const (
	InvalidUsage        Code = "invalid_usage"  // a command's flags or arguments, or a goal's options
	InvalidConfig       Code = "invalid_config" // the API token or address
	ClusterFileNotFound Code = "cluster_file_not_found"
	InvalidClusterFile  Code = "invalid_cluster_file"
	InvalidVariable     Code = "invalid_variable"   // a variable's name, type or value
	InvalidExpression   Code = "invalid_expression" // an expression or template cannot be parsed or evaluated
	MissingInput        Code = "missing_input"      // a file or variable that an expression needs
	SensitiveValue      Code = "sensitive_value"    // a secret would be printed
	InvalidSpec         Code = "invalid_spec"
	DependencyCycle     Code = "dependency_cycle"
	UnknownNode         Code = "unknown_node"
	InvalidUserData     Code = "invalid_user_data"
	UserDataTooLarge    Code = "user_data_too_large"
	InvalidProbe        Code = "invalid_probe"
	InvalidFirewallRule Code = "invalid_firewall_rule"
)

// The cluster's key.
const (
	InvalidKey    Code = "invalid_key"
	KeyMissing    Code = "key_missing"
	KeyMismatch   Code = "key_mismatch" // it is not the key that the cluster was created with
	KeyInUserData Code = "key_in_user_data"
)

// The API and the account.
const (
	APIError             Code = "api_error"             // a response with an error status
	Unauthorized         Code = "unauthorized"          // status 401
	Forbidden            Code = "forbidden"             // status 403: the token lacks a scope
	IndeterminateOutcome Code = "indeterminate_outcome" // a request may or may not have taken effect
	ActionFailed         Code = "action_failed"         // an accepted request had no effect
	AccountLocked        Code = "account_locked"
	QuotaExceeded        Code = "quota_exceeded"
	NameTaken            Code = "name_taken"           // an unowned resource has a name that the cluster needs
	ResourceNotFound     Code = "resource_not_found"   // a region, size, image, VPC, project or SSH key
	ResourceUnavailable  Code = "resource_unavailable" // it exists, but cannot be used with the group's other settings
	AmbiguousImage       Code = "ambiguous_image"      // several of the account's images have that name
	AmbiguousSSHKey      Code = "ambiguous_ssh_key"
	NoSSHKey             Code = "no_ssh_key" // none of the account's SSH keys is the user's
)

// The cluster as a whole.
const (
	ClusterNotFound    Code = "cluster_not_found"
	ClusterIDMismatch  Code = "cluster_id_mismatch" // the account has another cluster of that name
	ClusterIDInUse     Code = "cluster_id_in_use"   // a cluster of another name has that ID
	ClusterProtected   Code = "cluster_protected"
	UnsupportedFormat  Code = "unsupported_format" // a later release has stored the cluster
	LockHeld           Code = "lock_held"
	LockLost           Code = "lock_lost"
	PlanChanged        Code = "plan_changed"        // the account changed between plan and apply
	PlanInputsChanged  Code = "plan_inputs_changed" // a saved plan has another spec, key or account
	DiffUnavailable    Code = "diff_unavailable"    // a node's user_data cannot be read
	InvalidPlanFile    Code = "invalid_plan_file"
	SnapshotMismatch   Code = "snapshot_mismatch"   // the snapshot was observed for another spec or goal
	PruneRequired      Code = "prune_required"      // nodes or IPs were removed from the spec and still exist
	ResourceKept       Code = "resource_kept"       // a resource is not deleted, and may be billed
	TeardownUnfinished Code = "teardown_unfinished" // a down was interrupted
	DeletesFirst       Code = "deletes_first"       // old droplets are deleted before new ones exist
)

// Reserved IPs and firewalls.
const (
	IPConflict         Code = "ip_conflict" // a node cannot have the IP that the spec gives it
	IPOnUnownedDroplet Code = "ip_on_unowned_droplet"
	IPReleased         Code = "ip_released"     // it was released outside flotilla
	AddressMissing     Code = "address_missing" // user_data needs an address that does not exist yet
	NoSharedIP         Code = "no_shared_ip"
	NoStandby          Code = "no_standby"
	StaleFirewallRule  Code = "stale_firewall_rule" // an unowned firewall allows an IP that is released
)

// Nodes and droplets.
const (
	NodeMissing          Code = "node_missing" // it has no running droplet
	NodePoweredOff       Code = "node_powered_off"
	NodeIncomplete       Code = "node_incomplete" // its droplet lacks its IP or a volume
	NodeStale            Code = "node_stale"
	NodeUnchanged        Code = "node_unchanged"
	UnmanagedDroplet     Code = "unmanaged_droplet" // it has the cluster's tags and is not owned
	DropletVanished      Code = "droplet_vanished"  // an accepted create request left no droplet
	DeletePending        Code = "delete_pending"    // an earlier run started to delete the droplet
	PowerCut             Code = "power_cut"         // the droplet ignored a shutdown
	DependencyFailed     Code = "dependency_failed"
	InitialMembersDiffer Code = "initial_members_differ" // a group would bootstrap with two versions of user_data
	GroupJoins           Code = "group_joins"            // a new group joins and does not bootstrap
)

// Rolling updates.
const (
	ReplaceUnfinished   Code = "replace_unfinished"
	OrphanedReplacement Code = "orphaned_replacement" // the old droplet is gone, and the new one has never served
	OldDropletDeleted   Code = "old_droplet_deleted"
	SurgeCost           Code = "surge_cost"     // replacement droplets are billed beside the old ones
	UpdateSkipped       Code = "update_skipped" // an earlier node's update failed
	RolledBack          Code = "rolled_back"
	RollbackFailed      Code = "rollback_failed"
	ResizeUnfinished    Code = "resize_unfinished"
	ResizeRejected      Code = "resize_rejected"
	DiskTooLarge        Code = "disk_too_large" // the new size has a smaller disk
)

// Managed files.
const (
	InvalidFile      Code = "invalid_file"
	FileUpdateFailed Code = "file_update_failed"
	FilesRestored    Code = "files_restored"  // a node has its previous files again
	FilesSimulated   Code = "files_simulated" // an update was recorded, and sent to no node
)

// Health checks and SSH.
const (
	NodeNotReady        Code = "node_not_ready"
	QuorumAtRisk        Code = "quorum_at_risk"
	ProbeFailed         Code = "probe_failed"  // a node did not become ready
	ProbeBlocked        Code = "probe_blocked" // the firewall blocks the probe's port
	ProbeSkipped        Code = "probe_skipped"
	BootFailed          Code = "boot_failed"
	BootInProgress      Code = "boot_in_progress"
	BootUnverified      Code = "boot_unverified" // the boot probe is unavailable
	NoCloudInit         Code = "no_cloud_init"
	SSHNotInstalled     Code = "ssh_not_installed"
	SSHLoginFailed      Code = "ssh_login_failed"
	SSHKeyRejected      Code = "ssh_key_rejected"
	HostKeyMismatch     Code = "host_key_mismatch"
	RemoteCommandFailed Code = "remote_command_failed"
	DrainFailed         Code = "drain_failed"
	DrainSkipped        Code = "drain_skipped"
	LeaveFailed         Code = "leave_failed"
	LeaveSkipped        Code = "leave_skipped"
)

// Volumes and data.
const (
	VolumePolicyRequired  Code = "volume_policy_required" // choose whether to keep or delete volumes
	VolumeInUse           Code = "volume_in_use"
	VolumeLost            Code = "volume_lost" // a restored volume was deleted, and the node has an older one
	VolumeRenamed         Code = "volume_renamed"
	VolumeImmutable       Code = "volume_immutable" // its size cannot shrink, nor its region or filesystem change
	VolumeNotBackedUp     Code = "volume_not_backed_up"
	UnownedVolumeAttached Code = "unowned_volume_attached"
	MountPathHasData      Code = "mount_path_has_data"
	MountPathUnverified   Code = "mount_path_unverified"
	OnlyCopyOfData        Code = "only_copy_of_data" // a boot disk may have the only copy of a node's data
)

// Imports.
const (
	ImportRejected       Code = "import_rejected" // the droplet cannot become that node's, or cannot be given back
	ImportUnfinished     Code = "import_unfinished"
	ResourcesImported    Code = "resources_imported"     // the cluster now owns resources that it did not create
	PortsChanged         Code = "ports_changed"          // the group's firewall closes or opens ports of a droplet
	FirewallNotInherited Code = "firewall_not_inherited" // an unowned firewall refers to a droplet by its ID
)

// Snapshots of volumes.
const (
	SnapshotNotFound   Code = "snapshot_not_found"
	SnapshotExists     Code = "snapshot_exists"
	SnapshotLimit      Code = "snapshot_limit"       // a volume has too many snapshots, or too recent a snapshot
	SnapshotIncomplete Code = "snapshot_incomplete"  // it lacks a node or a volume
	PeerOutsideRestore Code = "peer_outside_restore" // a member with newer data could overwrite the restored data
	RestoreOutage      Code = "restore_outage"
	RestoreUnfinished  Code = "restore_unfinished"
)
