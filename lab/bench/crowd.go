//go:build linux

package main

import "fmt"

// measureCrowd shows what the other ranks add: the kernel looks at all the probes that are on a library.
func measureCrowd(b *bench) error {
	const rounds = 51
	alone := b.startCostsWith(b.copyLibrary("sim-push"))
	sharedLibrary := b.copyLibrary("sim-push")
	var crowd []*child
	for range ranksOnNode {
		crowd = append(crowd, b.startCostsWith(sharedLibrary))
	}
	tracer := b.attach(append([]*child{alone}, crowd...)...)
	var inCrowd, onItsOwn []float64
	for range rounds {
		inCrowd = append(inCrowd, crowd[0].microsecondsEach("pairs", pairsPerRound))
		onItsOwn = append(onItsOwn, alone.microsecondsEach("pairs", pairsPerRound))
	}
	tracer.detach()
	b.print(figure{
		what:     fmt.Sprintf("An acquire and release pair in one of %d traced ranks", ranksOnNode),
		measured: fmt.Sprintf("%.1f µs", median(inCrowd)),
		baseline: fmt.Sprintf("%.1f µs with a library of its own", median(onItsOwn)),
		target:   "1.5 times that",
		isMet:    median(inCrowd) <= 1.5*median(onItsOwn),
	})
	return nil
}
