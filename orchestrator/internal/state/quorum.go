package state

import (
	"errors"
	"slices"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
)

// A rollout never disrupts a ready node while another node of its group is not ready.
// The planner checks that with the observed probe results, and the executor again before each node.

// ProbeResults has, by droplet ID, why each probed droplet is not ready, or nil if it is ready.
type ProbeResults map[int]error

// IsBootProbeUnavailable reports whether result means that this machine cannot run the boot probe on the droplet.
func IsBootProbeUnavailable(result error) bool {
	return diag.HasCode(result, diag.SSHKeyRejected, diag.NoCloudInit, diag.SSHNotInstalled)
}

// IsProbeUnavailable reports whether result means only that the droplet could not be probed.
func IsProbeUnavailable(result error) bool {
	return IsBootProbeUnavailable(result) || diag.HasCode(result, diag.HostKeyMismatch, diag.KeyMissing)
}

// ListQuorumMembers returns the nodes of group, and its removed nodes whose leave has not run.
func (r *Resolved) ListQuorumMembers(group string) []*Node {
	removed := lists.Filter(r.RemovedNodes, func(n *Node) bool { return n.Group == group && !n.Droplet.HasLeft })
	return slices.Concat(r.NodesByGroup[group], removed)
}

// ListReachableDroplets returns the droplets that peers can reach as nodes. A node with its own IP is reached only
// there.
func ListReachableDroplets(nodes ...*Node) []*Droplet {
	var droplets []*Droplet
	for _, n := range nodes {
		for _, d := range n.State.Droplets {
			if n.GroupSpec.ReservedIP != api.EachIP || n.cluster.FindAssignedDroplet(n.IP) == d {
				droplets = append(droplets, d)
			}
		}
	}
	return droplets
}

// DisruptsReadyDroplet reports whether disruptedIDs has a reachable droplet of the node that is ready, or may be.
func (n *Node) DisruptsReadyDroplet(disruptedIDs []int, results ProbeResults) bool {
	return slices.ContainsFunc(ListReachableDroplets(n), func(d *Droplet) bool {
		mayBeReady := results[d.ID] == nil || IsProbeUnavailable(results[d.ID])
		return mayBeReady && slices.Contains(disruptedIDs, d.ID)
	})
}

var (
	errNoDroplet      = errors.New("it has no droplet")
	errLacksIP        = errors.New("it does not have its IP")
	errCreating       = errors.New("it is still being created")
	errDeleting       = errors.New("a run has started to delete it")
	errVolumeDetached = errors.New("its volume is not attached")
	// ErrPoweredOff is the probe result of a droplet that is off.
	ErrPoweredOff = errors.New("it is powered off")
)

// CheckRunning returns why droplet d of the node cannot be ready whatever a probe returns, or nil.
func (n *Node) CheckRunning(d *Droplet) error {
	switch {
	case d.IsOff:
		return ErrPoweredOff
	case d.IsCreating:
		return errCreating
	case d.IsDeleting:
		return errDeleting
	case n.LacksVolume(d):
		return errVolumeDetached
	}
	return nil
}

// CheckReady returns why the node is not ready. It returns nil for a node that has never had a droplet.
func (n *Node) CheckReady(results ProbeResults) error {
	if n.IsMissing() && n.State.HadDroplet() {
		return errNoDroplet
	}
	if n.IsMissing() {
		return nil
	}
	err := errLacksIP
	for _, d := range ListReachableDroplets(n) {
		if err = results[d.ID]; err == nil {
			break
		}
	}
	return err
}

// CheckQuorum returns an error if disrupting those droplets of the node must wait for one of peers.
func (n *Node) CheckQuorum(disruptedIDs []int, peers []*Node, results ProbeResults) error {
	unready := lists.Filter(peers, func(peer *Node) bool { return peer != n && peer.CheckReady(results) != nil })
	if len(unready) == 0 || !n.DisruptsReadyDroplet(disruptedIDs, results) {
		return nil
	}
	first := unready[0]
	remedy := diag.Sprintf("fix that, or run %s first", diag.SuggestReplace(ListNames(unready)...))
	if first.IsRemoved() {
		remedy = diag.Sprintf("it awaits pruning, so run %s first", diag.SuggestPrune)
	} else if len(ListReachableDroplets(first)) == 0 || first.Droplet.IsDeleting || first.LacksVolume(first.Droplet) {
		remedy = diag.Sprintf("run %s first", diag.SuggestUp)
	}
	return diag.Errorf(diag.QuorumAtRisk, "taking %s down could cost group %s its quorum, since %s is not ready: %s",
		n.Name, first.Group, first.Name, first.CheckReady(results).Error()).
		WithHint("%s; %s skips this check", remedy, diag.SuggestUnchecked).WithNode(n.Name)
}
