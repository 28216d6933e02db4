package preload

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/record/code"
	"github.com/mrtrace/mrtrace/internal/trace"
)

const flushInterval = 500 * time.Millisecond

// bench is a batch with what it has written.
type bench struct {
	*batch
	t      *testing.T
	now    time.Duration
	slot   int32
	events []trace.Event
	stacks []code.Stack // by ID, less 1
	ids    map[string]trace.ID
	wanted []trace.ID // whose lines are
}

func newBench(t *testing.T) *bench {
	b := &bench{t: t, ids: map[string]trace.ID{}}
	write := func(record trace.Record) { b.events = append(b.events, *record.(*trace.Event)) }
	b.batch = newBatch(1, write, newStackTable(b), rand.New(rand.NewPCG(1, 2)))
	return b
}

func (b *bench) intern(stack code.Stack, _ []uint64, _ trace.ID) trace.ID {
	key := fmt.Sprint(stack.Callers, stack.End)
	if b.ids[key] == 0 {
		b.stacks = append(b.stacks, stack)
		b.ids[key] = trace.ID(len(b.stacks))
	}
	return b.ids[key]
}

func (b *bench) wantLines(stack trace.ID) { b.wanted = append(b.wanted, stack) }

// allocate returns the function that frees the block.
func (b *bench) allocate(address, length uint64, weight uint32, native ...uint64) (free func()) {
	b.slot++
	slot := b.slot
	s := &sample{address: address, length: length, weight: weight}
	must(b.addBirth(b.now, slot, s, frames{native: native}))
	return func() { b.addDeath(b.now, slot, s) }
}

// run calls step at a rate for some time, and flushes as a session does.
func (b *bench) run(length time.Duration, perSecond int, step func(i uint64)) {
	end := b.now + length
	for i := uint64(1); b.now < end; i++ {
		before := b.now
		b.now += time.Second / time.Duration(perSecond)
		if b.now/flushInterval != before/flushInterval {
			b.flush()
		}
		step(i)
	}
	b.flush()
}

// sums returns the bytes that the events stand for, by their stacks' first return address.
func (b *bench) sums() (acquired, live map[uint64]float64) {
	acquired = map[uint64]float64{}
	live = map[uint64]float64{}
	births := map[uint64]trace.Event{}
	var latest time.Duration
	for _, e := range b.events {
		birth, isLive := births[e.Handle]
		if isLive != (e.Op == trace.OpRelease) || e.Time < latest {
			b.t.Fatalf("%+v is out of order", e)
		}
		latest = e.Time
		if isLive {
			live[b.siteOf(birth)] -= bytesOf(birth)
			delete(births, e.Handle)
			continue
		}
		births[e.Handle] = e
		acquired[b.siteOf(e)] += bytesOf(e)
		live[b.siteOf(e)] += bytesOf(e)
	}
	return acquired, live
}

func (b *bench) siteOf(e trace.Event) uint64 { return b.stacks[e.Stack-1].Callers[0] + 1 }

func bytesOf(e trace.Event) float64 { return float64(e.Weight) * float64(e.Length) }

func wantNear(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if math.Abs(got-want) > tolerance*want {
		t.Errorf("%s is %.0f, want %.0f", what, got, want)
	}
}

func TestAQuietProcessIsWrittenAsItIs(t *testing.T) {
	b := newBench(t)
	b.run(time.Minute, 50, func(i uint64) {
		b.allocate(2*i, 13, 1, 100)
		b.allocate(2*i+1, 64, 3, 200)()
	})
	acquired, live := b.sums()
	if len(b.events) != 3*3000 || acquired[200] != 3000*64*3 || live[200] != 0 || live[100] != 3000*13 {
		t.Errorf("%d events acquired %v, and left %v", len(b.events), acquired, live)
	}
}

