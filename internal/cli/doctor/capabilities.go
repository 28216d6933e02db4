package doctor

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/host/privilege"
)

// candidates are the sets of capabilities that some kernel needs for probes, the most harmless first.
var candidates = []privilege.Set{
	privilege.BPF | privilege.Perfmon,
	privilege.BPF | privilege.Perfmon | privilege.Resource,
	privilege.SysAdmin,
	privilege.SysAdmin | privilege.Resource,
}

// leastCapabilities are those that probes need on this machine. Root tries each set, since vendors add to old kernels
// and take from new ones. Others can only guess.
func leastCapabilities() (least privilege.Set, wasTried bool) {
	likely := LikelyCapabilities()
	if privilege.IsRoot() && privilege.MayProbe() {
		for _, set := range candidates {
			if set |= likely & privilege.Ptrace; probesWorkWith(set) {
				return set, true
			}
		}
	}
	return likely, false
}

func probesWorkWith(set privilege.Set) bool {
	const nobody = 65534
	attributes := &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	for capability := range uintptr(unix.CAP_LAST_CAP + 1) {
		if set&(1<<capability) != 0 {
			attributes.AmbientCaps = append(attributes.AmbientCaps, capability)
		}
	}
	report, _, err := traceShell(attributes, "--require-probes", "--heap=1m")
	return err == nil && judgeSelfTest(report, false).Result == OK
}

// LikelyCapabilities are those that probes need on Debian's kernel of this version.
func LikelyCapabilities() privilege.Set {
	return likelyCapabilities(kernelRelease(), readSetting("/proc/sys/kernel/yama/ptrace_scope"))
}

func likelyCapabilities(release, ptraceScope string) privilege.Set {
	var major, minor int
	_, _ = fmt.Sscanf(release, "%d.%d", &major, &minor) // an odd release counts as an old one
	hasUprobeMultiForAllThreads := major > 6 || major == 6 && minor >= 10
	chargesMapsToMemlock := major == 5 && minor < 11
	restrictsPtrace := ptraceScope != "" && ptraceScope != "0"

	likely := privilege.SysAdmin
	if hasUprobeMultiForAllThreads {
		likely = privilege.BPF | privilege.Perfmon
	}
	if chargesMapsToMemlock {
		likely |= privilege.Resource
	}
	if restrictsPtrace {
		likely |= privilege.Ptrace
	}
	return likely
}

// checkMount says if the binary lies where file capabilities don't work.
func checkMount() []Check {
	var mount unix.Statfs_t
	if unix.Statfs("/proc/self/exe", &mount) != nil {
		return nil
	}
	self, _ := os.Executable()
	return judgeMount(self, mount)
}

func judgeMount(binary string, mount unix.Statfs_t) []Check {
	var where string
	switch {
	case mount.Type == unix.NFS_SUPER_MAGIC:
		where = "on NFS"
	case mount.Flags&unix.ST_NOSUID != 0:
		where = "on a nosuid mount"
	default:
		return nil
	}
	return []Check{note("privilege", fmt.Sprintf("%s is %s, where file capabilities don't work", binary, where),
		"put it on each node's own disk before setcap")}
}
