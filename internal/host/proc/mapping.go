package proc

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// Mapping is a range of memory.
type Mapping struct {
	Start, End  uint64
	Permissions string // such as r-xp
	Offset      uint64
	Device      string
	Inode       uint64 // 0 if no file backs it
	Path        string
}

// Code lists the task's executable mappings.
func (t Task) Code() ([]Mapping, error) {
	return t.Mappings(func(permissions string) bool { return permissions[2] == 'x' })
}

// Mappings lists those whose permissions are wanted.
func (t Task) Mappings(wanted func(permissions string) bool) ([]Mapping, error) {
	// procfs's parser would join the spaces in a path.
	text, err := os.ReadFile(t.path("maps"))
	if err != nil {
		return nil, err
	}
	if len(text) == 0 {
		return nil, ErrGone
	}
	var mappings []Mapping
	for line := range strings.Lines(string(text)) {
		const addresses, permissions, offset, device, inode, path = 0, 1, 2, 3, 4, 5
		if _, rest, _ := strings.Cut(line, " "); len(rest) < 4 || !wanted(rest[:4]) {
			continue
		}
		fields := append(strings.SplitN(strings.TrimSuffix(line, "\n"), " ", path+1), "")
		m := Mapping{Permissions: fields[permissions], Device: fields[device], Path: strings.TrimSuffix(strings.TrimLeft(fields[path], " "), " (deleted)")}
		start, end, _ := strings.Cut(fields[addresses], "-")
		m.Start, _ = strconv.ParseUint(start, 16, 64)
		m.End, _ = strconv.ParseUint(end, 16, 64)
		m.Offset, _ = strconv.ParseUint(fields[offset], 16, 64)
		m.Inode, _ = strconv.ParseUint(fields[inode], 10, 64)
		mappings = append(mappings, m)
	}
	return mappings, nil
}

// ErrNotRegular marks a mapping of a device, which must not be opened.
var ErrNotRegular = errors.New("not a regular file")

// Open opens the very file that is mapped, even if its path now leads
// elsewhere or lies in another mount namespace.
func (t Task) Open(m Mapping) (*os.File, error) {
	file, err := openRegular(t.path("map_files", fmt.Sprintf("%x-%x", m.Start, m.End)))
	if err == nil || errors.Is(err, ErrNotRegular) {
		return file, err
	}
	// The loader splits its mappings as it goes, and the process may have ended.
	for _, path := range []string{t.path("root", m.Path), m.Path} {
		if info, err := os.Stat(path); err == nil && info.Sys().(*syscall.Stat_t).Ino == m.Inode {
			return openRegular(path)
		}
	}
	return nil, err
}

func openRegular(path string) (*os.File, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, ErrNotRegular
	}
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}
