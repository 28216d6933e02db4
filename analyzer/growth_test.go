package analyzer

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/mrtrace/mrtrace/internal/trace"
)

func lasting(end float64) *job { return &job{end: end} }

func (j *job) with(records ...trace.Record) *job {
	j.extra = records
	return j
}

func (j *job) sawtooth(stack string, teeth, height int, period float64, leakedEach int) *job {
	for tooth := range teeth {
		from := float64(tooth) * period
		j.evenly(stack, height, from, from+period*0.95, func(i int, _ float64) float64 {
			if i < leakedEach {
				return never
			}
			return from + period*0.97
		})
	}
	return j
}

func everyNth(n int, life float64) func(int, float64) float64 {
	return func(i int, born float64) float64 {
		if i%n == n-1 {
			return never
		}
		return born + life
	}
}

func TestShapes(t *testing.T) {
	const day = 86400
	manyCallers := lasting(6).evenly("pin setup", 64, 0, 0.01, at(never))
	growingBuffer, fillingCache := lasting(10), lasting(60)
	for i := range 40 {
		manyCallers.object(fmt.Sprint("pin caller", i), 0.1+float64(i)*0.14, never)
		growingBuffer.object("grow", float64(i)/4, never).Length = uint64(i+1) << 20
	}
	batches, fourPlaces, random := lasting(6), lasting(5.6), rand.New(rand.NewPCG(1, 1))
	for step := range 60 {
		now := float64(step) / 10
		batches.evenly("f", random.IntN(300), now, now+0.002, at(now+0.003)).object("f", now+0.001, never)
	}
	for i := range 36 {
		fourPlaces.object(fmt.Sprint("place", i%4), float64(i)*5.6/36, never)
	}
	for i := range 3000 {
		fillingCache.object("lookup", -15*math.Log(1-float64(i)/3000), never)
	}
	for _, c := range []struct {
		name    string
		job     *job
		verdict Verdict
		rule    string
		count   int64
	}{
		{"the least that must be a leak", lasting(5).evenly("f", 30, 0, 5, at(never)), Leak, "growth", 30},
		{"the same at the end of a day", lasting(day).evenly("f", 50000, 0, day-5, after(0.1)).evenly("f", 30, day-5, day, at(never)), Leak, "growth", 30},
		{"the same after a pool", lasting(5).evenly("f", 500, 0, 0.01, at(never)).evenly("f", 30, 0, 5, at(never)), Leak, "growth", 530},
		{"the same after a spike", lasting(6).evenly("f", 500, 0, 0.2, at(0.3)).evenly("f", 30, 1, 6, at(never)), Leak, "growth", 30},
		{"released at finalize", lasting(8).evenly("f", 60, 0, 6, at(7)), Leak, "growth", 60},
		{"followed by a slow shutdown", lasting(7.5).evenly("f", 60, 0, 6, at(never)), Leak, "growth", 60},
		{"one call in a hundred", lasting(10).evenly("f", 3000, 0, 10, everyNth(100, 0.001)), Leak, "growth", 30},
		{"one in ten, with some in flight", lasting(11).evenly("f", 1000, 0, 10, everyNth(10, 0.05)), Leak, "growth", 100},
		{"under batches of any size", batches, Leak, "growth", 60},
		{"with one spike", lasting(6).evenly("f", 60, 0, 6, at(never)).evenly("f", 200, 2, 2.001, at(2.002)), Leak, "growth", 60},
		{"with one jump", lasting(6).evenly("f", 60, 0, 6, at(never)).evenly("f", 500, 3.2, 3.201, at(never)), Leak, "growth", 560},
		{"speeding up", lasting(8).evenly("f", 55, 0, 5.5, at(never)).evenly("f", 250, 5.5, 8, at(never)), Leak, "growth", 305},
		{"after holding more", lasting(10).evenly("f", 200, 0, 0.01, at(4.5)).evenly("f", 60, 4.6, 10, at(never)), Leak, "growth", 60},
		{"from four places", fourPlaces, Leak, "growth", 36},
		{"partly released at finalize", lasting(6.1).evenly("f", 60, 0, 6, func(i int, _ float64) float64 { return []float64{6.05, never}[min(i/25, 1)] }), Leak, "growth", 60},
		{"beside a cache that was full at the attach", (&job{end: 6, attached: true}).evenly("f", 120, -6, 6, after(6.001)).evenly("f", 60, 0, 6, at(never)), Leak, "growth", 120},
		{"one of each large batch", lasting(30).sawtooth("f", 60, 100, 0.5, 1), Leak, "growth", 60},
		{"one an hour", lasting(day).evenly("f", 24, 0, day, at(never)), Leak, "growth", 24},
		{"one from each of many callers", manyCallers, Leak, "growth", 40},
		{"ever larger regions", growingBuffer, Leak, "growth", 40},
		{"by two paths through MPI", lasting(30).evenly("a@libucp.so MPI_Recv@libmpi.so f", 15, 24, 30, at(never)).
			evenly("b@libucp.so MPI_Recv@libmpi.so f", 15, 24.2, 30, at(never)), Leak, "growth", 30},
		{"with half of the stacks dropped", lasting(6).evenly("f main", 30, 0, 6, at(never)).evenly("f ...", 30, 0.1, 6, at(never)), Leak, "growth", 60},
		{"with a little loss", lasting(6).evenly("f", 60, 0, 6, at(never)).with(&trace.Loss{Process: 1, Calls: 2}), Leak, "growth", 60},

		{"one in ten, in a fast job", lasting(0.5).evenly("f", 1000, 0, 0.5, everyNth(10, 0.0001)), Undecided, "growth", 100},
		{"followed by a long silence", lasting(10).evenly("f", 60, 0, 6, at(6.01)), Undecided, "growth", 60},
		{"a pool that fills for most of the run", lasting(7).evenly("f", 50, 0, 5.5, at(never)).evenly("g", 15, 5.5, 7, after(0.01)), Undecided, "growth", 50},
		{"too short", lasting(0.5).evenly("f", 40, 0, 0.5, at(never)), Undecided, "growth", 40},
		{"ten sends, then finalize", lasting(6).evenly("f", 10, 4, 4.2, at(5)), Undecided, "growth", 10},
		{"too few", lasting(10).evenly("f", 500, 0, 10, everyNth(100, 0.001)), Undecided, "growth", 5},
		{"with much loss", lasting(6).evenly("f", 60, 0, 6, at(never)).with(&trace.Loss{Calls: 60}), Undecided, "growth", 60},
		{"with releases unwatched", lasting(6).evenly("f", 60, 0, 6, at(never)).with(&trace.Gap{Process: 1, HidesReleases: true}), Undecided, "growth", 60},
		{"a cache that fills ever more slowly", fillingCache, Undecided, "growth", 2946},
		{"a full cache that changes hands", lasting(12).evenly("a", 60, 0, 0.1, func(i int, _ float64) float64 { return 6 + float64(i)/10 }).
			evenly("b", 60, 6, 12, at(never)), Undecided, "growth", 60},
		{"a cache that was full at the attach", (&job{end: 6, attached: true}).evenly("f", 120, -6, 6, after(6.001)), Undecided, "growth", 60},

		{"a pool", lasting(6).evenly("f", 64, 0, 0.1, at(never)), Benign, "unreleased", 64},
		{"a pool that is released", lasting(6).evenly("f", 64, 0, 0.1, at(5.9)), Benign, "growth", 64},
		{"a slow pool", lasting(20).evenly("f", 64, 0, 6, at(never)), Benign, "unreleased", 64},
		{"a pool that is filled late", lasting(60).evenly("f", 64, 50, 50.1, at(never)), Benign, "unreleased", 64},
		{"one buffer", lasting(0.1).evenly("f", 1, 0, 0, at(never)), Benign, "unreleased", 1},
		{"a bounded cache", lasting(12).evenly("f", 120, 0, 12, after(5.99)), Benign, "unreleased", 59},
		{"a sawtooth that ends high", lasting(23.5).sawtooth("f", 4, 50, 6, 0), Benign, "unreleased", 49},
		{"a phase long ago", lasting(100).evenly("f", 60, 0, 6, at(7)), Benign, "growth", 60},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := analyze(t, Options{}, c.job)
			if len(r.Findings) == 0 {
				t.Fatal("no finding")
			}
			f := r.Findings[0]
			if f.Verdict != c.verdict || f.Rule != c.rule || f.Count != c.count || len(r.Findings) > 1 && r.Findings[1].Verdict != Benign {
				t.Errorf("want %s %s of %d alone, got:", c.verdict, c.rule, c.count)
				for _, f := range r.Findings {
					t.Log(f.Verdict, f.Rule, f.Count, f.Evidence)
				}
			}
		})
	}
}

func TestGrowthThatNoCallExplainsForbidsAnAllClear(t *testing.T) {
	for growth, want := range map[int64]Verdict{0: Benign, 1 << 20: Undecided} {
		j := lasting(10)
		for i := range int64(10) {
			j.extra = append(j.extra, &trace.Sample{
				Time: seconds(float64(i)), Process: 1, Readings: []trace.Reading{{Metric: trace.MetricUnexplainedPinned, Value: 8<<20 + i*growth}},
			})
		}
		if r := analyze(t, Options{}, j); r.Verdict != want {
			t.Errorf("growth of %d a second is %s", growth, r.Verdict)
		}
	}
}
