package preload

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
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
	err := f.discard()
	removeAbandoned(filepath.Dir(f.path))
	return err
}

func (f *Folder) withdraw() { _ = os.Chmod(f.Library(), withdrawnMode) }

func (f *Folder) discard() error {
	if f.lock != nil {
		defer f.lock.Close()
	}
	return os.RemoveAll(f.path)
}

// isInUse reports whether a process has the library, or may be about to load it.
func (f *Folder) isInUse() bool {
	self, err := procfs.Self()
	if err != nil {
		return true
	}
	own, _ := self.Stat()
	processes, _ := procfs.AllProcs()
	return slices.ContainsFunc(processes, func(process procfs.Proc) bool {
		status, err := process.Stat()
		mayBeOfTheJob := err == nil && status.Starttime >= own.Starttime && status.VSize > 0
		return mayBeOfTheJob && f.isUsedBy(status)
	})
}

// isUsedBy follows the stages of an exec in their order, so that it can't miss one that is under way.
func (f *Folder) isUsedBy(process procfs.ProcStat) bool {
	path := []byte(f.Library())
	mappings, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", process.PID))
	if err != nil {
		return false
	}
	environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", process.PID))
	isBetweenPrograms := len(environment) == 0 && process.State != "S"
	return bytes.Contains(mappings, path) || isBetweenPrograms || bytes.Contains(environment, path)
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

// removeAbandoned clears a place of the folders of this user's killed tracers. Their jobs may still run, so one call
// withdraws a library, and a later one removes it.
func removeAbandoned(place string) {
	prefix := folderPrefix()
	entries, _ := os.ReadDir(place)
	for _, entry := range entries {
		folder := &Folder{path: filepath.Join(place, entry.Name())}
		if !strings.HasPrefix(entry.Name(), prefix) || !folder.lockIfAbandoned() {
			continue
		}
		var status unix.Stat_t
		_ = unix.Lstat(folder.Library(), &status)
		switch {
		case status.Mode&unix.S_IXUSR != 0:
			folder.withdraw()
		case time.Since(time.Unix(status.Ctim.Unix())) > execGrace:
			_ = os.RemoveAll(folder.path)
		}
		_ = folder.lock.Close()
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
