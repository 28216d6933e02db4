// Package meminfo samples what the kernel counts for processes, their cgroups
// and the machine. It needs no privilege for the caller's own processes.
package meminfo

import (
	"os"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/cgroup"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// What seldom changes, or is slow to read, is read less often than the rest.
const (
	settingsInterval  = 10 * time.Second // for the machine's settings, and an old process's limits
	minLimitsInterval = time.Second      // for a young process's limits
	writtenInterval   = time.Second
	// privateRestFactor is how many times as long as it took to read private memory the next read waits.
	// The kernel walks the page tables for it.
	privateRestFactor = 50
)

// Subject is a process to sample.
type Subject struct {
	ID   trace.ID
	Task proc.Task
	// WithMapped adds what the probes would tell: how much it has mapped, and when it loads libraries.
	WithMapped bool
	// OwnShared is how much of its shared memory is mrtrace's. That is left out of all totals.
	OwnShared int64
}

// Sampler takes the samples of one trace, and numbers its cgroups.
// The zero value is ready to use. It is not safe for concurrent use.
type Sampler struct {
	// OwnShared, if not nil, returns the size of mrtrace's own files in memory, which is left out of the totals.
	OwnShared func() int64

	processes    map[trace.ID]*process
	groupIDs     map[cgroup.Group]trace.ID
	nextPrivate  time.Duration
	nextSettings time.Duration
}

// Take returns a sample of each subject that is still there, of their cgroups and of the machine. A cgroup's
// definition comes before its first use. Now is the time in the trace. Take can block on a process's locks.
// The calling goroutine should be locked to its thread, whose time on a CPU is taken as the cost.
func (s *Sampler) Take(now time.Duration, subjects []Subject) []trace.Record {
	if s.groupIDs == nil {
		s.groupIDs = map[cgroup.Group]trace.ID{}
	}
	previous := s.processes
	s.processes = map[trace.ID]*process{}
	groupsInUse := map[cgroup.Group]int64{} // with the sum of their subjects' OwnShared
	var ownInSubjects, jobMemory int64
	var privateCost time.Duration
	var records []trace.Record

	for _, subject := range subjects {
		status, err := subject.Task.Status()
		if err != nil {
			continue
		}
		p := previous[subject.ID]
		if p == nil {
			p = &process{firstSeen: now, isForked: subject.Task.IsForked()}
		}
		p.refresh(now, subject.Task)
		s.processes[subject.ID] = p

		if p.group.Exists() {
			groupsInUse[p.group] += subject.OwnShared
			records = s.defineGroup(records, p.group)
		}
		ownInSubjects += subject.OwnShared
		status.Shared = max(status.Shared-subject.OwnShared, 0)
		values := p.values(status, subject.WithMapped)
		values[trace.MetricCgroup] = int64(s.groupIDs[p.group])
		p.addDescriptors(values, now, subject.Task)
		// A page that is copied on write leaves the resident size as it was.
		if p.isForked && now >= s.nextPrivate {
			privateCost += p.addPrivate(values, subject.Task)
		}
		jobMemory += p.ownMemory(status)
		records = append(records, &trace.Sample{Time: now, Process: subject.ID, Readings: values.sorted()})
	}
	if privateCost > 0 {
		s.nextPrivate = now + privateRestFactor*privateCost
	}

	for group, own := range groupsInUse {
		if values, err := s.groupValues(group, own); err == nil {
			records = append(records, &trace.Sample{Time: now, Cgroup: s.groupIDs[group], Readings: values.sorted()})
		}
	}
	machine := s.machineValues(now, ownInSubjects)
	machine[trace.MetricProcesses] = int64(len(s.processes))
	machine[trace.MetricJobMemory] = roundToStep(jobMemory)
	return append(records, &trace.Sample{Time: now, Readings: machine.sorted()})
}

// defineGroup numbers a group and appends its definition, if it is new.
func (s *Sampler) defineGroup(records []trace.Record, group cgroup.Group) []trace.Record {
	if s.groupIDs[group] != 0 {
		return records
	}
	s.groupIDs[group] = trace.ID(len(s.groupIDs) + 1)
	return append(records, &trace.Cgroup{Path: group.Path, Version: group.Version})
}

func (s *Sampler) ownShared() int64 {
	if s.OwnShared == nil {
		return 0
	}
	return s.OwnShared()
}

func (s *Sampler) groupValues(group cgroup.Group, ownInSubjects int64) (metrics, error) {
	usage, err := group.Usage()
	if err != nil {
		return nil, err
	}
	usage.Shared = max(usage.Shared-ownInSubjects, 0)
	if own := s.ownShared(); own > 0 && group.Holds(os.Getpid()) {
		usage.Shared = max(usage.Shared-own, 0)
	}
	values := metrics{
		trace.MetricAnonymous:   roundToStep(usage.Anonymous),
		trace.MetricShared:      roundToStep(usage.Shared),
		trace.MetricCached:      roundToLeadingBits(usage.Cached),
		trace.MetricKernel:      roundToStep(usage.Kernel),
		trace.MetricMemoryLimit: usage.Limit,
	}
	if usage.Limit != trace.NoLimit {
		values[trace.MetricHeadroom] = roundToLeadingBits(usage.Headroom)
	}
	return values, nil
}

func (s *Sampler) machineValues(now time.Duration, ownInSubjects int64) metrics {
	values := metrics{}
	if memory := proc.Machine(); memory.Total > 0 {
		values[trace.MetricMemoryLimit] = memory.Total
		values[trace.MetricHeadroom] = roundToLeadingBits(memory.Available)
		values[trace.MetricShared] = roundToStep(max(memory.Shared-s.ownShared()-ownInSubjects, 0))
	}
	if now >= s.nextSettings {
		s.nextSettings = now + settingsInterval
		addSettings(values)
	}
	return values
}
