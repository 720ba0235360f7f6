package state

import (
	"math"
	"net/netip"
	"slices"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
)

// All costs are in dollars per month.

const (
	// UnassignedIPCost is the price of a reserved IP that is on no droplet.
	UnassignedIPCost = 5.0
	// BackupCostRatio is the price of daily backups, relative to the droplet's size. Only the backups that
	// flotilla enabled are priced: those are daily, and no listing shows the plan of any others.
	BackupCostRatio = 0.3
)

// ComputeVolumeCost returns the price of size GiB.
func ComputeVolumeCost(size int) float64 { return float64(size) / 10 }

// ComputeSnapshotCost returns the price of a snapshot of one volume, whose billed size is size GiB.
func ComputeSnapshotCost(size float64) float64 { return max(0.06*size, 0.01) }

// AddBackupCost returns the price of a droplet with daily backups, given the price of its size.
func AddBackupCost(sizeCost float64) float64 { return RoundToCent(sizeCost * (1 + BackupCostRatio)) }

// RoundToCent rounds a sum of prices.
func RoundToCent(dollars float64) float64 { return math.Round(dollars*100) / 100 }

// SumDropletCosts returns the total price of droplets.
func SumDropletCosts(droplets []*Droplet) float64 {
	total := 0.0
	for _, d := range droplets {
		total += d.MonthlyCost
	}
	return total
}

// ComputeIPCost returns what address costs the cluster now. It is 0 for an assigned or an unowned IP.
func (c *Current) ComputeIPCost(address netip.Addr) float64 {
	isOwned := c.OwnsIP(address) || slices.Contains(c.OrphanedIPs, address)
	if c.IPs[address].DropletID == 0 && isOwned {
		return UnassignedIPCost
	}
	return 0
}

// ComputeBill returns the cluster's billed resources and their cost.
func (c *Current) ComputeBill() api.Bill {
	ownedIPs := c.ListOwnedIPs()
	bill := api.Bill{
		Droplets: len(c.Droplets), IPs: len(ownedIPs), Monthly: SumDropletCosts(lists.SortedValues(c.Droplets)),
		IdleIPs: lists.Filter(ownedIPs, func(address netip.Addr) bool { return c.ComputeIPCost(address) > 0 }),
	}
	for _, v := range c.AllVolumes() {
		cost := ComputeVolumeCost(v.Size)
		bill.Volumes++
		bill.Monthly += cost
		if c.Droplets[v.DropletID] == nil {
			bill.KeptVolumes = append(bill.KeptVolumes, api.KeptVolume{
				Name: v.Name, Size: v.Size, Monthly: cost, IsPrevious: slices.Contains(c.PreviousVolumes, v),
			})
		}
	}
	for _, snapshot := range c.ListSnapshots() {
		description := snapshot.Describe()
		bill.Snapshots = append(bill.Snapshots, description)
		bill.Monthly += description.Monthly
	}
	bill.HasUnlistedSnapshots = c.HasUnlistedSnapshots()
	bill.IdleMonthly = UnassignedIPCost * float64(len(bill.IdleIPs))
	bill.Monthly = RoundToCent(bill.Monthly + bill.IdleMonthly)
	return bill
}
