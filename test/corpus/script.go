package corpus

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// What every trace defines.
const (
	mainProcess trace.ID = 1
	peerProcess trace.ID = 2 // it owns what the other imports

	siteStack  trace.ID = 1 // and the next ones, for each of the site's callers
	otherStack trace.ID = 4 // of the second party, or of a bystander
	callers             = 3

	site = "exchange" // the function that is judged
)

var stacks = [][]string{{site, "north", "main"}, {site, "south", "main"}, {site, "east", "main"}, {"assemble", "main"}}

// script is all that a job does, before a tracer has seen a part of it.
type script struct {
	*plan
	kind  trace.Kind
	steps []step
}

type step struct {
	at     float64
	record trace.Record
	leaks  bool // it is a step of the fault
}

// call adds an event. At never, that happens in the teardown if there is one.
func (s *script) call(at float64, e trace.Event, leaks bool) {
	if at == never && s.releasesAtTeardown {
		at = s.work + (s.length-s.work)*(0.3+0.3*s.random.Float64())
	}
	e.Process = cmp.Or(e.Process, mainProcess)
	s.steps = append(s.steps, step{at: at, record: &e, leaks: leaks})
}

// note adds something that the tracer finds out by itself.
func (s *script) note(at float64, record trace.Record) {
	s.steps = append(s.steps, step{at: at, record: record})
}

// visibility is what a trace shows of a fault.
type visibility struct {
	leaks     int // steps of the fault
	firstLeak float64

	lost         int
	lostReleases int                    // before the teardown
	lostIn       [peerProcess + 1]int64 // by process
}

func (v *visibility) noteLoss(e *trace.Event, duringWork bool) {
	v.lost++
	v.lostIn[e.Process]++
	if duringWork && (e.Op == trace.OpRelease || e.Op == trace.OpUnmap) {
		v.lostReleases++
	}
}

func (v *visibility) noteLeak(at float64) {
	if v.leaks == 0 {
		v.firstLeak = at
	}
	v.leaks++
}

// record writes what a tracer would have: from its attach to its detach, less what it lost.
func (s *script) record() (file []byte, visible visibility) {
	var out bytes.Buffer
	w := trace.NewWriter(&out)
	writeDefinitions(w, s.attach > 0)

	slices.SortStableFunc(s.steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	end := min(s.length, s.detach)
	for _, step := range s.steps {
		if step.at < s.attach || step.at > end {
			continue
		}
		if e, isEvent := step.record.(*trace.Event); isEvent && s.isLost(step.at) {
			visible.noteLoss(e, step.at < s.work)
			continue
		}
		setTime(step.record, s.traceTime(step.at))
		w.Write(step.record)
		if step.leaks && step.at <= s.end() {
			visible.noteLeak(step.at)
		}
	}

	for _, process := range []trace.ID{mainProcess, peerProcess} {
		if s.kind == trace.KindHost {
			w.Write(&trace.Loss{Process: process, Syscalls: visible.lostIn[process]})
		} else {
			w.Write(&trace.Loss{Process: process, Calls: visible.lostIn[process]})
		}
		if end == s.length {
			w.Write(&trace.Exit{Process: process, Time: s.traceTime(end)})
		}
	}
	w.Write(&trace.Clock{Time: s.traceTime(end), Final: true})
	_ = w.Flush() // into memory
	return out.Bytes(), visible
}

func (s *script) isLost(at float64) bool {
	return s.lossFrom <= at && at < s.lossTo && s.chance(s.lossShare)
}

func (s *script) traceTime(at float64) time.Duration {
	return time.Duration((at - s.attach) * float64(time.Second))
}

func setTime(record trace.Record, at time.Duration) {
	switch r := record.(type) {
	case *trace.Event:
		r.Time = at
	case *trace.Sample:
		r.Time = at
	case *trace.Residency:
		r.Time = at
	}
}

func writeDefinitions(w *trace.Writer, isAttached bool) {
	const program, libc trace.ID = 1, 2
	w.Write(&trace.Header{
		TraceID: "corpus", Host: "n1", PageSize: pageSize, Probed: trace.Kinds(), Attached: isAttached,
	})
	w.Write(&trace.Module{Name: "solver"})
	w.Write(&trace.Module{Name: "libc.so.6"})
	var last trace.ID
	define := func(module trace.ID, function string) trace.ID {
		last++
		w.Write(&trace.Location{Module: module, Address: uint64(last)})
		w.Write(&trace.Symbol{Location: last, Lines: []trace.Line{{Function: function, File: "solver.c", Number: 1}}})
		return last
	}
	for _, functions := range stacks {
		locations := []trace.ID{define(libc, "probed")}
		for _, function := range functions {
			locations = append(locations, define(program, function))
		}
		w.Write(&trace.Stack{Locations: locations})
	}
	for i := range uint32(peerProcess) {
		w.Write(&trace.Process{PID: 100 + i, Command: fmt.Sprint("solver", i)})
	}
}
