package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// Live turns a series of reports on one growing trace into views with rates of growth.
// Its zero value is ready. It is not safe for concurrent use.
type Live struct {
	processRates rateMeter[processColumn]
	siteRates    rateMeter[liveSite]
}

type processColumn struct {
	process int
	column  string // as in liveLevel.watchedAs
}

type liveSite struct {
	kind, name                string
	isEstimate, isUnconfirmed bool
}

// liveRow is a line of a table, with what it is sorted by.
type liveRow struct {
	cells       []string
	bytes, rate int64
}

// View returns at most height lines, and at least one: the answer, the first findings, and tables of
// the running processes and their sites. The lines are [Printable]. Elapsed is the trace's time,
// and the report must have been made with [analyzer.AtEnd].
func (l *Live) View(r *analyzer.Report, elapsed time.Duration, height int) []string {
	const (
		heightPerFinding = 8 // most have two lines, so they get a quarter of the screen
		tableOverhead    = 6 // a blank line, a header and "... and 3 more", twice
	)
	r = withOnlyEvidence(r)
	l.processRates.startView(elapsed)
	l.siteRates.startView(elapsed)
	processes := l.processRows(r)
	sites := l.siteRows(r)

	verdict, sentence := Answer(r)
	lines := []string{Printable(fmt.Sprintf("%s  %s  %s", units.Duration(elapsed), verdict, sentence))}
	shown, _ := firstOf(concerns(r), height/heightPerFinding)
	for _, f := range shown {
		amount := describeAmount(f)
		if limit := describeLimit(f); limit != "" {
			amount += "; " + limit
		}
		heading := fmt.Sprintf("  %s: %s, %s", f.Verdict, title(f), describeWho(f, r))
		lines = append(lines, Printable(heading), Printable("    "+amount))
		if f.ConfirmWith != "" {
			lines = append(lines, Printable("    to settle it: "+f.ConfirmWith))
		}
	}

	// The tables share the room equally, and each can have what the other leaves.
	room := max(height-len(lines)-tableOverhead, 2)
	processRoom := min(len(processes), max(room/2, room-len(sites)))
	lines = appendTable(lines, "RANK PID COMMAND RESIDENT RATE RDMA RATE CUDA RATE REGIONS", processes, processRoom)
	if len(sites) > 0 {
		lines = appendTable(lines, "KIND HELD RATE COUNT SITE", sites, room-processRoom)
	}
	lines, _ = firstOf(lines, max(height, 1))
	return lines
}

// withOnlyEvidence returns a report that names no line before there is evidence against it. In a trace's first
// seconds much is undecided, and whoever finds the heap full first is mostly innocent.
func withOnlyEvidence(r *analyzer.Report) *analyzer.Report {
	shown := *r
	shown.Findings = slices.Clone(r.Findings)
	hasSuspect := false
	for i := range shown.Findings {
		f := &shown.Findings[i]
		if !f.Verdict.AtLeast(analyzer.Hazard) {
			f.Stack, f.Unconfirmed, f.ConfirmWith = nil, false, ""
		}
		hasSuspect = hasSuspect || f.Unconfirmed
	}
	if !hasSuspect {
		shown.Sites = slices.DeleteFunc(slices.Clone(r.Sites), func(s analyzer.Site) bool { return s.Unconfirmed })
	}
	return &shown
}

// appendTable puts the fastest growth first.
func appendTable(lines []string, header string, rows []liveRow, maxRows int) []string {
	slices.SortStableFunc(rows, func(a, b liveRow) int {
		return cmp.Or(cmp.Compare(b.rate, a.rate), cmp.Compare(b.bytes, a.bytes))
	})
	shown, more := firstOf(rows, maxRows)
	cells := [][]string{strings.Fields(header)}
	for _, row := range shown {
		cells = append(cells, row.cells)
	}
	lines = append(lines, "")
	lines = append(lines, Columns(cells)...)
	if more > 0 {
		lines = append(lines, fmt.Sprintf("... and %d more", more))
	}
	return lines
}

