// Package guardian holds a job's threads at exec, fork and library load, until the probes are in
// place. To hold a thread is to leave it in a ptrace stop. It is for the programs that don't have the
// preloaded library, which waits by itself.
//
// The guardian is a process of its own that has the job under ptrace. If mrtrace dies or stalls,
// the guardian lets the job go on; if the guardian dies, the kernel does. Mrtrace calls [Start]
// and answers each [Request]; the other process runs [Main].
//
// Ptrace has two effects that the job must not notice. Signals that it ignores interrupt its
// system calls (see repair.go), and it can't use ptrace itself (see handover.go).
//
// The package needs Linux on x86-64 or arm64.
package guardian

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/host/privilege"
)

// Name is the guardian's program name. It leaves out "mrtrace" so that
// `pkill -9 mrtrace` leaves it to release the job.
const Name = "mrt-guardian"

// Patience is the longest that a thread is held.
const Patience = 10 * time.Second

// Guardian is mrtrace's handle on a running guardian. One goroutine may call Next while others
// call the other methods.
type Guardian struct {
	command *exec.Cmd
	socket  *os.File
}

// Capabilities are those that the guardian keeps, for its table of holds.
const Capabilities = privilege.BPF | privilege.SysAdmin

// Start puts a process under a new guardian, which is this executable run under [Name]. With a pid
// of 0 the guardian holds nothing until [Guardian.Seize], and only reports signals.
// It gets a copy of holds, the descriptor of its [Holds]. It only keeps open its copy of kept, which may be nil.
// If ptrace is refused, the error wraps the errno.
func Start(pid int, holds, kept *os.File) (*Guardian, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	ours := os.NewFile(uintptr(fds[0]), "guardian")
	theirs := os.NewFile(uintptr(fds[1]), "mrtrace")
	command := &exec.Cmd{
		Path:       "/proc/self/exe",
		Args:       []string{Name, strconv.Itoa(pid)},
		ExtraFiles: []*os.File{theirs, holds, kept}, // from socketFD on
		// The file may have none, if mrtrace's own were ambient.
		SysProcAttr: &syscall.SysProcAttr{AmbientCaps: privilege.ToHandOn(Capabilities)},
	}
	err = command.Start()
	_ = theirs.Close()
	if err != nil {
		return nil, errors.Join(err, ours.Close())
	}

	g := &Guardian{command: command, socket: ours}
	if err := g.awaitStart(); err != nil {
		g.Stop()
		return nil, err
	}
	return g, nil
}

func (g *Guardian) awaitStart() error {
	reply, err := receive(g.socket)
	if err != nil {
		return err
	}
	if reply.Value != 0 {
		return fmt.Errorf("ptrace: %w", syscall.Errno(reply.Value))
	}
	return nil
}

// PID is the guardian's process id.
func (g *Guardian) PID() int { return g.command.Process.Pid }

// Next waits for a request. It fails once the guardian has ended or has been stopped.
func (g *Guardian) Next() (Request, error) { return receive(g.socket) }

// Answer lets the thread of a request go on, and those of all earlier ones.
func (g *Guardian) Answer(r Request) { _ = send(g.socket, r) }

// Seize puts one more thread under the guardian, with all that comes of it. [Changed] or [Unchanged] follows.
func (g *Guardian) Seize(tid int) { _ = send(g.socket, Request{Topic: seize, Value: int32(tid)}) }

// LetGo undoes Seize for that thread alone. [Changed] or [Unchanged] follows.
func (g *Guardian) LetGo(tid int) { _ = send(g.socket, Request{Topic: letGo, Value: int32(tid)}) }

// Stop makes the guardian let go of the job. The BPF programs must have been told first to hold no
// more threads. Stop waits a few seconds at most: a guardian that has a transfer to finish stays.
func (g *Guardian) Stop() {
	const (
		sendTimeout = time.Second
		exitTimeout = 3 * time.Second
	)
	_ = g.socket.SetWriteDeadline(time.Now().Add(sendTimeout))
	_ = send(g.socket, Request{Topic: dismissed})
	_ = g.socket.Close()

	ended := make(chan struct{})
	go func() {
		_ = g.command.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(exitTimeout):
	}
}
