package outfile

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// Owner is a user on whose behalf root creates files.
type Owner interface {
	// Act runs a function with the user's rights to files.
	Act(func() error) error
	// Owner returns the ids that the user's files have.
	Owner() (uid, gid int)
}

// createAsOwner runs a function that creates path, and leaves that to the owner. It tries the
// owner's rights first, since root has none on many network file systems. Whoever may use sudo may
// also write where only root can.
func (o Options) createAsOwner(path string, create func() error) error {
	if o.Owner == nil {
		return create()
	}
	err := o.Owner.Act(create)
	if o.OnlyAsOwner || !errors.Is(err, fs.ErrPermission) {
		return err
	}
	if err := create(); err != nil {
		return err
	}
	uid, gid := o.Owner.Owner()
	err = os.Lchown(path, uid, gid)
	if errors.Is(err, syscall.EINVAL) { // the owner has no id in this user namespace
		return nil
	}
	return err
}

// remove tries the caller's rights, where it may use them, and then the owner's.
func (o Options) remove(path string) {
	if !o.OnlyAsOwner {
		if err := os.Remove(path); err == nil {
			return
		}
	}
	if o.Owner != nil {
		_ = o.Owner.Act(func() error { return os.Remove(path) })
	}
}
