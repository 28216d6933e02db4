package calls

import (
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Limits is what a process had and was allowed. Sizes are in bytes, and -1 is no limit.
type Limits struct {
	Pinned, Memlock      int64 // what it had pinned, and the limit on that
	Mapped, AddressSpace int64 // what it had mapped, and the limit on that
	Mappings             int64
}

// ReadLimits asks /proc for those of a task's process.
func ReadLimits(task proc.Task) (Limits, error) {
	status, err := task.Status()
	if err != nil {
		return Limits{}, err
	}
	mappings, err := task.CountMappings()
	return Limits{
		Pinned: status.Pinned, Memlock: task.MemlockLimit(),
		Mapped: status.Mapped, AddressSpace: task.AddressSpaceLimit(),
		Mappings: mappings.All,
	}, err
}

// Write records them as those at the moment that a call failed. That call's event has to follow.
func (l Limits) Write(recorder *record.Recorder, failed *trace.Event) {
	recorder.WriteSample(&trace.Sample{Time: failed.Time, Process: failed.Process, Readings: []trace.Reading{
		{Metric: trace.MetricPinned, Value: l.Pinned},
		{Metric: trace.MetricMemlockLimit, Value: l.Memlock},
		{Metric: trace.MetricMappings, Value: l.Mappings},
		{Metric: trace.MetricAddressSpace, Value: l.Mapped},
		{Metric: trace.MetricAddressSpaceLimit, Value: l.AddressSpace},
	}})
}
