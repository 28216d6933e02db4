package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

func inHeapSamples(t *testing.T, function, comment string) string {
	return marked(t, function, "heap-samples.cpp", comment)
}

// startHeapSamples returns once the job has its libraries.
func startHeapSamples(t *testing.T, program, shape string, environment ...string) *child {
	job := command(t, fixture(program), shape).with(environment...).start()
	job.line()
	return job
}

// detachWhen lets a trace grow until its report passes a test. Each report on the way must blame no line but one.
func detachWhen(tracer *child, guilty string, isEnough func(analyzer.Finding) bool) analyzer.Finding {
	t := tracer.t
	t.Helper()
	var enough analyzer.Finding
	var next time.Time
	eventually(t, "a finding", func() bool {
		if time.Now().Before(next) {
			return false
		}
		next = time.Now().Add(time.Second) // so as to leave the CPU to the jobs
		if len(records[trace.MallocSample](tracer.trace)) == 0 {
			return false
		}
		found := findings(tracer.report(), analyzer.Leak)
		for _, f := range found {
			if !f.Unconfirmed && place(f) != guilty {
				t.Fatalf("%s is blamed: %s", place(f), f.Evidence)
			}
		}
		if len(found) == 1 {
			enough = found[0]
		}
		return len(found) == 1 && isEnough(enough)
	})
	tracer.detach()
	return enough
}

func isConfirmed(f analyzer.Finding) bool { return !f.Unconfirmed }

func TestAttachNamesTheLeakUnderEachAllocator(t *testing.T) {
	t.Parallel()
	// As on RHEL 8.
	renamed := t.TempDir()
	testenv.Output(t, "cp", filepath.Join(testenv.Libraries, "libc.so.6"), filepath.Join(renamed, "libc-2.28.so"))
	must(0, os.Symlink("libc-2.28.so", filepath.Join(renamed, "libc.so.6")))

	for name, c := range map[string]struct{ program, shape, libraries, preloaded string }{
		"glibc by another name": {program: "heap-samples", shape: "buffer", libraries: renamed},
		"glibc linked in":       {program: "heap-samples-static", shape: "buffer"},
		"jemalloc":              {program: "heap-samples", shape: "array", preloaded: "libjemalloc.so.2"},
		"tcmalloc":              {program: "heap-samples", shape: "array", preloaded: "libtcmalloc_minimal.so.4"},
		"mimalloc":              {program: "heap-samples", shape: "buffer", preloaded: "libmimalloc.so.2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if !exists(filepath.Join(testenv.Libraries, c.preloaded)) {
				testenv.Skip(t, "it needs "+c.preloaded)
			}
			guilty := inHeapSamples(t, "lose_buffer", "loses a buffer")
			if c.shape == "array" {
				guilty = inHeapSamples(t, "lose_array", "loses an array")
			}
			job := startHeapSamples(t, c.program, c.shape, "LD_LIBRARY_PATH="+c.libraries, "LD_PRELOAD="+c.preloaded)
			if f := detachWhen(attach(job), guilty, isConfirmed); f.HeapMethod != "sample" {
				t.Errorf("got %+v", f)
			}
			job.finish(0)
		})
	}
}

func TestASetUpIsNotALaterLeak(t *testing.T) {
	t.Parallel()
	job := startHeapSamples(t, "heap-samples", "set-up")
	guilty := inHeapSamples(t, "lose_buffer", "loses a buffer")
	tracer := attach(job)
	eventually(t, "a sample of the set-up", func() bool { return len(records[trace.MallocSample](tracer.trace)) > 0 })
	job.send("\n")
	// Until the set-up has ended nothing tells it from a leak, so the reports on the way are not looked at.
	eventually(t, "a sample with the leak", func() bool {
		return slices.ContainsFunc(records[trace.MallocSample](tracer.trace), func(s trace.MallocSample) bool {
			return slices.ContainsFunc(s.Stayed, func(stayed trace.Survivors) bool {
				const enough, bufferSize = 3 * time.Second, 30000
				return stayed.Last-stayed.First >= enough && stayed.Amount.Bytes/stayed.Amount.Count >= bufferSize
			})
		})
	})
	leavesOutTheSetUp := func(f analyzer.Finding) bool { return isConfirmed(f) && strings.Contains(f.Evidence, "before") }
	detachWhen(tracer, guilty, leavesOutTheSetUp)
}

func TestBlocksOfAStepThatIsLongerThanASampleAreNotBlamed(t *testing.T) {
	t.Parallel()
	job := startHeapSamples(t, "heap-samples", "long-step")
	guilty := inHeapSamples(t, "lose_buffer", "loses a buffer")
	detachWhen(attach(job), guilty, func(analyzer.Finding) bool { return true })
}

func TestProbesOnMallocSpareAHandlerOnAnotherStack(t *testing.T) {
	t.Parallel()
	job := traced(t, "--heap=1m", "--", fixture("heap-samples"), "signals")
	job.run(0)
	if calls := job.report().HeapCalls; calls < 200 {
		t.Errorf("only %d calls were probed", calls)
	}
}

func TestASamplesProbesLeaveWhileTheTracerIsStopped(t *testing.T) {
	t.Parallel()
	job := startHeapSamples(t, "heap-samples", "buffer")
	before := codeOf(t, job.Process.Pid, "/libc.so")
	isProbed := func() bool { return !slices.Equal(before, codeOf(t, job.Process.Pid, "/libc.so")) }
	tracer := attach(job)
	eventually(t, "a sample under way", func() bool {
		return len(records[trace.MallocSample](tracer.trace)) > 0 && isProbed()
	})
	tracer.pause()
	eventually(t, "the probes to go", func() bool { return !isProbed() })
	tracer.resume()
	// The frees that went unseen meanwhile must not count against anyone.
	detachWhen(tracer, inHeapSamples(t, "lose_buffer", "loses a buffer"), isConfirmed)
}
