package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
)

// The plot's place in a chart of 520 by 200. page.html has the same numbers.
const (
	plotLeft   = 62.0
	plotRight  = 508.0
	plotTop    = 22.0
	plotBottom = 176.0
)

// chartSteps is the number of segments in a line.
const chartSteps = 120

// chart is a plot of levels over time, in the coordinates of its SVG.
type chart struct {
	Title          string
	Lines          []chartLine
	XTicks, YTicks []tick
	Limit          *tick
	IsLimitAbove   bool // it is too far above the lines to be drawn to scale
}

type chartLine struct{ Class, Name, Points string }

func chartsByKind(r *analyzer.Report) (charts []*chart) {
	for _, k := range kinds {
		if c := newChart(k.caption(), k, drawnCurves(r, k)); c != nil {
			charts = append(charts, c)
		}
	}
	return charts
}

// drawnCurves takes the ranks alone if there are any, or launchers would pull the median down.
// A process that has a finding is always drawn.
func drawnCurves(r *analyzer.Report, k kind) (curves []analyzer.Curve) {
	hasRanks := slices.ContainsFunc(r.Processes, func(p analyzer.Process) bool { return p.Rank != nil })
	hasFinding := map[int]bool{}
	for _, f := range concerns(r) {
		for _, id := range f.Processes {
			hasFinding[id] = true
		}
	}
	for _, p := range r.Processes {
		if curve := p.Kinds[k.Name].Curve; !isEmptyCurve(curve) && (p.Rank != nil || !hasRanks || hasFinding[p.ID]) {
			curves = append(curves, curve)
		}
	}
	return curves
}

// newChart draws the highest and the median of some curves, and the lowest of their limits.
// It returns nil if they are all empty.
func newChart(title string, k kind, curves []analyzer.Curve) *chart {
	const (
		maxLimitRatio = 8 // to the highest level; a higher limit would flatten the lines
		limitMargin   = 4 // above the plot, for a limit that is not to scale
	)
	curves = slices.DeleteFunc(slices.Clone(curves), isEmptyCurve)
	if len(curves) == 0 {
		return nil
	}
	from, to := timeSpan(curves)
	highest, median := resample(curves, from, to)
	limit, limitLevel := lowestLimit(curves)

	top := max(slices.Max(highest), 1)
	c := &chart{Title: title, XTicks: timeTicks(from, to), IsLimitAbove: limitLevel > maxLimitRatio*top}
	if !c.IsLimitAbove {
		top = max(top, limitLevel)
	}
	axis := levelAxis{top: float64(top)}
	c.YTicks = axis.ticks(k)
	if limitLevel > 0 {
		c.Limit = &tick{
			At:    max(axis.y(float64(limitLevel)), plotTop-limitMargin),
			Label: limitName(limit) + ": " + k.quantity(limitLevel),
		}
	}
	if len(curves) > 1 {
		c.Lines = append(c.Lines, chartLine{Class: "middle", Name: "the median", Points: points(median, axis)})
	}
	c.Lines = append(c.Lines, chartLine{Class: "most", Name: "the most in one process", Points: points(highest, axis)})
	return c
}

func isEmptyCurve(c analyzer.Curve) bool { return len(c.Bytes) == 0 || slices.Max(c.Bytes) == 0 }

func timeSpan(curves []analyzer.Curve) (from, to time.Duration) {
	from = curves[0].From
	to = curves[0].To
	for _, c := range curves {
		from = min(from, c.From)
		to = max(to, c.To)
	}
	return from, to
}

// lowestLimit returns a level of 0 if no curve has a limit.
func lowestLimit(curves []analyzer.Curve) (limit string, level int64) {
	for _, c := range curves {
		if c.LimitBytes > 0 && (level == 0 || c.LimitBytes < level) {
			limit = c.Limit
			level = c.LimitBytes
		}
	}
	return limit, level
}

// resample gives, at each step of a chart, the highest level of the curves that cover it, and the median of all.
// For that a curve keeps its last level, or the median would jump to other ranks' as some exit.
func resample(curves []analyzer.Curve, from, to time.Duration) (highest, median []int64) {
	highest = make([]int64, chartSteps+1)
	median = make([]int64, chartSteps+1)
	stride := (to - from) / chartSteps
	levels := make([]int64, len(curves))
	for step := range chartSteps + 1 {
		at := from + stride*time.Duration(step)
		for i, c := range curves {
			levels[i] = levelAt(c, max(at, c.From))
			if at >= c.From && at <= c.To {
				highest[step] = max(highest[step], levels[i])
			}
		}
		slices.Sort(levels)
		median[step] = levels[(len(levels)-1)/2]
		highest[step] = max(highest[step], median[step])
	}
	return highest, median
}

func levelAt(c analyzer.Curve, at time.Duration) int64 {
	progress := min(float64(at-c.From)/float64(c.To-c.From), 1)
	return c.Bytes[min(int(progress*float64(len(c.Bytes))), len(c.Bytes)-1)]
}

// points writes levels as an SVG polyline takes them.
func points(levels []int64, axis levelAxis) string {
	var text strings.Builder
	for step, level := range levels {
		x := plotLeft + (plotRight-plotLeft)*float64(step)/chartSteps
		fmt.Fprintf(&text, "%.1f,%.1f ", x, axis.y(float64(level)))
	}
	return text.String()
}
