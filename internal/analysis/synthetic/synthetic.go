// Package synthetic writes small traces from the lifetimes of objects, for the tests of the analysis.
// Times are in seconds.
package synthetic

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/replay"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/trace"
)

const (
	// Never is the end of an object that is not released.
	Never = -1
	// RegionSize is the size of each object, unless a test changes it.
	RegionSize = 4096
)

// Job is one process, with the pid 42, whose objects are RDMA registrations.
type Job struct {
	End float64
	// Attached says that the process is older than the trace, and outlives it.
	Attached bool
	// Sampled says that there were no probes, so that only regions and host memory were watched.
	Sampled bool
	// Preloaded says that the preloaded library was there. Stacks then name the probed function too.
	Preloaded   bool
	Environment []string
	// Stacks are numbered from 1. Each is its functions, innermost first. "f@lib=1.2" is
	// in a library of that version, and "..." ends a stack that was dropped under load.
	// "f:12" is on that line, and "f:12@a.py" is a frame of that script.
	Stacks []string
	// Probed is the frame that they all start with, if not ibv_reg_mr.
	Probed string
	// Events are written in the order of their times, and Extra after them as it is.
	Events []trace.Event
	Extra  []trace.Record
}

// Lasting returns a job that has no objects yet.
func Lasting(end float64) *Job { return &Job{End: end} }

// Seconds converts a time.
func Seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// With adds records.
func (j *Job) With(records ...trace.Record) *Job {
	j.Extra = append(j.Extra, records...)
	return j
}

// Of makes all objects so far ones of another kind.
func (j *Job) Of(kind trace.Kind) *Job {
	for i := range j.Events {
		j.Events[i].Kind = kind
	}
	return j
}

// Object adds a lifetime, of which the trace has what is in its time.
// It returns the acquire, which can be changed until the next is added.
func (j *Job) Object(stack string, from, to float64) *trace.Event {
	if !slices.Contains(j.Stacks, stack) {
		j.Stacks = append(j.Stacks, stack)
	}
	e := trace.Event{
		Process: 1,
		Kind:    trace.KindMR,
		Handle:  uint64(len(j.Events) + 1),
		Length:  RegionSize,
		Stack:   trace.ID(slices.Index(j.Stacks, stack) + 1),
	}
	if to != Never && to <= j.End {
		e.Op = trace.OpRelease
		e.Time = Seconds(to) + 1
		j.Events = append(j.Events, e)
	}
	if from < 0 || from > j.End {
		return &e
	}
	e.Op = trace.OpAcquire
	e.Time = Seconds(from)
	j.Events = append(j.Events, e)
	return &j.Events[len(j.Events)-1]
}

// Release gives the end of the object with some index and time of birth.
type Release func(i int, born float64) float64

// At releases all objects at one time.
func At(end float64) Release { return func(int, float64) float64 { return end } }

// After releases each object at some age.
func After(life float64) Release { return func(_ int, born float64) float64 { return born + life } }

// Evenly adds objects from one time to another.
func (j *Job) Evenly(stack string, count int, from, to float64, release Release) *Job {
	for i := range count {
		born := from + (to-from)*float64(i)/float64(count)
		j.Object(stack, born, release(i, born))
	}
	return j
}

// Leaking adds objects that are never released, evenly over the job's whole time.
func (j *Job) Leaking(stack string, count int) *Job {
	return j.Evenly(stack, count, 0, j.End, At(Never))
}

// Sampling adds a sample of one of the process's metrics for each second.
func (j *Job) Sampling(metric trace.Metric, first, gainEachSecond int64) *Job {
	for i := range int64(j.End) {
		reading := trace.Reading{Metric: metric, Value: first + i*gainEachSecond}
		j.With(&trace.Sample{Time: Seconds(float64(i)), Process: 1, Readings: []trace.Reading{reading}})
	}
	return j
}

var traceCount atomic.Int64

// Trace returns the job's file, each time with a new trace ID.
func (j *Job) Trace() []byte {
	var out bytes.Buffer
	w := trace.NewWriter(&out)
	header := &trace.Header{TraceID: fmt.Sprint(traceCount.Add(1)), Host: "n1", Attached: j.Attached}
	header.Probed = trace.Kinds()
	if j.Sampled {
		header.Sampled = true
		header.Probed = []trace.Kind{trace.KindMR, trace.KindHost}
	}
	header.Preload = j.Preloaded
	w.Write(header)
	w.Write(&trace.Process{PID: 42, Command: "solver", Environment: j.Environment})
	probed := cmp.Or(j.Probed, "ibv_reg_mr@libibverbs.so.1")
	if j.Preloaded {
		probed = ""
		w.Write(&trace.Preloaded{Process: 1, Allocator: "libc.so.6"})
	}
	j.writeStacks(w, probed)
	slices.SortStableFunc(j.Events, func(a, b trace.Event) int { return cmp.Compare(a.Time, b.Time) })
	for _, e := range j.Events {
		w.Write(&e)
	}
	for _, record := range j.Extra {
		w.Write(record)
	}
	end := Seconds(j.End) + 2
	if !j.Attached {
		w.Write(&trace.Exit{Process: 1, Time: end})
	}
	w.Write(&trace.Clock{Time: end, Final: true})
	_ = w.Flush() // into memory
	return out.Bytes()
}

func (j *Job) writeStacks(w *trace.Writer, probed string) {
	var id trace.ID // of each frame's module and location
	for _, names := range j.Stacks {
		var stack trace.Stack
		for name := range strings.FieldsSeq(probed + " " + names) {
			if name == "..." {
				stack.End = trace.StackDropped
				break
			}
			id++
			writeFrame(w, id, name)
			stack.Locations = append(stack.Locations, id)
		}
		w.Write(&stack)
	}
}

var lineSuffix = regexp.MustCompile(`^(.*[^:]):(\d+)$`)

func writeFrame(w *trace.Writer, id trace.ID, name string) {
	function, module, _ := strings.Cut(name, "@")
	module, version, _ := strings.Cut(module, "=")
	line := trace.Line{Function: function, File: "src/solver.c", Number: 7}
	if parts := lineSuffix.FindStringSubmatch(function); parts != nil {
		number, _ := strconv.Atoi(parts[2])
		line.Function, line.Number = parts[1], uint32(number)
	}
	isPython := strings.HasSuffix(module, ".py")
	if isPython {
		line.File, module = module, "python3.12"
	}
	w.Write(&trace.Module{Name: path.Base(cmp.Or(module, "solver")), Path: module, Version: version})
	w.Write(&trace.Location{Module: id, IsPython: isPython})
	w.Write(&trace.Symbol{Location: id, Lines: []trace.Line{line}})
}

// Collect runs the job's trace through the stages up to sites.
func (j *Job) Collect(t testing.TB) *sites.Trace {
	t.Helper()
	replayed, err := replay.Open(bytes.NewReader(j.Trace()), stacks.NewCatalog(nil), replay.Options{})
	if err != nil {
		t.Fatal(err)
	}
	replayed.Read()
	if replayed.Damage != nil {
		t.Fatal(replayed.Damage)
	}
	return sites.Collect(replayed)
}
