package growth_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis"
	"github.com/mrtrace/mrtrace/internal/analysis/merge"
	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

type job = synthetic.Job

var (
	lasting = synthetic.Lasting
	at      = synthetic.At
	after   = synthetic.After
)

const (
	never     = synthetic.Never
	leak      = verdict.Leak
	undecided = verdict.Undecided
	benign    = verdict.Benign
)

// sawtooth fills up and empties so many times. Of each cycle's objects, some are never released.
func sawtooth(j *job, cycles, height int, period float64, leakedEach int) *job {
	for cycle := range cycles {
		from := float64(cycle) * period
		j.Evenly("f", height, from, from+period*0.95, func(i int, _ float64) float64 {
			if i < leakedEach {
				return never
			}
			return from + period*0.97
		})
	}
	return j
}

func firstReleasedAt(count int, end float64) synthetic.Release {
	return func(i int, _ float64) float64 {
		if i < count {
			return end
		}
		return never
	}
}

// everyNth leaks one of so many objects.
func everyNth(n int, life float64) synthetic.Release {
	return func(i int, born float64) float64 {
		if i%n == n-1 {
			return never
		}
		return born + life
	}
}

// reportOn returns a report with some finding.
func reportOn(t *testing.T, j *job) *merge.Report {
	t.Helper()
	pipeline := analysis.New(analysis.Options{})
	if err := pipeline.Add("test.mrt", bytes.NewReader(j.Trace())); err != nil {
		t.Fatal(err)
	}
	r := pipeline.Report()
	if len(r.Findings) == 0 {
		t.Fatal("no finding")
	}
	return r
}

// No trace can say which of the youngest objects will stay, so these counts are estimates.
func TestShapesWithObjectsStillInUse(t *testing.T) {
	fallingBehind := func(_ int, born float64) float64 { return born * 1.5 }
	for name, c := range map[string]struct {
		job     *job
		verdict verdict.Verdict
		count   float64
	}{
		"a queue that falls behind":    {lasting(30).Evenly("f", 900, 0, 30, fallingBehind), leak, 300},
		"beside less than two batches": {sawtooth(lasting(28), 2, 300, 15, 0).Leaking("f", 56), undecided, 56},
	} {
		f := reportOn(t, c.job).Findings[0]
		if f.Verdict != c.verdict || math.Abs(float64(f.Amount.Count)/c.count-1) > 0.05 {
			t.Errorf("%s: got %s of %d: %s", name, f.Verdict, f.Amount.Count, f.Evidence)
		}
	}
}

