package survivors

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

func TestALeakIsFoundBesideAnyChurn(t *testing.T) {
	const leaker, churner, steps, leakSize = trace.ID(1), trace.ID(2), 1000, 720
	for name, c := range map[string]struct{ slots, least, most, callsPerStep int64 }{
		"one temporary":                 {1, 100000, 100000, 1},
		"a few large blocks":            {50, 16, 400000, 1},
		"many small blocks":             {500, 16, 2000, 50},
		"a pool that turns over slowly": {20000, 3000, 3000, 2},
		"blocks of the leak's own size": {300, leakSize, leakSize, 5},
	} {
		random := rand.New(rand.NewPCG(1, 1))
		s := New()
		var lastAddress uint64
		newAddress := func() uint64 {
			lastAddress++
			return lastAddress
		}
		addresses := make([]uint64, c.slots)
		sizes := make([]int64, c.slots)
		fill := func(slot int64) {
			addresses[slot] = newAddress()
			sizes[slot] = c.least + random.Int64N(c.most-c.least+1)
		}
		for slot := range c.slots {
			fill(slot) // before the sample
		}
		for step := range time.Duration(steps) {
			for range c.callsPerStep {
				slot := random.Int64N(c.slots)
				s.Freed(addresses[slot], sizes[slot])
				fill(slot)
				s.Allocated(addresses[slot], sizes[slot], churner, step)
			}
			s.Allocated(newAddress(), leakSize, leaker, step)
		}
		want := trace.StackAmount{Stack: leaker, Amount: trace.Amount{Count: 750, Bytes: 750 * leakSize}}
		if kept := s.Kept(750); len(kept) != 1 || kept[0] != want {
			t.Errorf("beside %s: got %+v", name, kept)
		}
	}
}
