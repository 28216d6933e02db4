package capture

import (
	"maps"
	"slices"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/rdma"
	"github.com/mrtrace/mrtrace/internal/totals"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func (s *session) sampleTotals() (work func() func()) {
	var subjects []totals.Subject
	for _, p := range s.processes {
		if !p.borrows {
			subjects = append(subjects, totals.Subject{ID: p.id, Task: p.anchor})
		}
	}
	now := s.now()
	return func() func() {
		records := s.totals.Take(now, subjects)
		return func() {
			for _, record := range records {
				if sample, isSample := record.(*trace.Sample); !isSample {
					s.write(record)
				} else if sample.Process == 0 || s.ledger.Processes[sample.Process].Exit == nil {
					s.writeSample(sample)
				}
			}
		}
	}
}

// askRegionLimits waits for a process that has held regions for a while, and asks once.
func (s *session) askRegionLimits() (work func() func()) {
	if s.askedLimits || !slices.ContainsFunc(s.ledger.Processes[1:], func(p *ledger.Process) bool {
		return p.Exit == nil && p.Samples[trace.MetricRegions].At(s.now()-checkInterval).Bytes > 0
	}) {
		return nil
	}
	s.askedLimits = true
	return func() func() {
		limits := rdma.RegionLimits()
		return func() {
			for name, limit := range limits {
				s.write(&trace.Sample{Time: s.now(), Device: s.deviceID([]byte(name)), Readings: []trace.Reading{{Metric: trace.MetricRegionLimit, Value: limit}}})
			}
		}
	}
}

// sample writes what a listing says of a process.
func (s *session) sample(p *process, l *listing, unexplained trace.Amount) {
	status, known := l.statuses[p.pid]
	if !known || p.borrows {
		return
	}
	var readings []trace.Reading
	add := func(metric trace.Metric, value int64) {
		readings = append(readings, trace.Reading{Metric: metric, Value: value})
	}
	// A call during the listing is in the ledger and may not be in VmPin.
	if p.lastCall < l.began {
		add(trace.MetricUnexplainedPinned, status.Pinned-s.pinnedBytes(s.regionsOnListedDevices(p, l)))
	}
	if len(l.devices) > 0 {
		var bytes int64
		for _, region := range l.owned[p.pid] {
			bytes += adoption(trace.Event{}, ledger.Key{}, region).Bytes()
		}
		add(trace.MetricRegions, int64(len(l.owned[p.pid])))
		add(trace.MetricRegionBytes, bytes)
		add(trace.MetricUnexplainedRegions, unexplained.Count)
		add(trace.MetricUnexplainedBytes, unexplained.Bytes)
		for _, metric := range slices.Sorted(maps.Keys(l.counts)) {
			add(metric, l.counts[metric][p.pid])
		}
	}
	s.writeSample(&trace.Sample{Time: l.began, Process: p.id, Readings: readings})
}

// pinnedBytes counts as the kernel does: whole pages, once for each region.
func (s *session) pinnedBytes(regions []*ledger.Object) (total int64) {
	page := int64(s.ledger.Header.PageSize)
	for _, region := range regions {
		if region.Bytes() > 0 && !region.Has(trace.FlagDMABuf) {
			total += (int64(region.Address%uint64(page)) + region.Bytes() + page - 1) / page * page
		}
	}
	return total
}
