package ebpf

import (
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/meminfo"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func (s *Session) sampleTotals() record.Work {
	var subjects []meminfo.Subject
	for _, p := range s.processes {
		if !p.borrows {
			subjects = append(subjects, meminfo.Subject{ID: p.id, Task: p.anchor})
		}
	}
	began := s.now()
	return func() func(time.Duration) {
		records := s.totals.Take(began, subjects)
		return func(time.Duration) { s.WriteTotals(records) }
	}
}

func (s *Session) askNvidiaSMI() record.Work {
	return s.AskNvidiaSMI(s.living(func(p *process) bool {
		return slices.ContainsFunc(s.Ledger.Processes[p.id].Libraries, func(l trace.Library) bool { return l.Kind == trace.KindCUDADevice })
	}))
}

// sampleUnexplained writes what a listing has of a process beyond the ledger.
func (s *Session) sampleUnexplained(p *process, l *listing, regions trace.Amount) {
	pinned, known := l.pinned[p.pid]
	if !known || p.borrows {
		return
	}
	sample := &trace.Sample{Time: l.began, Process: p.id}
	// A call during the listing is in the ledger and may not be in VmPin.
	if p.lastCall < l.began {
		sample.Readings = []trace.Reading{{Metric: trace.MetricUnexplainedPinned, Value: pinned - s.pinnedBytes(s.regionsOnListedDevices(p, l))}}
	}
	if len(l.Devices) > 0 {
		sample.Readings = append(sample.Readings,
			trace.Reading{Metric: trace.MetricUnexplainedRegions, Value: regions.Count}, trace.Reading{Metric: trace.MetricUnexplainedBytes, Value: regions.Bytes})
	}
	s.WriteSample(sample)
}

// pinnedBytes counts as the kernel does: whole pages, once for each region.
func (s *Session) pinnedBytes(regions []*ledger.Object) (total int64) {
	page := int64(s.Ledger.Header.PageSize)
	for _, region := range regions {
		if region.Bytes() > 0 && !region.Has(trace.FlagDMABuf) {
			total += (int64(region.Address%uint64(page)) + region.Bytes() + page - 1) / page * page
		}
	}
	return total
}
