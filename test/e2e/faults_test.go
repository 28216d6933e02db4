package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
)

func attachWithoutPrivilege(t *testing.T, shape, variant string) *child {
	job := commandOf(t, firstUser, fixture("host-shapes"), shape, variant, "10000").start()
	eventually(t, "the workload", func() bool { return statusField(job.Process.Pid, "Name") == "host-shapes" })
	tracer := tracerOf(t, fixture("mrtrace"), "attach", "--duration", "8s", "-p", fmt.Sprint(job.Process.Pid))
	tracer.run(0)
	return tracer
}

func usersMaySampleFaults() bool {
	level := strings.TrimSpace(string(must(os.ReadFile("/proc/sys/kernel/perf_event_paranoid"))))
	return level != "3" && level != "4"
}

// Debian's kernels forbid it, so the guests show the other half.
func TestAttachWithoutPrivilegeNamesASuspect(t *testing.T) {
	if !inGuest {
		t.Parallel()
	}
	tracer := attachWithoutPrivilege(t, "heap", "faulty")
	f := findingOf(t, tracer.report(), func(f analyzer.Finding) bool { return f.Verdict == analyzer.Leak })
	if !usersMaySampleFaults() {
		wantText(t, tracer.errors(), "kernel.perf_event_paranoid is", "`mrtrace run -- COMMAND` names the lines")
		if len(f.Stack) > 0 {
			t.Errorf("got %+v", f)
		}
		return
	}
	if !f.Unconfirmed || f.ConfirmWith != "mrtrace run -- ..." || !strings.Contains(fmt.Sprint(f.Stack), "keep_records") {
		t.Errorf("got %+v", f)
	}
	wantAllClear(t, attachWithoutPrivilege(t, "heap", "healthy").report())
}

func TestASampledThreadIsNotBlamedForAnothersPages(t *testing.T) {
	t.Parallel()
	r := attachWithoutPrivilege(t, "tasks", "faulty").report()
	if f := findingOf(t, r, func(f analyzer.Finding) bool { return f.Verdict == analyzer.Leak }); len(f.Stack) > 0 {
		t.Errorf("got %+v", f)
	}
}
