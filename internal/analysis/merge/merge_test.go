package merge_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/filter"
	"github.com/mrtrace/mrtrace/internal/analysis/merge"
	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func reportOn(t *testing.T, jobs ...*synthetic.Job) *merge.Report {
	t.Helper()
	m := merge.New(filter.Filter{}, merge.Options{Curves: true})
	for _, j := range jobs {
		m.Add("test.mrt", rules.Apply(j.Collect(t)))
	}
	return m.Report()
}

func rank(number, size int) *synthetic.Job {
	return &synthetic.Job{End: 6, Environment: []string{fmt.Sprint("PMI_RANK=", number), fmt.Sprint("PMI_SIZE=", size)}}
}

func TestRanksAddUp(t *testing.T) {
	const size = synthetic.RegionSize
	r := reportOn(t, rank(0, 3).Leaking("f", 30), rank(1, 3).Leaking("f", 300), rank(2, 3).Leaking("f", 60))
	f := r.Findings[0]
	if len(r.Findings) != 1 || f.Amount.Count != 390 || !slices.Equal(f.Outliers, []int{1}) {
		t.Errorf("got %+v", r.Findings)
	}
	if want := (merge.Spread{Least: 30 * size, Median: 60 * size, Most: 300 * size}); f.Spread != want {
		t.Errorf("the spread is %+v", f.Spread)
	}
	if want := int64(390 * size / 6); f.BytesPerSecond < want*99/100 || f.BytesPerSecond > want*101/100 {
		t.Errorf("%d bytes a second, want %d", f.BytesPerSecond, want)
	}
	if f.Evidence[:7] != "Rank 1:" || slices.Max(f.Curve.Bytes) != 300*size {
		t.Errorf("the witness is not the largest rank: %s", f.Evidence)
	}
}

func TestAMissingRankForbidsAnAllClear(t *testing.T) {
	if r := reportOn(t, rank(0, 2), rank(1, 2)); r.Verdict != verdict.Benign {
		t.Errorf("with all ranks: %s", r.Verdict)
	}
	r := reportOn(t, rank(0, 3), rank(2, 3))
	if r.Verdict != verdict.Undecided || !slices.Equal(r.Jobs[0].Missing, []int{1}) {
		t.Errorf("without one: %s, %+v", r.Verdict, r.Jobs)
	}
}

func TestAWarningIsSaidOnce(t *testing.T) {
	gap := &trace.Gap{Process: 1, Reason: "a probe is missing"}
	r := reportOn(t, synthetic.Lasting(6).With(gap, gap), synthetic.Lasting(6).With(gap))
	if want := []string{"solver (pid 42) and 1 other process: a probe is missing"}; !slices.Equal(r.Warnings, want) {
		t.Errorf("got %q", r.Warnings)
	}
}

// Each limit is ten seconds away when it is the only one that is known.
func TestEachKindRunsIntoTheLimitsOfItsRow(t *testing.T) {
	const count, room = 60, 100 * synthetic.RegionSize
	readings := func(value, headroom trace.Metric) []trace.Reading {
		return []trace.Reading{{Metric: value, Value: 1 << 30}, {Metric: headroom, Value: room}}
	}
	reading := func(metric trace.Metric, value int64) []trace.Reading {
		return []trace.Reading{{Metric: metric, Value: value}}
	}
	known := map[trace.Limit][]trace.Record{
		trace.LimitMemlock: {
			&trace.Sample{Process: 1, Readings: reading(trace.MetricMemlockLimit, count*synthetic.RegionSize+room)},
		},
		trace.LimitCgroup: {
			&trace.Cgroup{Path: "/job"},
			&trace.Sample{Process: 1, Readings: reading(trace.MetricCgroup, 1)},
			&trace.Sample{Cgroup: 1, Readings: readings(trace.MetricMemoryLimit, trace.MetricHeadroom)},
		},
		trace.LimitRAM:  {&trace.Sample{Readings: readings(trace.MetricMemoryLimit, trace.MetricHeadroom)}},
		trace.LimitGPU:  {&trace.Sample{Process: 1, Readings: readings(trace.MetricGPULimit, trace.MetricGPUHeadroom)}},
		trace.LimitBAR1: {&trace.GPU{BAR1Total: 1 << 30, BAR1Used: 1<<30 - room}},
	}
	for _, kind := range trace.Kinds() {
		known[trace.LimitRegions] = []trace.Record{&trace.Sample{Readings: reading(kind.Info().OnAdapter.Metric, count+100)}}
		known[trace.LimitAdapter] = known[trace.LimitRegions]
		for _, limit := range kind.Info().Limits {
			j := synthetic.Lasting(6).Leaking("f main", count).Of(kind).With(known[limit]...)
			for i := range j.Events {
				j.Events[i].Address = uint64(i+1) << 20
			}
			if f := reportOn(t, j).Findings[0]; f.Limit != string(limit) || f.SecondsToLimit != 10 {
				t.Errorf("%s reaches %q in %v s, want %s", kind, f.Limit, f.SecondsToLimit, limit)
			}
		}
	}
}

func TestWhatOneTraceDidNotWatchIsNotLevel(t *testing.T) {
	probed := synthetic.Lasting(6)
	sampled := &synthetic.Job{End: 6, Sampled: true}
	if got := reportOn(t, probed, sampled, probed).Triage; got["gdr"] != rules.Unwatched || got["mr"] != rules.Level {
		t.Errorf("got %v", got)
	}
	// Without probes, only the processes that use a GPU have its total.
	withLauncher := sampled.Sampling(trace.MetricGPUMemory, 1<<20, 0).With(&trace.Process{PID: 43})
	if got := reportOn(t, withLauncher).Triage; got["cuda_device"] != rules.Level {
		t.Errorf("a launcher in the same trace gives %v", got)
	}
}
