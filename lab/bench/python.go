//go:build linux

package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const pythonRounds = 7

func pythonIn(prefix string) string {
	if prefix == "" {
		panic("Python's packages come from conda-forge, and micromamba is not installed")
	}
	return filepath.Join(prefix, "bin", "python")
}

// numberFrom runs a command that prints one.
func numberFrom(args ...string) float64 {
	output := strings.Fields(string(outputOf(exec.Command("env", args...))))
	return must(strconv.ParseFloat(output[len(output)-1], 64))
}

// importTimes are the seconds that a script took which imports a package.
type importTimes struct {
	plain, traced []float64 // from the command's start to its end
	toVerdict     []float64 // from the job's last statement
}

func (b *bench) timeImport(prefix, name string) (times importTimes) {
	// Without Python's own teardown, so that the job ends when it says.
	source := "import os, time, " + name + "; print(time.time(), flush=True); os._exit(0)"
	script := []string{pythonIn(prefix), "-c", source}
	now := func() float64 { return float64(time.Now().UnixNano()) / float64(time.Second) }
	numberFrom(script...) // fills the page cache
	for range pythonRounds {
		began := now()
		numberFrom(script...)
		times.plain = append(times.plain, now()-began)

		began = now()
		ended := numberFrom(slices.Concat(b.underRun(asNode, b.newPath("job.mrt")), script)...)
		times.traced = append(times.traced, now()-began)
		times.toVerdict = append(times.toVerdict, now()-ended)
	}
	return times
}

func measureImports(b *bench) error {
	for _, c := range []struct {
		prefix, name, target string
		isMet                func(plain, traced float64) bool
	}{
		{b.memray, "numpy", "at most 1 s more", func(plain, traced float64) bool { return traced <= plain+1 }},
		{b.pytorch, "torch", "at most 1.3 times that", func(plain, traced float64) bool { return traced <= 1.3*plain }},
	} {
		times := b.timeImport(c.prefix, c.name)
		plain, traced, toVerdict := median(times.plain), median(times.traced), median(times.toVerdict)
		b.print(figure{
			what:     "All of `run` on `import " + c.name + "`, with probes",
			measured: fmt.Sprintf("%.2f s, of which the job has %.2f s", traced, traced-toVerdict),
			baseline: fmt.Sprintf("%.2f s untraced", plain),
			target:   c.target,
			isMet:    c.isMet(plain, traced),
		})
		b.print(figure{
			what: "From that job's end to the verdict", measured: fmt.Sprintf("%.2f s", toVerdict),
			target: "2 s", isMet: toVerdict <= 2,
		})
	}
	return nil
}

// measureNumPy has small arrays, where calls count, and large ones, where arithmetic does.
func measureNumPy(b *bench) error {
	python := pythonIn(b.memray)
	for _, cells := range []string{"1000", "100000"} {
		script := []string{"fixtures/workloads/numpy-costs.py", cells}
		var plain, traced, withMemray []float64
		for range pythonRounds {
			trace := b.newPath("job.mrt")
			memray := []string{python, "-m", "memray", "run", "--quiet", "--native", "-o", b.newPath("memray.bin")}
			plain = append(plain, numberFrom(slices.Concat([]string{python}, script)...))
			traced = append(traced, numberFrom(slices.Concat(b.underRun(asNode, trace), []string{python}, script)...))
			withMemray = append(withMemray, numberFrom(slices.Concat(memray, script)...))
			if err := checkPreloaded(b.reportOn(trace)); err != nil {
				return err
			}
		}
		ours := 100 * (median(traced)/median(plain) - 1)
		theirs := 100 * (median(withMemray)/median(plain) - 1)
		b.print(figure{
			what:     "A NumPy loop on arrays of " + cells + " numbers, under run",
			measured: fmt.Sprintf("%+.1f%%", ours),
			baseline: fmt.Sprintf("%.2f s untraced; memray with native stacks %+.1f%%", median(plain), theirs),
			target:   "less than half of memray's overhead",
			isMet:    ours < theirs/2,
		})
	}
	return nil
}
