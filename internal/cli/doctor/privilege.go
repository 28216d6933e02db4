package doctor

import (
	"fmt"
	"os"

	"github.com/mrtrace/mrtrace/internal/host/privilege"
	"github.com/mrtrace/mrtrace/internal/host/proc"
)

const withoutProbes = "`run` still names every line, through its preloaded library; `attach` names at most a suspect"

func judgeFaults(whyNot error) Check {
	if whyNot != nil {
		return note("page faults",
			fmt.Sprintf("they can't be sampled (%v), so `attach` without probes names no line", whyNot),
			"start the job with `mrtrace run -- COMMAND`")
	}
	return pass("page faults", "they can be sampled, so growth that no call explains gets a line")
}

func checkPrivilege(probesWork bool) []Check {
	least, wasTried := leastCapabilities()
	switch {
	case !proc.InInitialUserNamespace():
		return []Check{fail("privilege",
			"this is a user namespace, whose root can't place probes: "+withoutProbes,
			"run it outside the container")}
	case !privilege.MayProbe():
		return append([]Check{fail("privilege",
			"none, so mrtrace can't place probes: "+withoutProbes,
			howToGrant(least)+"; `sudo mrtrace doctor` tries whether that set is enough")}, checkMount()...)
	case wasTried:
		finding := fmt.Sprintf("root; other users need %s, which was tried", least)
		return append([]Check{pass("privilege", finding)}, checkMount()...)
	case privilege.IsRoot():
		return []Check{pass("privilege", "root")}
	default:
		return judgeCapabilities(privilege.Granted&privilege.ForTracing, least, probesWork)
	}
}

// judgeCapabilities is for a binary with file capabilities.
func judgeCapabilities(granted, least privilege.Set, probesWork bool) []Check {
	checks := []Check{pass("privilege", granted.String()+", for your own processes")}
	effective := granted
	if granted&privilege.SysAdmin != 0 {
		effective |= privilege.BPF | privilege.Perfmon
	}
	if probesWork { // the self-test knows better than the guess
		least &= privilege.Ptrace
	}
	if missing := least &^ effective; missing != 0 {
		finding := "this machine seems to need " + missing.String() + " too"
		checks = append(checks, note("privilege", finding, howToGrant(granted|missing)))
	}
	if granted&privilege.NetAdmin == 0 {
		checks = append(checks, note("privilege", "regions older than an attach can't be counted", "add cap_net_admin"))
	}
	return checks
}

func howToGrant(capabilities privilege.Set) string {
	risk := "lets the binary read all kernel memory"
	if capabilities&privilege.SysAdmin != 0 {
		risk = "amounts to root"
	}
	self, _ := os.Executable()
	return fmt.Sprintf("use sudo, or have an administrator run `setcap %s=ep %s`, which %s", capabilities, self, risk)
}
