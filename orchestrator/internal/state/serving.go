package state

import (
	"slices"

	"github.com/flotilla/flotilla/orchestrator/api"
)

// A node has several droplets while a replace is unfinished. Every command uses this file to tell them apart.

// FindServingDroplet returns the droplet that is the node now, or nil if s has no droplet. It is the oldest
// droplet that meets the first of these conditions that any meets. The volumes take precedence over the IP,
// since a droplet that was created with volumes starts nothing without them.
func (c *Current) FindServingDroplet(s *NodeState) *Droplet {
	if len(s.Droplets) < 2 {
		return s.NewestDroplet()
	}
	hasData := func(d *Droplet) bool { return d.Record.HasVolumes() && len(d.VolumeIDs) > 0 }
	hasTraffic := func(d *Droplet) bool {
		ip := c.IPByDroplet[d.ID]
		matchesClaim := ip == s.Claim.IP || !s.Claim.IP.IsValid()
		return !d.Record.HasVolumes() && ip.IsValid() && matchesClaim
	}
	conditions := []func(*Droplet) bool{
		func(d *Droplet) bool { return !d.IsOff && hasData(d) },
		func(d *Droplet) bool { return !d.IsOff && hasTraffic(d) },
		hasData,
		func(d *Droplet) bool { return !d.IsOff && d == s.Droplets[0] },
		hasTraffic,
	}
	for _, condition := range conditions {
		if index := slices.IndexFunc(s.Droplets, condition); index >= 0 {
			return s.Droplets[index]
		}
	}
	return s.Droplets[0]
}

// GatesReplacement reports whether the boot step blocks the node's replacement droplet until that has the IP.
func (n *Node) GatesReplacement() bool {
	return n.GroupSpec.ReservedIP == api.EachIP && !n.GroupSpec.Boot.Disabled
}

// IsBlockedAtBoot reports whether d is a gated replacement: it is newer than its node's
// serving droplet, and has neither the IP nor a volume.
func (r *Resolved) IsBlockedAtBoot(d *Droplet) bool {
	n := r.GetNode(d.Record.Node)
	if n == nil || n.IsMissing() || !n.GatesReplacement() {
		return false
	}
	ip := r.IPs[n.IP]
	isNewer := d.Record.Generation > n.Droplet.Record.Generation
	return isNewer && ip.DropletID != d.ID && !ip.IsLocked && len(d.VolumeIDs) == 0
}

// MayServe reports whether d is running, and lacks neither the IP nor the volumes that its boot waits for.
func (r *Resolved) MayServe(d *Droplet) bool {
	return !d.IsCreating && !d.IsOff && !r.IsBlockedAtBoot(d) && !d.LacksAllVolumes()
}

// HasVerifiedReplacement reports whether a newer droplet of the node of d may have passed its probes.
func (r *Resolved) HasVerifiedReplacement(d *Droplet) bool {
	return slices.ContainsFunc(r.NodeStates[d.Record.Node].Droplets, func(other *Droplet) bool {
		isNewer := other.Record.Generation > d.Record.Generation
		return isNewer && other.UnverifiedTag == "" && r.MayServe(other)
	})
}

// IsPartiallyReplaced reports whether a replace of the node has started and not finished.
func (n *Node) IsPartiallyReplaced() bool {
	lastOldGeneration, isTarget := n.cluster.RolloutTargets[n.Key()]
	droplets := n.State.Droplets
	hasNoReplacement := len(droplets) == 0 || droplets[0].Record.Generation <= lastOldGeneration
	awaitsReplacement := isTarget && hasNoReplacement
	return len(droplets) > 1 || awaitsReplacement
}

// HasOrphanedReplacement reports whether the node's only droplet is a replacement that has never
// served, because the old droplet was lost before the cutover.
func (n *Node) HasOrphanedReplacement() bool {
	d := n.Droplet
	if len(n.State.Droplets) != 1 || d.Arrival() != api.Replacing {
		return false
	}
	lacksIP := !n.cluster.IPByDroplet[d.ID].IsValid()
	if d.UnverifiedTag != "" {
		isBlockedOnIP := d.IsGated && lacksIP
		return isBlockedOnIP || d.LacksAllVolumes()
	}
	// A replacement from a release without unverified tags is recognized only by the rollout targets.
	lastOldGeneration, isTarget := n.cluster.RolloutTargets[n.Key()]
	return isTarget && d.Record.Generation > lastOldGeneration && lacksIP && d.LacksAllVolumes()
}

// LacksIP reports whether the node's IP is not on its serving droplet or, if it is shared, on any owned droplet.
func (n *Node) LacksIP() bool {
	assigned := n.cluster.FindAssignedDroplet(n.IP)
	if n.GroupSpec.ReservedIP == api.NoIP {
		return false
	}
	isOnOtherDroplet := !n.SharesIP() && assigned != n.Droplet
	return assigned == nil || isOnOtherDroplet
}

// IsInService reports whether the node's serving droplet is running, with its IP and its volumes.
func (n *Node) IsInService() bool {
	d := n.Droplet
	if !n.IsCreated() || d.IsOff || d.IsDeleting || n.HasOrphanedReplacement() {
		return false
	}
	return !n.LacksIP() && !n.LacksVolume(d)
}
