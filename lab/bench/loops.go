//go:build linux

package main

import (
	"fmt"
	"slices"
)

// measureLoops shows what `run` costs a job beside the calls that it records.
func measureLoops(b *bench) error {
	const rounds, stepsPerRound = 15, 100
	start := func(before ...string) *child {
		return b.start(slices.Concat(before, []string{b.fixture("loops"), b.copyLibrary("sim")})...)
	}
	plain := start()
	traced := start(b.underRun(asNode, b.newPath("job.mrt"))...)
	held := start(b.underRun(asNode, b.newPath("held.mrt"), noPreload)...)
	for _, loop := range []struct {
		task, name string
		most       float64
	}{
		{"signal", "A signal", 2},
		{"thread", "A new thread", 2},
		{"mprotect", "Two calls of mprotect, as a JIT makes", 2},
		{"dlopen", "dlopen and dlclose", 2},
		{"fork", "A fork", 3},
		{"fork-verbs", "A fork of a process that has probes", 3},
	} {
		compared := []*series{{job: plain}, {job: traced}, {job: held}}
		for range rounds {
			for _, s := range compared {
				s.times = append(s.times, s.job.microsecondsEach(loop.task, stepsPerRound))
			}
		}
		ratio := compared[1].ratioTo(compared[0])
		b.print(figure{
			what:     loop.name + ", under run",
			measured: fmt.Sprintf("%.1f times; %.1f times under ptrace", ratio, compared[2].ratioTo(compared[0])),
			baseline: fmt.Sprintf("%.1f µs untraced", compared[0].median()),
			target:   fmt.Sprintf("%g times", loop.most),
			isMet:    ratio <= loop.most,
		})
	}
	return nil
}
