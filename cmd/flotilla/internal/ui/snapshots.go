package ui

import (
	"fmt"
	"time"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator"
)

// PrintSnapshots prints a row for each snapshot in report.
func (p *Printer) PrintSnapshots(report orchestrator.Report, now time.Time) {
	if len(report.Bill.Snapshots) == 0 {
		p.Printf("Cluster %s has no snapshots.\n", report.Cluster.Name)
		return
	}
	rows := [][]string{{"SNAPSHOT", "AGE", "SIZE", "MONTHLY COST", "NODES"}}
	for _, snapshot := range report.Bill.Snapshots {
		rows = append(rows, []string{
			snapshot.Name, formatAge(snapshot.Created, now), fmt.Sprintf("%.1f GiB", snapshot.Size),
			formatDollars(snapshot.Monthly), formatNameRanges(snapshot.Nodes),
		})
	}
	p.printTable("", rows)
}

// describeSnapshots returns a note with the cost of the snapshots in bill, if there are any.
func describeSnapshots(bill orchestrator.Bill) []string {
	if bill.HasUnlistedSnapshots {
		return []string{"the cost omits the cluster's snapshots, since the token lacks the scope snapshot:read"}
	}
	if len(bill.Snapshots) == 0 {
		return nil
	}
	cost := 0.0
	for _, snapshot := range bill.Snapshots {
		cost += snapshot.Monthly
	}
	names := lists.Map(bill.Snapshots, func(snapshot orchestrator.VolumeSnapshot) string { return snapshot.Name })
	return []string{fmt.Sprintf("the cost includes %s a month for %s: %s",
		formatDollars(cost), formatCount(len(names), "snapshot"), lists.JoinTruncated(names))}
}

type snapshotJSON struct {
	Name        string    `json:"name"`
	CreatedAt   time.Time `json:"created_at"`
	Nodes       []string  `json:"nodes"`
	SizeGiB     float64   `json:"size"`
	MonthlyCost float64   `json:"monthly_cost"`
}

func convertSnapshots(bill orchestrator.Bill) []snapshotJSON {
	return lists.Map(bill.Snapshots, func(snapshot orchestrator.VolumeSnapshot) snapshotJSON {
		return snapshotJSON{snapshot.Name, snapshot.Created, snapshot.Nodes, snapshot.Size, snapshot.Monthly}
	})
}

// PrintSnapshotsJSON is the JSON form of [Printer.PrintSnapshots].
func (p *Printer) PrintSnapshotsJSON(report orchestrator.Report) error {
	return PrintJSON(p, struct {
		Cluster   string         `json:"cluster"`
		Snapshots []snapshotJSON `json:"snapshots"`
	}{report.Cluster.Name, convertSnapshots(report.Bill)})
}