func TestThinningKeepsSumsAndFitsAMinuteInAMebibyte(t *testing.T) {
	const (
		perSecond = 2000
		steps     = 60 * perSecond

		temporary, rebuilt, leak, rare = 100, 200, 300, 400
	)
	b := newBench(t)
	random := rand.New(rand.NewPCG(3, 4))
	var temporaryBytes float64
	var frees []func()
	b.run(time.Minute, perSecond, func(i uint64) {
		// Addresses have 24 random bits and one of the step's number, as in a large heap.
		address := func(site uint64) uint64 { return 1<<46 | random.Uint64N(1<<20)<<10 | site | i%2 }
		length := 1 + random.Uint64N(4096)
		temporaryBytes += float64(50 * length)
		b.allocate(address(temporary), length, 50, temporary)()
		frees = append(frees, b.allocate(address(rebuilt), 48, 1000, rebuilt))
		if i%(2*perSecond) == 0 {
			for _, free := range frees {
				free()
			}
			frees = nil
		}
		if i%20 == 0 {
			b.allocate(1<<45+i*32, 13, 20, leak)
		}
		if i%perSecond == 0 {
			b.allocate(1<<44+i*32, 8, 1, rare)
		}
	})
	acquired, live := b.sums()
	wantNear(t, "the sum of the temporaries", acquired[temporary], temporaryBytes, 0.05)
	wantNear(t, "the sum of the rebuilt blocks", acquired[rebuilt], steps*48*1000, 0.05)
	wantNear(t, "the leak", live[leak], steps*13, 0.05)
	if live[temporary] != 0 || live[rebuilt] != 0 || live[rare] != 60*8 {
		t.Errorf("what is live is %v", live)
	}

	var file bytes.Buffer
	w := trace.NewWriter(&file)
	for i := range b.events {
		w.Write(&b.events[i])
	}
	succeed(t, w.Flush())
	if file.Len() > 1<<20 {
		t.Errorf("%d events take %d bytes", len(b.events), file.Len())
	}
}

func TestAStackWithLastingBlocksKeepsItsFirstBriefOnes(t *testing.T) {
	const crowd = 5000
	b := newBench(t)
	b.brief.spend(1e6)
	b.allocate(1, 8, 1, 100)
	for i := range uint64(crowd) {
		b.allocate(2, 1<<20, 1, 1000+i)()
	}
	for range examplesPerStack {
		b.allocate(2, 8, 1, 100)()
	}
	b.flush()
	if acquired, _ := b.sums(); acquired[100] != 8*(1+examplesPerStack) || len(b.events) > crowd/50 {
		t.Errorf("the stack acquired %v bytes, among %d events", acquired[100], len(b.events))
	}
}

func TestABirthAtALiveAddressEndsTheBlockThatWasThere(t *testing.T) {
	b := newBench(t)
	lateDeath := b.allocate(1, 10, 1, 100)
	b.flush()
	b.allocate(1, 20, 1, 200)
	lateDeath()
	b.flush()
	if _, live := b.sums(); live[100] != 0 || live[200] != 20 {
		t.Errorf("what is live is %v", live)
	}
}

func TestEndlessStacksAreCutAndThenLeftOut(t *testing.T) {
	b := newBench(t)
	frames := make([]uint64, 2*cutDepth)
	b.run(5*time.Minute, 100, func(i uint64) {
		frames[0] = i
		free := b.allocate(1, 8, 1, frames...)
		b.flush()
		free()
	})
	depths := map[int]int{}
	for _, stack := range b.stacks {
		depths[len(stack.Callers)]++
		if isCut := len(stack.Callers) < len(frames); isCut != (stack.End == trace.StackDropped) {
			t.Fatalf("a stack of %d frames ends with %v", len(stack.Callers), stack.End)
		}
	}
	if depths[len(frames)] != maxWholeStacks || depths[cutDepth] != maxStacks-maxWholeStacks || depths[0] != 1 {
		t.Errorf("the stacks by depth are %v", depths)
	}
}

func TestAStackThatWasOnlyBriefGetsItsFramesOnceABlockLasts(t *testing.T) {
	b := newBench(t)
	b.run(time.Minute, 80, func(i uint64) { b.allocate(1, 8, 1, 1000+i)() })
	b.allocate(1, 8, 1, 100, 101)()
	b.flush()
	b.allocate(1, 8, 1, 100, 101)
	b.flush()
	last := b.events[len(b.events)-3:]
	brief := b.stacks[last[0].Stack-1]
	lasting := b.stacks[last[2].Stack-1]
	if brief.End != trace.StackNotTaken || !slices.Equal(lasting.Callers, []uint64{99, 100}) {
		t.Errorf("the brief block has %+v, and the lasting one %+v", brief, lasting)
	}
}

func TestLinesAreWantedForStacksThatKeepOrHoldMuch(t *testing.T) {
	const setUp, large, leak, temporary = 100, 200, 300, 400
	b := newBench(t)
	b.allocate(1, 64, 1, setUp)
	b.allocate(2, 64, 1, setUp)
	b.allocate(3, 1024, 1024, large)
	b.run(5*time.Second, 10, func(i uint64) {
		b.allocate(10+i, 13, 1, leak)
		b.allocate(4, 1<<30, 1, temporary)()
	})
	var got []uint64
	for _, id := range b.wanted {
		got = append(got, b.siteOf(trace.Event{Stack: id}))
	}
	if !slices.Equal(got, []uint64{large, leak}) {
		t.Errorf("got %v", got)
	}
}
