//go:build amd64 || arm64

package faults

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/code"
	"github.com/mrtrace/mrtrace/internal/symbolize/unwind"
	"github.com/mrtrace/mrtrace/internal/trace"
)

const (
	maxThreads        = 2 // of a process, as each takes locked memory
	maxReportedStacks = 16
	maxStacks         = 4 * maxTouches
)

// subject is a process that is being sampled.
type subject struct {
	*record.Process
	source *Source

	began, lastGrowth time.Duration
	events            map[proc.Task]*event
	last              look
	stacks            map[string]*stack
	touches           touches
	unsampled         touches // one for each look, with the faults of the other threads
}

// look is what /proc said of a subject.
type look struct {
	time   time.Duration
	faults map[proc.Task]uint64 // so far
	total  uint64               // of those and of the threads that have ended
	code   []proc.Mapping       // only if the tracker does not follow that
	gone   map[uint64]bool      // the addresses of touches whose pages are
}

// prepareLook returns a function for any goroutine.
func (s *subject) prepareLook() func() look {
	l := look{time: s.source.session.Recorder.Now(), gone: map[uint64]bool{}}
	touched := slices.Clone(s.touches)
	pid, thread := s.PID, s.Thread
	wantsCode := s.source.session.Poller() != nil
	return func() look {
		l.faults, l.total = proc.FaultsByThread(pid)
		if wantsCode {
			l.code, _ = thread.Code()
		}
		pages, err := thread.Pages()
		if err != nil {
			return l
		}
		defer pages.Close()
		for _, t := range touched {
			if isResident, err := pages.IsResident(t.address, true); err == nil && !isResident {
				l.gone[t.address] = true
			}
		}
		return l
	}
}

// takeLook chooses the threads to sample, for so many samples a second in all.
func (s *subject) takeLook(l look, rate float64) error {
	before := s.last
	s.last = l
	s.touches = slices.DeleteFunc(s.touches, func(t touch) bool { return l.gone[t.address] && t.time < l.time })
	if before.faults == nil {
		return nil
	}
	gain := func(thread proc.Task) uint64 { return l.faults[thread] - min(before.faults[thread], l.faults[thread]) }
	unsampled := l.total - min(before.total, l.total)
	for thread := range s.events {
		unsampled -= min(gain(thread), unsampled)
	}
	if len(s.touches) > 0 {
		s.unsampled = slices.DeleteFunc(s.unsampled, func(t touch) bool { return t.time < s.touches[0].time })
		s.unsampled = append(s.unsampled, touch{time: l.time, bytes: unsampled * uint64(os.Getpagesize())})
	}
	threads := slices.SortedFunc(maps.Keys(l.faults), func(a, b proc.Task) int { return cmp.Compare(gain(b), gain(a)) })
	threads = slices.DeleteFunc(threads[:min(len(threads), maxThreads)], func(t proc.Task) bool { return gain(t) == 0 })
	if len(threads) == 0 {
		return nil
	}
	var faults uint64
	for _, thread := range threads {
		faults += gain(thread)
	}
	// An odd period does not fall in step with buffers of whole powers of two.
	period := uint64(float64(faults)/(l.time-before.time).Seconds()/rate) | 1
	return s.sampleOnly(threads, period)
}

func (s *subject) sampleOnly(threads []proc.Task, period uint64) error {
	for thread, e := range s.events {
		if !slices.Contains(threads, thread) {
			e.close()
			delete(s.events, thread)
		} else if period > 2*e.period || 2*period < e.period {
			e.setPeriod(period)
		}
	}
	for _, thread := range threads {
		if s.events[thread] != nil {
			continue
		}
		e, err := openEvent(thread, period)
		if err != nil {
			return err
		}
		s.events[thread] = e
		if thread.PID() != s.PID || s.IsGone() { // its number is another's by now
			e.close()
			delete(s.events, thread)
		}
	}
	return nil
}

func (s *subject) read(now time.Duration) {
	for _, e := range s.events {
		e.read(func(f *fault) {
			bytes := e.period * uint64(os.Getpagesize())
			s.touches.add(touch{time: now, address: f.address, bytes: bytes, stack: s.stackOf(f)})
		})
	}
}

func (s *subject) stackOf(f *fault) *stack {
	addresses, end := f.unwind(s.tableAt)
	key := fmt.Sprint(addresses)
	if len(s.stacks) >= maxStacks {
		clear(s.stacks)
	}
	if s.stacks[key] == nil {
		s.stacks[key] = &stack{addresses: addresses, end: end}
	}
	return s.stacks[key]
}

// tableAt opens a file when a stack first leads through it, unless the tracker has done that.
func (s *subject) tableAt(address uint64) (*unwind.Table, uint64) {
	i := slices.IndexFunc(s.last.code, func(m proc.Mapping) bool { return m.Start <= address && address < m.End })
	if i >= 0 {
		mapping := s.last.code[i]
		if known, _ := s.Space.Find(address); known == nil || !known.IsAt(mapping) {
			m := s.source.session.OpenModule(s.source.owner, s.Thread, mapping)
			s.Space.Map(m, mapping.Start, mapping.End, mapping.Offset)
		}
	}
	return s.Space.UnwindTable(address)
}

// write records whose pages have stayed. It leaves out the first third of the time, which may be a start-up.
func (s *subject) write() {
	if len(s.touches) == 0 {
		return
	}
	r := &trace.PageFaults{Process: s.ID, To: s.last.time - leastStay}
	r.From = max(s.began+(r.To-s.began)/3, s.touches[0].time)
	var sums []stackBytes
	sums, r.Samples = s.touches.stayed(r.From, r.To)
	// A page that seems to have stayed may have gone, and its address to a thread that is not sampled.
	others, _ := s.unsampled.stayed(r.From, r.To)
	if len(others) > 0 && len(sums) > 0 && 2*others[0].bytes > sums[0].bytes {
		sums = nil
	}
	for _, sum := range sums[:min(len(sums), maxReportedStacks)] {
		if sum.stack.id == 0 {
			callee := code.Location{Function: "page fault"}
			taken := code.Stack{Callee: callee, Callers: sum.stack.addresses, End: sum.stack.end}
			sum.stack.id = s.source.session.Stacks.Intern(taken, s.Space, s.Thread)
		}
		amount := trace.Amount{Count: int64(sum.bytes) / int64(os.Getpagesize()), Bytes: int64(sum.bytes)}
		r.Stayed = append(r.Stayed, trace.StackAmount{Stack: sum.stack.id, Amount: amount})
	}
	if r.Samples > 0 {
		s.source.session.Recorder.Write(r)
	}
}

func (s *subject) close() {
	for _, e := range s.events {
		e.close()
	}
}
