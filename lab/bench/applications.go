//go:build linux

package main

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// application is a real program that takes steps when its standard input says so.
type application struct {
	name    string
	command []string
	// setUp is its first input. Steps is the input for some number of steps, after which it says "ready".
	setUp func() string
	steps string
}

func measureLAMMPS(b *bench) error {
	input := must(filepath.Abs("fixtures/field/programs/melt.lammps"))
	return b.measureApplication(application{
		name: "LAMMPS, a liquid of 4,000 atoms",
		command: []string{
			"env", "OMPI_MCA_ess_singleton_isolated=1", "OMP_NUM_THREADS=1",
			"lmp", "-screen", "none", "-log", "none", "-var", "STEPS", "0", "-var", "SECONDS", "off",
		},
		setUp: func() string {
			ownFolder := filepath.Dir(b.newPath("dump"))
			return fmt.Sprintf("shell cd %q\ninclude %q\n", ownFolder, input)
		},
		steps: "run %d post no\nprint ready append /dev/stdout\n",
	})
}

// measurePyTorch takes the width of the layers. The narrower they are, the more of its time goes to small blocks.
func measurePyTorch(b *bench, width string) error {
	if b.pytorch == "" {
		panic("PyTorch comes from conda-forge, and micromamba is not installed")
	}
	return b.measureApplication(application{
		name:    "A PyTorch training loop, with layers of " + width,
		command: []string{filepath.Join(b.pytorch, "bin", "python"), "fixtures/workloads/training-costs.py", width},
		setUp:   func() string { return "" },
		steps:   "%d\n",
	})
}

// instance is a running application, and its tracer if it has one.
type instance struct {
	*child
	steps      string // as in application
	job        int
	tracerPIDs []int
}

// cpuCost is CPU time, the job's and the tracer's apart.
type cpuCost struct{ job, tracer time.Duration }

func (in *instance) spent() cpuCost {
	cost := cpuCost{job: cpuTime(in.job)}
	for _, pid := range in.tracerPIDs {
		cost.tracer += cpuTime(pid)
	}
	return cost
}

// takeSteps has some instances take the same steps side by side, and returns what that cost each.
func takeSteps(count int, instances ...*instance) (costs []cpuCost) {
	var before []cpuCost
	for _, in := range instances {
		before = append(before, in.spent())
		in.askForSteps(count)
	}
	for _, in := range instances {
		in.awaitReady()
	}
	for i, in := range instances {
		after := in.spent()
		costs = append(costs, cpuCost{job: after.job - before[i].job, tracer: after.tracer - before[i].tracer})
	}
	return costs
}

func (in *instance) askForSteps(count int) {
	_, err := fmt.Fprintf(in.stdin, in.steps, count)
	in.check(err)
}

// warmUpSteps end an application's start-up.
const warmUpSteps = 20

// startApplication returns once it has warmed up. With a trace's path, it is under run.
func (b *bench) startApplication(a application, trace string) *instance {
	var before []string
	if trace != "" {
		before = b.underRun(asNode, trace)
	}
	in := &instance{child: b.start(slices.Concat(before, a.command)...), steps: a.steps}
	_, err := fmt.Fprint(in.stdin, a.setUp())
	in.check(err)
	in.askForSteps(warmUpSteps)
	in.awaitReady()
	in.job = in.pid()
	if trace != "" {
		in.job, in.tracerPIDs = partsOfRun(in.pid())
	}
	return in
}

// applicationCosts has what each turn and each launch of an application cost.
type applicationCosts struct {
	turns    comparison // the job's seconds
	tracer   []float64  // its share of the job's time in each turn
	launches []string   // the slowdown in each
	startUps comparison // the job's seconds
	// tracerStartUps are the tracer's seconds meanwhile.
	tracerStartUps []float64
}

// measureApplication launches it several times, since each launch has its memory laid out differently.
func (b *bench) measureApplication(a application) error {
	const (
		launches      = 3
		targetPercent = 3
	)
	var costs applicationCosts
	for range launches {
		if err := b.compareLaunches(a, &costs); err != nil {
			return err
		}
	}
	percent, margin := costs.turns.slowdown()
	b.print(figure{
		what: a.name + ", under run, in CPU time",
		measured: fmt.Sprintf("the job %+.1f%% ± %.1f%% (by launch: %s); the tracer takes %.1f%% beside that",
			percent, margin, strings.Join(costs.launches, ", "), 100*median(costs.tracer)),
		baseline:   fmt.Sprintf("%.0f ms a turn untraced", 1000*median(costs.turns.without)),
		target:     "the job within 3%",
		isMet:      percent <= targetPercent,
		isTooNoisy: math.Abs(percent-targetPercent) < margin,
	})
	b.print(figure{
		what: "Its start-up, in CPU time",
		measured: fmt.Sprintf("the job %.2f s; the tracer %.2f s",
			median(costs.startUps.with), median(costs.tracerStartUps)),
		baseline: fmt.Sprintf("%.2f s untraced", median(costs.startUps.without)),
	})
	return nil
}

// compareLaunches has a traced and an untraced launch take the same steps side by side. They don't
// alternate: the library's budget goes by the clock, so a job that waits takes more samples for its work.
func (b *bench) compareLaunches(a application, costs *applicationCosts) error {
	const (
		turns = 48
		turn  = 250 * time.Millisecond
	)
	trace := b.newPath("job.mrt")
	plain := b.startApplication(a, "")
	traced := b.startApplication(a, trace)
	startUp := traced.spent()
	costs.startUps.add(startUp.job, plain.spent().job)
	costs.tracerStartUps = append(costs.tracerStartUps, startUp.tracer.Seconds())

	steps := max(int(warmUpSteps*turn/takeSteps(warmUpSteps, plain, traced)[0].job), 1)
	var launch comparison
	stopSwapping := swapCores(plain.job, traced.job)
	for range turns {
		spent := takeSteps(steps, plain, traced)
		without := spent[0]
		with := spent[1]
		launch.add(with.job, without.job)
		costs.turns.add(with.job, without.job)
		costs.tracer = append(costs.tracer, float64(with.tracer)/float64(without.job))
	}
	stopSwapping()
	percent, _ := launch.slowdown()
	costs.launches = append(costs.launches, fmt.Sprintf("%+.1f%%", percent))
	plain.finish()
	traced.finish()
	return checkPreloaded(b.reportOn(trace))
}
