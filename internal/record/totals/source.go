// Package totals is the source that needs no probes: it finds processes in /proc and lists their
// RDMA regions through netlink, a few times a second. That takes no privilege, and shows no call.
// The session samples the kernel's totals of the processes that it finds.
package totals

import (
	"context"
	"os"
	"time"

	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/job/selector"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// pollInterval is how often the loop looks whether a task is due.
const pollInterval = record.SampleInterval / 4

// Source is a record.Poller. Nearly all that it records comes from its periodic tasks.
type Source struct {
	poll  *time.Ticker
	woken chan struct{}

	finder  *finder
	regions *regionLister
	job     *launch.Job // nil after Join
}

// New returns a source for one session.
func New() *Source {
	return &Source{poll: time.NewTicker(pollInterval), woken: make(chan struct{}, 1)}
}

// Describe marks the trace as sampled.
func (s *Source) Describe(header *trace.Header) {
	header.Sampled = true
	header.Probed = append(header.Probed, trace.KindMR, trace.KindHost)
}

// Open schedules the source's tasks.
func (s *Source) Open(session *record.Session) {
	s.finder = newFinder(session.Recorder, session.Processes)
	s.regions = newRegionLister(session.Recorder, session.Processes)
	session.Schedule(&record.Task{
		Interval: record.SampleInterval, RestFactor: 30, IsVital: true, Prepare: s.finder.prepare,
	})
	session.Schedule(&record.Task{Interval: record.SampleInterval, RestFactor: 20, Prepare: s.regions.prepare})
	cuda := cudaDetector{recorder: session.Recorder, processes: session.Processes}
	session.WatchLibraries(cuda.look)
	session.OnFlush(cuda.noteGaps)
	session.Processes.BeforeEnd(cuda.noteGap)
}

// Follow selects the job's processes, and starts a witness for the relay.
func (s *Source) Follow(job *launch.Job, relay *launch.Relay) (cleanup func(), err error) {
	s.job = job
	s.finder.jobPID = job.PID()
	s.finder.selector = &selector.Selector{PIDs: []int{job.PID()}}
	if uid := os.Getuid(); uid != 0 {
		s.finder.selector.Owner = &uid
	}
	return relay.Witness(), nil
}

// Join enters the processes that match now. It is ready after the first listing of their regions.
func (s *Source) Join(_ context.Context, selected *selector.Selector, ready func()) error {
	s.finder.selector = selected
	s.regions.onFirstListing = ready
	search := s.finder.prepare()
	enter := search()
	enter()
	return nil
}

// Meet enters a process that another source has heard from, without waiting for the next search.
func (s *Source) Meet(pid int, hasExecuted bool) *record.Process {
	return s.finder.meet(pid, hasExecuted)
}

// Wait sleeps until the next poll, at most.
func (s *Source) Wait(deadline time.Time) {
	select {
	case <-s.woken:
	case <-s.poll.C:
	case <-time.After(time.Until(deadline)):
	}
}

// Wake ends the present Wait, or the next.
func (s *Source) Wake() {
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

// Stop records the end of a job that has ended.
func (s *Source) Stop(orderly bool) {
	if orderly && s.job != nil {
		s.finder.endJob(s.job.WaitStatus())
	}
}

// CatchUp has nothing to do, as no record waits.
func (s *Source) CatchUp(time.Duration) {}

// Finish has nothing to take out of the job.
func (s *Source) Finish() {}

// Close stops the polling.
func (s *Source) Close() { s.poll.Stop() }
