package report

import (
	"fmt"
	"maps"
	"slices"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// heatMap has a cell for each rank, in rows of a round number, so that any rank can be found by eye.
type heatMap struct {
	Title, Least, Most string
	Columns            []string
	Rows               []heatRow
}

type heatRow struct {
	First int
	Cells []cell
}

type cell struct {
	Title               string
	Shade               int // from 0 to 7
	IsMissing, IsBlamed bool
}

func heatMaps(r *analyzer.Report) (all []heatMap) {
	for _, job := range r.Jobs {
		for _, kind := range trace.Kinds() {
			if m, hasAny := heatMapOf(r, job, kind); hasAny {
				all = append(all, m)
			}
		}
	}
	return all
}

func heatMapOf(r *analyzer.Report, job analyzer.Job, kind trace.Kind) (m heatMap, hasAny bool) {
	const mostCells, shades = 1 << 14, 8
	peaks, hosts, blamed := map[int]int64{}, map[int]string{}, map[int]bool{}
	for _, p := range r.Processes {
		if p.Rank == nil || p.Job != job.ID {
			continue
		}
		peak := p.Kinds[kind.String()].PeakBytes
		if kind == trace.KindHost {
			peak = p.Totals["anonymous"].Peak + p.Totals["shared"].Peak
		}
		peaks[*p.Rank], hosts[*p.Rank] = max(peaks[*p.Rank], peak), p.Host
	}
	levels := slices.Collect(maps.Values(peaks))
	if len(peaks) < 2 || slices.Max(levels) == 0 {
		return m, false
	}
	for _, f := range suspects(r) {
		for _, rank := range f.Ranks {
			blamed[rank] = blamed[rank] || f.Kind == kind.String() && r.Processes[f.Processes[0]].Job == job.ID
		}
	}
	// The scale is never so narrow that equal ranks look different.
	size, least := max(job.Size, min(slices.Max(slices.Collect(maps.Keys(peaks))), mostCells)+1), slices.Min(levels)
	most := max(slices.Max(levels), least+least/2)
	m = heatMap{Title: captionOf(kind), Least: units.Bytes(least), Most: units.Bytes(most)}
	if size > mostCells {
		size, m.Title = mostCells, fmt.Sprintf("%s in the first %s", m.Title, units.Count(mostCells, "rank"))
	}
	if len(r.Jobs) > 1 && job.ID != "" {
		m.Title += ", job " + job.ID
	}
	width := 50
	if size <= 200 {
		width = min(size, 20)
	} else if size > 2500 {
		width = 100
	}
	for column := range width {
		if m.Columns = append(m.Columns, ""); column%5 == 0 && width <= 50 || column%10 == 0 || width <= 20 {
			m.Columns[column] = fmt.Sprint(column)
		}
	}
	for rank := range size {
		if rank%width == 0 {
			m.Rows = append(m.Rows, heatRow{First: rank})
		}
		c := cell{Title: fmt.Sprintf("rank %d: not watched", rank), IsMissing: true}
		if peak, isWatched := peaks[rank]; isWatched {
			shade := int(float64(peak-least) / float64(most-least+1) * shades)
			c = cell{Title: fmt.Sprintf("rank %d on %s: %s", rank, hosts[rank], units.Bytes(peak)), Shade: shade, IsBlamed: blamed[rank]}
		}
		m.Rows[rank/width].Cells = append(m.Rows[rank/width].Cells, c)
	}
	return m, true
}
