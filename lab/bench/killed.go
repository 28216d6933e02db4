//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
)

// measureKilled times a killed tracer's end, which waits for the kernel to remove its probes.
func measureKilled(b *bench) error {
	singleProbes := 0
	timeKill := func(ranks []*child, after time.Duration) time.Duration {
		tracer := b.attach(ranks...)
		time.Sleep(after)
		singleProbes = max(singleProbes, countPerfEvents(tracer.pid()))
		began := time.Now()
		check(tracer.Process.Kill())
		_ = tracer.Wait()
		return time.Since(began)
	}
	var ranks []*child
	for range ranksOnNode {
		rank := b.start("LD_PRELOAD="+b.realVerbs()+":"+b.realCUDA(), b.fixture("loops"))
		rank.nanosecondsEach("signal", 1)
		ranks = append(ranks, rank)
	}
	const settling = 20 * time.Second
	atOnce := timeKill(ranks, 0)
	later := timeKill(ranks, settling)
	b.print(figure{
		what: fmt.Sprintf("From kill -9 to the end, with %d ranks that have libibverbs and libcuda", ranksOnNode),
		measured: fmt.Sprintf("%.1f s; %.1f s right after the attach; at most %d probes to remove one by one",
			later.Seconds(), atOnce.Seconds(), singleProbes),
		baseline: fmt.Sprintf("%.1f s for one rank", timeKill(ranks[:1], 0).Seconds()),
		target:   "10 s",
		isMet:    max(later, atOnce) <= 10*time.Second,
	})
	return nil
}

func countPerfEvents(pid int) (count int) {
	check(proc.Task(pid).Descriptors(func(target string) {
		if target == "anon_inode:[perf_event]" {
			count++
		}
	}))
	return count
}

// runInGuest has a guest print the figures of a benchmark.
func (b *bench) runInGuest(kernel, name string) error {
	guest := exec.Command(filepath.Join("lab", "boot"), kernel, must(os.Executable()),
		"-built", b.built, "-mpi", b.mpi, "-cuda", b.cuda, "-only", "^"+name+"$")
	guest.Stdout = os.Stdout
	guest.Stderr = os.Stderr
	return guest.Run()
}
