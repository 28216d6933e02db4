package launch

import (
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Relayed are the signals that mrtrace passes on to the job.
var Relayed = append([]os.Signal{
	unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGABRT, unix.SIGUSR1, unix.SIGUSR2,
	unix.SIGALRM, unix.SIGTERM, unix.SIGWINCH, unix.SIGXCPU, unix.SIGVTALRM, unix.SIGPWR,
}, realTimeSignals()...)

func realTimeSignals() []os.Signal {
	const firstFree = 35 // C libraries and Go keep those below
	var signals []os.Signal
	for number := firstFree; number <= lastSignal; number++ {
		signals = append(signals, syscall.Signal(number))
	}
	return signals
}

const (
	// witnessDelay is how long the witness has to say that it got a signal too.
	witnessDelay = 200 * time.Millisecond
	// reportLifetime is for how long its report can be matched with a signal of mrtrace's.
	reportLifetime = 5 * witnessDelay
	// signalBacklog is how many signals can wait to be handled.
	signalBacklog = 64
)

// Relay passes on the signals that only mrtrace was sent. One that went to the
// whole process group, as Ctrl-C does, must not arrive twice: mpirun takes a
// second SIGINT as an order to skip its clean-up.
//
// A witness tells the two apart. It is another process of the group that reports each signal that it
// gets: the guardian, or the one that [Relay.Witness] starts. A Relay is safe for concurrent use.
type Relay struct {
	job *Job

	mu        sync.Mutex
	witnessed bool
	reports   map[os.Signal][]time.Time // the witness's, not yet matched with one of ours; oldest first
	err       error
}

// Relay relays until mrtrace exits, so that a late signal can't cut the trace short.
func (j *Job) Relay() *Relay {
	r := newRelay(j)
	received := make(chan os.Signal, signalBacklog)
	signal.Notify(received, Relayed...)
	go func() {
		defer r.catchPanic()
		for s := range received {
			if s == unix.SIGINT {
				j.sawInterrupt.Store(true)
			}
			time.AfterFunc(witnessDelay, func() { r.pass(s) })
		}
	}()
	return r
}

func newRelay(j *Job) *Relay { return &Relay{job: j, reports: map[os.Signal][]time.Time{}} }

// SetWitnessed says whether there is a witness.
func (r *Relay) SetWitnessed(witnessed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.witnessed = witnessed
}

// ReportGroupSignal takes the witness's report of a signal.
func (r *Relay) ReportGroupSignal(s os.Signal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reports[s] = append(r.reports[s], time.Now())
}

// Err returns the first panic of the relay's goroutines, if there was one. The job may then have
// missed a signal, or had one twice.
func (r *Relay) Err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err
}

// catchPanic is deferred on each of the relay's goroutines, so that mrtrace lives to give the job's exit code.
func (r *Relay) catchPanic() {
	cause := recover()
	if cause == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err == nil {
		r.err = fmt.Errorf("internal error while passing on a signal: %v", cause)
	}
}

// pass sends the job a signal that mrtrace got a while ago, unless the job has had it.
func (r *Relay) pass(s os.Signal) {
	defer r.catchPanic()
	wentToGroup := r.matchWithGroup(s)
	if wentToGroup && r.jobIsInGroup() {
		return
	}
	_ = r.job.process.Signal(s)
}

// matchWithGroup reports whether a signal went to the whole process group, and uses up the report that says so.
func (r *Relay) matchWithGroup(s os.Signal) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.witnessed {
		terminalSendsIt := s == unix.SIGINT || s == unix.SIGQUIT || s == unix.SIGWINCH
		return terminalSendsIt && inForeground()
	}
	for len(r.reports[s]) > 0 {
		reported := r.reports[s][0]
		r.reports[s] = r.reports[s][1:]
		if time.Since(reported) < reportLifetime {
			return true
		}
	}
	return false
}

// jobIsInGroup reports whether a signal to mrtrace's process group reaches the job.
func (r *Relay) jobIsInGroup() bool {
	group, err := unix.Getpgid(r.job.PID())
	return err == nil && group == unix.Getpgrp()
}

// inForeground reports whether a terminal sends its signals to mrtrace's process group.
func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp()
}
