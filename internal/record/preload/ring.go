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

// readRing passes on the calls that are in the ring, as preload/shared.h prescribes, and returns their number.
// If the process has ended, it passes over those that will never be finished.
func readRing(memory *shared, hasEnded bool, handle func(*call) error) (read int, err error) {
	defer atomic.AddUint64(&memory.header.passes, 1)
	first, count := splitRing(atomic.LoadUint64(&memory.header.ring))
	if count > callCount {
		return 0, errCall
	}
	var c call
	givenBack := 0
	for ; read < int(count); read++ {
		slot := &memory.calls[(first+uint32(read))%callCount]
		ended := atomic.LoadUint64(&slot.ended)
		if ended == 0 && !hasEnded {
			break
		}
		if ended != 0 && ended != abandoned {
			c = *slot
			if err := handle(&c); err != nil {
				return read, err
			}
			atomic.StoreUint64(&slot.ended, 0)
		}
		if read-givenBack == callsPerTurn {
			giveBack(memory, callsPerTurn)
			givenBack = read
		}
	}
	giveBack(memory, uint32(read-givenBack))
	return read, nil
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
