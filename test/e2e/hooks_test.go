package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// hookedJob is gpu-hooked, with UCX's libraries in reach.
type hookedJob struct {
	*child
	calls, hooked int
	patched       bool
}

func withUCX(c *child, driver string) *hookedJob {
	mpi, cuda := testenv.Conda(c.t, "openmpi5"), testenv.Conda(c.t, "cuda")
	path := []string{driver, filepath.Join(cuda, "lib"), filepath.Join(mpi, "lib"), filepath.Join(mpi, "lib", "ucx")}
	return &hookedJob{child: c.with("LD_LIBRARY_PATH=" + strings.Join(path, ":")).start()}
}

func realDriver(t *testing.T) string { return filepath.Join(testenv.Conda(t, "cuda"), "cuda-compat") }

// do checks that the job lives, and that UCX's hook has seen every call since its patch.
func (j *hookedJob) do(commands string) {
	j.t.Helper()
	for _, command := range commands {
		if j.patched = j.patched || command == 'p'; command == 'c' {
			if j.calls += 10; j.patched {
				j.hooked += 10
			}
		}
	}
	j.send(commands + "\n")
	if got, want := j.line(), fmt.Sprint(j.calls, j.hooked); got != want {
		j.t.Fatalf("after %q, the calls and those that UCX saw are %s, want %s", commands, got, want)
	}
}

// Without a GPU the real driver fails every call, after its entry code has run.
func wantFailedCalls(t *testing.T, r *analyzer.Report, each int64) {
	t.Helper()
	u := r.Processes[0].Kinds["cuda_device"]
	want := fmt.Sprint([]analyzer.CallError{
		{Function: "cuMemAlloc_v2", Code: 3, Name: "CUDA_ERROR_NOT_INITIALIZED", Count: each},
		{Function: "cuMemFree_v2", Code: 3, Name: "CUDA_ERROR_NOT_INITIALIZED", Count: each},
	})
	if fmt.Sprint(u.Errors) != want || u.Acquired != 0 || u.Watched != "probes" || len(gaps(r)) > 0 {
		t.Errorf("want %d calls of each; got %+v and %q", each, u, r.Warnings)
	}
}

func TestUCXHooksOnTheRealDriver(t *testing.T) {
	job := withUCX(command(t, fixture("gpu-hooked")), realDriver(t))
	job.do("c")

	tracer := attach(job.child) // before the patch
	job.do("cpcc")
	wantFailedCalls(t, tracer.detach(), 30)
	job.do("c")

	tracer = attach(job.child) // after it
	job.do("cc")
	wantFailedCalls(t, tracer.detach(), 20)
	job.do("c")
	job.outliveAKilledTracer()
}

func (j *hookedJob) outliveAKilledTracer() {
	tracer := attach(j.child)
	j.do("c")
	_ = tracer.Process.Signal(syscall.SIGKILL)
	j.do("c") // while the kernel takes the probes out
	_ = tracer.Wait()
	j.do("cc")
	j.finish(0)
}

func TestUCXHooksOnEntriesThatPushFirst(t *testing.T) {
	job := withUCX(traced(t, fixture("gpu-hooked")), fixture("cuda-push-first"))
	job.do("cpcc")
	job.finish(0)
	if u := job.report().Processes[0].Kinds["cuda_device"]; u.Acquired != 30 || u.Released != 30 || u.PeakBytes != 1234 || u.Watched != "probes" {
		t.Errorf("got %+v", u)
	}
	for _, site := range job.sites() {
		if last := site.Stack[len(site.Stack)-1]; last.Function != "_start" {
			t.Errorf("a stack ends in %+v", last)
		}
	}
}

// No lab kernel has the fault, so the flag makes mrtrace act as if.
func TestReturnProbesGoWhenSeccompComes(t *testing.T) {
	job := withUCX(traced(t, "--avoid-return-probes", fixture("gpu-hooked")), realDriver(t))
	job.do("cpcsc")
	job.finish(0)
	r := job.report()
	wantText(t, r.Warnings[0], "it restricted its own system calls, so its heap was not sampled")
	r.Warnings = r.Warnings[1:]
	wantFailedCalls(t, r, 30)

	// These jump through a pointer, so only a return probe can see them end.
	job = withUCX(traced(t, "--avoid-return-probes", fixture("gpu-hooked")), fixture("cuda-unsafe"))
	job.do("s")
	job.finish(0)
	wantText(t, strings.Join(job.report().Warnings, "\n"), "cuMemHostAlloc in libcuda.so.1 is not watched: it needs a return probe")
}
