package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// strayVerbs copies the verbs library to a place and a name that say nothing about it.
func strayVerbs(t *testing.T) string {
	library := fixture("sim/libibverbs.so.1")
	if inGuest {
		library = testenv.Libraries + "/libibverbs.so.1"
	}
	path := filepath.Join(openFolder(t), "lib net-4f2a.so")
	if err := os.WriteFile(path, must(os.ReadFile(library)), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestCountsEqualTheTruth(t *testing.T) {
	for _, c := range []struct {
		name      string
		args      []string
		processes int
	}{
		{"threads", []string{fixture("threads")}, 1},
		{"threads that outlive the first", []string{fixture("threads"), "orphan"}, 1},
		{"forks and execs", []string{fixture("forks")}, 4},
		{"a library loaded late", []string{fixture("late"), strayVerbs(t)}, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			wantTrueCounts(t, c.processes, c.args...)
		})
	}
}

func wantTrueCounts(t *testing.T, processes int, args ...string) {
	job := traced(t, args...).start()
	var truths []truth
	for range processes {
		truths = append(truths, readTruth(job))
	}
	job.finish(0)
	r := job.report()
	for _, tr := range truths {
		tr.check(t, r)
	}
	if len(r.Processes) != processes {
		t.Errorf("got %d processes, want %d", len(r.Processes), processes)
	}
}

func TestFailuresAndImplicitReleases(t *testing.T) {
	job := traced(t, fixture("interactive")).start()
	job.send("aaaafd\n")
	wantText(t, job.line(), fmt.Sprint("errno ", int(syscall.EBUSY)))
	pid := readTruth(job).pid
	wantErrors := []analyzer.CallError{{Function: "ibv_dealloc_pd", Code: int(syscall.EBUSY), Name: "EBUSY", Count: 1}}
	if inGuest {
		job.send("x\n")
		wantText(t, job.line(), fmt.Sprint("errno ", int(syscall.EFAULT)))
		wantErrors = append(wantErrors, analyzer.CallError{Function: "ibv_reg_mr", Code: int(syscall.EFAULT), Name: "EFAULT", Count: 1})
	}
	eventually(t, "the child's release", func() bool {
		return slices.ContainsFunc(records[trace.Event](job.trace), func(e trace.Event) bool { return e.Op == trace.OpRelease })
	})
	job.send("c")
	job.finish(0)

	u := regions(t, job.report(), pid)
	if u.Acquired != 4 || u.Released != 0 || u.ImplicitlyReleased != 4 || u.Live != 0 || u.PeakBytes != 4*16384 {
		t.Errorf("one region went by the child and three with the device; the report has %+v", u)
	}
	if diff := cmp.Diff(wantErrors, u.Errors); diff != "" {
		t.Error(diff)
	}
}

func TestEveryCallIsRecordedOnce(t *testing.T) {
	const acquire, failed, dmabuf, unlisted = trace.OpAcquire, trace.FlagFailed, trace.FlagDMABuf, trace.FlagUnlisted
	want := []trace.Event{
		{Op: acquire, Address: 0x1000, Length: 101, Access: 1},
		{Op: acquire, Address: 0x2000, Length: 102, Access: 3},
		{Op: acquire, Address: 0x3000, Length: 103, Access: 7},
		{Op: acquire, Address: 0x4000, Length: 104, Access: 1},
		{Op: acquire, Address: 0x5000, Length: 105, Access: 1, Offset: 0x40, Descriptor: 9, Flags: dmabuf},
		{Op: acquire, Address: 0x6000, Length: 106, Access: 1},
		{Op: acquire, Address: 0x7000, Length: 107, Access: 1, Offset: 0x80, Descriptor: 9, Flags: dmabuf},
		{Op: acquire, Address: 0x8000, Length: 108, Access: 1},
		{Op: acquire, Address: 0x9000, Length: 109, Access: 0x40, Flags: trace.FlagOnDemand},
		{Op: acquire, Length: 1<<64 - 1, Access: 0x40, Flags: trace.FlagOnDemand},
		{Op: acquire, Address: 0xa000, Access: 1, Flags: failed, Error: int32(syscall.EINVAL)},
		{Op: acquire, Length: 111, Descriptor: -1, Flags: failed | dmabuf, Error: int32(syscall.EBADF)},
		{Op: trace.OpChange, Address: 0xb000, Length: 1001, Flags: trace.FlagNewRange},
		{Op: trace.OpChange, Address: 0xc000, Flags: failed | trace.FlagNewRange, Error: int32(syscall.EINVAL)},
		{Op: trace.OpImport}, {Op: trace.OpUnimport}, {Op: trace.OpImport}, {Op: trace.OpRelease},
		{Op: acquire, Address: 0xd000, Length: 112, Access: 1, Offset: 0x40, Descriptor: 9, Flags: dmabuf},
		{Op: trace.OpRelease},
		{Op: acquire, Address: 0xe000, Length: 113, Access: 1, Flags: unlisted},
		{Op: acquire, Address: 0xf000, Length: 114, Access: 1, Flags: unlisted},
		{Op: trace.OpExport, Flags: unlisted}, {Op: trace.OpImport, Flags: unlisted}, {Op: trace.OpUnimport, Flags: unlisted},
		{Op: trace.OpRelease, Flags: unlisted},
		{Op: trace.OpCloseDomain, Flags: failed, Error: int32(syscall.EBUSY)},
		{Op: trace.OpCloseContext},
	}
	for name, library := range map[string]string{"tail jumps": "sim", "real calls": "sim-calls", "endbr64": "sim-cet"} {
		t.Run(name, func(t *testing.T) {
			job := traced(t, fixture("calls")).with("LD_LIBRARY_PATH=" + fixture(library) + ":" + fixture("sim"))
			printed := job.run(0)
			events, r := slices.DeleteFunc(records[trace.Event](job.trace), func(e trace.Event) bool { return e.Kind.IsHost() || e.Kind.IsVerbsObject() }), job.report()
			var got []trace.Event
			for _, e := range events {
				got = append(got, trace.Event{
					Op: e.Op, Address: e.Address, Length: e.Length, Access: e.Access, Offset: e.Offset,
					Descriptor: e.Descriptor, Flags: e.Flags, Error: e.Error,
				})
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Fatal(diff)
			}
			first := events[0]
			if identity := fmt.Sprintln(first.LKey, first.RKey, first.Handle, first.Domain, first.Context); identity != printed {
				t.Errorf("the first region's keys, handle, domain and context are %s, recorded as %s", printed, identity)
			}
			if device := records[trace.Device](job.trace)[first.Device-1].Name; device != "sim0" || int(first.Thread) != r.Processes[0].PID || first.Duration <= 0 {
				t.Errorf("the first event is %+v on %q", first, device)
			}
			// The peak is after the rereg, and has no on-demand bytes.
			u := r.Processes[0].Kinds["mr"]
			if u.Acquired != 13 || u.Released != 3 || u.Failed != 4 || u.Imported != 3 || u.ImplicitlyReleased != 10 || u.Live != 0 ||
				u.PeakBytes != 1001+103+104+105+106+107+108+113+114 {
				t.Errorf("got %+v", u)
			}
		})
	}
}

// Only the guardian can hold one.
func TestAVforkChildIsSeen(t *testing.T) {
	job := traced(t, "--no-preload", fixture("interactive")).start()
	job.send("av\n")
	job.line()
	job.finish(0)
	r := job.report()
	if len(r.Processes) != 2 || r.Processes[0].Kinds["mr"].Acquired != 1 || r.Processes[1].Kinds["mr"].Acquired != 1 {
		t.Errorf("got %+v", r.Processes)
	}
}

func TestAProcessLeftRunningForbidsAnAllClear(t *testing.T) {
	job := traced(t, "--fail-on", "undecided", "--", "sh", "-c", "sleep 2 >/dev/null &")
	job.run(3)
	wantText(t, fmt.Sprint(job.report().Warnings), "still running when the command ended")
}
