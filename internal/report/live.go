package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// Live turns a series of reports, each as of its end, into views with growth rates. Its zero value is ready.
type Live struct{ earlier []moment }

type moment struct {
	at     time.Duration
	levels map[string]int64
}

type liveRow struct {
	cells       []string
	bytes, rate int64
}

// rate is over the last few seconds, in bytes a second.
func (l *Live) rate(now moment, key string, bytes int64) int64 {
	now.levels[key] = bytes
	for _, then := range l.earlier {
		if before, known := then.levels[key]; known && now.at > then.at {
			return int64(float64(bytes-before) / (now.at - then.at).Seconds())
		}
	}
	return 0
}

func signed(rate int64) string {
	if rate > 0 {
		return "+" + units.Bytes(rate) + "/s"
	} else if rate < 0 {
		return units.Bytes(rate) + "/s"
	}
	return "-"
}

// liveColumn is one sort of memory in the table of ranks.
type liveColumn struct {
	kind      trace.Kind // whose trend says if it is watched
	bytes     int64
	isPending bool // it has not been sampled yet
}

func columnsOf(p analyzer.Process) []liveColumn {
	var cuda int64
	for _, kind := range []trace.Kind{trace.KindCUDADevice, trace.KindCUDAManaged, trace.KindCUDAVMM, trace.KindCUDAPinned} {
		cuda += p.Kinds[kind.String()].LiveBytes
	}
	return []liveColumn{
		{kind: trace.KindHost, bytes: p.Totals["anonymous"].Last + p.Totals["shared"].Last, isPending: len(p.Totals) == 0},
		{kind: trace.KindMR, bytes: p.Kinds[trace.KindMR.String()].LiveBytes},
		{kind: trace.KindCUDADevice, bytes: cuda},
	}
}

func (l *Live) byRank(r *analyzer.Report, now moment) (rows []liveRow) {
	for _, p := range r.Processes {
		if p.End != "running" {
			continue
		}
		row := liveRow{cells: []string{"-", fmt.Sprint(p.PID), p.Command}}
		if p.Rank != nil {
			row.cells[0] = fmt.Sprint(*p.Rank)
		}
		for _, c := range columnsOf(p) {
			if p.Kinds[c.kind.String()].Trend == analyzer.Unwatched && c.bytes == 0 {
				row.cells = append(row.cells, "?", "-")
				continue
			}
			var rate int64
			if !c.isPending {
				rate = l.rate(now, fmt.Sprint(p.ID, " ", c.kind), c.bytes)
			}
			row.cells, row.bytes, row.rate = append(row.cells, units.Bytes(c.bytes), signed(rate)), max(row.bytes, c.bytes), max(row.rate, rate)
		}
		row.cells = append(row.cells, units.Number(p.Kinds["mr"].Live))
		rows = append(rows, row)
	}
	return rows
}

func (l *Live) bySite(r *analyzer.Report, now moment) (rows []liveRow) {
	type site struct{ kind, place string }
	var order []site
	held := map[site]analyzer.Amount{}
	for _, s := range r.Sites {
		if s.SiteFrame < 0 || s.SiteFrame >= len(s.Stack) || r.Processes[s.Process].End != "running" {
			continue
		}
		key := site{s.Kind, fmt.Sprintf("%s (%s)", nameOf(s.Stack[s.SiteFrame]), placeOf(s.Stack[s.SiteFrame]))}
		if _, known := held[key]; !known {
			order = append(order, key)
		}
		held[key] = analyzer.Amount{Count: held[key].Count + s.InUse.Count, Bytes: held[key].Bytes + s.InUse.Bytes}
	}
	for _, key := range order {
		amount := held[key]
		if rate := l.rate(now, fmt.Sprint(key), amount.Bytes); amount.Count > 0 {
			rows = append(rows, liveRow{[]string{key.kind, units.Bytes(amount.Bytes), signed(rate), units.Number(amount.Count), key.place}, amount.Bytes, rate})
		}
	}
	return rows
}

// table has the fastest growth first.
func table(header string, rows []liveRow, most int) (lines []string) {
	slices.SortStableFunc(rows, func(a, b liveRow) int { return cmp.Or(cmp.Compare(b.rate, a.rate), cmp.Compare(b.bytes, a.bytes)) })
	cells := [][]string{strings.Fields(header)}
	for _, row := range rows[:min(len(rows), most)] {
		cells = append(cells, row.cells)
	}
	if lines = Columns(cells); len(rows) > most {
		lines = append(lines, fmt.Sprintf("... and %d more", len(rows)-most))
	}
	return lines
}

// Columns lines a table up.
func Columns(rows [][]string) (lines []string) {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, text := range row {
			widths[i] = max(widths[i], len([]rune(text)))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, text := range row {
			fmt.Fprintf(&line, "%-*s  ", widths[i], Printable(text))
		}
		lines = append(lines, strings.TrimRight(line.String(), " "))
	}
	return lines
}

// View returns at most so many lines. The report's Sites must be in use at the end.
func (l *Live) View(r *analyzer.Report, elapsed time.Duration, height int) []string {
	const memory, linesPerFinding, otherLines = 5 * time.Second, 8, 6 // findings get a quarter of the screen
	for len(l.earlier) > 1 && elapsed-l.earlier[0].at > memory {
		l.earlier = l.earlier[1:]
	}
	now := moment{elapsed, map[string]int64{}}
	ranks, sites := l.byRank(r, now), l.bySite(r, now)
	l.earlier = append(l.earlier, now)

	verdict, sentence := Answer(r)
	lines := []string{Printable(fmt.Sprintf("%s  %s  %s", units.Duration(elapsed), verdict, sentence))}
	found := suspects(r)
	for _, f := range found[:min(len(found), height/linesPerFinding)] {
		lines = append(lines, Printable(fmt.Sprintf("  %s: %s of %s%s, %s", f.Verdict, f.Rule, f.Kind, at(f), whoOf(f, r))), Printable("    "+amountOf(f)+limitOf(f)))
	}
	room := max(height-len(lines)-otherLines, 2)
	forRanks := min(len(ranks), max(room/2, room-len(sites)))
	lines = append(append(lines, ""), table("RANK PID COMMAND RESIDENT RATE RDMA RATE CUDA RATE REGIONS", ranks, forRanks)...)
	if len(sites) > 0 {
		lines = append(append(lines, ""), table("KIND HELD RATE COUNT SITE", sites, room-forRanks)...)
	}
	return lines[:min(len(lines), max(height, 1))]
}