func TestShapes(t *testing.T) {
	const day = 86400
	manyCallers := lasting(6).Evenly("pin setup", 64, 0, 0.01, at(never))
	growingBuffer := lasting(10)
	fillingCache := lasting(60)
	for i := range 40 {
		manyCallers.Object(fmt.Sprint("pin caller", i), 0.1+float64(i)*0.14, never)
		growingBuffer.Object("grow", float64(i)/4, never).Length = uint64(i+1) << 20
	}
	batches := lasting(6)
	fourPlaces := lasting(5.6)
	random := rand.New(rand.NewPCG(1, 1))
	for step := range 60 {
		now := float64(step) / 10
		batches.Evenly("f", random.IntN(300), now, now+0.002, at(now+0.003)).Object("f", now+0.001, never)
	}
	for i := range 36 {
		fourPlaces.Object(fmt.Sprint("place", i%4), float64(i)*5.6/36, never)
	}
	for i := range 3000 {
		fillingCache.Object("lookup", -15*math.Log(1-float64(i)/3000), never)
	}
	doubling := lasting(16)
	for i := range 7 {
		doubling.Object("grow", float64(int(1)<<i)/5, never).Length = 1 << (20 + i)
	}
	fiveSteps := lasting(20)
	sixSteps := lasting(20)
	for i := range 6 {
		sixSteps.Object("grow", 1+float64(i)*3.6, never).Length = 1 << (20 + min(i, 3))
	}
	for i := range 5 {
		fiveSteps.Object("grow", 1+float64(i)*4.5, never).Length = 1 << (20 + min(i, 3))
	}
	lazyPool := lasting(20)
	for i := range 198 {
		lazyPool.Object("slot", -20/4.6*math.Log(1-float64(i)/200), never)
	}
	libraryPools := lasting(12)
	for i := range 7 {
		libraryPools.Object("grow MPI_Init main", float64(i)*0.7+float64(i/6)*3, never).Length = 1 << (16 + 2*i)
	}
	selfSlowing := lasting(20)
	for i := range 2000 {
		selfSlowing.Object("append", 20*math.Pow(float64(i)/2000, 2), never)
	}
	for _, c := range []struct {
		name    string
		job     *job
		verdict verdict.Verdict
		rule    string
		count   int64
	}{
		{"the least that must be a leak", lasting(5).Evenly("f", 30, 0, 5, at(never)), leak, "growth", 30},
		{
			"the same at the end of a day",
			lasting(day).Evenly("f", 50000, 0, day-5, after(0.1)).Evenly("f", 30, day-5, day, at(never)),
			leak, "growth", 30,
		},
		{
			"the same after a pool",
			lasting(5).Evenly("f", 500, 0, 0.01, at(never)).Evenly("f", 30, 0, 5, at(never)),
			leak, "growth", 530,
		},
		{
			"the same after a spike",
			lasting(6).Evenly("f", 500, 0, 0.2, at(0.3)).Evenly("f", 30, 1, 6, at(never)),
			leak, "growth", 30,
		},
		{"within MPI_Init", lasting(6).Evenly("grow MPI_Init main", 60, 0, 6, at(never)), leak, "growth", 60},
		{"released at finalize", lasting(8).Evenly("f", 60, 0, 6, at(7)), leak, "growth", 60},
		{"followed by a slow shutdown", lasting(7.5).Evenly("f", 60, 0, 6, at(never)), leak, "growth", 60},
		{"one call in a hundred", lasting(10).Evenly("f", 3000, 0, 10, everyNth(100, 0.001)), leak, "growth", 30},
		{
			"one in ten, with some in flight",
			lasting(11).Evenly("f", 1000, 0, 10, everyNth(10, 0.05)),
			leak, "growth", 100,
		},
		{"under batches of any size", batches, leak, "growth", 60},
		{
			"with one spike",
			lasting(6).Evenly("f", 60, 0, 6, at(never)).Evenly("f", 200, 2, 2.001, at(2.002)),
			leak, "growth", 60,
		},
		{
			"with one jump",
			lasting(6).Evenly("f", 60, 0, 6, at(never)).Evenly("f", 500, 3.2, 3.201, at(never)),
			leak, "growth", 560,
		},
		{
			"speeding up",
			lasting(8).Evenly("f", 55, 0, 5.5, at(never)).Evenly("f", 250, 5.5, 8, at(never)),
			leak, "growth", 305,
		},
		{
			"after holding more",
			lasting(10).Evenly("f", 200, 0, 0.01, at(4.5)).Evenly("f", 60, 4.6, 10, at(never)),
			leak, "growth", 60,
		},
		{"from four places", fourPlaces, leak, "growth", 36},
		{
			"partly released at finalize",
			lasting(6.1).Evenly("f", 60, 0, 6, firstReleasedAt(25, 6.05)),
			leak, "growth", 60,
		},
		{
			"beside a cache that was full at the attach",
			(&job{End: 6, Attached: true}).Evenly("f", 120, -6, 6, after(6.001)).Evenly("f", 60, 0, 6, at(never)),
			leak, "growth", 120,
		},
		{"one of each large batch", sawtooth(lasting(30), 60, 100, 0.5, 1), leak, "growth", 60},
		{"beside batches of 15 s", sawtooth(lasting(45), 3, 300, 15, 0).Leaking("f", 90), leak, "growth", 90},
		{"in a service that then idles", lasting(20).Evenly("f", 500, 0, 10, everyNth(5, 0.005)), leak, "growth", 100},
		{"in one that mostly idles", lasting(100).Evenly("f", 500, 0, 10, everyNth(5, 0.005)), leak, "growth", 100},
		{
			"with a stall near its end",
			lasting(15).Evenly("f", 1100, 0, 11, at(never)).Evenly("f", 30, 14.7, 15, at(never)),
			leak, "growth", 1130,
		},
		{"once in 5 s", lasting(40).Leaking("f", 8), leak, "growth", 8},
		{"slowing its own job", selfSlowing, leak, "growth", 2000},
		{"in five steps that get larger", fiveSteps, leak, "growth", 5},
		{"in six", sixSteps, leak, "growth", 6},
		{"in a few ever larger blocks", doubling, leak, "growth", 7},
		{
			"on top of what loss explains",
			lasting(10).Evenly("f", 3000, 0, 10, everyNth(30, 0.001)).With(&trace.Loss{Calls: 40}),
			leak, "growth", 100,
		},
		{"one an hour", lasting(day).Evenly("f", 24, 0, day, at(never)), leak, "growth", 24},
		{"one from each of many callers", manyCallers, leak, "growth", 40},
		{"ever larger regions", growingBuffer, leak, "growth", 40},
		{
			"by two paths through MPI",
			lasting(30).
				Evenly("a@libucp.so MPI_Recv@libmpi.so f", 15, 24, 30, at(never)).
				Evenly("b@libucp.so MPI_Recv@libmpi.so f", 15, 24.2, 30, at(never)),
			leak, "growth", 30,
		},
		{
			"with half of the stacks dropped",
			lasting(6).Evenly("f main", 30, 0, 6, at(never)).Evenly("f ...", 30, 0.1, 6, at(never)),
			leak, "growth", 60,
		},
		{
			"with a little loss",
			lasting(6).Evenly("f", 60, 0, 6, at(never)).With(&trace.Loss{Process: 1, Calls: 2}),
			leak, "growth", 60,
		},

		{
			"one in ten, in a fast job",
			lasting(0.5).Evenly("f", 1000, 0, 0.5, everyNth(10, 0.0001)),
			undecided, "growth", 100,
		},
		{"followed by a long silence", lasting(10).Evenly("f", 60, 0, 6, at(6.01)), undecided, "growth", 60},
		{
			"a pool that fills for most of the run",
			lasting(7).Evenly("f", 50, 0, 5.5, at(never)).Evenly("g", 15, 5.5, 7, after(0.01)),
			undecided, "growth", 50,
		},
		{
			"one in forty, in the job's last second",
			lasting(6.1).Evenly("f", 800, 4.5, 6, everyNth(40, 0.03)),
			undecided, "growth", 20,
		},
		{"too short", lasting(0.5).Evenly("f", 40, 0, 0.5, at(never)), undecided, "growth", 40},
		{"ten sends, then finalize", lasting(6).Evenly("f", 10, 4, 4.2, at(5)), undecided, "growth", 10},
		{"too few", lasting(10).Evenly("f", 500, 0, 10, everyNth(100, 0.001)), undecided, "growth", 5},
		{
			"with much loss",
			lasting(6).Evenly("f", 60, 0, 6, at(never)).With(&trace.Loss{Calls: 60}),
			undecided, "growth", 60,
		},
		{
			"with releases unwatched",
			lasting(6).Evenly("f", 60, 0, 6, at(never)).With(&trace.Gap{Process: 1, HidesReleases: true}),
			undecided, "growth", 60,
		},
		{"a pool whose slots fill on first use", lazyPool, undecided, "growth", 198},
		{"a cache that fills ever more slowly", fillingCache, undecided, "growth", 2946},
		{
			"a full cache that changes hands",
			lasting(12).
				Evenly("a", 60, 0, 0.1, func(i int, _ float64) float64 { return 6 + float64(i)/10 }).
				Evenly("b", 60, 6, 12, at(never)),
			undecided, "growth", 60,
		},
		{
			"a cache that was full at the attach",
			(&job{End: 6, Attached: true}).Evenly("f", 120, -6, 6, after(6.001)),
			undecided, "growth", 60,
		},

		{"a pool", lasting(6).Evenly("f", 64, 0, 0.1, at(never)), benign, "unreleased", 64},
		{"a pool that is released", lasting(6).Evenly("f", 64, 0, 0.1, at(5.9)), benign, "growth", 64},
		{"a slow MPI_Init", lasting(11).Evenly("grow MPI_Init main", 5, 0, 10, at(never)), benign, "unreleased", 5},
		{"the pools of several sizes that MPI_Init makes", libraryPools, benign, "unreleased", 7},
		{"a slow pool", lasting(20).Evenly("f", 64, 0, 6, at(never)), benign, "unreleased", 64},
		{"a pool that is filled late", lasting(60).Evenly("f", 64, 50, 50.1, at(never)), benign, "unreleased", 64},
		{"one buffer", lasting(0.1).Evenly("f", 1, 0, 0, at(never)), benign, "unreleased", 1},
		{"a bounded cache", lasting(12).Evenly("f", 120, 0, 12, after(5.99)), benign, "unreleased", 59},
		{"a cache that fills for half of the run", lasting(20).Evenly("f", 400, 0, 20, after(9.99)), benign, "unreleased", 199},
		{"a slow pool in a job that then idles", lasting(25).Evenly("f", 100, 0, 10, at(never)), benign, "unreleased", 100},
		{
			"as many as loss explains",
			lasting(10).Evenly("f", 3000, 0, 10, everyNth(100, 0.001)).With(&trace.Loss{Calls: 60}),
			benign, "unreleased", 30,
		},
		{"a sawtooth that ends high", sawtooth(lasting(23.5), 4, 50, 6, 0), benign, "unreleased", 49},
		{"a phase long ago", lasting(100).Evenly("f", 60, 0, 6, at(7)), benign, "growth", 60},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := reportOn(t, c.job)
			f := r.Findings[0]
			isAlone := len(r.Findings) == 1 || r.Findings[1].Verdict == benign
			if f.Verdict != c.verdict || f.Rule != c.rule || f.Amount.Count != c.count || !isAlone {
				t.Errorf("want %s %s of %d alone, got:", c.verdict, c.rule, c.count)
				for _, f := range r.Findings {
					t.Log(f.Verdict, f.Rule, f.Amount.Count, f.Evidence)
				}
			}
			if f.Verdict == undecided && !strings.Contains(f.Advice, "Call ibv_dereg_mr for each") {
				t.Errorf("a doubt lacks the advice of a leak: %s", f.Advice)
			}
		})
	}
}
