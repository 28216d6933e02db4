package report

import (
	"fmt"
	"math"
	"time"

	"github.com/mrtrace/mrtrace/internal/units"
)

// tick is a labelled place on an axis.
type tick struct {
	At    float64
	Label string
}

// levelAxis is a chart's vertical axis, which starts at 0.
type levelAxis struct {
	top float64 // the highest level that is drawn
}

// ceiling is the level at the plot's upper edge, which leaves some room above the top.
func (a levelAxis) ceiling() float64 { return a.top * 1.12 }

// y places a level, to a tenth of a pixel.
func (a levelAxis) y(level float64) float64 {
	height := (plotBottom - plotTop) * level / a.ceiling()
	return math.Round(10*(plotBottom-height)) / 10
}

// ticks are a power of two apart.
func (a levelAxis) ticks(k kind) []tick {
	const maxSteps = 4
	label := units.Bytes
	if !k.hasSizes() {
		label = units.Number
	}
	stride := max(math.Exp2(math.Ceil(math.Log2(a.top/maxSteps))), 1)
	var ticks []tick
	for level := 0.0; level <= a.ceiling(); level += stride {
		ticks = append(ticks, tick{At: a.y(level), Label: label(int64(level))})
	}
	return ticks
}

const maxTimeSteps = 7

// timeTicks are at round times.
func timeTicks(from, to time.Duration) []tick {
	unit, symbol := timeUnit(to - from)
	first := float64(from) / float64(unit)
	last := float64(to) / float64(unit)
	stride := roundStride(last - first)
	decimals := int(max(math.Ceil(-math.Log10(stride)), 0))
	var ticks []tick
	for step := range maxTimeSteps + 1 {
		at := (math.Ceil(first/stride) + float64(step)) * stride
		if at <= last {
			x := math.Round(plotLeft + (plotRight-plotLeft)*(at-first)/(last-first))
			ticks = append(ticks, tick{At: x, Label: fmt.Sprintf("%.*f %s", decimals, at, symbol)})
		}
	}
	return ticks
}

// timeUnit changes to a larger unit once a step would be over half of that.
func timeUnit(span time.Duration) (unit time.Duration, symbol string) {
	switch {
	case span > maxTimeSteps*time.Hour/2:
		return time.Hour, "h"
	case span > maxTimeSteps*time.Minute/2:
		return time.Minute, "min"
	default:
		return time.Second, "s"
	}
}

// roundStride is the least of 1, 2 and 5, times a power of ten, that crosses a span in maxTimeSteps.
func roundStride(span float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(span/maxTimeSteps)))
	for _, factor := range []float64{1, 2, 5} {
		if span/(power*factor) <= maxTimeSteps {
			return power * factor
		}
	}
	return power * 10
}
