package corpus

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// The stacks of every trace. The first three are the site's callers.
const (
	siteStack  trace.ID = 1
	otherStack trace.ID = 4 // of the second party, or of a bystander
	site                = "exchange"
)

var stacks = [][]string{{site, "north", "main"}, {site, "south", "main"}, {site, "east", "main"}, {"assemble", "main"}}

// script is all that a job does, before a tracer has seen a part of it.
type script struct {
	*plan
	steps []step
	kind  trace.Kind
}

type step struct {
	at     float64
	record trace.Record
	leaks  bool
}

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// call adds an event. At never, that happens in the teardown if there is one.
func (s *script) call(at float64, e trace.Event, leaks bool) {
	if at == never && s.releasesAtTeardown {
		at = s.work + (s.length-s.work)*(0.3+0.3*s.random.Float64())
	}
	e.Process = cmp.Or(e.Process, 1)
	s.steps = append(s.steps, step{at, &e, leaks})
}

// seen is what a trace shows of a fault.
type seen struct {
	leaks, lost, lostReleases int
	lostIn                    [3]int64 // by process
	first                     float64
}

// record writes what a tracer would have: from its attach to its detach, less what it lost.
func (s *script) record() (file []byte, visible seen) {
	var out bytes.Buffer
	w := trace.NewWriter(&out)
	w.Write(&trace.Header{TraceID: "corpus", Host: "n1", PageSize: 4096, Probed: trace.Kinds(), Attached: s.attach > 0})
	w.Write(&trace.Module{Name: "solver"})
	w.Write(&trace.Module{Name: "libc.so.6"})
	var location trace.ID
	for _, names := range stacks {
		var stack trace.Stack
		for i, name := range append([]string{"probed"}, names...) {
			location++
			w.Write(&trace.Location{Module: map[bool]trace.ID{true: 2, false: 1}[i == 0], Address: uint64(location)})
			w.Write(&trace.Symbol{Location: location, Lines: []trace.Line{{Function: name, File: "solver.c", Number: 1}}})
			stack.Locations = append(stack.Locations, location)
		}
		w.Write(&stack)
	}
	for pid := range uint32(2) {
		w.Write(&trace.Process{PID: 100 + pid, Command: fmt.Sprint("solver", pid)})
	}

	slices.SortStableFunc(s.steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	end := min(s.length, s.detach)
	for _, step := range s.steps {
		if step.at < s.attach || step.at > end {
			continue
		}
		switch r := step.record.(type) {
		case *trace.Event:
			if r.Time = duration(step.at - s.attach); s.lossFrom <= step.at && step.at < s.lossTo && s.chance(s.lossShare) {
				visible.note(r, step.at < s.work)
				continue
			}
		case *trace.Sample:
			r.Time = duration(step.at - s.attach)
		case *trace.Residency:
			r.Time = duration(step.at - s.attach)
		}
		if w.Write(step.record); step.leaks && step.at <= s.end() {
			if visible.leaks++; visible.leaks == 1 {
				visible.first = step.at
			}
		}
	}
	for process := trace.ID(1); process <= 2; process++ {
		if s.kind == trace.KindHost {
			w.Write(&trace.Loss{Process: process, Syscalls: visible.lostIn[process]})
		} else {
			w.Write(&trace.Loss{Process: process, Calls: visible.lostIn[process]})
		}
		if end == s.length {
			w.Write(&trace.Exit{Process: process, Time: duration(end - s.attach)})
		}
	}
	w.Write(&trace.Clock{Time: duration(end - s.attach), Final: true})
	_ = w.Flush() // into memory
	return out.Bytes(), visible
}

func (v *seen) note(lost *trace.Event, duringWork bool) {
	v.lostIn[lost.Process]++
	if v.lost++; duringWork && (lost.Op == trace.OpRelease || lost.Op == trace.OpUnmap) {
		v.lostReleases++
	}
}
