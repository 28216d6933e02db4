package launch

import (
	"fmt"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Act runs a function with the user's rights to files, and returns its error. Only the calling
// goroutine has those rights, not one that it starts. If they can't be had, the function is not run.
// If u is nil, no rights change.
func (u *User) Act(action func() error) error {
	if u == nil {
		return action()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	groups, err := unix.Getgroups()
	if err != nil {
		return err
	}
	defer func() { _ = setFileIdentity(unix.Geteuid(), unix.Getegid(), groups) }() // the ids can always go back
	if err := setFileIdentity(u.UID, u.GID, u.Groups); err != nil {
		return fmt.Errorf("taking the rights of user %d: %w", u.UID, err)
	}
	return action()
}

// setFileIdentity changes the calling thread only.
func setFileIdentity(uid, gid int, groups []int) error {
	groupsErr := unix.Setgroups(groups)
	_ = unix.Setfsgid(gid)
	_ = unix.Setfsuid(uid)
	// Those two report no failure, but a call with no valid id returns the present one.
	const noID = -1
	gidNow, _ := unix.SetfsgidRetGid(noID)
	uidNow, _ := unix.SetfsuidRetUid(noID)
	if gidNow != gid || uidNow != uid {
		return unix.EPERM
	}
	return groupsErr
}

// Owner returns the ids that the user's files have.
func (u *User) Owner() (uid, gid int) { return u.UID, u.GID }

// become makes the whole process the user's, for good. If u is nil, it does nothing.
func (u *User) become() error {
	if u == nil {
		return nil
	}
	if err := syscall.Setgroups(u.Groups); err != nil {
		return err
	}
	if err := syscall.Setgid(u.GID); err != nil {
		return err
	}
	return syscall.Setuid(u.UID)
}
