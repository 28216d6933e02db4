package meminfo

import (
	"maps"
	"math/bits"
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// metrics are the values of one sample.
type metrics map[trace.Metric]int64

func (m metrics) sorted() []trace.Reading {
	var readings []trace.Reading
	for _, metric := range slices.Sorted(maps.Keys(m)) {
		readings = append(readings, trace.Reading{Metric: metric, Value: m[metric]})
	}
	return readings
}

// Sizes are rounded down, so that a level process adds nothing to the trace.
const (
	sizeStep    = 64 << 10
	writtenStep = 1 << 20
	leadingBits = 7 // which keeps a size to a 64th
)

// roundDown takes a step that is a power of two.
func roundDown(bytes, step int64) int64 { return bytes &^ (step - 1) }

func roundToStep(bytes int64) int64 { return roundDown(bytes, sizeStep) }

// roundToLeadingBits is for sizes that never come to rest, such as that of the page cache.
func roundToLeadingBits(bytes int64) int64 {
	dropped := max(bits.Len64(uint64(bytes))-leadingBits, 0)
	return roundDown(bytes, 1<<dropped)
}
