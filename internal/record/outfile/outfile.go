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

// File is an output file. It is not safe for concurrent use.
type File struct {
	Path    string
	Regular bool // as opposed to a pipe or a device

	options Options
	file    *os.File // nil until it is open
	size    int64
}

// Create makes a file that only its owner can read. If path is a folder or
// ends in a slash, the file goes in it under the given name.
func Create(path, name string, options Options) (*File, error) {
	f, err := Prepare(path, name, options)
	if err != nil {
		return nil, err
	}
	return f, f.Open()
}

// Prepare is the part of Create that leaves no file. Open is the rest.
func Prepare(path, name string, options Options) (*File, error) {
	f := &File{Path: path, options: options}
	if info, err := os.Stat(path); strings.HasSuffix(path, "/") || err == nil && info.IsDir() {
		f.Path = filepath.Join(path, name)
		if err != nil {
			if err := options.asOwner(path, func() error { return os.MkdirAll(path, 0o777) }); err != nil {
				return nil, explain(path, err)
			}
		}
	}
	info, err := os.Lstat(f.Path)
	switch exists := err == nil; {
	case exists && isStream(f.Path, info) && !options.OnlyAsOwner:
		// A pipe that has no reader yet is opened by the first Write.
		if f.file, err = os.OpenFile(f.Path, os.O_WRONLY|os.O_APPEND|syscall.O_NONBLOCK, 0); err != nil && !errors.Is(err, syscall.ENXIO) {
			return nil, explain(f.Path, err)
		}
	case exists && !options.Force, exists && !info.Mode().IsRegular() && info.Mode()&fs.ModeSymlink == 0:
		return nil, explain(f.Path, fs.ErrExist)
	default:
		f.Regular = true
	}
	return f, nil
}

// Open creates the file that was prepared.
func (f *File) Open() error {
	if !f.Regular {
		return nil
	}
	err := f.options.asOwner(f.Path, func() (err error) {
		if f.options.Force {
			if err := os.Remove(f.Path); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		f.file, err = os.OpenFile(f.Path, os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o600)
		return err
	})
	if err != nil {
		return explain(f.Path, err)
	}
	return nil
}

// Write adds all of data to a regular file, or none of it.
func (f *File) Write(data []byte) (n int, err error) {
	if f.file == nil && !f.Regular {
		if f.file, err = os.OpenFile(f.Path, os.O_WRONLY|os.O_APPEND, 0); err != nil {
			return 0, err
		}
	}
	if n, err = f.file.Write(data); err != nil && f.Regular && f.file.Truncate(f.size) == nil {
		n = 0
	}
	f.size += int64(n)
	return n, err
}

// Close can be the first to learn that a write to a network file system failed.
func (f *File) Close() error {
	if f.file == nil {
		return nil
	}
	return f.file.Close()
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

// Replace puts a new file with the given start in this one's place. If that fails, this one stays.
func (f *File) Replace(start []byte) error {
	next, err := Create(f.Path+"."+rand.Text()[:8]+".tmp", "", Options{Owner: f.options.Owner, OnlyAsOwner: f.options.OnlyAsOwner})
	if err != nil {
		return err
	}
	if _, err = next.Write(start); err == nil {
		err = next.file.Sync() // a network file system would refuse the data only after the old file is gone
	}
	if err == nil {
		err = f.options.asOwner(f.Path, func() error { return os.Rename(next.Path, f.Path) })
	}
	if err != nil {
		next.Discard()
		return err
	}
	_ = f.Close()
	f.file, f.size = next.file, next.size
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

// Discard closes the file, and removes it if Open made it.
func (f *File) Discard() {
	_ = f.Close()
	if !f.Regular || f.file == nil {
		return
	}
	remove := func() error { return os.Remove(f.Path) }
	if (f.options.OnlyAsOwner || remove() != nil) && f.options.Owner != nil {
		_ = f.options.Owner.Act(remove)
	}
}
