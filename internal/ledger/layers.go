package ledger

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Layers gives lifetimes to a level that has no objects. Each rise lays a layer on top, and each fall takes the
// latest ones off. So a spike is short-lived, and the living are what the level never fell below again.
// A layer has its height in Amount.Bytes, and its steps in Amount.Count. The living are the oldest first.
func (h History) Layers(measure func(trace.Amount) int64) (living, released []trace.Cohort) {
	var level int64
	fallTo := func(target int64, at time.Duration) {
		for level > max(target, 0) {
			top := &living[len(living)-1]
			gone := *top
			if fall := level - max(target, 0); fall < top.Amount.Bytes {
				gone = bornAt(top.BornTo, trace.Amount{Count: 1, Bytes: fall})
				top.Amount.Bytes -= fall
			} else {
				living = living[:len(living)-1]
			}
			level -= gone.Amount.Bytes
			gone.DiedFrom = at
			gone.DiedTo = at
			gone.Longest = at - gone.BornFrom
			released = append(released, gone)
		}
	}
	for i := range h {
		b := &h[i]
		fallTo(measure(b.Low), b.From)
		if rise := measure(b.Last) - level; rise > 0 {
			steps := max(b.Acquired-b.Released, 1)
			amount := trace.Amount{Count: steps, Bytes: rise}
			living = append(living, trace.Cohort{BornFrom: b.From, BornTo: b.To, Samples: steps, Amount: amount})
			level += rise
		}
	}
	return living, released
}

// AsCohorts estimates the lifetimes of some objects from the history of their number.
func (h History) AsCohorts() (living, released []trace.Cohort) {
	living, released = h.Layers(func(a trace.Amount) int64 { return a.Count })
	peak := h.Peak()
	size := peak.Bytes / max(peak.Count, 1)
	for _, layers := range [][]trace.Cohort{living, released} {
		for i := range layers {
			count := layers[i].Amount.Bytes
			layers[i].Samples = count
			layers[i].Amount = trace.Amount{Count: count, Bytes: count * size}
		}
	}
	return living, released
}
