package record

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/job/selector"
	"github.com/mrtrace/mrtrace/internal/record/outfile"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// fakeSource is a Tracker that does what a test tells it to in each of its methods.
type fakeSource struct {
	on      map[string]func() // by the method's name
	session *Session
	ready   func()
	woken   chan struct{}
}

func newFakeSource() *fakeSource {
	return &fakeSource{on: map[string]func(){}, woken: make(chan struct{}, 1)}
}

func (f *fakeSource) call(method string) {
	if do := f.on[method]; do != nil {
		do()
	}
}

func (f *fakeSource) Describe(*trace.Header) { f.call("Describe") }
func (f *fakeSource) CatchUp(time.Duration)  { f.call("CatchUp") }
func (f *fakeSource) Stop(bool)              { f.call("Stop") }
func (f *fakeSource) Finish()                { f.call("Finish") }
func (f *fakeSource) Close()                 { f.call("Close") }

func (f *fakeSource) Open(session *Session) {
	f.session = session
	f.call("Open")
}

func (f *fakeSource) Follow(*launch.Job, *launch.Relay) (cleanup func(), err error) {
	f.call("Follow")
	return func() { f.call("cleanup") }, nil
}

func (f *fakeSource) Join(_ context.Context, _ *selector.Selector, ready func()) error {
	f.ready = ready
	f.call("Join")
	return nil
}

func (f *fakeSource) Wait(deadline time.Time) {
	select {
	case <-f.woken:
	case <-time.After(time.Until(deadline)):
	}
}

func (f *fakeSource) Wake() {
	select {
	case f.woken <- struct{}{}:
	default:
	}
}

// enter adds a process that /proc has nothing of.
func (f *fakeSource) enter() *Process {
	const unusedPID = 1 << 30
	p := &Process{PID: unusedPID, Thread: unusedPID}
	f.session.Processes.Add(p, trace.Process{Command: "solver"})
	return p
}

// attachment is a session on fake sources.
type attachment struct {
	*Session
	selector.Attachment
	path     string
	warnings []string
}

