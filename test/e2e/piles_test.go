package e2e

import (
	"slices"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
)

// The twins are among those of TestHealthyHostMemory.
func TestWhatPilesUpBesideMemoryIsALeak(t *testing.T) {
	t.Parallel()
	job := shapesOf(t, "host-shapes", all("faulty", "threads", "files", "sockets", "children")...)
	job.run(0)
	var got []string
	for _, f := range findings(job.report(), analyzer.Undecided) {
		got = append(got, job.names[f.Ranks[0]]+": "+string(f.Verdict)+" of "+f.Unexplained)
	}
	slices.Sort(got)
	wantFindings(t, got,
		"children: leak of zombies", "files: leak of file-mappings",
		"sockets: leak of sockets", "threads: leak of threads")
	wantText(t, job.errors(), "sockets pile up", "(ulimit -n) is reached in", "(vm.max_map_count) is reached in")
}
