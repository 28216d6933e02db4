package launch

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Relayed are the signals that mrtrace passes on to the job. A witness in
// the same process group can tell which of them the job got already.
var Relayed = func() []os.Signal {
	list := []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGABRT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGTERM, unix.SIGWINCH,
		unix.SIGXCPU, unix.SIGVTALRM, unix.SIGPWR}
	const firstFree, last = 35, 64 // C libraries and Go keep the real-time signals below
	for number := firstFree; number <= last; number++ {
		list = append(list, syscall.Signal(number))
	}
	return list
}()

// Relay passes on the signals that only mrtrace was sent. One that went to the
// whole process group, as Ctrl-C does, must not arrive twice: mpirun takes a
// second SIGINT as an order to skip its clean-up.
type Relay struct {
	mu        sync.Mutex
	witnessed bool
	toGroup   map[os.Signal][]time.Time // not yet matched with one of ours
}

// witnessDelay is how long the witness has to say that it got a signal too.
const witnessDelay = 200 * time.Millisecond

// Relay relays until mrtrace exits, so that a late signal can't cut the trace short.
func (j *Job) Relay() *Relay {
	r := &Relay{toGroup: map[os.Signal][]time.Time{}}
	received := make(chan os.Signal, 64)
	signal.Notify(received, Relayed...)
	go func() {
		for s := range received {
			time.AfterFunc(witnessDelay, func() {
				if !r.wentToGroup(s) || !j.inOurGroup() {
					_ = j.process.Signal(s)
				}
			})
		}
	}()
	return r
}

// SetWitnessed says whether another process in the group tells of the signals that it gets.
func (r *Relay) SetWitnessed(witnessed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.witnessed = witnessed
}

// GroupGot is what that process calls.
func (r *Relay) GroupGot(s os.Signal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.toGroup[s] = append(r.toGroup[s], time.Now())
}

func (r *Relay) wentToGroup(s os.Signal) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.witnessed {
		return (s == unix.SIGINT || s == unix.SIGQUIT || s == unix.SIGWINCH) && inForeground()
	}
	for len(r.toGroup[s]) > 0 {
		seen := r.toGroup[s][0]
		r.toGroup[s] = r.toGroup[s][1:]
		if time.Since(seen) < 5*witnessDelay {
			return true
		}
	}
	return false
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
