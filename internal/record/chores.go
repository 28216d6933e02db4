package record

import (
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Chore is work that recurs and may block. The more it costs, and the longer the job has been quiet, the less often it is done.
type Chore struct {
	Interval   time.Duration
	RestFactor time.Duration
	// CountsWaiting is for work that is done in another process. Otherwise the cost is the time on a CPU.
	CountsWaiting bool
	IsWatched     bool        // by someone who wants it on time, if that is cheap
	Prepare       func() Work // which may return nil

	running, isScheduled bool
	began, rest          time.Duration
}

// SampleInterval is how often the kernel's totals are read, at most.
const SampleInterval = 200 * time.Millisecond

// Hurry has the chore done as soon as it is not running.
func (c *Chore) Hurry() { c.isScheduled = false }

// Relaxed stretches a wait by the seconds for which the job's memory has not changed, up to five times.
func (r *Recorder) Relaxed(wait time.Duration) time.Duration {
	const mostTimes = 5
	return time.Duration(float64(wait) * min(max((r.Ledger.Now-r.changed).Seconds(), 1), mostTimes))
}

func (r *Recorder) noteChange(record trace.Record) {
	switch record := record.(type) {
	case *trace.Clock, *trace.GPU:
	case *trace.Sample:
		// A cgroup's and the machine's totals are never still. Only their shared memory can be the job's unseen doing.
		if record.Process != 0 || slices.ContainsFunc(record.Readings, func(r trace.Reading) bool { return r.Metric == trace.MetricShared }) {
			r.changed = r.Ledger.Now
		}
	default:
		r.changed = r.Ledger.Now
	}
}

// Tend starts a chore if it is due. Post must run its argument on the recorder's goroutine.
func (r *Recorder) Tend(c *Chore, now func() time.Duration, post func(func())) {
	wait := r.Relaxed(max(c.Interval, c.rest))
	if c.IsWatched {
		wait = max(c.Interval, r.Relaxed(c.rest))
	}
	if c.running || c.isScheduled && now() < c.began+wait {
		return
	}
	c.began, c.isScheduled = now(), true
	work := c.Prepare()
	if c.running = work != nil; !c.running {
		return
	}
	cost := now() - c.began
	go func() {
		runtime.LockOSThread()
		clock := map[bool]func() time.Duration{true: now, false: threadTime}[c.CountsWaiting]
		start := clock()
		conclude := work()
		cost += clock() - start
		runtime.UnlockOSThread()
		post(func() {
			start := now()
			if conclude != nil {
				conclude(start)
			}
			cost += now() - start
			// On a slow machine, too few samples are worse than a higher share of it.
			c.running, c.rest = false, min(c.RestFactor*cost, max(2*c.Interval, c.RestFactor*cost/4))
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
	return &Chore{Interval: time.Second, RestFactor: 20, IsWatched: true, Prepare: func() Work {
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
