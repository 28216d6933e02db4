package analyzer_test

import (
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
)

// A trace of two Open MPI ranks that send from buffers which they never free.
const tracePath = "../fixtures/traces/openmpi-leak.mrt"

// Print each leak, with the user's line that leads to it.
func Example() {
	file, err := os.Open(tracePath)
	if err != nil {
		log.Fatal(err)
	}
	defer file.Close()

	a := analyzer.New(analyzer.Options{})
	if err := a.Add(file.Name(), file); err != nil {
		log.Println(err)
		return
	}
	for _, f := range a.Report().Findings {
		if f.Verdict != analyzer.Leak {
			continue
		}
		fmt.Printf("%s of %s memory in ranks %v\n", f.Rule, f.Kind, f.Ranks)
		if f.OwnFrame >= 0 {
			own := f.Stack[f.OwnFrame]
			fmt.Printf("from %s (%s:%d)\n", own.Function, own.File, own.Line)
		}
	}
	// Output:
	// growth of mr memory in ranks [0 1]
	// from exchange_halo (halo.c:15)
	// growth of host memory in ranks [0 1]
	// from exchange_halo (halo.c:13)
}

// reportOn does what the package's first example does, for the other examples.
func reportOn(options analyzer.Options) *analyzer.Report {
	file, err := os.Open(tracePath)
	if err != nil {
		panic(err)
	}
	defer file.Close()
	a := analyzer.New(options)
	if err := a.Add(tracePath, file); err != nil {
		panic(err)
	}
	return a.Report()
}

// Ask which kinds of memory grow.
func ExampleReport() {
	r := reportOn(analyzer.Options{})
	for _, kind := range []string{analyzer.KindHost, analyzer.KindMR} {
		fmt.Println(kind, r.Triage[kind])
	}
	// Output:
	// host grows
	// mr grows
}

// Fail a build on a leak or a hazard.
func ExampleVerdict_AtLeast() {
	r := reportOn(analyzer.Options{})
	if r.Verdict.AtLeast(analyzer.Hazard) {
		fmt.Println("failed:", r.Verdict)
	}
	// Output:
	// failed: leak
}

// Hide a leak that is known.
func ExampleParseSuppressions() {
	suppressions, err := analyzer.ParseSuppressions("known.supp", strings.NewReader("# ours\nleak:exchange_halo\n"))
	if err != nil {
		log.Fatal(err)
	}
	r := reportOn(analyzer.Options{Suppressions: suppressions})
	fmt.Println(r.Verdict, "after", r.Suppressions[0].Hits, "hits")
	// Output:
	// benign after 4 hits
}

// Report only what an earlier run did not have. Here the two runs are the same.
func ExampleOptions_base() {
	earlier := reportOn(analyzer.Options{})
	r := reportOn(analyzer.Options{Base: earlier})
	fmt.Println(r.Verdict, "with", len(r.BaseFindings), "known")
	// Output:
	// benign with 2 known
}
