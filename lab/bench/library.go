//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// underLibrary is what goes before a workload's command to have the preloaded library record its calls.
func (b *bench) underLibrary(trace string) []string {
	return []string{asNode, b.fixture("mrtrace"), "run", "--no-probes", "-o", trace, "--"}
}

// measureLibraryPair has all take turns, as measurePair does.
func measureLibraryPair(b *bench) error {
	const build = "sim-push"
	emptyLibrary := b.copyLibrary(build)
	empty := &series{job: b.startCostsWith(emptyLibrary), task: "pairs"}
	for _, probe := range placeEmptyProbes(emptyLibrary, empty.job.pid()) {
		defer probe.Close()
	}
	probed := &series{job: b.startCostsWith(b.copyLibrary(build)), task: "pairs"}
	tracer := b.attach(probed.job)
	plain := &series{job: b.startCostsWith(b.copyLibrary(build)), task: "pairs"}
	trace := b.newPath("alone.mrt")
	alone := &series{job: b.startCostsWith(b.copyLibrary(build), b.underLibrary(trace)...), task: "pairs"}
	// The other ranks have made a call, and wait.
	crowd := fmt.Sprintf(`for i in $(seq 2 %d); do { echo pairs 1; sleep 3600; } | "$0" >/dev/null & done; exec "$0"`,
		ranksOnNode)
	inCrowd := &series{task: "pairs"}
	withOthers := slices.Concat(b.underLibrary(b.newPath("crowd.mrt")), []string{"sh", "-c", crowd})
	inCrowd.job = b.startCostsWith(b.copyLibrary(build), withOthers...)

	compared := []*series{empty, probed, plain, alone, inCrowd}
	for range pairRounds {
		first := rand.IntN(len(compared))
		for i := range compared {
			compared[(first+i)%len(compared)].runRound()
		}
	}
	tracer.detach()
	alone.job.finish()
	if whole := countWholeStacks(trace); whole != pairRounds*pairsPerRound {
		return fmt.Errorf("%d of %d acquires have a whole stack", whole, pairRounds*pairsPerRound)
	}

	toProbes := alone.ratioTo(probed)
	toEmpty := alone.ratioTo(empty)
	b.print(figure{
		what:     "An acquire and release pair with a 20-frame stack, through the library",
		measured: fmt.Sprintf("%.2f µs: %.2f times probes, %.2f times empty probes", alone.median(), toProbes, toEmpty),
		baseline: fmt.Sprintf("probes %.1f µs, empty probes %.1f µs, untraced %.2f µs",
			probed.median(), empty.median(), plain.median()),
		target: "at most 0.25 times probes, and less than empty probes",
		isMet:  toProbes <= 0.25 && toEmpty < 1,
	})
	b.print(figure{
		what:     fmt.Sprintf("The same in one of %d ranks", ranksOnNode),
		measured: fmt.Sprintf("%.2f µs: %.2f times a lone rank's", inCrowd.median(), inCrowd.ratioTo(alone)),
		baseline: fmt.Sprintf("%.2f µs", alone.median()),
		target:   "the same, to within a tenth",
		isMet:    inCrowd.ratioTo(alone) <= 1.1,
	})
	return nil
}

func measureLibraryFlatOut(b *bench) error {
	const seconds = 10
	trace := b.newPath("job.mrt")
	tracer := b.startCosts(b.underLibrary(trace)...)
	tracer.ask("seconds", seconds)
	_, pairs := tracer.answer()
	tracer.finish()

	r := b.reportOn(trace)
	recorded, _ := registrations(r)
	b.print(figure{
		what:     fmt.Sprintf("One thread calling flat out for %d s, through the library", seconds),
		measured: fmt.Sprintf("%d recorded, %d lost, %d stacks cut", recorded, r.LostEvents, r.CutStacks),
		baseline: fmt.Sprintf("%d calls made", 2*pairs),
		target:   "no event lost, no stack cut",
		isMet:    recorded == int64(2*pairs) && r.LostEvents == 0 && r.CutStacks == 0,
	})
	return nil
}
