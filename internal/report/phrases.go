package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/units"
)

// paragraph is a sentence or two under a short label.
type paragraph struct{ Label, Text string }

// maxListed is how many hosts, outliers or killed processes are named one by one.
const maxListed = 4

// firstOf returns at most limit items, and how many it has left out.
func firstOf[T any](items []T, limit int) (shown []T, more int) {
	shown = items[:min(len(items), limit)]
	return shown, len(items) - len(shown)
}

// shortList writes "a, b, c, d, 3 more".
func shortList(items []string) string {
	shown, more := firstOf(items, maxListed)
	if more > 0 {
		shown = append(slices.Clip(shown), fmt.Sprintf("%d more", more))
	}
	return strings.Join(shown, ", ")
}

// rankList writes sorted ranks as "rank 5" or "ranks 0-3,7".
func rankList(ranks []int) string {
	if len(ranks) == 1 {
		return "rank " + spans(ranks)
	}
	return "ranks " + spans(ranks)
}

// spans writes sorted numbers as "0-3,7".
func spans(numbers []int) string {
	const maxSpans = 6
	var parts []string
	for len(numbers) > 0 && len(parts) < maxSpans {
		length := 1
		for length < len(numbers) && numbers[length] == numbers[length-1]+1 {
			length++
		}
		part := strconv.Itoa(numbers[0])
		if length > 1 {
			part += "-" + strconv.Itoa(numbers[length-1])
		}
		parts = append(parts, part)
		numbers = numbers[length:]
	}
	if len(numbers) > 0 {
		parts = append(parts, "...")
	}
	return strings.Join(parts, ",")
}

func percent(part, whole int64) string {
	return fmt.Sprintf("%.0f%%", 100*float64(part)/float64(max(whole, 1)))
}

// percentages rounds the parts of a whole so that they add up to 100. Those nearest to the next number get it.
func percentages(parts []float64) []int {
	var whole float64
	for _, part := range parts {
		whole += part
	}
	rounded := make([]int, len(parts))
	remainders := make([]float64, len(parts))
	left := 100
	for i, part := range parts {
		exact := 100 * part / cmp.Or(whole, 1)
		rounded[i] = int(exact)
		remainders[i] = exact - float64(rounded[i])
		left -= rounded[i]
	}
	for range min(left, len(parts)) {
		i := slices.Index(remainders, slices.Max(remainders))
		rounded[i]++
		remainders[i] = -1
	}
	return rounded
}

// twoFigures rounds a count that is an estimate, such as 301,526 to 300,000.
func twoFigures(n int64) int64 {
	unit := int64(1)
	for n/unit >= 100 {
		unit *= 10
	}
	return (n + unit/2) / unit * unit
}

func duration(seconds float64) string {
	const maxSeconds = 1e9 // well below what overflows a time.Duration
	return units.Duration(time.Duration(min(seconds, maxSeconds) * float64(time.Second)))
}

func processName(p *analyzer.Process) string {
	if p.Rank != nil {
		return fmt.Sprintf("rank %d (pid %d on %s)", *p.Rank, p.PID, p.Host)
	}
	return commandAndPID(p)
}

func commandAndPID(p *analyzer.Process) string { return fmt.Sprintf("%s (pid %d)", p.Command, p.PID) }
