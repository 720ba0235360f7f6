package cli

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator"
)

// printResult prints the state of the cluster after a successful run.
func (a *app) printResult(inv *invocation, report orchestrator.Report) {
	switch inv.goal.(type) {
	case orchestrator.CreateSnapshot, orchestrator.DeleteSnapshot:
		a.stdout.PrintSnapshots(report, time.Now())
		a.stdout.PrintNotes(report.Notes...)
		return
	}
	_, isUp := inv.goal.(orchestrator.Up)
	_, isDown := inv.goal.(orchestrator.Down)
	a.stdout.PrintNodes(inv.prepareForDisplay(report))
	if isUp && !inv.isPlanPrinted {
		a.stdout.PrintIngressRules(report)
	}
	if isUp && len(a.document.Outputs) > 0 {
		a.printOutputs()
		a.stdout.Printf("\n")
	}
	// After a down with a misspelt cluster name, a zero cost would suggest that the cluster was deleted.
	if !isDown || inv.isPlanPrinted || report.Bill.Monthly > 0 {
		a.stdout.PrintCost(report)
	}
	if isUp {
		a.stdout.PrintConsoleHint(report, inv.spec)
	}
	a.stdout.PrintStaleNotes(inv.prepareForDisplay(report))
	a.stdout.PrintNotes(report.Notes...)
}

// printLoginHint ends the output of an up, if this machine can reach the nodes over SSH.
func (a *app) printLoginHint(s *session, inv *invocation, report orchestrator.Report) {
	if _, isUp := inv.goal.(orchestrator.Up); !isUp {
		return
	}
	_, lookupErr := exec.LookPath("ssh")
	hasLoginFailed := slices.ContainsFunc(report.Diagnostics, func(note orchestrator.Diagnostic) bool {
		return note.Code == diag.BootUnverified
	})
	if s.hasHosts() && lookupErr == nil && !hasLoginFailed {
		a.stdout.PrintSSHHint(report, inv.spec)
	}
}

// prepareForDisplay returns report with StaleUnknown cleared if inv.goal never evaluates staleness.
func (inv *invocation) prepareForDisplay(report orchestrator.Report) orchestrator.Report {
	_, isFailover := inv.goal.(orchestrator.Failover)
	if isFailover || inv.goal == (orchestrator.Status{ByName: true}) {
		report.Nodes = slices.Clone(report.Nodes)
		for i := range report.Nodes {
			report.Nodes[i].StaleUnknown = false
		}
	}
	return report
}

// printPartialFailure prints the state of the cluster after a failed run, and the commands that recover from it.
func (a *app) printPartialFailure(inv *invocation, result *orchestrator.Result) {
	report := result.Report
	replace, _ := inv.goal.(orchestrator.Replace)
	_, isRestore := inv.goal.(orchestrator.RestoreSnapshot)
	switch {
	case result.RolledBack && isRestore:
		a.stderr.Printf("\nThe restore failed, and was rolled back.\n\n")
	case result.RolledBack && replace.Abort:
		a.stderr.Printf("\nThe abort failed, and was rolled back.\n\n")
	case result.RolledBack:
		a.stderr.Printf("\nThe replace failed, and was rolled back.\n\n")
	default:
		a.stderr.Printf("\nThe plan was only partially applied.\n\n")
	}
	a.stderr.PrintNodes(inv.prepareForDisplay(report))
	a.stderr.PrintCost(report)
	a.stderr.PrintNotes(report.Notes...)
	if result.RolledBack {
		return
	}

	scope := a.buildScope()
	resumeFlags := scope.FileFlag + scope.AccountFlag
	if scope.HasVariables {
		resumeFlags += "   (with the same variables)"
	}
	a.stderr.Printf("To resume:             flotilla %s%s\n", inv.commandLine, resumeFlags)
	switch goal := inv.goal.(type) {
	case orchestrator.Replace:
		if !goal.Abort {
			a.stderr.Printf("To roll back:          flotilla replace --abort%s\n", resumeFlags)
		}
	case orchestrator.RestoreSnapshot:
		isUnfinished := func(note orchestrator.Diagnostic) bool { return note.Code == diag.RestoreUnfinished }
		if slices.ContainsFunc(report.Diagnostics, isUnfinished) {
			a.stderr.Printf("To roll back:          flotilla replace --abort%s\n", resumeFlags)
		}
	case orchestrator.Up, orchestrator.Reserve:
		isPartiallyReplaced := func(node orchestrator.NodeStatus) bool { return len(node.OtherDroplets) > 0 }
		if slices.ContainsFunc(report.Nodes, isPartiallyReplaced) {
			a.stderr.Printf("To roll back:          flotilla replace --abort%s\n", resumeFlags)
		}
		// Never suggest deleting a cluster that had droplets before this run.
		if !inv.spec.Protect && inv.isNewCluster && report.Bill.Volumes == 0 {
			a.stderr.Printf("To delete the cluster: flotilla down %s%s\n", report.Cluster.Name, scope.AccountFlag)
		}
	}
}

// saveBootLogs writes each log to the cache directory with mode 0600, and returns a note with each path.
func saveBootLogs(logsByNode map[string]string) (notes []string) {
	for _, node := range lists.SortedKeys(logsByNode) {
		path, err := prepareCachePath("logs", node+time.Now().Format("-20060102-150405")+".log")
		if err == nil {
			err = os.WriteFile(path, []byte(logsByNode[node]), 0o600)
		}
		if err != nil {
			notes = append(notes, fmt.Sprintf("cannot save the boot log of %s: %v", node, err))
		} else {
			notes = append(notes, fmt.Sprintf("the boot log of %s's replacement droplet is saved in %s", node, path))
		}
	}
	return notes
}
