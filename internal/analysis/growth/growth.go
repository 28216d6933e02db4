// Package growth is the third stage of the analysis. It says whether memory piles up.
//
// Later stages know it by two things. A [Judge] is for memory whose objects were seen, and
// [TotalTrend] and its neighbours are for the kernel's totals, which have no objects. Both give plain
// values, so the tests behind them can be replaced. docs/reference/rules.md gives the reasons for their numbers.
package growth

import (
	"fmt"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// The thresholds that the rules share with this package.
const (
	// ShortestLeak is how long growth has to last to be called a leak.
	ShortestLeak = 4500 * time.Millisecond
	// LongestShutdown is how long a job may take from its last work to its end.
	LongestShutdown = 3 * time.Second
	// FewSteps are never a leak, but worth a word.
	FewSteps = 3
	// SmallestHeapLeak is in bytes. Fragmentation alone can add less.
	SmallestHeapLeak = 1 << 20
)

// Judge says what grows in one account of one process. It is not safe for concurrent use.
type Judge interface {
	// Sites judges all exact sites. It joins those that grow for one cause, and leaves out those that show nothing.
	Sites() []Result
	// Group judges some exact sites as one, and reports whether there is anything to say.
	Group(sites.Group) (Result, bool)
	// PileUp reports whether the objects of some troubled sites pile up in number. If so, the result has a Trend.
	PileUp(sites.Group) (Result, bool)
	// Heap judges a process's heaps as one, and reports whether they grow. If so, the
	// result has a Trend, and its objects are steps, charged to the stacks that found a heap full.
	Heap() (Result, bool)
}

// NewJudge returns the judge of an account.
func NewJudge(p *sites.Process, a *sites.Account) Judge {
	if a.Preloaded {
		return newLifetimes(p, a)
	}
	return &shapeJudge{process: p, account: a, finder: newFinder(p, a)}
}

// Result is a judgement of some objects.
type Result struct {
	sites.Objects
	Verdict  verdict.Verdict
	Evidence string
	// Advice says how to settle a doubt. It is empty for a leak.
	Advice string
	// Trend is nil if they don't climb.
	Trend *Trend
	Rate  Rate
	// Touched is the share of the growth that is resident, from 0 to 1. Only host memory has it.
	Touched float64
	// Margin is the 95% margin of error of the objects' bytes, if they are estimated from samples.
	Margin int64
}

// Rate is how fast something grows, in a second.
type Rate struct {
	Bytes int64
	Count float64
}

// RateOf returns the rate of a rise. That of a fall is 0.
func RateOf(rise trace.Amount, over time.Duration) Rate {
	if over <= 0 {
		return Rate{}
	}
	return Rate{
		Bytes: int64(float64(max(rise.Bytes, 0)) / over.Seconds()),
		Count: float64(max(rise.Count, 0)) / over.Seconds(),
	}
}

// Trend is a stretch in which something climbs.
type Trend struct {
	From, To time.Duration
	// Counted says that it is a number of objects that climbs, and not a size or a total.
	Counted bool
	// Rise is net of the noise. Steady is the part of it that came at an even pace; a total has only a Rise.
	Rise, Steady int64
	// Sufficient says that it is long enough to be called a leak. It is false for a total.
	Sufficient bool
	// Steps counts, of 64 equal parts of the stretch, those with a new high.
	Steps int
	// FollowsSetUp says that it was climbing before From too, for another reason.
	FollowsSetUp bool
	// Stall is the longest wait for a new high.
	Stall time.Duration
}

// Span returns how long the trend lasts.
func (t *Trend) Span() time.Duration { return t.To - t.From }

// Reaches reports whether no more than a usual pause separates the trend from a later time.
func (t *Trend) Reaches(end time.Duration) bool { return end-t.To <= 2*t.Stall+t.Span()/3 }

// IsWhileLoading reports whether a process loaded libraries for most of the trend, as when it starts.
func (t *Trend) IsWhileLoading(process ledger.Samples) bool {
	return t.quartersWithRise(process[trace.MetricCodeFiles]) >= 3
}

// quartersWithRise counts the quarters of the trend in which a metric rose.
func (t *Trend) quartersWithRise(metric ledger.History) (count int) {
	for quarter := range time.Duration(4) {
		before := metric.At(t.From + t.Span()*quarter/4)
		after := metric.At(t.From + t.Span()*(quarter+1)/4)
		if after.Bytes > before.Bytes {
			count++
		}
	}
	return count
}

// TraceLonger is the advice for a trace that needs so much more time to settle a doubt.
func TraceLonger(more time.Duration) string {
	const least = 5 * time.Second
	return fmt.Sprintf("Trace at least %s longer.", units.Duration(max(more+time.Second, least).Truncate(time.Second)))
}

// IsPassingHelper reports whether a process, traced for some period, came and went in a small part of the job's time.
func IsPassingHelper(p *sites.Process, traced sites.Period) bool {
	endedItself := p.Exit != nil && !p.WasKilled()
	return endedItself && traced.Length() < ShortestLeak && p.Recording.LongestLife > 3*traced.Length()
}
