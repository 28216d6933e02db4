package ledger

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Samples is the history of each metric, in the buckets' Bytes. A nil one has none.
type Samples map[trace.Metric]History

// Latest returns a metric's last value, if it has been sampled.
func (s Samples) Latest(metric trace.Metric) (value int64, sampled bool) {
	history := s[metric]
	return history.Last().Bytes, len(history) > 0
}

// Near returns a metric's value at a time or, before its first sample, that.
func (s Samples) Near(metric trace.Metric, at time.Duration) (value int64, sampled bool) {
	history := s[metric]
	if len(history) == 0 {
		return 0, false
	}
	return history.At(max(at, history[0].To)).Bytes, true
}

// appendLatest appends the last values of those metrics that have been sampled.
func (s Samples) appendLatest(readings []trace.Reading, metrics ...trace.Metric) []trace.Reading {
	for _, metric := range metrics {
		if value, sampled := s.Latest(metric); sampled {
			readings = append(readings, trace.Reading{Metric: metric, Value: value})
		}
	}
	return readings
}

// scope is a cgroup, an adapter or, with neither, the machine.
type scope struct{ cgroup, device trace.ID }

// MachineSamples returns those of the machine.
func (l *Ledger) MachineSamples() Samples { return l.samples[scope{}] }

// CgroupSamples returns those of a cgroup.
func (l *Ledger) CgroupSamples(id trace.ID) Samples { return l.samples[scope{cgroup: id}] }

// DeviceSamples returns those of an adapter.
func (l *Ledger) DeviceSamples(id trace.ID) Samples { return l.samples[scope{device: id}] }

// CgroupOf returns the cgroup that limited a process last, or 0.
func (l *Ledger) CgroupOf(p *Process) trace.ID {
	id, _ := p.Samples.Latest(trace.MetricCgroup)
	if id <= 0 || id >= int64(len(l.Cgroups)) {
		return 0
	}
	return trace.ID(id)
}

// Changes returns the readings of a sample that say something new, in a slice of their own.
func (l *Ledger) Changes(s *trace.Sample) []trace.Reading {
	samples, _ := l.samplesOf(s.Process, scope{s.Cgroup, s.Device}) // of what is not defined, all is new
	return slices.DeleteFunc(slices.Clone(s.Readings), func(r trace.Reading) bool {
		last, sampled := samples.Latest(r.Metric)
		return sampled && last == r.Value
	})
}

// samplesOf returns those of a process or, for process 0, those of a scope.
func (l *Ledger) samplesOf(process trace.ID, of scope) (Samples, error) {
	if !defined(l.Processes, process) || !defined(l.Cgroups, of.cgroup) || !defined(l.Devices, of.device) {
		return nil, errReference
	}
	if process != 0 {
		return l.Processes[process].Samples, nil
	}
	if l.samples[of] == nil {
		l.samples[of] = Samples{}
	}
	return l.samples[of], nil
}

func (l *Ledger) addSample(s *trace.Sample) error {
	samples, referenceErr := l.samplesOf(s.Process, scope{s.Cgroup, s.Device})
	timeErr := l.advance(s.Time)
	if err := cmp.Or(referenceErr, timeErr); err != nil {
		return err
	}
	for _, reading := range s.Readings {
		history := samples[reading.Metric]
		history.Record(s.Time, trace.Amount{Bytes: reading.Value}, 0, 0)
		samples[reading.Metric] = history
	}
	return nil
}

func (l *Ledger) addGPUSample(r *trace.GPU) {
	if l.GPU == nil || r.Used >= l.GPU.Used {
		l.GPU = r
	}
}

func (l *Ledger) addHeapWindow(r *trace.HeapWindow) error {
	if r.To < r.From || r.To > longestTrace {
		return errTime
	}
	return l.update(r.Process, r.From, func(p *Process) { p.HeapWindow = r })
}

func (l *Ledger) addMallocSample(r *trace.MallocSample) error {
	lacksStack := func(s trace.Survivors) bool { return !defined(l.Stacks, s.Stack) }
	if !l.hasStacksOf(r.Kept) || slices.ContainsFunc(r.Stayed, lacksStack) {
		return errReference
	}
	return l.update(r.Process, max(r.To, r.Checked), func(p *Process) { p.MallocSamples = append(p.MallocSamples, r) })
}

func (l *Ledger) addPageFaults(r *trace.PageFaults) error {
	if !l.hasStacksOf(r.Stayed) {
		return errReference
	}
	return l.update(r.Process, r.To, func(p *Process) { p.PageFaults = r })
}

// write writes a record for each metric. Owner says whose they are.
func (s Samples) write(owner trace.SampleHistory, write func(trace.Record)) {
	for _, metric := range slices.Sorted(maps.Keys(s)) {
		record := owner
		record.Metric = metric
		record.History = s[metric]
		write(&record)
	}
}

// writeSamples writes those of all but processes.
func (l *Ledger) writeSamples(write func(trace.Record)) {
	scopes := slices.SortedFunc(maps.Keys(l.samples), func(a, b scope) int {
		return cmp.Or(cmp.Compare(a.cgroup, b.cgroup), cmp.Compare(a.device, b.device))
	})
	for _, of := range scopes {
		l.samples[of].write(trace.SampleHistory{Cgroup: of.cgroup, Device: of.device}, write)
	}
}
