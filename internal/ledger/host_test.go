package ledger

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

func hostEvent(op trace.Op, firstPage, pages uint64, stack trace.ID) *trace.Event {
	return &trace.Event{
		Op: op, Kind: trace.KindHost, Process: 1, Address: firstPage * basePage, Length: pages * basePage, Stack: stack,
	}
}

// pageModel has an owner for each page: a stack, or reservedPage.
type pageModel struct {
	owners  map[uint64]trace.ID
	heapEnd uint64 // a page
}

const (
	reservedPage  trace.ID = 99
	heapStartPage uint64   = 1000
)

// step makes a random call, and applies it to the model.
func (m *pageModel) step(random *rand.Rand) *trace.Event {
	ops := []trace.Op{trace.OpAcquire, trace.OpUnmap, trace.OpReserve, trace.OpCommit, trace.OpMap, trace.OpBreak}
	first := 1 + random.Uint64N(200)
	count := 1 + random.Uint64N(20)
	stack := 1 + trace.ID(random.IntN(stackCount))
	e := hostEvent(ops[random.IntN(len(ops))], first, count, stack)
	e.Flags = trace.FlagReplaces
	if e.Op == trace.OpBreak {
		newEnd := heapStartPage + first
		e.Address = newEnd*basePage - random.Uint64N(basePage)
		e.Length = 0
		maps.DeleteFunc(m.owners, func(page uint64, _ trace.ID) bool { return page >= newEnd })
		first = m.heapEnd
		count = max(newEnd, m.heapEnd) - m.heapEnd
		m.heapEnd = newEnd
	}
	for page := first; page < first+count; page++ {
		switch {
		case e.Op == trace.OpReserve:
			m.owners[page] = reservedPage
		case e.Op == trace.OpUnmap, e.Op == trace.OpMap:
			delete(m.owners, page)
		case e.Op != trace.OpCommit || m.owners[page] == reservedPage:
			m.owners[page] = stack
		}
	}
	return e
}

func (m *pageModel) bytesByStack() map[trace.ID]int64 {
	bytes := map[trace.ID]int64{}
	for _, owner := range m.owners {
		if owner != reservedPage {
			bytes[owner] += basePage
		}
	}
	return bytes
}

func TestHostMemoryAgainstAMapOfPages(t *testing.T) {
	for seed := range seeds(30) {
		random := rand.New(rand.NewPCG(seed, 1))
		model := pageModel{owners: map[uint64]trace.ID{}, heapEnd: heapStartPage}
		l := start(t, trace.Process{})
		apply(t, l, hostEvent(trace.OpBreak, heapStartPage, 0, 0))
		for i := range time.Duration(1000) {
			e := model.step(random)
			e.Time = i * time.Millisecond
			apply(t, l, e)
			if random.IntN(200) == 0 {
				l = restored(t, l)
			}
		}

		a := l.Processes[1].Accounts[trace.KindHost]
		got := map[trace.ID]int64{}
		for _, site := range a.Sites() {
			if site.Live.Bytes != 0 {
				got[site.Stack] += site.Live.Bytes
			}
		}
		pieces := int64(len(slices.Collect(l.Processes[1].Mappings())))
		if want := model.bytesByStack(); !maps.Equal(got, want) || a.Live.Count != pieces {
			t.Fatalf("seed %d: got %v in %d mappings, want %v in %d", seed, got, a.Live.Count, want, pieces)
		}
	}
}

func conditionOf(l *Ledger, handle uint64) trace.Condition {
	return l.Processes[1].Accounts[trace.KindMR].objects.get(handle).Condition
}

func region(handle, firstPage, pages uint64) *trace.Event {
	e := event(trace.OpAcquire, 0, handle)
	e.Address = firstPage * basePage
	e.Length = pages * basePage
	e.Domain = 1
	return e
}

func TestAnUnmapThatIsRecordedAfterTheNextMap(t *testing.T) {
	l := start(t, trace.Process{})
	again := hostEvent(trace.OpAcquire, 10, 4, 2)
	again.Thread = 2
	apply(t, l, hostEvent(trace.OpAcquire, 10, 4, 1), again, region(1, 10, 4), hostEvent(trace.OpUnmap, 10, 4, 3))
	live := l.Processes[1].Accounts[trace.KindHost].Live
	if live.Bytes != 4*basePage || conditionOf(l, 1) != trace.Sound {
		t.Errorf("the second thread's mapping is taken as gone: %+v", live)
	}
}

func TestWhatFreesRegisteredHostMemory(t *testing.T) {
	remapTo := func(firstPage uint64) *trace.Event {
		e := hostEvent(trace.OpResize, firstPage, 8, 2)
		e.Offset = 10 * basePage
		e.Context = 4 * basePage
		return e
	}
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
		"mremap that moves":       {remapTo(50), trace.MemoryFreed},
		"mremap that stays":       {remapTo(10), trace.Sound},
		"mmap over it":            {over, trace.AddressReused},
	} {
		l := start(t, trace.Process{})
		apply(t, l, hostEvent(trace.OpAcquire, 10, 4, 1), region(1, 11, 2), c.event)
		if conditionOf(l, 1) != c.want {
			t.Errorf("%s leaves the condition %d, want %d", name, conditionOf(l, 1), c.want)
		}
	}
}

func TestDuplicates(t *testing.T) {
	l := start(t, trace.Process{})
	otherDomain := region(3, 10, 4)
	otherDomain.Domain = 2
	otherRights := region(4, 10, 4)
	otherRights.Access = 7
	apply(t, l, region(1, 10, 4), region(2, 10, 4), otherDomain, otherRights, region(5, 10, 3))
	apply(t, l, region(6, 20, 1), hostEvent(trace.OpUnmap, 20, 1, 2), region(7, 20, 1))
	for _, l := range []*Ledger{l, restored(t, l)} {
		for handle := uint64(1); handle <= 7; handle++ {
			if isDuplicate := conditionOf(l, handle) == trace.Duplicate; isDuplicate != (handle == 2) {
				t.Errorf("region %d has the condition %d", handle, conditionOf(l, handle))
			}
		}
	}
}
