package doctor

import (
	"fmt"
	"strings"
)

// KernelCheck returns an error if the kernel lacks what probes need. Otherwise it says whether the
// kernel's return probes clash with seccomp.
type KernelCheck func() (hasSeccompFault bool, err error)

func kernelRelease() string { return readSetting("/proc/sys/kernel/osrelease") }

func checkKernel(kernel KernelCheck) []Check {
	return judgeKernel(kernel, kernelRelease(), readSetting("/sys/kernel/security/lockdown"))
}

func judgeKernel(kernel KernelCheck, release, lockdown string) []Check {
	hasSeccompFault, err := kernel()
	if err != nil {
		finding := fmt.Sprintf("%s: %v", release, err)
		return []Check{fail("kernel", finding, "until then, `run --no-probes` and `attach --sample` work")}
	}
	checks := []Check{pass("kernel", release+" has BTF and uprobes")}
	if hasSeccompFault {
		checks = append(checks, note("known fault",
			"its return probes crash a process under seccomp, "+
				"so there mrtrace does without them and may miss functions",
			"update to 6.12.14, 6.13.3, 6.14 or later"))
	} else {
		checks = append(checks, pass("known fault", "return probes don't clash with seccomp"))
	}
	// The file lists all modes, with the current one in brackets.
	if strings.Contains(lockdown, "[confidentiality]") {
		checks = append(checks, fail("lockdown",
			"the kernel lets no BPF program read its memory",
			"boot with lockdown=integrity or lockdown=none"))
	}
	return checks
}
