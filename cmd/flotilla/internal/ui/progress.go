package ui

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator"
)

// A Progress displays the events of a run until it is closed.
type Progress interface {
	ShowEvent(orchestrator.Event)
	Close()
}

// NewProgress returns a display that is redrawn in place on an ANSI terminal, and otherwise a line-based display.
func (p *Printer) NewProgress() Progress {
	if !isANSITerminal(p.out) {
		return p.NewLineProgress()
	}
	return &terminalProgress{
		printer:    p,
		startTime:  time.Now(),
		bars:       mpb.New(mpb.WithOutput(p.out), mpb.WithRefreshRate(refreshInterval)),
		rowsByNode: map[string]*progressRow{},
	}
}

// NewLineProgress returns a display that prints one line per event.
func (p *Printer) NewLineProgress() Progress { return lineProgress{printer: p, startTime: time.Now()} }

type lineProgress struct {
	printer   *Printer
	startTime time.Time
}

func (l lineProgress) ShowEvent(event orchestrator.Event) {
	text := event.Detail
	if event.Node != "" {
		text = strings.TrimSpace(fmt.Sprintf("%s: %s %s", event.Node, event.Stage, event.Detail))
	}
	l.printer.Printf("[%4.0fs] %s\n", time.Since(l.startTime).Seconds(), text)
}

func (lineProgress) Close() {}

const (
	refreshInterval       = 100 * time.Millisecond
	defaultTerminalHeight = 24
)

// A terminalProgress shows a row for each node. If the nodes exceed the terminal height, failed and
// unfinished nodes are sorted first, and the last line summarizes all nodes. A rollout's progress is above them.
type terminalProgress struct {
	printer       *Printer
	startTime     time.Time
	bars          *mpb.Progress
	lines         []*mpb.Bar
	nodeLineCount int

	mu           sync.Mutex
	rollout      orchestrator.Event // the latest that has a total
	rows         []*progressRow
	rowsByNode   map[string]*progressRow
	isSorted     bool
	maxNameWidth int
}

// A progressRow holds the latest event of a node.
type progressRow struct {
	orchestrator.Event
	startTime time.Time
	endTime   time.Time // zero until the node has finished or failed
}

func (t *terminalProgress) ShowEvent(event orchestrator.Event) {
	if event.TotalCount > 0 {
		t.showRolloutProgress(event)
		return
	}
	if event.Node == "" {
		fmt.Fprintln(t.bars, event.Detail)
		return
	}
	nodeCount := t.recordEvent(event)
	_, height, err := term.GetSize(int(t.printer.out.(*os.File).Fd()))
	if err != nil || height == 0 {
		height = defaultTerminalHeight
	}
	maxLineCount := max(height-3, 2)
	for t.nodeLineCount < min(nodeCount, maxLineCount) {
		lineIndex := t.nodeLineCount
		t.addLine(lineIndex, func(width int) string { return t.renderLine(lineIndex, maxLineCount, width) })
		t.nodeLineCount++
	}
}

func (t *terminalProgress) showRolloutProgress(event orchestrator.Event) {
	t.mu.Lock()
	isFirst := t.rollout.TotalCount == 0
	t.rollout = event
	t.mu.Unlock()
	if isFirst {
		t.addLine(-1, t.renderRolloutProgress)
	}
}

func (t *terminalProgress) renderRolloutProgress(width int) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return truncateLine(fmt.Sprintf("%s, %s elapsed", t.rollout.Detail, time.Since(t.startTime).Round(time.Second)),
		width)
}

// Close returns once the final state is drawn.
func (t *terminalProgress) Close() {
	for _, line := range t.lines {
		line.SetTotal(-1, true)
	}
	t.bars.Wait()
}

// addLine adds a line below those with a lower priority.
func (t *terminalProgress) addLine(priority int, render func(width int) string) {
	filler := mpb.BarFillerFunc(func(w io.Writer, statistics decor.Statistics) error {
		_, err := io.WriteString(w, render(statistics.AvailableWidth))
		return err
	})
	if line, err := t.bars.Add(0, filler, mpb.BarFillerTrim(), mpb.BarPriority(priority)); err == nil {
		t.lines = append(t.lines, line) // Add fails only after Close
	}
}

func (t *terminalProgress) recordEvent(event orchestrator.Event) (nodeCount int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	row := t.rowsByNode[event.Node]
	if row == nil {
		row = &progressRow{startTime: time.Now()}
		t.rowsByNode[event.Node] = row
		t.rows = append(t.rows, row)
		t.maxNameWidth = max(t.maxNameWidth, len(event.Node))
	}
	row.Event = event
	row.endTime = time.Time{}
	if selectStageColor(event) != cyan {
		row.endTime = time.Now()
	}
	t.isSorted = false
	return len(t.rows)
}

// selectStageColor returns red for a failed node, green for a finished node, and cyan for a node in progress.
func selectStageColor(event orchestrator.Event) color {
	switch event.Stage {
	case orchestrator.Failed:
		return red
	case orchestrator.Done, orchestrator.Removed:
		return green
	default:
		return cyan
	}
}

var sortOrderByColor = map[color]int{red: 0, cyan: 1, green: 2}

func compareByName(a, b *progressRow) int { return lists.CompareNames(a.Node, b.Node) }

func compareByStage(a, b *progressRow) int {
	order := sortOrderByColor[selectStageColor(a.Event)] - sortOrderByColor[selectStageColor(b.Event)]
	return cmp.Or(order, compareByName(a, b))
}

func (t *terminalProgress) renderLine(lineIndex, maxLineCount, width int) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	hasOverflow := len(t.rows) > maxLineCount
	if !t.isSorted {
		compareRows := compareByName
		if hasOverflow {
			compareRows = compareByStage
		}
		slices.SortFunc(t.rows, compareRows)
		t.isSorted = true
	}
	if hasOverflow && lineIndex == maxLineCount-1 {
		return truncateLine(t.formatSummary(), width)
	}

	// In a narrow terminal, the name is truncated from the left before the stage and the elapsed time are.
	const stageAndTimeWidth, minNameWidth = 19, 4
	row := t.rows[lineIndex]
	nameWidth := min(t.maxNameWidth, max(width-stageAndTimeWidth, minNameWidth))
	name := row.Node[max(len(row.Node)-nameWidth, 0):]
	stage := fmt.Sprintf("  %-9s", row.Stage)
	elapsed := cmp.Or(row.endTime, time.Now()).Sub(row.startTime)
	line := truncateLine(fmt.Sprintf("%-*s%s %4.0fs  %s", nameWidth, name, stage, elapsed.Seconds(), row.Detail), width)
	return strings.Replace(line, stage, t.printer.colorize(selectStageColor(row.Event), stage), 1)
}

// formatSummary returns the number of nodes in each stage.
func (t *terminalProgress) formatSummary() string {
	countsByStage := map[string]int{}
	for _, row := range t.rows {
		countsByStage[string(row.Stage)]++
	}
	var parts []string
	for _, stage := range lists.SortedKeys(countsByStage) {
		parts = append(parts, fmt.Sprintf("%d %s", countsByStage[stage], stage))
	}
	return formatCount(len(t.rows), "node") + ": " + strings.Join(parts, ", ")
}

func truncateLine(line string, width int) string {
	runes := []rune(line)
	return string(runes[:min(len(runes), max(width-1, 0))])
}
