package meminfo

import (
	"os"
	"strconv"
	"strings"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// addSettings adds the machine's settings that bear on a leak.
func addSettings(values metrics) {
	if text, err := os.ReadFile("/proc/sys/vm/max_map_count"); err == nil {
		values[trace.MetricMappingLimit], _ = strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	}
	values[trace.MetricPeerMemory] = 0
	if PeerMemoryModule() != "" {
		values[trace.MetricPeerMemory] = 1
	}
}

var peerMemoryModules = []string{"nvidia_peermem", "nv_peer_mem", "efa_nv_peermem"}

// PeerMemoryModule names the loaded kernel module that lets adapters reach GPU memory, or returns "".
func PeerMemoryModule() string {
	for _, name := range peerMemoryModules {
		if _, err := os.Stat("/sys/module/" + name); err == nil {
			return name
		}
	}
	return ""
}

// OOMKills counts the processes that the kernel has killed for memory since it started. It is 0 if that is not known.
func OOMKills() int64 {
	vmstat, _ := os.ReadFile("/proc/vmstat")
	return parseOOMKills(string(vmstat))
}

func parseOOMKills(vmstat string) int64 {
	_, rest, _ := strings.Cut(vmstat, "\noom_kill ")
	line, _, _ := strings.Cut(rest, "\n")
	count, _ := strconv.ParseInt(line, 10, 64)
	return count
}
