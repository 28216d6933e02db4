package guardian

import (
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyTransfersThatWouldHaveGoneOnAreFinished(t *testing.T) {
	socket := func(socketType int) uint64 {
		fds := must(unix.Socketpair(unix.AF_UNIX, socketType|unix.SOCK_CLOEXEC, 0))
		t.Cleanup(func() {
			_ = unix.Close(fds[0])
			_ = unix.Close(fds[1])
		})
		return uint64(fds[0])
	}
	stream := socket(unix.SOCK_STREAM)
	file := must(os.CreateTemp(t.TempDir(), ""))
	defer file.Close()

	const address, length, done = 0x1000, 100, 30
	self := &tracee{pid: os.Getpid()}
	for _, c := range []struct {
		name      string
		number    int64
		fd, flags uint64
		goesOn    bool
	}{
		{"write", unix.SYS_WRITE, stream, 0, true},
		{"write to a file", unix.SYS_WRITE, uint64(file.Fd()), 0, false},
		{"write that does not block", unix.SYS_WRITE, socket(unix.SOCK_STREAM | unix.SOCK_NONBLOCK), 0, false},
		{"write of a datagram", unix.SYS_WRITE, socket(unix.SOCK_DGRAM), 0, false},
		{"send", unix.SYS_SENDTO, stream, unix.MSG_NOSIGNAL, true},
		{"send that does not wait", unix.SYS_SENDTO, stream, unix.MSG_DONTWAIT, false},
		{"recv", unix.SYS_RECVFROM, stream, 0, false},
		{"recv of all", unix.SYS_RECVFROM, stream, unix.MSG_WAITALL, true},
		{"peek at all", unix.SYS_RECVFROM, stream, unix.MSG_WAITALL | unix.MSG_PEEK, false},
		{"read", unix.SYS_READ, stream, 0, false},
	} {
		var want []systemCall
		if c.goesOn {
			want = []systemCall{{c.number, [6]uint64{c.fd, address + done, length - done, c.flags}}}
		}
		call := systemCall{c.number, [6]uint64{c.fd, address, length, c.flags}}
		if got := self.piecesLeft(call, done); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", c.name, got, want)
		}
		if got := self.piecesLeft(call, length); got != nil {
			t.Errorf("%s, when all is done: got %v", c.name, got)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
