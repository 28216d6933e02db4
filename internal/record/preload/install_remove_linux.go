package preload

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// withdrawnMode lets the loader map the library, but the library hands itself on only while it is executable.
	withdrawnMode = 0o444
	// execGrace is how long an exec that has chosen to hand the library on gets to load it.
	execGrace = time.Second
	// setUpTime is how long a new folder may be without its lock.
	setUpTime = time.Minute
)

// Remove deletes the folder with all that is in it. If processes of the job are still there, it first keeps them from
// handing the library on and waits a second, since the loader complains of a file that has gone.
func (f *Folder) Remove() error {
	f.withdraw()
	if f.isInUse() {
		time.Sleep(execGrace)
	}
	return f.discard()
}

func (f *Folder) withdraw() { _ = os.Chmod(f.Library(), withdrawnMode) }

func (f *Folder) discard() error {
	if f.lock != nil {
		defer f.lock.Close()
	}
	return os.RemoveAll(f.path)
}

// isInUse reports whether a process may have been started with the library. The strings that a process was started
// with still have its path.
func (f *Folder) isInUse() bool {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err != nil {
			continue
		}
		process := filepath.Join("/proc", entry.Name())
		environment, err := os.ReadFile(filepath.Join(process, "environ"))
		if err != nil {
			continue
		}
		if bytes.Contains(environment, []byte(f.Library())) || len(environment) == 0 && isActive(process) {
			return true
		}
	}
	return false
}

// isActive reports whether a process that shows no environment may be in the middle of an exec.
func isActive(process string) bool {
	status, _ := os.ReadFile(filepath.Join(process, "status"))
	hasMemory := bytes.Contains(status, []byte("\nVmSize:"))
	isAsleep := bytes.Contains(status, []byte("\nState:\tS"))
	return hasMemory && !isAsleep
}

// folderPrefix starts with a dot, so that a job's "$TMPDIR/*" leaves the folder out. It differs between hosts, since a
// shared file system may not share their locks.
func folderPrefix() string {
	host, _ := os.Hostname()
	return fmt.Sprintf(".mrtrace-%08x-", crc32.ChecksumIEEE([]byte(host)))
}

// lockFolder takes a lock that ends with this process at the latest.
func lockFolder(path string) (*os.File, error) {
	folder, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = folder.Close()
		return nil, err
	}
	return folder, nil
}

// removeAbandoned removes the folders of this user's killed tracers, once their jobs have ended too.
func removeAbandoned(place string) {
	prefix := folderPrefix()
	entries, _ := os.ReadDir(place)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		folder := &Folder{path: filepath.Join(place, entry.Name())}
		if !folder.lockIfAbandoned() {
			continue
		}
		folder.withdraw()
		if folder.isInUse() {
			_ = folder.lock.Close()
			continue
		}
		_ = folder.discard()
	}
}

func (f *Folder) lockIfAbandoned() bool {
	info, err := os.Lstat(f.path)
	if err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return false
	}
	_, err = os.Lstat(f.Library()) // which is written under the lock
	mayBeNew := err != nil && time.Since(info.ModTime()) < setUpTime
	if mayBeNew {
		return false
	}
	f.lock, err = lockFolder(f.path)
	return err == nil
}
