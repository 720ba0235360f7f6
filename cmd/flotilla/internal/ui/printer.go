// Package ui prints plans, progress and results, as text and as JSON.
package ui

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"syscall"

	"github.com/mitchellh/go-wordwrap"
	"golang.org/x/term"

	"github.com/flotilla/flotilla/diag"
)

const defaultTerminalWidth = 80

// A Printer writes to one stream, in color if the stream is a terminal.
type Printer struct {
	out           io.Writer
	useColor      bool
	terminalWidth int
	writeErr      error
	scope         Scope
}

// NewPrinter returns a printer for out. NO_COLOR disables color.
func NewPrinter(out io.Writer) *Printer {
	p := &Printer{
		out:           out,
		useColor:      isANSITerminal(out) && os.Getenv("NO_COLOR") == "",
		terminalWidth: defaultTerminalWidth,
	}
	if IsTerminal(out) {
		width, _, _ := term.GetSize(int(out.(*os.File).Fd())) // width is 0 if unknown
		p.terminalWidth = cmp.Or(width, defaultTerminalWidth)
	}
	return p
}

// IsTerminal reports whether stream is a terminal.
func IsTerminal[Stream any](stream Stream) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func isANSITerminal(out io.Writer) bool { return IsTerminal(out) && os.Getenv("TERM") != "dumb" }

// Write implements [io.Writer], and records the first error for [Printer.Err]. It ignores EPIPE.
func (p *Printer) Write(data []byte) (int, error) {
	n, err := p.out.Write(data)
	if errors.Is(err, syscall.EPIPE) {
		return len(data), nil
	}
	if p.writeErr == nil {
		p.writeErr = err
	}
	return n, err
}

// SetScope sets the flags that are appended to the commands suggested in notes and hints.
func (p *Printer) SetScope(scope Scope) { p.scope = scope }

// RawWriter returns the underlying stream, for a subprocess to write to.
func (p *Printer) RawWriter() io.Writer { return p.out }

// Err returns the first write error.
func (p *Printer) Err() error { return p.writeErr }

// Printf prints formatted text.
func (p *Printer) Printf(format string, args ...any) { fmt.Fprintf(p, format, args...) }

// A color is an ANSI foreground color code.
type color string

const (
	red    color = "31"
	green  color = "32"
	yellow color = "33"
	cyan   color = "36"
)

func (p *Printer) colorize(code color, text string) string {
	if !p.useColor {
		return text
	}
	return "\x1b[" + string(code) + "m" + text + "\x1b[0m"
}

// PrintErrors prints each error that err joins, with its hints.
func (p *Printer) PrintErrors(err error) {
	p.printDiagnostics(red, "error:", diag.Split(err))
}

// PrintWarnings prints each warning, with its hints.
func (p *Printer) PrintWarnings(warnings []error) {
	p.printDiagnostics(yellow, "warning:", warnings)
}

func (p *Printer) printDiagnostics(code color, label string, diagnostics []error) {
	const maxCount = 40
	for _, diagnostic := range diagnostics[:min(len(diagnostics), maxCount)] {
		p.printLabeled(code, label, diagnostic.Error())
		for _, hint := range diag.Hints(diagnostic) {
			p.printLabeled(cyan, "hint:", p.scope.qualifyCommands(FormatHint(hint)))
		}
	}
	if len(diagnostics) > maxCount {
		p.Printf("and %d more\n", len(diagnostics)-maxCount)
	}
}

// PrintNotes prints informational messages.
func (p *Printer) PrintNotes(notes ...string) {
	for _, note := range notes {
		p.printLabeled(yellow, "note:", p.scope.qualifyCommands(note))
	}
}

var quotedCommandPattern = regexp.MustCompile("`[^`\n]*`")

// printLabeled prints text after label. On a terminal it wraps a single line at words, but not within a command.
func (p *Printer) printLabeled(code color, label, text string) {
	const noBreakSpace = "\u00a0"
	if IsTerminal(p.out) && !strings.Contains(text, "\n") {
		indent := strings.Repeat(" ", len(label)+1)
		text = quotedCommandPattern.ReplaceAllStringFunc(text, func(command string) string {
			return strings.ReplaceAll(command, " ", noBreakSpace)
		})
		text = wordwrap.WrapString(text, uint(max(p.terminalWidth-len(indent), minWrapWidth)))
		text = strings.NewReplacer(noBreakSpace, " ", "\n", "\n"+indent).Replace(text)
	}
	p.Printf("%s %s\n", p.colorize(code, label), text)
}
