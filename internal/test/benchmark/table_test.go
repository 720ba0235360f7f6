//go:build benchmark

package benchmark

import (
	"fmt"
	"strings"
	"time"
)

// printHeader starts a Markdown table.
func printHeader(cells ...string) {
	fmt.Println()
	printRow(cells...)
	fmt.Println("|" + strings.Repeat("---|", len(cells)))
}

func printRow(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

func formatSeconds(duration time.Duration) string { return fmt.Sprintf("%.1f s", duration.Seconds()) }
