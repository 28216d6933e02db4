// Package meminfo samples what the kernel counts for processes, their cgroups
// and the machine. It needs no privilege for the caller's own processes.
package meminfo

import (
	"maps"
	"math/bits"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/cgroup"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Subject is a process to sample.
type Subject struct {
	ID   trace.ID
	Task proc.Task
	// WithMapped adds what the probes would tell: how much it has mapped, and when it loads libraries.
	WithMapped bool
}

// Sampler numbers a trace's cgroups. It is not safe for concurrent use.
type Sampler struct {
	// OwnShared is the size of mrtrace's own files in memory, which is left out of the totals.
	OwnShared func() int64

	subjects                  map[trace.ID]*subject
	groups                    map[cgroup.Group]trace.ID
	nextPrivate, nextSettings time.Duration
}

const settingsInterval = 10 * time.Second

// subject has what seldom changes.
type subject struct {
	first, nextLimits, nextWritten time.Duration
	group                          cgroup.Group
	memlock                        int64
	isForked                       bool
	written                        int64
}

func (s *subject) refresh(now time.Duration, task proc.Task) {
	// A process gets its cgroup and limits when it is young.
	if now >= s.nextLimits {
		s.group, s.memlock = cgroup.Limiting(int(task)), task.MemlockLimit()
		s.nextLimits = now + min(max((now-s.first)/2, time.Second), settingsInterval)
	}
	if now >= s.nextWritten {
		s.written, s.nextWritten = task.Written()>>20<<20, now+time.Second
	}
}

// Sizes are rounded, so that a level process adds nothing to the trace.
func rounded(bytes int64) int64 { return bytes &^ (64<<10 - 1) }

func roughly(bytes int64) int64 { return bytes &^ (1<<max(bits.Len64(uint64(bytes))-7, 0) - 1) }

func readings(values map[trace.Metric]int64) (list []trace.Reading) {
	for _, metric := range slices.Sorted(maps.Keys(values)) {
		list = append(list, trace.Reading{Metric: metric, Value: values[metric]})
	}
	return list
}

// Take returns samples, and definitions of the cgroups that are new. It can block on a process's locks.
func (s *Sampler) Take(now time.Duration, subjects []Subject) (records []trace.Record) {
	if s.groups == nil {
		s.groups = map[cgroup.Group]trace.ID{}
	}
	before, inUse := s.subjects, map[cgroup.Group]bool{}
	s.subjects = map[trace.ID]*subject{}
	var privateCost time.Duration
	for _, of := range subjects {
		status, err := of.Task.Status()
		if err != nil {
			continue
		}
		known := before[of.ID]
		if known == nil {
			known = &subject{first: now, isForked: of.Task.IsForked()}
		}
		known.refresh(now, of.Task)
		s.subjects[of.ID] = known
		if group := known.group; group.Exists() && s.groups[group] == 0 {
			s.groups[group] = trace.ID(len(s.groups) + 1)
			records = append(records, &trace.Cgroup{Path: group.Path, Version: group.Version})
		}
		inUse[known.group] = true
		values := map[trace.Metric]int64{
			trace.MetricAnonymous: rounded(status.Anonymous), trace.MetricShared: rounded(status.Shared), trace.MetricCached: roughly(status.Cached),
			trace.MetricPinned: status.Pinned, trace.MetricMemlockLimit: known.memlock, trace.MetricCgroup: int64(s.groups[known.group]),
			trace.MetricWritten: known.written,
		}
		if of.WithMapped {
			values[trace.MetricData], values[trace.MetricCodeFiles] = rounded(status.Data), status.Code
		}
		// A page that is copied on write leaves the resident size as it was.
		if began := time.Now(); known.isForked && now >= s.nextPrivate {
			if private, err := of.Task.Private(); err == nil {
				values[trace.MetricPrivate] = rounded(private)
			}
			privateCost += time.Since(began)
		}
		records = append(records, &trace.Sample{Time: now, Process: of.ID, Readings: readings(values)})
	}
	if privateCost > 0 {
		const restFactor = 50 // it walks the page tables
		s.nextPrivate = now + restFactor*privateCost
	}
	for group := range inUse {
		if sample := s.sampleGroup(now, group); sample != nil {
			records = append(records, sample)
		}
	}
	return append(records, s.sampleMachine(now))
}

func (s *Sampler) ownShared() int64 {
	if s.OwnShared == nil {
		return 0
	}
	return s.OwnShared()
}

func (s *Sampler) sampleGroup(now time.Duration, group cgroup.Group) *trace.Sample {
	usage, err := group.Usage()
	if err != nil {
		return nil
	}
	if own := s.ownShared(); own > 0 && group.Holds(os.Getpid()) {
		usage.Shared = max(usage.Shared-own, 0)
	}
	values := map[trace.Metric]int64{
		trace.MetricAnonymous: rounded(usage.Anonymous), trace.MetricShared: rounded(usage.Shared), trace.MetricCached: roughly(usage.Cached),
		trace.MetricKernel: rounded(usage.Kernel), trace.MetricMemoryLimit: usage.Limit,
	}
	if usage.Limit != trace.NoLimit {
		values[trace.MetricHeadroom] = roughly(usage.Headroom)
	}
	return &trace.Sample{Time: now, Cgroup: s.groups[group], Readings: readings(values)}
}

func (s *Sampler) sampleMachine(now time.Duration) *trace.Sample {
	values := map[trace.Metric]int64{}
	if m := proc.Machine(); m.Total > 0 {
		values[trace.MetricMemoryLimit], values[trace.MetricHeadroom] = m.Total, roughly(m.Available)
		values[trace.MetricShared] = rounded(max(m.Shared-s.ownShared(), 0))
	}
	if now >= s.nextSettings {
		s.nextSettings = now + settingsInterval
		if text, err := os.ReadFile("/proc/sys/vm/max_map_count"); err == nil {
			values[trace.MetricMappingLimit], _ = strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		}
		if values[trace.MetricPeerMemory] = 0; PeerMemoryModule() != "" {
			values[trace.MetricPeerMemory] = 1
		}
	}
	return &trace.Sample{Time: now, Readings: readings(values)}
}

// PeerMemoryModule names the loaded kernel module that lets adapters reach GPU memory, if there is one.
func PeerMemoryModule() string {
	for _, name := range []string{"nvidia_peermem", "nv_peer_mem", "efa_nv_peermem"} {
		if _, err := os.Stat("/sys/module/" + name); err == nil {
			return name
		}
	}
	return ""
}

// OOMKills counts the processes that the kernel has killed for memory since it started.
func OOMKills() int64 {
	text, _ := os.ReadFile("/proc/vmstat")
	_, rest, _ := strings.Cut(string(text), "\noom_kill ")
	line, _, _ := strings.Cut(rest, "\n")
	count, _ := strconv.ParseInt(line, 10, 64)
	return count
}
