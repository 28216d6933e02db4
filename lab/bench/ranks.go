//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

func init() {
	benchmarks["attach"] = measureAttach
	benchmarks["memory"] = measureMemory
	benchmarks["crowd"] = measureCrowd
}

const ranksOnNode = 128

func measureAttach(b *bench) error {
	one, _ := b.startCosts()
	attachOne, detachOne, _ := b.attachAndDetach(one)
	verbs := filepath.Join(b.mpi, "lib", "libibverbs.so.1")
	for _, form := range []struct{ name, libraries, kind string }{
		{"libibverbs", verbs, "mr"},
		{"libibverbs and libcuda", verbs + ":" + filepath.Join(b.cuda, "cuda-compat", "libcuda.so.1"), "cuda_device"},
	} {
		job := b.startRanks(ranksOnNode, "-x", "LD_PRELOAD="+form.libraries)
		attach, detach, trace := b.attachAndDetach(job)
		job.finish()
		watched := 0
		for _, p := range b.reportOn(trace).Processes {
			if p.Rank != nil && p.Kinds[form.kind].Watched == "probes" {
				watched++
			}
		}
		if watched != ranksOnNode {
			return fmt.Errorf("only %d ranks were probed", watched)
		}
		b.print(figure{
			what:     fmt.Sprintf("Attach to %d ranks of Open MPI with the real %s; detach", ranksOnNode, form.name),
			measured: fmt.Sprintf("%.2f s; %.2f s", attach.Seconds(), detach.Seconds()),
			baseline: fmt.Sprintf("%.2f s; %.2f s for one process", attachOne.Seconds(), detachOne.Seconds()),
			target:   "2 s each", isMet: max(attach, detach) <= 2*time.Second,
		})
	}
	return nil
}

// attachAndDetach times from mrtrace's start to its ready file, and from the signal to its exit.
func (b *bench) attachAndDetach(job *child) (attach, detach time.Duration, trace string) {
	var attaches, detaches []time.Duration
	for range 3 {
		began := time.Now()
		tracer := b.attach([]*child{job})
		attaches = append(attaches, time.Since(began))
		time.Sleep(time.Second)
		began = time.Now()
		tracer.detach()
		detaches, trace = append(detaches, time.Since(began)), tracer.trace
	}
	return median(attaches), median(detaches), trace
}

// measureCrowd shows what the other ranks' probes add: the kernel looks at all that are on a library.
func measureCrowd(b *bench) error {
	const rounds, pairsEach = 51, 2000
	alone, _ := b.startCostsOn("sim-push")
	first, library := b.startCostsOn("sim-push")
	ranks := []*child{alone, first}
	for range ranksOnNode - 1 {
		job := b.start("LD_LIBRARY_PATH="+filepath.Dir(library), b.fixture("costs"))
		job.nanosecondsEach("compute", 1)
		ranks = append(ranks, job)
	}
	tracer := b.attach(ranks)
	var shared, own []float64
	for range rounds {
		shared, own = append(shared, first.nanosecondsEach("pairs", pairsEach)/1000), append(own, alone.nanosecondsEach("pairs", pairsEach)/1000)
	}
	tracer.detach()
	b.print(figure{
		what:     fmt.Sprintf("An acquire and release pair in one of %d traced ranks", ranksOnNode),
		measured: fmt.Sprintf("%.1f µs", median(shared)), baseline: fmt.Sprintf("%.1f µs with a library of its own", median(own)),
	})
	return nil
}

func measureMemory(b *bench) error {
	const objectsEach, rounds = 1_000_000/ranksOnNode + 1, 6
	var ranks []*child
	for rank := range ranksOnNode {
		job, _ := b.startCosts(fmt.Sprint("PMI_RANK=", rank))
		ranks = append(ranks, job)
	}
	tracer := b.attach(ranks)
	time.Sleep(time.Second)
	empty := footprintOf(tracer.Process.Pid)
	var peaks []int64
	began := time.Now()
	for range rounds {
		peaks = append(peaks, peakDuring(tracer.Process.Pid, func() {
			for _, job := range ranks {
				job.nanosecondsEach("replace", objectsEach)
			}
		}).total())
	}
	took := time.Since(began)
	tracer.detach()
	r := b.reportOn(tracer.trace)
	used := registrations(r)
	if used.Live != ranksOnNode*objectsEach {
		return fmt.Errorf("%d objects are live, and %d events were lost", used.Live, r.LostEvents)
	}
	b.print(figure{
		what:     fmt.Sprintf("The tracer's memory with %d ranks and %d live objects, BPF maps included", ranksOnNode, used.Live),
		measured: mebibytes(slices.Max(peaks)) + " at most",
		baseline: fmt.Sprintf("%s with no object, %s of it in the kernel", mebibytes(empty.total()), mebibytes(empty.kernel)),
		target:   "300 MiB", isMet: slices.Max(peaks) <= 300<<20,
	})
	// The first round only fills the live set.
	early, late := slices.Max(peaks[1:rounds/2]), slices.Max(peaks[rounds/2:])
	b.print(figure{
		what:     fmt.Sprintf("The same while each object is replaced %d times, in %.0f s", rounds-1, took.Seconds()),
		measured: mebibytes(late) + " in the second half", baseline: mebibytes(early) + " in the first",
		target: "level, within 5%", isMet: float64(late) <= 1.05*float64(early),
	})
	size := float64(must(os.Stat(tracer.trace)).Size()) / float64(used.Acquired+used.Released)
	b.print(figure{what: "The size of that trace", measured: fmt.Sprintf("%.1f bytes an event", size), target: "12 bytes", isMet: size <= 12})
	b.killChildren()
	measureRankTracer(b, objectsEach)
	return nil
}

func measureRankTracer(b *bench, objects int) {
	began := time.Now()
	job, _ := b.startCosts("PMI_RANK=0", b.fixture("mrtrace"), "run", "--require-probes", "-o", b.newPath("rank.mrt"), "--")
	start := time.Since(began)
	job.nanosecondsEach("replace", objects)
	time.Sleep(5 * time.Second)
	f := footprintOf(job.Process.Pid)
	for _, pid := range childrenOf(job.Process.Pid) {
		if program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); filepath.Base(program) == "mrtrace" {
			f.private += footprintOf(pid).private
		}
	}
	began = time.Now()
	job.finish()
	b.print(figure{
		what: fmt.Sprintf("A tracer for each rank, with %d live objects", objects),
		measured: fmt.Sprintf("%s each (%s in the kernel), beside the program's shared pages; %.2f s to start the rank, %.2f s to end",
			mebibytes(f.private+f.kernel), mebibytes(f.kernel), start.Seconds(), time.Since(began).Seconds()),
	})
}
