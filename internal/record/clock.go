package record

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Uptime reads the clock that a trace's start is given by, and that the BPF programs use.
func Uptime() time.Duration { return readClock(unix.CLOCK_MONOTONIC) }

func readClock(id int32) time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(id, &now)
	return time.Duration(now.Nano())
}

// Since converts an Uptime to the trace's clock, which starts at 0. Any goroutine may call it.
func (r *Recorder) Since(uptime time.Duration) time.Duration { return max(uptime-r.start, 0) }

// Now reads the trace's clock. Any goroutine may call it.
func (r *Recorder) Now() time.Duration { return r.Since(Uptime()) }

// BackOff stretches a wait by the seconds for which the job's memory has not changed, up to five times.
func (r *Recorder) BackOff(wait time.Duration) time.Duration {
	const maxFactor = 5
	quietFor := r.Ledger.Now - r.lastChange
	factor := min(max(quietFor.Seconds(), 1), maxFactor)
	return time.Duration(float64(wait) * factor)
}

// showsChange reports whether a record means that the job has done something to its memory.
func showsChange(record trace.Record) bool {
	switch record := record.(type) {
	case *trace.Clock, *trace.GPU:
		return false
	case *trace.Sample:
		// A cgroup's and the machine's totals are never still. Only their shared memory can be the job's unseen doing.
		isShared := func(r trace.Reading) bool { return r.Metric == trace.MetricShared }
		return record.Process != 0 || slices.ContainsFunc(record.Readings, isShared)
	}
	return true
}
