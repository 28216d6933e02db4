package record

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/record/outfile"
)

const (
	tracerName  = "fake-tracer"
	jobExitCode = 42
)

// Run takes over its process's streams and signals, and a crash is what these tests are about.
// So a copy of the test binary is the tracer, and another is its launcher, which needs the first thread.
func init() {
	if os.Args[0] == launch.Name {
		exitOn(launch.Main(os.Args[1:]))
		os.Exit(0)
	}
}

func TestMain(m *testing.M) {
	if os.Args[0] == tracerName {
		os.Exit(runFakeTracer(os.Args[1], os.Args[2]))
	}
	m.Run()
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(launch.ExitOwnFailure)
	}
}

func bug() { panic("planted bug") }

func scheduleOnce(f *fakeSource, prepare func() Work) {
	f.session.Schedule(&Task{Interval: time.Hour, Prepare: prepare})
}

// plantedFault is a panic that a tracer suffers.
type plantedFault struct {
	plant func(*fakeSource, *Options)
	// inLoop faults come while the job is held, and it goes on only when the tracker is stopped.
	inLoop bool
	// afterTrace faults come once the trace is complete.
	afterTrace bool
}

func in(method string) func(*fakeSource, *Options) {
	return func(f *fakeSource, _ *Options) { f.on[method] = bug }
}

func onOpen(plant func(*fakeSource)) func(*fakeSource, *Options) {
	return func(f *fakeSource, _ *Options) { f.on["Open"] = func() { plant(f) } }
}

var plantedFaults = map[string]plantedFault{
	"the work of a periodic task": {inLoop: true, plant: onOpen(func(f *fakeSource) {
		scheduleOnce(f, func() Work { return func() Apply { bug(); return nil } })
	})},
	"the start of a periodic task": {inLoop: true, plant: onOpen(func(f *fakeSource) {
		scheduleOnce(f, func() Work { bug(); return nil })
	})},
	"the end of a periodic task": {inLoop: true, plant: onOpen(func(f *fakeSource) {
		scheduleOnce(f, func() Work { return func() Apply { return bug } })
	})},
	"progress": {inLoop: true, plant: func(_ *fakeSource, options *Options) {
		options.Progress = func(Progress) { bug() }
	}},
	"a source's goroutine": {inLoop: true, plant: onOpen(func(f *fakeSource) { f.session.Go(bug) })},
	"a flush":              {inLoop: true, plant: onOpen(func(f *fakeSource) { f.session.OnFlush(bug) })},
	"a record":             {inLoop: true, plant: in("CatchUp")},
	"a task that outlives the loop": {plant: func(f *fakeSource, _ *Options) {
		f.on["Finish"] = func() {
			f.session.Go(bug)
			for f.session.Err() == nil {
				<-f.woken
			}
		}
	}},
	"Stop":    {plant: in("Stop")},
	"Finish":  {plant: in("Finish")},
	"Close":   {plant: in("Close"), afterTrace: true},
	"cleanup": {plant: in("cleanup"), afterTrace: true},
}

// runFakeTracer traces a shell with a fault planted, if there is one of that name, and returns what Run did.
func runFakeTracer(faultName, path string) int {
	job, err := launch.Prepare([]string{"/bin/sh", "-c", fmt.Sprint("exit ", jobExitCode)}, nil)
	exitOn(err)
	file, err := outfile.Prepare(path, "", outfile.Options{})
	exitOn(err)
	options := Options{Output: file, Warn: func(message string) { fmt.Fprintln(os.Stderr, "warning:", message) }}
	source := newFakeSource()
	source.on["Close"] = func() { fmt.Fprintln(os.Stderr, "closed") }
	planted, isPlanted := plantedFaults[faultName]
	if planted.inLoop {
		source.on["Follow"] = func() { exitOn(syscall.Kill(job.PID(), syscall.SIGSTOP)) }
		source.on["Stop"] = func() { exitOn(syscall.Kill(job.PID(), syscall.SIGCONT)) }
	}
	if isPlanted {
		planted.plant(source, &options)
	}
	session, err := NewSession(options, source)
	exitOn(err)
	code, summary, err := session.Run(job)
	exitOn(err)
	exitOn(summary(&strings.Builder{}))
	return code
}

// traceShell returns what the tracer said, and its trace. It checks the exit code.
func traceShell(t *testing.T, faultName string) (said string, contents []byte) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	path := filepath.Join(t.TempDir(), "job.mrt")
	tracer := exec.CommandContext(ctx, "/proc/self/exe", faultName, path)
	tracer.Args[0] = tracerName
	// A job that is left stopped gets SIGHUP when its group is orphaned, so it can't outlast a failing test.
	tracer.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	tracer.WaitDelay = time.Second
	output, err := tracer.CombinedOutput()
	if tracer.ProcessState.ExitCode() != jobExitCode {
		t.Fatalf("the job's exit code is %d, and the tracer ended with %v:\n%s", jobExitCode, err, output)
	}
	return string(output), readFile(t, path)
}

func TestRunWithNoFault(t *testing.T) {
	said, contents := traceShell(t, "none")
	if said != "closed\n" || !isWhole(t, contents) {
		t.Errorf("it said %q, and the trace is whole: %t", said, isWhole(t, contents))
	}
}

func TestNoPanicChangesTheExitCode(t *testing.T) {
	for name, planted := range plantedFaults {
		t.Run("in "+name, func(t *testing.T) {
			said, contents := traceShell(t, name)
			if !strings.Contains(said, "warning: ") || !strings.Contains(said, "planted bug") {
				t.Errorf("there is no warning of the fault in %q", said)
			}
			if name != "Close" && !strings.Contains(said, "closed") {
				t.Error("the source was not closed")
			}
			if got := isWhole(t, contents); got != planted.afterTrace {
				t.Errorf("the trace is marked as whole: %t", got)
			}
		})
	}
}
