package record

import (
	"slices"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

const ms = time.Millisecond

// fakeLoop drives a scheduler by a clock that only the test moves.
type fakeLoop struct {
	scheduler
	clock, cpu time.Duration
	stretch    time.Duration // the factor of backOff
	queue      []func()      // spawned or posted
}

func newFakeLoop(task *Task) *fakeLoop {
	l := &fakeLoop{stretch: 1}
	enqueue := func(call func()) { l.queue = append(l.queue, call) }
	l.scheduler = scheduler{
		now:     func() time.Duration { return l.clock },
		cpuTime: func() time.Duration { return l.cpu },
		backOff: func(wait time.Duration) time.Duration { return l.stretch * wait },
		spawn:   enqueue,
		post:    enqueue,
	}
	l.add(task)
	return l
}

// drain completes the runs that have been started.
func (l *fakeLoop) drain() {
	for len(l.queue) > 0 {
		call := l.queue[0]
		l.queue = l.queue[1:]
		call()
	}
}

func TestTheTimeBetweenTwoRuns(t *testing.T) {
	for name, c := range map[string]struct {
		task          Task
		stretch       time.Duration
		cpu, waiting  time.Duration // of the work
		inLoop, apart time.Duration
	}{
		"a cheap task keeps its interval":    {task: Task{RestFactor: 10}, cpu: 1 * ms, apart: 100 * ms},
		"a costly one rests":                 {task: Task{RestFactor: 10}, cpu: 15 * ms, apart: 150 * ms},
		"its time in the loop counts":        {task: Task{RestFactor: 10}, cpu: 5 * ms, inLoop: 6 * ms, apart: 170 * ms},
		"it rests for two intervals":         {task: Task{RestFactor: 10}, cpu: 50 * ms, apart: 200 * ms},
		"or for a quarter of what it would":  {task: Task{RestFactor: 10}, cpu: 120 * ms, apart: 300 * ms},
		"a vital one for a twelfth":          {task: Task{RestFactor: 60, IsVital: true}, cpu: 120 * ms, apart: 600 * ms},
		"with no factor, cost is nothing":    {cpu: 50 * ms, apart: 100 * ms},
		"waiting is free":                    {task: Task{RestFactor: 10}, waiting: 15 * ms, apart: 100 * ms},
		"a quiet job stretches the interval": {stretch: 5, apart: 500 * ms},
		"but not a punctual one":             {task: Task{IsPunctual: true}, stretch: 5, apart: 100 * ms},
		"whose rest it does stretch": {
			task: Task{IsPunctual: true, RestFactor: 10}, stretch: 5, cpu: 4 * ms, apart: 200 * ms,
		},
	} {
		t.Run(name, func(t *testing.T) {
			task := c.task
			task.Interval = 100 * ms
			l := newFakeLoop(&task)
			l.stretch = max(c.stretch, 1)
			var starts []time.Duration
			task.Prepare = func() Work {
				starts = append(starts, l.clock)
				l.clock += c.inLoop
				return func() Apply {
					l.cpu += c.cpu
					l.clock += c.cpu + c.waiting
					return func() { l.clock += c.inLoop }
				}
			}
			for len(starts) < 3 {
				l.startDue()
				l.drain()
				l.clock += ms
			}
			if want := []time.Duration{0, c.apart, 2 * c.apart}; !slices.Equal(starts, want) {
				t.Errorf("it started at %v, want %v", starts, want)
			}
		})
	}
}

func TestRunSoonWaitsForTheRunThatIsUnderWay(t *testing.T) {
	runs := 0
	task := &Task{Interval: time.Hour, Prepare: func() Work {
		runs++
		return func() Apply { return nil }
	}}
	l := newFakeLoop(task)
	expect := func(want int) {
		t.Helper()
		l.startDue()
		if runs != want {
			t.Fatalf("%d runs have started, want %d", runs, want)
		}
	}
	expect(1)
	task.RunSoon()
	expect(1)
	l.drain()
	expect(2)
	l.drain()
	expect(2)
}

func TestATaskWithNothingToDoStartsNoGoroutine(t *testing.T) {
	asked := 0
	l := newFakeLoop(&Task{Interval: time.Second, Prepare: func() Work {
		asked++
		return nil
	}})
	for ; l.clock < 2500*ms; l.clock += 100 * ms {
		l.startDue()
	}
	if asked != 3 || len(l.queue) > 0 {
		t.Errorf("it was asked %d times, and %d goroutines were started", asked, len(l.queue))
	}
}

func TestBackOffFollowsTheQuietSeconds(t *testing.T) {
	for quiet, want := range map[time.Duration]time.Duration{0: 100 * ms, 2500 * ms: 250 * ms, time.Hour: 500 * ms} {
		r := &Recorder{Ledger: ledger.New(), lastChange: time.Minute}
		r.Ledger.Now = time.Minute + quiet
		if got := r.BackOff(100 * ms); got != want {
			t.Errorf("after %s it is %s, want %s", quiet, got, want)
		}
	}
}

func TestOnlyTheJobsDoingsEndTheQuiet(t *testing.T) {
	reading := func(metric trace.Metric) []trace.Reading { return []trace.Reading{{Metric: metric}} }
	for record, want := range map[trace.Record]bool{
		&trace.Event{}: true,
		&trace.Clock{}: false,
		&trace.Sample{Process: 1, Readings: reading(trace.MetricAnonymous)}: true,
		&trace.Sample{Readings: reading(trace.MetricAnonymous)}:             false,
		&trace.Sample{Readings: reading(trace.MetricShared)}:                true,
	} {
		if showsChange(record) != want {
			t.Errorf("for %+v, want %t", record, want)
		}
	}
}

func TestOnlyASecondDearRunMakesATaskRest(t *testing.T) {
	s := &scheduler{now: func() time.Duration { return 0 }}
	task := &Task{Interval: SampleInterval, RestFactor: 20}
	for i, run := range []struct{ cost, rest time.Duration }{
		{time.Millisecond, 20 * time.Millisecond},
		{time.Second, 20 * time.Millisecond},
		{time.Second, 5 * time.Second},
	} {
		if s.complete(task, nil, run.cost); task.rest != run.rest {
			t.Errorf("after run %d it rests for %v", i, task.rest)
		}
	}
}
