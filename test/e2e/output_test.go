package e2e

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
	"github.com/mrtrace/mrtrace/test/testenv"
)

const jobsOwnCode = 7

// writingTo traces a job that is held all the time, and fails at its end. Shell is put after mrtrace's command.
func writingTo(t *testing.T, path, shell string) *restless {
	job := &restless{child: command(t, "sh", "-c", `exec "$@" `+shell, "sh", fixture("mrtrace"), "run", "-o", path,
		"sh", "-c", fmt.Sprint(`"$@"; exit `, jobsOwnCode), "sh", fixture("restless"), strayVerbs(t)).start()}
	job.trace = path
	job.next()
	return job
}

// workUntil reads rounds till mrtrace has said something, and some more.
func (r *restless) workUntil(said string) {
	r.t.Helper()
	for !strings.Contains(r.errors(), said) {
		r.next()
	}
	r.workPast(record.Uptime())
}

func (r *restless) workPast(moment time.Duration) {
	r.t.Helper()
	for r.rounds[max(len(r.rounds)-3, 0)] < moment {
		r.next()
	}
}

// endUnhindered tells a job that waited for the guardian's 10 s from one on a slow machine.
func (r *restless) endUnhindered() {
	r.t.Helper()
	r.end()
	for i := range r.rounds[1:] {
		if took := r.rounds[i+1] - r.rounds[i]; took >= 10*time.Second {
			r.t.Errorf("round %d took %s", i+1, took)
		}
	}
	r.finish(jobsOwnCode)
}

// wantWholeVerdict goes by the peak, as each round registers one byte more than the last.
func (r *restless) wantWholeVerdict() {
	r.t.Helper()
	wantText(r.t, r.errors(), "RDMA registrations "+units.Bytes(int64(len(r.rounds))))
}

func (r *restless) wantWholeTrace() {
	r.t.Helper()
	report := r.report()
	truth{pid: r.pid, acquired: int64(len(r.rounds)), released: int64(len(r.rounds))}.check(r.t, report)
	if warnings := fmt.Sprint(report.Warnings, r.errors()); strings.Contains(warnings, "incomplete") || strings.Contains(warnings, "damaged") {
		r.t.Errorf("got %s", warnings)
	}
}

// smallDisk mounts a tmpfs that only a process of its own sees, and returns the way there.
func smallDisk(t *testing.T) string {
	testenv.Need(t, "unshare")
	folder := t.TempDir()
	holder := command(t, "unshare", "--mount", "sh", "-c", `mount -t tmpfs -o size=1m none "$0" && echo && read _`, folder).start()
	holder.line()
	return fmt.Sprintf("/proc/%d/root%s", holder.Process.Pid, folder)
}

func TestAFullDisk(t *testing.T) {
	for name, isFreed := range map[string]bool{"to the end": false, "for a while": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk := smallDisk(t)
			job, filler := writingTo(t, disk+"/job.mrt", ""), disk+"/filler"
			eventually(t, "a call in the trace", func() bool { return len(regionEvents(job.trace)) > 0 })
			if err := os.WriteFile(filler, make([]byte, 1<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
				t.Fatalf("filling the disk: %v", err)
			}
			job.workUntil("can't write the trace (no space left on device); the job runs on")
			if r := job.report(); regions(t, r, job.pid).Acquired == 0 || r.Verdict != analyzer.Undecided {
				t.Errorf("what was written gives %+v", r)
			}
			if isFreed {
				_ = os.Remove(filler)
				job.workUntil("the trace goes on")
			}
			job.endUnhindered()
			if job.wantWholeVerdict(); isFreed {
				job.wantWholeTrace()
			} else {
				wantText(t, job.errors(), "the trace is incomplete (no space left on device)")
				wantText(t, fmt.Sprint(job.report().Warnings), "is incomplete")
			}
			if left, _ := filepath.Glob(disk + "/*.tmp"); len(left) > 0 {
				t.Errorf("%q is left", left)
			}
		})
	}
}

func regionEvents(path string) []trace.Event {
	return slices.DeleteFunc(records[trace.Event](path), func(e trace.Event) bool { return e.Kind != trace.KindMR })
}

func limitFileSize(c *child, size uint64) {
	if err := unix.Prlimit(c.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil); err != nil {
		c.t.Fatal(err)
	}
}

func TestALimitOnTheFileSize(t *testing.T) {
	t.Parallel()
	job := traced(t, fixture("crowd"), "2").start()
	readTruth(job)
	limitFileSize(job, 128<<10)
	eventually(t, "the trace to start again", func() bool { return strings.Contains(job.errors(), "the trace goes on") })
	_ = job.stdin.Close()
	tr := readTruth(job)
	job.finish(0)
	wantText(t, job.errors(), "can't write the trace (file too large)")
	tr.check(t, job.report())
}

