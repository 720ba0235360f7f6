package orchestrator

import (
	"net/netip"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/api"
)

// The desired state. See package [api] for the fields.
type (
	// A Spec is the desired state of a cluster.
	Spec = api.Spec
	// A Group is a set of nodes that share settings.
	Group = api.Group
	// Settings are the parameters of DigitalOcean's request to create a droplet.
	Settings = api.Settings
	// A Volume is a block storage volume that each node of a group has.
	Volume = api.Volume
	// A VolumePolicy selects what happens to the volumes of nodes that are removed.
	VolumePolicy = api.VolumePolicy
	// Fate is another name for [VolumePolicy].
	Fate = api.VolumePolicy
	// A DropletImport makes an existing droplet a node's.
	DropletImport = api.DropletImport
	// A VolumeImport selects the block of an imported droplet's volume.
	VolumeImport = api.VolumeImport
	// An IPMode selects which nodes of a group have a reserved IP.
	IPMode = api.IPMode
	// A Rule allows inbound traffic.
	Rule = api.Rule
	// A Protocol is an IP protocol that a firewall can filter.
	Protocol = api.Protocol
	// A PortRange includes both of its ends.
	PortRange = api.PortRange
	// A Probe tests whether a node is ready.
	Probe = api.Probe
	// An Attempt is one execution of a probe. See [Config.Prober].
	Attempt = api.Attempt
)

// The values of [IPMode].
const (
	EachIP   = api.EachIP   // one for each node
	NoIP     = api.NoIP     // none
	SharedIP = api.SharedIP // one for the group; see [Failover]
)

// The values of [VolumePolicy]. With neither, a node that has volumes is not removed.
const (
	KeepVolumes   = api.KeepVolumes // they are attached again if their node returns
	DeleteVolumes = api.DeleteVolumes
)

// The values of [Protocol]. ICMP has no ports.
const (
	TCP  = api.TCP
	UDP  = api.UDP
	ICMP = api.ICMP
)

// NodeNames returns the default names for a group of count nodes.
func NodeNames(cluster, group string, count int) []string {
	return api.NodeNames(cluster, group, count)
}

// Port returns the range that has only port.
func Port(port int) PortRange { return api.Port(port) }

// Anywhere returns the prefixes of all IPv4 and IPv6 addresses.
func Anywhere() []netip.Prefix { return api.Anywhere() }

// The inputs of a node's user_data and probes.
type (
	// A Cluster has the addresses of all nodes.
	Cluster = api.Cluster
	// A Node has the attributes that are known before its droplet exists.
	Node = api.Node
	// A Droplet has the attributes of a node that are known only after its droplet is created.
	Droplet = api.Droplet
	// Self is the node for which user_data or a probe is rendered.
	Self = api.Self
	// An Arrival tells a node whether to bootstrap a cluster or to join one.
	Arrival = api.Arrival
)

// The values of [Arrival]. A node is Founding only if flotilla can prove that its group is new.
const (
	Founding  = api.Founding  // the first droplet of an initial member
	Joining   = api.Joining   // the first droplet of a node that was added later
	Replacing = api.Replacing // the node has had a droplet before
)

// The results of planning and of a run.
type (
	// A Report describes a cluster at one point in time.
	Report = api.Report
	// A NodeStatus is a node with its existing resources.
	NodeStatus = api.NodeStatus
	// A VolumeStatus is an existing volume of a node.
	VolumeStatus = api.VolumeStatus
	// A State is the progress of a node.
	State = api.State
	// An Opening is an effective inbound rule of a group.
	Opening = api.Opening
	// A Change is one entry of a plan.
	Change = api.Change
	// A Difference is the old and the new value of a setting.
	Difference = api.Difference
	// An Op is the operation of a [Change]. Package [api] has the constants.
	Op = api.Op
	// A ReasonCode is the cause of a [Change]. Package [api] has the constants.
	ReasonCode = api.ReasonCode
	// A Quota is one of the account's limits, with a plan's demand on it.
	Quota = api.Quota
	// A Bill lists a cluster's billed resources.
	Bill = api.Bill
	// A KeptVolume is attached to none of the cluster's droplets, and is still billed.
	KeptVolume = api.KeptVolume
	// A VolumeSnapshot is a named set of snapshots of volumes.
	VolumeSnapshot = api.VolumeSnapshot
	// A Summary describes one cluster of an account.
	Summary = api.Summary
	// A Stray is a droplet that has a cluster's tags, and that the cluster does not own.
	Stray = api.Stray
	// An Event reports the progress of a node or of the whole run.
	Event = api.Event
	// A Stage is the operation in an [Event]. Package [api] has all constants.
	Stage = api.Stage
	// A Diagnostic is an error, a warning or a note, as data.
	Diagnostic = api.Diagnostic
	// A GroupError is an error in one group of a spec.
	GroupError = api.GroupError
	// A NodeError is an error that one or more nodes have in common.
	NodeError = api.NodeError
	// A Hint is a suggested remedy for an error.
	Hint = diag.Message
)

// The values of [State]. All but StateOff are in order of progress.
const (
	StateMissing  = api.StateMissing
	StateCreating = api.StateCreating
	StateActive   = api.StateActive
	StateAssigned = api.StateAssigned
	StateReady    = api.StateReady // its probe has passed
	StateOff      = api.StateOff
)

// The values of [Stage] in a node's last event.
const (
	Done    = api.StageDone
	Removed = api.StageRemoved
	Failed  = api.StageFailed
)

var (
	// ErrInputMissing may be wrapped by an error from a group's UserData to report that an input does not exist
	// yet. [Reserve] ignores that error, since an input such as a certificate may depend on the reserved IPs.
	ErrInputMissing = api.ErrInputMissing
	// ErrNotProbed may be wrapped by an error from [Config.Prober] to skip an attempt.
	// The run then does not wait for the node, and the error's text becomes a note.
	ErrNotProbed = api.ErrNotProbed
	// ErrNamesake reports that the account has a cluster with the spec's name and a different ID.
	ErrNamesake = api.ErrClusterIDMismatch
)

// Hints returns the suggested remedies of err and of every error that it wraps.
func Hints(err error) []Hint { return diag.Hints(err) }
