// Package outfile creates output files that overwrite nothing unasked and
// that no planted link redirects.
//
// The errors of Create, Prepare and Open are for the user: they give the cause and the fix.
package outfile

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Options says how to create a file.
type Options struct {
	// Force replaces a regular file or a link that is at the path. A link is never followed.
	Force bool
	// Owner gets the file. It is nil for the caller.
	Owner Owner
	// OnlyAsOwner is for an owner who is not trusted with root's rights, and may have chosen the path.
	OnlyAsOwner bool
}

// File is an output file. It is not safe for concurrent use.
type File struct {
	// Path is that of the file, also where a folder was asked for.
	Path string
	// Regular is false for a stream: a pipe or a device that was there already.
	Regular bool

	options Options
	file    *os.File // nil until it is open
	size    int64    // of what has been written
}

const appendOnly = os.O_WRONLY | os.O_APPEND

// Create makes a file that only its owner can read. If path is a folder or
// ends in a slash, the file goes in it under the given name.
func Create(path, name string, options Options) (*File, error) {
	f, err := Prepare(path, name, options)
	if err != nil {
		return nil, err
	}
	return f, f.Open()
}

// WriteWhole is like Create for contents that are of use only if they are whole. It leaves no file that is half
// written, and one that Force is to replace stays until then. It returns the file's path.
func WriteWhole(path, name string, options Options, write func(io.Writer) error) (string, error) {
	f, err := Prepare(path, name, options)
	if err != nil {
		return "", err
	}
	if _, err := os.Lstat(f.Path); err == nil && f.Regular {
		var contents bytes.Buffer
		if err := write(&contents); err != nil {
			return "", err
		}
		if err := f.Replace(contents.Bytes()); err != nil {
			return "", err
		}
		return f.Path, f.Close()
	}
	if err := f.Open(); err != nil {
		return "", err
	}
	if err := errors.Join(write(f), f.Close()); err != nil {
		f.Discard()
		return "", err
	}
	return f.Path, nil
}

// Prepare is the part of Create that leaves no file, though it makes the folder. Open is the rest.
func Prepare(path, name string, options Options) (*File, error) {
	path, err := placeInFolder(path, name, options)
	if err != nil {
		return nil, err
	}
	info, err := os.Lstat(path)
	exists := err == nil
	if exists && isStream(path, info) && !options.OnlyAsOwner {
		return openStream(path, options)
	}
	if exists && (!options.Force || !isReplaceable(info)) {
		return nil, explain(path, fs.ErrExist)
	}
	return &File{Path: path, Regular: true, options: options}, nil
}

// placeInFolder returns path, or if that stands for a folder the name in it. It makes a folder that is missing.
func placeInFolder(path, name string, options Options) (string, error) {
	info, err := os.Stat(path)
	exists := err == nil
	isFolder := strings.HasSuffix(path, "/") || exists && info.IsDir()
	if !isFolder {
		return path, nil
	}
	if !exists {
		err := options.createAsOwner(path, func() error { return os.MkdirAll(path, 0o777) })
		if err != nil {
			return "", explain(path, err)
		}
	}
	return filepath.Join(path, name), nil
}

// descriptorFolders have the system's links to open descriptors, such as /dev/stdout.
var descriptorFolders = []string{"/dev", "/dev/fd", "/proc/self/fd"}

// isStream accepts pipes and character devices, and the system's links to open descriptors.
func isStream(path string, info fs.FileInfo) bool {
	if info.Mode()&(fs.ModeNamedPipe|fs.ModeCharDevice) != 0 {
		return true
	}
	return isLink(info) && slices.Contains(descriptorFolders, filepath.Dir(filepath.Clean(path)))
}

func isReplaceable(info fs.FileInfo) bool { return info.Mode().IsRegular() || isLink(info) }

func isLink(info fs.FileInfo) bool { return info.Mode()&fs.ModeSymlink != 0 }

// openStream does not wait. A pipe that has no reader yet is opened by the first Write.
func openStream(path string, options Options) (*File, error) {
	file, err := os.OpenFile(path, appendOnly|syscall.O_NONBLOCK, 0)
	lacksReader := errors.Is(err, syscall.ENXIO)
	if err != nil && !lacksReader {
		return nil, explain(path, err)
	}
	return &File{Path: path, options: options, file: file}, nil
}

// Open creates the file that was prepared. For a stream it does nothing.
func (f *File) Open() error {
	if !f.Regular {
		return nil
	}
	if err := f.options.createAsOwner(f.Path, f.createAnew); err != nil {
		return explain(f.Path, err)
	}
	return nil
}

// createAnew never opens what is there: O_EXCL follows no link.
func (f *File) createAnew() (err error) {
	if f.options.Force {
		err = os.Remove(f.Path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	f.file, err = os.OpenFile(f.Path, appendOnly|os.O_CREATE|os.O_EXCL, 0o600)
	return err
}

// Write adds all of data to a regular file, or none of it. On a pipe it waits for a reader.
func (f *File) Write(data []byte) (n int, err error) {
	if f.file == nil && !f.Regular {
		f.file, err = os.OpenFile(f.Path, appendOnly, 0)
		if err != nil {
			return 0, err
		}
	}
	n, err = f.file.Write(data)
	if err != nil && f.Regular {
		if undoErr := f.file.Truncate(f.size); undoErr == nil {
			n = 0
		}
	}
	f.size += int64(n)
	return n, err
}

// Replace puts a new file with the given start in this one's place. If that fails, this one stays.
// It is for regular files.
func (f *File) Replace(start []byte) error {
	options := f.options
	options.Force = false
	next, err := Create(f.Path+"."+rand.Text()[:8]+".tmp", "", options)
	if err != nil {
		return err
	}
	if err := next.writeAndRename(start, f.Path); err != nil {
		next.Discard()
		return err
	}
	_ = f.Close()
	f.file = next.file
	f.size = next.size
	return nil
}

func (f *File) writeAndRename(data []byte, path string) error {
	if _, err := f.Write(data); err != nil {
		return err
	}
	// A network file system would refuse the data only after the old file is gone.
	if err := f.file.Sync(); err != nil {
		return err
	}
	return f.options.createAsOwner(path, func() error { return os.Rename(f.Path, path) })
}

// SizeInMemory returns nil, or for a file on tmpfs a function that gives its size in bytes.
// Any goroutine may call that.
func (f *File) SizeInMemory() func() int64 {
	if !f.Regular || !isOnTmpfs(f.Path) {
		return nil
	}
	return func() int64 {
		info, err := os.Stat(f.Path)
		if err != nil {
			return 0
		}
		return info.Size()
	}
}

func isOnTmpfs(path string) bool {
	const tmpfsMagic = 0x01021994
	var system syscall.Statfs_t
	err := syscall.Statfs(path, &system)
	return err == nil && system.Type == tmpfsMagic
}

// Close closes the file, if it is open. It can be the first to learn that a write to a network
// file system failed.
func (f *File) Close() error {
	if f.file == nil {
		return nil
	}
	return f.file.Close()
}

// Discard closes the file, and removes it if Open made it.
func (f *File) Discard() {
	_ = f.Close()
	if f.Regular && f.file != nil {
		f.options.remove(f.Path)
	}
}

// explain gives the cause and the fix for a file that can't be made.
func explain(path string, err error) error {
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists already; choose another path with -o, or overwrite it with --force", path)
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno // without the path, which the message has
	}
	return fmt.Errorf("can't write %s: %w; choose a writable place with -o", path, err)
}
