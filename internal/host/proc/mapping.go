package proc

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// Mapping is a range of a process's memory: a line of /proc/PID/maps.
type Mapping struct {
	Start, End  uint64
	Permissions string // such as r-xp
	Offset      uint64 // in the file
	Inode       uint64 // 0 if no file backs it
	Path        string // without the mark of a deleted file
}

// Code lists the task's executable mappings, as Mappings does.
func (t Task) Code() ([]Mapping, error) {
	return t.Mappings(func(permissions string) bool { return permissions[2] == 'x' })
}

// Mappings lists, by address, the task's mappings whose permissions are wanted.
// The error is ErrGone if the task is exiting.
func (t Task) Mappings(wanted func(permissions string) bool) ([]Mapping, error) {
	text, err := os.ReadFile(t.path("maps"))
	if err != nil {
		return nil, err
	}
	if len(text) == 0 {
		return nil, ErrGone
	}
	return parseMaps(string(text), wanted), nil
}

// parseMaps keeps the runs of spaces in a path, which procfs's parser would join.
func parseMaps(text string, wanted func(permissions string) bool) []Mapping {
	const permissionsLength = len("r-xp")
	var mappings []Mapping
	for line := range strings.Lines(text) {
		_, rest, _ := strings.Cut(line, " ")
		if len(rest) >= permissionsLength && wanted(rest[:permissionsLength]) {
			mappings = append(mappings, parseMapping(line))
		}
	}
	return mappings
}

func parseMapping(line string) Mapping {
	rest := strings.TrimSuffix(line, "\n")
	addresses, rest, _ := strings.Cut(rest, " ")
	permissions, rest, _ := strings.Cut(rest, " ")
	offset, rest, _ := strings.Cut(rest, " ")
	_, rest, _ = strings.Cut(rest, " ") // the device
	inode, path, _ := strings.Cut(rest, " ")
	start, end, _ := strings.Cut(addresses, "-")

	m := Mapping{Permissions: permissions}
	m.Start, _ = strconv.ParseUint(start, 16, 64)
	m.End, _ = strconv.ParseUint(end, 16, 64)
	m.Offset, _ = strconv.ParseUint(offset, 16, 64)
	m.Inode, _ = strconv.ParseUint(inode, 10, 64)
	m.Path = strings.TrimSuffix(strings.TrimLeft(path, " "), " (deleted)")
	return m
}

// ErrNotRegular marks a mapping of a device, which must not be opened.
var ErrNotRegular = errors.New("not a regular file")

// Open opens the very file that is mapped, even if its path now leads elsewhere or lies in another
// mount namespace. Without the privilege for /proc/PID/map_files, the file must still be at its path.
func (t Task) Open(m Mapping) (*os.File, error) {
	file, err := openRegular(t.path("map_files", fmt.Sprintf("%x-%x", m.Start, m.End)))
	if err == nil || errors.Is(err, ErrNotRegular) {
		return file, err
	}
	// The loader splits its mappings as it goes, and the process may have ended.
	for _, path := range []string{t.path("root", m.Path), m.Path} {
		if hasInode(path, m.Inode) {
			return openRegular(path)
		}
	}
	return nil, err
}

func hasInode(path string, inode uint64) bool {
	info, err := os.Stat(path)
	return err == nil && info.Sys().(*syscall.Stat_t).Ino == inode
}

func openRegular(path string) (*os.File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, ErrNotRegular
	}
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}
