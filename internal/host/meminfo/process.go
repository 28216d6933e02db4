package meminfo

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/host/cgroup"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// process is what is kept of a Subject between samples, as it seldom changes.
type process struct {
	firstSeen time.Duration
	isForked  bool

	nextLimits time.Duration
	group      cgroup.Group
	memlock    int64

	nextWritten time.Duration
	written     int64

	private     int64 // only if it is forked
	descriptors list
}

// refresh reads again what is due.
func (p *process) refresh(now time.Duration, task proc.Task) {
	if now >= p.nextLimits {
		p.group = cgroup.Limiting(int(task))
		p.memlock = task.MemlockLimit()
		// A process gets its cgroup and limits when it is young.
		age := now - p.firstSeen
		p.nextLimits = now + min(max(age/2, minLimitsInterval), settingsInterval)
	}
	if now >= p.nextWritten {
		p.written = roundDown(task.Written(), writtenStep)
		p.nextWritten = now + writtenInterval
	}
}

func (p *process) values(status proc.Status, withMapped bool) metrics {
	values := metrics{
		trace.MetricAnonymous:    roundToStep(status.Anonymous),
		trace.MetricShared:       roundToStep(status.Shared),
		trace.MetricCached:       roundToLeadingBits(status.Cached),
		trace.MetricPinned:       status.Pinned,
		trace.MetricMemlockLimit: p.memlock,
		trace.MetricWritten:      p.written,
		trace.MetricThreads:      status.Threads,
	}
	if withMapped {
		values[trace.MetricData] = roundToStep(status.Data)
		values[trace.MetricCodeFiles] = status.Code
	}
	return values
}

// addDescriptors adds their number. That is cheap, so it does not wait for Counter to find their types.
func (p *process) addDescriptors(values metrics, now time.Duration, task proc.Task) {
	_ = p.descriptors.read(now, func() error { // Counter reports a denial
		count, err := task.CountDescriptors()
		if err == nil {
			values[trace.MetricDescriptors] = count
		}
		return err
	})
}

// ownMemory is the process's part of the job's anonymous memory. What it shares since a fork is its parent's.
func (p *process) ownMemory(status proc.Status) int64 {
	if p.isForked {
		return min(p.private, status.Anonymous)
	}
	return status.Anonymous
}

// addPrivate adds a task's private memory, and returns how long that took to read.
func (p *process) addPrivate(values metrics, task proc.Task) time.Duration {
	began := time.Now()
	if private, err := task.Private(); err == nil {
		p.private = private
		values[trace.MetricPrivate] = roundToStep(private)
	}
	return time.Since(began)
}
