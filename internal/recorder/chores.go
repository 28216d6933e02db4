package recorder

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// Chore is work that recurs and may block. The more it costs, the less often it is done.
type Chore struct {
	Interval   time.Duration
	RestFactor time.Duration
	// CountsWaiting is for work that is done in another process. Otherwise the cost is the time on a CPU.
	CountsWaiting bool
	Prepare       func() Work // which may return nil

	running bool
	next    time.Duration
}

// SampleInterval is how often the kernel's totals are read, at most.
const SampleInterval = 200 * time.Millisecond

// Hurry has the chore done as soon as it is not running.
func (c *Chore) Hurry() { c.next = 0 }

// Tend starts the chore if it is due. Post must run its argument on the recorder's goroutine.
func (c *Chore) Tend(now func() time.Duration, post func(func())) {
	began := now()
	if c.running || began < c.next {
		return
	}
	c.next = began + c.Interval
	work := c.Prepare()
	if c.running = work != nil; !c.running {
		return
	}
	cost := now() - began
	go func() {
		runtime.LockOSThread()
		clock := map[bool]func() time.Duration{true: now, false: threadTime}[c.CountsWaiting]
		start := clock()
		conclude := work()
		cost += clock() - start
		runtime.UnlockOSThread()
		post(func() {
			// On a slow machine, too few samples are worse than a higher share of it.
			if c.running = false; c.next != 0 {
				c.next = max(c.next, began+min(c.RestFactor*cost, max(2*c.Interval, c.RestFactor*cost/4)))
			}
			if conclude != nil {
				conclude(now())
			}
		})
	}()
}

func threadTime() time.Duration {
	var spent unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &spent)
	return time.Duration(spent.Nano())
}

// ProgressChore hands out what is known, if the options ask for that.
func (r *Recorder) ProgressChore() *Chore {
	return &Chore{Interval: time.Second, RestFactor: 20, Prepare: func() Work {
		share := r.ShareProgress()
		if share == nil {
			return nil
		}
		return func() func(time.Duration) {
			share()
			return nil
		}
	}}
}
