package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// History is a level over time, in bounded space. A bucket spans at most a
// 32nd of its age, so the last seconds stay sharp however long the run.
type History []trace.Bucket

const (
	finestBucket   = time.Millisecond
	ageResolution  = 32
	compactionStep = 128
)

// Record notes the level after a change.
func (h *History) Record(at time.Duration, level trace.Amount, acquired, released int64) {
	h.add(trace.Bucket{From: at, To: at, Low: level, High: level, Last: level, Acquired: acquired, Released: released})
}

func (h *History) add(next trace.Bucket) {
	if n := len(*h); n > 0 {
		last := &(*h)[n-1]
		// Events from different CPUs can be slightly out of order.
		next.From, next.To = max(next.From, last.To), max(next.To, last.To)
		if next.To-last.From < finestBucket {
			absorb(last, &next)
			return
		}
	}
	*h = append(*h, next)
	if len(*h)%compactionStep == 0 {
		h.compact(next.To)
	}
}

func absorb(into, next *trace.Bucket) {
	into.To, into.Last = next.To, next.Last
	into.Low = trace.Amount{Count: min(into.Low.Count, next.Low.Count), Bytes: min(into.Low.Bytes, next.Low.Bytes)}
	into.High = trace.Amount{Count: max(into.High.Count, next.High.Count), Bytes: max(into.High.Bytes, next.High.Bytes)}
	into.Acquired += next.Acquired
	into.Released += next.Released
}

func (h *History) compact(now time.Duration) {
	kept := (*h)[:1]
	for _, next := range (*h)[1:] {
		if last := &kept[len(kept)-1]; next.To-last.From <= (now-next.To)/ageResolution {
			absorb(last, &next)
		} else {
			kept = append(kept, next)
		}
	}
	*h = kept
}

// Last is the latest level.
func (h History) Last() trace.Amount {
	if len(h) == 0 {
		return trace.Amount{}
	}
	return h[len(h)-1].Last
}

// Peak is the highest count and the highest size.
func (h History) Peak() (peak trace.Amount) {
	for _, bucket := range h {
		peak = trace.Amount{Count: max(peak.Count, bucket.High.Count), Bytes: max(peak.Bytes, bucket.High.Bytes)}
	}
	return peak
}

// At is the level at a time, to the resolution of the buckets.
func (h History) At(at time.Duration) trace.Amount {
	end, _ := slices.BinarySearchFunc(h, at+1, func(b trace.Bucket, t time.Duration) int { return cmp.Compare(b.To, t) })
	return h[:end].Last()
}

// Since is the history from a time on. It starts with the level at that time.
func (h History) Since(at time.Duration) History {
	first, _ := slices.BinarySearchFunc(h, at+1, func(b trace.Bucket, t time.Duration) int { return cmp.Compare(b.To, t) })
	if first == 0 {
		return h
	}
	var rest History
	rest.Record(at, h[first-1].Last, 0, 0)
	for _, bucket := range h[first:] {
		bucket.From = max(bucket.From, at)
		rest = append(rest, bucket)
	}
	return rest
}

// Sum adds histories up, to the resolution of their buckets.
func Sum(parts ...History) History {
	if len(parts) == 1 {
		return parts[0]
	}
	var changes []trace.Bucket
	for _, part := range parts {
		var before trace.Amount
		for _, bucket := range part {
			changes = append(changes, shifted(bucket, trace.Amount{}.Minus(before)))
			before = bucket.Last
		}
	}
	slices.SortStableFunc(changes, func(a, b trace.Bucket) int { return cmp.Compare(a.To, b.To) })
	var sum History
	for _, change := range changes {
		sum.add(shifted(change, sum.Last()))
	}
	return sum
}

func shifted(b trace.Bucket, by trace.Amount) trace.Bucket {
	b.Low, b.High, b.Last = b.Low.Plus(by), b.High.Plus(by), b.Last.Plus(by)
	return b
}