func newAttachment(t *testing.T, tracker Tracker, others ...Source) *attachment {
	t.Helper()
	a := &attachment{path: filepath.Join(t.TempDir(), "job.mrt")}
	a.Selector = &selector.Selector{PIDs: []int{1}}
	a.Ready = func() error { return nil }
	file, err := outfile.Prepare(a.path, "", outfile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	warn := func(message string) { a.warnings = append(a.warnings, message) }
	a.Session, err = NewSession(Options{Output: file, Attached: true, Warn: warn}, tracker, others...)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

// isWhole reports whether a trace says that its tracer stopped in good order.
func isWhole(t *testing.T, contents []byte) bool {
	t.Helper()
	return slices.ContainsFunc(testenv.Records(t, contents), func(record trace.Record) bool {
		clock, isClock := record.(*trace.Clock)
		return isClock && clock.Final
	})
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	contents, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return contents
}

func TestSourcesAreCalledInOrder(t *testing.T) {
	var calls []string
	logged := func(name string) *fakeSource {
		source := newFakeSource()
		for _, method := range []string{"Describe", "Open", "CatchUp", "Stop", "Finish", "Close"} {
			source.on[method] = func() { calls = append(calls, name+"."+method) }
		}
		return source
	}
	tracker := logged("tracker")
	tracker.on["Join"] = func() {
		tracker.session.Processes.End(tracker.enter(), trace.Exit{})
		tracker.ready()
	}
	other := logged("other")
	a := newAttachment(t, tracker, other)
	a.scheduler.tasks = nil
	other.on["Close"] = func() {
		a.Recorder.log.spool.Drain(time.Hour)
		if isWhole(t, readFile(t, a.path)) {
			calls = append(calls, "other.Close, with the trace whole")
		}
	}
	if _, err := a.Attach(t.Context(), &a.Attachment); err != nil {
		t.Fatal(err)
	}
	want := []string{
		"tracker.Describe", "other.Describe", "tracker.Open", "other.Open",
		"tracker.CatchUp", "other.CatchUp", // the only turn
		"tracker.Stop", "tracker.CatchUp", "other.CatchUp",
		"tracker.Finish", "other.Finish", "tracker.Close", "other.Close, with the trace whole",
	}
	if !slices.Equal(calls, want) {
		t.Errorf("got  %q\nwant %q", calls, want)
	}
}

func TestATaskIsAppliedAfterTheRecordsFromBeforeIt(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	source := newFakeSource()
	source.on["Join"] = func() { source.enter() }
	ring := make(chan struct{}, 1)
	handled := 0
	source.on["CatchUp"] = func() {
		for range len(ring) {
			<-ring
			handled++
		}
	}
	a := newAttachment(t, source)
	a.scheduler.tasks = nil
	// The work ends within a turn whose records have been handled already.
	a.scheduler.spawn = func(work func()) { work() }
	handledAtApply := -1
	a.Schedule(&Task{Interval: time.Hour, Prepare: func() Work {
		return func() Apply {
			a.Post(func() { ring <- struct{}{} })
			return func() {
				handledAtApply = handled
				stop()
			}
		}
	}})
	if _, err := a.Attach(ctx, &a.Attachment); err != nil || handledAtApply != 1 {
		t.Errorf("%d records had been handled, and the error is %v", handledAtApply, err)
	}
}

func TestHowAnAttachEnds(t *testing.T) {
	errNotReady := errors.New("no ready file")
	for name, c := range map[string]struct {
		join       func(f *fakeSource, interrupt func())
		readyErr   error
		wantErr    string
		hasSummary bool
	}{
		"it is interrupted": {
			join:       func(f *fakeSource, interrupt func()) { f.enter(); f.ready(); interrupt() },
			hasSummary: true,
		},
		"nothing is found": {join: func(*fakeSource, func()) {}, wantErr: "ended before mrtrace could attach"},
		"it can't say that it is ready": {
			join:     func(f *fakeSource, _ func()) { f.enter(); f.ready() },
			readyErr: errNotReady, wantErr: errNotReady.Error(),
		},
		"a fault before it is ready": {
			join:    func(*fakeSource, func()) { panic("bug") },
			wantErr: "internal error: bug",
		},
		"a fault afterwards": {
			join:    func(f *fakeSource, _ func()) { f.enter(); f.ready(); f.session.Go(func() { panic("bug") }) },
			wantErr: "internal error: bug", hasSummary: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			source := newFakeSource()
			source.on["Join"] = func() { c.join(source, interrupt) }
			a := newAttachment(t, source)
			a.Ready = func() error { return c.readyErr }

			summary, err := a.Attach(ctx, &a.Attachment)
			if (err == nil) != (c.wantErr == "") || err != nil && !strings.Contains(err.Error(), c.wantErr) {
				t.Errorf("the error is %v, want %q", err, c.wantErr)
			}
			if got := isWhole(t, readFile(t, a.path)); got != (err == nil) {
				t.Errorf("the trace is whole: %t", got)
			}
			if (summary != nil) != c.hasSummary {
				t.Fatalf("there is a summary: %t", summary != nil)
			}
			if summary == nil {
				return
			}
			var short bytes.Buffer
			if err := summary(&short); err != nil {
				t.Fatal(err)
			}
			if got := isWhole(t, short.Bytes()); got != (err == nil) {
				t.Errorf("the summary is whole: %t", got)
			}
		})
	}
}

// panickingFile panics in each write after the header's.
type panickingFile struct {
	*outfile.File
	writes int
}

func (f *panickingFile) Write(data []byte) (int, error) {
	f.writes++
	if f.writes > 1 {
		panic("bug")
	}
	return f.File.Write(data)
}

func TestAPanicInTheOutputIsAFailedWrite(t *testing.T) {
	file, err := outfile.Prepare(os.DevNull, "", outfile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	var warnings strings.Builder
	options := Options{Output: file, Warn: func(message string) { warnings.WriteString(message) }}
	r, err := newRecorder(options, &panickingFile{File: file}, trace.Header{})
	if err != nil {
		t.Fatal(err)
	}
	r.flush(&trace.Clock{Final: true})
	r.close(true)
	if !strings.Contains(warnings.String(), "the trace is incomplete (internal error: bug)") {
		t.Errorf("it said %q", &warnings)
	}
	if err := r.summary(true)(io.Discard); err != nil {
		t.Error(err)
	}
}
