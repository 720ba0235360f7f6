package ui

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator"
)

// PrintClusters prints a row for each cluster, followed by the billed resources that the table does not show.
func (p *Printer) PrintClusters(clusters []orchestrator.Summary, unassignedIPs []netip.Addr, now time.Time) {
	rows := [][]string{{"CLUSTER", "AGE", "DROPLETS", "IPS", "MONTHLY COST", ""}}
	var notes []string
	unownedIPs := unassignedIPs
	for _, cluster := range clusters {
		bill := cluster.Bill
		details := ""
		if len(bill.IdleIPs) > 0 {
			details = "billed while unassigned: " + joinAddresses(bill.IdleIPs)
		}
		rows = append(rows, []string{
			cluster.Name, formatAge(cluster.Created, now), strconv.Itoa(bill.Droplets), strconv.Itoa(bill.IPs),
			formatDollars(bill.Monthly), details,
		})
		unownedIPs = lists.Filter(unownedIPs, func(ip netip.Addr) bool { return !slices.Contains(bill.IdleIPs, ip) })
		for _, note := range listClusterNotes(cluster) {
			notes = append(notes, cluster.Name+": "+note)
		}
	}
	if len(clusters) == 0 {
		p.Printf("The account has no clusters.\n")
	} else {
		p.printTable("", rows)
	}
	if len(unownedIPs) > 0 {
		p.Printf("\nBilled while unassigned, and not reserved by any cluster:\n")
		p.printTable("  ", [][]string{{joinAddresses(unownedIPs)}})
	}
	p.PrintNotes(notes...)
}

func listClusterNotes(cluster orchestrator.Summary) []string {
	notes := append(describeKeptVolumes(cluster.Bill), describeSnapshots(cluster.Bill)...)
	if cluster.Lock != "" {
		notes = append(notes, cluster.Lock)
	}
	if cluster.HalfReplaced != nil {
		notes = append(notes, fmt.Sprintf("a replace of %s is unfinished, so both old and new droplets are billed",
			lists.JoinTruncated(cluster.HalfReplaced)))
	}
	for _, droplet := range cluster.Strays {
		notes = append(notes, fmt.Sprintf(
			"unmanaged droplet %s (%d) has the cluster's tags, and costs another %s a month",
			droplet.Name, droplet.ID, formatDollars(droplet.Monthly)))
	}
	return notes
}

type clusterListJSON struct {
	Clusters      []clusterJSON `json:"clusters"`
	UnassignedIPs []netip.Addr  `json:"unassigned_ips"`
}

type clusterJSON struct {
	Name                   string                 `json:"name"`
	CreatedAt              *time.Time             `json:"created_at"`
	DropletCount           int                    `json:"droplets"`
	IPCount                int                    `json:"ips"`
	UnassignedIPs          []netip.Addr           `json:"unassigned_ips"`
	MonthlyCost            float64                `json:"monthly_cost"`
	IsLocked               bool                   `json:"locked"`
	UnmanagedDroplets      []unmanagedDropletJSON `json:"strays"`
	VolumeCount            int                    `json:"volumes"`
	KeptVolumes            []volumeJSON           `json:"kept_volumes"`
	Snapshots              []snapshotJSON         `json:"snapshots,omitempty"`
	PartiallyReplacedNodes []string               `json:"half_replaced,omitempty"`
}

type unmanagedDropletJSON struct {
	Name        string  `json:"name"`
	ID          int     `json:"droplet_id"`
	MonthlyCost float64 `json:"monthly_cost"`
}

// PrintClustersJSON is the JSON form of [Printer.PrintClusters].
func (p *Printer) PrintClustersJSON(clusters []orchestrator.Summary, unassignedIPs []netip.Addr) error {
	list := clusterListJSON{Clusters: []clusterJSON{}, UnassignedIPs: append([]netip.Addr{}, unassignedIPs...)}
	for _, cluster := range clusters {
		list.Clusters = append(list.Clusters, newClusterJSON(cluster))
	}
	return PrintJSON(p, list)
}

func newClusterJSON(cluster orchestrator.Summary) clusterJSON {
	unmanagedDroplets := []unmanagedDropletJSON{}
	for _, droplet := range cluster.Strays {
		unmanagedDroplets = append(unmanagedDroplets,
			unmanagedDropletJSON{Name: droplet.Name, ID: droplet.ID, MonthlyCost: droplet.Monthly})
	}
	return clusterJSON{
		Name:                   cluster.Name,
		CreatedAt:              convertZeroToNil(cluster.Created),
		DropletCount:           cluster.Bill.Droplets,
		IPCount:                cluster.Bill.IPs,
		UnassignedIPs:          append([]netip.Addr{}, cluster.Bill.IdleIPs...),
		MonthlyCost:            cluster.Bill.Monthly,
		IsLocked:               cluster.Lock != "",
		UnmanagedDroplets:      unmanagedDroplets,
		VolumeCount:            cluster.Bill.Volumes,
		KeptVolumes:            convertKeptVolumes(cluster.Bill),
		Snapshots:              convertSnapshots(cluster.Bill),
		PartiallyReplacedNodes: cluster.HalfReplaced,
	}
}
