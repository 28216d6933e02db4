package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func TestAttachJoinsARunningProcess(t *testing.T) {
	job := command(t, fixture("interactive")).start()
	job.send("aaaaa\n")
	readTruth(job)
	tracer := attach(job)
	job.send("rraaa\n")
	tr := readTruth(job)
	r := tracer.detach()

	u := regions(t, r, tr.pid)
	if u.Acquired != 3 || u.Released != 2 || u.Watched != "probes" {
		t.Errorf("got %+v", u)
	}
	switch {
	case !inGuest: // netlink does not know the simulated device
		if u.UnknownReleases != 2 || u.Live != 3 {
			t.Errorf("got %+v", u)
		}
	case u.BeforeAttach != 5 || u.UnknownReleases != 0:
		t.Errorf("five regions came before the attach; got %+v", u)
	default:
		tr.checkLive(t, u)
	}
	job.send("ar\n")
	if after := readTruth(job); after.acquired != 9 {
		t.Errorf("after the detach the job has made %d regions", after.acquired)
	}
	job.finish(0)
}

func TestAttachPicksUpALateLibrary(t *testing.T) {
	job := command(t, fixture("late"), strayVerbs(t), "wait").start()
	job.line()
	tracer := attach(job)
	job.send("\n")
	job.line()
	eventually(t, "the probes", func() bool {
		return len(records[trace.Gap](tracer.trace)) > 0 && (!inGuest || slices.ContainsFunc(records[trace.Event](tracer.trace), func(e trace.Event) bool { return e.Kind == trace.KindMR }))
	})
	job.send("\n")
	tr := readTruth(job)
	job.finish(0)
	tracer.finish(0) // it stops by itself when its target has gone

	r := tracer.report()
	u := regions(t, r, tr.pid)
	if u.Acquired < 10 || u.Released != 5 || u.Watched != "partial" || inGuest && u.Live != tr.kernelRegions {
		t.Errorf("got %+v", u)
	}
	wantText(t, strings.Join(r.Warnings, "\n"), "calls into lib net-4f2a.so went unseen just after it was loaded, for up to")
}

func TestAttachFollowsDescendantsAndNoOneElse(t *testing.T) {
	const script = `%[1]s leak 1000000 20000 & read line; %[1]s leak 1000000 20000 & wait`
	job := command(t, "sh", "-c", fmt.Sprintf(script, fixture("shapes"))).start()
	stranger := command(t, fixture("interactive")).start()
	stranger.send("a\n")
	readTruth(stranger)
	before := verbsCode(t, stranger.Process.Pid)

	tracer := attach(job)
	job.send("\n")
	eventually(t, "calls from both children", func() bool {
		callers := map[trace.ID]bool{}
		for _, e := range records[trace.Event](tracer.trace) {
			if e.Op == trace.OpAcquire && e.Kind == trace.KindMR {
				callers[e.Process] = true
			}
		}
		return len(callers) == 2
	})
	if !slices.Equal(before, verbsCode(t, stranger.Process.Pid)) {
		t.Error("a breakpoint landed in a process that was not selected")
	}
	_ = tracer.Process.Signal(syscall.SIGTERM)
	tracer.finish(0)
	if r := tracer.report(); len(r.Processes) != 3 || slices.ContainsFunc(r.Warnings, func(w string) bool { return strings.Contains(w, "incomplete") }) {
		t.Errorf("got %+v and %q", r.Processes, r.Warnings)
	}
}

func verbsCode(t *testing.T, pid int) []byte { return codeOf(t, pid, "/libibverbs.so") }

// codeOf reads a library's code from a process's memory.
func codeOf(t *testing.T, pid int, library string) []byte {
	memory := must(os.Open(fmt.Sprintf("/proc/%d/mem", pid)))
	defer memory.Close()
	for line := range strings.Lines(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))))) {
		var start, end int64
		if _, err := fmt.Sscanf(line, "%x-%x r-xp", &start, &end); err == nil && strings.Contains(line, library) {
			code := make([]byte, end-start)
			must(memory.ReadAt(code, start))
			return code
		}
	}
	t.Fatalf("process %d has not mapped %s", pid, library)
	return nil
}

func TestDetachLeavesTheCodeAsItWas(t *testing.T) {
	job := command(t, fixture("interactive")).start()
	job.send("a\n")
	readTruth(job)
	before := verbsCode(t, job.Process.Pid)
	tracer := attach(job, "--duration", "2s")
	if slices.Equal(before, verbsCode(t, job.Process.Pid)) {
		t.Error("the ready file came before the breakpoints")
	}
	tracer.finish(0)
	if !slices.Equal(before, verbsCode(t, job.Process.Pid)) {
		t.Error("a breakpoint was left behind")
	}
	wantText(t, tracer.errors(), "Next: mrtrace report "+tracer.trace)
}

// testHiddenCalls needs the kernel's list of regions.
func testHiddenCalls(t *testing.T) {
	job := traced(t, fixture("interactive")).start()
	job.send("aaaR\n")
	pid := readTruth(job).pid
	eventually(t, "the region to be missed", func() bool {
		return slices.ContainsFunc(records[trace.Event](job.trace), func(e trace.Event) bool { return e.Op == trace.OpVanish })
	})
	job.send("AA\n")
	tr := readTruth(job)
	eventually(t, "the hidden regions to be noticed", func() bool {
		var readings []trace.Reading
		for _, sample := range records[trace.Sample](job.trace) {
			readings = append(readings, sample.Readings...)
		}
		return slices.Contains(readings, trace.Reading{Metric: trace.MetricUnexplainedRegions, Value: 2}) &&
			slices.Contains(readings, trace.Reading{Metric: trace.MetricUnexplainedPinned, Value: 2 * 16384})
	})
	job.finish(0)

	r := job.report()
	if u := regions(t, r, pid); u.Live != 2 || u.Unexplained != 2 || tr.kernelRegions != 4 {
		t.Errorf("the kernel has %d regions; got %+v", tr.kernelRegions, u)
	}
	wantText(t, strings.Join(r.Warnings, "\n"), "1 region went away with no release seen", "the kernel lists 2 regions that no probed call made")
	wantQuiet(t, r, analyzer.Hazard)
}
