package ledger

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Samples is the history of each metric, in the buckets' Bytes.
type Samples map[trace.Metric]History

// Latest returns a metric's last value, if it has been sampled.
func (s Samples) Latest(metric trace.Metric) (value int64, sampled bool) {
	return s[metric].Last().Bytes, len(s[metric]) > 0
}

// Near returns a metric's value at a time or, before its first sample, that.
func (s Samples) Near(metric trace.Metric, at time.Duration) (value int64, sampled bool) {
	if len(s[metric]) == 0 {
		return 0, false
	}
	return s[metric].At(max(at, s[metric][0].To)).Bytes, true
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
	if id, _ := p.Samples.Latest(trace.MetricCgroup); id > 0 && id < int64(len(l.Cgroups)) {
		return trace.ID(id)
	}
	return 0
}

// Changes returns the readings of a sample that say something new.
func (l *Ledger) Changes(s *trace.Sample) []trace.Reading {
	samples, _ := l.samplesOf(s.Process, scope{s.Cgroup, s.Device})
	return slices.DeleteFunc(slices.Clone(s.Readings), func(r trace.Reading) bool {
		last, sampled := samples.Latest(r.Metric)
		return sampled && last == r.Value
	})
}

func (l *Ledger) samplesOf(process trace.ID, of scope) (Samples, error) {
	switch {
	case !defined(l.Processes, process) || !defined(l.Cgroups, of.cgroup) || !defined(l.Devices, of.device):
		return nil, errReference
	case process != 0:
		return l.Processes[process].Samples, nil
	case l.samples[of] == nil:
		l.samples[of] = Samples{}
	}
	return l.samples[of], nil
}

func (l *Ledger) sample(s *trace.Sample) error {
	samples, err := l.samplesOf(s.Process, scope{s.Cgroup, s.Device})
	if err := cmp.Or(err, l.advance(s.Time)); err != nil {
		return err
	}
	for _, reading := range s.Readings {
		history := samples[reading.Metric]
		history.Record(s.Time, trace.Amount{Bytes: reading.Value}, 0, 0)
		samples[reading.Metric] = history
	}
	return nil
}

func (s Samples) write(of trace.SampleHistory, write func(trace.Record)) {
	for _, of.Metric = range slices.Sorted(maps.Keys(s)) {
		of.History = s[of.Metric]
		write(new(of))
	}
}

func (l *Ledger) writeSamples(write func(trace.Record)) {
	for _, of := range slices.SortedFunc(maps.Keys(l.samples), func(a, b scope) int {
		return cmp.Or(cmp.Compare(a.cgroup, b.cgroup), cmp.Compare(a.device, b.device))
	}) {
		l.samples[of].write(trace.SampleHistory{Cgroup: of.cgroup, Device: of.device}, write)
	}
}

func (l *Ledger) noteResidency(r *trace.Residency) error {
	return l.update(r.Process, r.Time, func(p *Process) {
		for _, sampled := range r.Sites {
			if site := p.account(trace.KindHost).sites[siteKey{stack: sampled.Stack, flags: sampled.Flags}]; site != nil {
				(*History)(&site.Resident).Record(r.Time, trace.Amount{Count: sampled.Mapped, Bytes: sampled.Resident}, 0, 0)
			}
		}
	})
}
