// Package outfile creates output files that overwrite nothing unasked and
// that no planted link redirects.
package outfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Owner is a user on whose behalf root creates files.
type Owner interface {
	Act(func() error) error
	Owner() (uid, gid int)
}

// Options says how to create a file.
type Options struct {
	Force bool
	Owner Owner // nil for the caller
	// OnlyAsOwner is for an owner who is not trusted with root's rights, and may have chosen the path.
	OnlyAsOwner bool
}

// File is an output file.
type File struct {
	*os.File
	Path    string
	Regular bool // as opposed to a pipe or a device
	options Options
}

// Create makes a file that only its owner can read. If path is a folder or
// ends in a slash, the file goes in it under the given name.
func Create(path, name string, options Options) (*File, error) {
	f := &File{Path: path, options: options}
	if info, err := os.Stat(path); strings.HasSuffix(path, "/") || err == nil && info.IsDir() {
		f.Path = filepath.Join(path, name)
		if err != nil {
			if err := options.asOwner(path, func() error { return os.MkdirAll(path, 0o777) }); err != nil {
				return nil, explain(path, err)
			}
		}
	}
	if err := f.open(); err != nil {
		return nil, explain(f.Path, err)
	}
	return f, nil
}

func (f *File) open() (err error) {
	info, err := os.Lstat(f.Path)
	switch exists := err == nil; {
	case exists && isStream(f.Path, info) && !f.options.OnlyAsOwner:
		f.File, err = os.OpenFile(f.Path, os.O_WRONLY|os.O_APPEND, 0)
		return err
	case exists && !f.options.Force, exists && !info.Mode().IsRegular() && info.Mode()&fs.ModeSymlink == 0:
		return fs.ErrExist
	}
	f.Regular = true
	return f.options.asOwner(f.Path, func() (err error) {
		if f.options.Force {
			if err := os.Remove(f.Path); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		f.File, err = os.OpenFile(f.Path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		return err
	})
}

// isStream accepts pipes and character devices, and the system's links to open descriptors.
func isStream(path string, info fs.FileInfo) bool {
	folder := filepath.Dir(filepath.Clean(path))
	return info.Mode()&(fs.ModeNamedPipe|fs.ModeCharDevice) != 0 ||
		info.Mode()&fs.ModeSymlink != 0 && (folder == "/dev" || folder == "/dev/fd" || folder == "/proc/self/fd")
}

// asOwner tries the owner's rights first, since root has none on many network
// file systems. Whoever may use sudo may also write where only root can.
func (o Options) asOwner(path string, create func() error) error {
	if o.Owner == nil {
		return create()
	}
	if err := o.Owner.Act(create); o.OnlyAsOwner || !errors.Is(err, fs.ErrPermission) {
		return err
	}
	if err := create(); err != nil {
		return err
	}
	uid, gid := o.Owner.Owner()
	return os.Lchown(path, uid, gid)
}

func explain(path string, err error) error {
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists already; choose another path with -o, or overwrite it with --force", path)
	}
	var errno syscall.Errno
	if errors.As(err, &errno) {
		err = errno
	}
	return fmt.Errorf("can't write %s: %w; choose a writable place with -o", path, err)
}

// Replace puts a new file in this one's place once fill has written its start.
// If that fails, this one stays.
func (f *File) Replace(fill func(*os.File) error) error {
	next, err := Create(f.Path+"."+rand.Text()[:8]+".tmp", "", Options{Owner: f.options.Owner, OnlyAsOwner: f.options.OnlyAsOwner})
	if err != nil {
		return err
	}
	if err = fill(next.File); err == nil {
		err = f.options.asOwner(f.Path, func() error { return os.Rename(next.Path, f.Path) })
	}
	if err != nil {
		next.Discard()
		return err
	}
	_ = f.Close()
	f.File = next.File
	return nil
}

// SizeInMemory returns nil, or for a file on tmpfs a function that gives its size. Any goroutine may call that.
func (f *File) SizeInMemory() func() int64 {
	const tmpfsMagic = 0x01021994
	var system syscall.Statfs_t
	if !f.Regular || syscall.Statfs(f.Path, &system) != nil || system.Type != tmpfsMagic {
		return nil
	}
	return func() int64 {
		if info, err := os.Stat(f.Path); err == nil {
			return info.Size()
		}
		return 0
	}
}

// Discard closes the file and removes it.
func (f *File) Discard() {
	_ = f.Close()
	if !f.Regular {
		return
	}
	remove := func() error { return os.Remove(f.Path) }
	if (f.options.OnlyAsOwner || remove() != nil) && f.options.Owner != nil {
		_ = f.options.Owner.Act(remove)
	}
}
