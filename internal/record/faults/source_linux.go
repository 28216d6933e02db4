//go:build amd64 || arm64

package faults

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/trace"
)

const (
	lookInterval = 500 * time.Millisecond
	// A process is sampled from when it has gained leastGrowth in growthWindow, until it has not for longestPause.
	leastGrowth  = 512 << 10
	growthWindow = 10 * time.Second
	longestPause = 10 * time.Second

	// These are samples a second, of each process and of all. Each costs the job a copy of its stack.
	mostRate   = 40
	leastRate  = 2
	budgetRate = 320
)

// Source is a record.Source that goes with any tracker.
type Source struct {
	owner    *launch.User // with whose rights files are opened; can be nil
	session  *record.Session
	subjects map[*record.Process]*subject
}

// New returns a source for one session.
func New(owner *launch.User) *Source {
	return &Source{owner: owner, subjects: map[*record.Process]*subject{}}
}

// Describe has nothing to add.
func (s *Source) Describe(*trace.Header) {}

// Open schedules the search for processes that grow.
func (s *Source) Open(session *record.Session) {
	s.session = session
	session.Schedule(&record.Task{Interval: lookInterval, RestFactor: 50, Prepare: s.prepare})
	session.Processes.BeforeEnd(func(p *record.Process, _ time.Duration) { s.drop(p) })
}

// CatchUp reads the samples that have come.
func (s *Source) CatchUp(until time.Duration) {
	for _, subject := range s.subjects {
		subject.read(s.session.Recorder.Since(until))
	}
}

func (s *Source) prepare() record.Work {
	s.chooseSubjects()
	if len(s.subjects) == 0 {
		return nil
	}
	lookers := map[*subject]func() look{}
	for _, subject := range s.subjects {
		lookers[subject] = subject.prepareLook()
	}
	return func() record.Apply {
		looks := map[*subject]look{}
		for subject, takeLook := range lookers {
			looks[subject] = takeLook()
		}
		return func() { s.apply(looks) }
	}
}

func (s *Source) apply(looks map[*subject]look) {
	rate := max(min(mostRate, budgetRate/float64(len(looks))), leastRate)
	for subject, l := range looks {
		if s.subjects[subject.Process] != subject {
			continue
		}
		if err := subject.takeLook(l, rate); err != nil && !errors.Is(err, syscall.ESRCH) {
			s.session.Recorder.WarnOnce(fmt.Sprintf("some page faults can't be sampled (%v), "+
				"so growth that no call explains may have no line", explain(err)))
		}
		subject.write()
	}
}

func (s *Source) chooseSubjects() {
	now := s.session.Recorder.Now()
	for p := range s.session.Processes.All() {
		known := s.subjects[p]
		grows := !p.SharesMemory && growsUnexplained(s.session.Recorder.Ledger.Processes[p.ID], now)
		switch {
		case grows && known == nil:
			s.subjects[p] = &subject{
				Process: p, source: s, began: now, lastGrowth: now,
				events: map[proc.Task]*event{}, stacks: map[string]*stack{},
			}
		case grows:
			known.lastGrowth = now
		case known != nil && now-known.lastGrowth > longestPause:
			s.drop(p)
		}
	}
}

// growsUnexplained reports whether a process has lately gained twice as much memory as its calls account for.
func growsUnexplained(p *ledger.Process, now time.Duration) bool {
	from := max(now-growthWindow, p.Time+(now-p.Time)/2)
	if from-p.Time < 2*record.SampleInterval { // it may have had no sample by then
		return false
	}
	gainOf := func(h ledger.History) int64 { return h.Last().Bytes - h.At(from).Bytes }
	resident := gainOf(p.Samples[trace.MetricAnonymous]) + gainOf(p.Samples[trace.MetricShared])
	gain := max(resident, gainOf(p.Samples[trace.MetricPrivate]))
	if gain < leastGrowth {
		return false
	}
	for _, kind := range []trace.Kind{trace.KindHost, trace.KindHeap} {
		var explained int64
		if account := p.Accounts[kind]; account != nil {
			for _, site := range account.Sites() {
				explained += gainOf(site.History)
			}
		}
		if 2*explained > gain {
			return false
		}
	}
	return true
}

func (s *Source) drop(p *record.Process) {
	if known := s.subjects[p]; known != nil {
		known.close()
		delete(s.subjects, p)
	}
}

// Finish ends all sampling.
func (s *Source) Finish() {
	for p := range s.subjects {
		s.drop(p)
	}
}

// Close has nothing left to release.
func (s *Source) Close() {}
