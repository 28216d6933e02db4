//go:build linux

package main

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// swapCores has the main threads of two processes trade two cores again and again, until stop is called.
// Virtual cores differ in speed for seconds at a time, and this gives both processes the same share of each.
func swapCores(first, second int) (stop func()) {
	const turn = 20 * time.Millisecond
	var allowed unix.CPUSet
	check(unix.SchedGetaffinity(0, &allowed))
	var cores []unix.CPUSet
	for cpu := 0; len(cores) < min(allowed.Count(), 2); cpu++ {
		if allowed.IsSet(cpu) {
			var one unix.CPUSet
			one.Set(cpu)
			cores = append(cores, one)
		}
	}

	done := make(chan struct{})
	var swapper sync.WaitGroup
	swapper.Go(func() {
		for i := 0; ; i++ {
			// A process that has died fails its benchmark elsewhere.
			_ = unix.SchedSetaffinity(first, &cores[i%len(cores)])
			_ = unix.SchedSetaffinity(second, &cores[(i+1)%len(cores)])
			select {
			case <-done:
				return
			case <-time.After(turn):
			}
		}
	})
	return func() {
		close(done)
		swapper.Wait()
	}
}
