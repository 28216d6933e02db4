package cgroup

import (
	"errors"
	"os"
	"path"
	"strconv"
	"strings"
)

const noLimit = -1

var errWholeMachine = errors.New("the root cgroup is the whole machine")

// Usage is a group's memory with that of the groups below it, in bytes.
type Usage struct {
	Anonymous, Shared, Cached int64
	Kernel                    int64 // with version 2, only what can't be reclaimed
	Limit                     int64 // -1 if there is none
	Headroom                  int64 // below the limit, once the cache has given way
}

// Usage reads the group's totals. It fails if g is none, or has been removed.
func (g Group) Usage() (Usage, error) {
	if !g.Exists() {
		return Usage{}, errWholeMachine
	}
	stat, err := g.readFlatKeyed("memory.stat")
	if err != nil {
		return Usage{}, err
	}
	var usage Usage
	if g.Version == 1 {
		usage = g.usageV1(stat)
	} else {
		usage = usageV2(stat)
	}
	usage.Limit, err = g.limit()
	usage.Headroom = max(usage.Limit-usage.Anonymous-usage.Shared-usage.Kernel, 0)
	return usage, err
}

func (g Group) usageV1(stat map[string]int64) Usage {
	kernel, _ := g.readNumber("memory.kmem.usage_in_bytes")
	return Usage{
		Anonymous: stat["total_rss"],
		Shared:    stat["total_shmem"],
		Cached:    stat["total_cache"] - stat["total_shmem"],
		Kernel:    kernel,
	}
}

func usageV2(stat map[string]int64) Usage {
	// Kernels before 5.18 give only the parts.
	parts := stat["slab_unreclaimable"] + stat["kernel_stack"] + stat["pagetables"] + stat["percpu"]
	whole := stat["kernel"] - stat["slab_reclaimable"]
	return Usage{
		Anonymous: stat["anon"],
		Shared:    stat["shmem"],
		Cached:    stat["file"] - stat["shmem"],
		Kernel:    max(whole, parts) + stat["sock"],
	}
}

// limit returns the group's own limit, or noLimit. It fails for the root, and for a group that counts no memory.
func (g Group) limit() (int64, error) {
	if g.Version == 2 {
		return g.limitV2()
	}
	// Only the root has this file.
	if _, err := os.Stat(path.Join(g.folder, "release_agent")); err == nil {
		return 0, errWholeMachine
	}
	const unlimitedV1 = 1 << 62 // it writes the largest number of whole pages
	limit, err := g.readNumber("memory.limit_in_bytes")
	if limit >= unlimitedV1 {
		return noLimit, err
	}
	return limit, err
}

// limitV2 counts memory.high too: above it a job is throttled until it all but stands still.
func (g Group) limitV2() (int64, error) {
	limit, err := g.readNumber("memory.max")
	high, highErr := g.readNumber("memory.high")
	if highErr == nil && high != noLimit && (limit == noLimit || high < limit) {
		return high, err
	}
	return limit, err
}

// readNumber reads a file with one value, in which "max" is noLimit.
func (g Group) readNumber(name string) (int64, error) {
	text, err := os.ReadFile(path.Join(g.folder, name))
	if err != nil {
		return 0, err
	}
	value := strings.TrimSpace(string(text))
	if value == "max" {
		return noLimit, nil
	}
	return strconv.ParseInt(value, 10, 64)
}

// readFlatKeyed reads a file of "key value" lines.
func (g Group) readFlatKeyed(name string) (map[string]int64, error) {
	text, err := os.ReadFile(path.Join(g.folder, name))
	if err != nil {
		return nil, err
	}
	values := map[string]int64{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		values[key], _ = strconv.ParseInt(value, 10, 64)
	}
	return values, nil
}
