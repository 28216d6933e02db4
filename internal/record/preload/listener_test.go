package preload

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func newListener(t *testing.T) (l *listener, path string) {
	t.Helper()
	path = filepath.Join(shortFolder(t), "socket")
	l = must(listen(path, os.Getuid()))
	t.Cleanup(l.close)
	return l, path
}

func senders(l *listener) (pids []int) {
	l.receive(func(pid, _ int) { pids = append(pids, pid) })
	return pids
}

func openDescriptors() int { return len(must(os.ReadDir("/proc/self/fd"))) }

func TestADescriptorComesWithItsSenderHoweverLateItIsSent(t *testing.T) {
	l, path := newListener(t)
	connection := connect(t, path)
	if got := senders(l); got != nil {
		t.Fatalf("got %v before anything was sent", got)
	}
	send(t, connection, newWriter(t).fd)
	if got := senders(l); !slices.Equal(got, []int{os.Getpid()}) || len(l.silent) != 0 {
		t.Errorf("got %v", got)
	}
}

func TestOnlyTheOwnerIsHeard(t *testing.T) {
	l, path := newListener(t)
	if mode := must(os.Stat(path)).Mode().Perm(); mode != 0o600 {
		t.Errorf("the socket's mode is %v", mode)
	}
	l.owner++
	send(t, connect(t, path), newWriter(t).fd)
	if got := senders(l); got != nil {
		t.Errorf("got %v", got)
	}
}

func TestConnectionsCostFewDescriptors(t *testing.T) {
	l, path := newListener(t)
	fd := newWriter(t).fd
	before := openDescriptors()
	const silent = maxSilent + 50
	for range silent {
		connect(t, path)
		senders(l)
	}
	send(t, connect(t, path), fd, fd)
	send(t, connect(t, path), slices.Repeat([]int{fd}, 100)...)
	send(t, connect(t, path), fd)
	got := senders(l)
	const ownEnds = silent + 3
	if kept := openDescriptors() - before - ownEnds; len(got) != 1 || kept > maxSilent {
		t.Errorf("%d were heard, and %d descriptors are kept", len(got), kept)
	}
}

func TestAStoppedTracerLeavesTheJobRoomToSendDescriptors(t *testing.T) {
	const usualLimit = 1024
	_, path := newListener(t)
	for range usualLimit {
		fd := must(unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0))
		err := unix.Connect(fd, &unix.SockaddrUnix{Name: path})
		succeed(t, unix.Close(fd))
		if errors.Is(err, unix.EAGAIN) {
			return
		}
		succeed(t, err)
	}
	t.Errorf("%d memfds can wait in the socket", usualLimit)
}

func TestOnlyASealedMemfdOfTheLibraryIsMapped(t *testing.T) {
	file := must(os.Create(filepath.Join(t.TempDir(), "file")))
	defer file.Close()
	succeed(t, file.Truncate(int64(sharedSize)))
	otherVersion := newWriter(t)
	otherVersion.header.version++
	for name, fd := range map[string]int{
		"a plain file":      int(file.Fd()),
		"one that shrinks":  newMemfd(t, sharedSize, allSeals&^unix.F_SEAL_SHRINK),
		"a short one":       newMemfd(t, sharedSize-1, allSeals),
		"a read-only one":   newMemfd(t, sharedSize, allSeals|unix.F_SEAL_WRITE),
		"another version's": otherVersion.fd,
	} {
		if _, err := mapMemory(fd); err == nil {
			t.Errorf("%s was mapped", name)
		}
	}
}
