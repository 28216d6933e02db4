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

// lookInterval is how often the guardian looks whether mrtrace is still there, while that matters.
const lookInterval = 50 * time.Millisecond

// Main returns the main function of the guardian process. That calls openHolds on the
// descriptor that Start was given.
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
	t := &tracer{socket: os.NewFile(socketFD, "mrtrace"), holds: holds, tracees: map[int]*tracee{}, leaderless: map[int]bool{}}

	changes, seen := make(chan os.Signal, 1), make(chan os.Signal, 64)
	signal.Notify(changes, unix.SIGCHLD)
	signal.Notify(seen, launch.Relayed...)
	signal.Ignore(unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGPIPE)

	mrtrace := os.Getppid()
	var errno syscall.Errno
	if pid != 0 {
		t.tracees[pid] = &tracee{pid: pid}
		errno = ptrace(unix.PTRACE_SEIZE, pid, unix.PTRACE_O_TRACEFORK|unix.PTRACE_O_TRACEVFORK|unix.PTRACE_O_TRACECLONE|
			unix.PTRACE_O_TRACEEXEC|unix.PTRACE_O_TRACEEXIT|unix.PTRACE_O_TRACESYSGOOD)
	}
	if err := send(t.socket, Request{Topic: started, Value: int32(errno)}); err != nil || errno != 0 {
		return err
	}
	if isDismissed := t.serve(mrtrace, changes, seen); !isDismissed {
		t.outlast(mrtrace, changes)
	}
	t.finish()
	for t.isTransferring() {
		<-changes
		t.handleStops()
	}
	return nil
}

// serve holds threads until mrtrace dismisses the guardian or starts to die.
func (t *tracer) serve(mrtrace int, changes, seen <-chan os.Signal) (isDismissed bool) {
	answers := make(chan Request)
	go func() {
		defer close(answers)
		for {
			answer, err := receive(t.socket)
			if err != nil {
				return
			}
			answers <- answer
		}
	}()
	for {
		var overdue <-chan time.Time
		if len(t.held) > 0 {
			overdue = time.After(min(time.Until(t.held[0].deadline), lookInterval))
		}
		select {
		case <-changes:
			t.handleStops()
		case number := <-seen:
			t.tell(Request{Topic: SawSignal, Value: int32(number.(syscall.Signal))})
		case <-overdue:
			// A dying process can take seconds to get round to closing its socket, but it gives up its memory first.
			if statusField(mrtrace, "VmSize") == "" && statusField(mrtrace, "State") != "" {
				return false
			} else if time.Now().After(t.held[0].deadline) {
				t.stalled = true
				t.release(t.serial)
			}
		case answer, open := <-answers:
			if !open || answer.Topic == dismissed {
				return open
			}
			t.stalled = t.stalled && answer.Serial != t.serial
			t.release(answer.Serial)
		}
	}
}

// outlast stays until the kernel has closed all of a dying mrtrace's descriptors. Till then its
// programs send signals, and a SIGSTOP that came as the guardian left would stop the job for good.
func (t *tracer) outlast(mrtrace int, changes <-chan os.Signal) {
	t.stalled = true
	t.release(t.serial)
	for len(t.tracees) > 0 && os.Getppid() == mrtrace {
		select {
		case <-changes:
			t.handleStops()
		case <-time.After(lookInterval):
		}
	}
}

// finish takes the signals that are still on their way, since exiting would deliver them.
func (t *tracer) finish() {
	t.stalled = true
	t.release(t.serial)
	const quiet, longest = 20 * time.Millisecond, 2 * time.Second
	for start := time.Now(); len(t.tracees) > 0 && time.Since(start) < longest; time.Sleep(time.Millisecond) {
		t.handleStops()
		if time.Since(start) > quiet && len(t.holds.Waiting()) == 0 {
			return
		}
	}
	t.holds.Cancel()
}

// tell never blocks for long: mrtrace may be stopped.
func (t *tracer) tell(r Request) bool {
	_ = t.socket.SetWriteDeadline(time.Now().Add(Patience / 10))
	return send(t.socket, r) == nil
}
