package guardian

import (
	"errors"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/job/launch"
)

// pollInterval is how often the guardian looks whether mrtrace is still there, while that matters.
const pollInterval = 50 * time.Millisecond

// Main returns the main function of the guardian process. That calls openHolds on the
// descriptor that [Start] was given.
func Main(openHolds func(fd int) (Holds, error)) func(args []string) error {
	return func(args []string) error { return run(args, openHolds) }
}

func run(args []string, openHolds func(fd int) (Holds, error)) error {
	runtime.LockOSThread() // ptrace ties the job to one thread
	_ = os.WriteFile("/proc/self/comm", []byte(Name), 0)
	if len(args) != 1 {
		return errors.New("only mrtrace starts this")
	}
	pid, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	holds, err := openHolds(holdsFD)
	if err != nil {
		return err
	}
	if err := unix.SetNonblock(socketFD, true); err != nil {
		return err
	}
	s := newServer(os.NewFile(socketFD, "mrtrace"), holds)

	var errno syscall.Errno
	if pid != 0 {
		errno = s.seize(pid)
	}
	if err := send(s.socket, Request{Topic: started, Value: int32(errno)}); err != nil {
		return err
	}
	if errno != 0 {
		return nil // mrtrace reports it
	}

	wasDismissed := s.serve()
	s.stopHolding()
	if !wasDismissed {
		s.outliveMrtrace()
	}
	s.takeLastHolds()
	s.finishTransfers()
	return nil
}

// server is the guardian process. It decides when the tracer runs, and when to leave.
type server struct {
	*tracer
	mrtrace      int            // its pid
	stops        chan os.Signal // SIGCHLD: a thread has stopped or ended
	groupSignals chan os.Signal // those of launch.Relayed
}

func newServer(socket *os.File, holds Holds) *server {
	s := &server{
		tracer:       newTracer(socket, holds),
		mrtrace:      os.Getppid(),
		stops:        make(chan os.Signal, 1),
		groupSignals: make(chan os.Signal, 64),
	}
	signal.Notify(s.stops, unix.SIGCHLD)
	signal.Notify(s.groupSignals, launch.Relayed...)
	signal.Ignore(unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGPIPE)
	return s
}

// serve holds threads until mrtrace dismisses the guardian or starts to die.
func (s *server) serve() (wasDismissed bool) {
	answers := make(chan Request)
	go s.readAnswers(answers)
	for {
		select {
		case <-s.stops:
			s.handleStops()
		case received := <-s.groupSignals:
			s.tell(Request{Topic: SawSignal, Value: int32(received.(syscall.Signal))})
		case <-s.nextPoll():
			if isDying(s.mrtrace) {
				return false
			}
			if time.Now().After(s.held[0].deadline) {
				s.stopHolding()
			}
		case answer, isOpen := <-answers:
			if !isOpen {
				return false
			}
			switch tid := int(answer.Value); answer.Topic {
			case dismissed:
				return true
			case seize:
				s.tellOutcome(tid, s.seize(tid) == 0)
			case letGo:
				s.letGo(tid)
			default:
				s.handleAnswer(answer.Serial)
			}
		}
	}
}

// readAnswers closes the channel when mrtrace's end of the socket is closed.
func (s *server) readAnswers(answers chan<- Request) {
	defer close(answers)
	for {
		answer, err := receive(s.socket)
		if err != nil {
			return
		}
		answers <- answer
	}
}

// nextPoll fires when the held threads are due a look. While there are none, it never does.
func (s *server) nextPoll() <-chan time.Time {
	if len(s.held) == 0 {
		return nil
	}
	return time.After(min(time.Until(s.held[0].deadline), pollInterval))
}

// outliveMrtrace stays until the kernel has closed all of a dying mrtrace's descriptors. Till then its
// programs send signals, and a SIGSTOP that came as the guardian left would stop the job for good.
func (s *server) outliveMrtrace() {
	for len(s.tracees) > 0 && os.Getppid() == s.mrtrace {
		select {
		case <-s.stops:
			s.handleStops()
		case <-time.After(pollInterval):
		}
	}
}

// takeLastHolds takes the signals that are still on their way, since exiting would deliver them.
func (s *server) takeLastHolds() {
	const (
		shortest = 20 * time.Millisecond
		longest  = 2 * time.Second
	)
	start := time.Now()
	for len(s.tracees) > 0 && time.Since(start) < longest {
		s.handleStops()
		if time.Since(start) > shortest && len(s.holds.Waiting()) == 0 {
			return
		}
		time.Sleep(time.Millisecond)
	}
	s.holds.Cancel()
}

// finishTransfers stays for as long as any transfer is being repaired. A thread that was left in
// the middle of one would take the count of the last piece for that of its whole call.
func (s *server) finishTransfers() {
	for s.isTransferring() {
		<-s.stops
		s.handleStops()
	}
}
