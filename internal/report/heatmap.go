package report

import (
	"fmt"
	"math"
	"strconv"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/units"
)

const (
	maxHeatCells = 1 << 14
	heatShades   = 8 // page.html has a colour for each
)

// heatMap has a cell for each rank, in rows of a round number, so that any rank can be found by eye.
type heatMap struct {
	Title       string
	Least, Most string // the ends of the scale
	Columns     []string
	Rows        []heatRow
}

type heatRow struct {
	First int // rank
	Cells []heatCell
}

type heatCell struct {
	Title     string
	Shade     int  // from 0 to heatShades-1
	IsMissing bool // the rank was not watched
	IsBlamed  bool // the rank has a finding of this kind
}

// rankPeak is the most that any process of one rank had of a kind.
type rankPeak struct {
	level int64
	host  string
}

// heatMaps has one for each job and kind, where there are ranks to compare.
func heatMaps(r *analyzer.Report) []*heatMap {
	var all []*heatMap
	for _, job := range r.Jobs {
		for _, k := range kinds {
			if m := newHeatMap(r, job, k); m != nil {
				all = append(all, m)
			}
		}
	}
	return all
}

// newHeatMap returns nil unless two ranks were watched, and one has some of the kind.
func newHeatMap(r *analyzer.Report, job analyzer.Job, k kind) *heatMap {
	peaks := rankPeaks(r, job, k)
	least := int64(math.MaxInt64)
	most := int64(0)
	lastRank := 0
	for rank, peak := range peaks {
		least = min(least, peak.level)
		most = max(most, peak.level)
		lastRank = max(lastRank, rank)
	}
	if len(peaks) < 2 || most == 0 {
		return nil
	}
	// The scale is never so narrow that equal ranks look different.
	most = max(most, least+least/2)

	m := &heatMap{Title: k.caption(), Least: k.quantity(least), Most: k.quantity(most)}
	cells := max(job.Size, min(lastRank, maxHeatCells)+1)
	if cells > maxHeatCells {
		cells = maxHeatCells
		m.Title += " in the first " + units.Count(maxHeatCells, "rank")
	}
	if len(r.Jobs) > 1 && job.ID != "" {
		m.Title += ", job " + job.ID
	}
	m.Columns = columnLabels(cells)

	blamed := blamedRanks(r, job, k)
	for rank := range cells {
		peak, isWatched := peaks[rank]
		if !isWatched {
			m.add(rank, heatCell{Title: fmt.Sprintf("rank %d: not watched", rank), IsMissing: true})
			continue
		}
		m.add(rank, heatCell{
			Title:    fmt.Sprintf("rank %d on %s: %s", rank, peak.host, k.quantity(peak.level)),
			Shade:    int(float64(peak.level-least) / float64(most-least+1) * heatShades),
			IsBlamed: blamed[rank],
		})
	}
	return m
}

// add takes the ranks in order.
func (m *heatMap) add(rank int, cell heatCell) {
	if rank%len(m.Columns) == 0 {
		m.Rows = append(m.Rows, heatRow{First: rank})
	}
	row := &m.Rows[len(m.Rows)-1]
	row.Cells = append(row.Cells, cell)
}

func rankPeaks(r *analyzer.Report, job analyzer.Job, k kind) map[int]rankPeak {
	peaks := map[int]rankPeak{}
	for i := range r.Processes {
		p := &r.Processes[i]
		if p.Rank != nil && p.Job == job.ID {
			peaks[*p.Rank] = rankPeak{level: max(peaks[*p.Rank].level, k.peak(p)), host: p.Host}
		}
	}
	return peaks
}

func blamedRanks(r *analyzer.Report, job analyzer.Job, k kind) map[int]bool {
	blamed := map[int]bool{}
	for _, f := range concerns(r) {
		if f.Kind != k.Name || r.Processes[f.Processes[0]].Job != job.ID {
			continue
		}
		for _, rank := range f.Ranks {
			blamed[rank] = true
		}
	}
	return blamed
}

// columnLabels chooses a map's width. The wider it is, the more of its labels are empty.
func columnLabels(cells int) []string {
	var width, labelEvery int
	switch {
	case cells <= 200:
		width = min(cells, 20)
		labelEvery = 1
	case cells <= 2500:
		width = 50
		labelEvery = 5
	default:
		width = 100
		labelEvery = 10
	}
	labels := make([]string, width)
	for column := 0; column < width; column += labelEvery {
		labels[column] = strconv.Itoa(column)
	}
	return labels
}
