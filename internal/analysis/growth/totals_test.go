package growth_test

import (
	"math"
	"math/rand/v2"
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

func TestATotalWithBatchesHasATrendOnlyIfItsTroughsRise(t *testing.T) {
	const mib, round = 1 << 20, 15
	for _, seconds := range []int{50, 80, 300} {
		for _, leaked := range []int64{0, mib / 2} {
			var resident ledger.History
			for i := range int64(seconds * 5) {
				level := 30*mib + i%(round*5)*mib + i*leaked/5
				resident.Record(synthetic.Seconds(float64(i)/5), trace.Amount{Bytes: level}, 0, 0)
			}
			trend := growth.TotalTrend(resident, growth.SmallestResidentRise, synthetic.Seconds(float64(seconds)))
			if (trend != nil) != (leaked > 0) {
				t.Fatalf("%d bytes a second for %d s have the trend %+v", leaked, seconds, trend)
			}
			if trend != nil && math.Abs(float64(trend.Rise)/trend.Span().Seconds()/float64(leaked)-1) > 0.25 {
				t.Errorf("in %d s, got %+v", seconds, trend)
			}
		}
	}
}

func TestAPhaseThatFellBackIsNoTrend(t *testing.T) {
	var shared ledger.History
	for i := range int64(100) {
		shared.Record(synthetic.Seconds(float64(i)/5), trace.Amount{Bytes: i * (1 - i/70) << 20}, 0, 0)
	}
	if trend := growth.TotalTrend(shared, growth.SmallestCgroupRise, synthetic.Seconds(20)); trend != nil {
		t.Errorf("got %+v", trend)
	}
}

// A server has a thread for each connection, and those last from 3 to 7 s.
func TestACountThatRampsUpAndWandersHasNoLongTrend(t *testing.T) {
	const perSecond, seconds = 12, 20
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 1))
		var counts [seconds * 5]int64
		for born := 0.0; born < seconds; born += 1.0 / perSecond {
			ends := min(born+3+4*random.Float64(), seconds)
			for i := int(born * 5); i < int(ends*5); i++ {
				counts[i]++
			}
		}
		var threads ledger.History
		for i, count := range counts {
			threads.Record(synthetic.Seconds(float64(i)/5), trace.Amount{Bytes: count}, 0, 0)
		}
		trend := growth.TotalTrend(threads, 16, synthetic.Seconds(seconds))
		if trend != nil && !trend.Slows && trend.To > synthetic.Seconds(seconds*0.75) {
			t.Errorf("with seed %d, got %+v", seed, trend)
		}
	}
}
