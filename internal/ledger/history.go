package ledger

import (
	"sort"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// History is a level over time, in bounded space. A bucket spans 1 ms, or at most a
// 32nd of its age, so the last seconds stay sharp however long the run. The zero value is empty.
type History []trace.Bucket

const (
	finestBucket  = time.Millisecond
	ageResolution = 32
	// compactionStep is the number of new buckets after which old ones are merged.
	compactionStep = 128
)

// Record notes the level after a change, and how many objects that acquired and released.
// A time before the latest counts as the latest.
func (h *History) Record(at time.Duration, level trace.Amount, acquired, released int64) {
	// Most changes fall in the last bucket. This does as add would, but quicker.
	if n := len(*h); n > 0 {
		last := &(*h)[n-1]
		if to := max(at, last.To); to-last.From < finestBucket {
			last.To = to
			last.Last = level
			last.Low = lower(last.Low, level)
			last.High = higher(last.High, level)
			last.Acquired += acquired
			last.Released += released
			return
		}
	}
	h.add(&trace.Bucket{From: at, To: at, Low: level, High: level, Last: level, Acquired: acquired, Released: released})
}

// add may change next.
func (h *History) add(next *trace.Bucket) {
	n := len(*h)
	if n > 0 {
		last := &(*h)[n-1]
		// Events from different CPUs can be slightly out of order.
		next.From = max(next.From, last.To)
		next.To = max(next.To, last.To)
		if next.To-last.From < finestBucket {
			absorb(last, next)
			return
		}
	}
	if n == cap(*h) && n >= compactionStep {
		// Compaction keeps it from doubling, so the room that append would make stays unused.
		*h = append(make(History, 0, n+compactionStep), *h...)
	}
	*h = append(*h, *next)
	if len(*h)%compactionStep == 0 {
		h.compact(next.To)
	}
}

// compact merges the neighbours that are together narrow enough for their age.
func (h *History) compact(now time.Duration) {
	buckets := *h
	last := 0 // of those that stay
	for i := 1; i < len(buckets); i++ {
		next := &buckets[i]
		widest := (now - next.To) / ageResolution
		if next.To-buckets[last].From <= widest {
			absorb(&buckets[last], next)
			continue
		}
		last++
		if last < i {
			buckets[last] = *next
		}
	}
	*h = buckets[:last+1]
}

func absorb(into, next *trace.Bucket) {
	into.To = next.To
	into.Last = next.Last
	into.Low = lower(into.Low, next.Low)
	into.High = higher(into.High, next.High)
	into.Acquired += next.Acquired
	into.Released += next.Released
}

func lower(a, b trace.Amount) trace.Amount {
	return trace.Amount{Count: min(a.Count, b.Count), Bytes: min(a.Bytes, b.Bytes)}
}

func higher(a, b trace.Amount) trace.Amount {
	return trace.Amount{Count: max(a.Count, b.Count), Bytes: max(a.Bytes, b.Bytes)}
}

// Last is the latest level, or zero.
func (h History) Last() trace.Amount {
	if len(h) == 0 {
		return trace.Amount{}
	}
	return h[len(h)-1].Last
}

// Peak is the highest count and the highest size, which can be of different times.
func (h History) Peak() (peak trace.Amount) {
	for _, bucket := range h {
		peak = higher(peak, bucket.High)
	}
	return peak
}

// Split returns the buckets that have ended by a time, and the rest. Both are parts of h.
func (h History) Split(at time.Duration) (before, after History) {
	end := sort.Search(len(h), func(i int) bool { return h[i].To > at })
	return h[:end], h[end:]
}

// At is the level at a time, to the resolution of the buckets.
func (h History) At(at time.Duration) trace.Amount {
	before, _ := h.Split(at)
	return before.Last()
}

// Since is the history from a time on, and starts with the level at that time. It can be h itself.
func (h History) Since(at time.Duration) History {
	before, after := h.Split(at)
	if len(before) == 0 {
		return h
	}
	rest := make(History, 0, 1+len(after))
	rest.Record(at, before.Last(), 0, 0)
	for _, bucket := range after {
		bucket.From = max(bucket.From, at)
		rest = append(rest, bucket)
	}
	return rest
}
