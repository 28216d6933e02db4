package cli

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/mrtrace/mrtrace/internal/host/cgroup"
	"github.com/mrtrace/mrtrace/internal/units"
)

// What a tracer takes beyond what it has when it starts, and its ring.
const (
	memoryForProbes   = 96 << 20
	memoryForSampling = 8 << 20
	smallestRing      = 1 << 20
)

// What the preloaded library adds: in the tracer for the stacks of its samples, and in each rank at most.
const (
	memoryForStacks  = 64 << 20
	memoryForLibrary = 8 << 20
)

// fitUnderLimit is for a tracer that shares the job's memory limit. It takes at most half of what is
// left, with a smaller ring, no library or no probes if need be, and is the first to go if that runs out.
// Targets is as for start. An error means that there is no room even for sampling.
func (c *captureFlags) fitUnderLimit(targets []int) error {
	group := cgroup.Limiting(os.Getpid())
	usage, err := group.Usage()
	hasLimit := err == nil && usage.Limit > 0
	c.launch.SharesLimit = hasLimit && (len(targets) == 0 || slices.ContainsFunc(targets, group.Holds))
	if !c.launch.SharesLimit {
		return nil
	}
	if err := os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0); err != nil {
		warn(fmt.Sprintf("mrtrace shares the job's memory limit, and can't make itself the first to be killed: %v",
			err))
	}

	room := usage.Headroom / 2
	probesFit := func() bool { return memoryForProbes+c.ringSize.bytes <= room }
	if !c.flags.Changed("ring-size") {
		for c.ringSize.bytes > smallestRing && !probesFit() {
			c.ringSize.bytes /= 2
		}
	}
	tight := fmt.Errorf("the cgroup %s, which mrtrace shares with the job, has only %s of its %s left",
		group.Path, units.Bytes(usage.Headroom), units.Bytes(usage.Limit))
	if room < memoryForSampling && targets != nil {
		return fmt.Errorf("%w; attach from outside it, as over ssh or from a prolog", tight)
	}
	if !probesFit() && c.wantsProbes() {
		c.noProbes = cmp.Or(c.noProbes, fmt.Errorf("%w, which is too little for probes", tight))
	}
	if c.memoryWithLibrary() > room {
		c.library.obstacle = fmt.Errorf("%w, which is too little for it", tight)
	}
	return nil
}

// memoryWithLibrary is what tracing takes if the job has the library.
func (c *captureFlags) memoryWithLibrary() int64 {
	tracker := int64(memoryForSampling)
	if c.wantsProbes() && c.noProbes == nil {
		tracker = memoryForProbes + c.ringSize.bytes
	}
	return tracker + memoryForStacks + memoryForLibrary*max(c.launch.Ranks, 1)
}
