package survivors

import "time"

// Clock splits the time of a sample into what the probes cost and the job's own work.
//
// A long gap between two calls is the job's. A short one is mostly the probes', and what the job
// did in it can only be guessed. How long the probes take depends on the machine, so it is measured.
type Clock struct {
	last time.Duration // the latest call, on the trace's clock
	// trap is the time between a malloc's two probes, and turn that from its second to the next call's
	// record. That has the step over the ret, which in a virtual machine costs several traps.
	trap, turn  lowQuantile
	wasTwoProbe bool          // the latest call
	stack       time.Duration // what that went on to spend on its stack

	cost, longGaps, shortGaps time.Duration
	calls                     int64
}

const (
	// A call costs a turn, but no more than so many traps: in a job with few calls, a turn is mostly its own work.
	trapsInCall = 8
	// A gap is short if it is less than so many times a call's cost, and all of it is then taken for cost.
	costsInShortGap = 2
	// The job's share of a short gap is guessed to be one part in so many.
	jobsPart = 16
	// No call of an allocator is quicker than this.
	quickestCall = 10 * time.Nanosecond
)

// lowQuantile follows the smaller of some times, and hardly moves for one in which a thread was preempted.
type lowQuantile time.Duration

func (q *lowQuantile) add(t time.Duration) {
	const fallRate, riseRate = 4, 64
	switch value := lowQuantile(t); {
	case *q == 0:
		*q = value
	case value < *q:
		*q -= (*q - value) / fallRate
	default:
		*q += *q/riseRate + 1
	}
}

// NewClock starts a clock at a time on the trace's.
func NewClock(start time.Duration) *Clock { return &Clock{last: start} }

// Call notes a call that ended at a time. Took is from its first probe to its second, or 0 if it has
// only one. Stack is about how long its stack took after that.
func (c *Clock) Call(at, took, stack time.Duration) {
	gap := max(at-c.last, 0) // the calls of different threads can be a little out of order
	if took > 0 {
		c.trap.add(took)
	}
	if c.wasTwoProbe {
		c.turn.add(min(gap, trapsInCall*time.Duration(c.trap)))
	}
	cost := time.Duration(c.turn) + c.stack
	if gap < costsInShortGap*cost {
		c.cost += gap
		c.shortGaps += gap
	} else {
		if !c.wasTwoProbe {
			cost = min(time.Duration(c.trap), gap)
		}
		c.cost += cost
		c.longGaps += gap - cost
	}
	c.last += gap
	c.wasTwoProbe = took > 0
	c.stack = stack
	c.calls++
}

// Calls returns how many there have been.
func (c *Clock) Calls() int64 { return c.calls }

// Last returns the time of the latest call.
func (c *Clock) Last() time.Duration { return c.last }

// Cost returns how much time the job has lost to the probes.
func (c *Clock) Cost() time.Duration { return c.cost }

// Work estimates how long the job would have taken without probes. It rises with each call.
func (c *Clock) Work() time.Duration {
	return c.longGaps + c.shortGaps/jobsPart + time.Duration(c.calls)*quickestCall
}

// LeastWork is a lower bound on that, given how long the job has waited for a CPU meanwhile.
func (c *Clock) LeastWork(waited time.Duration) time.Duration {
	return max(c.longGaps-waited, 0) + time.Duration(c.calls)*quickestCall
}
