package ledger

import (
	"sort"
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
	if n := len(*h); n > 0 && max(at, (*h)[n-1].To)-(*h)[n-1].From < finestBucket { // as add would, but quicker
		last := &(*h)[n-1]
		last.To, last.Last, last.Low, last.High = max(at, last.To), level, lower(last.Low, level), higher(last.High, level)
		last.Acquired, last.Released = last.Acquired+acquired, last.Released+released
		return
	}
	h.add(&trace.Bucket{From: at, To: at, Low: level, High: level, Last: level, Acquired: acquired, Released: released})
}

func (h *History) add(next *trace.Bucket) {
	if n := len(*h); n > 0 {
		last := &(*h)[n-1]
		// Events from different CPUs can be slightly out of order.
		next.From, next.To = max(next.From, last.To), max(next.To, last.To)
		if next.To-last.From < finestBucket {
			absorb(last, next)
			return
		}
	}
	if n := len(*h); n == cap(*h) && n >= compactionStep { // it will not double
		*h = append(make(History, 0, n+compactionStep), *h...)
	}
	*h = append(*h, *next)
	if len(*h)%compactionStep == 0 {
		h.compact(next.To)
	}
}

func lower(a, b trace.Amount) trace.Amount {
	return trace.Amount{Count: min(a.Count, b.Count), Bytes: min(a.Bytes, b.Bytes)}
}

func higher(a, b trace.Amount) trace.Amount {
	return trace.Amount{Count: max(a.Count, b.Count), Bytes: max(a.Bytes, b.Bytes)}
}

func absorb(into, next *trace.Bucket) {
	into.To, into.Last = next.To, next.Last
	into.Low, into.High = lower(into.Low, next.Low), higher(into.High, next.High)
	into.Acquired += next.Acquired
	into.Released += next.Released
}

func (h *History) compact(now time.Duration) {
	buckets, kept := *h, 0
	for i := 1; i < len(buckets); i++ {
		if next := &buckets[i]; next.To-buckets[kept].From <= (now-next.To)/ageResolution {
			absorb(&buckets[kept], next)
		} else if kept++; kept < i {
			buckets[kept] = *next
		}
	}
	*h = buckets[:kept+1]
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
		peak = higher(peak, bucket.High)
	}
	return peak
}

// Split returns the buckets that have ended by a time, and the rest.
func (h History) Split(at time.Duration) (before, after History) {
	end := sort.Search(len(h), func(i int) bool { return h[i].To > at })
	return h[:end], h[end:]
}

// At is the level at a time, to the resolution of the buckets.
func (h History) At(at time.Duration) trace.Amount {
	before, _ := h.Split(at)
	return before.Last()
}

// Since is the history from a time on. It starts with the level at that time.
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

// Sum adds histories up, to the resolution of their buckets.
func Sum(parts ...History) History {
	if len(parts) == 1 {
		return parts[0]
	}
	var queue nextBuckets
	for i, part := range parts {
		if len(part) > 0 {
			queue = append(queue, nextBucket{part[0].To, int32(i), 0})
		}
	}
	for i := len(queue)/2 - 1; i >= 0; i-- {
		queue.sink(i)
	}
	var sum History
	for len(queue) > 0 {
		next := &queue[0]
		part := parts[next.part]
		b, others := part[next.index], sum.Last().Minus(part[:next.index].Last())
		b.Low, b.High, b.Last = b.Low.Plus(others), b.High.Plus(others), b.Last.Plus(others)
		sum.add(&b)
		if next.index++; int(next.index) < len(part) {
			next.to = part[next.index].To
		} else {
			*next, queue = queue[len(queue)-1], queue[:len(queue)-1]
		}
		queue.sink(0)
	}
	return sum
}

// nextBuckets is a heap, with the bucket that ends first on top.
type nextBuckets []nextBucket

type nextBucket struct {
	to          time.Duration
	part, index int32
}

func (a nextBucket) isBefore(b nextBucket) bool {
	return a.to < b.to || a.to == b.to && a.part < b.part
}

func (q nextBuckets) sink(i int) {
	for child := 2*i + 1; child < len(q); i, child = child, 2*child+1 {
		if child+1 < len(q) && q[child+1].isBefore(q[child]) {
			child++
		}
		if !q[child].isBefore(q[i]) {
			return
		}
		q[i], q[child] = q[child], q[i]
	}
}
