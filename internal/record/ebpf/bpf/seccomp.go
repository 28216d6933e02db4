package bpf

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"unsafe"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

// On x86-64 from 6.11, return probes go through a system call, uretprobe. On kernels that lack a later fix, a
// seccomp filter can refuse it, which crashes the process.

// SeccompTestName is the program name under which mrtrace tries that out.
const SeccompTestName = "mrt-seccomp-test"

const sysUretprobe = 335

// How the test ends.
const (
	// Where the filter is passed over, the kernel answers a call from outside a probe with SIGILL,
	// and Go exits with 2.
	exitUnfiltered = 2
	exitFiltered   = 42
)

// SeccompBreaksReturnProbes reports whether a return probe could crash a process that has a seccomp
// filter. It asks a throwaway process, and if that can't be started the answer is yes.
func (p *Programs) SeccompBreaksReturnProbes() bool { return seccompBreaksReturnProbes(p.types) }

func seccompBreaksReturnProbes(types *btf.Cache) bool {
	if !hasUretprobeCall(types) {
		return false
	}
	test := &exec.Cmd{Path: "/proc/self/exe", Args: []string{SeccompTestName}, Env: []string{"GOTRACEBACK=none"}}
	_ = test.Run()
	return test.ProcessState == nil || test.ProcessState.ExitCode() != exitUnfiltered
}

func hasUretprobeCall(types *btf.Cache) bool {
	kernel, err := types.Kernel()
	if err != nil || runtime.GOARCH != "amd64" {
		return false
	}
	names := []string{"__x64_sys_uretprobe", "__do_sys_uretprobe", "arch_uprobe_trampoline"}
	return slices.ContainsFunc(names, func(name string) bool {
		var function *btf.Func
		return kernel.TypeByName(name, &function) == nil
	})
}

// SeccompTest is the throwaway process. It forbids itself the call and then makes it. It returns
// only if it can't set its filter.
func SeccompTest([]string) error {
	runtime.LockOSThread()
	if err := forbidUretprobeCall(); err != nil {
		return err
	}
	_, _, _ = unix.RawSyscall(sysUretprobe, 0, 0, 0)
	os.Exit(exitFiltered)
	return nil
}

// forbidUretprobeCall sets a filter for the calling thread.
func forbidUretprobeCall() error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: sysUretprobe, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(program)))
	if errno != 0 {
		return errno
	}
	return nil
}
