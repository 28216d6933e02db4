package growth_test

import (
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// A sample can meet an array while it is copied to its next size, and that is then the highest level of the run.
func TestASpikeDoesNotEndAClimb(t *testing.T) {
	const samples, interval, gain = 33, 0.2, 700 << 10
	trendOf := func(spike, lastGain int) *growth.Trend {
		var resident ledger.History
		for i := range samples {
			level := int64(min(i, lastGain)*gain + i*4096)
			if i == spike {
				level *= 2
			}
			resident.Record(synthetic.Seconds(float64(i)*interval), trace.Amount{Bytes: 1<<20 + level}, 0, 0)
		}
		return growth.TotalTrend(resident, growth.SmallestResidentRise, synthetic.Seconds(samples*interval))
	}
	for spike := 1; spike < samples; spike++ {
		if trend := trendOf(spike, samples); trend == nil || trend.Span() < growth.ShortestLeak {
			t.Errorf("with a spike in sample %d, the trend is %+v", spike, trend)
		}
	}
	if trend := trendOf(22, 22); trend != nil && trend.Span() >= growth.ShortestLeak {
		t.Errorf("growth that ended with the spike is taken to last for %v", trend.Span())
	}
}

func TestOnlyATotalThatClimbsHasARate(t *testing.T) {
	const gain = 1 << 20
	j := lasting(20).Sampling(trace.MetricAnonymous, 5*gain, gain).Sampling(trace.MetricShared, gain, 1)
	p := j.Collect(t).Processes[0]
	totals := growth.Summarize(p.Samples, growth.SmallestResidentRise, p.End)
	got := totals[growth.TotalAnonymous]
	if got.First != 5*gain || got.Last != 24*gain || got.PerSecond < 0.9*gain || got.PerSecond > 1.1*gain {
		t.Errorf("got %+v", got)
	}
	if got := totals[growth.TotalShared]; got.PerSecond != 0 || len(totals) != 2 {
		t.Errorf("got %+v", totals)
	}
}
