package ledger

import (
	"runtime"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// growthOf is what a ledger takes more after some work.
func growthOf(l *Ledger, work func()) int64 {
	before := heapInUse()
	work()
	defer runtime.KeepAlive(l)
	return heapInUse() - before
}

// register has a call unmap something now and then, so that the regions are indexed by address too.
func register(t *testing.T, l *Ledger, from, to uint64) {
	for handle := from; handle < to; handle++ {
		e := region(handle, scattered(handle), 1)
		e.Time = time.Duration(handle) * time.Microsecond
		e.Context = 1
		apply(t, l, e)
		if handle%1000 == 999 {
			apply(t, l, hostEvent(trace.OpUnmap, 1, 1, 2))
		}
	}
}

func TestARegistrationTakesLittle(t *testing.T) {
	// Tables grow by half, so these meet them at all degrees of fullness.
	counts := []uint64{40_000, 45_000, 50_000, 55_000}
	if testing.Short() {
		counts = counts[:1]
	}
	for _, count := range counts {
		l := start(t, trace.Process{})
		each := growthOf(l, func() { register(t, l, 0, count) }) / int64(count)
		t.Logf("%d bytes each", each)
		if each > 130 {
			t.Errorf("each of %d registrations takes %d bytes", count, each)
		}
	}
}

func TestMemoryDoesNotFollowEvents(t *testing.T) {
	live := uint64(10_000)
	if testing.Short() {
		live = 2000
	}
	l := start(t, trace.Process{})
	churn := func(from, to uint64) {
		for first := from; first < to; first += live {
			register(t, l, first, first+live)
			for handle := first - live; handle < first; handle++ {
				apply(t, l, event(trace.OpRelease, l.Now, handle))
			}
		}
	}
	held := growthOf(l, func() {
		register(t, l, 0, live)
		churn(live, 3*live)
	})
	if more := growthOf(l, func() { churn(3*live, 30*live) }); more > held/4 {
		t.Errorf("a level set of %d bytes took %d more after ten times the events", held, more)
	}
}

func TestAProcessThatHasEndedTakesLittle(t *testing.T) {
	const count = 2000
	l := start(t)
	each := growthOf(l, func() {
		for id := trace.ID(1); id <= count; id++ {
			apply(t, l, &trace.Process{})
			for page := range uint64(100) {
				e := hostEvent(trace.OpAcquire, page, 1, 1)
				e.Process = id
				apply(t, l, e)
			}
			readings := []trace.Reading{{Metric: trace.MetricAnonymous, Value: 1}}
			apply(t, l, &trace.Sample{Process: id, Readings: readings}, &trace.Exit{Process: id})
		}
	}) / count
	t.Logf("%d bytes each", each)
	if each > 3000 {
		t.Errorf("each takes %d bytes", each)
	}
}

func TestABriefDoesNotFollowTheObjects(t *testing.T) {
	l := start(t, trace.Process{})
	apply(t, l, &trace.Event{
		Op: trace.OpAcquire, Kind: trace.KindCUDADevice, Process: 1, Address: basePage, Length: basePage,
	})
	for handle := range uint64(1000) {
		apply(t, l, region(handle, 1, 1)) // all are on the GPU, and duplicates
	}
	records := 0
	l.Brief(func(trace.Record) { records++ })
	if records > 30 {
		t.Errorf("it has %d records", records)
	}
}
