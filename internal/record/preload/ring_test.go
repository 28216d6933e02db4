package preload

import (
	"slices"
	"testing"
)

// send plays the library's part. A call whose time is 0 is unfinished.
func (w writer) send(ended uint64) {
	first, count := splitRing(w.header.ring)
	w.calls[(first+count)%callCount] = call{ended: ended}
	w.header.ring++
}

func wantCalls(t *testing.T, w writer, hasEnded bool, want ...uint64) {
	t.Helper()
	var got []uint64
	ring, err := openRing(w.shared, hasEnded)
	succeed(t, err)
	for ring.peek() != 0 {
		succeed(t, ring.take(&call{}, func(c *call) error {
			got = append(got, c.ended)
			return nil
		}))
	}
	ring.close()
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAnUnfinishedCallHoldsUpTheRestUntilTheEnd(t *testing.T) {
	w := newWriter(t)
	w.send(1)
	w.send(0)
	w.send(3)
	wantCalls(t, w, false, 1)
	wantCalls(t, w, false)
	wantCalls(t, w, true, 3)
}

func TestAnAbandonedCallIsPassedOverAndStaysMarked(t *testing.T) {
	w := newWriter(t)
	w.send(0)
	w.send(2)
	oldestCall(w.shared).abandon()
	wantCalls(t, w, false, 2)
	if w.calls[0].ended != abandoned || oldestCall(w.shared) != nil {
		t.Errorf("the slot has %#x, and the ring is %#x", w.calls[0].ended, w.header.ring)
	}
}

func TestAFullRingIsReadAcrossItsEndAndStartsAgain(t *testing.T) {
	w := newWriter(t)
	w.header.ring = (callCount - 5) << 32
	var want []uint64
	for i := range uint64(callCount) {
		w.send(i + 1)
		want = append(want, i+1)
	}
	wantCalls(t, w, false, want...)
	if w.header.ring != 0 || slices.ContainsFunc(w.calls[:], func(c call) bool { return c.ended != 0 }) {
		t.Errorf("the ring is left as %#x", w.header.ring)
	}
}

func TestARingWithTooManyCallsIsCorrupt(t *testing.T) {
	w := newWriter(t)
	w.header.ring = callCount + 1
	if _, err := openRing(w.shared, false); err == nil {
		t.Error("it was read")
	}
}
