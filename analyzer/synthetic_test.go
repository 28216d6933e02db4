package analyzer

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

const regionSize = 4096

// job builds the trace of one process from lifetimes. Times are in seconds.
type job struct {
	end         float64
	attached    bool // the process outlives the trace
	environment []string
	extra       []trace.Record
	stacks      []string
	events      []trace.Event
}

const never = -1

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// object adds a lifetime. A stack is its functions, innermost first; "f@lib=1.2" is in a library of that version.
func (j *job) object(stack string, from, to float64) *trace.Event {
	if !slices.Contains(j.stacks, stack) {
		j.stacks = append(j.stacks, stack)
	}
	e := trace.Event{Process: 1, Kind: trace.KindMR, Handle: uint64(len(j.events) + 1), Length: regionSize, Stack: trace.ID(slices.Index(j.stacks, stack) + 1)}
	if to != never && to <= j.end {
		e.Op, e.Time = trace.OpRelease, seconds(to)+1
		j.events = append(j.events, e)
	}
	if from < 0 || from > j.end {
		return &e
	}
	e.Op, e.Time = trace.OpAcquire, seconds(from)
	j.events = append(j.events, e)
	return &j.events[len(j.events)-1]
}

// evenly adds objects from one time to another. Release gives the end of each.
func (j *job) evenly(stack string, count int, from, to float64, release func(i int, born float64) float64) *job {
	for i := range count {
		born := from + (to-from)*float64(i)/float64(count)
		j.object(stack, born, release(i, born))
	}
	return j
}

func at(end float64) func(int, float64) float64 { return func(int, float64) float64 { return end } }

func after(life float64) func(int, float64) float64 {
	return func(_ int, born float64) float64 { return born + life }
}

var traceCount int

func (j *job) trace() []byte {
	var out bytes.Buffer
	w := trace.NewWriter(&out)
	traceCount++
	w.Write(&trace.Header{TraceID: fmt.Sprint(traceCount), Host: "n1", Probed: []trace.Kind{trace.KindMR}, Attached: j.attached})
	w.Write(&trace.Process{PID: 42, Command: "solver", Environment: j.environment})
	var next trace.ID
	for _, names := range j.stacks {
		stack := trace.Stack{}
		for name := range strings.FieldsSeq("ibv_reg_mr@libibverbs.so.1 " + names) {
			if name == "..." {
				stack.End = trace.StackDropped
				break
			}
			next++
			function, module, _ := strings.Cut(name, "@")
			module, version, _ := strings.Cut(module, "=")
			w.Write(&trace.Module{Name: cmp.Or(module, "solver"), Version: version})
			w.Write(&trace.Location{Module: next})
			w.Write(&trace.Symbol{Location: next, Lines: []trace.Line{{Function: function, File: "src/solver.c", Number: 7}}})
			stack.Locations = append(stack.Locations, next)
		}
		w.Write(&stack)
	}
	slices.SortStableFunc(j.events, func(a, b trace.Event) int { return cmp.Compare(a.Time, b.Time) })
	for _, e := range j.events {
		w.Write(&e)
	}
	for _, record := range j.extra {
		w.Write(record)
	}
	if !j.attached {
		w.Write(&trace.Exit{Process: 1, Time: seconds(j.end) + 2})
	}
	w.Write(&trace.Clock{Time: seconds(j.end) + 2, Final: true})
	_ = w.Flush()
	return out.Bytes()
}

func analyze(t *testing.T, options Options, jobs ...*job) *Report {
	t.Helper()
	a := New(options)
	for _, j := range jobs {
		if err := a.Add("test.mrt", bytes.NewReader(j.trace())); err != nil {
			t.Fatal(err)
		}
	}
	return a.Report()
}
