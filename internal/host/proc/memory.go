package proc

import (
	"encoding/binary"
	"errors"
	"math"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
)

// Status is a process's memory totals, in bytes.
type Status struct {
	Anonymous  int64 // resident, swapped out, or in huge pages
	Shared     int64
	Cached     int64
	Pinned     int64
	Data, Code int64 // mapped, whether resident or not
}

// ErrGone means that a process or thread has ended.
var ErrGone = errors.New("no such process")

// field returns the first word after a name in /proc/PID/status or the like.
func field(text, name string) string {
	_, rest, _ := strings.Cut(text, "\n"+name+":")
	line, _, _ := strings.Cut(rest, "\n")
	word, _, _ := strings.Cut(strings.TrimSpace(line), " ")
	return word
}

func kibibytes(text, name string) int64 {
	n, _ := strconv.ParseInt(field(text, name), 10, 64)
	return n << 10
}

func (t Task) text(name string) string { return readText(t.path(name)) }

// readText returns what it can of a file in /proc. It makes half the system calls of os.ReadFile.
func readText(path string) string {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer syscall.Close(fd)
	var text strings.Builder
	var part [4096]byte
	for {
		n, _ := syscall.Read(fd, part[:])
		if n <= 0 {
			return text.String()
		}
		text.Write(part[:n])
	}
}

// Status returns the totals of the task's process. It is read often, and procfs parses every line.
func (t Task) Status() (Status, error) {
	text := t.text("status")
	if kibibytes(text, "VmSize") == 0 {
		return Status{}, ErrGone
	}
	return Status{
		Anonymous: kibibytes(text, "RssAnon") + kibibytes(text, "VmSwap") + kibibytes(text, "HugetlbPages"),
		Shared:    kibibytes(text, "RssShmem"), Cached: kibibytes(text, "RssFile"), Pinned: kibibytes(text, "VmPin"),
		Data: kibibytes(text, "VmData"), Code: kibibytes(text, "VmLib"),
	}, nil
}

// MachineMemory is the machine's totals, in bytes.
type MachineMemory struct{ Total, Available, Shared int64 }

// Machine returns zeros if they can't be read.
func Machine() MachineMemory {
	text := "\n" + readText("/proc/meminfo")
	return MachineMemory{kibibytes(text, "MemTotal"), kibibytes(text, "MemAvailable"), kibibytes(text, "Shmem")}
}

// MemlockLimit is the most that the task's process may pin. It is -1 if there is no limit, or the process is exempt.
func (t Task) MemlockLimit() int64 {
	const mayLock, firstUserNamespace = 1 << 14, "user:[4026531837]"
	capabilities, _ := strconv.ParseUint(field(t.text("status"), "CapEff"), 16, 64)
	if namespace, _ := os.Readlink(t.path("ns", "user")); capabilities&mayLock != 0 && (namespace == firstUserNamespace || namespace == "") {
		return -1
	}
	if p, err := procfs.NewProc(int(t)); err == nil {
		if limits, err := p.Limits(); err == nil && limits.LockedMemory <= math.MaxInt64 {
			return int64(limits.LockedMemory)
		}
	}
	return -1
}

// IsForked reports whether the task's process still runs the program that it was forked from.
func (t Task) IsForked() bool {
	const forkedWithNoExec = 0x40 // which every thread but the first has
	p, err := procfs.NewProc(t.PID())
	if err != nil {
		return false
	}
	stat, _ := p.Stat()
	return stat.Flags&forkedWithNoExec != 0
}

// Written is what the task's process, and the children that it has waited for, have written.
func (t Task) Written() int64 {
	n, _ := strconv.ParseInt(field(t.text("io"), "wchar"), 10, 64)
	return n
}

// Private is the memory that has been written and that no other process shares.
func (t Task) Private() (int64, error) {
	text, err := os.ReadFile(t.path("smaps_rollup"))
	return kibibytes(string(text), "Private_Dirty"), err
}

// Pages tells which of a process's pages are resident. Close it.
type Pages struct{ *os.File }

// Pages opens the task's page map.
func (t Task) Pages() (Pages, error) {
	file, err := os.Open(t.path("pagemap"))
	return Pages{file}, err
}

// IsResident reports whether a page takes memory or swap. A file's page counts only in shared memory.
func (p Pages) IsResident(address uint64, inSharedMemory bool) (bool, error) {
	const present, swapped, ofFile = 1 << 63, 1 << 62, 1 << 61
	var raw [8]byte
	_, err := p.ReadAt(raw[:], int64(address/uint64(os.Getpagesize()))*int64(len(raw)))
	entry := binary.NativeEndian.Uint64(raw[:])
	return entry&(present|swapped) != 0 && (inSharedMemory || entry&ofFile == 0), err
}
