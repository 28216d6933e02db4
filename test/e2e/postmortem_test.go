package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
)

func rankOf(t *testing.T, r *analyzer.Report, command string, rank int) analyzer.Process {
	t.Helper()
	i := slices.IndexFunc(r.Processes, func(p analyzer.Process) bool { return p.Command == command && p.Rank != nil && *p.Rank == rank })
	if i < 0 {
		t.Fatalf("rank %d is missing from %+v", rank, r.Processes)
	}
	return r.Processes[i]
}

func TestACrashLeavesAUsableTrace(t *testing.T) {
	job := traced(t, "sh", "-c", `ulimit -c 0; echo $$; PMI_RANK=3 exec "$0"`, fixture("interactive")).start()
	var pid int
	must(fmt.Sscan(job.line(), &pid))
	job.send("a\n")
	readTruth(job)
	must(0, syscall.Kill(pid, syscall.SIGSEGV))
	job.finish(128 + int(syscall.SIGSEGV))
	if p := rankOf(t, job.report(), "interactive", 3); p.End != "killed" || p.Signal != int(syscall.SIGSEGV) || p.Kinds["mr"].Live != 1 {
		t.Errorf("got %+v", p)
	}
	wantText(t, job.errors(), "SIGSEGV")
}

func testOutOfMemory(t *testing.T) {
	folder, _ := limitedCgroup(t, "tight", 24<<20)
	job := traced(t, "sh", "-c", `echo $$ >$1/cgroup.procs; PMI_RANK=3 exec "$0" mmap faulty 1000`, fixture("host-shapes"), folder)
	job.run(128 + int(syscall.SIGKILL))
	r := job.report()
	if p, f := rankOf(t, r, "host-shapes", 3), r.Findings[0]; p.End != "oom-killed" || f.Verdict != analyzer.Leak || f.Bytes < 20<<20 ||
		place(f) != inHostShapes(t, "map_buffer", "maps a buffer") {
		t.Errorf("got %+v and %+v", p, f)
	}
	wantText(t, job.errors(), "OOM")

	// A tracer under the job's limit goes first, and leaves out the probes where they don't fit.
	for limit, sampled := range map[int]bool{64 << 20: true, 1 << 30: false} {
		folder, _ = limitedCgroup(t, fmt.Sprint("shared", limit), limit)
		inside := command(t, "sh", "-c", `echo $$ >$1/cgroup.procs; exec "$0" run -o "$2" sh -c 'cat /proc/$PPID/oom_score_adj /proc/$$/oom_score_adj'`,
			fixture("mrtrace"), folder, filepath.Join(t.TempDir(), "job.mrt"))
		if out := inside.run(0); out != "1000\n0\n" || strings.Contains(inside.errors(), "for probes") != sampled {
			t.Errorf("under a limit of %d, the tracer's and the job's oom_score_adj are %q", limit, out)
		}
	}
}

func testAllAndCgroup(t *testing.T) {
	folder, _ := limitedCgroup(t, "chosen", 1<<30)
	var pids [2]int
	for i := range pids {
		pids[i] = command(t, fixture("misuse"), "duplicate", "faulty", "10000").start().Process.Pid
	}
	must(0, os.WriteFile(filepath.Join(folder, "cgroup.procs"), fmt.Append(nil, pids[0]), 0))
	for selector, want := range map[string][]int{"--cgroup=/chosen": pids[:1], "--all": pids[:]} {
		path := filepath.Join(t.TempDir(), "job.mrt")
		tracer := command(t, fixture("mrtrace"), "attach", selector, "--duration", "1s", "-o", path)
		tracer.trace = path
		tracer.run(0)
		var got []int
		for _, p := range tracer.report().Processes {
			if p.Kinds["mr"].Acquired > 0 {
				got = append(got, p.PID)
			}
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("%s traced %v, want %v", selector, got, want)
		}
	}
}
