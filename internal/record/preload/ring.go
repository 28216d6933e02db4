package preload

import (
	"errors"
	"math"
	"sync/atomic"
)

var errCall = errors.New("a call is malformed")

// callsPerTurn is how many calls are given back at once, so that a writer need not wait for the whole pass.
const callsPerTurn = 512

// abandoned is the time in a slot whose writer may never come back.
const abandoned = math.MaxUint64

// ringReader takes the calls that were in the ring when it was opened, as preload/shared.h prescribes.
type ringReader struct {
	memory          *shared
	hasEnded        bool // the process has, so an unfinished call never will be
	first, count    uint32
	read, givenBack uint32
}

func openRing(memory *shared, hasEnded bool) (ringReader, error) {
	first, count := splitRing(atomic.LoadUint64(&memory.header.ring))
	if count > callCount {
		return ringReader{}, errCall
	}
	return ringReader{memory: memory, hasEnded: hasEnded, first: first, count: count}, nil
}

func (r *ringReader) slot() *call { return &r.memory.calls[(r.first+r.read)%callCount] }

// peek returns when the next call ended, or 0 if none is ready.
func (r *ringReader) peek() uint64 {
	for ; r.read < r.count; r.read++ {
		ended := atomic.LoadUint64(&r.slot().ended)
		if ended != abandoned && (ended != 0 || !r.hasEnded) {
			return ended
		}
	}
	return 0
}

// take passes on a copy of the call that peek has found.
func (r *ringReader) take(c *call, handle func(*call) error) error {
	slot := r.slot()
	*c = *slot
	if err := handle(c); err != nil {
		return err
	}
	atomic.StoreUint64(&slot.ended, 0)
	r.read++
	if r.read-r.givenBack >= callsPerTurn {
		giveBack(r.memory, r.read-r.givenBack)
		r.givenBack = r.read
	}
	return nil
}

func (r *ringReader) close() {
	giveBack(r.memory, r.read-r.givenBack)
	atomic.AddUint64(&r.memory.header.passes, 1)
}

// oldestCall returns nil if the ring is empty.
func oldestCall(memory *shared) *call {
	first, count := splitRing(atomic.LoadUint64(&memory.header.ring))
	if count == 0 {
		return nil
	}
	return &memory.calls[first%callCount]
}

// abandon lets the ring move on past a call, unless that is finished.
func (c *call) abandon() { atomic.CompareAndSwapUint64(&c.ended, 0, abandoned) }

func splitRing(ring uint64) (first, count uint32) { return uint32(ring >> 32), uint32(ring) }

// giveBack takes the oldest calls off the ring. Honest writers can change that only so often before it is full.
func giveBack(memory *shared, calls uint32) {
	for attempt := 0; calls > 0 && attempt <= callCount; attempt++ {
		ring := atomic.LoadUint64(&memory.header.ring)
		first, count := splitRing(ring)
		var rest uint64
		if count > calls {
			rest = uint64((first+calls)%callCount)<<32 | uint64(count-calls)
		}
		if atomic.CompareAndSwapUint64(&memory.header.ring, ring, rest) {
			return
		}
	}
}
