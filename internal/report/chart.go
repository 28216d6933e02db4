package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// The plot's place in a chart of 520 by 200.
const plotLeft, plotRight, plotTop, plotBottom = 62.0, 508.0, 22.0, 176.0

type chart struct {
	Title          string
	Lines          []chartLine
	XTicks, YTicks []tick
	Limit          *tick
	IsLimitAbove   bool // it is too far above the lines to be drawn to scale
}

type chartLine struct{ Class, Name, Points string }

type tick struct {
	At    float64
	Label string
}

func levelAt(c analyzer.Curve, at time.Duration) (bytes int64, isRunning bool) {
	if at < c.From || at > c.To {
		return 0, false
	}
	return c.Bytes[min(int(float64(at-c.From)/float64(c.To-c.From)*float64(len(c.Bytes))), len(c.Bytes)-1)], true
}

// timeTicks are at round times.
func timeTicks(from, to time.Duration) (ticks []tick) {
	const mostSteps = 7
	unit, name := time.Second, "s"
	if to-from > mostSteps*30*time.Minute {
		unit, name = time.Hour, "h"
	} else if to-from > mostSteps*30*time.Second {
		unit, name = time.Minute, "min"
	}
	first, last := float64(from)/float64(unit), float64(to)/float64(unit)
	stride := math.Pow(10, math.Floor(math.Log10((last-first)/mostSteps)))
	for _, factor := range []float64{1, 2, 5, 10} {
		if (last-first)/(stride*factor) <= mostSteps || factor == 10 {
			stride *= factor
			break
		}
	}
	decimals := int(max(math.Ceil(-math.Log10(stride)), 0))
	for step := range mostSteps + 1 {
		if at := (math.Ceil(first/stride) + float64(step)) * stride; at <= last {
			ticks = append(ticks, tick{math.Round(plotLeft + (plotRight-plotLeft)*(at-first)/(last-first)), fmt.Sprintf("%.*f %s", decimals, at, name)})
		}
	}
	return ticks
}

// chartOf draws the highest and the middle of some curves. It is nil if they have nothing.
func chartOf(title string, curves []analyzer.Curve) *chart {
	const steps = 120
	curves = slices.DeleteFunc(slices.Clone(curves), func(c analyzer.Curve) bool { return len(c.Bytes) == 0 || slices.Max(c.Bytes) == 0 })
	if len(curves) == 0 {
		return nil
	}
	from, to, limit := curves[0].From, curves[0].To, analyzer.Curve{}
	for _, c := range curves {
		if from, to = min(from, c.From), max(to, c.To); c.LimitBytes > 0 && (limit.LimitBytes == 0 || c.LimitBytes < limit.LimitBytes) {
			limit = c
		}
	}
	var most, middle []int64
	for step := range time.Duration(steps + 1) {
		var levels []int64
		for _, c := range curves {
			if level, isRunning := levelAt(c, from+(to-from)/steps*step); isRunning {
				levels = append(levels, level)
			}
		}
		if slices.Sort(levels); len(levels) == 0 {
			levels = []int64{0}
		}
		most, middle = append(most, levels[len(levels)-1]), append(middle, levels[(len(levels)-1)/2])
	}

	c, top := &chart{Title: title}, max(slices.Max(most), 1)
	if c.IsLimitAbove = limit.LimitBytes > 8*top; !c.IsLimitAbove {
		top = max(top, limit.LimitBytes)
	}
	stride := max(math.Exp2(math.Ceil(math.Log2(float64(top)/4))), 1)
	ceiling := float64(top) * 1.12
	y := func(bytes float64) float64 {
		return math.Round(10*(plotBottom-(plotBottom-plotTop)*bytes/ceiling)) / 10
	}
	for bytes := 0.0; bytes <= ceiling; bytes += stride {
		c.YTicks = append(c.YTicks, tick{y(bytes), units.Bytes(int64(bytes))})
	}
	c.XTicks = timeTicks(from, to)
	if limit.LimitBytes > 0 {
		c.Limit = &tick{max(y(float64(limit.LimitBytes)), plotTop-4), fmt.Sprintf("%s: %s", limitWords[limit.Limit], units.Bytes(limit.LimitBytes))}
	}
	line := func(class, name string, levels []int64) {
		var points strings.Builder
		for step, level := range levels {
			fmt.Fprintf(&points, "%.1f,%.1f ", plotLeft+(plotRight-plotLeft)*float64(step)/steps, y(float64(level)))
		}
		c.Lines = append(c.Lines, chartLine{class, name, points.String()})
	}
	if len(curves) > 1 {
		line("middle", "the median", middle)
	}
	line("most", "the most in one process", most)
	return c
}

func captionOf(kind trace.Kind) string {
	if kind == trace.KindHost {
		return "Resident host memory"
	}
	return titles[kind]
}

// chartsByKind takes the ranks alone if there are any, or launchers would pull the median down.
func chartsByKind(r *analyzer.Report) (charts []*chart) {
	hasRanks := slices.ContainsFunc(r.Processes, func(p analyzer.Process) bool { return p.Rank != nil })
	blamed := map[int]bool{}
	for _, f := range suspects(r) {
		for _, id := range f.Processes {
			blamed[id] = true
		}
	}
	for _, kind := range trace.Kinds() {
		var curves []analyzer.Curve
		for _, p := range r.Processes {
			if p.Rank != nil || !hasRanks || blamed[p.ID] {
				curves = append(curves, p.Kinds[kind.String()].Curve)
			}
		}
		if c := chartOf(captionOf(kind), curves); c != nil {
			charts = append(charts, c)
		}
	}
	return charts
}
