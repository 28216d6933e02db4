package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// The other tests run the static binary, which can't have the race detector.
func TestTheTracerHasNoDataRaces(t *testing.T) {
	folder := t.TempDir()
	racy, logs := filepath.Join(folder, "mrtrace"), filepath.Join(folder, "race")
	testenv.Output(t, "go", "build", "-C", testenv.Root(), "-buildvcs=false", "-race", "-o", racy, "./cmd/mrtrace")

	// Forks, threads, late libraries, a sample of malloc, checkpoints and provisional verdicts, all at once.
	const script = `cd "$0"; ./host-shapes heap faulty 80 & ./shapes leak 90 & ./gpu-shapes ipc faulty 80 &
		./forks </dev/null; ./threads </dev/null; ./late "$1" </dev/null; sleep 6 | ./crowd 4; wait`
	job := traced(t, "--max-size", "64K", "--", "sh", "-c", script, *built, strayVerbs(t)).onDriver("compare-first").with("GORACE=log_path=" + logs)
	job.Path = racy
	job.start()
	watched, tracers := command(t, fixture("interactive")).start(), []*child{}
	watched.order("a")
	for i, args := range [][]string{{"attach", "--heap=1s"}, {"attach", "--sample"}, {"top"}} {
		path := filepath.Join(folder, fmt.Sprint(i, ".mrt"))
		tracer := command(t, append(append([]string{racy}, args...), "-o", path, "-p", fmt.Sprint(watched.Process.Pid))...).with("GORACE=log_path=" + logs)
		tracers = append(tracers, tracer.start())
		eventually(t, "the tracer's first process", func() bool { return exists(path) && len(records[trace.Process](path)) > 0 })
	}
	for range 60 {
		watched.order("aar")
		time.Sleep(100 * time.Millisecond)
	}
	for _, c := range append([]*child{job, watched}, tracers...) {
		c.finish(0)
	}
	if len(findings(job.report(), analyzer.Undecided)) == 0 {
		t.Error("the tracer saw nothing of the job")
	}
	for _, path := range must(filepath.Glob(logs + ".*")) {
		t.Errorf("%s", must(os.ReadFile(path)))
	}
}
