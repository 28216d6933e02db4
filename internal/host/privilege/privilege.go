// Package privilege finds out what mrtrace may do, and gives up what it does not need.
package privilege

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"

	"github.com/mrtrace/mrtrace/internal/host/proc"
)

// Set is a set of capabilities.
type Set uint64

// The capabilities that tracing has a use for. None of them opens a file that the user could not.
const (
	BPF        Set = 1 << unix.CAP_BPF
	Perfmon    Set = 1 << unix.CAP_PERFMON
	SysAdmin   Set = 1 << unix.CAP_SYS_ADMIN
	Resource   Set = 1 << unix.CAP_SYS_RESOURCE
	NetAdmin   Set = 1 << unix.CAP_NET_ADMIN
	Ptrace     Set = 1 << unix.CAP_SYS_PTRACE
	Checkpoint Set = 1 << unix.CAP_CHECKPOINT_RESTORE

	ForTracing = BPF | Perfmon | SysAdmin | Resource | NetAdmin | Ptrace | Checkpoint
)

var capabilityNames = []struct {
	capability Set
	name       string
}{
	{BPF, "cap_bpf"},
	{Perfmon, "cap_perfmon"},
	{SysAdmin, "cap_sys_admin"},
	{Resource, "cap_sys_resource"},
	{NetAdmin, "cap_net_admin"},
	{Ptrace, "cap_sys_ptrace"},
	{Checkpoint, "cap_checkpoint_restore"},
}

// String names the set's capabilities that are ForTracing, in the form that setcap takes.
func (s Set) String() string {
	var names []string
	for _, c := range capabilityNames {
		if s.has(c.capability) {
			names = append(names, c.name)
		}
	}
	return strings.Join(names, ",")
}

// Numbers lists the capabilities, as for the ambient ones of a new process.
func (s Set) Numbers() (numbers []uintptr) {
	for capability := range uintptr(unix.CAP_LAST_CAP + 1) {
		if s.has(1 << capability) {
			numbers = append(numbers, capability)
		}
	}
	return numbers
}

// ToHandOn returns those of some capabilities that a helper has to be given. Root's helpers get them anyway.
func ToHandOn(wanted Set) []uintptr {
	if IsRoot() {
		return nil
	}
	return (wanted & permitted()).Numbers()
}

func (s Set) has(all Set) bool { return s&all == all }

// Granted is the permitted set that the process started with.
var Granted = permitted()

// capUserData is how capget and capset hold the sets: the low 32 bits, and then the high.
type capUserData [2]unix.CapUserData

func permitted() Set {
	var data capUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &data[0])
	return Set(data[0].Permitted) | Set(data[1].Permitted)<<32
}

// IsRoot reports whether the user is root, who has no need of limits.
func IsRoot() bool { return os.Getuid() == 0 }

// MayProbe reports whether placing probes is worth a try. Capabilities count only in the machine's own user namespace.
func MayProbe() bool { return proc.InInitialUserNamespace() && Granted.allowsProbes() }

func (s Set) allowsProbes() bool { return s.has(SysAdmin) || s.has(BPF|Perfmon) }

// KeepOnly drops all other capabilities from every thread, for good. It does nothing for root,
// and fails if the program is set-uid or set-gid.
func KeepOnly(kept Set) error {
	switch {
	case IsRoot():
		return nil
	case os.Geteuid() != os.Getuid() || os.Getegid() != os.Getgid():
		return errors.New("mrtrace must not be set-uid or set-gid; give it file capabilities instead")
	case Granted == 0:
		return nil
	}
	if err := setOnAllThreads(kept & Granted); err != nil {
		return fmt.Errorf("can't drop capabilities: %w", err)
	}
	// Gaining capabilities has closed /proc/self to us. Others stay out as long as we have any that they lack.
	return unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0)
}

// setOnAllThreads makes s the effective and the permitted set. It empties the inheritable set,
// and the ambient capabilities go with that.
func setOnAllThreads(s Set) error {
	low := uint32(s)
	high := uint32(s >> 32)
	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	data := &capUserData{{Effective: low, Permitted: low}, {Effective: high, Permitted: high}}
	_, _, errno := psx.Syscall3(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(data)), 0)
	runtime.KeepAlive(header)
	runtime.KeepAlive(data)
	if errno != 0 {
		return errno
	}
	return nil
}
