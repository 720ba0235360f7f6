package planner

import (
	"slices"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/api"
)

const supportURL = "https://cloud.digitalocean.com/support"

// newDropletQuota does not count duplicates and superseded droplets, since every run deletes those first.
func (d *draft) newDropletQuota(need int) api.Quota {
	used := len(d.cluster.Listings.Droplets) - len(d.cluster.Duplicates)
	for _, s := range d.cluster.NodeStates {
		used -= len(s.SupersededDroplets)
	}
	return api.Quota{What: "droplets", Used: used, Need: need, Limit: d.Account.DropletLimit}
}

// newIPQuota does not count orphans, since every run uses or releases those first.
func (d *draft) newIPQuota() api.Quota {
	return api.Quota{
		What: "reserved IPs", Used: len(d.cluster.IPs) - len(d.cluster.ListFreeOrphanedIPs()),
		Need: len(d.cluster.ListNodesWithoutIP()), Limit: d.Account.IPLimit,
	}
}

// checkQuota lists quota in the plan, and rejects the plan if the demand exceeds the limit.
func (d *draft) checkQuota(quota api.Quota) {
	if quota.Need > 0 {
		d.quotas = append(d.quotas, quota)
	}
	if !quota.Fits() {
		total := quota.Used + quota.Need
		d.addError(diag.Errorf(diag.QuotaExceeded,
			"the account's limit on %s is %d short: the run needs %d more, and %d of %d are in use",
			quota.What, total-quota.Limit, quota.Need, quota.Used, quota.Limit).
			WithHint("lower count, or ask DigitalOcean to raise the limit to %d at %s", total, supportURL))
	}
}

// newRolloutQuota returns the droplet quota at the start of the first of updates.
// It counts each droplet that the plan's other updates add.
func (d *draft) newRolloutQuota(updates []*nodeUpdate, need int) api.Quota {
	quota := d.newDropletQuota(need)
	for _, u := range d.updates {
		quota.Used -= len(u.abandoned)
		if u.node.IsMissing() && !slices.Contains(updates, u) {
			quota.Used++
		}
	}
	if !d.prune.followsRollout {
		quota.Used -= len(d.listPrunedDroplets())
	}
	return quota
}

// allocateDropletQuota deletes old droplets first where the limit requires that, if the user has allowed it.
func (r Replace) allocateDropletQuota(d *draft, updates []*nodeUpdate) {
	quota := d.newRolloutQuota(updates, 1)
	for _, u := range updates {
		if u.droplet == nil {
			// The serving droplet is first in deleteAfterReady, and so is moved last.
			for r.DeleteFirst && !quota.Fits() && len(u.deleteAfterReady) > 0 {
				last := len(u.deleteAfterReady) - 1
				u.deleteBeforeCreate = append(u.deleteBeforeCreate, u.deleteAfterReady[last])
				u.deleteAfterReady = u.deleteAfterReady[:last]
				quota.Used--
			}
			if !quota.Fits() {
				d.addError(newReplacementQuotaError(quota, u))
				return
			}
			quota.Used++
		}
		quota.Used -= len(u.deleteAfterReady)
	}
}

func newReplacementQuotaError(quota api.Quota, u *nodeUpdate) error {
	err := newNodeError(diag.QuotaExceeded, u.node,
		"the account's limit on droplets does not allow a new droplet for %s: %d of %d are in use",
		u.node.Name, quota.Used, quota.Limit).WithHint("ask DigitalOcean to raise the limit at %s", supportURL)
	if len(u.deleteAfterReady) > 1 {
		err = err.WithHint("or run %s, which deletes the droplet of an earlier attempt", diag.SuggestAbort)
	}
	if quota.Used-len(u.deleteAfterReady) < quota.Limit {
		err = err.WithHint("with %s the old droplet is deleted first; "+
			"if the new droplet then fails, there is no rollback",
			diag.SuggestDeleteFirst)
	}
	return err
}

// scheduleSurges has each gated replacement created as early as the droplet limit and its user_data allow.
func (d *draft) scheduleSurges(updates []*nodeUpdate) {
	quota := d.newRolloutQuota(updates, 0)
	finishedCount := 0
	finishUpdates := func(count int) {
		for ; finishedCount < count; finishedCount++ {
			quota.Used -= len(updates[finishedCount].listDeleted())
		}
	}
	groupEnds := map[string]int{} // the number of updates after which each group is finished
	for index, u := range updates {
		n := u.node
		hasOldDroplet := len(u.deleteAfterReady) > 0
		isResumedOrHasOld := u.droplet != nil || hasOldDroplet
		u.isSurge = u.isReplacement() && n.GatesReplacement() && len(u.deleteBeforeCreate) == 0 && isResumedOrHasOld
		groupEnds[n.Group] = index + 1
		for _, group := range n.GroupSpec.UsesDroplets {
			finishUpdates(groupEnds[group])
		}
		if u.droplet == nil {
			quota.Need++
			for !quota.Fits() && finishedCount < index {
				finishUpdates(finishedCount + 1)
			}
		}
		u.startAfterIndex = finishedCount
		if !u.isSurge {
			finishUpdates(index + 1)
		}
	}
	d.noteSurgeCost(updates)
}

// billedHoursPerMonth is the number of hours that a droplet's monthly price covers.
const billedHoursPerMonth = 672

// noteSurgeCost states the cost of the most surge droplets that exist at once, if that is more than one.
func (d *draft) noteSurgeCost(updates []*nodeUpdate) {
	maxCount := 0
	maxCost := 0.0
	for index, last := range updates {
		count := 0
		cost := 0.0
		for _, u := range updates[max(last.startAfterIndex, index+1-maxSurge) : index+1] {
			if !u.isSurge || len(u.deleteAfterReady) == 0 {
				continue
			}
			count++
			if u.droplet != nil { // an earlier run has created it
				cost += u.droplet.MonthlyCost
			} else {
				cost += d.computeDropletCost(u.node.GroupSpec)
			}
		}
		maxCount = max(maxCount, count)
		maxCost = max(maxCost, cost)
	}
	if maxCount > 1 {
		d.addNote(diag.SurgeCost, "nodes are replaced one at a time; up to %d new droplets are created in advance, "+
			"for $%.3f an hour beside the old droplets", maxCount, maxCost/billedHoursPerMonth)
	}
}
