package ui

import (
	"regexp"
	"strings"

	"github.com/flotilla/flotilla/diag"
)

// commandsBySuggestion and flagsBySuggestion map the name of a [diag.Suggestion] to its command-line equivalent.
var (
	commandsBySuggestion = map[string]string{
		diag.SuggestUp.Name:                 "up",
		diag.SuggestPrune.Name:              "up --prune",
		diag.SuggestRollout.Name:            "up --rollout",
		diag.SuggestPruneAndRollout.Name:    "up --prune --rollout",
		diag.SuggestSetID.Name:              "up --set-id",
		diag.SuggestUpHelp.Name:             "help up",
		diag.SuggestDownHelp.Name:           "help down",
		diag.SuggestDownKeepIPs.Name:        "down --keep-ips",
		diag.SuggestReplace().Name:          "replace",
		diag.SuggestReplaceStale.Name:       "replace --stale",
		diag.SuggestDownKeepOnlyIPs.Name:    "down --keep-ips --delete-volumes",
		diag.SuggestResizeStale.Name:        "resize --stale",
		diag.SuggestAbort.Name:              "replace --abort",
		diag.SuggestLogs("").Name:           "logs",
		diag.SuggestRender.Name:             "render",
		diag.SuggestPruneVolumes.Name:       "up --prune --delete-volumes",
		diag.SuggestUndoImport().Name:       "import --undo",
		diag.SuggestListSnapshots.Name:      "snapshot list",
		diag.SuggestRestore("").Name:        "snapshot restore",
		diag.SuggestDeleteSnapshot("").Name: "snapshot delete",
		diag.SuggestInit.Name:               "init",
	}
	flagsBySuggestion = map[string]string{
		diag.SuggestShowSensitive.Name: "--show-sensitive",
		diag.SuggestDeleteFirst.Name:   "--delete-first",
		diag.SuggestUnchecked.Name:     "--unchecked",
		diag.SuggestKeepVolumes.Name:   "--keep-volumes",
		diag.SuggestDeleteVolumes.Name: "--delete-volumes",
		diag.SuggestImportVolumes.Name: "--volume BLOCK=NAME",
		diag.SuggestWait.Name:          "--wait",
		diag.SuggestSavePlan.Name:      "--out",
		diag.SuggestInput.Name:         "--var",
		diag.SuggestPath.Name:          "-f",
	}
)

func formatSuggestion(suggestion diag.Suggestion) string {
	if flag, ok := flagsBySuggestion[suggestion.Name]; ok {
		return flag
	}
	words := append([]string{"flotilla", commandsBySuggestion[suggestion.Name]}, suggestion.Nodes...)
	return "`" + strings.Join(words, " ") + "`"
}

// FormatHint renders hint with each suggestion as a command or a flag.
func FormatHint(hint diag.Message) string { return hint.Render(formatSuggestion) }

// A Scope holds the flags that a suggested command must repeat to address the same cluster.
type Scope struct {
	FileFlag     string // empty, or with a leading space
	AccountFlag  string // empty, or with a leading space
	HasVariables bool   // variables may be secrets, so their values are not repeated
}

// suggestedCommandPattern matches the suggested commands that read the cluster file.
var suggestedCommandPattern = regexp.MustCompile(
	"`flotilla (up|apply|ssh|reserve|replace|resize|down --|logs|render|import|snapshot)[^`]*`")

// qualifyCommands appends the flags of s to each suggested command in text.
func (s Scope) qualifyCommands(text string) string {
	return suggestedCommandPattern.ReplaceAllStringFunc(text, func(command string) string {
		command = strings.TrimSuffix(command, "`") + s.FileFlag + s.AccountFlag + "`"
		if s.HasVariables {
			return command + " (with the same variables)"
		}
		return command
	})
}
