package diag

import "strings"

// A Suggestion is a goal or an option that a [Message] recommends.
type Suggestion struct {
	Name  string   `json:"name"`            // as in the library's API
	Nodes []string `json:"nodes,omitempty"` // the goal's arguments, if any
}

// The suggested goals.
var (
	SuggestUp              = Suggestion{Name: "Up"}
	SuggestPrune           = Suggestion{Name: "Up with Prune"}
	SuggestRollout         = Suggestion{Name: "Up with Rollout"}
	SuggestPruneAndRollout = Suggestion{Name: "Up with Prune and Rollout"}
	SuggestSetID           = Suggestion{Name: "Up with SetID"}
	SuggestUpHelp          = Suggestion{Name: "the documentation of Up"}
	SuggestDownHelp        = Suggestion{Name: "the documentation of Down"}
	SuggestDownKeepIPs     = Suggestion{Name: "Down with KeepIPs"}
	SuggestDownKeepOnlyIPs = Suggestion{Name: "Down with KeepIPs and DeleteVolumes"}
	SuggestResizeStale     = Suggestion{Name: "Resize with Stale"}
	SuggestReplaceStale    = Suggestion{Name: "Replace with Stale"}
	SuggestAbort           = Suggestion{Name: "Replace with Abort"}
	SuggestPruneVolumes    = Suggestion{Name: "Up with Prune and DeleteVolumes"}
	SuggestListSnapshots   = Suggestion{Name: "ListSnapshots"}
	SuggestRender          = Suggestion{Name: "Preview.UserData"}
	SuggestInit            = Suggestion{Name: "the help of package examples"}
)

// The suggested options.
var (
	SuggestDeleteFirst   = Suggestion{Name: "DeleteFirst"}
	SuggestKeepVolumes   = Suggestion{Name: "KeepVolumes"}
	SuggestDeleteVolumes = Suggestion{Name: "DeleteVolumes"}
	SuggestImportVolumes = Suggestion{Name: "Import.Volumes"}
	SuggestWait          = Suggestion{Name: "Wait"}
	SuggestUnchecked     = Suggestion{Name: "Unchecked"}
	SuggestShowSensitive = Suggestion{Name: "Options.ShowSensitive"}
	SuggestSavePlan      = Suggestion{Name: "Plan.Save"}
	SuggestInput         = Suggestion{Name: "an Input"}
	SuggestPath          = Suggestion{Name: "the path given to Load"}
)

// SuggestReplace suggests replacing nodes.
func SuggestReplace(nodes ...string) Suggestion { return Suggestion{"Replace", nodes} }

// SuggestUndoImport suggests giving back the imported droplets of nodes.
func SuggestUndoImport(nodes ...string) Suggestion { return Suggestion{"UndoImport", nodes} }

// SuggestRestore suggests restoring a snapshot. Its name precedes the nodes.
func SuggestRestore(snapshot string, nodes ...string) Suggestion {
	return Suggestion{"RestoreSnapshot", append([]string{snapshot}, nodes...)}
}

// SuggestDeleteSnapshot suggests deleting a snapshot.
func SuggestDeleteSnapshot(snapshot string) Suggestion {
	return Suggestion{"DeleteSnapshot", []string{snapshot}}
}

// SuggestLogs suggests reading the boot logs of node.
func SuggestLogs(node string) Suggestion { return Suggestion{"Shell.Logs", []string{node}} }

func (s Suggestion) String() string {
	if len(s.Nodes) == 0 {
		return s.Name
	}
	return s.Name + " of " + strings.Join(s.Nodes, ", ")
}
