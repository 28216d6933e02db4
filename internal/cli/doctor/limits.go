package doctor

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/host/cgroup"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/units"
)

// checkLimits looks at this process's own, which a job that starts here would inherit.
func checkLimits() []Check {
	return []Check{
		checkMemlock(),
		checkCgroup(),
		pass("mappings", "vm.max_map_count is "+readSetting("/proc/sys/vm/max_map_count")),
	}
}

func checkMemlock() Check {
	const enoughBytes = 1 << 30
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit)
	isExempt := proc.Task(os.Getpid()).MemlockLimit() < 0
	if err != nil || isExempt || limit.Cur >= enoughBytes {
		return pass("memlock", "no low limit applies here; `mrtrace ps` shows a job's own")
	}
	return note("memlock", "a job that starts here can pin only "+units.Bytes(int64(limit.Cur)),
		"set memlock to unlimited in /etc/security/limits.conf, and LimitMEMLOCK=infinity for the scheduler's daemon")
}

func checkCgroup() Check {
	group := cgroup.Limiting(os.Getpid())
	usage, err := group.Usage()
	if err != nil || usage.Limit < 0 {
		return pass("cgroup", "no memory limit applies here")
	}
	finding := fmt.Sprintf("%s has %s of its %s left, and a tracer that starts here takes from that",
		group.Path, units.Bytes(usage.Headroom), units.Bytes(usage.Limit))
	return note("cgroup", finding, "to see a job's last moments, trace it from outside its cgroup")
}
