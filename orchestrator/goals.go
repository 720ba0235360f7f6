package orchestrator

import (
	"reflect"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/internal/planner"
)

// A Goal is the purpose of a run: [Up], [Reserve], [Replace], [Resize], [Failover], [Down], [Status], [Import],
// [UndoImport], [CreateSnapshot], [ListSnapshots], [RestoreSnapshot], [DeleteSnapshot], or a [SavedPlan].
type Goal interface{ newPlanner() planner.Planner }

// Up gives every node a droplet and its IP, and waits for its probe. A new droplet must also pass the
// boot probe, if this machine can run that over SSH. It updates the managed files of running nodes.
// Without Rollout, Up never replaces or resizes a droplet.
type Up struct {
	// Prune deletes the nodes that were removed from the spec.
	Prune bool `json:"prune,omitempty"`
	// Wait requires the boot probe, and also runs it on old droplets that have no probe.
	Wait bool `json:"wait,omitempty"`
	// Unchecked runs no probe, and ignores a failure of a group's Leave or Drain.
	Unchecked bool `json:"unchecked,omitempty"`
	// Volumes applies to the nodes and the volume blocks that are pruned.
	Volumes VolumePolicy `json:"volumes,omitempty"`
	// DeleteFirst deletes droplets before it creates others, if the account's limits require that.
	DeleteFirst bool `json:"delete_first,omitempty"`
	// SetID gives the spec's ID to a cluster that has none.
	SetID bool `json:"set_id,omitempty"`
	// Rollout also updates the stale nodes, one at a time: as [Resize] does if that suffices, and otherwise as
	// [Replace] does with Stale.
	Rollout bool `json:"rollout,omitempty"`
	// Timeout is for each replacement droplet to become ready; 0 is no limit.
	Timeout time.Duration `json:"timeout,omitempty"`
}

// Reserve only reserves the IPs, so that they can be used in DNS, certificates or
// allow-lists before any droplet exists. Each node then keeps its IP.
type Reserve struct{}

// Replace gives nodes a new droplet on the same IP, one node at a time. It disrupts no ready node while another
// node of its group is not ready, and deletes an old droplet only once the new droplet is ready. For a group
// with no probe, it checks the boot over SSH. If a replace is interrupted, running it again finishes it.
//
// If a new droplet fails, or Timeout or the context's deadline passes, the node is rolled back to its old
// droplet and the run ends. The rollback has its own timeout of ten minutes. Cancelling the context skips it.
type Replace struct {
	Nodes []string `json:"nodes,omitempty"` // or groups
	// Stale also selects every node that is stale, or would be once the others are replaced. It skips a
	// node that is stale only in its size, and a node with no volume and no peer unless it is Stateless.
	Stale bool `json:"stale,omitempty"`
	// Abort rolls back an interrupted replace or [RestoreSnapshot], and starts none.
	Abort bool `json:"abort,omitempty"`

	// Timeout is for each new droplet to become ready; 0 is no limit.
	Timeout time.Duration `json:"timeout,omitempty"`
	// DeleteFirst deletes an old droplet first if the account's limit requires that.
	DeleteFirst bool `json:"delete_first,omitempty"`
	// Unchecked runs no probe, and ignores a failure of a group's Drain.
	Unchecked bool `json:"unchecked,omitempty"`
	// NoRollback leaves a failed new droplet unchanged.
	NoRollback bool `json:"no_rollback,omitempty"`
}

// Resize gives droplets their group's size and keeps their disks, one node at a time and under the quorum rule
// of [Replace]. Each droplet is off meanwhile. It also powers on any droplet that an earlier resize has left off.
type Resize struct {
	Nodes []string `json:"nodes,omitempty"` // or groups
	// Stale also selects every node whose droplet has another size.
	Stale bool `json:"stale,omitempty"`
	// Unchecked runs no probe, and ignores a failure of a group's Drain.
	Unchecked bool `json:"unchecked,omitempty"`
}

// Failover moves a group's shared IP, and waits until it is assigned. It takes no lock.
type Failover struct {
	// Node may be a group, whose first standby to pass its probe gets the IP.
	Node string `json:"node,omitempty"`
	// Unchecked moves the IP even if the node fails its probe.
	Unchecked bool `json:"unchecked,omitempty"`
}

// Down deletes everything that the cluster owns. It needs only the spec's name and ID. If neither the
// spec nor the cluster has an ID, Groups must be nil or have a node or a group in common with the cluster.
type Down struct {
	// KeepIPs lets the next [Up] bootstrap a new cluster on the same addresses.
	KeepIPs bool `json:"keep_ips,omitempty"`
	// AnyID ignores the ID.
	AnyID   bool         `json:"any_id,omitempty"`
	Volumes VolumePolicy `json:"volumes,omitempty"`
}

