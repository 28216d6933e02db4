// Package doctor checks whether a machine can be traced, and says how to mend what is wrong.
package doctor

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/host/cgroup"
	"github.com/mrtrace/mrtrace/internal/host/meminfo"
	"github.com/mrtrace/mrtrace/internal/host/nvsmi"
	"github.com/mrtrace/mrtrace/internal/host/privilege"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/host/rdma"
	"github.com/mrtrace/mrtrace/internal/units"
)

// The results of a check.
const (
	OK   = "ok"
	Note = "note"
	Fail = "FAIL"
)

// Check is one thing that was looked at.
type Check struct{ Result, Topic, Finding, Fix string }

// KernelCheck says whether the kernel has what probes need, and whether its return probes clash with seccomp.
type KernelCheck func() (hasSeccompFault bool, _ error)

// Examine makes all checks. It needs no privilege, and its self-test has what the binary gives.
func Examine(kernel KernelCheck) []Check {
	return slices.Concat(checkKernel(kernel), checkPrivilege(), checkDevices(), checkLibraries(), checkLimits(), []Check{selfTest()})
}

func setting(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func checkKernel(kernel KernelCheck) []Check {
	release := setting("/proc/sys/kernel/osrelease")
	hasSeccompFault, err := kernel()
	if err != nil {
		return []Check{{Fail, "kernel", fmt.Sprintf("%s: %v", release, err), "until then, --sample works without probes"}}
	}
	checks := []Check{{OK, "kernel", release + " has BTF and uprobes", ""}}
	if hasSeccompFault {
		checks = append(checks, Check{
			Note, "known fault", "its return probes crash a process under seccomp, so there mrtrace does without them and may miss functions",
			"update to 6.12.14, 6.13.3, 6.14 or later",
		})
	} else {
		checks = append(checks, Check{OK, "known fault", "return probes don't clash with seccomp", ""})
	}
	if strings.Contains(setting("/sys/kernel/security/lockdown"), "[confidentiality]") {
		checks = append(checks, Check{Fail, "lockdown", "the kernel lets no BPF program read its memory", "boot with lockdown=integrity or lockdown=none"})
	}
	return checks
}

// LeastCapabilities are those that probes need here; docs/privileges.md has how they were found.
func LeastCapabilities() privilege.Set {
	var major, minor int
	_, _ = fmt.Sscanf(setting("/proc/sys/kernel/osrelease"), "%d.%d", &major, &minor)
	least := privilege.SysAdmin
	if major > 6 || major == 6 && minor >= 10 { // which has uprobe_multi for all threads
		least = privilege.BPF | privilege.Perfmon
	} else if major == 5 && minor < 11 { // which charges maps to the memlock limit
		least |= privilege.Resource
	}
	if scope := setting("/proc/sys/kernel/yama/ptrace_scope"); scope != "" && scope != "0" {
		least |= privilege.Ptrace
	}
	return least
}

func checkPrivilege() []Check {
	self, _ := os.Executable()
	least := LeastCapabilities()
	grant := fmt.Sprintf("use sudo, or have an administrator run `setcap %s=ep %s`, which lets the binary read all kernel memory", least, self)
	if least&privilege.SysAdmin != 0 {
		grant = fmt.Sprintf("use sudo, or have an administrator run `setcap %s=ep %s`, which amounts to root", least, self)
	}
	switch {
	case !privilege.InFirstNamespace():
		return []Check{{Fail, "privilege", "this is a user namespace, whose root can't place probes, so mrtrace can only sample", "run it outside the container"}}
	case !privilege.MayProbe():
		return []Check{{Fail, "privilege", "none, so mrtrace can only sample: it names the growing kind and rank, but no line", grant}}
	case privilege.IsRoot():
		return []Check{{OK, "privilege", "root", ""}}
	}
	granted := privilege.Granted & privilege.ForTracing
	checks := []Check{{OK, "privilege", granted.String() + ", for your own processes", ""}}
	if granted&privilege.SysAdmin != 0 {
		granted |= privilege.BPF | privilege.Perfmon
	}
	if least&^granted != 0 {
		checks = append(checks, Check{Note, "privilege", "this machine seems to need " + (least &^ granted).String() + " too", grant})
	}
	if granted&privilege.NetAdmin == 0 {
		checks = append(checks, Check{Note, "privilege", "regions older than an attach can't be counted", "add cap_net_admin"})
	}
	return checks
}

func checkDevices() (checks []Check) {
	switch listing, err := rdma.List(); {
	case err != nil:
		checks = append(checks, Check{Note, "RDMA", err.Error(), "allow RDMA netlink sockets; without them regions are not checked against the kernel"})
	case len(listing.Devices) == 0:
		checks = append(checks, Check{Note, "RDMA", "no device", "on a compute node, load the adapter's driver; host memory and CUDA are traced all the same"})
	default:
		names, limits := slices.Sorted(maps.Keys(listing.Devices)), rdma.RegionLimits()
		for _, name := range names {
			c := Check{OK, "RDMA", fmt.Sprintf("%s has %s of at most %s", name, units.Count(listing.Devices[name], "region"), units.Number(limits[name])), ""}
			if limits[name] == 0 {
				c = Check{Note, "RDMA", name + " has " + units.Count(listing.Devices[name], "region"), "install ibv_devinfo, to know the most that it takes"}
			}
			checks = append(checks, c)
		}
	}
	gpus, _ := filepath.Glob("/dev/nvidia[0-9]*")
	switch module := meminfo.PeerMemoryModule(); {
	case len(gpus) == 0:
		return append(checks, Check{Note, "GPU", "no NVIDIA device, so no peer-memory module is needed", ""})
	case module == "":
		checks = append(checks, Check{Note, "peer memory", "no module is loaded, so GPU memory can be registered only by dma-buf", "modprobe nvidia-peermem"})
	default:
		checks = append(checks, Check{OK, "peer memory", module + " is loaded", ""})
	}
	if !nvsmi.Installed() {
		return append(checks, Check{Note, "GPU", units.Count(len(gpus), "device") + ", but no nvidia-smi", "put it on PATH, for the GPUs' totals and limits"})
	}
	return append(checks, Check{OK, "GPU", units.Count(len(gpus), "device") + " and nvidia-smi", ""})
}

func checkLimits() (checks []Check) {
	const enough = 1 << 30
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil || limit.Cur >= enough || proc.Task(os.Getpid()).MemlockLimit() < 0 {
		checks = append(checks, Check{OK, "memlock", "no low limit applies here; `mrtrace ps` shows a job's own", ""})
	} else {
		checks = append(checks, Check{
			Note, "memlock", "a job that starts here can pin only " + units.Bytes(int64(limit.Cur)),
			"set memlock to unlimited in /etc/security/limits.conf, and LimitMEMLOCK=infinity for the scheduler's daemon",
		})
	}
	group := cgroup.Limiting(os.Getpid())
	if usage, err := group.Usage(); err != nil || usage.Limit < 0 {
		checks = append(checks, Check{OK, "cgroup", "no memory limit applies here", ""})
	} else {
		checks = append(checks, Check{
			Note, "cgroup", fmt.Sprintf("%s has %s of its %s left, and a tracer that starts here takes from that", group.Path, units.Bytes(usage.Headroom), units.Bytes(usage.Limit)),
			"to see a job's last moments, trace it from outside its cgroup",
		})
	}
	return append(checks, Check{OK, "mappings", "vm.max_map_count is " + setting("/proc/sys/vm/max_map_count"), ""})
}
