package ledger

import (
	"math"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// The blocks that the preloaded library samples are objects like any other, but each counts as many times
// as its weight says. A process can have tens of thousands of such sites, so their histories are coarse.

// varianceShift scales an account's variance down to KiB², in which its sum has room.
const varianceShift = 20

// IsSampled reports whether the account's objects are the preloaded library's samples.
func (a *Account) IsSampled() bool { return a.Kind == trace.KindHeap && a.process.Preloaded != nil }

func (p *Process) startSampling(r *trace.Preloaded) {
	p.Preloaded = r
	p.account(trace.KindHeap) // the heap is watched, even if no sample follows
}

// weight is the number of objects that o stands for.
func (o *Object) weight() int64 { return int64(max(o.Weight, 1)) }

// variance is what the object adds to the variance of a sum of bytes.
func (o *Object) variance() uint64 {
	if o.Weight <= 1 {
		return 0
	}
	const most = 1 << 63
	weight := float64(o.Weight)
	size := float64(o.Bytes())
	return uint64(min(weight*(weight-1)*size*size, most))
}

// moveSampled is move. A short-lived block can stand for far more than was ever live at once, so
// a history has the mean level of each cell, and a peak has to be one beyond its margin of error.
func (a *Account) moveSampled(site *Site, at time.Duration, by trace.Amount) {
	a.updateAtPeak(site)
	site.Live = site.Live.Plus(by)
	(*History)(&site.History).recordInCell(at, site.Live, max(by.Count, 0), a.cellWidth(at))
	a.Live = a.Live.Plus(by)
	margin := trace.Margin(math.Ldexp(float64(a.liveVariance), varianceShift))
	if a.Live.Bytes-margin > a.Peak.Bytes-a.PeakMargin {
		a.Peak = a.Live
		a.PeakMargin = margin
		a.PeakTime = at
		a.peaks++
	}
}

// recordInCell notes a level in a history that has one bucket for each cell. A bucket goes from
// the start of its cell to the last change, and its Low and High are both the mean of that time.
func (h *History) recordInCell(at time.Duration, level trace.Amount, acquired int64, width time.Duration) {
	buckets := *h
	next := trace.Bucket{From: cellOf(at, width), To: at, Low: h.Last(), High: h.Last(), Last: level}
	next.Acquired = acquired
	if n := len(buckets); n > 0 {
		next.From = max(next.From, buckets[n-1].To)
		next.To = max(next.To, buckets[n-1].To)
	}
	if len(buckets) > mostCells { // the cells have become wider
		buckets = buckets[:0]
		for _, bucket := range *h {
			buckets = buckets.withMean(bucket, width)
		}
	}
	*h = buckets.withMean(next, width)
}

// withMean appends a bucket, or joins it to the last one if that is in the same cell.
func (h History) withMean(next trace.Bucket, width time.Duration) History {
	n := len(h)
	if n == 0 || h[n-1].To < cellOf(next.To, width) {
		return append(h, next)
	}
	last := &h[n-1]
	if next.To > last.From {
		last.High.Bytes = History{*last, next}.Mean(last.From, next.To)
	}
	last.High.Count = next.Last.Count
	last.Low = last.High
	last.Last = next.Last
	last.To = next.To
	last.Acquired += next.Acquired
	return h
}

// Mean returns the mean size in a stretch, which must not be empty. It is for the history of sampled blocks.
func (h History) Mean(from, to time.Duration) (bytes int64) {
	var sum float64
	add := func(level int64, start, end time.Duration) {
		sum += float64(level) * float64(max(min(end, to)-max(start, from), 0))
	}
	before, after := h.Split(from)
	level := before.Last().Bytes
	since := from
	for i := 0; i < len(after) && after[i].From < to; i++ {
		bucket := &after[i]
		add(level, since, bucket.From)
		add(bucket.High.Bytes, bucket.From, bucket.To)
		level = bucket.Last.Bytes
		since = bucket.To
	}
	add(level, since, to)
	return int64(math.Round(sum / float64(to-from)))
}
