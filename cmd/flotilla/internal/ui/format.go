package ui

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/flotilla/flotilla/internal/lists"
)

// formatCount returns count followed by noun, which is pluralized unless count is 1.
func formatCount(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

func formatDollars(amount float64) string { return fmt.Sprintf("$%.2f", max(amount, 0)) }

func formatAddress(ip netip.Addr) string {
	if !ip.IsValid() {
		return "-"
	}
	return ip.String()
}

func joinAddresses(ips []netip.Addr) string {
	return strings.Join(lists.Map(ips, netip.Addr.String), ", ")
}

func formatAge(createdAt, now time.Time) string {
	switch age := max(now.Sub(createdAt), 0); {
	case createdAt.IsZero():
		return "-"
	case age < time.Hour:
		return fmt.Sprintf("%dm", int(age.Minutes()))
	case age < 48*time.Hour:
		return fmt.Sprintf("%dh", int(age.Hours()))
	default:
		return fmt.Sprintf("%dd", int(age.Hours()/24))
	}
}

// formatNameRanges joins names in order. Three or more consecutive names become a range, such as "web-0 to web-59".
func formatNameRanges(names []string) string {
	const minRangeLength = 3
	var parts []string
	for len(names) > 0 {
		length := 1
		for length < len(names) && isConsecutive(names[length-1], names[length]) {
			length++
		}
		if length < minRangeLength {
			parts = append(parts, names[:length]...)
		} else {
			parts = append(parts, names[0]+" to "+names[length-1])
		}
		names = names[length:]
	}
	return strings.Join(parts, ", ")
}

// isConsecutive reports whether next is previous with its numeric suffix incremented.
func isConsecutive(previous, next string) bool {
	prefix, digits := lists.SplitNumber(previous)
	number, err := strconv.Atoi(digits)
	return err == nil && next == fmt.Sprintf("%s%0*d", prefix, len(digits), number+1)
}
