package ledger

import (
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

func hostEvent(op trace.Op, firstPage, pages uint64, stack trace.ID) *trace.Event {
	return &trace.Event{Op: op, Kind: trace.KindHost, Process: 1, Address: firstPage * basePage, Length: pages * basePage, Stack: stack}
}

// The model has an owner for each page: a stack, or reserved.
func TestHostMemoryAgainstAMapOfPages(t *testing.T) {
	const reserved, heapStart = trace.ID(99), 1000
	for seed := range uint64(30) {
		random, l, model, heapEnd := rand.New(rand.NewPCG(seed, 1)), start(t, trace.Process{}), map[uint64]trace.ID{}, uint64(heapStart)
		apply(t, l, hostEvent(trace.OpBreak, heapEnd, 0, 0))
		for i := range time.Duration(1000) {
			first, pages, stack := 1+random.Uint64N(200), 1+random.Uint64N(20), 1+trace.ID(random.IntN(stackCount))
			ops := []trace.Op{trace.OpAcquire, trace.OpUnmap, trace.OpReserve, trace.OpCommit, trace.OpMap, trace.OpBreak}
			e := hostEvent(ops[random.IntN(len(ops))], first, pages, stack)
			if e.Time, e.Flags = i*time.Millisecond, trace.FlagReplaces; e.Op == trace.OpBreak {
				e.Address, e.Length = (heapStart+first)*basePage-random.Uint64N(basePage), 0
				maps.DeleteFunc(model, func(page uint64, _ trace.ID) bool { return page >= heapStart+first })
				first, pages, heapEnd = heapEnd, max(heapStart+first, heapEnd)-heapEnd, heapStart+first
			}
			for page := first; page < first+pages; page++ {
				switch {
				case e.Op == trace.OpReserve:
					model[page] = reserved
				case e.Op == trace.OpUnmap, e.Op == trace.OpMap:
					delete(model, page)
				case e.Op != trace.OpCommit || model[page] == reserved:
					model[page] = stack
				}
			}
			if apply(t, l, e); random.IntN(200) == 0 {
				l = restored(t, l)
			}
		}
		want, got := map[trace.ID]int64{}, map[trace.ID]int64{}
		for _, owner := range model {
			if owner != reserved {
				want[owner] += basePage
			}
		}
		a, pieces := l.Processes[1].Accounts[trace.KindHost], int64(0)
		for _, site := range a.Sites() {
			if site.Live.Bytes != 0 {
				got[site.Stack] += site.Live.Bytes
			}
		}
		for range l.Processes[1].Mappings() {
			pieces++
		}
		if !maps.Equal(got, want) || a.Live.Count != pieces {
			t.Fatalf("seed %d: got %v in %d mappings, want %v in %d", seed, got, a.Live.Count, want, pieces)
		}
	}
}

func conditionOf(l *Ledger, handle uint64) trace.Condition {
	return l.Processes[1].Accounts[trace.KindMR].objects.get(handle).Condition
}

func region(handle, firstPage, pages uint64) *trace.Event {
	e := event(trace.OpAcquire, 0, handle)
	e.Address, e.Length, e.Domain = firstPage*basePage, pages*basePage, 1
	return e
}

func TestAnUnmapThatIsRecordedAfterTheNextMap(t *testing.T) {
	l := start(t, trace.Process{})
	again := hostEvent(trace.OpAcquire, 10, 4, 2)
	again.Thread = 2
	apply(t, l, hostEvent(trace.OpAcquire, 10, 4, 1), again, region(1, 10, 4), hostEvent(trace.OpUnmap, 10, 4, 3))
	if live := l.Processes[1].Accounts[trace.KindHost].Live; live.Bytes != 4*basePage || conditionOf(l, 1) != trace.Sound {
		t.Errorf("the second thread's mapping is taken as gone: %+v", live)
	}
}

func TestWhatFreesRegisteredHostMemory(t *testing.T) {
	moved, grown := hostEvent(trace.OpResize, 50, 8, 2), hostEvent(trace.OpResize, 10, 8, 2)
	moved.Offset, moved.Context, grown.Offset, grown.Context = 10*basePage, 4*basePage, 10*basePage, 4*basePage
	over := hostEvent(trace.OpAcquire, 10, 4, 2)
	over.Flags = trace.FlagReplaces
	for name, c := range map[string]struct {
		event *trace.Event
		want  trace.Condition
	}{
		"munmap of a part":        {hostEvent(trace.OpUnmap, 12, 1, 2), trace.MemoryFreed},
		"munmap of the neighbour": {hostEvent(trace.OpUnmap, 13, 1, 2), trace.Sound},
		"madvise":                 {hostEvent(trace.OpDiscard, 10, 4, 2), trace.MemoryFreed},
		"shmdt":                   {hostEvent(trace.OpRelease, 10, 0, 2), trace.MemoryFreed},
		"mremap that moves":       {moved, trace.MemoryFreed},
		"mremap that stays":       {grown, trace.Sound},
		"mmap over it":            {over, trace.AddressReused},
	} {
		l := start(t, trace.Process{})
		if apply(t, l, hostEvent(trace.OpAcquire, 10, 4, 1), region(1, 11, 2), c.event); conditionOf(l, 1) != c.want {
			t.Errorf("%s leaves the condition %d, want %d", name, conditionOf(l, 1), c.want)
		}
	}
}

func TestDuplicates(t *testing.T) {
	l := start(t, trace.Process{})
	otherDomain, otherRights := region(3, 10, 4), region(4, 10, 4)
	otherDomain.Domain, otherRights.Access = 2, 7
	apply(t, l, region(1, 10, 4), region(2, 10, 4), otherDomain, otherRights, region(5, 10, 3), region(6, 20, 1), hostEvent(trace.OpUnmap, 20, 1, 2), region(7, 20, 1))
	for _, l := range []*Ledger{l, restored(t, l)} {
		for handle := uint64(1); handle <= 7; handle++ {
			if isDuplicate := conditionOf(l, handle) == trace.Duplicate; isDuplicate != (handle == 2) {
				t.Errorf("region %d has the condition %d", handle, conditionOf(l, handle))
			}
		}
	}
}
