package launch

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// inheritedDescriptors lists those beyond the standard streams. Go opens its own close-on-exec.
func inheritedDescriptors() []int {
	var fds []int
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if fd > unix.Stderr && survivesExec(fd) {
			fds = append(fds, fd)
		}
	}
	return fds
}

func survivesExec(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}

// giveUpInputAndOutput puts /dev/null in the place of this process's standard input and output.
func giveUpInputAndOutput() {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	_ = unix.Dup3(null, unix.Stdin, 0)
	_ = unix.Dup3(null, unix.Stdout, 0)
	_ = unix.Close(null)
}

// ownEnvironment is as the process was given it. os.Environ drops duplicates, and under file
// capabilities has a GOTRACEBACK of Go's own.
func ownEnvironment() []string {
	raw, err := os.ReadFile("/proc/self/environ")
	if err != nil || len(raw) == 0 {
		return slices.DeleteFunc(os.Environ(), func(entry string) bool { return entry == "GOTRACEBACK=none" })
	}
	return strings.Split(strings.TrimSuffix(string(raw), "\x00"), "\x00")
}
