package lease

import (
	"io"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) {
	if os.Args[0] == Name {
		if Main(nil) != nil {
			os.Exit(1)
		}
		os.Exit(0)
	}
	m.Run()
}

// holdPipe leases a pipe's writing end, so that the other comes to its end when the lease does.
func holdPipe(t *testing.T, h *Holder, deadline time.Duration) (ID, *os.File) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	t.Cleanup(func() { _ = reader.Close() })
	id, err := h.Hold([]int{int(writer.Fd())}, deadline)
	if err != nil {
		t.Fatal(err)
	}
	return id, reader
}

func awaitEnd(t *testing.T, pipe *os.File) {
	t.Helper()
	_ = pipe.SetReadDeadline(time.Now().Add(time.Minute))
	if _, err := io.ReadAll(pipe); err != nil {
		t.Fatal(err)
	}
}

func isHeld(pipe *os.File) bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(pipe.Fd()), Events: unix.POLLIN}}, 0)
	return ready == 0
}

func TestALeaseEndsAtItsDeadlineOrWhenItIsTold(t *testing.T) {
	h, err := Start()
	if err != nil {
		t.Fatal(err)
	}
	_, lasting := holdPipe(t, h, now()+time.Hour)
	id, ended := holdPipe(t, h, now()+time.Hour)
	_, lapsing := holdPipe(t, h, now()+50*time.Millisecond)

	awaitEnd(t, lapsing)
	if !isHeld(ended) {
		t.Error("one lease has ended another")
	}
	if err := h.Renew(id, 0); err != nil {
		t.Fatal(err)
	}
	awaitEnd(t, ended)
	if !isHeld(lasting) {
		t.Error("one lease has ended another")
	}
	h.Close()
	if isHeld(lasting) {
		t.Error("a lease has outlasted Close")
	}
}
