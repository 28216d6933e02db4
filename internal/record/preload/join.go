package preload

import (
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// While a function with a return probe runs, the kernel keeps its return address, and the stack has that of
// a trampoline. So the library's stack of a malloc in ibv_reg_mr ends there. The probe's own event has the
// rest, and comes when the call returns.

const (
	// trampolineAlignment is that of the kernel's trampoline, which starts a page.
	trampolineAlignment = 4096
	// longestCall is how long a batch waits for a call to return.
	longestCall = 3 * time.Second

	// These bound the work of joining the two lists.
	maxCutStacks = 2048
	maxCalls     = 1024
)

// joiner completes the stacks of one batch's blocks with those of the probed calls in which they were born.
type joiner struct {
	cut   []cutStack
	calls []probedCall // in the order in which they returned
}

type cutStack struct {
	born   time.Duration
	block  *block
	sample sample
	frames []uint64 // without the trampoline. The probed call has the Python frames
}

type probedCall struct {
	from, to time.Duration
	thread   uint32
	stack    trace.ID
}

// addIfCut takes any block that has just entered the batch.
func (j *joiner) addIfCut(born time.Duration, b *block, s *sample, frames []uint64) {
	last := len(frames) - 1
	endsInTrampoline := stackEnds[s.stackEnd] == trace.StackUnknownCode && frames[last]%trampolineAlignment == 0
	if endsInTrampoline && len(j.cut) < maxCutStacks {
		j.cut = append(j.cut, cutStack{born: born, block: b, sample: *s, frames: slices.Clone(frames[:last])})
	}
}

func (j *joiner) addCall(e *trace.Event) {
	if e.Duration > 0 {
		j.calls = append(j.calls, probedCall{from: e.Time - e.Duration, to: e.Time, thread: e.Thread, stack: e.Stack})
	}
}

// isFull reports whether it is time to read the births, and join.
func (j *joiner) isFull() bool { return len(j.calls) >= maxCalls }

// join is called when all births up to a time have been added.
func (j *joiner) join(stacks *stackTable, complete time.Duration) {
	j.cut = slices.DeleteFunc(j.cut, func(cut cutStack) bool {
		// Of nested calls, the innermost has returned first.
		i := slices.IndexFunc(j.calls, func(call probedCall) bool {
			return call.thread == cut.sample.birthThread && call.from <= cut.born && cut.born <= call.to
		})
		if i >= 0 {
			cut.block.stack = stacks.find(&cut.sample, frames{native: cut.frames}, j.calls[i].stack)
		}
		return i >= 0
	})
	j.calls = slices.DeleteFunc(j.calls, func(call probedCall) bool { return call.to <= complete })
}

// isWaiting reports whether the batch should be kept back for a call that may be about to return.
func (j *joiner) isWaiting(now time.Duration) bool {
	return len(j.cut) > 0 && now-j.cut[0].born < longestCall
}

// giveUp is for when the batch has been written.
func (j *joiner) giveUp() { j.cut = nil }
