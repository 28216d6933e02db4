// Package lease has another process hold descriptors until a deadline.
//
// A probe stays for as long as its descriptor is open, and one on malloc makes a job hundreds of
// times slower. If mrtrace held those itself, stopping mrtrace would leave the job so. The holder
// is in a session of its own, where a stop from the terminal does not reach. It closes what is not
// renewed in time, and everything when mrtrace ends.
package lease

import (
	"encoding/binary"
	"errors"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Name is the program name under which mrtrace runs [Main].
const Name = "mrt-lease"

// ID is the number of a lease. None has 0.
type ID uint64

// A message is an ID and its deadline, on CLOCK_MONOTONIC. Descriptors that come with it join that lease.
const (
	messageSize     = 16
	mostDescriptors = 250 // in a message; the kernel takes 253
	socketFD        = 3   // in the holder
)

// Holder is the process that holds descriptors. It is not safe for concurrent use, and only Close waits for it.
type Holder struct {
	command *exec.Cmd
	socket  int
	last    ID
}

// Start starts a holder.
func Start() (*Holder, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(fds[1]), "mrtrace")
	defer theirs.Close()
	command := &exec.Cmd{
		Path:        "/proc/self/exe",
		Args:        []string{Name},
		Env:         []string{}, // so that it is not taken for a rank
		Dir:         "/",
		ExtraFiles:  []*os.File{theirs},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := command.Start(); err != nil {
		return nil, errors.Join(err, unix.Close(fds[0]))
	}
	return &Holder{command: command, socket: fds[0]}, nil
}

// Hold gives the holder copies of some descriptors, which it closes in their order at the deadline.
// The caller then closes its own.
func (h *Holder) Hold(descriptors []int, deadline time.Duration) (ID, error) {
	h.last++
	for some := range slices.Chunk(descriptors, mostDescriptors) {
		if err := h.send(h.last, deadline, unix.UnixRights(some...)); err != nil {
			return 0, err
		}
	}
	return h.last, nil
}

// Renew moves a deadline, unless it has passed. A deadline of 0 ends the lease.
func (h *Holder) Renew(id ID, deadline time.Duration) error { return h.send(id, deadline, nil) }

func (h *Holder) send(id ID, deadline time.Duration, rights []byte) error {
	message := binary.NativeEndian.AppendUint64(nil, uint64(id))
	message = binary.NativeEndian.AppendUint64(message, uint64(deadline))
	return unix.Sendmsg(h.socket, message, rights, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

// Close ends all leases, and returns once their descriptors are closed.
func (h *Holder) Close() {
	_ = unix.Close(h.socket)
	_ = h.command.Process.Signal(syscall.SIGCONT) // someone may have stopped it
	_ = h.command.Wait()
}