// Status changes nothing. Its plan describes the cluster, and applying that plan probes each node once.
type Status struct {
	ByName bool // takes the nodes from the account, and only the name from the spec
}

// Import makes existing droplets nodes, with their reserved IPs and their volumes, which the cluster then owns.
// It only adds tags and the groups' firewalls. An imported node is replaced only by name.
type Import struct {
	Droplets []DropletImport `json:"droplets"`
	// Volumes is needed unless a droplet has one volume and its group one block.
	Volumes []VolumeImport `json:"volumes,omitempty"`
	// Unchecked continues if a firewall closes or opens ports, or if the listening ports cannot be read over SSH.
	Unchecked bool `json:"unchecked,omitempty"`
}

// UndoImport gives back the imported droplets of Nodes, with the IPs and the volumes that they came with.
type UndoImport struct {
	Nodes []string `json:"nodes"`
	// Unchecked continues if one of the droplets is a client of a remaining node, whose firewall will then block it.
	Unchecked bool `json:"unchecked,omitempty"`
}

// CreateSnapshot snapshots volumes concurrently. Each snapshot is crash-consistent.
// For ten minutes, running it again adds the volumes that the snapshot lacks.
type CreateSnapshot struct {
	Name  string   `json:"name"`
	Nodes []string `json:"nodes,omitempty"` // or groups; none selects all
}

// ListSnapshots changes nothing. Its report has the snapshots in its bill.
type ListSnapshots struct{}

// RestoreSnapshot gives nodes new volumes from a snapshot, and new droplets on the same IPs. It is an outage: all old
// droplets are off before any new droplet starts. The previous volumes are kept. If any node fails or the context's
// deadline passes, all are rolled back. If it is interrupted, running it again finishes it.
type RestoreSnapshot struct {
	Name  string   `json:"name"`
	Nodes []string `json:"nodes,omitempty"` // or groups; none selects all in the snapshot
	// Unchecked runs no probe, and accepts a snapshot that lacks a volume or was created with another key.
	Unchecked bool `json:"unchecked,omitempty"`
}

// DeleteSnapshot deletes a snapshot, which no other goal does.
type DeleteSnapshot struct {
	Name string `json:"name"`
}

func (g Import) newPlanner() planner.Planner          { return planner.Import(g) }
func (g UndoImport) newPlanner() planner.Planner      { return planner.UndoImport(g) }
func (g CreateSnapshot) newPlanner() planner.Planner  { return planner.CreateSnapshot(g) }
func (g ListSnapshots) newPlanner() planner.Planner   { return planner.ListSnapshots(g) }
func (g RestoreSnapshot) newPlanner() planner.Planner { return planner.RestoreSnapshot(g) }
func (g DeleteSnapshot) newPlanner() planner.Planner  { return planner.DeleteSnapshot(g) }

func (g Up) newPlanner() planner.Planner       { return planner.Up(g) }
func (g Reserve) newPlanner() planner.Planner  { return planner.Reserve(g) }
func (g Resize) newPlanner() planner.Planner   { return planner.Resize(g) }
func (g Failover) newPlanner() planner.Planner { return planner.Failover(g) }
func (g Status) newPlanner() planner.Planner   { return planner.Status(g) }

func (g Down) newPlanner() planner.Planner {
	return planner.Down{KeepIPs: g.KeepIPs, AnyID: g.AnyID, Volumes: g.Volumes}
}

func (g Replace) newPlanner() planner.Planner {
	if g.Abort {
		return planner.Abort{HasNodes: g.Stale || len(g.Nodes) > 0, Unchecked: g.Unchecked, NoRollback: g.NoRollback}
	}
	return planner.Replace{
		Nodes: g.Nodes, Stale: g.Stale, Timeout: g.Timeout,
		DeleteFirst: g.DeleteFirst, Unchecked: g.Unchecked, NoRollback: g.NoRollback,
	}
}

// validateGoal returns the planner of goal, if goal and spec are valid.
func validateGoal(spec Spec, goal Goal) (planner.Planner, error) {
	if !reflect.Indirect(reflect.ValueOf(goal)).IsValid() {
		return nil, diag.Errorf(diag.InvalidUsage, "the goal is nil")
	}
	if saved, isSaved := goal.(*SavedPlan); isSaved && !saved.isLoaded() {
		return nil, diag.Errorf(diag.InvalidUsage, "the saved plan does not come from LoadPlan")
	}
	return goal.newPlanner(), spec.Validate()
}
