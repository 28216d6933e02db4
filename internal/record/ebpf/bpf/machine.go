package bpf

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

// ErrNoPrivilege means that the kernel has refused the programs to this process.
var ErrNoPrivilege = errors.New("no privilege")

// CheckMachine finds the common reasons why tracing can't work, before anything is started.
func CheckMachine() error {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return errors.New("/proc does not show this pid namespace; " +
			"mount a fresh one (for example `unshare --mount-proc`)")
	}
	if _, err := os.Stat("/sys/bus/event_source/devices/uprobe"); err != nil {
		return errors.New("this kernel offers no uprobes (/sys/bus/event_source/devices/uprobe is missing); " +
			"use Linux 5.10 or later, built with CONFIG_UPROBE_EVENTS=y, with /sys mounted")
	}
	return nil
}

// Examine finds out what it can of the kernel with no privilege. HasSeccompFault is what
// [Programs.SeccompBreaksReturnProbes] would say, and the error is why tracing can't work.
func Examine() (hasSeccompFault bool, _ error) {
	types := btf.NewCache()
	if _, err := types.Kernel(); err != nil {
		return false, explain(err)
	}
	return seccompBreaksReturnProbes(types), CheckMachine()
}

// explain gives the cause and the fix for a failure to load. Features are
// found by trying them, since vendors add them to old kernels.
func explain(err error) error {
	if _, btfErr := btf.LoadKernelSpec(); btfErr != nil {
		return fmt.Errorf("this kernel has no BTF type information (%w); "+
			"use a kernel built with CONFIG_DEBUG_INFO_BTF=y, as current distribution kernels are", btfErr)
	}
	var name unix.Utsname
	_ = unix.Uname(&name)
	return explainRefusal(err, unix.ByteSliceToString(name.Release[:]))
}

func explainRefusal(err error, release string) error {
	isUnsupported := errors.Is(err, ebpf.ErrNotSupported) || errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EINVAL)
	// The verifier rejects with EACCES too, but only then is there a log.
	verifierErr, isFromVerifier := errors.AsType[*ebpf.VerifierError](err)
	isRejected := isFromVerifier && len(verifierErr.Log) > 0
	switch {
	case isUnsupported || isRejected:
		return fmt.Errorf("kernel %s is too old or lacks a BPF feature (%w); use Linux 5.10 or later", release, err)
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("%w: the kernel refused BPF (%w); run mrtrace as the machine's real root, "+
			"outside user namespaces and seccomp filters, with lockdown off", ErrNoPrivilege, err)
	}
	return fmt.Errorf("loading the BPF programs: %w", err)
}
