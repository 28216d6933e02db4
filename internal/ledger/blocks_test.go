package ledger

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// startPreloaded returns a ledger whose one process has the preloaded library.
func startPreloaded(t *testing.T) *Ledger {
	l := start(t, trace.Process{})
	apply(t, l, &trace.Preloaded{Process: 1})
	return l
}

func heapOf(l *Ledger) *Account { return l.Processes[1].Accounts[trace.KindHeap] }

func born(at time.Duration, handle, length uint64, weight uint32) *trace.Event {
	return &trace.Event{
		Op: trace.OpAcquire, Kind: trace.KindHeap, Process: 1, Stack: 1,
		Time: at, Handle: handle, Length: length, Weight: weight,
	}
}

func died(at time.Duration, handle uint64) *trace.Event {
	return &trace.Event{Op: trace.OpRelease, Kind: trace.KindHeap, Process: 1, Time: at, Handle: handle}
}

func TestASampledBlockCountsByItsWeight(t *testing.T) {
	const s = time.Second
	l := startPreloaded(t)
	// The third is freed unseen, and its address comes up again.
	apply(t, l, born(1*s, 1, 10, 5), born(2*s, 2, 100, 0), born(3*s, 3, 1, 7), died(4*s, 2), born(5*s, 3, 20, 2))
	a := heapOf(l)
	if a.Acquired != 15 || a.Released != 8 || a.Superseded != 0 || a.Live != (trace.Amount{Count: 7, Bytes: 90}) {
		t.Errorf("got %+v", a.Totals)
	}
	site := a.Sites()[0]
	wantLiving := []trace.Cohort{
		{BornFrom: 1 * s, BornTo: 1 * s, Samples: 1, Amount: trace.Amount{Count: 5, Bytes: 50}, Variance: 5 * 4 * 100},
		{BornFrom: 5 * s, BornTo: 5 * s, Samples: 1, Amount: trace.Amount{Count: 2, Bytes: 40}, Variance: 2 * 1 * 400},
	}
	if diff := cmp.Diff(wantLiving, a.LivingCohorts()[site]); diff != "" {
		t.Error(diff)
	}
	if len(site.Released) != 2 || site.Released[0].Longest != 2*s || site.Released[1].Amount.Count != 7 {
		t.Errorf("got %+v", site.Released)
	}
}

func TestAHeavyTemporaryIsNeitherAPeakNorASpike(t *testing.T) {
	const size = 1 << 20
	l := startPreloaded(t)
	apply(t, l, born(0, 1, size, 1), born(time.Second, 2, size, 1000), died(time.Second+time.Microsecond, 2))
	a := heapOf(l)
	if a.Peak.Bytes != size || a.Sites()[0].AtPeak.Bytes != size {
		t.Errorf("the peak is %+v", a.Peak)
	}
	// It adds its weight for its lifetime, and no more.
	if mean := History(a.Sites()[0].History).Mean(0, 2*time.Second); math.Abs(float64(mean)-size*1.0005) > 1 {
		t.Errorf("the mean is %d", mean)
	}
}

func TestAWeightThatCannotBeTrueIsLeftOut(t *testing.T) {
	l := startPreloaded(t)
	apply(t, l, born(0, 1, 1<<50, math.MaxUint32))
	if live := heapOf(l).Live; live != (trace.Amount{Count: 1, Bytes: 1 << 50}) {
		t.Errorf("got %+v", live)
	}
	late := &trace.SiteTotals{Process: 1, Kind: trace.KindHeap, Living: []trace.Cohort{{BornTo: time.Hour}}}
	if l.Apply(late) == nil {
		t.Error("a cohort from the future was accepted")
	}
}

// randomBlock returns an event on one of a thousand addresses. Some of those come up far more rarely than others.
func randomBlock(random *rand.Rand, at time.Duration, isLive map[uint64]bool) *trace.Event {
	handle := uint64(math.Pow(1000, random.Float64()))
	isLive[handle] = !isLive[handle]
	if !isLive[handle] {
		return died(at, handle)
	}
	e := born(at, handle, random.Uint64N(1<<16), random.Uint32N(50))
	e.Stack = 1 + trace.ID(random.IntN(stackCount))
	return e
}

func livingOf(a *Account) (living [][]trace.Cohort) {
	bySite := a.LivingCohorts()
	for _, site := range a.Sites() {
		living = append(living, bySite[site])
	}
	return living
}

func TestCohortsAddUpAndSurviveCheckpointsBriefsAndTheExit(t *testing.T) {
	for seed := range seeds(5) {
		random := rand.New(rand.NewPCG(seed, 0))
		whole := startPreloaded(t)
		resumed := startPreloaded(t)
		isLive := map[uint64]bool{}
		for i := range time.Duration(5000) {
			e := randomBlock(random, i*7*time.Millisecond, isLive)
			apply(t, whole, e)
			apply(t, resumed, e)
			if random.IntN(1000) == 0 {
				resumed = restored(t, resumed)
			}
		}
		want := heapOf(whole)
		if diff := cmp.Diff(want.Totals, heapOf(resumed).Totals) + cmp.Diff(sitesOf(want), sitesOf(heapOf(resumed))); diff != "" {
			t.Fatalf("seed %d: checkpoints changed the ledger:\n%s", seed, diff)
		}
		living := livingOf(want)
		for i, site := range want.Sites() {
			if live := totalOf(living[i]); live != site.Live || live.Plus(totalOf(site.Released)) != site.Acquired {
				t.Errorf("seed %d: the cohorts of %+v don't add up", seed, site.SiteTotals)
			}
		}

		brief := replayed(t, written(t, resumed.Brief))
		apply(t, resumed, &trace.Exit{Process: 1, Time: resumed.Now})
		for name, l := range map[string]*Ledger{"brief": brief, "exit": resumed, "both": restored(t, resumed)} {
			if diff := cmp.Diff(living, livingOf(heapOf(l))); diff != "" {
				t.Errorf("seed %d: after the %s:\n%s", seed, name, diff)
			}
			if count := heapOf(l).objects.count; count != 0 {
				t.Errorf("seed %d: after the %s there are %d objects", seed, name, count)
			}
		}
	}
}

func totalOf(cohorts []trace.Cohort) (total trace.Amount) {
	for _, c := range cohorts {
		total = total.Plus(c.Amount)
	}
	return total
}

func TestASampledSiteStaysSmallForADay(t *testing.T) {
	const events = 100_000
	random := rand.New(rand.NewPCG(1, 0))
	l := startPreloaded(t)
	isLive := map[uint64]bool{}
	for i := range time.Duration(events) {
		e := randomBlock(random, 24*time.Hour/events*i, isLive)
		e.Stack = 1
		apply(t, l, e)
		if site := heapOf(l).Sites()[0]; len(site.History) > mostCells+2 || len(site.Released) > 500 {
			t.Fatalf("after %v it has %d buckets and %d cohorts", l.Now, len(site.History), len(site.Released))
		}
	}
}
