package proc

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestPeerPID(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(pair[0])
	defer unix.Close(pair[1])
	for _, c := range []struct {
		name              string
		socket, uid, want int
	}{
		{"the user's", pair[0], os.Geteuid(), os.Getpid()},
		{"another user's", pair[0], os.Geteuid() + 1, 0},
		{"no socket", -1, os.Geteuid(), 0},
	} {
		if got := PeerPID(c.socket, c.uid); got != c.want {
			t.Errorf("%s: got pid %d, want %d", c.name, got, c.want)
		}
	}
}
