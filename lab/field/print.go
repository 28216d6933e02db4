package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// row is a case, with a result for each way.
type row struct {
	fieldCase
	results []result
}

// hasMistake reports whether any result has the wrong grade or the wrong size.
func (r row) hasMistake() bool {
	return slices.ContainsFunc(r.results, func(each result) bool {
		return each.grade != right || each.isSized() && !each.hasRightSize()
	})
}

func newTable(out io.Writer, title string, ways []way) *tabwriter.Writer {
	const padding = 3
	table := tabwriter.NewWriter(out, 0, 0, padding, ' ', 0)
	cells := []string{"\n" + title}
	for _, how := range ways {
		cells = append(cells, string(how))
	}
	printCells(table, cells)
	return table
}

func printCells(table io.Writer, cells []string) {
	_, _ = fmt.Fprintln(table, strings.Join(cells, "\t"))
}

// printRows prints a row for each case, and then what each report that is not right says instead.
func printRows(out io.Writer, rows []row, ways []way) {
	table := newTable(out, "case", ways)
	var notes strings.Builder
	for _, r := range rows {
		cells := []string{r.name}
		for i, each := range r.results {
			cells = append(cells, cell(each))
			if each.grade != right {
				fmt.Fprintf(&notes, "%s.%s: %s: %s\n", r.name, ways[i], each.grade, each.note)
			}
		}
		printCells(table, cells)
	}
	_ = table.Flush()
	_, _ = fmt.Fprint(out, "\n", notes.String())
}

func cell(r result) string {
	parts := []string{string(r.grade)}
	if r.namesOwnLine {
		parts = append(parts, "own line")
	}
	if r.namesOwnLine && !r.isOneFinding {
		parts = append(parts, "more findings")
	}
	if r.givesAdvice {
		parts = append(parts, "advice")
	}
	if r.isSized() {
		parts = append(parts, fmt.Sprintf("size %.0f%%", 100*r.sizeRatio()))
	}
	return strings.Join(parts, ", ")
}

// total is a line of the totals: how many of some results have some property.
type total struct {
	title  string
	among  func(fieldCase, result) bool
	counts func(result) bool
}

func isFault(c fieldCase, _ result) bool   { return c.want != healthy }
func isHealthy(c fieldCase, _ result) bool { return c.want == healthy }
func hasLine(c fieldCase, _ result) bool   { return c.marker != "" && c.want != doubt }
func hasAdvice(c fieldCase, _ result) bool { return c.advice != "" }
func hasSize(_ fieldCase, r result) bool   { return r.isSized() }

func is(g grade) func(result) bool { return func(r result) bool { return r.grade == g } }

var totals = []total{
	{"faults: right", isFault, is(right)},
	{"faults: suspects", isFault, is(suspect)},
	{"faults: wrong lines", isFault, is(wrongLine)},
	{"faults: vague", isFault, is(vague)},
	{"faults: undecided", isFault, is(undecided)},
	{"faults: misses", isFault, is(missed)},
	{"faults: failed to run", isFault, is(failed)},
	{"lines: the right native function", hasLine, is(right)},
	{"lines: the user's own line", hasLine, func(r result) bool { return r.namesOwnLine }},
	{"lines: one finding for each", hasLine, func(r result) bool { return r.isOneFinding }},
	{"sizes: within 25%, if found and from 4 MiB up", hasSize, result.hasRightSize},
	{"advice: as the label has it", hasAdvice, func(r result) bool { return r.givesAdvice }},
	{"healthy: ok", isHealthy, is(right)},
	{"healthy: undecided", isHealthy, is(undecided)},
	{"healthy: false alarms", isHealthy, is(falseAlarm)},
	{"healthy: failed to run", isHealthy, is(failed)},
}

func printTotals(out io.Writer, rows []row, ways []way) {
	table := newTable(out, "total", ways)
	for _, t := range totals {
		cells := []string{t.title}
		for i := range ways {
			cells = append(cells, t.tally(rows, i))
		}
		printCells(table, cells)
	}
	_ = table.Flush()
}

// tally returns "N of M" for the results of one way.
func (t total) tally(rows []row, wayIndex int) string {
	var count, whole int
	for _, r := range rows {
		each := r.results[wayIndex]
		if !t.among(r.fieldCase, each) {
			continue
		}
		whole++
		if t.counts(each) {
			count++
		}
	}
	return fmt.Sprintf("%d of %d", count, whole)
}
