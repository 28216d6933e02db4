package privilege

import (
	"errors"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/host/proc"
)

// Impersonate runs a function of root's under a user's ids, with only the capabilities for tracing. That opens what is
// closed to root: a home behind root_squash, and a FUSE mount, which asks for all of a thread's ids. Only the calling
// goroutine changes.
func Impersonate(user proc.Credentials, action func()) error {
	if !IsRoot() {
		return unix.EPERM
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	groups, err := unix.Getgroups()
	if err != nil {
		return err
	}
	own := proc.Credentials{UID: 0, GID: unix.Getegid(), Groups: groups}
	if err := unix.Prctl(unix.PR_SET_KEEPCAPS, 1, 0, 0, 0); err != nil {
		return err
	}
	defer func() {
		if err := errors.Join(setEffective(Granted), setIDs(own), setEffective(Granted)); err != nil {
			panic(err) // the permitted set is whole, so the ids can always go back
		}
	}()
	if err := errors.Join(setIDs(user), setEffective(Granted&ForTracing)); err != nil {
		return err
	}
	action()
	return nil
}

// setIDs changes the calling thread only, which package syscall won't do.
func setIDs(to proc.Credentials) error {
	if err := unix.Setgroups(to.Groups); err != nil {
		return err
	}
	for _, call := range []struct{ number, id uintptr }{
		{unix.SYS_SETRESGID, uintptr(to.GID)},
		{unix.SYS_SETRESUID, uintptr(to.UID)},
	} {
		if _, _, errno := unix.RawSyscall(call.number, call.id, call.id, call.id); errno != 0 {
			return errno
		}
	}
	return nil
}

func setEffective(s Set) error {
	data := capUserData{
		{Effective: uint32(s), Permitted: uint32(Granted)},
		{Effective: uint32(s >> 32), Permitted: uint32(Granted >> 32)},
	}
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &data[0])
}
