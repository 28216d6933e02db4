package ebpf

import (
	"syscall"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/job/guardian"
	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
)

// guardianLink runs the guardian, and answers it once the records of the threads that it holds are handled.
type guardianLink struct {
	programs     *bpf.Programs
	recorder     *record.Recorder
	trust        *holdTrust
	spawn, post  func(func()) // the session's Go and Post
	catchUp      func()
	onThreadExit func(bpf.Header)

	guardian *guardian.Guardian // nil unless it was started
	hasDied  bool
	changes  map[int]func(isDone bool) // that it has been asked for, by thread
}

// start puts a process under a guardian. With pid 0, the guardian only witnesses signals at first.
func (l *guardianLink) start(pid int, relay *launch.Relay) error {
	holds, err := l.programs.HoldsFile()
	if err != nil {
		return err
	}
	defer holds.Close()
	notes, err := l.programs.NoteSignalledCalls()
	if err != nil {
		return err
	}
	defer notes.Close()
	g, err := guardian.Start(pid, holds, notes)
	if err != nil {
		return err
	}
	if err := l.programs.SetGuardian(g.PID()); err != nil {
		g.Stop()
		return err
	}
	l.guardian = g
	relay.SetWitnessed(true)
	l.spawn(func() { l.listen(relay) })
	return nil
}

// listen runs beside the loop until the guardian ends.
func (l *guardianLink) listen(relay *launch.Relay) {
	for {
		request, err := l.guardian.Next()
		if err != nil {
			relay.SetWitnessed(false)
			l.post(l.died)
			return
		}
		switch request.Topic {
		case guardian.SawSignal:
			relay.ReportGroupSignal(syscall.Signal(request.Value))
		case guardian.Changed, guardian.Unchanged:
			l.post(func() { l.finishChange(int(request.Value), request.Topic == guardian.Changed) })
		default:
			askedAt := bpf.Now()
			l.post(func() { l.answer(request, askedAt) })
		}
	}
}

// change has the guardian seize a thread or let it go, and then calls done.
func (l *guardianLink) change(tid int, isWanted bool, done func(isDone bool)) {
	if l.guardian == nil || l.hasDied || l.changes[tid] != nil {
		done(false)
		return
	}
	l.changes[tid] = done
	if isWanted {
		l.guardian.Seize(tid)
	} else {
		l.guardian.LetGo(tid)
	}
}

func (l *guardianLink) finishChange(tid int, isDone bool) {
	if done := l.changes[tid]; done != nil {
		delete(l.changes, tid)
		done(isDone)
	}
}

func (l *guardianLink) answer(request guardian.Request, askedAt time.Duration) {
	l.catchUp()
	if request.Topic == guardian.ThreadExiting {
		tid := int(request.Value)
		l.onThreadExit(bpf.Header{PID: proc.Task(tid).PID(), TID: tid, Time: askedAt, Held: !l.trust.gaveUp})
	}
	l.guardian.Answer(request)
	l.trust.answered(askedAt)
}

func (l *guardianLink) died() {
	l.hasDied = true
	for tid := range l.changes {
		l.finishChange(tid, false)
	}
	_ = l.programs.SetGuardian(0)
	l.programs.Holds().Cancel()
	l.recorder.WarnOnce(guardian.Name + " has ended, so from now on the first calls of new processes and libraries " +
		"may go unseen; the report gives the gaps")
}

// stop has the guardian let go of the job, if there is one.
func (l *guardianLink) stop() {
	if l.guardian != nil {
		_ = l.programs.SetGuardian(0)
		l.guardian.Stop()
	}
}
