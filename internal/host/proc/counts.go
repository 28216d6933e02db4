package proc

import (
	"bufio"
	"bytes"
	"io"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// MappedSizes returns a text that changes when the task's process maps or unmaps memory, or changes how much of it
// is writable. It takes none of the process's locks. The error is ErrGone if the task has no memory.
func (t Task) MappedSizes() (string, error) {
	const size, data = 0, 5 // fields of statm
	fields := strings.Fields(t.read("statm"))
	if len(fields) <= data || fields[size] == "0" {
		return "", ErrGone
	}
	return fields[size] + " " + fields[data], nil
}

// MappingCounts are the numbers of a process's mappings, as vm.max_map_count counts them.
type MappingCounts struct {
	All int64
	// OfFiles are those of files, devices and shared memory, other than programs and libraries.
	OfFiles int64
	// Stacks are the anonymous ones that have a guard page below them, as those of threads do.
	Stacks int64
}

// CountMappings takes the process's mmap lock for reading, once for each few dozen mappings.
func (t Task) CountMappings() (MappingCounts, error) {
	file, err := os.Open(t.path("maps"))
	if err != nil {
		return MappingCounts{}, err
	}
	defer file.Close()
	return countMappings(file)
}

func countMappings(maps io.Reader) (MappingCounts, error) {
	var counts MappingCounts
	var previous Mapping
	var ofThisFile int64 // the mappings in a row that have been counted for previous's file
	isCode := false      // one of that row is executable
	lines := bufio.NewScanner(maps)
	for lines.Scan() {
		if bytes.HasSuffix(lines.Bytes(), []byte(" [vsyscall]")) { // which is the kernel's
			continue
		}
		m := parseMapping(lines.Text())
		counts.All++
		if isStack(previous, m) {
			counts.Stacks++
		}
		if m.Inode != previous.Inode {
			ofThisFile = 0
			isCode = false
		}
		switch {
		case m.Inode == 0 || isCode:
		case strings.Contains(m.Permissions, "x"):
			counts.OfFiles -= ofThisFile
			isCode = true
		default:
			counts.OfFiles++
			ofThisFile++
		}
		previous = m
	}
	if lines.Err() == nil && counts.All == 0 {
		return counts, ErrGone
	}
	return counts, lines.Err()
}

func isStack(below, m Mapping) bool {
	const largestGuard, smallestStack = 64 << 10, 16 << 10
	isGuard := below.Inode == 0 && below.Permissions == "---p" && below.End-below.Start <= largestGuard
	isMemory := m.Inode == 0 && strings.HasPrefix(m.Permissions, "rw") && m.End-m.Start >= smallestStack
	return isGuard && isMemory && below.End == m.Start
}

// CountDescriptors returns how many the task's process has open. Before Linux 6.2 it has to list them for that.
func (t Task) CountDescriptors() (int64, error) {
	folder, err := os.Open(t.path("fd"))
	if err != nil {
		return 0, err
	}
	defer folder.Close()
	if info, err := folder.Stat(); err == nil && info.Size() > 0 {
		return info.Size(), nil
	}
	names, err := folder.Readdirnames(0)
	return int64(len(names)), err
}

// Descriptors calls visit with the start of what each descriptor is open on, such as "socket:[4711]" or a path.
// It never touches the files themselves, so a file system that hangs does not hold it up.
func (t Task) Descriptors(visit func(target string)) error {
	folder, err := os.Open(t.path("fd"))
	if err != nil {
		return err
	}
	defer folder.Close()
	names, err := folder.Readdirnames(0)
	at := int(folder.Fd())
	var target [32]byte
	for _, name := range names {
		length, err := unix.Readlinkat(at, name, target[:])
		if os.IsPermission(err) {
			return err
		}
		if err == nil { // or else it has been closed since
			visit(string(target[:length]))
		}
	}
	return err
}

// DescriptorLimit returns the soft RLIMIT_NOFILE of the task's process, or -1 if it has none or has gone.
func (t Task) DescriptorLimit() int64 {
	const noLimit = -1
	p, err := procfs.NewProc(int(t))
	if err != nil {
		return noLimit
	}
	limits, err := p.Limits()
	if err != nil || limits.OpenFiles > math.MaxInt64 {
		return noLimit
	}
	return int64(limits.OpenFiles)
}

// Children returns the pids of the children of the task's process, with those that have ended and not been
// waited for. There are none if the kernel lacks CONFIG_PROC_CHILDREN.
func (t Task) Children() (pids []int) {
	threads, _ := os.ReadDir(t.path("task"))
	for _, thread := range threads {
		for word := range strings.FieldsSeq(readText(t.path("task", thread.Name(), "children"))) {
			if pid, err := strconv.Atoi(word); err == nil {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// IsZombie reports whether the task's process has ended, and has not been waited for.
func (t Task) IsZombie() bool {
	stat := t.read("stat")
	_, err := parseStat(int(t), stat)
	return stat != "" && err != nil
}
