package doctor

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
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
	if !privilege.IsRoot() || !privilege.MayProbe() {
		return likely, false
	}
	binary, err := plainCopyOfSelf()
	if err != nil {
		return likely, false
	}
	defer binary.Close()
	for _, set := range candidates {
		if set |= likely & privilege.Ptrace; probesWorkWith(set, binary) {
			return set, true
		}
	}
	return likely, false
}

// plainCopyOfSelf has none of the file capabilities that would take the place of those on trial.
func plainCopyOfSelf() (*os.File, error) {
	contents, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	fd, err := unix.MemfdCreate("mrtrace", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	binary := os.NewFile(uintptr(fd), "mrtrace")
	if _, err := binary.Write(contents); err != nil {
		return nil, errors.Join(err, binary.Close())
	}
	return binary, nil
}

func probesWorkWith(set privilege.Set, binary *os.File) bool {
	const nobody = 65534
	attributes := &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	attributes.AmbientCaps = set.Numbers()
	asOrdinaryUser := func(tracer *exec.Cmd) {
		tracer.SysProcAttr = attributes
		tracer.ExtraFiles = append(tracer.ExtraFiles, binary)
		// Old kernels charge BPF's maps to the limit on locked memory, which is low in a usual login.
		tracer.Args = append([]string{"sh", "-c", `ulimit -l 64; exec /proc/self/fd/4 "$@"`}, tracer.Args...)
		tracer.Path = "/bin/sh"
	}
	report, _, err := traceShell(asOrdinaryUser, "--require-probes", "--heap=1m")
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
