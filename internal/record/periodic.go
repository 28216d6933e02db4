package record

import (
	"cmp"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// SampleInterval is how often the kernel's totals are read, at most.
const SampleInterval = 200 * time.Millisecond

// Task is work that recurs and may block. The more a run costs, and the longer the job has been
// quiet, the later the next one starts. Two runs of a task never overlap.
type Task struct {
	// Interval is the least time from the start of one run to that of the next.
	Interval time.Duration
	// RestFactor is how many times its cost passes between the starts of two runs. With 50, the
	// task takes about 2% of a CPU. With 0, its cost does not count.
	RestFactor int
	// IsPunctual is for a task that someone is watching. It keeps its Interval in a quiet job, if it is cheap.
	IsPunctual bool
	// IsVital is for a task on which a verdict rests. On a starved machine it takes a higher share than others.
	IsVital bool
	// Prepare starts a run, on the loop's goroutine. It returns nil if there is nothing more to do.
	Prepare func() Work

	isRunning  bool
	hasStarted bool // false makes it due
	began      time.Duration
	rest       time.Duration // what the last runs' cost asks for
	lastCost   time.Duration
}

// Work is the part of a run that may block. It has a goroutine of its own, so it must not touch
// what the loop owns. It returns the rest of the run, or nil.
type Work func() Apply

// Apply is the last part of a run. It is called on the loop's goroutine, once the sources have caught up.
type Apply func()

// RunSoon makes the task due as soon as it is not running.
func (t *Task) RunSoon() { t.hasStarted = false }

// restAfter returns how long the task must rest for a run that had a cost.
func (t *Task) restAfter(cost time.Duration) time.Duration {
	// On a slow machine, too few samples are worse than a higher share of it.
	const (
		toleratedIntervals = 2
		maxShareFactor     = 4
		// Even so, a process of a few seconds needs several looks.
		longestIntervals   = 5
		starvedShareFactor = 12
	)
	wanted := time.Duration(t.RestFactor) * cost
	rest := min(wanted, max(toleratedIntervals*t.Interval, wanted/maxShareFactor))
	if t.IsVital {
		rest = min(rest, max(longestIntervals*t.Interval, wanted/starvedShareFactor))
	}
	return rest
}

// scheduler starts periodic tasks when they are due. It has no timer: the loop asks it in each turn.
type scheduler struct {
	now     func() time.Duration
	cpuTime func() time.Duration              // of the calling thread
	backOff func(time.Duration) time.Duration // stretches a wait while the job is quiet
	spawn   func(func())                      // runs a function beside the loop
	post    func(func())                      // has the loop run one

	tasks []*Task
}

func (s *scheduler) add(task *Task) { s.tasks = append(s.tasks, task) }

func (s *scheduler) startDue() {
	for _, task := range s.tasks {
		if s.isDue(task) {
			s.start(task)
		}
	}
}

func (s *scheduler) isDue(t *Task) bool {
	switch {
	case t.isRunning:
		return false
	case !t.hasStarted:
		return true
	case t.IsPunctual:
		return s.now() >= t.began+max(t.Interval, s.backOff(t.rest))
	}
	return s.now() >= t.began+s.backOff(max(t.Interval, t.rest))
}

func (s *scheduler) start(t *Task) {
	t.began = s.now()
	t.hasStarted = true
	work := t.Prepare()
	if work == nil {
		return
	}
	t.isRunning = true
	prepareCost := s.now() - t.began
	s.spawn(func() {
		apply, workCost := s.measure(work)
		s.post(func() { s.complete(t, apply, prepareCost+workCost) })
	})
}

func (s *scheduler) measure(work Work) (apply Apply, cost time.Duration) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	start := s.cpuTime()
	apply = work()
	return apply, s.cpuTime() - start
}

func (s *scheduler) complete(t *Task, apply Apply, costSoFar time.Duration) {
	start := s.now()
	if apply != nil {
		apply()
	}
	t.isRunning = false
	cost := costSoFar + s.now() - start
	// One dear run can be a stall of the machine, and a long rest would add a blind time to it.
	t.rest = t.restAfter(min(cost, cmp.Or(t.lastCost, cost)))
	t.lastCost = cost
}

func threadCPUTime() time.Duration { return readClock(unix.CLOCK_THREAD_CPUTIME_ID) }
