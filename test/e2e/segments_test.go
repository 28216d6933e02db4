package e2e

import (
	"fmt"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
)

// It does not run beside other tests, as they share its cgroup.
func TestASharedSegmentCountsOnceForItsMaker(t *testing.T) {
	const steps, size = 61, 256 << 10
	for _, sort := range []string{"sysv", "posix", "memfd"} {
		job := traced(t, "--", fixture("segments"), sort, "faulty")
		output := job.run(0)
		r := job.report()
		f := findingOf(t, r, func(f analyzer.Finding) bool { return f.Unexplained == "" })
		if f.Verdict != analyzer.Leak || f.Count != steps || f.Bytes != steps*size || len(f.Processes) != 1 {
			t.Fatalf("%s: got %+v", sort, f)
		}
		wantText(t, output, fmt.Sprint("maker ", r.Processes[f.Processes[0]].PID))
		for _, other := range r.Findings {
			if other.Verdict != analyzer.Benign && other.Unexplained != "" {
				t.Errorf("%s: the same memory counts again in %+v", sort, other)
			}
		}
	}
}
