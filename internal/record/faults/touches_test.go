package faults

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestALeakOutweighsABusierTemporary(t *testing.T) {
	const each, steps = 64 << 10, 1000
	leak, temporary := &stack{}, &stack{}
	random := rand.New(rand.NewPCG(1, 2))
	var all touches
	for step := range uint64(steps) {
		at := time.Duration(step) * 10 * time.Millisecond
		if step%10 == 0 {
			all.add(touch{time: at, address: 1<<30 + step/10*each, bytes: each, stack: leak})
		} else {
			all.add(touch{time: at, address: 1<<40 + random.Uint64N(1<<20), bytes: each, stack: temporary})
		}
	}
	sums, _ := all.stayed(0, 10*time.Second-leastStay)
	if sums[0].stack != leak || sums[0].bytes != 91*each || len(sums) > 1 && sums[1].bytes > 2*each {
		t.Errorf("got %+v", sums)
	}
}
