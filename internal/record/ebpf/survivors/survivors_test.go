package survivors

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

const leaker, churner = trace.ID(1), trace.ID(2)

// heap gives each block a page of its own. A step takes one unit of work.
type heap struct {
	*Sample
	last uint64
	step time.Duration
}

func (h *heap) newAddress() uint64 {
	h.last += pageSize
	return h.last
}

func (h *heap) allocateAt(address uint64, stack trace.ID, size int64) uint64 {
	h.Allocated(Block{Address: address, Length: size, Size: size, Stack: stack, Time: h.step, Work: h.step})
	return address
}

func (h *heap) allocate(stack trace.ID, size int64) uint64 {
	return h.allocateAt(h.newAddress(), stack, size)
}

func wantOnlyTheLeak(t *testing.T, name string, stayed []Stayed, count, size int64) {
	t.Helper()
	want := trace.Amount{Count: count, Bytes: count * size}
	if len(stayed) != 1 || stayed[0].Stack != leaker || stayed[0].Amount != want {
		for _, s := range stayed {
			t.Logf("%+v", s.Survivors)
		}
		t.Errorf("%s: want only %+v", name, want)
	}
}

func TestALeakIsFoundBesideAnyChurn(t *testing.T) {
	const steps, leakSize = 1000, 720
	for name, c := range map[string]struct{ slots, least, most, callsPerStep int64 }{
		"one temporary":                 {1, 100000, 100000, 1},
		"a few large blocks":            {50, 16, 400000, 1},
		"many small blocks":             {500, 16, 2000, 50},
		"a pool that turns over slowly": {20000, 3000, 3000, 2},
		"blocks of the leak's own size": {300, leakSize, leakSize, 5},
	} {
		random := rand.New(rand.NewPCG(1, 1))
		h := &heap{Sample: New()}
		addresses := make([]uint64, c.slots)
		sizes := make([]int64, c.slots)
		fill := func(slot int64) {
			addresses[slot] = h.newAddress()
			sizes[slot] = c.least + random.Int64N(c.most-c.least+1)
		}
		for slot := range c.slots {
			fill(slot) // before the sample
		}
		for ; h.step < steps; h.step++ {
			for range c.callsPerStep {
				slot := random.Int64N(c.slots)
				h.Freed(addresses[slot], sizes[slot], h.step)
				fill(slot)
				h.allocateAt(addresses[slot], churner, sizes[slot])
			}
			h.allocate(leaker, leakSize)
		}
		wantOnlyTheLeak(t, name, h.Stayed(steps), 875, leakSize)
	}
}

func TestAQueueLongerThanTheSampleIsKnownWithoutTheSizesOfItsFrees(t *testing.T) {
	h := &heap{Sample: New()}
	for ; h.step < 80; h.step++ {
		oldest := h.newAddress()
		h.Freed(oldest, UnknownSize, h.step)
		h.allocateAt(oldest, churner, 3000)
		h.allocate(leaker, 100)
	}
	wantOnlyTheLeak(t, "a queue", h.Stayed(h.step), 70, 100)
}

func TestAStackThatFreesSomeBlocksIsNotChargedWithAnothersTurnover(t *testing.T) {
	h := &heap{Sample: New()}
	gradient := h.newAddress()
	for ; h.step < 80; h.step++ {
		h.Freed(gradient, 100000, h.step)
		gradient = h.allocate(churner, 100000)
		h.Freed(h.allocate(leaker, 100), 100, h.step)
		h.allocate(leaker, 100)
	}
	wantOnlyTheLeak(t, "beside a gradient", h.Stayed(h.step), 70, 100)
}

func TestABatchThatIsHalfBuiltDoesNotStay(t *testing.T) {
	for name, freesAreSeen := range map[string]bool{"freed": true, "freed by a function with no probe": false} {
		h := &heap{Sample: New()}
		var batch []uint64
		for range 50 {
			batch = append(batch, h.newAddress())
		}
		for ; h.step < 80; h.step++ {
			if freesAreSeen && h.step == 50 {
				for _, address := range batch {
					h.Freed(address, 48, h.step)
				}
			}
			h.allocateAt(batch[h.step%50], churner, 48)
			h.allocate(leaker, 100)
		}
		wantOnlyTheLeak(t, name, h.Stayed(h.step), 70, 100)
	}
}

func TestWitnessesShowWhoseBlocksWentAfterTheSample(t *testing.T) {
	for name, c := range map[string]struct {
		fate func(f *Follower, i int, w *Witness)
		goes bool
	}{
		"nothing happens": {func(_ *Follower, _ int, w *Witness) { w.Read(1); w.Read(1); w.Read(1) }, false},
		"a link is set":   {func(_ *Follower, _ int, w *Witness) { w.Read(1); w.Read(2); w.Read(2) }, false},
		"they are reused": {func(_ *Follower, _ int, w *Witness) { w.Read(1); w.Read(2); w.Read(1) }, true},
		"they are gone":   {func(_ *Follower, _ int, w *Witness) { w.Unmapped() }, true},
		"a later sample sees a quarter of their addresses": {func(f *Follower, i int, w *Witness) {
			if i < witnessesPerStack/4 {
				f.Seen(w.Address)
			}
		}, true},
	} {
		h := &heap{Sample: New()}
		for ; h.step < 1000; h.step++ {
			h.allocate(churner, 48)
			h.allocate(leaker, 100)
		}
		var f Follower
		stayed := h.Stayed(h.step)
		cohort := f.Follow(stayed)
		for i, w := range cohort[churner] {
			c.fate(&f, i, w)
		}
		f.Review(cohort)
		if remaining := f.Remaining(stayed); remaining[0].Stack != leaker || (len(remaining) == 1) != c.goes {
			t.Errorf("if %s, these remain: %+v", name, remaining)
		}
	}
}

func TestTheClockTellsTheProbesCostFromTheJobsWork(t *testing.T) {
	const us = time.Microsecond
	for name, c := range map[string]struct{ trap, turn, work time.Duration }{
		"nothing but malloc":     {2 * us, 10 * us, 0},
		"a call now and then":    {2 * us, 10 * us, 1000 * us},
		"an emulated, busy job":  {100 * us, 300 * us, 0},
		"an emulated, quiet one": {100 * us, 300 * us, 20000 * us},
	} {
		const calls = 1000
		clock := NewClock(0)
		for i := range time.Duration(calls) {
			clock.Call((i+1)*(c.turn+c.work), c.trap, 0)
		}
		cost := calls * c.turn
		work := calls * c.work
		isCostRight := cost*9/10 <= clock.Cost() && clock.Cost() <= 3*cost
		isWorkRight := work*9/10 <= clock.Work() && clock.LeastWork(0) <= work+cost/100
		if !isCostRight || !isWorkRight {
			t.Errorf("%s: a cost of %s, and work of %s or at least %s", name, clock.Cost(), clock.Work(), clock.LeastWork(0))
		}
	}
}
