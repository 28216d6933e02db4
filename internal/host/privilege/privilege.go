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

// String is in the form that setcap takes.
func (s Set) String() string {
	var names []string
	for _, c := range []struct {
		Set
		name string
	}{
		{BPF, "cap_bpf"}, {Perfmon, "cap_perfmon"}, {SysAdmin, "cap_sys_admin"}, {Resource, "cap_sys_resource"},
		{NetAdmin, "cap_net_admin"}, {Ptrace, "cap_sys_ptrace"}, {Checkpoint, "cap_checkpoint_restore"},
	} {
		if s&c.Set != 0 {
			names = append(names, c.name)
		}
	}
	return strings.Join(names, ",")
}

func read() (sets [2]unix.CapUserData) {
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return sets
}

// Granted is what the process started with.
var Granted = func() Set {
	sets := read()
	return Set(sets[0].Permitted) | Set(sets[1].Permitted)<<32
}()

// IsRoot reports whether the user is root, who has no need of limits.
func IsRoot() bool { return os.Getuid() == 0 }

// InFirstNamespace reports whether the process is in the machine's own user namespace, where alone its capabilities count.
func InFirstNamespace() bool {
	const first = "user:[4026531837]"
	namespace, err := os.Readlink("/proc/self/ns/user")
	return err != nil || namespace == first
}

// MayProbe reports whether placing probes is worth a try.
func MayProbe() bool {
	return InFirstNamespace() && (Granted&SysAdmin != 0 || Granted&(BPF|Perfmon) == BPF|Perfmon)
}

// KeepOnly drops all other capabilities from every thread, for good. It does nothing for root.
func KeepOnly(kept Set) error {
	switch {
	case IsRoot():
		return nil
	case os.Geteuid() != os.Getuid() || os.Getegid() != os.Getgid():
		return errors.New("mrtrace must not be set-uid or set-gid; give it file capabilities instead")
	case Granted == 0:
		return nil
	}
	// Ambient capabilities go with the inheritable ones.
	kept &= Granted
	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	sets := &[2]unix.CapUserData{{Effective: uint32(kept), Permitted: uint32(kept)}, {Effective: uint32(kept >> 32), Permitted: uint32(kept >> 32)}}
	_, _, errno := psx.Syscall3(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(sets)), 0)
	runtime.KeepAlive(header)
	runtime.KeepAlive(sets)
	if errno != 0 {
		return fmt.Errorf("can't drop capabilities: %w", errno)
	}
	// Gaining capabilities has closed /proc/self to us. Others stay out as long as we have any that they lack.
	return unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0)
}
