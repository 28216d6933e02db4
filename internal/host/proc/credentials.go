package proc

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
)

// UID returns the task's real user, or -1 if the task has gone.
func (t Task) UID() int {
	uid, err := strconv.Atoi(field(t.read("status"), "Uid"))
	if err != nil {
		return -1
	}
	return uid
}

// BelongsTo reports whether a process is wholly a user's own: one that the user could debug.
func BelongsTo(pid, uid int) bool {
	task := Task(pid)
	status := task.read("status")
	realEffectiveAndSaved := fmt.Sprintf("\nUid:\t%d\t%[1]d\t%[1]d\t", uid)
	if !strings.Contains(status, realEffectiveAndSaved) {
		return false
	}
	// Once the first thread has ended, its files are root's.
	if field(status, "State") == "Z" {
		if live := LiveTasks(pid); len(live) > 0 {
			task = live[0]
		}
	}
	// So are those of a process that has gained privilege, or has asked not to be looked into.
	info, err := os.Stat(task.path("environ"))
	return err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == uid
}

// RunsSetID reports whether the task's program is set-uid or set-gid.
func (t Task) RunsSetID() bool {
	info, err := os.Stat(t.path("exe"))
	return err == nil && info.Mode()&(os.ModeSetuid|os.ModeSetgid) != 0
}

// UnderSeccomp reports whether any of a process's threads is restricted in its system calls.
func UnderSeccomp(pid int) bool {
	return slices.ContainsFunc(LiveTasks(pid), func(task Task) bool {
		return numberField(task.read("status"), "Seccomp") != 0
	})
}

// InInitialUserNamespace reports whether the caller is in the machine's own user namespace,
// where alone capabilities count.
func InInitialUserNamespace() bool { return isInitialUserNamespace("/proc/self/ns/user") }

// isInitialUserNamespace is also true if the link can't be read, as on a kernel without such namespaces.
func isInitialUserNamespace(link string) bool {
	const initial = "user:[4026531837]" // PROC_USER_INIT_INO
	namespace, err := os.Readlink(link)
	return err != nil || namespace == initial
}

// MemlockLimit returns the most bytes that the task's process may pin.
// It is -1 if there is no limit, if the process is exempt, or if it has gone.
func (t Task) MemlockLimit() int64 {
	if t.mayLockAnyAmount() {
		return noLimit
	}
	return t.limit(func(l procfs.ProcLimits) uint64 { return l.LockedMemory })
}

// AddressSpaceLimit returns how many bytes the task's process may map, or -1 if there is no limit.
func (t Task) AddressSpaceLimit() int64 {
	return t.limit(func(l procfs.ProcLimits) uint64 { return l.AddressSpace })
}

const noLimit = -1

func (t Task) limit(choose func(procfs.ProcLimits) uint64) int64 {
	p, err := procfs.NewProc(int(t))
	if err != nil {
		return noLimit
	}
	limits, err := p.Limits()
	if err != nil || choose(limits) > math.MaxInt64 {
		return noLimit
	}
	return int64(choose(limits))
}

func (t Task) mayLockAnyAmount() bool {
	const capIPCLock = 1 << 14
	effective, _ := strconv.ParseUint(field(t.read("status"), "CapEff"), 16, 64)
	return effective&capIPCLock != 0 && isInitialUserNamespace(t.path("ns", "user"))
}

// Credentials are the ids by which a task opens files.
type Credentials struct {
	UID, GID int
	Groups   []int
}

// Credentials returns the task's real ids.
func (t Task) Credentials() (Credentials, error) {
	process, err := procfs.NewProc(int(t))
	if err != nil {
		return Credentials{}, err
	}
	status, err := process.NewStatus()
	credentials := Credentials{UID: int(status.UIDs[0]), GID: int(status.GIDs[0])}
	_, rest, _ := strings.Cut(t.read("status"), "\nGroups:")
	groups, _, _ := strings.Cut(rest, "\n")
	for group := range strings.FieldsSeq(groups) {
		if id, err := strconv.Atoi(group); err == nil {
			credentials.Groups = append(credentials.Groups, id)
		}
	}
	return credentials, err
}
