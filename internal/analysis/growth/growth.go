// Package growth is the third stage of the analysis. It says whether memory piles up.
//
// There is one test, on lifetimes: a site leaks when objects that outlive those it has released keep being born.
// A cache's oldest objects die, a sawtooth's die together, and a pool's were all born early.
//
// census.go sorts the objects, stream.go finds those that keep being born, pile.go measures them, and doubts.go
// and vetoes.go weigh them. A [Judge] does that for the sites of an account. A level with no objects gets
// lifetimes from its layers, and then the same test: see [TotalTrend]. thresholds.go has the numbers.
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
	// Rise is net of the noise. Steady is the part of it that came at an even pace.
	Rise, Steady int64
	// Steps counts, of 64 equal parts of the stretch, those with a rise that lasted.
	Steps int
	// Slows says that it gains less and less, as a cache does that fills up.
	Slows bool
	// FollowsSetUp says that it was climbing before From too, for another reason.
	FollowsSetUp bool
	// Stall is the longest wait for a step.
	Stall time.Duration
}

// Span returns how long the trend lasts.
func (t *Trend) Span() time.Duration { return t.To - t.From }

// Reaches reports whether no more than a usual pause separates the trend from a later time.
func (t *Trend) Reaches(end time.Duration) bool { return end-t.To <= 2*t.Stall+t.Span()/3 }

// IsWhileLoading reports whether a process loaded libraries for most of the trend, as when it starts.
func (t *Trend) IsWhileLoading(process ledger.Samples) bool {
	loads := process[trace.MetricCodeFiles]
	quarters := 0
	for quarter := range time.Duration(4) {
		if loads.At(t.From+t.Span()*(quarter+1)/4).Bytes > loads.At(t.From+t.Span()*quarter/4).Bytes {
			quarters++
		}
	}
	return quarters >= 3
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
