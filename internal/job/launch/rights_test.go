package launch

import (
	"errors"
	"io/fs"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestNothingIsDoneForAUserWhoseRightsCannotBeTaken(t *testing.T) {
	// The thread is never unlocked, so it ends with the test, and no other gets its capabilities.
	runtime.LockOSThread()
	var none [2]unix.CapUserData
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
		t.Fatal(err)
	}
	stranger := &User{UID: os.Getuid() + 1, GID: os.Getgid() + 1}
	err := stranger.Act(func() error {
		t.Error("the action ran with the caller's own rights")
		return nil
	})
	if !errors.Is(err, fs.ErrPermission) {
		t.Errorf("got %v", err)
	}
}
