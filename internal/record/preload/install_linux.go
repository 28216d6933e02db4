package preload

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/job/gate"
	"github.com/mrtrace/mrtrace/internal/job/launch"
)

const (
	libraryName = "libmrtrace.so"
	socketName  = "socket"
	gateName    = "gate"
	wrapName    = "wrap"

	folderMode  = 0o711 // the job may change its user, but nobody else may write
	libraryMode = 0o555

	// maxSocketPath is the room in a socket's address, less the final zero.
	maxSocketPath = len(unix.RawSockaddrUnix{}.Path) - 1
	// loaderSyntax are the characters that LD_PRELOAD takes for separators or variables.
	loaderSyntax = " :$"
)

// Folder holds the library and the tracer's socket for one run. It belongs to the tracer, and no other user can change
// what its path leads to.
type Folder struct {
	path string
	lock *os.File // tells other tracers that the folder is not abandoned
}

// Install puts the library in a new folder, in the first place from which the job can load it. The job runs as user,
// or as this process's user if that is nil. The error says why no place will do. Install and Remove also clear away
// the folders of killed tracers.
func Install(user *launch.User) (*Folder, error) {
	places := []string{os.Getenv("TMPDIR"), "/tmp", "/dev/shm", "/var/tmp", os.Getenv("XDG_RUNTIME_DIR")}
	return installInFirst(places, user)
}

func installInFirst(places []string, user *launch.User) (*Folder, error) {
	if len(library) == 0 {
		return nil, errors.New("mrtrace has no library for this machine")
	}
	var reasons []string
	for i, place := range places {
		if place == "" || slices.Contains(places[:i], place) {
			continue
		}
		folder, err := installIn(place, user)
		if err == nil {
			return folder, nil
		}
		if pathErr, ok := errors.AsType[*os.PathError](err); ok {
			err = pathErr.Err
		}
		reasons = append(reasons, fmt.Sprintf("%s: %v", place, err))
	}
	tried := strings.Join(reasons, "; ")
	return nil, fmt.Errorf("no folder can hold the library (%s); set TMPDIR to one that can", tried)
}

func installIn(place string, user *launch.User) (*Folder, error) {
	place, err := filepath.Abs(place)
	if err != nil {
		return nil, err
	}
	place, err = filepath.EvalSymlinks(place)
	if err != nil {
		return nil, err
	}
	if strings.ContainsAny(place, loaderSyntax) {
		return nil, errors.New("LD_PRELOAD can't name a path with a space, a colon or a dollar sign")
	}
	if err := checkAncestors(place); err != nil {
		return nil, err
	}
	removeAbandoned(place)

	path, err := os.MkdirTemp(place, folderPrefix())
	if err != nil {
		return nil, err
	}
	folder := &Folder{path: path}
	if err := folder.fill(user); err != nil {
		_ = folder.discard()
		return nil, err
	}
	return folder, nil
}

// checkAncestors makes sure that no other user can put their own folder, and so their code, in the place of ours.
func checkAncestors(path string) error {
	var root unix.Stat_t // in a user namespace, root's files show another owner
	if err := unix.Stat("/", &root); err != nil {
		return err
	}
	for ; path != "/"; path = filepath.Dir(path) {
		var status unix.Stat_t
		if err := unix.Lstat(path, &status); err != nil {
			return err
		}
		isTrusted := status.Uid == root.Uid || status.Uid == 0 || int(status.Uid) == os.Geteuid()
		othersMayRename := status.Mode&(unix.S_IWGRP|unix.S_IWOTH) != 0 && status.Mode&unix.S_ISVTX == 0
		if !isTrusted || othersMayRename {
			return fmt.Errorf("another user can replace what is in %s", path)
		}
	}
	return nil
}

func (f *Folder) fill(user *launch.User) error {
	if len(f.Socket()) > maxSocketPath {
		return errors.New("the path is too long for a socket")
	}
	lock, err := lockFolder(f.path)
	if err != nil {
		return err
	}
	f.lock = lock
	if err := os.WriteFile(f.Library(), library, libraryMode); err != nil {
		return err
	}
	// The umask has had its say in both.
	if err := os.Chmod(f.Library(), libraryMode); err != nil {
		return err
	}
	if err := os.Chmod(f.path, folderMode); err != nil {
		return err
	}
	return user.Act(func() error { return tryMapping(f.Library()) })
}

// tryMapping does what the loader will. Mount options and security modules can each forbid it.
func tryMapping(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return errors.New("the job's user can't reach it")
	}
	defer file.Close()
	code, err := syscall.Mmap(int(file.Fd()), 0, len(library), unix.PROT_READ|unix.PROT_EXEC, unix.MAP_PRIVATE)
	if err != nil {
		return errors.New("code can't be run from there")
	}
	return syscall.Munmap(code)
}

// Library is the path to preload.
func (f *Folder) Library() string { return filepath.Join(f.path, libraryName) }

// Socket is where the library looks for the tracer. The path fits in a socket's address.
func (f *Folder) Socket() string { return filepath.Join(f.path, socketName) }

// OpenGate has the library wait for probes. The job runs as user, which may be nil. No process may have loaded it yet.
func (f *Folder) OpenGate(user *launch.User) (*gate.Gate, error) {
	return gate.Open(filepath.Join(f.path, gateName), userID(user))
}

// AskForCalls has the library also record the calls that probes would. No process may have loaded it yet.
func (f *Folder) AskForCalls() error { return os.WriteFile(filepath.Join(f.path, wrapName), nil, 0) }