// narrowPipe is a FIFO that holds one page, and the end that it is read from.
func narrowPipe(t *testing.T) (path string, reader *os.File) {
	path = filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	fd := must(unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0))
	must(unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, 4096))
	reader = os.NewFile(uintptr(fd), path)
	t.Cleanup(func() { _ = reader.Close() })
	return path, reader
}

// keep saves what comes through a pipe as the job's trace.
func (r *restless) keep(pipe io.Reader) (wait func()) {
	r.trace = filepath.Join(r.t.TempDir(), "kept.mrt")
	var reading sync.WaitGroup
	reading.Go(func() { _ = os.WriteFile(r.trace, must(io.ReadAll(pipe)), 0o600) })
	return reading.Wait
}

func TestAStalledOutput(t *testing.T) {
	const stalled, gaveUp = "the trace's output has stalled; the job runs on", "the trace is incomplete, as its output has taken nothing"
	t.Run("to the end", func(t *testing.T) {
		t.Parallel()
		path, reader := narrowPipe(t)
		job := writingTo(t, path, "")
		job.workUntil(stalled)
		job.endUnhindered()
		job.wantWholeVerdict()
		wantText(t, job.errors(), gaveUp)
		if job.keep(reader)(); job.report().Verdict != analyzer.Undecided {
			t.Error("what was written does not say that it is cut")
		}
	})
	t.Run("until a reader comes", func(t *testing.T) {
		t.Parallel()
		path, early := narrowPipe(t)
		_ = early.Close()
		job := writingTo(t, path, "")
		job.workUntil(stalled)
		reader := must(os.Open(path))
		defer reader.Close()
		wait := job.keep(reader)
		job.endUnhindered()
		wait()
		job.wantWholeTrace()
	})
	t.Run("whose reader goes", func(t *testing.T) {
		t.Parallel()
		path, reader := narrowPipe(t)
		job := writingTo(t, path, "")
		_ = reader.Close()
		job.workUntil("can't write the trace (broken pipe), so it ends here")
		job.endUnhindered()
		job.wantWholeVerdict()
	})
}

func TestAStalledStandardError(t *testing.T) {
	for name, isClosed := range map[string]bool{"never read": false, "closed": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pipe, reader := narrowPipe(t)
			if err := os.WriteFile(pipe, make([]byte, 4096), 0); err != nil {
				t.Fatal(err)
			}
			job := writingTo(t, filepath.Join(t.TempDir(), "job.mrt"), "2>"+pipe)
			if isClosed {
				_ = reader.Close()
			}
			// This gives mrtrace something to warn of.
			limitFileSize(job.child, 1)
			job.workPast(record.Uptime() + 1500*time.Millisecond)
			limitFileSize(job.child, unix.RLIM_INFINITY)
			job.endUnhindered()
			job.wantWholeTrace()
		})
	}
}

func TestMaxSizeKeepsTheTotals(t *testing.T) {
	job := traced(t, "--max-size", "64K", "--", fixture("shapes"), "sometimes", "4000", "1300").start()
	tr := readTruth(job)
	job.finish(0)
	r := job.report()
	tr.check(t, r)
	if size := must(os.Stat(job.trace)).Size(); size > 64<<10 || len(records[trace.Checkpoint](job.trace)) != 1 {
		t.Errorf("the trace has %d bytes, and should start with a checkpoint", size)
	}
	if leaks := findings(r, analyzer.Leak); len(leaks) != 1 || leaks[0].Count != 2000 {
		t.Errorf("got %+v", r.Findings)
	}
}

func TestMaxSizeHoldsWhileProcessesComeAndGo(t *testing.T) {
	const children = 1200
	job := traced(t, "--max-size", "64K", "--", fixture("churn")).start()
	job.order("brood", children)
	tr := job.order("execs", 0)
	job.finish(0)
	r := job.report()
	tr.check(t, r)
	counted := len(r.Processes) - 1
	for _, note := range regexp.MustCompile(`leave out ([\d,]+) more`).FindAllStringSubmatch(fmt.Sprint(r.Warnings), -1) {
		counted += must(strconv.Atoi(strings.ReplaceAll(note[1], ",", "")))
	}
	// A busy disk can take seconds to sync a checkpoint.
	warnings := strings.Count(job.errors(), "warning") - strings.Count(job.errors(), "output has stalled") - len(r.Warnings)
	if size := must(os.Stat(job.trace)).Size(); size > 64<<10 || counted != children || warnings > 0 {
		t.Errorf("the trace has %d bytes, %d processes and the notes %q", size, len(r.Processes), r.Warnings)
	}
}
