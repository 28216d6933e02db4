package bpf

import (
	"os"
	"os/exec"
	"runtime"
	"unsafe"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

// From 6.11, return probes go through a system call. Until a later fix, a
// seccomp filter could refuse it, which crashed the process.

// SeccompTestName is the program name under which mrtrace tries that out.
const SeccompTestName = "mrt-seccomp-test"

const exitFiltered = 42

// SeccompBreaksReturnProbes asks a throwaway process.
func (p *Programs) SeccompBreaksReturnProbes() bool { return seccompBreaksReturnProbes(p.types) }

func seccompBreaksReturnProbes(types *btf.Cache) bool {
	var call *btf.Func
	if kernel, err := types.Kernel(); err != nil || kernel.TypeByName("__x64_sys_uretprobe", &call) != nil &&
		kernel.TypeByName("__do_sys_uretprobe", &call) != nil && kernel.TypeByName("arch_uprobe_trampoline", &call) != nil {
		return false
	}
	test := &exec.Cmd{Path: "/proc/self/exe", Args: []string{SeccompTestName}, Env: []string{"GOTRACEBACK=none"}}
	_ = test.Run()
	// Where the filter is passed over, the kernel answers a call from outside a probe with SIGILL, and Go exits with 2.
	const exitByGo = 2
	return test.ProcessState == nil || test.ProcessState.ExitCode() != exitByGo
}

// SeccompTest is that process.
func SeccompTest([]string) error {
	runtime.LockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_URETPROBE, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(program))); errno != 0 {
		return errno
	}
	_, _, _ = unix.RawSyscall(unix.SYS_URETPROBE, 0, 0, 0)
	os.Exit(exitFiltered)
	return nil
}
