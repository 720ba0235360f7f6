package ui

import (
	"math"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/mitchellh/go-wordwrap"
)

const (
	columnPadding = 2
	minWrapWidth  = 20 // of the last column
	hiddenWidth   = -1 // marks an omitted column
)

var colorCodePattern = regexp.MustCompile("\x1b\\[\\d+m")

// measureWidth returns the number of runes in text, excluding color codes.
func measureWidth(text string) int {
	return utf8.RuneCountInString(colorCodePattern.ReplaceAllString(text, ""))
}

// printTable prints rows in aligned columns. If they exceed the terminal width, it omits optionalColumns in
// order, and then wraps the last column. Output to a pipe has every column, and one line per row.
func (p *Printer) printTable(indent string, rows [][]string, optionalColumns ...int) {
	lastColumn := len(rows[0]) - 1
	widths := make([]int, lastColumn+1)
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], measureWidth(cell))
		}
	}
	lastColumnOffset := len(indent)
	for _, width := range widths[:lastColumn] {
		lastColumnOffset += width + columnPadding
	}
	maxWidth := math.MaxInt
	if IsTerminal(p.out) {
		maxWidth = p.terminalWidth
	}
	for _, column := range optionalColumns {
		tableWidth := lastColumnOffset + min(widths[lastColumn], minWrapWidth)
		if widths[lastColumn] == 0 {
			tableWidth -= columnPadding // trailing padding is trimmed
		}
		if tableWidth > maxWidth {
			lastColumnOffset -= widths[column] + columnPadding
			widths[column] = hiddenWidth
		}
	}
	for _, row := range rows {
		cells := []string{indent}
		for i, cell := range row[:lastColumn] {
			if widths[i] != hiddenWidth {
				cells = append(cells, cell, strings.Repeat(" ", widths[i]+columnPadding-measureWidth(cell)))
			}
		}
		wrapped := wordwrap.WrapString(row[lastColumn], uint(max(maxWidth-lastColumnOffset, minWrapWidth)))
		cells = append(cells, strings.ReplaceAll(wrapped, "\n", "\n"+strings.Repeat(" ", lastColumnOffset)))
		p.Printf("%s\n", strings.TrimRight(strings.Join(cells, ""), " "))
	}
}
