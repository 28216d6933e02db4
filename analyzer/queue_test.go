package analyzer

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestSchedulingDoesNotChangeTheReport(t *testing.T) {
	const ranks = 24
	var files [][]byte
	for rank := range ranks {
		// Later ones are shorter, so they finish first.
		j := &job{end: 6, environment: []string{fmt.Sprint("PMI_RANK=", rank)}}
		file := j.evenly(fmt.Sprint("leak", rank%3, " main"), 50*(ranks-rank), 0, 6, at(never)).trace()
		if files = append(files, file); rank%5 == 0 {
			files = append(files, file)
		} else if rank%7 == 0 {
			files = append(files, lasting(1).evenly("short", 3, 0, 1, at(never)).trace())
		}
	}
	reportWith := func(cores int, options Options) *Report {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cores))
		a := New(options)
		for i, file := range files {
			if err := a.Add(fmt.Sprint(i), bytes.NewReader(file)); err != nil {
				t.Fatal(err)
			}
		}
		return a.Report()
	}
	want := reportWith(1, Options{})
	if len(want.Processes) < ranks || len(want.Warnings) < 6 {
		t.Fatalf("%d processes and the warnings %q", len(want.Processes), want.Warnings)
	}
	// With a chosen time, traces are replayed one after another.
	for _, options := range []Options{{}, {To: seconds(100)}} {
		if diff := cmp.Diff(want, reportWith(8, options)); diff != "" {
			t.Error(diff)
		}
	}
}

func TestALargeTraceIsReadToItsEnd(t *testing.T) {
	const count = 100_000
	j, random := lasting(10), rand.New(rand.NewPCG(1, 1))
	for i := range count {
		e := j.object("f", float64(i)/count, never)
		e.Handle, e.Address = random.Uint64(), random.Uint64()
	}
	file, a := j.trace(), New(Options{})
	if err := a.Add("a pipe", io.MultiReader(bytes.NewReader(file))); err != nil || len(file) < smallTrace {
		t.Fatal(len(file), err)
	}
	if r := a.Report(); r.Processes[0].Kinds["mr"].Live != count || len(r.Warnings) > 0 {
		t.Errorf("%d regions, and the warnings %q", r.Processes[0].Kinds["mr"].Live, r.Warnings)
	}
}

func TestAReportOfNoProcessLeavesNoMark(t *testing.T) {
	a := New(Options{})
	if r := a.Report(); r.Verdict != Undecided || len(r.Warnings) != 1 {
		t.Errorf("with no trace: %s, %q", r.Verdict, r.Warnings)
	}
	if err := a.Add("trace", bytes.NewReader(lasting(10).trace())); err != nil {
		t.Fatal(err)
	}
	if r := a.Report(); r.Verdict != Benign || len(r.Warnings) != 0 {
		t.Errorf("with a quiet trace: %s, %q", r.Verdict, r.Warnings)
	}
}
