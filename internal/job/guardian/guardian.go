// Package guardian holds a job's threads at exec, fork and library load, until
// the probes are in place.
//
// The guardian is a process of its own that has the job under ptrace. If
// mrtrace dies or stalls, it lets the job go on; if it dies itself, the kernel
// does. This file is mrtrace's end of the conversation.
package guardian

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Name is the guardian's program name. It leaves out "mrtrace" so that
// `pkill -9 mrtrace` leaves it to release the job.
const Name = "mrt-guardian"

// Patience is the longest that a thread is held.
const Patience = 10 * time.Second

const socketFD, holdsFD = 3, 4

// Topic is what a Request is about.
type Topic int32

// The topics. The first two hold a thread until they are answered.
const (
	CatchUp       Topic = iota // handle the records that are in the ring
	ThreadExiting              // Value is about to end while its process goes on
	SawSignal                  // Value was sent to the whole process group
	started                    // Value is 0 or an errno
	dismissed                  // from mrtrace: its programs hold no more threads
)

// Request is a message from the guardian.
type Request struct {
	Topic  Topic
	Value  int32
	Serial uint64
}

func send(w io.Writer, r Request) error { return binary.Write(w, binary.NativeEndian, r) }

func receive(from io.Reader) (r Request, err error) {
	err = binary.Read(from, binary.NativeEndian, &r)
	return r, err
}

// Guardian is a running guardian.
type Guardian struct {
	command *exec.Cmd
	socket  *os.File
}

// Start puts a process under a new guardian, or none for 0. Holds is from bpf.Programs.HoldsFile.
func Start(pid int, holds *os.File) (*Guardian, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	g, theirs := &Guardian{socket: os.NewFile(uintptr(fds[0]), "guardian")}, os.NewFile(uintptr(fds[1]), "mrtrace")
	g.command = &exec.Cmd{Path: "/proc/self/exe", Args: []string{Name, fmt.Sprint(pid)}, ExtraFiles: []*os.File{theirs, holds}}
	err = g.command.Start()
	_ = theirs.Close()
	if err != nil {
		return nil, errors.Join(err, g.socket.Close())
	}
	reply, err := receive(g.socket)
	if err == nil && reply.Value != 0 {
		err = fmt.Errorf("ptrace: %w", syscall.Errno(reply.Value))
	}
	if err != nil {
		g.Stop()
		return nil, err
	}
	return g, nil
}

// PID is the guardian's process id.
func (g *Guardian) PID() int { return g.command.Process.Pid }

// Next waits for a request. It fails once the guardian has ended.
func (g *Guardian) Next() (Request, error) { return receive(g.socket) }

// Answer lets the thread of a request go on, and those of all earlier ones.
func (g *Guardian) Answer(r Request) { _ = send(g.socket, r) }

// Stop makes the guardian let go of the job. The programs must have been told first. It stays if it has a transfer to finish.
func (g *Guardian) Stop() {
	_ = g.socket.SetWriteDeadline(time.Now().Add(time.Second))
	_ = send(g.socket, Request{Topic: dismissed})
	_ = g.socket.Close()
	ended := make(chan struct{})
	go func() {
		_ = g.command.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(3 * time.Second):
	}
}
