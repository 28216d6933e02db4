package analyzer

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestSchedulingDoesNotChangeTheReport(t *testing.T) {
	const ranks = 24
	var files [][]byte
	for rank := range ranks {
		// Later ones are shorter, so they finish first.
		j := &job{End: 6, Environment: []string{fmt.Sprint("PMI_RANK=", rank)}}
		file := j.Evenly(fmt.Sprint("leak", rank%3, " main"), 50*(ranks-rank), 0, 6, at(never)).Trace()
		files = append(files, file)
		if rank%5 == 0 {
			files = append(files, file)
		} else if rank%7 == 0 {
			files = append(files, lasting(1).Evenly("short", 3, 0, 1, at(never)).Trace())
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
	for _, options := range []Options{{}, {To: 100 * time.Second}} {
		if diff := cmp.Diff(want, reportWith(8, options)); diff != "" {
			t.Error(diff)
		}
	}
}

func TestALargeTraceIsReadToItsEnd(t *testing.T) {
	const count = 100_000
	j, random := lasting(10), rand.New(rand.NewPCG(1, 1))
	for i := range count {
		e := j.Object("f", float64(i)/count, never)
		e.Handle, e.Address = random.Uint64(), random.Uint64()
	}
	file, a := j.Trace(), New(Options{})
	if err := a.Add("a pipe", io.MultiReader(bytes.NewReader(file))); err != nil || len(file) < 1<<20 {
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
	if err := a.Add("trace", bytes.NewReader(lasting(10).Trace())); err != nil {
		t.Fatal(err)
	}
	if r := a.Report(); r.Verdict != Benign || len(r.Warnings) != 0 {
		t.Errorf("with a quiet trace: %s, %q", r.Verdict, r.Warnings)
	}
}
