// Package gate is the socket at which the preloaded library waits for probes. It does for a job what the guardian
// does, without ptrace. preload/gate.h has the other side, and the protocol.
//
// The package needs Linux.
package gate

import (
	"encoding/binary"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
)

// Reason is why a thread waits.
type Reason uint32

// The reasons, as in preload/gate.h.
const (
	Started Reason = iota
	Forked
	Loaded
	WantsGuardian
	LeavesGuardian
	WantsGuardianForAll
)

// Patience is the longest that a thread waits, and that any does after the last ShowLife.
const Patience = 10 * time.Second

// maxWaiters bounds the descriptors that a job can make mrtrace hold. The rest wait in the socket's backlog.
const maxWaiters = 256

// Gate hears only the job's user.
type Gate struct {
	listener *net.UnixListener
	owner    int
	places   chan struct{}
	closed   chan struct{}
}

// Waiter is a thread that has come to the gate.
type Waiter struct {
	PID, TID int
	Reason   Reason

	connection *net.UnixConn
	gate       *Gate
}

// Open makes the socket, in a folder in which no other user can write.
func Open(path string, owner int) (*Gate, error) {
	listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	g := &Gate{listener: listener, owner: owner, places: make(chan struct{}, maxWaiters), closed: make(chan struct{})}
	const sameGroup = -1
	if err := errors.Join(os.Chmod(path, 0o600), os.Lchown(path, owner, sameGroup)); err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

// Serve calls arrive for each waiter, on a goroutine that spawn starts, until the gate is closed.
func (g *Gate) Serve(spawn func(func()), arrive func(*Waiter)) {
	for {
		select {
		case g.places <- struct{}{}:
		case <-g.closed:
			return
		}
		connection, err := g.listener.AcceptUnix()
		if err != nil { // for want of descriptors, unless it is closed
			<-g.places
			time.Sleep(10 * time.Millisecond)
			continue
		}
		spawn(func() {
			w := &Waiter{connection: connection, gate: g}
			if w.read() {
				arrive(w)
			} else {
				w.Release(false)
			}
		})
	}
}

// read fills in the waiter, and reports whether its message is one of the library's and comes from the job's user.
func (w *Waiter) read() bool {
	var message struct {
		Reason Reason
		TID    int32
	}
	_ = w.connection.SetReadDeadline(time.Now().Add(Patience))
	if binary.Read(w.connection, binary.NativeEndian, &message) != nil || message.Reason > WantsGuardianForAll {
		return false
	}
	raw, err := w.connection.SyscallConn()
	if err != nil {
		return false
	}
	_ = raw.Control(func(fd uintptr) { w.PID = proc.PeerPID(int(fd), w.gate.owner) })
	if w.PID == 0 {
		return false
	}
	w.TID = w.PID
	w.Reason = message.Reason
	// The thread's id is only the job's word, and is in the job's pid namespace.
	if w.Reason >= WantsGuardian && proc.Task(message.TID).PID() == w.PID {
		w.TID = int(message.TID)
	}
	return true
}

// Release lets the thread go on with an answer, and reports whether it had waited until now.
func (w *Waiter) Release(answer bool) (hasWaited bool) {
	err := binary.Write(w.connection, binary.NativeEndian, answer)
	_ = w.connection.Close()
	<-w.gate.places
	return err == nil
}

// IsOutOfReach reports whether a thread is known to have another user or root folder by now.
func (g *Gate) IsOutOfReach(thread proc.Task) bool {
	_, err := os.Stat(filepath.Join(thread.Root(), g.listener.Addr().String()))
	if _, rootErr := os.Stat(thread.Root()); errors.Is(err, os.ErrNotExist) && rootErr == nil {
		return true
	}
	uid := thread.UID()
	return uid >= 0 && uid != g.owner
}

// ShowLife tells the job that mrtrace is still worth waiting for.
func (g *Gate) ShowLife() {
	now := time.Now()
	_ = os.Chtimes(g.listener.Addr().String(), now, now)
}

// Close removes the socket. The threads that wait notice that within a moment.
func (g *Gate) Close() {
	if g.listener.Close() == nil {
		close(g.closed)
	}
}
