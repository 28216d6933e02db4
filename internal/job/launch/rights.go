package launch

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Act runs a function with the user's rights to files. It runs it unchanged if u is nil.
func (u *User) Act(action func() error) error {
	if u == nil {
		return action()
	}
	// These three calls change one thread only.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	groups, err := unix.Getgroups()
	if err != nil {
		return err
	}
	defer setFileIdentity(unix.Geteuid(), unix.Getegid(), groups)
	setFileIdentity(u.UID, u.GID, u.Groups)
	return action()
}

func setFileIdentity(uid, gid int, groups []int) {
	_ = unix.Setgroups(groups)
	_ = unix.Setfsgid(gid)
	_ = unix.Setfsuid(uid)
}

// Owner returns the ids that the user's files have.
func (u *User) Owner() (uid, gid int) { return u.UID, u.GID }