// liveLevel is a process's figure in one column of sizes.
type liveLevel struct {
	watchedAs string // the kind whose trend says if the column is watched
	bytes     int64
	isPending bool // it has not been sampled yet
}

// liveLevels fills the columns RESIDENT, RDMA and CUDA.
func liveLevels(p *analyzer.Process) []liveLevel {
	var rdma, cuda int64
	for _, k := range kinds {
		switch {
		case !k.hasSizes():
			continue
		case k.isRDMA():
			rdma += p.Kinds[k.Name].LiveBytes
		case k.needsCUDA() && k.Overlaps == trace.OwnMemory: // or a buffer would count again for each pin
			cuda += p.Kinds[k.Name].LiveBytes
		}
	}
	return []liveLevel{
		{watchedAs: analyzer.KindHost, bytes: lastResident(p.Totals), isPending: len(p.Totals) == 0},
		{watchedAs: analyzer.KindMR, bytes: rdma},
		{watchedAs: analyzer.KindCUDADevice, bytes: cuda},
	}
}

func (l *Live) processRows(r *analyzer.Report) []liveRow {
	var rows []liveRow
	for i := range r.Processes {
		if p := &r.Processes[i]; p.End == analyzer.EndRunning {
			rows = append(rows, l.processRow(p))
		}
	}
	return rows
}

func (l *Live) processRow(p *analyzer.Process) liveRow {
	rank := "-"
	if p.Rank != nil {
		rank = strconv.Itoa(*p.Rank)
	}
	row := liveRow{cells: []string{rank, strconv.Itoa(p.PID), p.Command}}
	for _, level := range liveLevels(p) {
		if level.bytes == 0 && p.Kinds[level.watchedAs].Trend == analyzer.Unwatched {
			row.cells = append(row.cells, "?", "-")
			continue
		}
		var rate int64
		if !level.isPending {
			rate = l.processRates.measure(processColumn{p.ID, level.watchedAs}, level.bytes)
		}
		row.cells = append(row.cells, units.Bytes(level.bytes), signedRate(rate))
		row.bytes = max(row.bytes, level.bytes)
		row.rate = max(row.rate, rate)
	}
	row.cells = append(row.cells, units.Number(p.Kinds[analyzer.KindMR].Live))
	return row
}

func (l *Live) siteRows(r *analyzer.Report) []liveRow {
	var rows []liveRow
	sites, held := heldBySite(r)
	for _, site := range sites {
		amount := held[site]
		// An empty site is measured too, so that it has a rate when it fills again.
		rate := l.siteRates.measure(site, amount.Bytes)
		if amount.Count <= 0 {
			continue
		}
		size := "-"
		if kindNamed(site.kind).hasSizes() {
			size = units.Bytes(amount.Bytes)
		}
		if site.isEstimate {
			size = "~" + size
		}
		name := site.name
		if site.isUnconfirmed {
			name = "unconfirmed: " + name // in front, as a narrow screen cuts a line's end
		}
		cells := []string{site.kind, size, signedRate(rate), units.Number(amount.Count), name}
		rows = append(rows, liveRow{cells: cells, bytes: amount.Bytes, rate: rate})
	}
	return rows
}

// heldBySite sums over the running processes. It lists the sites in the report's order.
func heldBySite(r *analyzer.Report) ([]liveSite, map[liveSite]analyzer.Amount) {
	var sites []liveSite
	held := map[liveSite]analyzer.Amount{}
	for _, s := range r.Sites {
		if r.Processes[s.Process].End != analyzer.EndRunning {
			continue
		}
		name, hasSite := siteName(s.Stack, s.SiteFrame)
		if !hasSite {
			continue
		}
		site := liveSite{kind: s.Kind, name: name, isEstimate: s.Sampled, isUnconfirmed: s.Unconfirmed}
		amount, isListed := held[site]
		if !isListed {
			sites = append(sites, site)
		}
		amount.Count += s.InUse.Count
		amount.Bytes += s.InUse.Bytes
		held[site] = amount
	}
	return sites, held
}
