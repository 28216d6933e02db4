package doctor

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/mrtrace/mrtrace/internal/host/meminfo"
	"github.com/mrtrace/mrtrace/internal/host/nvsmi"
	"github.com/mrtrace/mrtrace/internal/host/rdma"
	"github.com/mrtrace/mrtrace/internal/units"
)

func checkRDMA() []Check {
	listing, err := rdma.List()
	switch {
	case err != nil:
		return []Check{note("RDMA", err.Error(),
			"allow RDMA netlink sockets; without them regions are not checked against the kernel")}
	case len(listing.Devices) == 0:
		return []Check{note("RDMA", "no device",
			"on a compute node, load the adapter's driver; host memory and CUDA are traced all the same")}
	default:
		return judgeAdapters(listing.Devices, rdma.DeviceLimits())
	}
}

// judgeAdapters takes each adapter's number of regions, and its limit if that is known.
func judgeAdapters(regions map[string]int64, limits map[string]rdma.Limits) []Check {
	var checks []Check
	for _, name := range slices.Sorted(maps.Keys(regions)) {
		finding := name + " has " + units.Count(regions[name], "region")
		if limit := limits[name]["max_mr"]; limit == 0 {
			checks = append(checks, note("RDMA", finding, "install ibv_devinfo, to know the most that it takes"))
		} else {
			checks = append(checks, pass("RDMA", fmt.Sprintf("%s of at most %s", finding, units.Number(limit))))
		}
	}
	return checks
}

func checkGPUs() []Check {
	gpus, _ := filepath.Glob("/dev/nvidia[0-9]*")
	return judgeGPUs(len(gpus), meminfo.PeerMemoryModule(), nvsmi.Installed())
}

func judgeGPUs(count int, peerMemoryModule string, hasSMI bool) []Check {
	if count == 0 {
		return []Check{note("GPU", "no NVIDIA device, so no peer-memory module is needed", "")}
	}
	peerMemory := pass("peer memory", peerMemoryModule+" is loaded")
	if peerMemoryModule == "" {
		peerMemory = note("peer memory",
			"no module is loaded, so GPU memory can be registered only by dma-buf", "modprobe nvidia-peermem")
	}
	devices := units.Count(count, "device")
	totals := pass("GPU", devices+" and nvidia-smi")
	if !hasSMI {
		totals = note("GPU", devices+", but no nvidia-smi", "put it on PATH, for the GPUs' totals and limits")
	}
	return []Check{peerMemory, totals}
}
