package merge_test

import (
	"math"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func TestACountRunsIntoItsOwnLimit(t *testing.T) {
	job := func(metric trace.Metric) *synthetic.Job {
		mappingLimit := trace.Reading{Metric: trace.MetricMappingLimit, Value: 2400}
		return synthetic.Lasting(21).With(&trace.Sample{Readings: []trace.Reading{mappingLimit}}).Sampling(metric, 0, 10)
	}
	threads := func() *synthetic.Job { return job(trace.MetricThreads).Sampling(trace.MetricAllMappings, 0, 20) }
	for limit, c := range map[trace.Limit]struct {
		job     *synthetic.Job
		seconds float64
	}{
		trace.LimitOpenFiles: {job(trace.MetricDescriptors).Sampling(trace.MetricDescriptorLimit, 1000, 0), 80},
		trace.LimitMapCount:  {threads(), 100},
		trace.LimitPIDs: {
			threads().Sampling(trace.MetricTaskLimit, 500, 0).Sampling(trace.MetricTaskHeadroom, 500, -10), 30,
		},
	} {
		r := reportOn(t, c.job)
		if len(r.Findings) != 1 || r.Verdict != verdict.Leak || r.Triage["host"] != rules.Level {
			t.Fatalf("%s: got %+v", limit, r)
		}
		if f := r.Findings[0]; f.Limit != string(limit) || math.Abs(f.SecondsToLimit/c.seconds-1) > 0.1 {
			t.Errorf("got %s in %g s, want %s in %g s", f.Limit, f.SecondsToLimit, limit, c.seconds)
		}
	}
}

func TestAnUntracedChildForbidsAnAllClearUnlessItWasBrief(t *testing.T) {
	for seconds, want := range map[float64]verdict.Verdict{0: verdict.Undecided, 0.1: verdict.Benign} {
		r := reportOn(t, synthetic.Lasting(10).With(
			&trace.Process{PID: 43, Parent: 1, Command: "sh", Forked: true},
			&trace.Exit{Process: 2, Cause: trace.ExitByExec},
			&trace.Gap{Process: 2, Reason: "solver ran", Duration: synthetic.Seconds(seconds), IsOfOther: true}))
		if r.Verdict != want || !strings.Contains(strings.Join(r.Warnings, "\n"), "solver ran") {
			t.Errorf("got %s and %q, want %s", r.Verdict, r.Warnings, want)
		}
	}
}
