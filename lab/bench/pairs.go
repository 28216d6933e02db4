//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"

	"github.com/mrtrace/mrtrace/analyzer"
)

// buildsByPrologue are the simulated libraries, by how their functions start. That decides what a probe costs.
var buildsByPrologue = map[string]string{
	"pushes":             "sim-push",
	"endbr64 and pushes": "sim-cet",
	"a push and a sub":   "sim",
}

const (
	pairRounds    = 101
	pairsPerRound = 2000
)

// series is one task of one workload, with the time that a pair of calls took in each round.
type series struct {
	job   *child
	task  string
	times []float64
}

func (s *series) runRound() { s.times = append(s.times, s.job.microsecondsEach(s.task, pairsPerRound)) }

func (s *series) median() float64 { return median(s.times) }

// ratioTo compares round by round, and takes the median.
func (s *series) ratioTo(other *series) float64 { return median(s.ratiosTo(other)) }

func (s *series) ratiosTo(other *series) []float64 {
	var ratios []float64
	for i := range s.times {
		ratios = append(ratios, s.times[i]/other.times[i])
	}
	return ratios
}

// rivals are the series that mrtrace's are compared with.
type rivals struct{ empty, trusting, checking *series }

// measurePair has all take turns, so that changes in the machine's speed reach them alike.
func measurePair(b *bench, build string) error {
	emptyLibrary := b.copyLibrary(build)
	emptyJob := b.startCostsWith(emptyLibrary)
	for _, probe := range placeEmptyProbes(emptyLibrary, emptyJob.pid()) {
		defer probe.Close()
	}
	others := rivals{
		empty:    &series{job: emptyJob, task: "pairs"},
		trusting: &series{job: b.startScripted(build, trustingScript), task: "pairs"},
		checking: &series{job: b.startScripted(build, checkingScript), task: "pairs"},
	}
	attached := b.startCostsWith(b.copyLibrary(build))
	tracer := b.attach(attached)
	rankTrace := b.newPath("rank.mrt")
	rankJob := b.startCostsWith(b.copyLibrary(build), b.underRun(asRank, rankTrace, noPreload)...)

	node := &series{job: attached, task: "pairs"}
	rank := &series{job: rankJob, task: "pairs"}
	wrapped := &series{job: attached, task: "wrapped"}
	mappings := &series{job: attached, task: "mappings"}
	plainMappings := &series{job: emptyJob, task: "mappings"}
	compared := []*series{others.empty, others.trusting, others.checking, node, rank}
	for range pairRounds {
		first := rand.IntN(len(compared)) // so that none is always the first
		for i := range compared {
			compared[(first+i)%len(compared)].runRound()
		}
		wrapped.runRound()
		mappings.runRound()
		plainMappings.runRound()
	}
	tracer.detach()
	rankJob.finish()
	if err := checkWholeStacks(tracer.trace, rankTrace); err != nil {
		return err
	}

	b.print(pairFigure("one tracer", node, others))
	b.print(pairFigure("a tracer for each rank", rank, others))
	b.print(figure{
		what:     "The same through ibv_reg_mr, which calls a second probed function",
		measured: fmt.Sprintf("%.1f µs", wrapped.median()),
	})
	b.print(figure{
		what:     "An mmap and munmap pair",
		measured: fmt.Sprintf("%.1f µs", mappings.median()),
		baseline: fmt.Sprintf("%.1f µs untraced", plainMappings.median()),
	})
	return nil
}

func pairFigure(tracers string, s *series, others rivals) figure {
	toEmpty := s.ratioTo(others.empty)
	toTrusting := s.ratioTo(others.trusting)
	return figure{
		what: "An acquire and release pair with a 20-frame stack, " + tracers,
		measured: fmt.Sprintf("%.1f µs: %.2f times empty probes; %.2f and %.2f times bpftrace",
			s.median(), toEmpty, toTrusting, s.ratioTo(others.checking)),
		baseline: fmt.Sprintf("empty entry and return probes %.1f µs; "+
			"a bpftrace leak script %.1f µs, or %.1f µs if it checks that releases succeed",
			others.empty.median(), others.trusting.median(), others.checking.median()),
		target: "at most 1.2 times empty probes, and no slower than either script",
		isMet:  toEmpty <= 1.2 && toTrusting <= 1,
	}
}

// checkWholeStacks sees that no time was gained by doing less.
func checkWholeStacks(nodeTrace, rankTrace string) error {
	const (
		rankAcquires = pairRounds * pairsPerRound
		nodeAcquires = 2 * rankAcquires        // with the wrapped ones
		leastOfRank  = rankAcquires * 98 / 100 // its small ring can overflow now and then
	)
	ofNode := countWholeStacks(nodeTrace)
	ofRank := countWholeStacks(rankTrace)
	if ofNode != nodeAcquires || ofRank < leastOfRank {
		return fmt.Errorf("%d of %d acquires have a whole stack, and %d of the rank's %d",
			ofNode, nodeAcquires, ofRank, rankAcquires)
	}
	return nil
}

func countWholeStacks(trace string) int64 {
	const frames = 20 + 1 // with the probed function
	var count int64
	for _, site := range reportWithSites(trace).Sites {
		if site.Kind == analyzer.KindMR && site.StackCut == "" && len(site.Stack) == frames {
			count += site.Acquired.Count
		}
	}
	return count
}
