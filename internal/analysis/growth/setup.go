package growth

import (
	"math"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// A heap's level does not show where a job's set-up ends and its leak begins. Who grows it, and what is loaded, do.
// Either must leave a quarter of the trend.

// afterSetUp cuts the start off a trend of the heap, if other code made it grow then than does now.
func (j *Judge) afterSetUp(steps sites.Group, t Trend) *Trend {
	loaded := EndOfLoading(j.account.HeapHistory, j.process.Samples, &t)
	if start := max(loaded, endOfFormerFinders(steps, &t)); start > t.From {
		t.From = start
		t.FollowsSetUp = true
	}
	return &t
}

// EndOfLoading returns when a process stopped loading libraries, if that was the first phase of a trend in some
// level: they came one after another, or the level rose much faster then. Otherwise it returns the trend's start.
func EndOfLoading(level ledger.History, process ledger.Samples, t *Trend) time.Duration {
	pace := func(from, to time.Duration) int64 { return RateOf(level.At(to).Minus(level.At(from)), to-from).Bytes }
	end := t.From
	_, loads := process[trace.MetricCodeFiles].Split(t.From)
	for _, load := range loads {
		followsClosely := load.From-end <= limits.LoadingPause
		isLate := load.To > t.To-t.Span()/4
		switch {
		case isLate && followsClosely:
			return t.From
		case isLate:
		case followsClosely || pace(end, load.To) >= limits.LoadingPace*pace(load.To, t.To):
			end = load.To
		}
	}
	return end
}

// endOfFormerFinders returns the last step of a function, or of the imports, that once found the heap
// full so often that its silence since is no chance. It returns 0 if there is none.
func endOfFormerFinders(steps sites.Group, t *Trend) (end time.Duration) {
	all := steps.History()
	for _, finder := range append(steps.ByCause(), steps.Where(isStartUpSite)) {
		history := finder.History()
		last := lastNewHigh(history)
		own := history.At(last).Minus(history.At(t.From - 1))
		if own.Count < FewSteps || last > t.To-t.Span()/4 {
			continue
		}
		together := all.At(last).Minus(all.At(t.From - 1))
		share := min(float64(own.Bytes)/float64(max(together.Bytes, 1)), limits.MostFinderShare)
		laterSteps := all.Since(last).Peak().Count - all.At(last).Count
		if share >= limits.LeastFinderShare && -math.Log(1-share)*float64(laterSteps) > limits.UnlikelyGap {
			end = max(end, last)
		}
	}
	return end
}

func lastNewHigh(history ledger.History) (at time.Duration) {
	var high int64
	for _, bucket := range history {
		if bucket.High.Bytes > high {
			high = bucket.High.Bytes
			at = bucket.To
		}
	}
	return at
}
