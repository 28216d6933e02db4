package preload

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/host/proc"
)

const (
	// backlog is well below the usual RLIMIT_NOFILE of 1024. The memfds that wait for a stopped tracer count as
	// their user's descriptors in flight, and beyond that limit the kernel lets the job send none of its own.
	backlog = 512
	// maxAccepts bounds the work of one look at the socket.
	maxAccepts = 4096
	// maxSilent is how many connections are kept that have sent nothing yet. The oldest make room.
	maxSilent = 256
)

// listener takes the memfds that the job's processes send to a unix socket. It never blocks.
type listener struct {
	file   *os.File // for the poller
	fd     int
	owner  int          // the only user who is heard
	silent []connection // oldest first
}

// connection is one that has been accepted.
type connection struct {
	fd       int
	pid      int // in mrtrace's pid namespace
	accepted time.Time
}

// listen creates a socket that only its owner can connect to. Nobody else may write in its folder.
func listen(path string, owner int) (*listener, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	l := &listener{file: os.NewFile(uintptr(fd), path), fd: fd, owner: owner}
	err = unix.Bind(fd, &unix.SockaddrUnix{Name: path})
	if err == nil {
		err = giveTo(path, owner)
	}
	if err == nil {
		err = unix.Listen(fd, backlog)
	}
	if err != nil {
		l.close()
		return nil, fmt.Errorf("listening at %s: %w", path, err)
	}
	return l, nil
}

func giveTo(path string, owner int) error {
	if err := os.Chmod(path, 0o600); err != nil {
		return err
	}
	if owner == os.Geteuid() {
		return nil
	}
	const sameGroup = -1
	return os.Lchown(path, owner, sameGroup)
}

// watch calls wake whenever a connection comes, until the listener is closed. It has its own goroutine.
func (l *listener) watch(wake func()) {
	raw, err := l.file.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Read(func(uintptr) (isDone bool) {
		wake()
		return false
	})
}

// receive calls take with each descriptor that has come and its sender, in the order in which they
// connected. The descriptor may be anything, and is closed when take returns.
func (l *listener) receive(take func(pid, fd int)) {
	l.silent = slices.DeleteFunc(l.silent, func(c connection) bool { return c.finish(take) })
	for range maxAccepts {
		fd, _, err := unix.Accept4(l.fd, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		if err != nil {
			return
		}
		pid := proc.PeerPID(fd, l.owner)
		if pid == 0 {
			_ = unix.Close(fd)
			continue
		}
		c := connection{fd: fd, pid: pid, accepted: time.Now()}
		if isFinished := c.finish(take); !isFinished {
			l.keep(c)
		}
	}
}

func (l *listener) keep(c connection) {
	if len(l.silent) == maxSilent {
		_ = unix.Close(l.silent[0].fd)
		l.silent = slices.Delete(l.silent, 0, 1)
	}
	l.silent = append(l.silent, c)
}

// expectsMessage reports whether a process has just connected, and is likely to send in a moment.
func (l *listener) expectsMessage() bool {
	const moment = 100 * time.Millisecond
	return len(l.silent) > 0 && time.Since(l.silent[len(l.silent)-1].accepted) < moment
}

// finish reads the connection's one message and closes it, unless nothing has come yet.
func (c connection) finish(take func(pid, fd int)) (isFinished bool) {
	const sizeOfDescriptor = 4
	var message [1]byte                                       // the memory's header says the same
	control := make([]byte, unix.CmsgSpace(sizeOfDescriptor)) // the kernel closes what finds no room
	_, length, _, _, err := unix.Recvmsg(c.fd, message[:], control, unix.MSG_CMSG_CLOEXEC)
	if errors.Is(err, unix.EAGAIN) {
		return false
	}
	_ = unix.Close(c.fd)
	if err != nil {
		return true
	}
	fds := descriptorsIn(control[:length])
	if len(fds) == 1 {
		take(c.pid, fds[0])
	}
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
	return true
}

func descriptorsIn(control []byte) (fds []int) {
	messages, _ := unix.ParseSocketControlMessage(control)
	for _, message := range messages {
		rights, _ := unix.ParseUnixRights(&message)
		fds = append(fds, rights...)
	}
	return fds
}

// close refuses all later connections. It returns once watch calls wake no more.
func (l *listener) close() {
	_ = l.file.Close()
	for _, c := range l.silent {
		_ = unix.Close(c.fd)
	}
	l.silent = nil
}
